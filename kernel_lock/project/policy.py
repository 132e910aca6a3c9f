"""The settings that say what may be locked. `resolve/rules.py` applies them."""

from dataclasses import dataclass

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.spec import Spec, is_repo
from kernel_lock.lock.table import Table
from kernel_lock.project.cutoff import Cutoff

POLICY_KEYS = ("deny", "allow-publishers", "allow-licenses", "exclude-newer")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """`None` allows everything, and an empty list nothing."""

    deny: frozenset[Spec] = frozenset()
    publishers: frozenset[str] | None = None
    licenses: frozenset[str] | None = None
    exclude_newer: Cutoff | None = None

    @classmethod
    def read(cls, table: Table, base: "Policy") -> "Policy":
        """A key replaces that of `base`, except that denials add up."""
        keys = table.values
        return cls(
            deny=base.deny | _denied(table),
            publishers=_publishers(table) if "allow-publishers" in keys else base.publishers,
            licenses=_licenses(table) if "allow-licenses" in keys else base.licenses,
            exclude_newer=_cutoff(table) if "exclude-newer" in keys else base.exclude_newer,
        )

    def denied_in(self, *repos: str) -> list[str]:
        """The denied commits of these repositories, whole or abbreviated."""
        keys = {repo.lower() for repo in repos}
        return sorted(spec.ref for spec in self.deny if spec.repo_key in keys)

    def denies(self, commit: str, *repos: str) -> bool:
        return commit.startswith(tuple(self.denied_in(*repos)))


def _denied(table: Table) -> frozenset[Spec]:
    remedy = 'write `org/name@COMMIT`; to refuse a whole kernel, use the override "SPEC" = false'
    for text in table.strings("deny"):
        if is_repo(text.strip()) or not table.spec("deny", text).looks_like_commit:
            table.fail("deny", f"names no commit in `{text}`", remedy, near=text)
    return frozenset(table.specs("deny"))


def _publishers(table: Table) -> frozenset[str]:
    names = [name.strip() for name in table.strings("allow-publishers")]
    for name in names:
        if not is_repo(f"{name}/kernel"):
            remedy = 'write the part before the slash, as in "kernels-community"'
            table.fail("allow-publishers", f"holds `{name}`, which is no publisher", remedy)
    return frozenset(name.lower() for name in names)


def _licenses(table: Table) -> frozenset[str]:
    names = frozenset(" ".join(name.split()) for name in table.strings("allow-licenses"))
    if "" in names:
        remedy = 'write "NOASSERTION" to allow builds that state no licence'
        table.fail("allow-licenses", "holds an empty name", remedy)
    return names


def _cutoff(table: Table) -> Cutoff | None:
    value = table.values["exclude-newer"]
    try:
        return None if value is False else Cutoff.parse(value)
    except KernelLockError as error:
        table.fail("exclude-newer", f"is wrong: {error.cause}", error.remedy)
