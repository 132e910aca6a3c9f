"""Reading a reply in large pieces, to save CPU time."""

import importlib
import os
import ssl
import threading
from functools import partial
from typing import Any, NoReturn

from kernel_lock import limits
from kernel_lock.remote.http import Response

# One thread gathers at a time, or dozens would trade the GIL after each TLS record.
_lock = threading.RLock()
_buffer = memoryview(bytearray(limits.JOINED_BYTES))
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def gather_reads(response: Response) -> None:
    """Enlarge the reads of one response, if its connection is an ordinary one of httpcore.

    httpcore reads 64 KB at a time, and over TLS one record of 16 KB. Each piece then passes through
    several layers of Python, which nearly doubles the CPU time of a download over TLS.

    HTTP/2 shares its socket, and an HTTPS proxy has a second layer of TLS, so those are left alone.
    """
    stream = response.extensions.get("network_stream")
    if type(stream).__name__ == "SyncStream" and response.http_version == "HTTP/1.1":
        stream.read = partial(_read_what_has_arrived, response, stream)


def _read_what_has_arrived(
    response: Response, stream: Any, max_bytes: int, timeout: float | None = None
) -> Any:
    """Wait for the first bytes as httpcore does, with its errors, and never wait for more."""
    if response.is_closed:  # The pool has given the connection to another request, maybe the job's.
        del stream.read
        return stream.read(max_bytes, timeout)
    first = type(stream).read(stream, len(_buffer), timeout)
    if len(first) == len(_buffer):
        return first
    connection = stream.get_extra_info("socket")
    with _lock:
        _buffer[: len(first)], size = first, len(first)
        try:
            connection.setblocking(False)  # httpcore sets a timeout before each use.
            while size < len(_buffer) and (more := connection.recv_into(_buffer[size:])):
                size += more
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            pass  # No more has arrived.
        except OSError as error:  # A socket reports this once, and then looks properly closed.
            stream.read = partial(_fail, stream, error)
        return bytes(_buffer[:size])


def _fail(stream: Any, error: OSError, _max_bytes: int, timeout: float | None = None) -> NoReturn:
    httpcore = importlib.import_module(type(stream).__module__.partition(".")[0])
    raise httpcore.ReadError(error) from error
