"""Reading the `[tool.kernel-lock]` table of `pyproject.toml`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.spec import FILE_KINDS, Kind, Spec
from kernel_lock.lock.table import Document, Table
from kernel_lock.lock.target import Target
from kernel_lock.project.data_entries import read_datasets, read_metrics
from kernel_lock.project.declarations import GITHUB_ISSUER, Declarations, Signer
from kernel_lock.project.entries import Package, read_kernels, read_models
from kernel_lock.project.policy import POLICY_KEYS, Policy
from kernel_lock.text import closest
from kernel_lock.util.fs import read_text

TABLE = "kernel-lock"
_KEYS = (
    "kernels",
    "models",
    "datasets",
    "metrics",
    *(f"unlocked-{kind.value}s" for kind in FILE_KINDS),
    "packages",
    "exclude",
    "targets",
    "lockfile",
    "overrides",
    "require-signatures",
    "signers",
    "sigstore-trust-root",
    *POLICY_KEYS,
    "extends",
)
_SIGNER_KEYS = ("identity", "issuer", "repository")
_NAME_GLOB = re.compile(r"[^\s@/]+(/[^\s@/]+)?")


@dataclass(frozen=True, kw_only=True)
class Pyproject:
    text: str
    path: Path
    table: Table = field(compare=False, repr=False)
    """The `[tool.kernel-lock]` table, which is empty if the file has none."""
    own: Declarations | None
    """The file's own declarations, or `None` if it has no such table."""
    upstream_dependencies: Mapping[str, object] | None
    """The `[tool.kernels.dependencies]` table, which the `kernels` package reads."""

    @cached_property
    def declarations(self) -> Declarations | None:
        """The declarations with all that `extends` brings.

        They are read on first use, because a job's image may lack the extended file.
        """
        return _extended(self.table, [self.path]) if "extends" in self.table.values else self.own


def parse_pyproject(text: str, path: Path) -> Pyproject:
    tool = _tool(text, path)
    table = tool.table(TABLE)
    return Pyproject(
        text=text,
        path=path,
        table=table,
        own=_declarations(table, Declarations()) if TABLE in tool.values else None,
        upstream_dependencies=tool.table("kernels").get("dependencies", dict),
    )


def _tool(text: str, path: Path) -> Table:
    tool = Document(path, text, f"correct {path.name}").parse_toml().table("tool")
    if TABLE not in tool.values:
        for key in tool.values:
            if closest(key, [TABLE], cutoff=0.85):
                tool.fail(key, "is not a table that we read", f"write `[tool.{TABLE}]`", near=key)
    return tool


def _extended(table: Table, files: list[Path]) -> Declarations:
    """Read the table of the last of `files`, with the settings of the files that it extends."""
    name = table.get("extends", str)
    if name is None:
        return _declarations(table, Declarations())
    if not name.isprintable():
        table.fail("extends", "holds a control character", "give a path from this file")
    if len(files) > limits.EXTENDS_DEPTH:
        problem = f"leads through more than the limit of {limits.EXTENDS_DEPTH} files"
        table.fail("extends", problem, "name the file that has the settings")
    path = Path(os.path.realpath(files[-1].parent / name.strip()))
    if os.path.isdir(path):
        path /= files[0].name
    if not os.path.isfile(path):
        table.fail("extends", f"names {path}, which is no file", "give a path from this file")
    if path in files:
        table.fail("extends", f"leads in a circle, back to {path}", "remove it from one file")
    tool = _tool(read_text(path), path)
    if TABLE not in tool.values:
        table.fail("extends", f"names {path}, which has no `[tool.{TABLE}]` table")
    base = _extended(tool.table(TABLE), [*files, path])
    trust_root = base.trust_root and str(path.parent / base.trust_root)
    return _declarations(table, replace(base, trust_root=trust_root))


def _declarations(table: Table, base: Declarations) -> Declarations:
    """Read a table. `base` supplies the rules that it doesn't set, but nothing to lock."""
    table.refuse_unknown_keys(_KEYS)
    shared = {**base.overrides, **dict.fromkeys(base.declined)}
    own = _overrides(table.table("overrides"))
    overrides = {**shared, **own}
    targets = tuple(dict.fromkeys(_target(table, text) for text in table.strings("targets")))
    signers = table.table("signers")
    return Declarations(
        kernels=read_kernels(table, "kernels"),
        models=read_models(table, "models"),
        datasets=read_datasets(table, "datasets"),
        metrics=read_metrics(table, "metrics"),
        unlocked={kind: globs for kind in FILE_KINDS if (globs := _unlocked(table, kind, base))},
        packages=tuple(dict.fromkeys(map(Package.named, table.strings("packages")))),
        exclude=frozenset(table.specs("exclude")),
        targets=targets if "targets" in table.values else base.targets,
        lockfile=(table.get("lockfile", str) or "").strip() or None,
        overrides={spec: other for spec, other in overrides.items() if other},
        declined=frozenset(spec for spec, other in overrides.items() if other is None),
        require_signatures=_required_signatures(table, base.require_signatures),
        signers={
            **base.signers,
            **{name.strip().lower(): _signers(signers, name) for name in signers.values},
        },
        trust_root=table.get("sigstore-trust-root", str) or base.trust_root,
        policy=Policy.read(table, base.policy),
        inherited=frozenset(shared.keys() - own.keys()),
    )


def _unlocked(table: Table, kind: Kind, base: Declarations) -> tuple[str, ...]:
    if (key := f"unlocked-{kind.value}s") not in table.values:
        return base.unlocked.get(kind, ())
    globs = {glob.strip() for glob in table.strings(key)}
    for glob in sorted(globs):
        if not _NAME_GLOB.fullmatch(glob):
            remedy = 'write names with no ref, as in "my-org/*" or "org/name"'
            table.fail(key, f"holds `{glob}`, which no name matches", remedy, glob)
    return tuple(sorted(globs))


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


def _required_signatures(table: Table, default: bool | frozenset[str]) -> bool | frozenset[str]:
    value = table.values.get("require-signatures", default)
    if isinstance(value, bool | frozenset):
        return value
    if not isinstance(value, list) or any(not isinstance(n, str) or "/" in n for n in value):
        table.fail("require-signatures", "must be true, false or a list of publishers")
    return frozenset(name.strip().lower() for name in table.strings("require-signatures"))


def _signers(signers: Table, publisher: str) -> tuple[Signer, ...]:
    is_list = isinstance(signers.values[publisher], list)
    entries = list(signers.tables(publisher)) if is_list else [signers.table(publisher)]
    for entry in entries:
        entry.refuse_unknown_keys(_SIGNER_KEYS)
    return tuple(
        Signer(
            entry.require("identity", str),
            entry.get("issuer", str) or GITHUB_ISSUER,
            entry.get("repository", str),
        )
        for entry in entries
    )
