"""What the real Hub, its CDN, and the mirrors and proxies in front of it were seen to do."""

import random

import pytest

from dev.localhub import faults
from tests.support import GELU, HERE, RELU, loading, publish

pytestmark = pytest.mark.full

MEGABYTE = random.Random(0).randbytes(1_000_000)
LARGE = MEGABYTE * 3 + b"end"


@pytest.fixture
def box(box):
    box.limits(FIRST_BACKOFF_SECONDS=0.01)
    return box


def lock(box, hub, content=LARGE):
    publish(hub, files={"large.bin": content})
    box.cli("add", RELU)
    hub.take_counts()


def synced_content(box):
    box.cli("sync")
    return (box.build() / "large.bin").read_bytes()


def ranges(hub):
    return [request for request in hub.requests if "Range" in request.headers]


def test_200_mb_at_40_mb_a_second_cost_the_hub_one_request(box, hub):
    lock(box, hub, content := MEGABYTE * 200)
    hub.fault(faults.throttled(40e6), "cdn")
    assert synced_content(box) == content
    assert len(ranges(hub)) > 10 and all(request.status == 206 for request in ranges(hub))
    assert hub.take_counts()["file"] == 1


@pytest.mark.parametrize(
    "effect",
    [
        *(faults.on_ranges(faults.status(code)) for code in (400, 416, 501)),
        faults.capped_ranges(1_000_000),
        faults.on_ranges(faults.silent()),
    ],
    ids=["400", "416", "501", "capped", "silent"],
)
def test_a_mirror_that_is_bad_at_ranges_is_asked_once_and_sends_the_file_once(box, hub, effect):
    lock(box, hub, content := MEGABYTE * 70)
    hub.fault(faults.throttled(40e6), "cdn", times=1)
    hub.fault(effect, "cdn")
    assert synced_content(box) == content
    assert len(ranges(hub)) == 1 and hub.take_counts()["cdn"] == 2


def test_one_403_from_the_cdn_is_resolved_again(box, hub):
    lock(box, hub)
    hub.fault(faults.status(403), "cdn", times=1)
    assert synced_content(box) == LARGE and hub.take_counts()["file"] == 2


def test_a_cdn_that_always_refuses_is_named_and_the_token_is_not_blamed(box, hub):
    lock(box, hub)
    hub.fault(faults.status(403), "cdn")
    said = box.refused("sync")
    assert f"{hub.cdn_url} refused it (HTTP 403)" in said and "token" not in said


def test_a_connection_that_drips_is_dropped_aloud_for_all_ranks(box, hub):
    lock(box, hub)
    hub.fault(faults.dripping(5), "cdn", times=1)
    ranks = [rank.finish() for rank in [box.spawn("sync") for _ in range(2)]]
    assert any("sent only" in rank.err for rank in ranks)
    assert not any("has stalled" in rank.err for rank in ranks)  # Which takes a minute.
    assert (box.build() / "large.bin").read_bytes() == LARGE


@pytest.mark.parametrize(
    "effect",
    [faults.silent(), faults.dripping(0.2), faults.status(429, Retry_After="3600")],
    ids=["silent", "dripping", "429"],
)
def test_a_git_that_fails_is_asked_once_by_a_process(box, hub, effect):
    for spec in (RELU, GELU):
        publish(hub, spec)
    box.cli("add", RELU, GELU)
    box.limits(GIT_SECONDS=1)
    fault = hub.fault(effect, "git")
    job = box.job(f"{loading(RELU)}; {loading(GELU)}")
    assert job.out == "first\nfirst\n" and "waiting" not in job.err and fault.hits == 1


def test_a_proxy_without_the_kernel_routes_says_so(locked, hub):
    hub.serves_kernels = False
    for command in ("update", "sync"):
        said = locked.refused(command)
        assert f"{hub.url} does not serve kernel repositories" in said and "sync --from" in said


def test_another_thread_may_close_the_session_during_a_retry(locked, hub):
    hub.serves_git = False
    fault = hub.fault(faults.status(503), "file", times=1)
    job = locked.job(
        f"""
        import huggingface_hub, logging, threading

        class Closer(logging.Handler):
            def emit(self, record):
                thread = threading.Thread(target=huggingface_hub.close_session)
                thread.start()
                thread.join()
                print("closed")

        logging.getLogger("kernel_lock").addHandler(Closer())
        {loading()}
        """
    )
    assert job.out == "closed\nfirst\n" and fault.hits == 1


def test_oidc_without_an_id_token_is_named(locked):
    said = locked.refused("sync", HF_OIDC_RESOURCE="kernels-community/relu")
    assert "no OIDC id token is available" in said


def test_a_proxy_password_with_a_hash_is_named_and_not_shown(locked, hub):
    said = locked.refused("sync", HTTP_PROXY=hub.url.replace("://", "://me:secret#more@"))
    assert "HTTP_PROXY has a `#`" in said and "%23" in said and "secret" not in said


def test_100_mb_of_metadata_are_refused_by_the_limit_without_a_fetch(box, hub, tmp_path):
    with (path := tmp_path / "metadata.json").open("wb") as file:
        file.truncate(100_000_000)
    hub.publish(RELU, {f"build/{HERE}/metadata.json": path})
    said = box.refused("add", RELU)
    assert f"build/{HERE}/metadata.json of" in said and "larger than the limit of 32 MB" in said
    assert not hub.take_counts()["cdn"]


def test_2001_declared_kernels_are_refused_by_the_limit(box, hub):
    box.declare(*(f"org/kernel-{number}@v1" for number in range(2001)))
    said = box.refused("lock")
    assert "2,001 kernels are declared, and the limit is 2,000" in said and not hub.take_counts()
