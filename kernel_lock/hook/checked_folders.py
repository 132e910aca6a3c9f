"""A job's verified files in the shared cache. Each process checks a file once."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.hook.fetching import DownloadOptions, checking_cache, fetching_cache
from kernel_lock.lock.file_sets import FileSet, Snapshot
from kernel_lock.lock.pins import FilesPin
from kernel_lock.settings import Settings
from kernel_lock.store.cache.layout import Layout
from kernel_lock.store.cache.pinned_folder import extend_folder, linked_files, prepare_folder
from kernel_lock.store.cache.receipts import is_warm
from kernel_lock.store.snapshots import CARRIED_FILES, files_snapshot, hub_cache_root, other_files


class CheckedFolder(NamedTuple):
    path: Path
    verified: frozenset[str]


class CheckedFolders:
    """The verified folder of each pin, remembered because a library asks again for each shard."""

    def __init__(self) -> None:
        self._checked: dict[object, CheckedFolder] = {}

    def folder(self, pin: FilesPin, paths: Collection[str], download: DownloadOptions) -> Path:
        """Return a folder that holds these files of the commit, and only verified files."""
        checked = self._checked.get(key := _key(pin, download))
        known = checked.verified if checked else frozenset()
        # One look at the disk, so that a cache that was cleared since is filled again.
        sample = max(known.intersection(paths), default=".")
        if not (checked and os.path.exists(f"{checked.path}/{sample}")):
            checked = _check_folder(pin, paths, download)
        elif new := {*paths} - known:
            checked = _add_files(pin, new, download, checked)
        self._checked[key] = checked
        return checked.path

    def check_if_whole(self, pin: FilesPin) -> None:
        """Verify the carried files if they are all in the shared cache. Fetch nothing."""
        download = DownloadOptions()
        if len(cached_files(pin, pin.files, download)) == len(pin.files):
            self._checked[_key(pin, download)] = _check_folder(pin, pin.files, None)

    def whole_folder(self, pin: FilesPin) -> CheckedFolder | None:
        """Return the pin's folder, if this process has verified all the carried files there."""
        checked = self._checked.get(_key(pin, DownloadOptions()))
        return checked if checked and pin.files.keys() <= checked.verified else None


def cached_files(pin: FilesPin, paths: Collection[str], download: DownloadOptions) -> list[str]:
    """Return those of these files that the cache has. They are not verified."""
    snapshot = Layout.of(files_snapshot(pin, download.cache_dir)).snapshot
    return [path for path in paths if os.path.exists(f"{snapshot}/{path}")]


def _key(pin: FilesPin, download: DownloadOptions) -> object:
    root = download.cache_dir or hub_cache_root()
    return root, pin.repo_type, pin.repo, pin.commit, pin.excluded


def _check_folder(
    pin: FilesPin, paths: Collection[str], download: DownloadOptions | None
) -> CheckedFolder:
    """Verify these files and all that the folder has already. With no `download`, fetch none."""
    snapshot = files_snapshot(pin, download and download.cache_dir)
    layout, carried = Layout.of(snapshot), snapshot.sets[CARRIED_FILES]
    linked = linked_files(layout, carried)
    present = {path for path in linked if os.path.exists(f"{layout.snapshot}/{path}")}
    verified = _ensure(pin, snapshot, {*paths, *(present & pin.files.keys())}, download)
    # Damage to a file that this job may never read is no reason to stop it.
    verified |= _intact(snapshot, other_files(pin, present - verified - pin.excluded))
    folder = prepare_folder(
        layout, carried, verified, withdrawn=linked - verified - pin.files.keys()
    )
    return CheckedFolder(folder, frozenset(verified))


def _add_files(
    pin: FilesPin, paths: set[str], download: DownloadOptions, checked: CheckedFolder
) -> CheckedFolder:
    snapshot = files_snapshot(pin, download.cache_dir)
    new = _ensure(pin, snapshot, paths, download)
    if extend_folder(Layout.of(snapshot), snapshot.sets[CARRIED_FILES], checked.path, new):
        return CheckedFolder(checked.path, checked.verified | new)
    return _check_folder(pin, checked.verified | new, download)


def _ensure(
    pin: FilesPin, snapshot: Snapshot, paths: set[str], download: DownloadOptions | None
) -> set[str]:
    """Verify or fetch these files, and return them with any others that were verified too."""
    layout, carried = Layout.of(snapshot), snapshot.sets[CARRIED_FILES]
    if _is_warm(layout, carried):
        wanted = carried
    else:
        wanted = carried.only(paths & carried.files.keys())
        if download and snapshot.cache_root == hub_cache_root():
            wanted = _with_small_files(layout, carried, wanted, download)
        _ensure_set(snapshot, wanted, download)
    others = other_files(pin, paths)
    _ensure_set(replace(snapshot, sets={others.name: others}), others, download)
    return {*wanted.files, *others.files}


def _ensure_set(snapshot: Snapshot, files: FileSet, download: DownloadOptions | None) -> None:
    if files.files and not _is_warm(Layout.of(snapshot), files):
        shared = hub_cache_root()
        first = shared if snapshot.cache_root != shared else None
        cache = fetching_cache(download, first) if download else checking_cache()
        cache.ensure(snapshot, [files])


def _intact(snapshot: Snapshot, files: FileSet) -> set[str]:
    try:
        _ensure_set(snapshot, files, None)
    except KernelLockError:
        return files.files.keys() - {path for path, _ in checking_cache().damage(snapshot, files)}
    return {*files.files}


def _is_warm(layout: Layout, files: FileSet) -> bool:
    return is_warm(layout, files, Settings.from_environment().verification)


def _with_small_files(
    layout: Layout, carried: FileSet, wanted: FileSet, download: DownloadOptions
) -> FileSet:
    """Return `wanted`, plus the pin's small files if any wanted file has to be fetched.

    One request brings all the small files, and the job is likely to read them next.
    """
    is_cached = all(os.path.exists(layout.snapshot / path) for path in wanted.files)
    if is_cached or not fetching_cache(download).source:
        return wanted
    small = (path for path, blob in carried.files.items() if blob.size <= limits.PREFETCH_BYTES)
    return carried.only({*wanted.files, *small})
