"""Hashing of cached files. The ranks of a machine share the work on large ones."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from kernel_lock import limits
from kernel_lock.lock.blob import Blob
from kernel_lock.store.cache.layout import RepoLayout
from kernel_lock.store.cache.receipts import has_blob_receipt, set_blob_receipt
from kernel_lock.store.cache.scan import Damage, Scan, Stamp, is_racy, stamp
from kernel_lock.util.fs import private_folder, read_chunks
from kernel_lock.util.parallel import parallel_each
from kernel_lock.util.process_lock import ProcessLock
from kernel_lock.util.processes import usable_cores
from kernel_lock.util.progress import Progress

_Fault = Literal["changed", "unreadable"]
_FileState = tuple[Stamp, Blob]
"""A file's stamp, and the blob that the file should hold."""
_READ_BYTES = 1 << 20


class FileVerifier:
    """Hash checks of one repository's cached files, skipping those already seen unchanged.

    The result for a large file is saved, and later verifiers trust it unless they `rehash`.
    """

    def __init__(self, layout: RepoLayout, progress: Progress, *, rehash: bool = False) -> None:
        self._layout = layout
        self._progress = progress
        self._rehash = rehash
        self._faults: dict[_FileState, _Fault | None] = {}
        self._hashes: dict[tuple[Stamp, str], bytes] = {}

    def mark_verified(self, path: str, blob: Blob, inode: int, sha256: bytes | None = None) -> None:
        """Record a new file as verified, since it was hashed while it was written.

        Nothing is recorded if another file has replaced the one with this `inode`.
        """
        if (found := stamp(path)) and found.inode == inode:
            self._conclude((found, blob), None)
            if sha256:
                self._hashes[found, "sha256"] = sha256

    def holds(self, path: str | Path, blob: Blob) -> bool:
        found = stamp(path)
        if found:
            self._examine({(found, blob): str(path)})
        return found is not None and self._faults[found, blob] is None

    def intact_blobs(self, blobs: Iterable[Blob]) -> set[Blob]:
        """Return the given blobs that are intact in the repository's `blobs` folder."""
        if not _has_entries(self._layout.blobs):  # As before a first fetch.
            return set()
        paths = {blob: self._layout.blob(blob) for blob in blobs}
        there = {(found, blob): path for blob, path in paths.items() if (found := stamp(path))}
        self._examine(there)
        return {blob for found, blob in there if self._faults[found, blob] is None}

    def damage(self, scan: Scan) -> list[Damage]:
        folder = scan.folder
        states = {path: (found, scan.files[path]) for path, found in scan.stamps.items()}
        self._examine({state: f"{folder}/{path}" for path, state in states.items()})
        damage = [
            *(Damage(path, "stray") for path in scan.strays),
            *(Damage(path, "missing") for path in scan.files.keys() - states.keys()),
            *(Damage(path, fault) for path, s in states.items() if (fault := self._faults[s])),
        ]
        if damage:
            return sorted(damage)
        try:
            rejected = scan.set.rules.rejected(folder, scan.files, partial(self._hash, scan))
            return sorted(Damage(path, "changed") for path in rejected)
        except FileNotFoundError:  # The cache was cleared just now.
            return [Damage(min(scan.files), "missing")]

    def _examine(self, paths: Mapping[_FileState, str]) -> None:
        large = {}
        for state, path in paths.items():
            found, blob = state
            if state in self._faults:
                continue
            if found.size != blob.size:
                self._faults[state] = "changed"
            elif blob.size > limits.LARGE_FILE_BYTES:
                large[state] = path
            else:
                self._faults[state] = _fault(blob, self._read(path))
        if self._without_receipts(large):
            self._examine_large(large)

    def _examine_large(self, paths: Mapping[_FileState, str]) -> None:
        """Hash large files on every core, while the machine's other processes await the result."""

        def examine(state: _FileState) -> None:
            found, blob = state
            while is_racy(found.mtime_ns):  # A write might not change so new a stamp.
                time.sleep(limits.HEARTBEAT_SECONDS)
            self._conclude(state, _fault(blob, self._read_large(paths[state])))

        # Not the repository's lock: nodes that see other stamps would hash one after the other.
        name = hashlib.sha256(os.fsencode(self._layout.repo)).hexdigest()[:16]
        subject = f"the files in {self._layout.repo}"
        with ProcessLock(private_folder(), f"hash-{name}", subject, self._progress).held():
            if todo := self._without_receipts(paths):
                self._progress.expect(len(todo), sum(blob.size for _, blob in todo), "Hashing")
                parallel_each(examine, todo, workers=usable_cores())

    def _without_receipts(self, states: Iterable[_FileState]) -> list[_FileState]:
        for state in () if self._rehash else states:
            if has_blob_receipt(self._layout, *state):
                self._faults[state] = None
        return [state for state in states if state not in self._faults]

    def _conclude(self, state: _FileState, fault: _Fault | None) -> None:
        self._faults[state] = fault
        if state[1].size > limits.LARGE_FILE_BYTES:
            set_blob_receipt(self._layout, *state, is_intact=fault is None)

    def _hash(self, scan: Scan, path: str, algorithm: str) -> bytes:
        if (key := (scan.stamps[path], algorithm)) not in self._hashes:
            hasher = hashlib.new(algorithm)
            for chunk in self._read(f"{scan.folder}/{path}"):
                hasher.update(chunk)
            self._hashes[key] = hasher.digest()
        return self._hashes[key]

    def _read(self, path: str) -> Iterator[bytes]:
        for chunk in read_chunks(path):
            self._progress.heartbeat()
            yield chunk

    def _read_large(self, path: str) -> Iterator[bytes]:
        for chunk in read_chunks(path, _READ_BYTES):
            self._progress.advance(len(chunk), "Hashing")
            self._progress.heartbeat()
            yield chunk


def _has_entries(folder: Path) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        return any(entries)
    return False


def _fault(blob: Blob, chunks: Iterable[bytes]) -> _Fault | None:
    try:
        return None if blob.matches(chunks) else "changed"
    except OSError:
        return "unreadable"
