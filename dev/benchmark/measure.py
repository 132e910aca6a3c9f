"""Running probes and counting what they asked of the Hub."""

import json
import os
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from dev.localhub.hub import LocalHub
from dev.localhub.repository import Files
from dev.localhub.sandbox import Sandbox

_PROBE = Path(__file__).with_name("probe.py")


@dataclass(frozen=True)
class Run:
    """Times and memory are the largest among the ranks. Requests are those of them all."""

    seconds: float
    memory: int
    bytes_read: int
    requests: Counter[str]
    bytes_sent: int
    hook_seconds: float = 0.0
    """The part of `seconds` that the hook adds to `import kernels`."""
    file_operations: int = 0

    @property
    def hub_requests(self) -> int:
        return self.requests.total() - self.requests["cdn"]


def median(runs: Iterable[Run]) -> Run:
    ordered = sorted(runs, key=lambda run: run.seconds)
    return ordered[len(ordered) // 2]


class Bench:
    def __init__(self, hub: LocalHub, folder: Path, repeats: int) -> None:
        self.hub = hub
        self.folder = folder
        self.repeats = repeats
        self._numbers = count()

    def publish(self, spec: str, files: Files) -> None:
        self.hub.publish(spec, files)
        self.hub.repo(spec.partition("@")[0]).repack()

    def project(self, *specs: str) -> Sandbox:
        box = Sandbox(self.folder / f"box{next(self._numbers)}", self.hub.url)
        box.pyproject.write_text(f"[tool.kernel-lock]\nkernels = {json.dumps(specs)}\n")
        return box

    def once(self, box: Sandbox, *probe: object, ranks: int = 1, **variables: object) -> Run:
        go = box.folder / "go"
        processes = [
            box.start(box.python, _PROBE, *probe, GO=go, **variables) for _ in range(ranks)
        ]
        try:
            for process in processes:
                process.stdout.readline()
            os.sync()  # Else this run pays for writing out the one before.
            self.hub.take_counts()
            go.touch()
            lines = [process.stdout.readline() for process in processes]
        finally:
            go.unlink(missing_ok=True)
            for process in processes:
                process.finish()
        reports = [json.loads(line) for line in lines]
        return Run(
            **{key: max(report[key] for report in reports) for key in reports[0]},
            bytes_sent=sum(request.bytes_sent for request in self.hub.requests),
            requests=self.hub.take_counts(),
        )

    def repeated(self, measure: Callable[[], Run]) -> Run:
        return median(measure() for _ in range(self.repeats))

    def paired(self, first: Callable[[], Run], second: Callable[[], Run]) -> tuple[Run, Run]:
        """In turns, so that a drift of the machine's speed meets both alike."""
        firsts, seconds = zip(*((first(), second()) for _ in range(self.repeats)), strict=True)
        return median(firsts), median(seconds)


def emptied(box: Sandbox) -> Sandbox:
    """Moved aside, as some file systems are slow to reuse what was just deleted."""
    if box.cache.exists():
        box.cache.rename(box.folder / f"old-{time.monotonic_ns()}")
    for large in box.folder.glob("old-*/*/blobs/*"):
        if large.stat().st_size > 100_000_000:
            large.unlink()
    return box


def wall_seconds(box: Sandbox, *command: object, runs: int = 41, **variables: object) -> float:
    def once() -> float:
        started = time.perf_counter()
        box.start(*command, **variables).finish()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(runs))
