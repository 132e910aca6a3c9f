"""A bundle as a folder, which may also hold other locks' files and the user's own."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kernel_lock import limits
from kernel_lock.errors import file_errors
from kernel_lock.lock.file_sets import FetchPlan
from kernel_lock.store.bundles.format import (
    CONTENTS,
    FORMAT_FOLDER,
    BundleEntry,
    BundleFile,
    CachedFile,
    Contents,
    distinct_files,
    is_our_listing,
    make_room,
    not_a_bundle,
    parse_entries,
)
from kernel_lock.util.fs import leftovers, leftovers_in, read_chunks, replacing, set_aside
from kernel_lock.util.parallel import parallel_map
from kernel_lock.util.process_lock import Claim
from kernel_lock.util.progress import Progress

_CLAIM = f".{CONTENTS}.busy"
_OUR_NAMES = {
    "": re.escape(CONTENTS),
    FORMAT_FOLDER: "[0-9a-f]{64}",
    "locks": r"[0-9a-f]{64}\.lock",
}


def folder_paths(folder: Path) -> set[str]:
    """Return the paths of a folder's bundle files, and refuse a `bundle.json` that is not ours."""
    with file_errors(f"read {folder}"):
        _entries(folder)
        return {f"{FORMAT_FOLDER}/{path.name}" for path in folder.glob(f"{FORMAT_FOLDER}/*")}


def write_folder(
    folder: Path, wanted: Iterable[FetchPlan], contents: Contents, progress: Progress
) -> list[CachedFile]:
    """Write the wanted files into a bundle folder, and return those it lacked or had damaged."""

    def store(file: CachedFile) -> bool:
        if os.path.lexists(folder / file.path):
            if _is_intact(folder / file.path, file):
                progress.advance(file.size, "Packing")
                return False
            set_aside(folder / file.path, folder, file.path)
        _write(folder / file.path, file.read(progress))
        return True

    files = distinct_files(wanted)
    with file_errors(f"write the bundle at {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        size = sum(file.size for file in files if not _has_its_size(folder / file.path, file))
        left = [
            each for name, ours in _OUR_NAMES.items() for each in leftovers_in(folder / name, ours)
        ]
        make_room(folder, size, left, progress)
        progress.expect(len(files), sum(file.size for file in files), "Packing")
        written = list(parallel_map(store, files, workers=limits.BUNDLE_FILES_AT_ONCE))
        _describe(folder, contents, progress)
    return [file for file, is_new in zip(files, written, strict=True) if is_new]


def _entries(folder: Path) -> list[BundleEntry]:
    if not os.path.lexists(path := folder / CONTENTS):
        return []
    if not (path.is_file() and is_our_listing(content := path.read_bytes())):
        raise not_a_bundle(path)
    return parse_entries(content) or []


def _describe(folder: Path, contents: Contents, progress: Progress) -> None:
    for copy in contents.locks:
        if _content_of(folder / copy.path) != copy.content:
            if os.path.lexists(folder / copy.path):
                set_aside(folder / copy.path, folder, copy.path)
            _write(folder / copy.path, copy.read())
    while not {*contents.entries} <= {*_entries(folder)}:
        with suppress(_ClaimLostError):
            _add_entries(folder, contents, progress)


class _ClaimLostError(Exception):
    """Another run took this one for dead, and may have written `bundle.json` since."""


def _add_entries(folder: Path, contents: Contents, progress: Progress) -> None:
    """Rewrite `bundle.json`, in turn with any other run, which would else lose its entries."""
    claim = Claim(folder / _CLAIM, f"the bundle in {folder}", progress)
    claim.take()
    try:
        for leftover in leftovers(folder / CONTENTS):  # So that a frozen holder's rename fails.
            leftover.unlink(missing_ok=True)
        with replacing(folder / CONTENTS) as output:
            if not claim.is_held():
                raise _ClaimLostError
            output.write(contents.listing(_entries(folder)).content)
    except FileNotFoundError:
        if claim.is_held():
            raise
        raise _ClaimLostError from None
    finally:
        claim.release()


def _content_of(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as output:
        output.writelines(chunks)


def _has_its_size(path: Path, file: BundleFile) -> bool:
    return path.is_file() and path.stat().st_size == file.size


def _is_intact(path: Path, file: BundleFile) -> bool:
    return _has_its_size(path, file) and not file.damaged_blobs(read_chunks(path))
