"""Remembering what was verified, so that a warm start need not do it again.

A build's receipt is an empty file. Its name is a hash of what the lock says and of each file's
stamp, so any change to either makes it unfindable, and writing one can't race. Those of its
folders are such hashes too, in one file. That of `sync` has no stamps, so it survives a copy.
"""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from kernel_lock.cache.damage import BuildScan
from kernel_lock.cache.layout import RepoLayout
from kernel_lock.lock.model import Build
from kernel_lock.util.fs import private_folder, unique_name

_RACY_NS = 2_000_000_000


def is_racy(mtime_ns: int) -> bool:
    """Whether a file is so young that, on a coarse clock, a write might not change its times."""
    return abs(time.time_ns() - mtime_ns) < _RACY_NS


def has_receipt(layout: RepoLayout, scan: BuildScan) -> bool:
    return scan.looks_whole and any(map(os.path.exists, _places(layout, _build_name(scan))))


def write_receipt(layout: RepoLayout, scan: BuildScan) -> None:
    if any(is_racy(stamp.mtime_ns) for stamp in scan.stamps.values()):
        return
    for place in _places(layout, _build_name(scan)):
        with suppress(OSError):
            place.parent.mkdir(parents=True, exist_ok=True)
            place.touch()
            return


def drop_receipts(layout: RepoLayout, scan: BuildScan) -> None:
    """For a build that is to go or is damaged, perhaps with its stamps as they were."""
    places = [_sync_place(layout, scan.folder), *_folder_places(layout, scan.folder)]
    if scan.looks_whole:
        places += _places(layout, _build_name(scan))
    for place in places:
        with suppress(OSError):
            place.unlink()


def read_folder_receipts(layout: RepoLayout, folder: Path) -> set[str]:
    return {line for place in _folder_places(layout, folder) for line in _read(place).split()}


def write_folder_receipts(layout: RepoLayout, folder: Path, receipts: Iterable[str]) -> None:
    _write(_folder_places(layout, folder), "\n".join(sorted(receipts)))


def has_sync_receipt(layout: RepoLayout, folder: Path, build: Build) -> bool:
    return _read(_sync_place(layout, folder)) == _hash_of(build)


def write_sync_receipt(layout: RepoLayout, folder: Path, build: Build) -> None:
    if not has_sync_receipt(layout, folder, build):
        _write([_sync_place(layout, folder)], _hash_of(build))


def _build_name(scan: BuildScan) -> str:
    lines = [
        f"{path} {blob.digest} {tuple(scan.stamps[path])}"
        for path, blob in sorted(scan.build.files.items())
    ]
    return _hash([str(scan.build.metadata), *lines])


def _hash_of(build: Build) -> str:
    lines = [f"{path} {blob.digest}" for path, blob in sorted(build.files.items())]
    return _hash([str(build.metadata), *lines])


def _hash(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _sync_place(layout: RepoLayout, folder: Path) -> Path:
    return layout.receipts / f"synced-{_commit_and_variant(folder)}"


def _folder_places(layout: RepoLayout, folder: Path) -> Iterator[Path]:
    return _places(layout, f"folders-{_commit_and_variant(folder)}")


def _commit_and_variant(folder: Path) -> str:
    return f"{folder.parents[1].name}-{folder.name}"


def _places(layout: RepoLayout, name: str) -> Iterator[Path]:
    yield layout.receipts / name
    # For a cache that is read-only, or someone else's.
    if private := private_folder():
        yield private / "verified" / name


def _read(place: Path) -> str:
    try:
        return place.read_text(errors="replace")
    except OSError:
        return ""


def _write(places: Iterable[Path], text: str) -> None:
    """To the first place that takes it. A rename follows no link, and replaces another user's."""
    for place in places:
        temporary = place.with_name(unique_name())
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_text(text)
            temporary.replace(place)
            return
        except OSError:
            with suppress(OSError):
                temporary.unlink()
