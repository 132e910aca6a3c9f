"""A folder of real, verified files outside any cache, as `local_dir` and `sync --to` want.

The folder is the user's too. So we note each file that we put there, and remove only those that
are still as we left them. Anything else that is in our way is set aside.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kernel_lock.lock.blob import Blob, is_safe_path
from kernel_lock.lock.file_sets import FetchPlan, FileSet, Snapshot
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.cache.layout import Layout
from kernel_lock.store.cache.scan import is_racy, stamp
from kernel_lock.store.cache.staging import NoRoomError, check_free_space
from kernel_lock.store.cache.verifier import FileVerifier
from kernel_lock.store.file_copies import Transfer, clone, copy_in_kernel, verified_files
from kernel_lock.store.snapshots import drop_bytecode
from kernel_lock.util.fs import (
    children,
    read_chunks,
    remove,
    remove_empty_folders,
    set_aside,
    unique_name,
)
from kernel_lock.util.parallel import parallel_each
from kernel_lock.util.process_lock import Claim
from kernel_lock.util.processes import usable_cores
from kernel_lock.util.progress import Progress


class FileNote(NamedTuple):
    """What we know of a file that we put into the folder."""

    path: str
    repo: str
    blob: str
    stamp: list[int] | None
    """The stamp under which the file need not be hashed again."""


class PlainFolder:
    """The folder at `path`, with our notes and temporary files in `own`."""

    def __init__(self, path: Path, own: Path, progress: Progress) -> None:
        self.path = path
        self.own = own
        self._progress = progress
        self._notes = own / "files"
        self._staging = own / "fetching"
        self._temporaries = self._staging / "temporary"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other processes, on any node, from changing the folder during the block."""
        self.own.mkdir(parents=True, exist_ok=True)
        claim = Claim(self.own / "busy", str(self.path), self._progress)
        claim.take()
        try:
            remove(self._temporaries)  # A writer that was killed may have left large ones.
            with self._progress.with_listener(claim.heartbeat):
                yield
        finally:
            claim.release()

    def holds(self, path: str, repo: str, blob: Blob) -> bool:
        """Tell whether the file is this blob. It is hashed only if it has changed."""
        found, note = stamp(self.path / path), self.note_on(path)
        if not found or found.size != blob.size:
            return False
        if note and note.stamp == [*found]:
            return note.blob == str(blob)
        if is_intact := blob.matches(self._read(path)):
            with suppress(OSError):  # The folder may be read-only.
                self._write_note(FileNote(path, repo, str(blob), _settled(found)))
        return is_intact

    def is_as_we_left_it(self, path: str) -> bool:
        note = self.note_on(path)
        return bool(note and (blob := Blob.parse(note.blob)) and self.holds(path, note.repo, blob))

    def note(self, path: str, repo: str, blob: Blob) -> None:
        """Note that we have just put this verified file there."""
        self._write_note(FileNote(path, repo, str(blob), _settled(stamp(self.path / path))))

    def note_on(self, path: str) -> FileNote | None:
        return _read_note(self._note_place(path))

    def notes(self) -> list[FileNote]:
        return [*filter(None, map(_read_note, children(self._notes)))]

    def forget(self, path: str) -> None:
        self._note_place(path).unlink(missing_ok=True)

    def clear(self, path: str, *, is_replaceable: bool = False) -> None:
        """Remove a file if it can be fetched again. Set aside anything else that is there."""
        place = self.path / path
        drop_bytecode(place, lambda: True)
        if is_replaceable or self.is_as_we_left_it(path):
            place.unlink(missing_ok=True)
        elif os.path.lexists(place):
            set_aside(place, self.own, path)
        self.forget(path)
        for folder in place.parents[: path.count("/")]:
            remove_empty_folders(folder / "__pycache__", folder)

    def fetch(
        self, cache: Cache, snapshot: Snapshot, files: FileSet, earlier: Mapping[str, list[str]]
    ) -> dict[Blob, Path]:
        """Get a set of files onto the folder's disk, and return where each blob lies.

        They go through a small cache of the folder's own, so that an interrupted fetch resumes, and
        the shared cache gets no copy. `earlier` has the paths that we noted for each blob.
        """
        cached = verified_files(snapshot, files)
        snapshot = replace(snapshot, cache_root=self._staging)
        layout = Layout.of(snapshot)
        verifier = FileVerifier(layout, self._progress)
        places = {blob: Path(layout.blob(blob)) for blob in files.files.values()}
        layout.blobs.mkdir(parents=True, exist_ok=True)

        def lacking(blobs: Iterable[Blob]) -> list[Blob]:
            return [blob for blob in blobs if blob in places and not places[blob].exists()]

        def mark_verified(blob: Blob) -> None:
            verifier.mark_verified(str(places[blob]), blob, places[blob].stat().st_ino)

        def copy(transfer: Transfer, blob: Blob) -> bool:
            if is_copied := cached[blob].copy_to(places[blob], self.temporary(), transfer):
                mark_verified(blob)
            return is_copied

        for blob in lacking(places):
            if path := next(filter(self._can_share, earlier.get(str(blob), [])), None):
                link_or_copy(self.path / path, places[blob])
                mark_verified(blob)
        for blob in lacking(cached):  # A clone needs no room, so it comes before that check.
            if not copy(clone, blob):
                break
        try:
            if to_copy := sorted(lacking(cached), key=lambda blob: -blob.size):
                check_free_space([FetchPlan(snapshot, [files])])
                self._progress.expect(len(to_copy), sum(blob.size for blob in to_copy))
                copy_blob = partial(copy, partial(copy_in_kernel, self._progress))
                parallel_each(copy_blob, to_copy, workers=usable_cores())
            cache.ensure(snapshot, [files], verifier)
        except NoRoomError as error:
            cause = error.cause.replace(str(self._staging), str(self.path))
            remedy = (
                "free some space there, or name another folder; an earlier commit's files go only "
                "once the new ones are whole, so delete them if you can do without them"
            )
            raise NoRoomError(cause, remedy) from None
        return places

    def end_fetching(self) -> None:
        remove(self._staging)

    def temporary(self) -> Path:
        """Return a free name on the folder's disk, which `end_fetching` cleans up."""
        self._temporaries.mkdir(parents=True, exist_ok=True)
        return self._temporaries / unique_name()

    def _can_share(self, path: str) -> bool:
        return not (self.path / path).is_symlink() and self.is_as_we_left_it(path)

    def _read(self, path: str) -> Iterator[bytes]:
        for chunk in read_chunks(self.path / path, 1 << 20):
            self._progress.heartbeat()
            yield chunk

    def _note_place(self, path: str) -> Path:
        return self._notes / hashlib.sha256(os.fsencode(path)).hexdigest()[:32]

    def _write_note(self, note: FileNote) -> None:
        self._notes.mkdir(parents=True, exist_ok=True)
        # A note that is cut short counts as none, which costs one more hash.
        self._note_place(note.path).write_text(json.dumps(note._asdict()))


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # The file system has no hard links.
        shutil.copy2(source, target)


def _settled(found: tuple[int, int, int, int] | None) -> list[int] | None:
    return [*found] if found and not is_racy(found[1]) else None


def _read_note(place: Path) -> FileNote | None:
    with suppress(OSError, ValueError, TypeError):
        note = FileNote(**json.loads(place.read_bytes()))
        return note if is_safe_path(note.path) else None
    return None
