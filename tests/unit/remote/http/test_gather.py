"""Gathered reads, with the real HTTP client on real sockets."""

import http.server
import random
import socket
import ssl
import struct
import threading

import httpx2
import pytest

from kernel_lock import limits
from kernel_lock.remote.download import FileDownload
from kernel_lock.remote.gather import gather_reads
from kernel_lock.remote.http import Client, RetryBudget
from tests.registry import make_certificate, serving

CONTENT = random.Random(0).randbytes(3 * limits.JOINED_BYTES)
START = CONTENT[:40_000]  # This is three TLS records, and fits into a socket's buffer.


class Handler(http.server.BaseHTTPRequestHandler):
    """Sends the headers, the start and the rest, and waits for `may_go_on` before the last two."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.ports.add(self.client_address[1])
        self.send_response(200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.close_connection = self.path == "/cut"
        for part in [START] if self.close_connection else [START, CONTENT[len(START) :]]:
            if not self.server.may_go_on.acquire(timeout=10):
                return
            self.wfile.write(part)
            self.server.has_sent.set()


@pytest.fixture(params=["http", "https"])
def server(request, tmp_path, monkeypatch):
    make_certificate(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    with serving(Handler, tls if request.param == "https" else None) as server:
        server.url, server.ports = f"{request.param}://{server.host}", set()
        server.may_go_on, server.has_sent = threading.Semaphore(0), threading.Event()
        yield server


def test_a_download_takes_all_that_has_arrived_and_waits_for_no_more(server, monkeypatch):
    client = Client(RetryBudget(1, "wait"))

    def body_once_the_start_is_sent(response):
        server.may_go_on.release()
        assert server.has_sent.wait(10)
        return response.iter_bytes()

    monkeypatch.setattr(client, "body", body_once_the_start_is_sent)
    chunks = FileDownload(client, server.url, len(CONTENT), "the file").read()
    assert next(chunks) == START
    server.may_go_on.release()
    assert START + b"".join(chunks) == CONTENT


def test_a_connection_can_be_used_again_and_still_times_out(server):
    with httpx2.Client() as session:
        server.may_go_on.release(4)
        with session.stream("GET", server.url) as response:
            gather_reads(response)
            assert response.read() == CONTENT
        assert session.get(server.url).content == CONTENT
        with pytest.raises(httpx2.ReadTimeout):
            session.get(server.url, timeout=0.2)
    assert len(server.ports) == 1


def test_the_next_request_on_a_connection_gets_the_usual_reads(server):
    with httpx2.Client() as session:
        server.may_go_on.release(4)
        with session.stream("GET", server.url) as response:
            gather_reads(response)
            response.read()
        with session.stream("GET", server.url) as response:
            assert "read" not in vars(response.extensions["network_stream"])
            assert response.read() == CONTENT
    assert len(server.ports) == 1


def test_a_cut_connection_gives_what_came_and_then_its_error(server):
    server.may_go_on.release()
    chunks = []
    with httpx2.Client() as session, session.stream("GET", f"{server.url}/cut") as response:
        gather_reads(response)
        with pytest.raises(httpx2.TransportError):
            chunks += response.iter_bytes()
    assert b"".join(chunks) == START


def test_a_reset_is_not_taken_for_the_end_of_a_reply_without_a_length():
    with socket.create_server(("127.0.0.1", 0)) as listener, httpx2.Client() as session:
        accepted, chunks = [], []

        def send_headers():
            accepted.append(listener.accept()[0])
            accepted[0].recv(10_000)
            accepted[0].sendall(b"HTTP/1.1 200 OK\r\n\r\n")

        threading.Thread(target=send_headers, daemon=True).start()
        with session.stream("GET", f"http://127.0.0.1:{listener.getsockname()[1]}") as response:
            gather_reads(response)
            with accepted[0] as connection:
                connection.sendall(b"start")
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            with pytest.raises(httpx2.ReadError, match="reset"):
                chunks += response.iter_bytes()
    assert chunks == [b"start"]
