"""A job's verified files in the shared cache. Each process checks a file once.

A library asks for each of thousands of files in turn. So only the first request of a pin may take
time that grows with the pin.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from huggingface_hub import constants

from kernel_lock.errors import KernelLockError
from kernel_lock.hook.fetching import DownloadOptions, checking_cache, fetching_cache
from kernel_lock.lock.file_sets import FileSet, Snapshot
from kernel_lock.lock.pins import FilesPin
from kernel_lock.settings import Settings
from kernel_lock.store.cache.layout import Layout, repo_folder
from kernel_lock.store.cache.location import shared_cache
from kernel_lock.store.cache.pinned_folder import extend_folder, linked_files, prepare_folder
from kernel_lock.store.cache.receipts import is_warm
from kernel_lock.store.snapshots import CARRIED_FILES, files_snapshot, hub_cache_root, other_files


@dataclass(eq=False)
class CheckedFolder:
    path: Path
    verified: set[str]
    """The files that this process has verified there. Any thread may add to them."""
    added: list[str] = field(default_factory=list)
    """Those of them that came after the first request, in order."""

    def has_all_of(self, pin: FilesPin) -> bool:
        return pin.files.keys() <= self.verified


class CheckedFolders:
    """The verified folder of each pin, remembered because a library asks again for each shard."""

    def __init__(self) -> None:
        self._checked: dict[object, CheckedFolder] = {}

    def folder(self, pin: FilesPin, paths: Collection[str], download: DownloadOptions) -> Path:
        """Return a folder that holds these files of the commit, and only verified files."""
        checked = self._checked.get(key := _key(pin, download))
        # One look at the disk, so that a cache that was cleared since is filled again.
        sample = max(checked.verified.intersection(paths) if checked else (), default=".")
        if not (checked and os.path.exists(f"{checked.path}/{sample}")):
            checked = _check_folder(pin, paths, download)
        elif new := {*paths} - checked.verified:
            checked = _add_files(pin, new, download, checked)
        self._checked[key] = checked
        return checked.path

    def check_if_whole(self, pin: FilesPin) -> None:
        """Verify the carried files if they are all in the shared cache. Fetch nothing."""
        download = DownloadOptions()
        if _are_cached(pin, pin.files, download):
            self._checked[_key(pin, download)] = _check_folder(pin, pin.files, None)

    def in_shared_cache(self, pin: FilesPin) -> CheckedFolder | None:
        """Return the pin's folder there, if this process has checked it."""
        return self._checked.get(_key(pin, DownloadOptions()))


def cached_files(pin: FilesPin, paths: Collection[str], download: DownloadOptions) -> list[str]:
    """Return those of these files that the cache has. They are not verified."""
    snapshot = _snapshot_folder(_cache_of(download), pin.repo_type, pin.repo, pin.commit)
    return [path for path in paths if os.path.exists(f"{snapshot}/{path}")]


@cache  # Libraries ask about each shard, and a layout takes longer than the look at the disk.
def _snapshot_folder(root: str, repo_type: str, repo: str, commit: str) -> Path:
    return Layout(Path(root), repo_folder(repo_type, repo), commit).snapshot


def _cache_of(download: DownloadOptions) -> str:
    root = download.cache_dir or constants.HF_HUB_CACHE
    return shared_cache(os.path.abspath(os.path.expanduser(root)))


def _key(pin: FilesPin, download: DownloadOptions) -> object:
    return _cache_of(download), pin.repo_type, pin.repo, pin.commit, pin.excluded


def _check_folder(
    pin: FilesPin, paths: Collection[str], download: DownloadOptions | None
) -> CheckedFolder:
    """Verify these files and all that the folder has already. With no `download`, fetch none."""
    snapshot = files_snapshot(pin, download and download.cache_dir)
    layout, carried = Layout.of(snapshot), snapshot.sets[CARRIED_FILES]
    linked = linked_files(layout, carried)
    present = {*cached_files(pin, linked.difference(paths), download or DownloadOptions())}
    verified = {*carried.files} if _is_warm(layout, carried) else set()
    verified |= _ensure(pin, snapshot, {*paths, *(present & pin.files.keys())}, verified, download)
    # Damage to a file that this job may never read is no reason to stop it.
    verified |= _intact(snapshot, other_files(pin, present - verified - pin.excluded))
    withdrawn = (linked - verified).difference(pin.files)
    return CheckedFolder(prepare_folder(layout, carried, verified, withdrawn), verified)


def _add_files(
    pin: FilesPin, paths: set[str], download: DownloadOptions, checked: CheckedFolder
) -> CheckedFolder:
    snapshot = files_snapshot(pin, download.cache_dir)
    new = _ensure(pin, snapshot, paths, checked.verified, download)
    if not extend_folder(Layout.of(snapshot), snapshot.sets[CARRIED_FILES], checked.path, new):
        return _check_folder(pin, checked.verified | new, download)
    checked.verified |= new
    checked.added += new
    return checked


def _ensure(
    pin: FilesPin,
    snapshot: Snapshot,
    paths: set[str],
    verified: set[str],
    download: DownloadOptions | None,
) -> set[str]:
    """Verify or fetch the files that are not `verified`, and return them with any prefetched."""
    wanted = (paths - verified) & pin.files.keys()
    if download and snapshot.cache_root == hub_cache_root() and _must_fetch(pin, wanted, download):
        # One request brings all the small files, and the job is likely to read them next.
        wanted |= pin.prefetched - verified
    _ensure_set(snapshot, snapshot.sets[CARRIED_FILES].only(wanted), download)
    others = other_files(pin, paths)
    _ensure_set(replace(snapshot, sets={others.name: others}), others, download)
    return {*wanted, *others.files}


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


def _must_fetch(pin: FilesPin, paths: Collection[str], download: DownloadOptions) -> bool:
    return not _are_cached(pin, paths, download) and fetching_cache(download).source is not None


def _are_cached(pin: FilesPin, paths: Collection[str], download: DownloadOptions) -> bool:
    return len(cached_files(pin, paths, download)) == len(paths)
