"""Files that share a process's connections, fetched from the local Hub."""

import random
import threading
import time

import pytest

from dev.localhub import faults
from dev.localhub.hub import LocalHub
from kernel_lock import limits
from kernel_lock.errors import UnavailableError
from kernel_lock.lock.blob import Blob
from kernel_lock.remote import connections
from kernel_lock.remote.http import RetryBudget
from kernel_lock.remote.hub import HubClient, Repo
from kernel_lock.remote.hub_files import FileFetch
from kernel_lock.remote.sink import MemorySink, WrongBytesError

CONNECTIONS, FEW = 8, 2
MEDIUM, LARGE = 1_000, 800_000


@pytest.fixture
def cdn(tmp_path, monkeypatch):
    """A Hub whose every connection counts as slow, for a process that counts as idle."""
    small_limits = {
        "CONNECTIONS": CONNECTIONS,
        "FEW_FILES_AT_ONCE": FEW,
        "LARGE_FILE_BYTES": MEDIUM,
        "JOINED_BYTES": 10_000,
        "RANGE_BYTES": 50_000,
        "WARM_UP_SECONDS": 0,
        "FAST_BYTES_PER_SECOND": 1e15,
        "AHEAD_SECONDS": 1e6,
    }
    for name, value in small_limits.items():
        monkeypatch.setattr(limits, name, value)
    monkeypatch.setattr(connections.Stopwatch, "was_idle", True)
    with LocalHub(tmp_path) as hub:
        yield hub


def fetch(hub, files, size, name="org/model"):
    """Publish and fetch this many files, and insist on their contents."""
    contents = {f"{n}.bin": random.Random(n).randbytes(size) for n in range(files)}
    commit = hub.publish(f"{name}@main", contents, "model")
    sink = MemorySink({path: Blob.of(content, "sha256") for path, content in contents.items()})
    client = HubClient(RetryBudget(1, "wait"), endpoint=hub.url, token=False)
    FileFetch(client, Repo("model", name, hub.url), commit, sink).run()
    assert set(sink.contents.values()) == set(contents.values())


@pytest.mark.parametrize("files", [1, 3])
def test_ranges_use_all_the_connections_and_no_more_and_spend_no_quota(cdn, files):
    cdn.fault(faults.on_ranges(crowd := faults.Crowd(0.05)), "cdn")
    fetch(cdn, files, LARGE)
    # A file that starts late has its own connection before the others have made room.
    assert limits.FEWEST_RANGES < crowd.peak < CONNECTIONS + files
    assert len({request.path for request in cdn.requests if request.status == 206}) == files
    assert cdn.take_counts()["file"] == files


def test_a_slow_link_gets_few_ranges(cdn, monkeypatch):
    monkeypatch.setattr(limits, "AHEAD_SECONDS", 0)
    cdn.fault(faults.on_ranges(crowd := faults.Crowd(0.03)), "cdn")
    fetch(cdn, 1, LARGE)
    assert 1 < crowd.peak <= limits.FEWEST_RANGES


@pytest.mark.parametrize(("is_idle", "most"), [(True, CONNECTIONS), (False, FEW)])
def test_more_files_come_at_once_only_while_the_process_is_idle(cdn, monkeypatch, is_idle, most):
    monkeypatch.setattr(connections.Stopwatch, "was_idle", is_idle)
    monkeypatch.setattr(limits, "WARM_UP_SECONDS", 0.01)
    cdn.fault(crowd := faults.Crowd(0.1), "cdn")
    fetch(cdn, CONNECTIONS + 2, MEDIUM)
    assert most // 2 < crowd.peak <= most


def test_a_process_that_sleeps_is_idle_and_one_that_computes_is_not(monkeypatch):
    monkeypatch.setattr(time, "monotonic", iter([0, 1, 0, 1]).__next__)
    monkeypatch.setattr(time, "process_time", iter([0, 0.1, 0, 2.5]).__next__)
    verdicts = [connections.Stopwatch().was_idle for _ in range(2)]
    monkeypatch.undo()
    assert verdicts == [True, False]


@pytest.mark.parametrize(("files", "size"), [(CONNECTIONS + 2, MEDIUM), (FEW, LARGE)])
def test_a_server_that_allows_few_connections_fails_no_fetch(cdn, monkeypatch, files, size):
    monkeypatch.setattr(limits, "FIRST_BACKOFF_SECONDS", 0.005)
    cdn.fault(faults.Crowd(0.05, most=FEW), "cdn")
    fetch(cdn, files, size)
    assert any(request.status == 503 for request in cdn.requests)


@pytest.mark.parametrize(
    "effect",
    [faults.cut(after=20_000), faults.status(403), faults.status(500), faults.flipped_byte()],
    ids=["cut", "403", "500", "flipped"],
)
def test_a_range_that_fails_among_several_files_is_ridden_out(cdn, effect):
    cdn.fault(lambda reply: reply, "cdn", times=12)
    fault = cdn.fault(effect, "cdn", times=2)
    fetch(cdn, 3, LARGE)
    assert fault.hits == 2


@pytest.mark.parametrize(
    ("effect", "error"),
    [(faults.status(500), UnavailableError), (faults.flipped_byte(), WrongBytesError)],
    ids=["500", "flipped"],
)
def test_a_lasting_fault_is_raised_and_leaves_the_waiting_files_out(cdn, effect, error):
    cdn.fault(effect, "cdn")
    with pytest.raises(error):
        fetch(cdn, 3 * CONNECTIONS, MEDIUM)
    assert len({request.path for request in cdn.requests if request.kind == "cdn"}) <= CONNECTIONS


def test_a_fetch_does_not_wait_for_another_that_has_stalled(cdn):
    fault = cdn.fault(stall := faults.Stall(), "cdn", times=CONNECTIONS)
    stalled = threading.Thread(target=fetch, args=(cdn, CONNECTIONS, MEDIUM, "org/stalled"))
    stalled.start()
    while fault.hits < CONNECTIONS and stalled.is_alive():
        time.sleep(0.01)
    fetch(cdn, 3, LARGE)
    assert stalled.is_alive()
    stall.released.set()
    stalled.join()
