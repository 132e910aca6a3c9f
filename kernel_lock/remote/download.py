"""Downloading one file of a known size, as a stream that survives cut connections.

The Hub signs a large file's URL for the range that was asked for. So the Hub is only ever asked
for the whole file, and ranges go straight to where that led. They spend none of its quota.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from functools import partial

from kernel_lock import limits
from kernel_lock.errors import UnavailableError
from kernel_lock.log import logger
from kernel_lock.remote import connections
from kernel_lock.remote.errors import (
    RefusedError,
    StalledError,
    StorageRefusedError,
    TransientError,
)
from kernel_lock.remote.gather import gather_reads
from kernel_lock.remote.http import Client, Response, default_timeout, origin, refuse_html
from kernel_lock.remote.sink import WrongBytesError
from kernel_lock.util.parallel import in_background, read_ahead

_NOT_IMPLEMENTED = 501
_ANYWHERE = "*"
_reading_ahead = threading.Lock()  # It takes memory, and gains little beside other downloads.


class SpeedUp:
    """An optional, faster way to fetch, which is not tried again where it has failed."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._failed_at: set[str] = set()

    def may_work(self, *places: str) -> bool:
        return self._failed_at.isdisjoint((_ANYWHERE, *places))

    def give_up_everywhere(self) -> None:
        self._failed_at.add(_ANYWHERE)

    def give_up(self, place: str, reason: Exception) -> None:
        if self.may_work(place):
            self._failed_at.add(place)
            cause = getattr(reason, "cause", reason)
            logger.info("no %s (%s); going on without", self._name, cause)


GIT = SpeedUp("batch fetch")
SKIPPED_REDIRECT = SpeedUp("way around the redirect")
RANGES = SpeedUp("ranges")
PARALLEL_RANGES = SpeedUp("parallel ranges")


class _NoRangeError(Exception):
    """The server won't serve this range, though it may serve the whole file."""


class _Progress:
    """How far a download has come, and how fast."""

    def __init__(self, start: int) -> None:
        self.position = start
        self.restart()

    def restart(self) -> None:
        """Measure the speed anew from here."""
        self._start, self.stopwatch = self.position, connections.Stopwatch()

    def counted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.position += len(chunk)
            yield chunk

    @property
    def bytes_per_second(self) -> float:
        return (self.position - self._start) / self.stopwatch.seconds

    @property
    def is_slow(self) -> bool:
        seconds = self.stopwatch.seconds - limits.WARM_UP_SECONDS
        return self.position - self._start < seconds * limits.FAST_BYTES_PER_SECOND

    @property
    def useful_ranges(self) -> float:
        """How many ranges to have in flight. On a slow link, more would only delay the first."""
        ahead = self.bytes_per_second * limits.AHEAD_SECONDS
        return max(limits.FEWEST_RANGES, ahead / limits.RANGE_BYTES)


class FileDownload:
    """One file's bytes from a server. The caller checks them."""

    def __init__(self, client: Client, url: str, size: int, subject: str) -> None:
        self._client = client
        self._url = url
        self._size = size
        self._subject = subject
        self._server = origin(url)
        self._mutex = threading.Lock()
        self.final_url: str | None = None
        """The URL that the redirects led to, which range requests go to."""

    def read(self, start: int = 0, *, one_connection: bool = False) -> Iterator[bytes]:
        chunks = self._span(start, self._size)
        if self._size - start <= limits.LARGE_FILE_BYTES:
            return chunks
        return _joined(chunks) if one_connection else self._large(_joined(chunks), start)

    def _large(self, chunks: Iterator[bytes], start: int) -> Iterator[bytes]:
        """Yield a large file's bytes from one connection, and in ranges if that is slow."""
        progress = _Progress(start)
        is_complete = yield from self._while_fast(chunks, progress)
        del chunks  # Closes their connection, once its reader has let go of it.
        if is_complete:
            return
        try:
            yield from progress.counted(self._in_parallel(progress))
        except (_NoRangeError, UnavailableError) as error:
            PARALLEL_RANGES.give_up(self._server, error)
        if progress.position < self._size:
            yield from _joined(self._span(progress.position, self._size))

    def _while_fast(
        self, chunks: Iterator[bytes], progress: _Progress
    ) -> Generator[bytes, None, bool]:
        """Yield the chunks of one connection while it is fast, and return whether that was all.

        The connection is given up only after a trial range has arrived, so the trial loses nothing.
        """
        reads_ahead = _reading_ahead.acquire(blocking=False)
        try:
            for chunk in progress.counted(read_ahead(chunks) if reads_ahead else chunks):
                yield chunk
                if progress.is_slow:
                    if first := self._try_a_range(progress):
                        yield from progress.counted(first)
                        return False
                    progress.restart()
            return True
        finally:
            if reads_ahead:
                _reading_ahead.release()

    def _try_a_range(self, progress: _Progress) -> list[bytes] | None:
        """Download the next range as a trial, and return it if parallel ranges would be faster."""
        start, all_at_once = progress.position, limits.FEWEST_RANGES * limits.RANGE_BYTES
        is_possible = self._size - start >= all_at_once and PARALLEL_RANGES.may_work(self._server)
        if not (is_possible and connections.ranges_may_help(progress.stopwatch)):
            return None
        seconds = limits.RANGE_SETUP_SECONDS + all_at_once / progress.bytes_per_second
        deadline, chunks = time.monotonic() + seconds, []
        try:
            end = start + limits.RANGE_BYTES
            for chunk in self._range(start, end, min(seconds, default_timeout())):
                chunks.append(chunk)
                if time.monotonic() > deadline:
                    raise StalledError("a range is too slow")
            if sum(map(len, chunks)) < limits.RANGE_BYTES:
                raise _NoRangeError("ranges are capped")
        except (_NoRangeError, TransientError) as error:
            PARALLEL_RANGES.give_up(self._server, error)
            return None
        return chunks

    def _in_parallel(self, progress: _Progress) -> Iterator[bytes]:
        """Yield the next bytes from parallel ranges, to the end unless some file's ranges fail."""

        def read(start: int) -> Iterator[bytes]:
            end = min(start + limits.RANGE_BYTES, self._size)
            return _joined(self._span(start, end, only_ranges=True))

        starts = deque(range(progress.position, self._size, limits.RANGE_BYTES))
        pending: deque[Future[deque[bytes]]] = deque()
        with connections.RangeShare() as share:
            while (starts or pending) and PARALLEL_RANGES.may_work(self._server):
                while starts and len(pending) < progress.useful_ranges and share.take():
                    pending.append(in_background(partial(deque, read(starts.popleft()))))
                if not pending:  # Other files hold all the buffers.
                    yield from read(starts.popleft())
                    continue
                chunks = pending.popleft().result()
                while chunks:
                    yield chunks.popleft()
                share.give_back()

    def _span(self, position: int, end: int, *, only_ranges: bool = False) -> Iterator[bytes]:
        """Yield the bytes from `position` to `end`, and resume after each failure."""
        failures = 0
        while True:
            start = position
            by_range = (
                start > 0 and failures < limits.RANGE_ATTEMPTS and RANGES.may_work(self._server)
            )
            if only_ranges and not by_range:
                raise _NoRangeError("a range keeps failing")
            try:
                for chunk in self._range(start, end) if by_range else self._from_the_top(start):
                    position += len(chunk)
                    yield chunk
                if position >= end or not by_range:
                    return
                if position == start:  # Else the server caps its ranges, and we ask for the rest.
                    raise _NoRangeError("a range is empty")
            except _NoRangeError as error:
                RANGES.give_up(self._server, error)
            except TransientError as failure:
                if position >= end > start:
                    return
                if not failure.quota:
                    failures = 1 if position - start >= limits.PROGRESS_BYTES else failures + 1
                if failures >= limits.RANGE_ATTEMPTS:  # Other files' ranges may crowd this one out.
                    PARALLEL_RANGES.give_up(self._server, failure)
                self._client.recover(self._subject, failure, failures)

    def _from_the_top(self, start: int) -> Iterator[bytes]:
        with self._client.open(self._url, self._subject) as response:
            self._refuse_a_page(response)
            self.final_url = str(response.url)
            if self._size > limits.JOINED_BYTES:
                gather_reads(response)
            yield from self._part(response, 0, start, self._size)

    def _range(self, start: int, end: int, timeout: float | None = None) -> Iterator[bytes]:
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        with self._mutex:
            url = self.final_url = self.final_url or self._follow_redirects()
        try:
            with self._client.open(url, self._subject, headers=headers, timeout=timeout) as reply:
                self._refuse_a_page(reply)
                if not reply.headers.get("content-range", "").startswith(f"bytes {start}-"):
                    raise _NoRangeError("`Range` is ignored")
                gather_reads(reply)
                yield from self._part(reply, start, start, end)
        except RefusedError as error:
            raise _NoRangeError(error.cause) from None
        except TransientError as failure:
            if failure.status == _NOT_IMPLEMENTED:
                raise _NoRangeError(str(failure)) from None
            if isinstance(failure, StorageRefusedError) and self.final_url == url:
                self.final_url = None
            raise

    def _follow_redirects(self) -> str:
        """Return the first URL on another server that redirects lead to, without asking it."""
        url = self._url
        for _ in range(limits.REDIRECTS):
            with self._client.open(url, self._subject, follow_redirects=False) as response:
                if response.next_request is None:
                    break
                url = str(response.next_request.url)
            if origin(url) != self._server:
                break
        return url

    def _part(self, response: Response, offset: int, start: int, end: int) -> Iterator[bytes]:
        """Yield the file's bytes from `start` to `end`, out of a reply that begins at `offset`."""
        for chunk in self._client.body(response):
            # One byte too many at the file's end is kept, so that its hash check fails.
            if part := chunk[max(0, start - offset) : end + (end == self._size) - offset]:
                yield part
            offset += len(chunk)
            if offset > end:
                return

    def _refuse_a_page(self, response: Response) -> None:
        has_its_size = response.headers.get("content-length") == str(self._size)
        if not has_its_size and not self._url.endswith((".html", ".htm")):
            refuse_html(response)


def retry_wrong_bytes(client: Client, subject: str, receive: Callable[[], None]) -> None:
    """Call `receive` again if it gets wrong bytes, which may have been damaged on their way."""
    for attempt in range(1, limits.WRONG_BYTES_ATTEMPTS):
        try:
            return receive()
        except WrongBytesError:
            client.recover(subject, TransientError("it arrived damaged"), attempt)
    PARALLEL_RANGES.give_up_everywhere()  # A cache on the way may answer ranges wrongly.
    return receive()


def _joined(chunks: Iterator[bytes]) -> Iterator[bytes]:
    pieces, size = [], 0
    for chunk in chunks:
        pieces.append(chunk)
        if (size := size + len(chunk)) >= limits.JOINED_BYTES:
            yield b"".join(pieces)
            pieces, size = [], 0
    if pieces:
        yield b"".join(pieces)
