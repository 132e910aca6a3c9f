"""Scanning a build without reading the folders that have not changed.

On a network file system, each link costs two round trips before its blob costs a third. But no
link can change without its folder's stamp changing. So once a folder was seen to hold the right
links and nothing in their way, it is enough to look at that stamp, and at the blobs.
"""

import os
from collections.abc import Mapping

from kernel_lock.cache.damage import BuildScan
from kernel_lock.cache.layout import BLOBS_FROM_BUILD, Layout
from kernel_lock.cache.receipts import read_link_receipts
from kernel_lock.cache.stamps import backdate, folder_stamp, is_racy, stamp
from kernel_lock.cache.strays import LockedNames
from kernel_lock.lock.model import Build

_Entries = Mapping[str, str | None]
"""What the lock puts into a folder: the digest of each file, and `None` for each folder."""


def scan_build(layout: Layout, build: Build) -> BuildScan:
    return scan_by_folders(layout, build) or BuildScan.take(layout.build(build), build)


def scan_by_folders(layout: Layout, build: Build) -> BuildScan | None:
    """As `BuildScan.take`, or `None` unless the build is all links to its blobs, with no stray."""
    root, locked = layout.build(build), LockedNames(build.files)
    known = {pair for each in read_link_receipts(layout, build) for pair in each.folders.items()}
    folders = {}
    try:
        for prefix, entries in _folders(build, locked).items():
            # First the stamp, so that a later change shows.
            folders[prefix] = _settled_stamp(f"{root}/{prefix}")
            is_known = folders[prefix] and (prefix, folders[prefix]) in known
            if not (is_known or _is_as_locked(f"{root}/{prefix}", prefix, entries, locked)):
                return None
    except OSError:
        return None
    blobs = f"{root}/{BLOBS_FROM_BUILD}"
    found = {blob: stamp(f"{blobs}/{blob.digest}") for blob in set(build.files.values())}
    stamps = {path: each for path, blob in build.files.items() if (each := found[blob])}
    return BuildScan(root, build, stamps, strays=[], is_absent=False, folders=folders)


def _settled_stamp(folder: str) -> str | None:
    """A stamp that any later change will alter, if there is one."""
    status = os.stat(folder)
    if is_racy(status.st_mtime_ns):
        # At random, or another process could date a later change back to the stamp that we keep.
        backdate(folder, int.from_bytes(os.urandom(2), "big"))
        status = os.stat(folder)
    return None if is_racy(status.st_mtime_ns) else folder_stamp(folder, status)


def _is_as_locked(folder: str, prefix: str, entries: _Entries, locked: LockedNames) -> bool:
    found = {entry.name: entry for entry in os.scandir(folder)}
    for name in found.keys() - entries.keys():
        # A folder that matters could gain a stray with no change to this one.
        if locked.are_shadowed_by(prefix + name) or locked.matter_in(prefix + name):
            return False
    blobs = "../" * prefix.count("/") + BLOBS_FROM_BUILD
    return entries.keys() <= found.keys() and all(
        os.readlink(found[name]) == f"{blobs}/{digest}"
        if digest
        else found[name].is_dir(follow_symlinks=False)
        for name, digest in entries.items()
    )


def _folders(build: Build, locked: LockedNames) -> Mapping[str, _Entries]:
    """By the prefix of their paths, each before those inside it."""
    entries: dict[str, dict[str, str | None]] = {"": {}}
    entries |= {f"{path}/": {} for path in sorted(locked.folders)}
    digests = {path: blob.digest for path, blob in build.files.items()}
    for path in [*locked.folders, *digests]:
        parent, slash, name = path.rpartition("/")
        entries[parent + slash][name] = digests.get(path)
    return entries
