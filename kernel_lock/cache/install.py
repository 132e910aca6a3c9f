"""Making builds whole. Fetching one for the first time is the same job, with everything missing."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from kernel_lock.cache.layout import Layout
from kernel_lock.cache.receipts import drop_receipt, write_receipt
from kernel_lock.cache.scan import BuildScan, Damage, FileVerifier
from kernel_lock.cache.source import Source
from kernel_lock.cache.writer import Writer, remove, writing
from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.hub.sink import BlobSink
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.model import METADATA, Build, Pin
from kernel_lock.text import some
from kernel_lock.util.progress import Progress

logger = logging.getLogger("kernel_lock.store.repair")

# Replacing a folder that was a link can uncover more that is missing.
_ROUNDS = 2
WRITE_REMEDY = "run `kernel-lock sync` as a user who can write there, or move HF_HUB_CACHE"


class CacheSink(BlobSink):
    def __init__(self, files: Mapping[str, Blob], writer: Writer, progress: Progress) -> None:
        super().__init__(files)
        self._writer = writer
        self._progress = progress
        progress.expect(len(self.missing), sum(blob.size for blob in self.missing))

    def _keep(self, blob: Blob, chunks: Iterable[bytes]) -> None:
        reported = 0

        def reporting() -> Iterator[bytes]:
            nonlocal reported
            for chunk in chunks:
                reported += len(chunk)
                self._progress.advance(len(chunk))
                self._progress.heartbeat()
                yield chunk

        try:
            self._writer.write_blob(blob, reporting())
        except BaseException:
            self._progress.advance(-reported)
            raise


@dataclass
class Installer:
    layout: Layout
    pin: Pin
    wanted: Sequence[Build]
    source: Source | None
    progress: Progress
    _verifier: FileVerifier = field(init=False)

    def __post_init__(self) -> None:
        self._verifier = FileVerifier(self.progress)

    def install_builds(self) -> None:
        damaged = self._damaged(self.wanted)
        for _ in range(_ROUNDS):
            if damaged:
                self._repair(damaged)
                damaged = self._damaged(scan.build for scan, _ in damaged)
        if damaged:
            for scan, damage in damaged:  # Else a check by size would take the build for whole.
                for path, _ in damage:
                    with suppress(OSError):
                        remove(scan.folder / path)
            scan, damage = damaged[0]
            raise still_damaged(self.pin, scan.build, damage)

    def install_metadata(self) -> None:
        scans = [BuildScan.take(self.layout.build(build), build) for build in self.wanted]
        self._repair(
            [
                (scan, [Damage(METADATA, "changed" if METADATA in scan.stamps else "missing")])
                for scan in scans
            ]
        )

    def _damaged(self, builds: Iterable[Build]) -> list[tuple[BuildScan, list[Damage]]]:
        damaged = []
        for build in builds:
            scan = BuildScan.take(self.layout.build(build), build)
            if damage := self._verifier.damage(scan):
                drop_receipt(self.layout, scan)
                damaged.append((scan, damage))
            else:
                write_receipt(self.layout, scan)
        return damaged

    def _repair(self, damaged: list[tuple[BuildScan, list[Damage]]]) -> None:
        broken = {
            scan.build.repo_path(path): scan.build.files[path]
            for scan, damage in damaged
            for path, kind in damage
            if kind != "stray"
        }
        intact = {b for b in set(broken.values()) if self._verifier.holds(self.layout.blob(b), b)}
        lacking = {path: blob for path, blob in broken.items() if blob not in intact}
        if lacking and self.source is None:
            scan, damage = next(
                (scan, damage)
                for scan, damage in damaged
                if any(scan.build.repo_path(path) in lacking for path, _ in damage)
            )
            raise KernelLockError(
                f"{self._describe(scan, damage)}, and HF_HUB_OFFLINE forbids a fetch",
                "run `kernel-lock sync` where the Hub can be reached, "
                "or `kernel-lock sync --from BUNDLE` here",
            )
        for scan, damage in damaged:
            if any(kind != "missing" for _, kind in damage):
                logger.warning("%s; trying to repair it", self._describe(scan, damage))

        with self._explaining_write_errors(*damaged[0]), writing(self.layout) as writer:
            if self.source and lacking:
                self.source.fetch(self.pin, CacheSink(lacking, writer, self.progress))
                for blob in set(lacking.values()):
                    self._verifier.vouch(self.layout.blob(blob), blob)
            for scan, _ in damaged:
                _clear(writer, scan)
            writer.write_ref()
            for path, blob in broken.items():
                writer.link(path, blob)
                self.progress.heartbeat()

    def _describe(self, scan: BuildScan, damage: list[Damage]) -> str:
        subject = f"{self.pin.spec} ({scan.build.name})"
        if scan.is_absent and all(kind == "missing" for _, kind in damage):
            return f"{subject} is not in the cache at {self.layout.root}"
        return f"{subject} is damaged in the cache at {self.layout.root}: {some(damage)}"

    def _explaining_write_errors(
        self, scan: BuildScan, damage: list[Damage]
    ) -> AbstractContextManager[None]:
        return file_errors(f"write to the cache ({self._describe(scan, damage)})", WRITE_REMEDY)


def _clear(writer: Writer, scan: BuildScan) -> None:
    """Remove what doesn't belong, and bytecode that may have been compiled from it."""
    writer.make_folder(str(scan.folder))
    for path in scan.strays:
        remove(scan.folder / path)
    for folder, subfolders, _ in os.walk(scan.folder):
        if "__pycache__" in subfolders:
            subfolders.remove("__pycache__")
            remove(Path(folder, "__pycache__"))


def still_damaged(pin: Pin, build: Build, damage: list[Damage]) -> KernelLockError:
    return KernelLockError(
        f"{pin.spec} ({build.name}) still differs from the lock or from the digest in its "
        f"{METADATA} after a fetch: {some(damage)}",
        "check that nothing else writes to the cache; if not, the upload itself is inconsistent, "
        "so pin another commit with `kernel-lock update --precise`",
    )
