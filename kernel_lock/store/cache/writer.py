"""Writing to the cache. Each file appears whole, so no reader sees half of one.

Other nodes may be doing the same with no lock in common, and importing what they have finished.
So whatever is right already stays as it is.
"""

import atexit
import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import constants

from kernel_lock import limits
from kernel_lock.lock.blob import Blob, hashed
from kernel_lock.lock.file_sets import Files
from kernel_lock.remote.sink import WrongBytesError
from kernel_lock.store.cache.layout import Layout, RepoLayout, relative_blobs_path
from kernel_lock.store.cache.records import FetchRecord, write_ref
from kernel_lock.store.cache.scan import backdate
from kernel_lock.store.cache.staging import Staging, remove_abandoned, write_staged, write_whole
from kernel_lock.store.cache.verifier import FileVerifier
from kernel_lock.util.fs import files_below, private_folder, renamed_to, set_aside
from kernel_lock.util.process_lock import ProcessLock
from kernel_lock.util.progress import Progress

_NO_SYMLINKS = (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL, errno.EACCES)


class SpaceFreedError(OSError):
    """A write found the disk full, and can be retried: partly fetched files have been removed."""


@contextmanager
def writing(layout: Layout, verifier: FileVerifier, files: Files) -> Iterator["Writer"]:
    """Yield a writer for these files, which are keyed by their paths in the repository."""
    # `hf cache` calls a repository without `snapshots` corrupt.
    for folder in (layout.snapshot.parent, layout.blobs, layout.staging):
        folder.mkdir(parents=True, exist_ok=True)
    staging = Staging(layout)
    atexit.register(staging.close)  # On a daemon thread, an exit skips the `finally`.
    try:
        yield Writer(layout, staging, verifier, files)
    finally:
        staging.close()
        atexit.unregister(staging.close)
        remove_abandoned(layout)


class Writer:
    """Writer of one snapshot's blobs, links and records."""

    def __init__(
        self, layout: Layout, staging: Staging, verifier: FileVerifier, files: Files
    ) -> None:
        self.staging = staging
        self._paths = {blob: path for path, blob in files.items()}
        self._layout = layout
        self._verifier = verifier
        self._real_folders = {str(layout.snapshot.parent)}
        self._symlinks = not getattr(constants, "HF_HUB_DISABLE_SYMLINKS", False)

    def write_blob(self, blob: Blob, chunks: Iterable[bytes]) -> None:
        """Write a blob from chunks that the caller verifies. An interrupted write can resume."""
        (temporary, already_there), for_digest = self.staging.file_for(blob), hashlib.sha256()
        if blob.in_git:  # A further check may want its SHA-256, and need not read it back.
            chunks = hashed(chunks, for_digest)
        try:
            write_staged(temporary, chunks, already_there)
        except WrongBytesError:
            self.staging.discard(temporary)
            raise
        except OSError as error:
            if not already_there:  # Else what an earlier fetch brought would be lost.
                self.staging.discard(temporary)
            self._raise_if_space_freed(blob, error)
            raise
        self._publish(
            temporary, self._layout.blob(blob), blob, for_digest.digest() if blob.in_git else None
        )
        self.staging.remove_leftovers(blob)

    def write_whole_blob(self, blob: Blob, content: bytes) -> None:
        """Write a verified blob at once, which for a small one is much quicker than a stream."""
        temporary = self.staging.new_file(blob)
        try:
            write_whole(temporary, content)
        except OSError as error:
            self.staging.discard(temporary)
            self._raise_if_space_freed(blob, error)
            raise
        self._publish(temporary, self._layout.blob(blob), blob, hashlib.sha256(content).digest())
        self.staging.remove_leftovers(blob)

    def _raise_if_space_freed(self, blob: Blob, error: OSError) -> None:
        """If the disk is full, remove the blob's partial files and raise `SpaceFreedError`."""
        if error.errno in (errno.ENOSPC, errno.EDQUOT) and self.staging.remove_leftovers(blob):
            raise SpaceFreedError(*error.args) from error

    def adopt_blob(
        self, blob: Blob, download: Callable[[Path], Path], check: Callable[[Path], bool]
    ) -> bool:
        """Have `download` write a file, and store that file as the blob if it passes `check`."""
        folder = Path(self.staging.new_file())
        folder.mkdir()
        try:
            file = download(folder).resolve()
            if is_intact := check(file):
                self._publish(str(file), self._layout.blob(blob), blob)
            return is_intact
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def link(self, repo_path: str, blob: Blob) -> None:
        """Put a blob that is known to be intact at its place in the snapshot."""
        place = f"{self._layout.snapshot}/{repo_path}"
        self.make_folder(place.rpartition("/")[0])
        if self._symlinks:
            try:
                return self._symlink(f"{relative_blobs_path(repo_path)}/{blob.digest}", place, blob)
            except OSError as error:
                if error.errno not in _NO_SYMLINKS:
                    raise
                self._symlinks = False
        temporary = self.staging.new_file()
        _duplicate(self._layout.blob(blob), temporary, blob)
        return self._publish(temporary, place, blob)

    def _symlink(self, target: str, place: str, blob: Blob) -> None:
        try:
            os.symlink(target, place)
        except FileExistsError:
            if not os.path.islink(place) or os.readlink(place) != target:
                temporary = Path(self.staging.new_file())
                with renamed_to(Path(place), temporary):
                    temporary.symlink_to(target)
                    if not self._verifier.holds(place, blob):
                        self._set_aside_occupant(place, blob)

    def _set_aside_occupant(self, place: str, blob: Blob) -> None:
        """Set aside whatever is in the place of a blob, unless it is a mere link."""
        if os.path.exists(place) and not os.path.islink(place):
            name = self._paths.get(blob, blob.digest)
            set_aside(Path(place), self._layout.own, name, until_replaced=True)

    def _publish(self, temporary: str, place: str, blob: Blob, sha256: bytes | None = None) -> None:
        """Give a finished file its name, unless the right file is there already.

        On NFS, replacing a file breaks it for each node that has it open or mapped.
        """
        backdate(temporary)
        inode = os.stat(temporary).st_ino
        try:
            os.link(temporary, place)  # Unlike a rename, this fails if another was first.
        except OSError:  # The name is taken, or the file system has no hard links.
            if not self._verifier.holds(place, blob):
                self._set_aside_occupant(place, blob)
                os.replace(temporary, place)
        self.staging.discard(temporary)
        self._verifier.mark_verified(place, blob, inode, sha256)

    def make_folder(self, folder: str) -> None:
        """Make a folder of the snapshot, replacing any link that would lead writes elsewhere."""
        if folder in self._real_folders:
            return
        self.make_folder(os.path.dirname(folder))
        if os.path.islink(folder):
            target = Path(os.path.realpath(folder))
            remove_file(folder)
            if folder == str(self._layout.snapshot):  # `sync --to` links a whole snapshot.
                _link_each_file(target, Path(folder))
        elif os.path.isfile(folder):
            set_aside(Path(folder), self._layout.own, os.path.basename(folder))
        with suppress(FileExistsError):
            os.mkdir(folder)
        self._real_folders.add(folder)

    def write_ref(self) -> None:
        write_ref(self._layout, temporary=Path(self.staging.new_file()))

    def write_record(self, record: FetchRecord) -> None:
        place = self._layout.record(record.files)
        with suppress(PermissionError):  # The only harm is that the set is never pruned.
            record.write(place, temporary=Path(self.staging.new_file()))


def _link_each_file(source: Path, folder: Path) -> None:
    for file in files_below(source):
        link = folder / file.relative_to(source)
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(os.path.relpath(file, link.parent.resolve()))


def remove_file(path: str | Path) -> None:
    """Remove a file, unless another process has removed it or has made a folder there."""
    with suppress(FileNotFoundError, IsADirectoryError):
        os.unlink(path)


def _duplicate(path: str, other: str, blob: Blob) -> None:
    if blob.size > limits.LARGE_FILE_BYTES:  # A copy of weights would double the space they take.
        with suppress(OSError):
            return os.link(path, other)
    shutil.copyfile(path, other)


def repo_lock(layout: RepoLayout, subject: str, progress: Progress) -> ProcessLock:
    return ProcessLock(_folder_for_locks(layout), "kernel-lock", subject, progress)


def _folder_for_locks(layout: RepoLayout) -> Path | None:
    with suppress(OSError):
        layout.locks.mkdir(parents=True, exist_ok=True)
        if os.access(layout.locks, os.W_OK):
            return layout.locks
    with suppress(OSError):
        if private := private_folder():
            (private / layout.name).mkdir(exist_ok=True)
            return private / layout.name
    return None
