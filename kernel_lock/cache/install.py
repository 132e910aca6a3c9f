"""Making builds whole. Fetching one for the first time is the same job, with everything missing."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from kernel_lock.cache.layout import Layout
from kernel_lock.cache.receipts import drop_receipt, write_receipt
from kernel_lock.cache.scan import Damage, Inspector, Survey
from kernel_lock.cache.writer import Writer, remove, writing
from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.hub.sink import Inbox
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.model import METADATA, Build, Pin
from kernel_lock.sync.sources import Source
from kernel_lock.text import some

logger = logging.getLogger("kernel_lock.store.repair")

# Replacing a folder that was a link can uncover more that is missing.
_ROUNDS = 2
WRITE_REMEDY = "run `kernel-lock sync` as a user who can write there, or move HF_HUB_CACHE"


class Progress:
    """Hears of a fetch as it goes, from any thread."""

    def expect(self, files: int, size: int) -> None:
        pass

    def advance(self, size: int) -> None:
        pass


class CacheInbox(Inbox):
    def __init__(
        self,
        files: Mapping[str, Blob],
        writer: Writer,
        progress: Progress,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(files)
        self._writer = writer
        self._progress = progress
        self._pulse = pulse
        progress.expect(len(self.missing), sum(blob.size for blob in self.missing))

    def pulse(self) -> None:
        self._pulse()

    def _keep(self, blob: Blob, chunks: Iterable[bytes]) -> None:
        reported = 0

        def reporting() -> Iterator[bytes]:
            nonlocal reported
            for chunk in chunks:
                reported += len(chunk)
                self._progress.advance(len(chunk))
                self._pulse()
                yield chunk

        try:
            self._writer.write_blob(blob, reporting())
        except BaseException:
            self._progress.advance(-reported)
            raise


@dataclass
class Repair:
    layout: Layout
    pin: Pin
    wanted: Sequence[Build]
    source: Source | None
    progress: Progress
    pulse: Callable[[], None]
    _inspector: Inspector = field(init=False)

    def __post_init__(self) -> None:
        self._inspector = Inspector(self.pulse)

    def builds(self) -> None:
        damaged = self._damaged(self.wanted)
        for _ in range(_ROUNDS):
            if damaged:
                self._mend(damaged)
                damaged = self._damaged(survey.build for survey, _ in damaged)
        if damaged:
            for survey, damage in damaged:  # Else a check by size would take the build for whole.
                for path, _ in damage:
                    with suppress(OSError):
                        remove(survey.folder / path)
            survey, damage = damaged[0]
            raise unmendable(self.pin, survey.build, damage)

    def metadata(self) -> None:
        surveys = [Survey.take(self.layout.build(build), build) for build in self.wanted]
        self._mend(
            [
                (survey, [Damage(METADATA, "changed" if METADATA in survey.stamps else "missing")])
                for survey in surveys
            ]
        )

    def _damaged(self, builds: Iterable[Build]) -> list[tuple[Survey, list[Damage]]]:
        damaged = []
        for build in builds:
            survey = Survey.take(self.layout.build(build), build)
            if damage := self._inspector.damage(survey):
                drop_receipt(self.layout, survey)
                damaged.append((survey, damage))
            else:
                write_receipt(self.layout, survey)
        return damaged

    def _mend(self, damaged: list[tuple[Survey, list[Damage]]]) -> None:
        broken = {
            survey.build.repo_path(path): survey.build.files[path]
            for survey, damage in damaged
            for path, kind in damage
            if kind != "stray"
        }
        intact = {b for b in set(broken.values()) if self._inspector.holds(self.layout.blob(b), b)}
        lacking = {path: blob for path, blob in broken.items() if blob not in intact}
        if lacking and self.source is None:
            survey, damage = next(
                (survey, damage)
                for survey, damage in damaged
                if any(survey.build.repo_path(path) in lacking for path, _ in damage)
            )
            raise KernelLockError(
                f"{self._describe(survey, damage)}, and HF_HUB_OFFLINE forbids a fetch",
                "run `kernel-lock sync` where the Hub can be reached, "
                "or `kernel-lock sync --from BUNDLE` here",
            )
        for survey, damage in damaged:
            if any(kind != "missing" for _, kind in damage):
                logger.warning("%s; trying to mend it", self._describe(survey, damage))

        with self._explaining_write_errors(*damaged[0]), writing(self.layout) as writer:
            if self.source and lacking:
                self.source.fetch(self.pin, CacheInbox(lacking, writer, self.progress, self.pulse))
                for blob in set(lacking.values()):
                    self._inspector.vouch(self.layout.blob(blob), blob)
            for survey, _ in damaged:
                _clear(writer, survey)
            writer.write_ref()
            for path, blob in broken.items():
                writer.link(path, blob)
                self.pulse()

    def _describe(self, survey: Survey, damage: list[Damage]) -> str:
        subject = f"{self.pin.spec} ({survey.build.name})"
        if survey.is_absent and all(kind == "missing" for _, kind in damage):
            return f"{subject} is not in the cache at {self.layout.root}"
        return f"{subject} is damaged in the cache at {self.layout.root}: {some(damage)}"

    def _explaining_write_errors(
        self, survey: Survey, damage: list[Damage]
    ) -> AbstractContextManager[None]:
        return file_errors(f"write to the cache ({self._describe(survey, damage)})", WRITE_REMEDY)


def _clear(writer: Writer, survey: Survey) -> None:
    """Remove what doesn't belong, and bytecode that may have been compiled from it."""
    writer.make_folder(str(survey.folder))
    for path in survey.strays:
        remove(survey.folder / path)
    for folder, subfolders, _ in os.walk(survey.folder):
        if "__pycache__" in subfolders:
            subfolders.remove("__pycache__")
            remove(Path(folder, "__pycache__"))


def unmendable(pin: Pin, build: Build, damage: list[Damage]) -> KernelLockError:
    return KernelLockError(
        f"{pin.spec} ({build.name}) still differs from the lock or from the digest in its "
        f"{METADATA} after a fetch: {some(damage)}",
        "check that nothing else writes to the cache; if not, the upload itself is inconsistent, "
        "so pin another commit with `kernel-lock update --precise`",
    )
