"""Remembering that a build was hashed, so that a warm start need only look at it.

A receipt is an empty file. Its name is a hash of what the lock says and of each file's
stamp, so any change to either makes it unfindable, and writing one can't race.
"""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kernel_lock.cache.damage import BuildScan
from kernel_lock.cache.layout import RepoLayout
from kernel_lock.util.fs import private_folder

# A file this young could be written again without its times changing, on a coarse clock.
_RACY_NS = 2_000_000_000


def has_receipt(layout: RepoLayout, scan: BuildScan) -> bool:
    return scan.looks_whole and any(map(os.path.exists, _places(layout, scan)))


def write_receipt(layout: RepoLayout, scan: BuildScan) -> None:
    now = time.time_ns()
    if any(abs(now - stamp.mtime_ns) < _RACY_NS for stamp in scan.stamps.values()):
        return
    for place in _places(layout, scan):
        with suppress(OSError):
            place.parent.mkdir(parents=True, exist_ok=True)
            place.touch()
            return


def drop_receipt(layout: RepoLayout, scan: BuildScan) -> None:
    """For damage that left the stamps as they were, as a failing disk does."""
    if scan.looks_whole:
        for place in _places(layout, scan):
            with suppress(OSError):
                place.unlink()


def _places(layout: RepoLayout, scan: BuildScan) -> Iterator[Path]:
    lines = [
        f"{path} {blob.digest} {tuple(scan.stamps[path])}"
        for path, blob in sorted(scan.build.files.items())
    ]
    name = hashlib.sha256("\n".join([str(scan.build.metadata), *lines]).encode()).hexdigest()
    yield layout.receipts / name
    # For a cache that is read-only, or someone else's.
    if private := private_folder():
        yield private / "verified" / name
