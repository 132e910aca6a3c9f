"""Reading the text of a lock, which is untrusted.

A command parses the whole text. A job reads lazily, since a lock can list thousands of files that
the job never loads: it parses the pins first, and a kernel's builds when they are used. Both ways
share the functions that turn tables into pins. `conflicts.py` reads what a merge has damaged.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.askers import read_asker
from kernel_lock.lock.blob import Blob, is_bytecode, is_safe_path
from kernel_lock.lock.checksum import checksum, files_checksum
from kernel_lock.lock.file_sets import LazyMapping
from kernel_lock.lock.location import is_upstream_format, is_upstream_lock
from kernel_lock.lock.pins import (
    LOCK_VERSION,
    LOCK_VERSION_WITH_DATA,
    LOCK_VERSION_WITH_MODELS,
    METADATA,
    Build,
    Config,
    DatasetPin,
    FileChoice,
    FilesPin,
    KernelPin,
    LeftOut,
    Lock,
    MetricPin,
    build_hashes,
)
from kernel_lock.lock.spec import FILE_KINDS, Kind, Spec, is_commit, is_repo, parse_revision
from kernel_lock.lock.table import Document, RepeatedKeyError, Table
from kernel_lock.lock.tuning import (
    TUNING_HEADER,
    Setup,
    Tuning,
    Tunings,
    parse_tuning_tables,
    tunings_by_commit,
    tunings_for,
)
from kernel_lock.util.fs import read_text

_RESTORE = "restore it from version control, or delete it and run `kernel-lock lock`"
REBUILD = "run `kernel-lock lock` to rebuild it from its commits"

_VERSION = re.compile(r"(?m)^lock-version *= *(\d{1,9})")
_SHA256 = re.compile(r"sha256:[0-9a-f]{64}")

_FIRST_VERSIONS = {
    Kind.KERNEL: LOCK_VERSION,
    Kind.MODEL: LOCK_VERSION_WITH_MODELS,
    Kind.DATASET: LOCK_VERSION_WITH_DATA,
    Kind.METRIC: LOCK_VERSION_WITH_DATA,
}

_KERNEL = "\n[[kernel]]\n"
_SET_ASIDE = "\n[[set-aside.kernel]]\n"
_END = "\n[end]"
# Under a kernel, a lazy read would overlook any other table, such as an `[[asker]]`.
_NOT_A_KERNELS_TABLE = re.compile(r"\n(?:[ \t]+\[|\[(?!\[?kernel\.(?:variants|files|tuning)\b))")
_NOT_SET_ASIDE = re.compile(r"\n[ \t]*\[(?!\[?set-aside\.)")


class MergeConflictError(KernelLockError):
    """A lock with git's conflict markers, or with lines that don't belong together."""


def read_lock(path: Path, *, lazy: bool = False) -> Lock:
    """Read a lock. With `lazy`, a kernel's builds are parsed on first use, and may raise then."""
    if not path.exists():
        raise no_lock_at(path, "check the path, or run `kernel-lock lock` to write it")
    return parse_lock(read_text(path, limits.LOCK_BYTES), path, lazy=lazy)


def no_lock_at(path: Path, remedy: str) -> KernelLockError:
    cause, usual = f"there is no lock at {path}", path.parent / "kernels.lock"
    if path.name.lower() in ("0", "1", "true", "false", "on"):
        remedy = "KERNEL_LOCK is a lock's path, or `off` to turn the hook off"
    elif path.name == "kernel-lock.toml" and is_upstream_lock(usual):
        cause += f", and {usual.name} is a JSON lock of the `kernels` package"
        remedy = (
            "if `kernels lock` has overwritten ours, restore it from version control; "
            "else run `kernel-lock import`"
        )
    return KernelLockError(cause, remedy)


def parse_lock(text: str, name: str | Path, *, lazy: bool = False) -> Lock:
    document = Document(name, text, _RESTORE)
    _refuse_other_formats(document)
    return (lazy and _parse_lazily(document)) or _parse_whole(document)


def _refuse_other_formats(document: Document) -> None:
    if is_upstream_format(document.text):
        document.fail(
            "this is the JSON lock of the `kernels` package, not one of kernel-lock",
            remedy="run `kernel-lock import` to make a `kernel-lock.toml` from it",
        )
    # Before any parsing: a newer lock must not be taken for a broken one, and rebuilt.
    version = _VERSION.search(document.text)
    if version and int(version[1]) > LOCK_VERSION_WITH_DATA:
        document.fail(
            f"this is a lock of version {version[1]}, "
            f"and this release reads up to {LOCK_VERSION_WITH_DATA}",
            line=document.line_of(version[0]),
            remedy="upgrade kernel-lock",
        )
    if line := document.conflict_line():
        raise MergeConflictError(f"{document.place(line)}: the lock has a merge conflict", REBUILD)


def _parse_whole(document: Document) -> Lock:
    try:
        root = document.parse_toml()
    except RepeatedKeyError as error:
        raise MergeConflictError(error.cause, REBUILD) from None
    lock = _read_root(document, root, lambda _, kernel: _read_kernel(kernel))
    set_aside = Lock.of(map(_read_kernel, root.table("set-aside").tables("kernel"))).kernels
    return replace(lock, set_aside=set_aside, unknown_keys=document.unread_keys())


def _parse_lazily(document: Document) -> Lock | None:
    """Parse all but builds and tuning. Return `None` at a fault, which a whole parse explains."""
    if (cut := _cut_out_kernels(document.text)) is None:
        return None
    heads, kernels = cut
    outline = Document(document.name, heads, "")

    def lazy_pin(index: int, head: Table) -> KernelPin:
        text = kernels[index]
        pin = _read_kernel_head(head, LazyMapping(partial(_parse_builds, document, text)))
        start = text.find(TUNING_HEADER)
        return pin if start < 0 else replace(pin, tuning=_LazyTunings(text[start:], pin))

    with suppress(KernelLockError):
        root = outline.parse_toml()
        if len(root.get("kernel", list) or []) == len(kernels):
            return _read_root(outline, root, lazy_pin)
    return None


def _cut_out_kernels(text: str) -> tuple[str, list[str]] | None:
    """Return the lock with only the first lines of each kernel, and each kernel's whole text.

    Without multi-line strings, a line that looks like a table's header is one, so the text can be
    cut there. The result is `None` for text that isn't laid out as we write it.
    """
    body, end, rest = text.rpartition(_END)
    if rest.strip() or '"""' in body or "'''" in body:
        return None
    body, _, set_aside = body.partition(_SET_ASIDE)
    if set_aside and _NOT_SET_ASIDE.search(f"\n{set_aside}"):
        return None
    preamble, *kernels = body.split(_KERNEL)
    # A pin ends at its kernel's first table. With none, it is left empty, and so refused.
    pins = [kernel[: max(kernel.find("\n["), 0)] for kernel in kernels]
    if not all(pins) or any(_NOT_A_KERNELS_TABLE.search(f"\n{kernel}") for kernel in kernels):
        return None
    return _KERNEL.join([preamble, *pins]) + end, kernels


def _parse_builds(document: Document, kernel_text: str) -> Mapping[str, Build]:
    with suppress(KernelLockError, ValueError):
        (kernel,) = Document("", f"[[kernel]]\n{kernel_text}", "").parse_toml().tables("kernel")
        return _read_builds(kernel)
    _parse_whole(document)  # Fails too, and names the right line.
    document.fail("the lock is not laid out as kernel-lock writes it")


class _LazyTunings(Mapping[Setup, Tuning]):
    """A kernel's tuning, parsed apart from its builds so that bad tuning can't stop a load."""

    def __init__(self, tables: str, pin: KernelPin) -> None:
        self._tables = tables
        self._pin = pin

    @cached_property
    def _parsed(self) -> Tunings:
        return _read_tunings(parse_tuning_tables(self._tables), self._pin)

    def __bool__(self) -> bool:
        return True  # A job asks this of every pin, and the answer must not cost a parse.

    def __getitem__(self, setup: Setup) -> Tuning:
        return self._parsed[setup]

    def __iter__(self) -> Iterator[Setup]:
        return iter(self._parsed)

    def __len__(self) -> int:
        return len(self._parsed)


def _read_root(document: Document, root: Table, pin_of: Callable[[int, Table], KernelPin]) -> Lock:
    version = root.get("lock-version", int) or 0
    if version not in range(LOCK_VERSION, LOCK_VERSION_WITH_DATA + 1):
        document.fail(
            "this is not a lock of kernel-lock: it has no valid `lock-version`",
            remedy="check the path; if it was a lock, restore it from version control",
        )
    if "end" not in root.values:
        last_line = document.text.rstrip("\n").count("\n") + 1
        document.fail("the lock is cut short: `[end]` is missing", line=last_line)
    root.table("end")

    pins: dict[Spec, KernelPin] = {}
    for index, kernel in enumerate(root.tables("kernel")):
        if index == limits.KERNELS_PER_LOCK:
            document.fail(f"the lock has more than the limit of {index:,} kernels")
        pin = pin_of(index, kernel)
        if pins.setdefault(pin.spec, pin) is not pin:
            raise _mixed_up(kernel.place("spec"), f"{pin.spec} is locked twice")
    lock = Lock.of([*pins.values(), *_read_file_pins(root)], root.specs("declined"))
    for kind in lock.kinds:
        if version < _FIRST_VERSIONS[kind]:
            symptom = f"a lock of version {version} holds a {kind}'s files"
            raise _mixed_up(document.place(None), symptom)
    unlocked = {kind: root.strings(f"unlocked-{kind.value}s") for kind in FILE_KINDS}
    return replace(
        lock,
        askers=tuple(map(read_asker, root.tables("asker"))),
        absent=frozenset(root.specs("absent")),
        excluded=frozenset(root.specs("excluded")),
        skipped=frozenset(root.specs("skipped")),
        unlocked={kind: globs for kind, globs in unlocked.items() if globs},
        denied={
            root.parsed("denied", text, parse_revision): contents
            for text, _, contents in (each.partition(" ") for each in root.strings("denied"))
        },
    )


def _read_kernel(kernel: Table) -> KernelPin:
    pin = _read_kernel_head(kernel, _read_builds(kernel))
    return replace(pin, tuning=_read_tunings(kernel, pin))


def _read_kernel_head(kernel: Table, builds: Mapping[str, Build]) -> KernelPin:
    """Read a `[[kernel]]` table without its builds, and return its pin with the given `builds`."""
    repo_type = kernel.require("repo-type", str)
    if repo_type not in ("kernel", "model"):
        kernel.fail("repo-type", "must be `kernel` or `model`")
    commit = _read_commit(kernel)
    source = _read_source(kernel)
    override = kernel.get("override", str)
    return KernelPin(
        spec=kernel.spec("spec", kernel.require("spec", str)),
        repo_type="kernel" if repo_type == "kernel" else "model",
        commit=commit,
        trusted_publisher=kernel.require("trusted-publisher", bool),
        other_repo=source,
        override=None if override is None else kernel.spec("override", override),
        required_by=kernel.specs("required-by"),
        builds=builds,
        left_out=_read_left_out(kernel.table("left-out")),
        access=kernel.get("access", str),
    )


def _read_left_out(reasons: Table) -> dict[str, LeftOut]:
    return {name: LeftOut(reasons.require(name, str)) for name in reasons.values}


def _read_tunings(kernel: Table, pin: KernelPin) -> Tunings:
    """Read a kernel's tuning, and skip any that a merge has brought from other builds."""
    return tunings_for(tunings_by_commit([kernel]), pin.commit, partial(build_hashes, pin))


def _read_builds(kernel: Table) -> dict[str, Build]:
    variants = _read_variants(kernel)
    groups = [
        (
            group,
            group.strings("variants"),
            _read_files(group, "paths", group.require("paths", dict)),
        )
        for group in kernel.tables("files")
    ]
    _verify_checksum(kernel)
    if sum(len(names) * len(shared) for _, names, shared in groups) > limits.FILES_PER_KERNEL:
        kernel.fail("files", f"has more than the limit of {limits.FILES_PER_KERNEL:,} files")

    files: dict[str, dict[str, Blob]] = {name: {} for name in variants}
    for group, names, shared in groups:
        for name in names:
            if name not in files:
                group.fail("variants", f"names `{name}`, which is not a variant", near=name)
            if twice := files[name].keys() & shared.keys():
                group.fail("paths", f"lists `{min(twice)}` twice for {name}", near=min(twice))
            files[name].update(shared)
    for name, facts in variants.items():
        if not files[name]:
            facts.fail("", "has no files", near=name)
        has_hash = _SHA256.fullmatch(facts.get("metadata", str) or "") is not None
        if (METADATA in files[name]) != has_hash:
            facts.fail("metadata", f"must be the `sha256:…` of the build's {METADATA}", near=name)
    return {name: _read_build(name, facts, files[name]) for name, facts in variants.items()}


def _read_variants(kernel: Table) -> dict[str, Table]:
    table = kernel.table("variants")
    variants = {name: table.table(name) for name in sorted(table.values)}
    for facts in variants.values():
        facts.get("metadata", str)
    return variants


def _verify_checksum(kernel: Table) -> None:
    _read_kernel_head(
        kernel, {}
    )  # Report a bad value itself, rather than the checksum that it spoils.
    if kernel.get("checksum", str) != checksum(kernel.values):
        raise _mixed_up(
            kernel.place("spec"), f"{kernel.values['spec']} does not match its checksum"
        )


def _read_build(name: str, facts: Table, files: Mapping[str, Blob]) -> Build:
    if "/" in name or not is_safe_path(name):
        facts.fail("", "is not a folder's name", near=name)
    metadata = facts.get("metadata", str)
    source_commit = facts.get("source-commit", str)
    if source_commit is not None and not is_commit(source_commit):
        facts.fail("source-commit", "must be a whole commit id")
    return Build(
        name=name,
        files=files,
        metadata=metadata and metadata.removeprefix("sha256:"),
        id=facts.get("id", str),
        depends=facts.specs("depends"),
        python_depends=facts.strings("python-depends"),
        kernels_minver=facts.get("kernels-minver", str),
        archs=facts.strings("archs"),
        layout=facts.get("layout", str) or "files",
        signer=facts.get("signer", str),
        license=facts.get("license", str),
        code_url=facts.get("source", str),
        code_commit=source_commit,
        code_is_dirty=bool(facts.get("source-dirty", bool)),
        signer_rule=facts.get("signer-rule", str),
    )


def _read_file_pins(root: Table) -> Iterable[FilesPin]:
    pins: dict[Spec, FilesPin] = {}
    for kind in FILE_KINDS:
        for table in root.tables(kind.value):
            pin = _read_file_pin(kind, table)
            if table.get("checksum", str) != files_checksum(table.values):
                symptom = f"{pin.spec.title} does not match its checksum"
                raise _mixed_up(table.place("spec"), symptom)
            if pins.setdefault(pin.spec, pin) is not pin:
                raise _mixed_up(table.place("spec"), f"{pin.spec.title} is locked twice")
    return pins.values()


def _read_file_pin(kind: Kind, table: Table) -> FilesPin:
    common: dict[str, Any] = {
        "other_repo": _read_source(table),
        "spec": table.spec("spec", table.require("spec", str), partial(Spec.of, kind)),
        "commit": _read_commit(table),
        "files": _read_files(table, "files", table.get("files", dict) or {}),
        "other_files": _read_files(table, "other-files", table.get("other-files", dict) or {}),
        "license": table.get("license", str),
        "access": table.get("access", str),
    }
    if kind is Kind.METRIC:
        return MetricPin(
            **common,
            external_imports=table.strings("external-imports"),
            is_shadowed=bool(table.get("shadowed", bool)),
        )
    if kind is Kind.DATASET:
        return DatasetPin(
            **common,
            configs=dict(map(_read_config, table.tables("configs"))),
            default_config=table.get("default-config", str),
            streamed=table.strings("streamed"),
            listed=table.strings("listed") or None,
            samples=table.strings("samples"),
        )
    users, indexes = table.strings("required-by"), table.table("indexes")
    return FilesPin(
        **common,
        required_by=tuple(table.spec("required-by", text, Spec.of_model) for text in users),
        pipeline_tag=table.get("pipeline-tag", str),
        library_name=table.get("library-name", str),
        tags=table.strings("tags"),
        depends=_read_depends(table.table("depends")) if "depends" in table.values else None,
        excluded=frozenset(table.strings("excluded")),
        indexes={path: indexes.strings(path) for path in indexes.values},
    )


def _read_config(table: Table) -> tuple[str, Config]:
    name, splits = table.require("name", str), table.table("splits")
    if (folder := table.get("folder", str)) is not None:
        return name, folder
    return name, {split: splits.strings(split) for split in splits.values}


def _read_depends(table: Table) -> dict[Spec, FileChoice]:
    return {
        table.spec(key, key, Spec.of_model): _read_file_choice(table.table(key))
        for key in table.values
    }


def _read_file_choice(table: Table) -> FileChoice:
    return FileChoice(
        files=table.strings("files") if "files" in table.values else None,
        include=table.strings("include"),
        exclude=table.strings("exclude"),
        gguf_file=table.get("gguf-file", str),
        subfolders=table.strings("subfolders") if "subfolders" in table.values else ("",),
    )


def _read_commit(table: Table) -> str:
    commit = table.require("commit", str)
    if not is_commit(commit):
        table.fail("commit", "must be a whole commit id")
    return commit


def _read_source(table: Table) -> str | None:
    source = table.get("source", str)
    if source is not None and not is_repo(source):
        table.fail("source", "must be `org/name`")
    return source


def _read_files(table: Table, key: str, paths: Mapping[str, object]) -> dict[str, Blob]:
    files = {}
    for path, text in paths.items():
        if not is_safe_path(path) or (is_bytecode(path) and key != "other-files"):
            table.fail(key, f"holds `{path}`, which no build may contain", near=path)
        blob = Blob.parse(text) if isinstance(text, str) else None
        if blob is None:
            table.fail(key, f"gives `{path}` no valid `algorithm:hash size`", near=str(text))
        files[path] = blob
    return files


def _mixed_up(place: str, symptom: str) -> MergeConflictError:
    return MergeConflictError(f"{place}: {symptom}, as after a merge or an edit", REBUILD)
