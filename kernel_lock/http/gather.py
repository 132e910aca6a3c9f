"""This module makes a connection hand over all the bytes that have arrived, in one piece.

httpcore reads 64 KB at a time, and over TLS one record of 16 KB. Each piece then passes through
several layers of Python, so that parallel downloads spend most of their time waiting for the GIL.
"""

import importlib
import ssl
from functools import partial
from typing import Any, NoReturn

from kernel_lock import limits
from kernel_lock.http.client import Response


def gather_reads(response: Response) -> None:
    """Enlarge the reads of a response's connection, if it is an ordinary one of httpcore.

    Others are left alone: HTTP/2 shares its socket, and an HTTPS proxy's has a second layer of TLS.
    """
    stream = response.extensions.get("network_stream")
    if type(stream).__name__ == "SyncStream" and response.http_version == "HTTP/1.1":
        stream.read = partial(_read_what_has_arrived, stream)


def _read_what_has_arrived(stream: Any, _max_bytes: int, timeout: float | None = None) -> bytes:
    """Wait for the first bytes as httpcore does, with its errors, and never wait for more."""
    pieces = [type(stream).read(stream, limits.JOINED_BYTES, timeout)]
    room = limits.JOINED_BYTES - len(pieces[0])
    connection = stream.get_extra_info("socket")
    try:
        connection.setblocking(False)  # httpcore sets a timeout before each use.
        while room and (piece := connection.recv(room)):
            pieces.append(piece)
            room -= len(piece)
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        pass  # No more has arrived.
    except OSError as error:  # A socket reports this once, and then looks properly closed.
        stream.read = partial(_fail, stream, error)
    return b"".join(pieces)


def _fail(stream: Any, error: OSError, _max_bytes: int, timeout: float | None = None) -> NoReturn:
    httpcore = importlib.import_module(type(stream).__module__.partition(".")[0])
    raise httpcore.ReadError(error) from error
