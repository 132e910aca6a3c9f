"""The connections that all the downloads of a process share, and with them its memory.

Each file in flight has a connection. Those that are left go, in equal shares, to the files that
come in ranges. No fetch waits for another, which may have stalled: it can always have a few files
in flight, each on a connection that needs no buffer.
"""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kernel_lock import limits
from kernel_lock.errors import UnavailableError
from kernel_lock.log import logger


class Stopwatch:
    """The time since a moment, and the CPU time that the process has spent in it."""

    def __init__(self) -> None:
        self._started, self._cpu_started = time.monotonic(), time.process_time()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def was_idle(self) -> bool:
        """Whether the process mostly waited. In a busy one, more connections slow all down."""
        cpu_seconds = time.process_time() - self._cpu_started
        return cpu_seconds < self.seconds * min(_cores() / 2, limits.BUSY_CORES)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Usage:
    """What the downloads of this process hold. It changes only under `changed`."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.files = 0
        self.files_in_ranges = 0
        self.ranges = 0


_usage = _Usage()


def _forget_the_parent() -> None:
    global _usage
    _usage = _Usage()


os.register_at_fork(after_in_child=_forget_the_parent)


def ranges_may_help(stopwatch: Stopwatch) -> bool:
    """Tell whether each file in flight could have a second connection, and make use of it."""
    return _usage.files <= 1 or (2 * _usage.files <= limits.CONNECTIONS and stopwatch.was_idle)


class FileQueue:
    """The files of one fetch, which start in order: a few at once, or more if that helps."""

    def __init__(self, *, may_be_many: bool) -> None:
        self._usage = _usage
        self._may_be_many = may_be_many
        self._were_many = False
        self._stopwatch, self._was_idle = Stopwatch(), False
        self._held = 0
        self._waiting: deque[object] = deque()
        self._is_closed = False

    def run(self, download: Callable[[], None]) -> None:
        """Call `download` in its turn. Once one has failed, those that wait are left out."""
        while True:
            with self._turn():
                if self._is_closed:
                    return None
                is_last_try = not self._may_be_many
                try:
                    return download()
                except BaseException as error:
                    # A mirror may refuse a client that has too many connections.
                    if is_last_try or not (self._were_many and isinstance(error, UnavailableError)):
                        self.close()
                        raise
                    self._may_be_many = False
                    logger.info("%s; trying with fewer connections", error.cause)

    def close(self) -> None:
        self._is_closed = True

    @contextmanager
    def _turn(self) -> Iterator[None]:
        changed, ticket = self._usage.changed, object()
        with changed:
            self._waiting.append(ticket)
            while not (self._waiting[0] is ticket and self._has_room()):
                changed.wait(limits.WARM_UP_SECONDS / 4)
            self._waiting.popleft()
            self._count(1)
        try:
            yield
        finally:
            with changed:
                self._count(-1)

    def _has_room(self) -> bool:
        if self._held < limits.FEW_FILES_AT_ONCE or self._is_closed:
            return True
        if self._stopwatch.seconds >= limits.WARM_UP_SECONDS:
            self._was_idle, self._stopwatch = self._stopwatch.was_idle, Stopwatch()
        return self._may_be_many and self._was_idle and self._usage.files < limits.CONNECTIONS

    def _count(self, files: int) -> None:
        self._held += files
        self._were_many |= self._held > limits.FEW_FILES_AT_ONCE
        self._usage.files += files
        self._usage.changed.notify_all()


class RangeShare:
    """The ranges that one file has in flight, or in memory. Leaving it gives them all back."""

    def __init__(self) -> None:
        self._usage = _usage
        self._held = 0

    def __enter__(self) -> "RangeShare":
        with self._usage.changed:
            self._usage.files_in_ranges += 1
        return self

    def __exit__(self, *_: object) -> None:
        with self._usage.changed:
            self._usage.files_in_ranges -= 1
            self._count(-self._held)

    def take(self) -> bool:
        """Take room for one more range, if the process has some and this file's share allows."""
        usage = self._usage
        with usage.changed:
            room = limits.CONNECTIONS - max(0, usage.files - usage.files_in_ranges)
            if usage.ranges >= room or self._held >= math.ceil(room / usage.files_in_ranges):
                return False
            self._count(1)
            return True

    def give_back(self) -> None:
        with self._usage.changed:
            self._count(-1)

    def _count(self, ranges: int) -> None:
        self._held += ranges
        self._usage.ranges += ranges
