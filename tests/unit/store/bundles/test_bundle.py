import os
import shutil
import threading
from types import SimpleNamespace

import pytest

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.selection import Selection
from kernel_lock.remote.http import MirrorClient
from kernel_lock.remote.hub import HubClient
from kernel_lock.settings import Settings
from kernel_lock.store.bundles.folder import write_folder
from kernel_lock.store.bundles.format import (
    BundleEntry,
    Contents,
    bundle_files,
    lock_copy,
    make_room,
    parse_entries,
)
from kernel_lock.store.bundles.source import BundleSource
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.packing import fill_for_bundle, plans_for_bundle
from kernel_lock.store.snapshots import kernel_snapshot
from kernel_lock.store.sync import cache_for_command, fetch_plans
from kernel_lock.util.fs import leftovers, replacing
from kernel_lock.util.progress import Progress
from tests.unit.remote.http.fake import FakeClient, FakeSource, pin_of, reply
from tests.unit.store.cache.support import ensure, layout_of

SHARED = {"a.h": b"a", "b.h": b"bb", "large.so": bytes((1 << 20) + 1)}
BUILDS = {"one": {"__init__.py": b"one", **SHARED}, "two": {"__init__.py": b"second", **SHARED}}
PIN = pin_of(BUILDS)
SELECTION = Selection(Lock.of([PIN]), {PIN.spec: {"one"}})


def write(folder):
    return write_folder(folder, fetch_plans([SELECTION]), Contents((), ()), Progress())


@pytest.fixture
def bundle(tmp_path, cache_root):
    fill_for_bundle(Cache(FakeSource(BUILDS)), [SELECTION], strict=True)
    write(tmp_path / "bundle")
    shutil.rmtree(cache_root)
    return tmp_path / "bundle"


def cache_over(bundle):
    return cache_for_command(HubClient.for_command(Settings()), str(bundle))


def test_small_files_of_the_same_builds_go_together_and_a_large_one_alone():
    assert [(sorted(file.sets), file.size) for file in bundle_files(kernel_snapshot(PIN))] == [
        (["one", "two"], 3),
        (["one", "two"], (1 << 20) + 1),
        (["one"], 3),
        (["two"], 6),
    ]


def test_a_bundle_fills_a_cache(bundle):
    cache = cache_over(bundle)
    cache.ensure_all(fetch_plans([SELECTION]))
    folder = layout_of(PIN).folder(kernel_snapshot(PIN).sets["one"])
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == BUILDS["one"]
    assert write(bundle) == []


def test_a_build_that_was_not_bundled_is_named(bundle):
    with pytest.raises(KernelLockError, match="lacks the build two of org/op@v1"):
        ensure(cache_over(bundle), PIN, [PIN.builds["two"]])


def test_an_empty_bundle_is_refused():
    with pytest.raises(KernelLockError, match="would be empty: nothing is locked"):
        plans_for_bundle([Selection(Lock())])


def test_a_large_file_resumes_from_a_static_server(bundle, monkeypatch):
    def serve(request):
        content = (bundle / request.url.path[1:]).read_bytes()
        if request.headers.get("range") == f"bytes=1000-{len(content) - 1}":
            return reply(content[1000:], 206, Content_Range=f"bytes 1000-{len(content) - 1}/*")
        return reply(content)

    client, build = FakeClient(serve), PIN.builds["one"]
    monkeypatch.setattr(MirrorClient, "_new_session", lambda _: client._new_session())
    cache = Cache(BundleSource("http://resumes.invalid", client))
    (staging := layout_of(PIN).staging).mkdir(parents=True)
    (staging / f"{build.files['large.so'].digest}.killed").write_bytes(bytes(1000))
    ensure(cache, PIN, [build])
    assert sum("range" in request.headers for request in client.requests) == 1


def test_what_a_killed_writer_left_in_a_bundle_goes_with_the_next(bundle):
    cache_over(bundle).ensure_all(fetch_plans([SELECTION]))
    path = next(bundle.glob("v1/*"))
    leftover = path.rename(path.with_name(f".{path.name}.{'0' * 12}.tmp"))
    os.utime(leftover, (0, 0))
    write(bundle)
    assert path.exists() and not leftover.exists()


def test_a_disk_that_is_too_small_is_said_before_anything_is_written(bundle, monkeypatch):
    cache_over(bundle).ensure_all(fetch_plans([SELECTION]))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**9, free=1000))
    assert write(bundle) == []
    with pytest.raises(KernelLockError, match=r"the bundle needs 1\.0 MB in .*new"):
        write(bundle / "new")
    assert not os.listdir(bundle / "new")


@pytest.mark.parametrize("is_in_the_way", [False, True])
def test_another_node_s_file_goes_only_once_it_has_stalled(tmp_path, monkeypatch, is_in_the_way):
    (theirs := tmp_path / f".b.tar.{'0' * 12}-1-00000000.tmp").write_bytes(bytes(600))

    def usage(_):
        return SimpleNamespace(total=1000, free=400 if theirs.exists() else 1000)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.3)
    make_room(tmp_path, 500 if is_in_the_way else 400, leftovers(tmp_path / "b.tar"), Progress())
    assert theirs.exists() != is_in_the_way


def test_the_file_of_a_live_writer_stays(tmp_path):
    with replacing(path := tmp_path / "b.tar") as file:
        [found] = leftovers(path)
        make_room(tmp_path, 0, [found], Progress())
        file.write(b"whole")
    assert path.read_bytes() == b"whole"


@pytest.mark.parametrize("first_is_frozen", [False, True])
def test_two_runs_into_one_folder_both_keep_their_entry(tmp_path, monkeypatch, first_is_frozen):
    def describe(name):
        copy = lock_copy(name)
        entry = BundleEntry(copy.path, name, (), False, True)
        write_folder(tmp_path, [], Contents((entry,), (copy,)), Progress())

    def let_the_second_run(contents, earlier):
        monkeypatch.setattr(Contents, "listing", listing)
        second.start()
        second.join(None if first_is_frozen else 0.1)
        return listing(contents, earlier)

    listing, second = Contents.listing, threading.Thread(target=describe, args=["second"])
    monkeypatch.setattr(Contents, "listing", let_the_second_run)
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.05 if first_is_frozen else 60)
    describe("first")
    second.join()
    entries = parse_entries((tmp_path / "bundle.json").read_bytes())
    assert {entry.name for entry in entries} == {"first", "second"}
    assert {path.name for path in tmp_path.iterdir()} == {"bundle.json", "locks"}
