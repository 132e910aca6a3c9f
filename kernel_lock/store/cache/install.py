"""Repairing sets of files. A first fetch is a repair with every file missing."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from kernel_lock import limits
from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.file_sets import FetchPlan, FileSet, Role, Snapshot
from kernel_lock.log import logger
from kernel_lock.remote.sink import BlobSink, Source
from kernel_lock.store.cache.layout import Layout
from kernel_lock.store.cache.receipts import drop_receipts, scan_set, write_receipts
from kernel_lock.store.cache.records import records_of_fetch
from kernel_lock.store.cache.scan import Damage, Scan, stamp
from kernel_lock.store.cache.staging import check_free_space
from kernel_lock.store.cache.verifier import FileVerifier
from kernel_lock.store.cache.writer import SpaceFreedError, Writer, remove_file, writing
from kernel_lock.text import short_list
from kernel_lock.util.fs import owner_of, read_chunks, set_aside
from kernel_lock.util.progress import Progress

FETCH_BEFORE_THE_JOB = (
    "run `kernel-lock sync` where the Hub can be reached, or `kernel-lock sync --from BUNDLE` here"
)
_WRITE_REMEDY = "run `kernel-lock sync` as a user who can write there, or move HF_HUB_CACHE"


class CacheSink(BlobSink):
    """Sink that writes blobs into the cache, and resumes interrupted ones."""

    def __init__(self, files: Mapping[str, Blob], writer: Writer, progress: Progress) -> None:
        super().__init__(files)
        self._writer = writer
        self._progress = progress
        progress.expect(len(self.missing), sum(blob.size for blob in self.missing))

    def receive_file(
        self, blob: Blob, download: Callable[[Path], Path], origin: str, remedy: str
    ) -> None:
        def check(file: Path) -> bool:
            return blob.matches(self._reported(read_chunks(file)))

        if not self._writer.adopt_blob(blob, download, check):
            self._progress.advance(-blob.size)
            raise self._wrong_bytes(blob, origin, remedy)
        del self.missing[blob]

    def _reported(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._progress.advance(len(chunk))
            self._progress.heartbeat()
            yield chunk

    def _fetched_earlier(self, blob: Blob) -> Iterable[bytes]:
        return self._writer.staging.fetched_earlier(blob)

    def _keep_whole(self, blob: Blob, content: bytes) -> None:
        self._writer.write_whole_blob(blob, content)
        self._progress.advance(blob.size)
        self._progress.heartbeat()

    def _keep(self, blob: Blob, chunks: Iterable[bytes]) -> None:
        reported = 0

        def reporting() -> Iterator[bytes]:
            nonlocal reported
            for chunk in self._reported(chunks):
                reported += len(chunk)
                yield chunk

        try:
            self._writer.write_blob(blob, reporting())
        except BaseException:
            self._progress.advance(-reported)
            raise


class Installer:
    """Hash checks and repairs for the sets of one snapshot."""

    def __init__(
        self,
        snapshot: Snapshot,
        source: Source | None,
        progress: Progress,
        verifier: FileVerifier | None = None,
    ) -> None:
        self._snapshot = snapshot
        self._layout = Layout.of(snapshot)
        self._source = source
        self._progress = progress
        self._verifier = verifier or FileVerifier(self._layout, progress)

    def is_intact(self, scan: Scan) -> bool:
        """Check a set by hash. No file is changed, so any number of processes can do it."""
        return scan.looks_whole and not self._damage(scan)

    def install(self, sets: Sequence[FileSet]) -> None:
        damaged = self._damaged(sets)
        for _ in range(limits.INSTALL_ROUNDS):
            if not damaged:
                return
            self._repair(damaged)
            before, damaged = damaged, self._damaged(sets)
            if damaged == before:
                break
        for scan, damage in damaged:
            self._remove_rejected(scan, damage)
        if damaged:
            scan, damage = damaged[0]
            raise still_damaged(self._snapshot, scan.set, damage)

    def install_alone(self, files: FileSet, path: str) -> None:
        scan = Scan.take(self._layout, files)
        drop_receipts(scan)
        self._repair([(scan, [Damage(path, "changed" if path in scan.stamps else "missing")])])

    def _damaged(self, sets: Iterable[FileSet]) -> list[tuple[Scan, list[Damage]]]:
        scans = (scan_set(self._layout, files) for files in sets)
        return [(scan, damage) for scan in scans if (damage := self._damage(scan))]

    def _damage(self, scan: Scan) -> list[Damage]:
        damage = self._verifier.damage(scan)
        (drop_receipts if damage else write_receipts)(scan)
        return damage

    def _remove_rejected(self, scan: Scan, damage: list[Damage]) -> None:
        """Remove each file that has the locked hash but breaks a rule, such as a build's digest.

        A later check by size alone would accept such a file.
        """
        for path, kind in damage:
            place = scan.folder / path
            if kind == "changed" and self._verifier.holds(place, scan.files[path]):
                with suppress(OSError):
                    remove_file(place)

    def _repair(self, damaged: list[tuple[Scan, list[Damage]]]) -> None:
        with cache_write_errors(f"write to the cache ({self._describe(*damaged[0])})"):
            for _ in range(limits.INSTALL_ROUNDS - 1):
                try:
                    return self._write(damaged)
                except OSError as error:
                    # Files vanish in `hf cache rm`, or if another process thought us dead.
                    has_vanished = error.errno in (errno.ENOENT, errno.ESTALE)
                    if not (has_vanished or isinstance(error, SpaceFreedError)):
                        raise
            return self._write(damaged)

    def _write(self, damaged: list[tuple[Scan, list[Damage]]]) -> None:
        broken = {
            scan.set.repo_path(path): scan.files[path]
            for scan, damage in damaged
            for path, kind in damage
            if kind != "stray"
        }
        intact = self._verifier.intact_blobs(broken.values())
        lacking = {path: blob for path, blob in broken.items() if blob not in intact}
        if lacking and self._source is None:
            scan, damage = next(
                (scan, damage)
                for scan, damage in damaged
                if any(scan.set.repo_path(path) in lacking for path, _ in damage)
            )
            raise KernelLockError(
                self._describe(scan, damage, ", and HF_HUB_OFFLINE forbids a fetch"),
                FETCH_BEFORE_THE_JOB,
            )
        if lacking:
            check_free_space([FetchPlan(self._snapshot, [scan.set for scan, _ in damaged])])
        for scan, damage in damaged:
            if any(kind != "missing" for _, kind in damage):
                logger.warning("%s", self._describe(scan, damage, "; trying to repair it"))

        claims = (records_of_fetch(scan, dict(damage)) for scan, damage in damaged)
        records = [pair for pair in claims if pair]

        with writing(self._layout, self._verifier, broken) as writer:
            for before, _ in records:
                writer.write_record(before)
            for scan, damage in damaged:
                _clear(writer, scan, damage)
            if self._source and lacking:
                self._source.fetch(self._snapshot, CacheSink(lacking, writer, self._progress))
            writer.write_ref()
            for _, after in records:
                writer.write_record(after)
            for path, blob in broken.items():
                writer.link(path, blob)
                self._progress.heartbeat()

    def _describe(self, scan: Scan, damage: list[Damage], sequel: str = "") -> str:
        subject = self._snapshot.describe(scan.set)
        if scan.is_absent and all(kind == "missing" for _, kind in damage):
            return f"{subject} is not in the cache at {self._layout.root}{sequel}"
        if scan.is_partial and all(kind == "missing" for _, kind in damage):
            paths = short_list(path for path, _ in damage)
            return f"the cache at {self._layout.root} lacks {paths} of {subject}{sequel}"
        faults = short_list(damage)
        text = f"{subject} is damaged in the cache at {self._layout.root}: {faults}{sequel}"
        if scan.set.rules.why_changed and any(kind == "changed" for _, kind in damage):
            return f"{text}. {scan.set.rules.why_changed}"
        return text


def _clear(writer: Writer, scan: Scan, damage: list[Damage]) -> None:
    """Move out stray files, and remove what was derived from a damaged file, like its bytecode."""
    if scan.set.role is Role.FILES:  # Nothing is derived from these.
        damage = [each for each in damage if each.kind == "stray"]
    elif all(path.name == scan.set.rules.early_file for path in scan.folder.glob("*")):
        return  # A first fetch has nothing to remove.
    for path, kind in damage:
        # No removal may follow a link out of the cache.
        writer.make_folder(str((scan.folder / path).parent))
        if kind == "stray":
            set_aside(scan.folder / path, scan.layout.own, scan.set.repo_path(path))
        else:
            scan.set.rules.before_repair(scan.folder / path, partial(_is_as_scanned, scan, path))


def _is_as_scanned(scan: Scan, path: str) -> bool:
    return stamp(scan.folder / path) == scan.stamps.get(path)


@contextmanager
def cache_write_errors(action: str) -> Iterator[None]:
    """Explain a failed write as `file_errors` does, and name the owner of a folder in the way."""
    with file_errors(action, _WRITE_REMEDY):
        try:
            yield
        except PermissionError as error:
            place = Path(error.filename2 or error.filename or "")
            folder = next(filter(os.path.exists, place.parents), None)
            if folder is None or folder.stat().st_uid == os.getuid():
                raise
            raise KernelLockError(
                f"cannot {action}: {folder} belongs to {owner_of(folder)}",
                "have that user run `kernel-lock sync`, or `chmod -R g+w` on the cache; "
                "or move HF_HUB_CACHE",
            ) from error


def still_damaged(snapshot: Snapshot, files: FileSet, damage: list[Damage]) -> KernelLockError:
    return KernelLockError(
        f"{snapshot.describe(files)} still differs from {files.rules.reference} "
        f"after a fetch: {short_list(damage)}",
        "check that nothing else writes to the cache; if not, the upload itself is inconsistent, "
        "so pin another commit with `kernel-lock update --precise`",
    )
