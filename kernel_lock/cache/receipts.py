"""Remembering what was verified, so that a warm start need not do it again.

- A stamp receipt is an empty file. Its name is a hash of what the lock says and of each file's
  stamp, so any change to either makes it unfindable, and writing one can't race.
- A link receipt is for a build that is all links, and takes fewer file operations to check.
- A sync receipt says only that `sync` verified these locked files, so it survives a copy.
"""

import hashlib
import json
import marshal
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kernel_lock.cache.layout import Layout, RepoLayout
from kernel_lock.cache.stamps import is_racy
from kernel_lock.lock.model import Build
from kernel_lock.util.fs import private_folder, unique_name

if TYPE_CHECKING:
    from kernel_lock.cache.damage import BuildScan


class LinkReceipt(NamedTuple):
    """All that a start must look at, so that it needs neither the lock's files nor the links."""

    folders: dict[str, str | None]
    """The stamp that each had when it held the right links, and nothing in their way."""
    blobs: list[str]
    stamps: str
    """A hash of those of the blobs."""
    is_hashed: bool
    """Whether the blobs were verified by hash, or only by size."""


def has_stamp_receipt(layout: RepoLayout, scan: "BuildScan") -> bool:
    return scan.looks_whole and any(map(os.path.exists, _places(layout, _stamp_receipt_name(scan))))


def write_receipts(layout: RepoLayout, scan: "BuildScan", *, is_hashed: bool = True) -> None:
    if any(is_racy(stamp.mtime_ns) for stamp in scan.stamps.values()):
        return
    if is_hashed:
        for place in _places(layout, _stamp_receipt_name(scan)):
            with suppress(OSError):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.touch()
                break
    if scan.folders:
        blobs = {blob.digest: scan.stamps[path] for path, blob in scan.build.files.items()}
        receipt = LinkReceipt(scan.folders, [*blobs], hash_stamps(blobs.values()), is_hashed)
        text = f"{_hash_locked_files(scan.build)}\n{json.dumps(receipt._asdict())}"
        _write(_link_places(layout, scan.folder), text)


def drop_receipts(layout: RepoLayout, scan: "BuildScan") -> None:
    """For a build that is to go or is damaged, perhaps with its stamps as they were."""
    places = [_sync_place(layout, scan.folder), *_link_places(layout, scan.folder)]
    if scan.looks_whole:
        places += _places(layout, _stamp_receipt_name(scan))
    for place in places:
        with suppress(OSError):
            place.unlink()


def read_link_receipts(layout: Layout, build: Build) -> Iterator[LinkReceipt]:
    """Those that are for these very files."""
    for place in _link_places(layout, layout.build(build)):
        files, _, fields = _read(place).partition("\n")
        with suppress(ValueError, TypeError):  # It is cut short, or a later release's.
            if fields and files == _hash_locked_files(build):
                yield LinkReceipt(**json.loads(fields))


def has_sync_receipt(layout: Layout, build: Build) -> bool:
    return _read(_sync_place(layout, layout.build(build))) == _hash_locked_files(build)


def write_sync_receipt(layout: Layout, build: Build) -> None:
    if not has_sync_receipt(layout, build):
        _write([_sync_place(layout, layout.build(build))], _hash_locked_files(build))


def hash_stamps(stamps: Iterable[tuple[int, ...]]) -> str:
    # Far faster than text. From version 3 on, equal values can give different bytes.
    return hashlib.sha256(marshal.dumps([*map(tuple, stamps)], 2)).hexdigest()


def _stamp_receipt_name(scan: "BuildScan") -> str:
    lines = [
        f"{path} {blob.digest} {tuple(scan.stamps[path])}"
        for path, blob in sorted(scan.build.files.items())
    ]
    return _hash([str(scan.build.metadata), *lines])


def _hash_locked_files(build: Build) -> str:
    return _hash([str(build.metadata), *sorted(map(" ".join, build.file_texts.items()))])


def _hash(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _sync_place(layout: RepoLayout, folder: Path) -> Path:
    return layout.receipts / f"synced-{_commit_and_variant(folder)}"


def _link_places(layout: RepoLayout, folder: Path) -> Iterator[Path]:
    return _places(layout, f"links-{_commit_and_variant(folder)}")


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
