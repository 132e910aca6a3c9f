"""The `[tool.kernel-lock]` table of `pyproject.toml`."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.table import Document, Table
from kernel_lock.lock.target import Target
from kernel_lock.text import closest, closest_repo, suggest

TABLE = "kernel-lock"
_KEYS = (
    "kernels",
    "targets",
    "lockfile",
    "overrides",
    "require-signatures",
    "signers",
    "sigstore-trust-root",
)
_SIGNER_KEYS = ("identity", "issuer", "repository")
GITHUB_ISSUER = "https://token.actions.githubusercontent.com"


@dataclass(frozen=True)
class Signer:
    identity: str
    issuer: str = GITHUB_ISSUER
    repository: str | None = None
    """The source repository. Any repository can call a reusable workflow and get its identity."""


@dataclass(frozen=True, kw_only=True)
class Declarations:
    kernels: tuple[Spec, ...] = ()
    targets: tuple[Target, ...] = ()
    lockfile: str | None = None
    overrides: Mapping[Spec, Spec] = field(default_factory=dict)
    declined: frozenset[Spec] = frozenset()
    require_signatures: bool | frozenset[str] = False
    signers: Mapping[str, tuple[Signer, ...]] = field(default_factory=dict)
    trust_root: str | None = None

    @property
    def roots(self) -> list[Spec]:
        """What the lock must pin for its own sake. An override declares its request too."""
        return sorted({*self.kernels, *self.overrides} - self.declined)

    @property
    def named(self) -> list[Spec]:
        return sorted({*self.roots, *self.declined})

    def without(self, specs: Collection[Spec]) -> "Declarations":
        return replace(
            self,
            kernels=tuple(spec for spec in self.kernels if spec not in specs),
            overrides={spec: other for spec, other in self.overrides.items() if spec not in specs},
            declined=self.declined.difference(specs),
        )

    def doubtful_overrides(self) -> Iterator[str]:
        """A misspelt override would silently leave its kernel as it was."""
        repos = {spec.repo_key for spec in self.kernels}
        for spec in sorted({*self.overrides, *self.declined}):
            if spec.repo_key not in repos and (likely := closest_repo(spec.repo_key, repos)):
                yield f"the override for {spec} matches no declared kernel; did you mean {likely}?"

    def requires_signature(self, publisher: str) -> bool:
        if isinstance(self.require_signatures, bool):
            return self.require_signatures
        return publisher in self.require_signatures


@dataclass(frozen=True, kw_only=True)
class Pyproject:
    declarations: Declarations | None
    """`None` when the file has no table of ours."""
    upstream_dependencies: Mapping[str, object] | None
    """The `[tool.kernels.dependencies]` table, which belongs to upstream's own lock."""


def parse_pyproject(text: str, path: Path) -> Pyproject:
    document = Document(path, text, f"correct {path.name}")
    tool = document.parse_toml().table("tool")
    if TABLE not in tool.values:
        for key in tool.values:
            if closest(key, [TABLE], cutoff=0.85):
                tool.fail(key, "is not a table that we read", f"write `[tool.{TABLE}]`", near=key)
    return Pyproject(
        declarations=_declarations(tool.table(TABLE)) if TABLE in tool.values else None,
        upstream_dependencies=tool.table("kernels").get("dependencies", dict),
    )


def _declarations(table: Table) -> Declarations:
    _refuse_unknown_keys(table, _KEYS)
    overrides = _overrides(table.table("overrides"))
    signers = table.table("signers")
    return Declarations(
        kernels=table.specs("kernels"),
        targets=tuple(dict.fromkeys(_target(table, text) for text in table.strings("targets"))),
        lockfile=(table.get("lockfile", str) or "").strip() or None,
        overrides={spec: other for spec, other in overrides.items() if other},
        declined=frozenset(spec for spec, other in overrides.items() if other is None),
        require_signatures=_required_signatures(table),
        signers={name.strip().lower(): _signers(signers, name) for name in signers.values},
        trust_root=table.get("sigstore-trust-root", str),
    )


def _refuse_unknown_keys(table: Table, known: tuple[str, ...]) -> None:
    for key in table.values:
        if key not in known:
            table.fail(key, "is not a setting", suggest(key, known, f"use {', '.join(known)}"))


def _target(table: Table, text: str) -> Target:
    try:
        return Target.parse(text)
    except KernelLockError as error:
        table.fail("targets", f"is wrong: {error.cause}", error.remedy, near=text)


def _overrides(table: Table) -> dict[Spec, Spec | None]:
    overrides: dict[Spec, Spec | None] = {}
    for key, value in table.values.items():
        if value is not False and not isinstance(value, str):
            table.fail(key, "must be a spec, or `false` to decline the request", near=key)
        other = table.spec(key, value) if value is not False else None
        if overrides.setdefault(table.spec(key, key), other) != other:
            table.fail(key, "is overridden twice, in different ways", "keep one of them", near=key)
    return overrides


def _required_signatures(table: Table) -> bool | frozenset[str]:
    value = table.values.get("require-signatures", False)
    if isinstance(value, bool):
        return value
    if not isinstance(value, list) or any("/" in str(name) for name in value):
        table.fail("require-signatures", "must be true, false or a list of publishers")
    return frozenset(name.strip().lower() for name in table.strings("require-signatures"))


def _signers(signers: Table, publisher: str) -> tuple[Signer, ...]:
    is_list = isinstance(signers.values[publisher], list)
    entries = list(signers.tables(publisher)) if is_list else [signers.table(publisher)]
    for entry in entries:
        _refuse_unknown_keys(entry, _SIGNER_KEYS)
    return tuple(
        Signer(
            entry.require("identity", str),
            entry.get("issuer", str) or GITHUB_ISSUER,
            entry.get("repository", str),
        )
        for entry in entries
    )
