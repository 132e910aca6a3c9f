"""A Hub, or something in front of it, that misbehaves."""

import random

import pytest

from dev.localhub import faults
from dev.localhub.hub import TOKEN, Quota
from dev.localhub.server import Reply, Server
from tests.support import GELU, RELU, loading, publish

pytestmark = pytest.mark.full

LARGE = random.Random(0).randbytes(3_000_000)
PASSING = {
    "429-rate-limit": faults.status(429, RateLimit='"api";r=0;t=0'),
    "429-retry-after": faults.status(429, Retry_After="1"),
    "429-bare": faults.status(429),
    "500": faults.status(500),
    "503": faults.status(503),
    "cut": faults.cut(after=5),
    "stall": faults.Stall(after=5),
    "html": faults.html_page(),
    "flipped": faults.flipped_byte(),
}


@pytest.fixture
def box(box):
    box.limits(FIRST_BACKOFF_SECONDS=0.01)
    return box


@pytest.fixture
def locked(box, hub):
    publish(hub, files={"large.bin": LARGE})
    box.cli("add", RELU)
    hub.take_counts()
    return box


def assert_whole(box):
    assert (box.build() / "large.bin").read_bytes() == LARGE
    assert "MARK = 'first'" in (box.build() / "__init__.py").read_text()
    assert not list(box.cache.glob("*/.kernel-lock/staging/*"))


@pytest.mark.parametrize("name", PASSING)
def test_a_passing_fault_on_every_route_is_ridden_out(locked, hub, name):
    hub.serves_git = False
    spoilt = [hub.fault(PASSING[name], kind, times=1) for kind in ("file", "cdn")]
    said = locked.cli("sync", HF_HUB_DOWNLOAD_TIMEOUT=1).err
    assert [fault.hits for fault in spoilt] == [1, 1]
    assert "trying again" in said or "waiting" in said
    assert_whole(locked)


@pytest.mark.parametrize("name", sorted(PASSING.keys() - {"flipped"}))
def test_a_passing_fault_of_the_api_is_ridden_out(box, hub, name):
    commit = publish(hub)
    fault = hub.fault(PASSING[name], "api", "/tree/", times=1)
    box.cli("add", RELU, HF_HUB_DOWNLOAD_TIMEOUT=1)
    assert fault.hits == 1 and box.commits() == {RELU: commit}


@pytest.mark.parametrize(
    "effect",
    [
        faults.status(403),
        faults.status(500),
        faults.html_page(),
        faults.cut(after=100),
        faults.flipped_byte(),
        faults.edited(lambda reply: reply[: len(reply) // 2]),
        faults.body(b"000dpackfile\n0011\x01PACK\0\0\0\2\0\0\0\x000000"),
        faults.body(b"0015ERR not our ref\n"),
    ],
    ids=["403", "500", "html", "cut", "flipped", "short", "empty", "declined"],
)
def test_a_bad_pack_falls_back_to_single_files(locked, hub, effect):
    fault = hub.fault(effect, "git")
    locked.cli("sync")
    assert fault.hits and hub.take_counts()["file"] > 1
    assert_whole(locked)


@pytest.mark.parametrize(
    ("effect", "cause"),
    [
        (faults.status(502), "HTTP 502"),
        (faults.cut(after=0), "the connection to"),
        (faults.html_page(), "an HTML page"),
        (faults.flipped_byte(), "large.bin from kernels-community/relu on the Hub does not match"),
        (faults.edited(lambda content: content + b"!"), "does not match the lock"),
        (faults.status(429, Retry_After="86400"), "asks for 86400 s more"),
    ],
    ids=["502", "cut", "html", "flipped", "longer", "day-long-wait"],
)
def test_a_lasting_fault_is_named_and_the_next_run_works(locked, hub, effect, cause):
    hub.fault(effect, "cdn")
    assert cause in locked.refused("sync")
    assert not (locked.build() / "large.bin").exists()
    hub.faults.clear()
    locked.cli("sync")
    assert_whole(locked)


@pytest.mark.parametrize(
    ("effect", "cause"),
    [
        (faults.status(401), "does not exist, or is private (HTTP 401)"),
        (faults.status(401, X_Error_Code="GatedRepo"), "is gated"),
        (faults.status(402, X_Error_Code="EgressLimitReached"), "download limit (HTTP 402)"),
        (faults.status(403), "access is forbidden (HTTP 403)"),
        (faults.status(404, X_Error_Code="EntryNotFound"), "no such file (HTTP 404)"),
    ],
    ids=["401", "gated", "402", "403", "404"],
)
def test_each_refusal_names_its_cause(locked, hub, effect, cause):
    hub.fault(effect)
    assert cause in locked.refused("sync")


def test_a_bad_token_is_named_and_not_shown(locked):
    said = locked.refused("update", HF_TOKEN="hf_wrong")
    assert "rejected your token" in said and "hf_wrong" not in said


def test_a_hub_that_is_down_is_named(locked, hub):
    hub.stop()
    assert f"the connection to {hub.url} failed" in locked.refused("sync")


def test_a_cut_download_resumes_where_it_stopped(locked, hub):
    hub.fault(faults.cut(after=400_000), "cdn")
    locked.cli("sync")
    assert sum(request.bytes_sent for request in hub.requests if request.kind == "cdn") == len(
        LARGE
    )
    assert_whole(locked)


@pytest.mark.parametrize("is_intact", [True, False])
def test_a_very_large_file_on_a_slow_link_comes_in_ranges_that_spend_no_quota(box, hub, is_intact):
    content = LARGE * 24
    publish(hub, files={"large.bin": content})
    box.cli("add", RELU)
    hub.take_counts()
    hub.fault(faults.throttled(5e6), "cdn", times=2)
    hub.fault(faults.cut(after=1_000_000), "cdn", times=3)
    if not is_intact:
        hub.fault(faults.flipped_byte(), "cdn", times=1)
    box.cli("sync")
    assert (box.build() / "large.bin").read_bytes() == content
    counts = hub.take_counts()
    assert counts["file"] == (1 if is_intact else 2) and counts["cdn"] > 8


@pytest.mark.full
def test_a_server_that_spoils_every_range_is_asked_for_the_whole_file(box, hub):
    content, spoil, slow = LARGE * 24, faults.flipped_byte(), faults.throttled(20e6)
    publish(hub, files={"large.bin": content})
    box.cli("add", RELU)
    hub.fault(lambda reply: spoil(reply) if reply.status == 206 else slow(reply), "cdn")
    assert "arrived damaged" in box.cli("sync").err
    assert (box.build() / "large.bin").read_bytes() == content


def test_sync_waits_out_a_spent_quota(locked, hub):
    hub.serves_git, hub.quota = False, Quota(resolvers=3, seconds=1)
    assert "the quota is spent (HTTP 429); waiting" in locked.cli("sync").err
    assert_whole(locked)


def test_the_hook_waits_for_one_window_and_then_names_sync(locked, hub):
    hub.quota = Quota(resolvers=0, seconds=1)
    said = locked.job(loading(), status=1).err
    assert said.count("waiting") == 1 and "run `kernel-lock sync` before the job" in said


def test_a_warm_cache_does_not_mind_a_429(locked, hub):
    locked.cli("sync")
    hub.quota = Quota(api=0, resolvers=0)
    assert locked.load() == "first"


def test_the_token_stays_with_the_hub(box, hub):
    credentials = []

    def elsewhere(request):
        credentials.append(request.headers.get("Authorization"))
        return Reply.json([])

    other = Server(elsewhere)
    publish(hub, GELU)
    publish(hub)

    def with_a_next_page(reply):
        reply.headers["Link"] = f'<{other.url}/page>; rel="next"'
        return reply

    hub.fault(with_a_next_page, "api", "relu/tree/", times=1)
    hub.fault(faults.status(302, Location=f"{other.url}/moved"), "api", "gelu/tree/")
    box.cli("add", RELU, HF_TOKEN=TOKEN)
    assert credentials == []  # The next page was asked of the Hub.
    box.refused("add", GELU, HF_TOKEN=TOKEN)
    other.stop()
    assert credentials == [None]


def test_neither_the_token_nor_a_signed_url_is_printed(locked, hub):
    hub.fault(faults.status(403, X_Error_Message=f"{TOKEN} may not"))
    assert "<token> may not" in locked.refused("sync", HF_TOKEN=TOKEN)
    hub.faults.clear()
    hub.fault(faults.cut(after=0), "cdn")
    assert "signature=secret" not in locked.cli("sync", status=2).err


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"SSL_CERT_FILE": "/absent.pem"}, "SSL_CERT_FILE names no file: /absent.pem"),
        ({"HTTP_PROXY": "ftp://user:secret@127.0.0.1:1"}, "ftp://"),
    ],
)
def test_a_bad_network_setting_is_named(locked, variables, cause):
    said = locked.refused("sync", **variables)
    assert "cannot set up HTTP" in said and cause in said and "secret" not in said


PACKAGE_WITH_A_CLIENT_FACTORY = """
import faulthandler
import huggingface_hub
import kernel_lock
from huggingface_hub.utils._http import default_client_factory

NAME = "ours"

def factory():
    from package import NAME
    print(NAME)
    return default_client_factory()

huggingface_hub.set_client_factory(factory)
faulthandler.dump_traceback_later(60, exit=True)
"""


@pytest.mark.parametrize("fetch", [loading(), "kernel_lock.sync()"], ids=["get_kernel", "sync"])
def test_a_client_factory_may_import_from_the_package_that_fetches(locked, hub, fetch):
    publish(hub, GELU)
    locked.cli("add", GELU)
    (locked.project / "package.py").write_text(PACKAGE_WITH_A_CLIENT_FACTORY + fetch)
    assert locked.job("import package").out.startswith("ours\n")
    assert_whole(locked)
