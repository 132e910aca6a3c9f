import pytest

from kernel_lock import limits
from kernel_lock.remote import connections
from kernel_lock.remote.download import FileDownload
from kernel_lock.util import parallel
from tests.unit.remote.http.fake import FakeClient, cut_short, in_order, reply

URL = "http://hub.invalid/file"
CONTENT = bytes(range(100))


def download(client):
    return b"".join(FileDownload(client, URL, len(CONTENT), "the file").read())


def test_a_cut_download_asks_for_the_rest():
    rest = reply(CONTENT[40:], 206, Content_Range="bytes 40-99/100")
    client = FakeClient(in_order(reply(cut_short(CONTENT[:40])), rest))
    assert download(client) == CONTENT
    assert client.requests[1].headers["range"] == "bytes=40-99"


def test_a_server_that_ignores_the_range_starts_from_the_top():
    replies = in_order(reply(cut_short(CONTENT[:40])), reply(CONTENT), reply(CONTENT))
    assert download(FakeClient(replies)) == CONTENT


def test_a_page_in_place_of_the_file_is_asked_for_again():
    page = reply(b"<html>", Content_Type="text/html")
    assert download(FakeClient(in_order(page, reply(CONTENT)))) == CONTENT


def test_of_a_longer_reply_just_enough_is_kept_to_fail_the_hash():
    assert download(FakeClient(in_order(reply(CONTENT * 3)))) == CONTENT + CONTENT[:1]


class Hub:
    """Redirects to a CDN, whose replies to ranges go through `spoil`."""

    def __init__(self, spoil=lambda _, answer: answer, cut_at=None):
        self._spoil, self._cut_at = spoil, cut_at
        self.client = FakeClient(self._answer)

    def _answer(self, request):
        if request.url.host == "hub.invalid":
            assert "range" not in request.headers
            return reply(status=302, Location="http://cdn.invalid/signed")
        if "range" in request.headers:
            return self._spoil(request, part(*asked(request)))
        cut_at, self._cut_at = self._cut_at, None
        return reply(cut_short(CONTENT[:cut_at]) if cut_at else (bytes([n]) for n in CONTENT))

    def count(self, host):
        return sum(request.url.host == f"{host}.invalid" for request in self.client.requests)


def asked(request):
    return map(int, request.headers["range"].removeprefix("bytes=").split("-"))


def part(first, last):
    return reply(CONTENT[first : last + 1], 206, Content_Range=f"bytes {first}-{last}/100")


def capped(request, _):
    first, last = asked(request)
    return part(first, min(last, first + 4))


def refused(status):
    return lambda *_: reply(status=status)


SPOILT = {"capped": capped, **{str(n): refused(n) for n in (400, 403, 416, 500, 501)}}


@pytest.fixture
def large_and_slow(monkeypatch):
    monkeypatch.setattr(parallel, "_BATCH_BYTES", 1)
    monkeypatch.setattr("kernel_lock.limits.JOINED_BYTES", 1)
    for name, value in {"LARGE_FILE_BYTES": 10, "RANGE_BYTES": 10, "WARM_UP_SECONDS": -1}.items():
        monkeypatch.setattr(limits, name, value)


@pytest.mark.parametrize("name", SPOILT)
def test_a_cut_download_finishes_whatever_becomes_of_ranges(name):
    assert download(Hub(SPOILT[name], cut_at=40).client) == CONTENT


@pytest.mark.parametrize("name", SPOILT)
def test_ranges_that_fail_after_the_first_leave_the_plain_way(large_and_slow, name):
    first = iter([True])
    hub = Hub(lambda *each: each[1] if next(first, False) else SPOILT[name](*each))
    assert download(hub.client) == CONTENT and hub.count("cdn") > 2


def test_refused_ranges_are_tried_once_in_a_process(large_and_slow):
    hub = Hub(refused(416))
    assert download(hub.client) == download(hub.client) == CONTENT
    assert hub.count("cdn") == 3


def test_a_signed_url_that_has_expired_is_resolved_again_without_a_range():
    expired = iter([reply(status=403)])
    hub = Hub(lambda _, answer: next(expired, answer), cut_at=40)
    assert download(hub.client) == CONTENT
    assert (hub.count("hub"), hub.client.requests[-1].headers["range"]) == (2, "bytes=40-99")


def test_a_download_needs_none_of_the_buffers_that_a_stalled_one_holds(large_and_slow):
    hub = Hub()
    with connections.RangeShare() as stalled:
        while stalled.take():
            pass
        assert download(hub.client) == CONTENT and hub.count("cdn") > 2


def test_a_download_that_is_dropped_gives_its_buffers_back(large_and_slow):
    chunks = FileDownload(Hub().client, URL, len(CONTENT), "the file").read()
    next(chunks), next(chunks), next(chunks)
    with connections.RangeShare() as other:
        assert len(list(iter(other.take, False))) < limits.CONNECTIONS
        chunks.close()
    with connections.RangeShare() as other:
        assert len(list(iter(other.take, False))) == limits.CONNECTIONS
