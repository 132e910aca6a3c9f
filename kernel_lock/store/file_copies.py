"""Copying files out of a cache without hashing them again, where a receipt vouches for them.

A hard link would be quicker still, but a later write to either name would change both. A clone
shares the blocks only until one side is written. File systems without clones get a real copy.
"""

import ctypes
import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernel_lock.lock.blob import Blob
from kernel_lock.lock.file_sets import FileSet, Snapshot
from kernel_lock.store.cache.layout import Layout
from kernel_lock.store.cache.receipts import has_blob_receipt, has_stamp_receipt
from kernel_lock.store.cache.scan import Scan, Stamp, backdate, stamp, stamp_fields
from kernel_lock.util.fs import renamed_to
from kernel_lock.util.progress import Progress

_FICLONE = 0x40049409  # `fcntl` names it from Python 3.12 on.
_KEEP_SIZE = 1
_STEP_BYTES = 64 << 20

Transfer = Callable[[int, int], object]
"""A function that gives the file open as its second descriptor the content of the first."""


class VerifiedFile(NamedTuple):
    """A file that had the locked hash while it had this stamp."""

    path: Path
    stamp: Stamp

    def copy_to(self, place: Path, temporary: Path, transfer: Transfer) -> bool:
        """Make a copy, and tell whether that worked. A file that changes meanwhile gets none."""
        with suppress(OSError), renamed_to(place, temporary):
            with self.path.open("rb") as source, temporary.open("xb") as target:
                transfer(source.fileno(), target.fileno())
                is_unchanged = stamp_fields(os.fstat(source.fileno())) == self.stamp
            if not is_unchanged or temporary.stat().st_size != self.stamp.size:
                raise OSError(f"{self.path} changed")
            backdate(str(temporary))
            return True
        return False


def verified_files(snapshot: Snapshot, files: FileSet) -> dict[Blob, VerifiedFile]:
    """Return those files of a set that the snapshot's cache holds as they were verified."""
    layout = Layout.of(snapshot)
    folder = layout.folder(files)
    stamps = {path: found for path in files.files if (found := stamp(folder / path))}
    is_whole = has_stamp_receipt(Scan(layout, files, stamps, strays=[], is_absent=False))
    return {
        files.files[path]: VerifiedFile(folder / path, found)
        for path, found in stamps.items()
        if is_whole or has_blob_receipt(layout, found, files.files[path])
    }


def clone(source: int, target: int) -> None:
    fcntl.ioctl(target, _FICLONE, source)


def copy_in_kernel(progress: Progress, source: int, target: int) -> None:
    """Copy as `cp` does, which lets a file server do the work. Between disks, use `sendfile`."""

    def step() -> int:
        with suppress(OSError, AttributeError):
            return os.copy_file_range(source, target, _STEP_BYTES)
        return os.sendfile(target, source, os.lseek(target, 0, os.SEEK_CUR), _STEP_BYTES)

    _reserve(target, os.fstat(source).st_size)
    while size := step():
        progress.advance(size)
        progress.heartbeat()


def _reserve(file: int, size: int) -> None:
    """Allocate a file's blocks at once, which makes a copy on ext4 a fifth quicker.

    Where the file system can't, `os.posix_fallocate` would write to every block instead.
    """
    if fallocate := getattr(ctypes.CDLL(None), "fallocate64", None):
        fallocate(file, _KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size))
