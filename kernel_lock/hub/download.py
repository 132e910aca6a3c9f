"""One file of a known size, as a stream that survives cut connections."""

import time
from collections.abc import Callable, Iterator
from functools import cache

from kernel_lock import limits
from kernel_lock.hub.client import Client, Response, refuse_html
from kernel_lock.hub.errors import RefusedError, TransientError
from kernel_lock.hub.sink import WrongBytesError
from kernel_lock.util.parallel import parallel_map, read_ahead


class Download:
    """Iterate to get the bytes. Whether they are the right ones is the caller's business."""

    def __init__(
        self,
        client: Client,
        url: str,
        size: int,
        subject: str,
        on_arrival: Callable[[str], None] | None = None,
    ) -> None:
        self._client = client
        self._url = url
        self._size = size
        self._subject = subject
        self._on_arrival = on_arrival

    def __iter__(self) -> Iterator[bytes]:
        if self._size <= limits.LARGE_FILE_BYTES:
            return self._span(self._url, 0, self._size)
        return self._large()

    def _large(self) -> Iterator[bytes]:
        """One connection for as long as it is fast, since several would fight over the GIL."""
        direct_url = cache(lambda: self._client.retry(self._subject, self._url_that_serves_ranges))
        position, started = 0, time.monotonic()
        for chunk in read_ahead(self._span(self._url, 0, self._size)):
            yield chunk
            position += len(chunk)
            seconds = time.monotonic() - started - limits.WARM_UP_SECONDS
            if position < seconds * limits.FAST_BYTES_PER_SECOND and direct_url():
                break
        if position < self._size and (url := direct_url()):
            yield from self._in_parallel(url, position)

    def _url_that_serves_ranges(self) -> str | None:
        """Follow the redirects once, so that the ranges spend none of the Hub's quota."""
        with self._client.open(self._url, self._subject, headers=_range(0, 1)) as response:
            return str(response.url) if response.status_code == 206 else None

    def _in_parallel(self, direct_url: str, position: int) -> Iterator[bytes]:
        def fetch(start: int) -> list[bytes]:
            end = min(start + limits.RANGE_BYTES, self._size)
            try:
                return list(self._span(direct_url, start, end))
            except RefusedError:  # Signed URLs expire.
                return list(self._span(self._url, start, end))

        starts = range(position, self._size, limits.RANGE_BYTES)
        for chunks in parallel_map(
            fetch, starts, workers=limits.RANGES_AT_ONCE, ahead=limits.RANGES_AT_ONCE
        ):
            chunks.reverse()
            while chunks:
                yield chunks.pop()

    def _span(self, url: str, position: int, end: int) -> Iterator[bytes]:
        failures = 0
        while True:
            start = position
            headers = {} if (start, end) == (0, self._size) else _range(start, end)
            try:
                with self._client.open(url, self._subject, headers=headers) as response:
                    for chunk in self._body(response, start, end):
                        position += len(chunk)
                        self._client.progress.heartbeat()
                        yield chunk
                return
            except TransientError as failure:
                if position >= end > start:
                    return
                failures = 1 if position - start >= limits.PROGRESS_BYTES else failures + 1
                self._client.recover(self._subject, failure, failures)

    def _body(self, response: Response, start: int, end: int) -> Iterator[bytes]:
        if response.headers.get("content-length") != str(self._size) and not self._is_html():
            refuse_html(response)
        if self._on_arrival:
            self._on_arrival(str(response.url))
        # A plain static server ignores `Range` and starts from the top.
        offset = start if response.status_code == 206 else 0
        for chunk in response.iter_bytes():
            # One byte too many at the file's end is kept, so that its hash check fails.
            yield chunk[max(0, start - offset) : end + (end == self._size) - offset]
            offset += len(chunk)
            if offset > end:
                return

    def _is_html(self) -> bool:
        return self._url.endswith((".html", ".htm"))


def until_intact(client: Client, subject: str, receive: Callable[[], None]) -> None:
    """Bytes can be spoilt on their way, so wrong ones are asked for again."""
    for attempt in range(1, limits.WRONG_BYTES_ATTEMPTS):
        try:
            return receive()
        except WrongBytesError:
            client.recover(subject, TransientError("it arrived damaged"), attempt)
    return receive()


def _range(start: int, end: int) -> dict[str, str]:
    return {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
