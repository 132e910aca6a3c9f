"""Whether a set of files is warm, and the receipts that spare a later start its verification.

- A stamp receipt is an empty file. Its name is a hash of what the lock says and of each file's
  stamp, so any change to either makes it unfindable, and writing one can't race.
- A link receipt is for a set that is all links. On a network file system, each link costs two round
  trips before its blob costs a third. But no link can change without its folder's stamp changing,
  so it is enough to look at the folders and the blobs.
- A blob receipt is for one large file, so that no change to a set makes us read its weights again.
- A sync receipt says only that `sync` verified these locked files, so it survives a copy.

Every rank of a warm job runs `is_warm`, so nothing that fetches is imported here.
"""

import hashlib
import json
import marshal
import os
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernel_lock.lock.blob import Blob
from kernel_lock.lock.file_sets import FileSet, LockedNames, Role
from kernel_lock.settings import Verification
from kernel_lock.store.cache.layout import Layout, RepoLayout, relative_blobs_path
from kernel_lock.store.cache.records import mark_used, restore_ref
from kernel_lock.store.cache.scan import (
    Entries,
    Scan,
    Stamp,
    backdate,
    folder_stamp,
    is_racy,
    is_real_folder,
    locked_entries,
    stamp,
    stamp_fields,
)
from kernel_lock.util.fs import private_folder, put_text, unique_name


class LinkReceipt(NamedTuple):
    """Proof that a set is unchanged, which can be checked without reading any link."""

    folders: dict[str, str | None]
    """Each folder's stamp from when it held the right links and no stray file."""
    blobs: list[str]
    stamps: str
    """Hash of the blobs' stamps."""
    is_hashed: bool
    """Whether the blobs were verified by hash, and not only by size."""


def is_warm(layout: Layout, files: FileSet, verification: Verification) -> bool:
    """Tell whether a receipt shows that a set is cached as locked, and protect it from pruning.

    If not, the set may still be intact, which `Cache.ensure` then finds out.
    """
    mark_used(layout, files)  # First, so that a `prune` that runs now spares it.
    if verification == "synced" and has_sync_receipt(layout, files):
        has_receipt = fetch_time_ns(layout, files) is not None
    else:
        has_receipt = any(
            _is_unchanged(layout, files, receipt)
            for receipt in read_link_receipts(layout, files)
            if receipt.is_hashed or verification == "size"
        )
    if has_receipt:
        restore_ref(layout)
    return has_receipt


def has_stamp_receipt(scan: Scan) -> bool:
    return scan.looks_whole and any(
        map(os.path.exists, _places(scan.layout, _stamp_receipt_name(scan)))
    )


def write_receipts(scan: Scan, *, is_hashed: bool = True) -> None:
    if any(is_racy(stamp.mtime_ns) for stamp in scan.stamps.values()):
        return
    if is_hashed:
        _write(_places(scan.layout, _stamp_receipt_name(scan)), "")
    if scan.folders:
        blobs = {blob.digest: scan.stamps[path] for path, blob in scan.files.items()}
        receipt = LinkReceipt(scan.folders, [*blobs], hash_stamps(blobs.values()), is_hashed)
        text = f"{hash_locked_files(scan.set)}\n{json.dumps(receipt._asdict())}"
        _write(_link_places(scan.layout, scan.set), text)


def drop_receipts(scan: Scan) -> None:
    """Remove the records of a set's verification, when it is pruned or is found damaged."""
    places = [_sync_place(scan.layout, scan.set), *_link_places(scan.layout, scan.set)]
    if scan.looks_whole:
        places += _places(scan.layout, _stamp_receipt_name(scan))
    _remove(places)


def read_link_receipts(layout: Layout, files: FileSet) -> Iterator[LinkReceipt]:
    """Yield the link receipts that were written for exactly these files."""
    for place in _link_places(layout, files):
        locked, _, fields = _read(place).partition("\n")
        with suppress(ValueError, TypeError):  # Truncated, or written by a later release.
            if fields and locked == hash_locked_files(files):
                yield LinkReceipt(**json.loads(fields))


def has_sync_receipt(layout: Layout, files: FileSet) -> bool:
    return _read(_sync_place(layout, files)) == hash_locked_files(files)


def write_sync_receipt(layout: Layout, files: FileSet) -> None:
    if not has_sync_receipt(layout, files):
        _write([_sync_place(layout, files)], hash_locked_files(files))


def has_blob_receipt(layout: RepoLayout, found: Stamp, blob: Blob) -> bool:
    return any(map(os.path.exists, _blob_places(layout, found, blob)))


def set_blob_receipt(layout: RepoLayout, found: Stamp, blob: Blob, *, is_intact: bool) -> None:
    if not is_intact:
        _remove(_blob_places(layout, found, blob))
    elif not is_racy(found.mtime_ns):
        _write(_blob_places(layout, found, blob), "")


def drop_blob_receipts(layout: RepoLayout, digests: Container[str]) -> None:
    _remove(path for path in layout.receipts.glob("blob-*") if path.name.split("-")[1] in digests)


def hash_stamps(stamps: Iterable[tuple[int, ...]]) -> str:
    # From version 3 of `marshal` on, equal values can give different bytes.
    return hashlib.sha256(marshal.dumps([*map(tuple, stamps)], 2)).hexdigest()


def _stamp_receipt_name(scan: Scan) -> str:
    lines = [
        f"{path} {blob.digest} {tuple(scan.stamps[path])}"
        for path, blob in sorted(scan.files.items())
    ]
    return _hash([str(scan.set.rules.fingerprint), *lines])


def hash_locked_files(files: FileSet) -> str:
    lines = sorted(f"{path} {blob}" for path, blob in files.files.items())
    return _hash([str(files.rules.fingerprint), *lines])


def _hash(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _sync_place(layout: Layout, files: FileSet) -> Path:
    return layout.receipts / f"synced-{layout.commit}-{files.name}"


def _link_places(layout: Layout, files: FileSet) -> Iterator[Path]:
    return _places(layout, f"links-{layout.commit}-{files.name}")


def _blob_places(layout: RepoLayout, found: Stamp, blob: Blob) -> Iterator[Path]:
    return _places(layout, f"blob-{blob.digest}-{hash_stamps([found])[:32]}")


def _remove(places: Iterable[Path]) -> None:
    for place in places:
        with suppress(OSError):
            place.unlink()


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
    """Write to the first place that allows it."""
    for place in places:
        with suppress(OSError):
            put_text(place, text, temporary=place.with_name(unique_name()))
            return


def _is_unchanged(layout: Layout, files: FileSet, receipt: LinkReceipt) -> bool:
    root = layout.folder(files)
    try:
        for prefix, before in receipt.folders.items():
            folder = f"{root}/{prefix}"
            if before is None or before != folder_stamp(folder, os.stat(folder)):
                return False
        blobs = os.open(layout.blobs_seen_from(files), os.O_RDONLY | os.O_DIRECTORY)
        try:
            stamps = [stamp_fields(os.stat(name, dir_fd=blobs)) for name in receipt.blobs]
        finally:
            os.close(blobs)
    except OSError:
        return False
    return hash_stamps(stamps) == receipt.stamps


def fetch_time_ns(layout: Layout, files: FileSet) -> int | None:
    """Return when a fetch wrote the set's last file, or `None` if that file is missing.

    A receipt alone doesn't show that the set is there, because it outlives `hf cache rm`.
    """
    path = max(files.files.keys() - {files.rules.early_file} or files.files, default="")
    try:
        return os.lstat(layout.folder(files) / path).st_ctime_ns
    except OSError:
        return None


def scan_set(layout: Layout, files: FileSet) -> Scan:
    return scan_by_folders(layout, files) or Scan.take(layout, files)


def scan_by_folders(layout: Layout, file_set: FileSet) -> Scan | None:
    """Scan a set of files quickly, by skipping the folders that have not changed.

    Return `None` if a file is not a link to its blob, or a stray file is present.
    """
    root, files = layout.folder(file_set), file_set.files
    if fetch_time_ns(layout, file_set) is None:  # Nothing is fetched yet, so don't delay the fetch.
        return None
    locked = file_set.rules.locked_names(files)
    receipts = read_link_receipts(layout, file_set)
    known = {pair for each in receipts for pair in each.folders.items()}
    folders = {}
    try:
        for prefix, entries in locked_entries(files, locked).items():
            # First the stamp, so that a later change shows.
            folders[prefix] = _settled_stamp(folder := f"{root}/{prefix}")
            if folders[prefix] and (prefix, folders[prefix]) in known:
                continue
            if file_set.role is not Role.FILES and _has_strays(folder, prefix, entries, locked):
                return None
            if not _has_links(folder, entries, relative_blobs_path(file_set.repo_path(prefix))):
                return None
    except OSError:
        return None
    blobs = layout.blobs_seen_from(file_set)
    found = {blob: stamp(f"{blobs}/{blob.digest}") for blob in set(files.values())}
    stamps = {path: each for path, blob in files.items() if (each := found[blob])}
    return Scan(layout, file_set, stamps, strays=[], is_absent=False, folders=folders)


def _settled_stamp(folder: str) -> str | None:
    """Return a folder's stamp, or `None` if a later change might leave the stamp as it is."""
    status = os.stat(folder)
    if is_racy(status.st_mtime_ns):
        # Use a random offset, so that two processes never give the folder the same mtime.
        backdate(folder, int.from_bytes(os.urandom(2), "big"))
        status = os.stat(folder)
    return None if is_racy(status.st_mtime_ns) else folder_stamp(folder, status)


def _has_strays(folder: str, prefix: str, entries: Entries, locked: LockedNames) -> bool:
    others = [prefix + each.name for each in os.scandir(folder) if each.name not in entries]
    # A subfolder could gain a stray file without changing this folder's stamp.
    return any(locked.are_shadowed_by(path) or locked.must_scan(path) for path in others)


def _has_links(folder: str, entries: Entries, blobs: str) -> bool:
    return all(
        os.readlink(folder + name) == f"{blobs}/{digest}"
        if digest
        else is_real_folder(folder + name)
        for name, digest in entries.items()
    )
