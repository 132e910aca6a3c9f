"""Changing the cache. Each file appears by rename, so no reader ever sees half of one."""

import errno
import os
import shutil
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from huggingface_hub import constants

from kernel_lock import limits
from kernel_lock.cache.layout import Layout
from kernel_lock.lock.blob import Blob
from kernel_lock.util.fs import unique_name

# Dated back, a file shows any later write in its mtime, however coarse the clock.
_BACKDATE_NS = 60_000_000_000
_WRITE_BYTES = 256 << 10  # Each write waits for the GIL, so a large file gets fewer.
_NO_SYMLINKS = (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL, errno.EACCES)


@contextmanager
def writing(layout: Layout) -> Iterator["Writer"]:
    # `hf cache` calls a repository without `snapshots` corrupt.
    for folder in (layout.snapshot.parent, layout.blobs, layout.staging):
        folder.mkdir(parents=True, exist_ok=True)
    for other in layout.staging.iterdir():
        if _is_abandoned(other):
            shutil.rmtree(other, ignore_errors=True)
    staging = layout.staging / f"{unique_name()}@{os.getpid()}@{_process_table()}"
    try:
        staging.mkdir()
        yield Writer(layout, staging)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _process_table() -> str:
    """Where our process id means something. Containers can share a host name, and not their ids."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}-{namespace.stat().st_ino if namespace.exists() else 0}"


def _is_abandoned(staging: Path) -> bool:
    try:
        _, pid, host = staging.name.split("@", 2)
        if host == _process_table():
            os.kill(int(pid), 0)
        newest = max(path.lstat().st_mtime for path in [staging, *staging.iterdir()])
    except ProcessLookupError:
        return True
    except (OSError, ValueError):
        return False
    return time.time() - newest > limits.ABANDONED_SECONDS


class Writer:
    def __init__(self, layout: Layout, staging: Path) -> None:
        self._layout = layout
        self._staging = staging
        self._numbers = count()
        self._real_folders = {str(layout.snapshot.parent)}
        self._symlinks = not getattr(constants, "HF_HUB_DISABLE_SYMLINKS", False)

    def write_blob(self, blob: Blob, chunks: Iterable[bytes]) -> None:
        temporary = self._temporary()
        try:
            buffering = _WRITE_BYTES if blob.size > _WRITE_BYTES else -1
            with open(temporary, "xb", buffering) as file:
                file.writelines(chunks)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise
        _backdate(temporary)
        _move(temporary, self._layout.blob(blob))

    def link(self, repo_path: str, blob: Blob) -> None:
        """Put a blob that is known to be intact at its place in the snapshot."""
        place = f"{self._layout.snapshot}/{repo_path}"
        self.make_folder(os.path.dirname(place))
        if self._symlinks:
            try:
                return self._symlink(
                    f"{'../' * (repo_path.count('/') + 2)}blobs/{blob.digest}", place
                )
            except OSError as error:
                if error.errno not in _NO_SYMLINKS:
                    raise
                self._symlinks = False
        temporary = self._temporary()
        shutil.copyfile(self._layout.blob(blob), temporary)
        _backdate(temporary)
        return _move(temporary, place)

    def _symlink(self, target: str, place: str) -> None:
        try:
            os.symlink(target, place)
        except FileExistsError:
            temporary = self._temporary()
            os.symlink(target, temporary)
            _move(temporary, place)

    def make_folder(self, folder: str) -> None:
        """Make a folder of the snapshot, replacing any link that would lead writes elsewhere."""
        if folder in self._real_folders:
            return
        self.make_folder(os.path.dirname(folder))
        if os.path.islink(folder) or os.path.isfile(folder):
            remove(Path(folder))
        with suppress(FileExistsError):
            os.mkdir(folder)
        self._real_folders.add(folder)

    def write_ref(self) -> None:
        ref = self._layout.ref
        ref.parent.mkdir(parents=True, exist_ok=True)
        temporary = self._temporary()
        Path(temporary).write_text(ref.name)  # No newline: `huggingface_hub` would keep it.
        _move(temporary, str(ref))

    def _temporary(self) -> str:
        return f"{self._staging}/{next(self._numbers)}"


def remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _backdate(path: str) -> None:
    with suppress(OSError):
        now = time.time_ns()
        os.utime(path, ns=(now, now - _BACKDATE_NS))


def _move(temporary: str, place: str) -> None:
    try:
        os.replace(temporary, place)
    except IsADirectoryError:
        remove(Path(place))
        os.replace(temporary, place)
