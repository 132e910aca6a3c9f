"""A model's files in a cache that other programs use too."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from huggingface_hub import constants, scan_cache_dir

from kernel_lock import limits
from kernel_lock.commands.checks.verify import verify_cache
from kernel_lock.hook import checked_folders
from kernel_lock.hook.checked_folders import CheckedFolders, cached_files
from kernel_lock.hook.fetching import DownloadOptions
from kernel_lock.lock.selection import Selection
from kernel_lock.store import sources
from kernel_lock.store.cache import prune as pruning
from kernel_lock.store.cache import verifier
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.cache.layout import Layout
from kernel_lock.store.cache.scan import backdate
from kernel_lock.store.snapshots import files_snapshot, pinned_folder
from kernel_lock.store.sync import fetch_plans, snapshots_of
from tests.unit.make import B, lock, model, refusal

FILES = {"config.json": b"{}", "pool/config.json": b"[]", "a.bin": b"a" * 200, "b.bin": b"b" * 200}
PIN = model(files=FILES)


class Hub:
    name = "memory"

    def __init__(self):
        self.fetched = []

    def fetch(self, _, sink):
        for blob, path in list(sink.missing.items()):
            self.fetched.append(path)
            sink.receive(blob, [FILES[path]], self.name, "")


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    hub = Hub()
    monkeypatch.setattr(limits, "LARGE_FILE_BYTES", 100)
    monkeypatch.setattr(limits, "PREFETCH_BYTES", 100)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(sources.HubSource, "fetch", hub.fetch)
    return hub


@pytest.fixture
def hashed(monkeypatch):
    """The names of the weights that are read."""
    names, read = [], verifier.read_chunks

    def recording(path, *size):
        names.extend([os.path.basename(path)] if size else [])
        return read(path, *size)

    monkeypatch.setattr(verifier, "read_chunks", recording)
    return names


@pytest.fixture
def snapshot():
    return Layout.of(files_snapshot(PIN)).snapshot


def sync(hub, pin=PIN):
    Cache(hub).ensure_all(fetch_plans([Selection(lock(pin))]))


def read(*paths, pin=PIN, **options):
    return CheckedFolders().folder(pin, paths, DownloadOptions(**options))


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    backdate(path)


def prune(*arguments, **options):
    return pruning.prune(*arguments, lambda *_: None, **options)


def kept(root):
    return {path.name: path.read_bytes() for path in root.rglob("set-aside/*/*")}


def verify(hub=None):
    findings = verify_cache(Cache(hub), [lock(PIN)], repair=bool(hub))
    return [(each.code, each.message.removeprefix("the model org/model@main")) for each in findings]


def test_a_job_gets_the_synced_folder_and_reads_no_weights(hub, hashed, snapshot):
    sync(hub)
    folder = read("config.json")
    assert folder == pinned_folder(PIN) and folder.parts[-3:] == snapshot.parts[-3:]
    assert contents(folder) == contents(snapshot) == FILES and not hashed


def test_huggingface_hub_finds_the_cache_sound(hub, cache_root):
    read(pin=model("org/never-fetched"))
    sync(hub)
    scanned = scan_cache_dir(cache_root)
    assert not scanned.warnings and scanned.size_on_disk == 404


def test_a_job_fetches_no_weights_that_it_does_not_read(hub):
    assert set(contents(read("config.json"))) == {"config.json", "pool/config.json"}
    assert set(contents(read("a.bin"))) == FILES.keys() - {"b.bin"}
    assert sorted(hub.fetched) == ["a.bin", "config.json", "pool/config.json"]


def test_an_unlocked_file_stays_in_the_snapshot_and_out_of_the_folder(hub, snapshot):
    put(snapshot / "model.safetensors", b"theirs")
    sync(hub)
    assert contents(read(*FILES)) == FILES and (snapshot / "model.safetensors").exists()


def test_a_file_that_was_put_into_the_folder_is_reported_and_moved_out_but_never_lost(
    hub, cache_root
):
    sync(hub)
    put(pinned_folder(PIN) / "model.safetensors", b"stray")
    assert verify() == [("damaged", ": model.safetensors is stray")]
    assert contents(read("config.json")) == FILES
    prune([cache_root], [], 0)
    assert [path.read_bytes() for path in cache_root.rglob("model.safetensors")] == [b"stray"]


def test_a_model_that_was_only_probed_has_no_file_to_fetch(hub):
    probed = model(files="", other_files="config.json")
    sync(hub, probed)
    assert contents(read(pin=probed)) == {} and not hub.fetched
    assert not list(verify_cache(Cache(), [lock(probed)], repair=False))


def test_a_damaged_file_beside_the_one_that_is_read_is_never_handed_out(hub, snapshot, monkeypatch):
    sync(hub)
    put(snapshot / "b.bin", b"x" * 200)
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        assert "b.bin (changed)" in refusal(read, "config.json")[0]
    assert contents(read("config.json")) == FILES


def test_files_that_another_program_fetched_are_hashed_once_for_all_ranks(hub, hashed, snapshot):
    for path, content in FILES.items():
        put(snapshot / path, content)
    with ThreadPoolExecutor(8) as ranks:
        (folder,) = set(ranks.map(lambda _: read(*FILES), range(8)))
    assert contents(folder) == FILES and sorted(hashed) == ["a.bin", "b.bin"] and not hub.fetched


def test_a_new_commit_with_the_same_weights_neither_fetches_nor_reads_them(hub, hashed):
    sync(hub)
    hub.fetched.clear()
    assert contents(read(*FILES, pin=replace(PIN, commit=B))) == FILES
    assert not hub.fetched and not hashed


def test_a_cache_that_was_moved_still_serves(hub, cache_root, tmp_path, monkeypatch):
    sync(hub)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache_root.rename(tmp_path / "moved")))
    assert contents(pinned_folder(PIN)) == FILES


def test_a_cache_that_takes_no_folder_of_ours_still_shows_only_verified_files(snapshot, cache_root):
    for path, content in FILES.items():
        put(snapshot / path, content)
    put(Layout.of(files_snapshot(PIN)).own / "pinned", b"no folder can be made here")
    assert read(*FILES) == snapshot
    put(snapshot / "model.safetensors", b"theirs")
    folder = read(*FILES)
    assert contents(folder) == FILES and not folder.is_relative_to(cache_root)
    assert pinned_folder(PIN) == folder


def test_a_cleared_cache_is_filled_again_within_one_process(cache_root):
    job = CheckedFolders()
    job.folder(PIN, ["a.bin"], DownloadOptions())
    shutil.rmtree(cache_root)
    assert (job.folder(PIN, ["a.bin"], DownloadOptions()) / "a.bin").read_bytes() == FILES["a.bin"]


def test_junk_that_turns_up_in_the_folder_is_set_aside_before_that_file_is_read(cache_root):
    job = CheckedFolders()
    put(job.folder(PIN, ["config.json"], DownloadOptions()) / "a.bin", b"junk")
    assert (job.folder(PIN, ["a.bin"], DownloadOptions()) / "a.bin").read_bytes() == FILES["a.bin"]
    assert kept(cache_root) == {"a.bin": b"junk"}


def test_a_file_that_another_rank_has_fetched_since_is_found_and_not_fetched_again(hub):
    job = CheckedFolders()
    job.folder(PIN, ["config.json"], DownloadOptions())
    theirs = read("a.bin")
    assert cached_files(PIN, ["a.bin", "b.bin"], DownloadOptions()) == ["a.bin"]
    assert (
        job.folder(PIN, ["a.bin"], DownloadOptions()) == theirs and hub.fetched.count("a.bin") == 1
    )


@pytest.mark.parametrize("saved_by", ["writing through the link", "replacing the link"])
@pytest.mark.parametrize("place", ["folder", "snapshot"])
@pytest.mark.parametrize("then", [sync, lambda _: read("a.bin"), verify])
def test_weights_that_were_saved_over_the_locked_ones_are_kept(
    hub, cache_root, snapshot, saved_by, place, then, caplog
):
    sync(hub)
    weights = (pinned_folder(PIN) if place == "folder" else snapshot) / "a.bin"
    if saved_by == "replacing the link":
        weights.unlink()
    put(weights, b"t" * 200)
    then(hub)
    assert contents(pinned_folder(PIN)) == FILES and kept(cache_root) == {"a.bin": b"t" * 200}
    assert str(next(cache_root.rglob("set-aside/*/a.bin"))) in caplog.text


def test_the_folder_s_path_does_not_depend_on_what_is_carried(hub):
    fewer = model(files={"config.json": b"{}"}, other_files={"a.bin": FILES["a.bin"]})
    assert read("config.json", pin=fewer) == read("a.bin", pin=fewer) == read("b.bin")


def test_a_job_that_excludes_a_file_never_sees_the_link_of_one_that_reads_it(hub):
    others = {"a.bin": FILES["a.bin"]}
    strict = model(files={"config.json": b"{}"}, other_files=others, excluded=frozenset(others))
    whole = read(*FILES)
    assert contents(read("config.json", pin=strict)).keys() == {"config.json"}
    assert contents(whole) == FILES


def test_a_damaged_file_that_is_not_carried_leaves_the_folder_and_stops_no_job(hub, snapshot):
    pin = model(files={"config.json": b"{}"}, other_files={"a.bin": FILES["a.bin"]})
    read("config.json", "a.bin", pin=pin)
    put(snapshot / "a.bin", b"x" * 200)
    assert contents(read("config.json", pin=pin)).keys() == {"config.json"}


def test_a_copy_that_turned_links_into_files_loses_and_sets_aside_nothing(
    hub, cache_root, tmp_path, monkeypatch
):
    sync(hub)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", shutil.copytree(cache_root, tmp_path / "copy"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert contents(read("config.json", "a.bin", "b.bin", "pool/config.json")) == FILES
    assert not kept(tmp_path / "copy")


def test_a_model_that_is_asked_for_by_two_revisions_is_checked_once(hub, monkeypatch):
    sync(hub)
    job = CheckedFolders()
    folder = job.folder(PIN, ["a.bin"], DownloadOptions())
    monkeypatch.delattr(checked_folders, "is_warm")
    assert job.folder(replace(PIN, files={**PIN.files}), ["b.bin"], DownloadOptions()) == folder


def test_cache_dir_is_filled_from_the_synced_cache_offline(hub, tmp_path, monkeypatch, snapshot):
    sync(hub)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    folder = read("a.bin", cache_dir=tmp_path / "own")
    assert folder.is_relative_to(tmp_path / "own") and contents(folder) == {"a.bin": b"a" * 200}
    put(snapshot / "b.bin", b"x" * 200)
    assert "holds b.bin of the model" in refusal(read, "b.bin", cache_dir=tmp_path / "own")[0]


def test_verify_tells_a_lost_file_from_one_that_was_never_fetched(hub, snapshot):
    assert verify() == [("not-cached", " is not cached")]
    read("a.bin")
    assert verify() == [("intact", ": 3 files intact"), ("not-cached", " is cached without b.bin")]
    (snapshot / "a.bin").unlink()
    assert verify()[0] == ("damaged", ": a.bin is missing")
    assert verify(hub)[0] == ("repaired", ": repaired a.bin (missing)")


def test_verify_believes_no_receipt_and_drops_one_that_was_wrong(hub, hashed, monkeypatch):
    sync(hub)
    with monkeypatch.context() as rotten:
        rotten.setattr(verifier, "_fault", lambda blob, _: "changed" if blob.size > 100 else None)
        assert [code for code, _ in verify()] == ["damaged", "damaged"]
    read("config.json")
    assert sorted(hashed) == ["a.bin", "b.bin"]


def test_prune_frees_a_model_that_no_lock_names(hub, cache_root):
    sync(hub)
    assert not prune([cache_root], snapshots_of([lock(PIN)]), 0).removed
    assert prune([cache_root], [], 0, dry_run=True).size == prune([cache_root], [], 0).size == 404
    assert not (cache_root / "models--org--model").exists()


def test_prune_frees_files_that_came_one_by_one_though_a_kill_cut_their_record(cache_root):
    read("a.bin")
    with next(cache_root.glob("*/.kernel-lock/fetched/*/files")).open("a") as record:
        record.write('\n{"placed": "no')
    read("b.bin")
    assert prune([cache_root], [], 0).size == 404
    assert not (cache_root / "models--org--model").exists()


def test_one_more_file_is_fetched_without_listing_the_others(tmp_path, monkeypatch):
    folders, download = CheckedFolders(), DownloadOptions(cache_dir=str(tmp_path / "other"))
    folders.folder(PIN, ["a.bin"], download)
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))
    folder = folders.folder(PIN, ["b.bin"], download)
    assert listed and not [path for path in listed if "/snapshots/" in path]
    assert contents(folder) == {path: FILES[path] for path in ("a.bin", "b.bin")}


def test_prune_leaves_what_another_program_fetched(hub, cache_root, snapshot):
    theirs = {"a.bin": FILES["a.bin"], "README.md": b"theirs"}
    for path, content in theirs.items():
        put(snapshot / path, content)
    sync(hub)
    assert len(prune([cache_root], [], 0).removed) == 1 and contents(snapshot) == theirs


def test_prune_leaves_a_commit_that_stock_has_a_ref_to(hub, cache_root, snapshot):
    sync(hub)
    put(snapshot.parents[1] / "refs" / "main", PIN.commit.encode())
    assert len(prune([cache_root], [], 0).not_ours) == 1 and contents(snapshot) == FILES


def test_prune_keeps_a_file_that_was_edited_since_the_fetch(hub, cache_root):
    sync(hub)
    put(pinned_folder(PIN) / "config.json", b"{1}")
    assert len(prune([cache_root], [], 0).removed) == 1
    assert kept(cache_root) == {"config.json": b"{1}"} and not any(cache_root.glob("*/blobs/*"))
