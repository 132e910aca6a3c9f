"""Sets of files at one commit, which is all that the cache knows of a lock."""

from collections import defaultdict
from collections.abc import (
    Callable,
    Collection,
    ItemsView,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    ValuesView,
)
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from kernel_lock.lock.blob import Blob
from kernel_lock.lock.spec import RepoType

_Value = TypeVar("_Value")


class LazyMapping(Mapping[str, _Value]):
    """A mapping that is parsed on first use."""

    def __init__(self, parse: Callable[[], Mapping[str, _Value]]) -> None:
        self._parse = parse

    @cached_property
    def _parsed(self) -> Mapping[str, _Value]:
        return self._parse()

    def __getitem__(self, key: str) -> _Value:
        return self._parsed[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parsed)

    def __len__(self) -> int:
        return len(self._parsed)

    # The inherited views would call `__getitem__` for each of thousands of files.
    def items(self) -> ItemsView[str, _Value]:
        return self._parsed.items()

    def values(self) -> ValuesView[_Value]:
        return self._parsed.values()


Files = Mapping[str, Blob]


class LockedNames:
    """A set's locked paths. A subclass can tell which other files shadow them."""

    def __init__(self, paths: Collection[str]) -> None:
        self._paths = paths

    @cached_property
    def folders(self) -> set[str]:
        return folders_above(self._paths)

    def must_scan(self, folder: str) -> bool:
        """Tell whether a folder could hold locked files, or files that shadow them."""
        return folder in self.folders

    def are_shadowed_by(self, path: str) -> bool:
        """Tell whether this unlocked file would be used in place of a locked one."""
        return False


class ExtraChecks:
    """Extra checks and repairs for one kind of file set. The base class has none."""

    fingerprint: str | None = None
    """Hash of what `rejected` checks against. A change voids earlier verifications."""
    early_file: str | None = None
    """A file that can be fetched ahead of the others, such as a kernel's `metadata.json`."""
    reference = "the lock"
    """What a damaged file is said to differ from."""
    why_changed = ""
    """The likely cause, with which a message about a changed file ends."""

    def locked_names(self, files: Files) -> LockedNames:
        return LockedNames(files)

    def rejected(
        self, folder: Path, files: Files, hash_of: Callable[[str, str], bytes]
    ) -> Iterable[str]:
        """Return the files that match the lock and fail a further check.

        `hash_of` takes a file's path and the name of an algorithm.
        """
        return ()

    def before_repair(self, file: Path, is_unchanged: Callable[[], bool]) -> None:
        """Remove anything derived from a damaged file, such as bytecode, before its repair.

        `is_unchanged` returns false once another process has repaired the file.
        """


_NO_EXTRA_CHECKS = ExtraChecks()


class Role(Enum):
    BUILD = "build"
    """A kernel's build, which has a folder to itself."""
    BINARIES = "binaries"
    """Saved binaries, which are not on the Hub and have a folder to themselves."""
    FILES = "files"
    """Files at the top of a snapshot, beside any that other programs fetched."""


@dataclass(frozen=True)
class FileSet:
    """A kernel's build, or a commit's files: what is fetched, verified and pruned together."""

    role: Role
    name: str
    folder: str
    """The set's place in the snapshot, such as `build/NAME`."""
    files: Files
    rules: ExtraChecks = _NO_EXTRA_CHECKS

    def only(self, paths: Iterable[str]) -> "FileSet":
        return replace(self, files={path: self.files[path] for path in sorted(paths)})

    def repo_path(self, path: str) -> str:
        return f"{self.folder}/{path}" if self.folder else path


@dataclass(frozen=True)
class Snapshot:
    """One commit of a repository in a cache, with every set that the lock names."""

    name: str
    """The snapshot's name in messages, such as a kernel's spec."""
    repo_type: RepoType
    repo: str
    commit: str
    sets: Mapping[str, FileSet]
    cache_root: Path

    def describe(self, files: FileSet) -> str:
        return self.name if files.role is Role.FILES else f"{self.name} ({files.name})"

    def set_holding(self, repo_path: str) -> FileSet:
        return next(each for each in self.sets.values() if repo_path.startswith(each.repo_path("")))


class FetchPlan(NamedTuple):
    """A snapshot, and the sets to fetch or pack from it, which may be none."""

    snapshot: Snapshot
    sets: Sequence[FileSet]


def file_texts(files: Files) -> dict[str, str]:
    """Return each file's hash and size as the lock spells them."""
    return {path: str(blob) for path, blob in files.items()}


def file_groups(sets: Mapping[str, Files]) -> dict[tuple[str, ...], dict[str, Blob]]:
    """Group the files by which sets contain them, keyed by those sets' names, in a fixed order."""
    holders: defaultdict[tuple[str, Blob], list[str]] = defaultdict(list)
    for name in sorted(sets):
        for file in sets[name].items():
            holders[file].append(name)
    groups: defaultdict[tuple[str, ...], dict[str, Blob]] = defaultdict(dict)
    for (path, blob), names in sorted(holders.items()):
        groups[tuple(names)][path] = blob
    return dict(sorted(groups.items(), key=lambda group: (-len(group[0]), group[0])))


def folders_above(paths: Collection[str]) -> set[str]:
    """Return every folder that holds one of these paths, at any depth."""
    parents = {path.rpartition("/")[0] for path in paths} - {""}
    return parents and parents | folders_above(parents)
