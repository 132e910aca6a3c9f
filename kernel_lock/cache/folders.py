"""Scanning a build without reading the folders that have not changed.

On a network file system, each link costs two round trips before its blob costs a third. But no
link can change without its folder's stamp changing. So once a folder was seen to hold the right
links and nothing in their way, it is enough to look at that stamp, and at the blobs.
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from kernel_lock.cache.damage import BuildScan, stamp
from kernel_lock.cache.layout import Layout
from kernel_lock.cache.receipts import is_racy, read_folder_receipts, write_folder_receipts
from kernel_lock.cache.strays import LockedNames
from kernel_lock.cache.writer import backdate
from kernel_lock.lock.model import Build

# From a build's folder. Like the links, it leads from where that folder really is.
_BLOBS = "../../../../blobs"


def scan_by_folders(layout: Layout, build: Build) -> BuildScan | None:
    """As `BuildScan.take`, or `None` unless the build is all links to its blobs, with no stray."""
    root, locked = layout.build(build), LockedNames(build.files)
    known, seen = read_folder_receipts(layout, root), set()
    try:
        for folder in _folders(build, locked):
            status = os.stat(f"{root}/{folder.prefix}")  # First, so that a later change shows.
            receipt = folder.receipt(status)
            # Another user's receipt doesn't show that we may read the folder.
            is_known = receipt in known and _is_readable(f"{root}/{folder.prefix}", status)
            if not is_known and not folder.is_as_locked(str(root), locked):
                return None
            if not is_racy(status.st_mtime_ns):
                seen.add(receipt)
    except OSError:
        return None
    if seen - known:
        write_folder_receipts(layout, root, seen)
    blobs = {blob: stamp(f"{root}/{_BLOBS}/{blob.digest}") for blob in set(build.files.values())}
    stamps = {path: found for path, blob in build.files.items() if (found := blobs[blob])}
    return BuildScan(root, build, stamps, strays=[], is_absent=False)


def settle_folders(layout: Layout, build: Build) -> None:
    """Give folders that were just filled their receipts, which a read-only job could not keep."""
    root = layout.build(build)
    for folder in ("", *LockedNames(build.files).folders):
        path = f"{root}/{folder}"
        with suppress(OSError):
            if is_racy(os.stat(path).st_mtime_ns):
                backdate(path)
    scan_by_folders(layout, build)


@dataclass(frozen=True)
class _Folder:
    prefix: str
    entries: Mapping[str, str | None]
    """What the lock puts there: the digest of each file, and `None` for each folder."""
    all_paths: str
    """A hash of the build's paths, since they decide which other names are strays."""

    def receipt(self, status: os.stat_result) -> str:
        times = status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        text = repr((self.prefix, times, sorted(self.entries.items()), self.all_paths))
        return hashlib.sha256(text.encode()).hexdigest()

    def is_as_locked(self, root: str, locked: LockedNames) -> bool:
        found = {entry.name: entry for entry in os.scandir(f"{root}/{self.prefix}")}
        for name in found.keys() - self.entries.keys():
            # A folder that matters could gain a stray with no change to this one.
            if locked.are_shadowed_by(self.prefix + name) or locked.matter_in(self.prefix + name):
                return False
        blobs = "../" * self.prefix.count("/") + _BLOBS
        return all(
            name in found
            and (
                os.readlink(found[name]) == f"{blobs}/{digest}"
                if digest
                else found[name].is_dir(follow_symlinks=False)
            )
            for name, digest in self.entries.items()
        )


def _is_readable(folder: str, status: os.stat_result) -> bool:
    return status.st_mode & 0o555 == 0o555 or os.access(folder, os.R_OK | os.X_OK)


def _folders(build: Build, locked: LockedNames) -> list[_Folder]:
    """Each before those inside it."""
    entries: dict[str, dict[str, str | None]] = {"": {}}
    entries |= {f"{path}/": {} for path in sorted(locked.folders)}
    digests = {path: blob.digest for path, blob in build.files.items()}
    for path in [*locked.folders, *digests]:
        parent, slash, name = path.rpartition("/")
        entries[parent + slash][name] = digests.get(path)
    names = hashlib.sha256("\n".join(sorted(digests)).encode()).hexdigest()
    return [_Folder(prefix, inside, names) for prefix, inside in entries.items()]
