"""A progress bar for a fetch, and a line that sums it up."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kernel_lock.cli import output
from kernel_lock.text import byte_size, count
from kernel_lock.util.progress import Progress

if TYPE_CHECKING:
    import rich.progress


class _Tally(Progress):
    def __init__(self) -> None:
        super().__init__()
        self.files = self.size = 0
        self.bar: rich.progress.Progress | None = None
        self._mutex = threading.Lock()

    def expect(self, files: int, size: int) -> None:
        with self._mutex:
            self.files += files
            self.size += size
            if output.is_interactive():
                self.bar = self.bar or _start_bar()
                label = f"Fetching {count(self.files, 'file')}"
                self.bar.update(self.bar.task_ids[0], description=label, total=self.size)

    def advance(self, size: int) -> None:
        if self.bar:
            self.bar.advance(self.bar.task_ids[0], size)


@contextmanager
def fetch_progress() -> Iterator[Progress]:
    tally, started = _Tally(), time.monotonic()
    try:
        yield tally
    finally:
        if tally.bar:
            tally.bar.stop()
    if tally.files:
        amount = f"{count(tally.files, 'file')} ({byte_size(tally.size)})"
        output.say("Fetched", f"{amount} in {time.monotonic() - started:.1f} s")


def _start_bar() -> "rich.progress.Progress":
    from rich import console, progress

    bar = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
    )
    bar.add_task("Fetching")
    bar.start()
    return bar
