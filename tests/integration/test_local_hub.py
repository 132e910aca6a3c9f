"""The local Hub does what the real one was seen to do, and the stock clients understand it."""

from datetime import datetime, timedelta, timezone

import httpx2
from huggingface_hub import HfApi
from kernels._rust import Metadata

from dev.localhub import samples
from dev.localhub.routes import COMMITS_PAGE_SIZE
from tests.support import HERE

REPO = "kernels-community/relu"


def location(hub, path, **headers):
    url = f"{hub.url}/kernels/{REPO}/resolve/v1/{path}"
    return httpx2.get(url, headers=headers).headers["location"]


def test_a_signed_url_serves_only_the_range_that_it_was_resolved_with(hub):
    def statuses(url):
        asked = [{"Range": "bytes=0-0"}, {"Range": "bytes=1-2"}, {}]
        return [httpx2.get(url, headers=each).status_code for each in asked]

    hub.publish(f"{REPO}@v1", {"a.so": b"large"})
    assert statuses(location(hub, "a.so", Range="bytes=0-0")) == [206, 403, 403]
    assert statuses(location(hub, "a.so")) == [206, 206, 200]


def test_the_redirect_of_a_plain_file_encodes_its_slashes(hub):
    commit = hub.publish(f"{REPO}@v1", {"build/x/y": b"plain"})
    cached = location(hub, "build/x/y")
    assert cached.startswith(f"/api/resolve-cache/kernels/{REPO}/{commit}/build%2Fx%2Fy?")
    assert httpx2.get(hub.url + cached).content == b"plain"


def test_the_history_is_paged_and_newest_first(hub):
    start, made = datetime(2026, 1, 1, tzinfo=timezone.utc), []
    for day in range(COMMITS_PAGE_SIZE + 1):
        title, date = f"Day {day}", start + timedelta(days=day)
        made.append((hub.publish(f"{REPO}@v1", {}, "model", title=title, date=date), title, date))
    listed = HfApi(hub.url, token=False).list_repo_commits(REPO, revision="v1")
    assert [(each.commit_id, each.title, each.created_at) for each in listed] == made[::-1]
    assert hub.take_counts() == {"api": 2}


def test_a_mixed_branch_has_old_and_new_metadata(hub):
    samples.mixed_branch(hub.repo(REPO))
    files = hub.repo(REPO).head("v1").files
    for variant in (HERE, samples.OLDER, samples.WINDOWS):
        metadata = Metadata.from_bytes(files[f"build/{variant}/metadata.json"].content)
        assert (metadata.digest is None) == (variant == samples.WINDOWS)
    assert b"digest" not in files[f"build/{samples.OLDEST}/metadata.json"].content
