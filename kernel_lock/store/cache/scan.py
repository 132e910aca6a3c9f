"""What `stat` can tell: what has changed, and which files of a set are missing or stray."""

import os
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Literal, NamedTuple

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.file_sets import Files, FileSet, LockedNames, Role
from kernel_lock.store.cache.layout import Layout

_RACY_NS = 2_000_000_000
_BACKDATE_NS = 60_000_000_000

Entries = Mapping[str, str | None]
"""A folder's locked entries by name: a file's digest, or `None` for a subfolder."""

stamp_fields = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")


class Stamp(NamedTuple):
    """The metadata that changes when a file is written or replaced, as in git's index."""

    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int


class Damage(NamedTuple):
    path: str
    kind: Literal["missing", "changed", "stray", "unreadable"]

    def __str__(self) -> str:
        return f"{self.path} ({self.kind})"


@dataclass(frozen=True)
class Scan:
    """The contents of a set's folder, found without reading any file."""

    layout: Layout = field(compare=False)
    set: FileSet
    stamps: dict[str, Stamp]
    strays: list[str]
    is_absent: bool
    """Whether no file of the set was fetched, except perhaps a build's `metadata.json`."""
    folders: dict[str, str | None] = field(default_factory=dict, compare=False)
    """The folders' stamps, set only if every file is a link to its blob."""

    @classmethod
    def take(cls, layout: Layout, file_set: FileSet) -> "Scan":
        stamps, strays, present = {}, [], set()
        files, rules = file_set.files, file_set.rules
        locked = rules.locked_names(files)
        folder = str(layout.folder(file_set))
        for path in _walk(folder, file_set, locked):
            if path in files:
                present.add(path)
                if found := stamp(f"{folder}/{path}"):
                    stamps[path] = found
            elif locked.are_shadowed_by(path) or _is_link_to_package(folder, path, locked):
                strays.append(path)
        is_absent = present <= {rules.early_file} and len(present) < len(files) and not strays
        return cls(layout, file_set, stamps, sorted(strays), is_absent)

    @property
    def folder(self) -> Path:
        return self.layout.folder(self.set)

    @property
    def files(self) -> Files:
        return self.set.files

    @property
    def is_partial(self) -> bool:
        """Tell whether the only fault is missing files, in a set that jobs fetch file by file."""
        sizes_match = all(
            found.size == self.files[path].size for path, found in self.stamps.items()
        )
        return self.set.role is Role.FILES and sizes_match and len(self.stamps) < len(self.files)

    @property
    def looks_whole(self) -> bool:
        return not self.strays and all(
            path in self.stamps and self.stamps[path].size == blob.size
            for path, blob in self.files.items()
        )


def stamp(path: str | Path) -> Stamp | None:
    """Return a file's stamp, or `None` unless the path leads to a regular file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return Stamp(*stamp_fields(status)) if stat.S_ISREG(status.st_mode) else None


def folder_stamp(folder: str, status: os.stat_result) -> str | None:
    """Return a stamp that changes with any entry, or `None` if we may not read the folder."""
    if status.st_mode & 0o555 != 0o555 and not os.access(folder, os.R_OK | os.X_OK):
        return None
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def is_racy(mtime_ns: int) -> bool:
    """Tell whether a file is so young that a write might not change its times."""
    return abs(time.time_ns() - mtime_ns) < _RACY_NS


def backdate(path: str, more_seconds: int = 0) -> None:
    """Date a file back, so that any later write shows in its mtime, however coarse the clock."""
    with suppress(OSError):
        now = time.time_ns()
        os.utime(path, ns=(now, now - _BACKDATE_NS - more_seconds * 10**9))


def _walk(folder: str, file_set: FileSet, locked: LockedNames) -> Iterator[str]:
    """Yield the files and links in the subfolders that can affect a load. No link is followed."""
    names = locked_entries(file_set.files, locked) if file_set.role is Role.FILES else {}
    prefixes = [""]
    for prefix in prefixes:
        try:
            entries = _look_in(f"{folder}/{prefix}", names.get(prefix))
        except PermissionError:
            raise KernelLockError(
                f"cannot read the cache at {folder}/{prefix}: Permission denied",
                "have its owner run `chmod -R a+rX` on the cache, or move HF_HUB_CACHE",
            ) from None
        except OSError:
            continue
        for name, is_folder in entries.items():
            if not is_folder:
                yield prefix + name
            elif locked.must_scan(prefix + name):
                prefixes.append(f"{prefix}{name}/")


def _look_in(folder: str, names: Iterable[str] | None) -> dict[str, bool]:
    """Return whether each entry is a real folder: all, or only those with these names.

    A job checks a commit's files one by one, and can't list thousands of others for each.
    """
    if names is None:
        return {entry.name: entry.is_dir(follow_symlinks=False) for entry in os.scandir(folder)}
    entries = {}
    for name in names:
        with suppress(FileNotFoundError):
            entries[name] = is_real_folder(folder + name)
    return entries


def is_real_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def locked_entries(files: Files, locked: LockedNames) -> Mapping[str, Entries]:
    """Return each folder's entries under its path, parents first."""
    entries: dict[str, dict[str, str | None]] = {"": {}}
    entries |= {f"{path}/": {} for path in sorted(locked.folders)}
    digests = {path: blob.digest for path, blob in files.items()}
    for path in [*locked.folders, *digests]:
        parent, slash, name = path.rpartition("/")
        entries[parent + slash][name] = digests.get(path)
    return entries


def _is_link_to_package(folder: str, path: str, locked: LockedNames) -> bool:
    return locked.must_scan(path) and os.path.isdir(f"{folder}/{path}")
