"""Ways to spoil a reply, for `LocalHub.fault`."""

import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from dev.localhub.server import Reply

Effect = Callable[[Reply], Reply]

_LONGEST_STALL_SECONDS = 120
_PACE_BYTES = 1 << 20


def status(code: int, **headers: str) -> Effect:
    return lambda _: Reply.of(b"", code, **headers)


def body(content: bytes, **headers: str) -> Effect:
    return lambda _: Reply.of(content, **headers)


def html_page() -> Effect:
    return body(
        b"<html><body>Please sign in to the network</body></html>", Content_Type="text/html"
    )


def edited(edit: Callable[[bytes], bytes]) -> Effect:
    def effect(reply: Reply) -> Reply:
        content = edit(b"".join(reply.body))
        return Reply(
            reply.status, {**reply.headers, "Content-Length": str(len(content))}, [content]
        )

    return effect


def flipped_byte() -> Effect:
    def flip(content: bytes) -> bytes:
        middle = len(content) // 2
        return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]

    return edited(flip)


def cut(after: int) -> Effect:
    """Close the connection once this many bytes of the body are out."""

    def hang_up() -> None:
        raise ConnectionAbortedError

    return lambda reply: replace(reply, body=_interrupted(reply, after, hang_up))


def throttled(bytes_per_second: float) -> Effect:
    """Limit the speed of each connection, however many there are, as distance does."""

    def paced(chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            for start in range(0, len(chunk), _PACE_BYTES):
                time.sleep(_PACE_BYTES / bytes_per_second)
                yield chunk[start : start + _PACE_BYTES]

    return lambda reply: replace(reply, body=paced(reply.body))


def dripping(seconds_per_byte: float) -> Effect:
    """Send a byte at a time, so that the reply neither times out nor ends."""

    def drops(reply: Reply) -> Iterator[bytes]:
        for byte in b"".join(reply.body)[: int(_LONGEST_STALL_SECONDS / seconds_per_byte)]:
            yield bytes([byte])
            time.sleep(seconds_per_byte)
        raise ConnectionAbortedError

    return lambda reply: replace(reply, body=drops(reply))


def silent() -> Effect:
    """Send nothing, not even headers, like a firewall that drops the request."""

    def effect(_: Reply) -> Reply:
        time.sleep(_LONGEST_STALL_SECONDS)
        raise ConnectionAbortedError

    return effect


def on_ranges(effect: Effect) -> Effect:
    """Spoil only the replies to requests with a `Range`."""
    return lambda reply: effect(reply) if reply.status == 206 else reply


def capped_ranges(most: int) -> Effect:
    """Send only the first bytes of a range, and say so, as HTTP allows."""

    def cap(reply: Reply) -> Reply:
        start, _, size = re.findall(r"\d+", reply.headers["Content-Range"])
        capped = edited(lambda content: content[:most])(reply)
        last = int(start) + int(capped.headers["Content-Length"]) - 1
        capped.headers["Content-Range"] = f"bytes {start}-{last}/{size}"
        return capped

    return on_ranges(cap)


class Crowd:
    """A fault that holds each reply for a while, and refuses those beyond `most` at once."""

    def __init__(self, seconds: float, most: float = math.inf) -> None:
        self._seconds = seconds
        self._most = most
        self._held = 0
        self._mutex = threading.Lock()
        self.peak = 0
        """The most replies that were held at once."""

    def __call__(self, reply: Reply) -> Reply:
        with self._mutex:
            if self._held >= self._most:
                return Reply.of(b"", 503)
            self._held += 1
            self.peak = max(self.peak, self._held)
        time.sleep(self._seconds)
        with self._mutex:
            self._held -= 1
        return reply


class Stall:
    """A fault that holds a reply after this many bytes of its body, until it is released."""

    def __init__(self, after: int = 0) -> None:
        self._after = after
        self.reached = threading.Event()
        self.released = threading.Event()

    def __call__(self, reply: Reply) -> Reply:
        return replace(reply, body=_interrupted(reply, self._after, self._hold))

    def _hold(self) -> None:
        self.reached.set()
        self.released.wait(_LONGEST_STALL_SECONDS)


def _interrupted(reply: Reply, after: int, interruption: Callable[[], None]) -> Iterator[bytes]:
    content = b"".join(reply.body)
    yield content[:after]
    if after < len(content):
        interruption()
    yield content[after:]
