"""What transformers and diffusers can ask for."""

from dataclasses import dataclass, field

from kernel_lock.environment.interpreter import run_script
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.variant import parse_release

LIBRARIES = ("transformers", "diffusers")


class BrokenLibraryError(KernelLockError):
    """A library that can't be imported, and so can't ask for a kernel either."""


@dataclass(frozen=True)
class Use:
    spec: Spec
    kind: str
    """`call`, `attention` or `layer`."""
    file: str
    """The library's file that makes the request, if one can be named."""


@dataclass
class Wishes:
    specs: set[Spec] = field(default_factory=set)
    skipped: dict[str, str] = field(default_factory=dict)
    """What was left out, and why."""

    def update(self, other: "Wishes") -> None:
        self.specs |= other.specs
        self.skipped |= other.skipped


@dataclass(frozen=True)
class Library:
    name: str
    version: str
    uses: list[Use]
    skipped: dict[str, str]
    attention_fallbacks: dict[str, list[Spec]]
    """What stands in for `flash_attention_2` and its kin, on any hardware."""
    default_attention_version: int | None

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def everything(self) -> Wishes:
        return Wishes({use.spec for use in self.uses}, dict(self.skipped))


def find_library(name: str, python: str | None = None) -> Library | None:
    report = run_script("library", [name], purpose=f"read the tables of {name}", python=python)
    if report is None:
        return None
    if "broken" in report:
        raise BrokenLibraryError(
            f"{name} is installed, but can't be imported: {report['broken']}",
            "mend that environment, or name another with `--python`",
        )
    needs_ref = (parse_release(report["kernels"] or "") or (0, 15)) >= (0, 15)
    uses, skipped = [], {}
    for record in report["records"]:
        if "skipped" in record:
            skipped[f"{record['skipped']} in {name}"] = record["why"]
            continue
        repo, revision, version = record["request"]
        if revision is None and version is None and needs_ref:
            skipped[repo] = f"{name} gives no version for it, which kernels 0.15 and later refuse"
            continue
        try:
            uses.append(
                Use(Spec.of_request(repo, revision, version), record["kind"], record["file"])
            )
        except KernelLockError as error:
            skipped[str(repo)] = error.cause
    attention = {use.spec.repo: use.spec for use in uses if use.kind == "attention"}
    fallbacks = {
        setting: [attention[repo] for repo in repos if repo in attention]
        for setting, repos in report.get("attention_fallbacks", {}).items()
    }
    return Library(
        name, report["version"], uses, skipped, fallbacks, report.get("attention_version")
    )


def require_library(name: str, python: str | None = None) -> Library:
    library = find_library(name, python)
    if library is None:
        raise KernelLockError(
            f"{name} is not installed, and its own tables say which kernels it needs",
            "install the release that your job uses, or name that job's Python with `--python`",
        )
    return library
