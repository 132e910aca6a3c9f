from kernel_lock.hub.download import Download
from tests.unit.hub.fake import FakeClient, cut_short, in_order, reply

CONTENT = bytes(range(100))


def download(client):
    return b"".join(Download(client, "http://hub.invalid/file", len(CONTENT), "the file").read())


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
