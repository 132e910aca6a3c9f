from types import SimpleNamespace

import httpx2
import pytest

from kernel_lock.errors import KernelLockError
from kernel_lock.hook.job_lock import JobLock
from kernel_lock.hook.patches.hub import patch_http
from kernel_lock.hook.session import Session
from tests.unit.make import A, lock, model

HUB, PASSED_ON = "http://user:secret@hub.invalid:80/mirror", 418


@pytest.fixture
def client(write, monkeypatch, tmp_path):
    """A client whose own transport sends nothing, and answers each request with 418."""
    answers = Session(JobLock(write(lock(model(files="digits"), model("gpt2"))))).answers()
    (tmp_path / "digits").write_text("012345")
    monkeypatch.setattr(answers, "folder", lambda *_, **__: tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", HUB)
    patched = type("Client", (httpx2.Client,), {})
    library = SimpleNamespace(
        Client=patched,
        AsyncClient=type("Async", (httpx2.AsyncClient,), {}),
        Response=httpx2.Response,
    )
    patch_http(
        SimpleNamespace(httpx2=library), lambda kind="model": answers if kind == "model" else None
    )
    return patched(transport=httpx2.MockTransport(lambda _: httpx2.Response(PASSED_ON)))


@pytest.mark.parametrize(
    ("request_line", "status"),
    [
        ("GET /api/models/gpt2", 200),
        ("GET /api/models/gpt2/tree/main", 200),
        (f"GET /api/models/org/model/revision/{A}", 200),
        (f"GET /api/resolve-cache/models/org/model/{A}/digits", 200),
        ("HEAD /gpt2/resolve/main/config.json", 200),
        ("HEAD /gpt2/resolve/main/a/resolve/b/c", 404),
        ("GET /api/models/org/model?expand=downloads", PASSED_ON),
        ("GET /api/models/org/model/refs", PASSED_ON),
        ("GET /api/models/org/other", PASSED_ON),
        ("POST /api/models/org/model/commit/main", PASSED_ON),
        ("GET /datasets/squad/resolve/main/x", PASSED_ON),
        ("GET /kernels/org/model/resolve/main/x", PASSED_ON),
    ],
)
def test_a_request_is_answered_or_passed_on(client, request_line, status):
    method, path = request_line.split()
    assert client.request(method, HUB + path).status_code == status


@pytest.mark.parametrize("endpoint", ["https://other.invalid", "https://other.invalid/a/api/b"])
def test_another_endpoint_is_a_hub_only_if_the_library_asks(client, endpoint):
    library = {"User-Agent": "unknown/None; hf_hub/2.9.0"}
    for path in ("/api/models/org/model", "/org/model/resolve/main/digits"):
        assert client.get(endpoint + path, headers=library).status_code == 200
        assert client.get(endpoint + path).status_code == PASSED_ON
    data = f"{endpoint}/datasets/org/model/resolve/main/digits"
    assert client.get(data, headers=library).status_code == PASSED_ON


def test_facts_that_the_lock_lacks_are_asked_for_at_the_pinned_commit(client):
    reply = client.get(f"{HUB}/api/models/org/model?expand=sha&expand=config")
    assert reply.status_code == PASSED_ON
    assert reply.url.raw_path.endswith(f"/org/model/revision/{A}?expand=sha&expand=config".encode())


def test_only_our_own_fetch_may_download_an_unlocked_model(client):
    url = f"{HUB}/org/other/resolve/refs%2Fpr%2F1/x"
    assert client.get(url, headers={"User-Agent": "kernel-lock/1"}).status_code == PASSED_ON
    with pytest.raises(KernelLockError, match="org/other@refs/pr/1 is not in"):
        client.get(url)


@pytest.mark.parametrize(
    ("wanted", "status", "text"),
    [
        ("1-2", 206, "12"),
        ("4-", 206, "45"),
        ("-2", 206, "45"),
        ("4-99", 206, "45"),
        ("6-", 416, ""),
    ],
)
def test_a_range_is_served_as_http_defines_it(client, wanted, status, text):
    reply = client.get(f"{HUB}/org/model/resolve/main/digits", headers={"Range": f"bytes={wanted}"})
    assert (reply.status_code, reply.text) == (status, text)
