"""`local_dir` and `sync --to` put real, verified files into a folder that is the user's too."""

import os
import shutil
import sys

import pytest

from dev.localhub import faults
from dev.localhub.hub import TOKEN
from tests import cluster
from tests.support import CUDA, HERE, RELU, loading, publish

NAME, LONG = "acme/tiny", "n" * 240 + ".txt"
OLD = {"config.json": b"1", "model.safetensors": b"w" * 3000, "part.py": b"MARK = 'old'", LONG: b""}
NEW = {
    **{path: content for path, content in OLD.items() if path != "part.py"},
    "config.json": b"2",
    "chat_template.jinja": b"bad",
    "part/__init__.py": b"MARK = 'new'",
}
DOWNLOAD = f"import huggingface_hub as h; h.snapshot_download({NAME!r}, local_dir='w')"
CONFIG = f"print(open(h.hf_hub_download({NAME!r}, 'config.json')).read())"
STOCK_OFFLINE = {"KERNEL_LOCK": "off", "HF_HUB_OFFLINE": 1}


def contents(folder):
    paths = (p for p in folder.rglob("*") if p.is_file() and not p.is_symlink())
    names = {path.relative_to(folder).as_posix(): path for path in paths}
    return {n: p.read_bytes() for n, p in names.items() if n[0] != "." and "__pycache__" not in n}


def kept(folder):
    return [path.read_bytes() for path in folder.rglob("set-aside/**/*") if path.is_file()]


def move_to(box, hub, files):
    hub.publish(f"{NAME}@main", files, "model")
    box.cli("update")
    hub.take_counts()


@pytest.fixture
def box(box, hub, python_without_torch):
    box.python = python_without_torch
    hub.publish(f"{NAME}@main", OLD, "model")
    box.declare(extra=f'models = [{{ name = "{NAME}", files = true, kernels = false }}]')
    box.cli("lock")
    return box


@pytest.fixture
def local(box):
    return box.project / "w"


@pytest.mark.parametrize("first_filled_by", ["us", "stock"])
def test_local_dir_shows_no_file_of_another_commit(box, hub, local, first_filled_by):
    old_lock, job = box.lock.read_bytes(), f"{DOWNLOAD}; import w.part; print(w.part.MARK)"
    move_to(box, hub, NEW)
    assert (
        box.job(job, **({"KERNEL_LOCK": "off"} if first_filled_by == "stock" else {})).out
        == "new\n"
    )
    (local / "notes.txt").write_text("mine")
    box.lock.write_bytes(old_lock)
    assert box.job(job).out == "old\n"
    assert contents(local) == {**OLD, "notes.txt": b"mine"}
    assert first_filled_by == "stock" or not kept(local)


def test_local_dir_keeps_the_files_of_another_model(box, hub, local):
    hub.publish("other/vae@main", {"vae.safetensors": b"v", "README.md": b"theirs"}, "model")
    box.job(DOWNLOAD.replace(NAME, "other/vae"), KERNEL_LOCK="off")
    move_to(box, hub, {**OLD, "README.md": b"ours"})
    box.job(DOWNLOAD)
    assert contents(local) == {**OLD, "README.md": b"ours", "vae.safetensors": b"v"}


@pytest.mark.full
def test_tuned_weights_in_local_dir_stay_offline_as_with_stock_and_are_never_lost(box, local):
    box.cli("sync")
    box.job(DOWNLOAD)
    (local / "model.safetensors").write_bytes(b"t" * 3000)
    box.job(DOWNLOAD, **STOCK_OFFLINE)
    as_stock = contents(local)
    assert "model.safetensors" in box.job(DOWNLOAD, HF_HUB_OFFLINE=1).err
    assert contents(local) == as_stock != OLD
    assert "was moved to" in box.job(DOWNLOAD).err
    assert contents(local) == OLD and kept(local) == [b"t" * 3000]


def test_foreign_weights_that_would_load_from_local_dir_are_refused_and_left(box, hub, local):
    move_to(box, hub, {"config.json": b"1", "pytorch_model.bin": b"p"})
    local.mkdir()
    (local / "model.safetensors").write_text("foreign")
    assert "could load in place" in box.job(DOWNLOAD, status=1).err
    assert (local / "model.safetensors").read_text() == "foreign"


@pytest.mark.full
def test_ranks_fetch_a_private_model_into_local_dir_once_and_leave_no_copy(box, hub, local):
    hub.repo(NAME, "model").gated = True
    hub.requests.clear()
    for rank in [box.start_job(DOWNLOAD, HF_TOKEN=TOKEN, KERNEL_LOCK_BATCH=0) for _ in range(4)]:
        rank.finish()
    assert contents(local) == OLD
    assert sum(each.path.endswith("/model.safetensors") for each in hub.requests) == 1
    copies = (p for p in box.folder.rglob("*") if p.is_file() and p.stat().st_size == 3000)
    assert list(copies) == [local / "model.safetensors"]


@pytest.mark.full
def test_stock_reads_what_sync_to_wrote_wherever_it_is_moved(box, hub):
    publish(hub)
    box.cli("add", RELU, "--python", sys.executable)
    hub.publish(f"{NAME}@main", NEW, "model")
    publish(hub, mark="moved")
    said = box.cli("sync", "--to", "out", "--python", sys.executable).err
    assert "1 build of 1 kernel and 1 model" in said and not any(box.cache.glob("*/blobs/*"))
    moved = (box.project / "out").rename(box.folder / "moved")
    assert (
        contents(shutil.copytree(moved / "models" / NAME, box.folder / "alone", symlinks=True))
        == OLD
    )
    hub.stop()
    box.python = sys.executable
    job = f"""
        import huggingface_hub as h
        print(open(h.hf_hub_download({NAME!r}, "config.json")).read(), h.scan_cache_dir().warnings)
        {loading()}
    """
    assert box.job(job, HF_HUB_CACHE=moved / "hub", **STOCK_OFFLINE).out == "1 []\nfirst\n"


def test_sync_to_moves_only_what_changed_and_keeps_what_is_not_ours(box, hub):
    out = box.project / "out"
    model, snapshots = out / "models" / NAME, out / "hub" / "models--acme--tiny" / "snapshots"
    box.cli("sync", "--to", out)
    (old_snapshot,), inode = snapshots.iterdir(), (model / "model.safetensors").stat().st_ino
    (model / "config.json").write_text("edited")
    (model / "adapter.bin").write_text("tuned")
    (out / "serve.sh").write_text("mine")
    move_to(box, hub, NEW)
    hub.requests.clear()
    box.cli("sync", "--to", out, KERNEL_LOCK_BATCH=0)
    assert contents(model) == NEW and (model / "model.safetensors").stat().st_ino == inode
    assert not any("model.safetensors" in each.path for each in hub.requests)
    assert not os.path.lexists(old_snapshot) and len([*snapshots.iterdir()]) == 1
    assert sorted(kept(out)) == [b"edited", b"tuned"] and (out / "serve.sh").read_text() == "mine"

    before = model.stat().st_ino
    box.cli("sync", "--to", out, HF_HUB_OFFLINE=1)
    assert model.stat().st_ino == before


def test_sync_to_that_fails_leaves_the_old_commit_whole(box, hub):
    box.cli("sync", "--to", "out")
    move_to(box, hub, NEW)
    assert "HF_HUB_OFFLINE" in box.refused("sync", "--to", "out", HF_HUB_OFFLINE=1)
    assert contents(box.project / "out" / "models" / NAME) == OLD
    read = f"import huggingface_hub as h; {CONFIG}"
    assert box.job(read, HF_HUB_CACHE=box.project / "out" / "hub", **STOCK_OFFLINE).out == "1\n"


def test_sync_to_holds_each_file_once_for_two_revisions(box, hub):
    hub.publish(f"{NAME}@dev", NEW, "model")
    entries = (f'{{ name = "{NAME}{ref}", files = true, kernels = false }}' for ref in ("", "@dev"))
    box.declare(extra=f"models = [{', '.join(entries)}]")
    box.cli("lock")
    box.cli("sync", "--to", "out")
    main, dev = (box.project / "out" / "models" / name for name in (NAME, f"{NAME}@dev"))
    assert (contents(main), contents(dev)) == (OLD, NEW)
    assert (main / "model.safetensors").samefile(dev / "model.safetensors")


def test_sync_to_refuses_a_folder_that_is_not_its_own(box):
    before = box.files()
    assert "`sync --to` did not write it" in box.refused("sync", "--to", ".")
    assert box.files() == before


@pytest.mark.parametrize(
    "download",
    ["hf_hub_download({!r}, 'part.py'", "snapshot_download({!r}, allow_patterns='*.py'"],
)
def test_a_few_files_leave_an_unlocked_model_in_local_dir_as_it_is(box, hub, local, download):
    tuned = {"config.json": b"mine", "model.safetensors": b"my weights"}
    hub.publish("me/tuned@main", tuned, "model")
    box.job(DOWNLOAD.replace(NAME, "me/tuned"), KERNEL_LOCK="off")
    box.job(f"import huggingface_hub as h; h.{download.format(NAME)}, local_dir='w')")
    assert contents(local) == {**tuned, "part.py": OLD["part.py"]}


def test_sync_to_removes_a_repository_only_when_told(box):
    box.cli("sync", "--to", "out")
    model = box.project / "out" / "models" / NAME
    assert f"also holds {NAME}" in box.cli("sync", "--to", "out", "--no-files").err
    assert contents(model) == OLD
    box.cli("sync", "--to", "out", "--no-files", "--allow-drop")
    assert not model.exists()


def test_a_locked_job_that_fetches_into_the_hub_of_sync_to_leaves_it_whole(box, hub):
    move_to(box, hub, {**OLD, "pytorch_model.bin": b"pickle"})
    box.cli("sync", "--to", "out")
    cache = box.project / "out" / "hub"
    fetch = f"import huggingface_hub as h; h.hf_hub_download({NAME!r}, 'pytorch_model.bin')"
    box.job(fetch, HF_HUB_CACHE=cache)
    read = f"import huggingface_hub as h; {CONFIG}"
    assert box.job(read, HF_HUB_CACHE=cache, **STOCK_OFFLINE).out == "1\n"


@pytest.mark.full
def test_with_no_room_for_two_commits_the_old_one_stays_and_six_ranks_need_room_for_one(
    box, hub, local
):
    cluster.need_namespaces()
    move_to(box, hub, {"config.json": b"1", "model.safetensors": b"1" * 6_000_000})
    shutil.copy(box.lock, box.project / "old.lock")
    move_to(box, hub, {"config.json": b"2", "model.safetensors": b"2" * 6_000_000})
    local.mkdir()
    small = cluster.with_mounts(box, "small", f"mount -t tmpfs -o size=10m none {local}")
    ranks = f"""
import os, subprocess, sys
rank = [sys.executable, "-c", {DOWNLOAD!r}]
run = [sys.executable, "-m", "kernel_lock", "run"]
subprocess.run([*run, "--lock", "old.lock", *rank], check=True)
refused = subprocess.run([*run, *rank], capture_output=True, text=True)
print("delete them" in refused.stderr, open("w/model.safetensors").read(1))
os.remove("w/model.safetensors")
print([each.wait() for each in [subprocess.Popen([*run, *rank]) for _ in range(6)]])
print(open("w/model.safetensors").read(1))
"""
    assert small.job(ranks, KERNEL_LOCK="off").out == "True 1\n[0, 0, 0, 0, 0, 0]\n2\n"


def test_local_dir_that_is_filled_file_by_file_loses_the_rest_of_stock_s_commit(box, hub, local):
    hub.publish(f"{NAME}@main", {**NEW, "model.safetensors": b"newer"}, "model")
    box.job(DOWNLOAD, KERNEL_LOCK="off")
    each = f"[h.hf_hub_download({NAME!r}, path, local_dir='w') for path in {[*OLD]}]"
    box.job(f"import huggingface_hub as h; {each}")
    assert contents(local) == OLD and b"bad" in kept(local)


def test_sync_to_leaves_no_commit_that_the_lock_has_moved_from(box, hub):
    publish(hub)
    box.cli("add", RELU)
    sync = ["sync", "--to", "out", "--target", HERE]
    box.cli(*sync)
    publish(hub, mark="with no build for this machine", variants=[CUDA])
    move_to(box, hub, NEW)
    assert "no longer pins" in box.refused(*sync, "--no-files")
    assert contents(box.project / "out" / "models" / NAME) == OLD
    box.cli(*sync)
    assert not list(box.project.glob("out/hub/kernels--*/*/*"))


def test_sync_to_shares_no_file_between_repositories(box, hub):
    hub.publish("acme/twin@main", OLD, "model")
    box.cli("add", "--model", "acme/twin", "--only", "config.json")
    box.cli("sync", "--to", "out")
    (box.project / "out/models/acme/twin/config.json").write_text("mine")
    assert contents(box.project / "out/models" / NAME) == OLD


@pytest.mark.full
@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_an_edit_while_sync_to_downloads_is_found_and_kept(box, hub, is_rebuilt):
    out = box.project / "out"
    files = {**OLD, "more.txt": b"more"} if is_rebuilt else OLD
    box.cli("sync", "--to", out)
    move_to(box, hub, files)
    hub.publish("zeta/late@main", {"model.safetensors": b"z" * 3000}, "model")
    box.cli("add", "--model", "zeta/late", "--only", "model.safetensors")
    hub.fault(stall := faults.Stall(1000), "cdn")
    sync = box.spawn("sync", "--to", out)
    assert stall.reached.wait(60)
    (edited := out / "models" / NAME / "config.json").write_text("!")
    os.utime(edited, (1, 1))  # As if the download went on for long.
    stall.released.set()
    sync.finish()
    box.cli("sync", "--to", out)
    assert contents(out / "models" / NAME) == files and {*kept(out)} == {b"!"}


def test_sync_to_replaces_a_link_by_a_real_file_and_keeps_all_but_bytecode(box, hub):
    model = box.project / "out/models" / NAME
    box.cli("sync", "--to", "out")
    weights = (model / "model.safetensors").rename(box.project / "weights")
    (model / "model.safetensors").symlink_to(os.path.relpath(weights, model))
    (model / "__pycache__").mkdir()
    (model / "__pycache__/part.cpython-311.pyc").write_text("compiled")
    (model / "__pycache__/notes.txt").write_text("mine")
    move_to(box, hub, NEW)
    box.cli("sync", "--to", "out")
    assert contents(model) == NEW and kept(box.project / "out") == [b"mine"]
    assert not weights.samefile(model / "model.safetensors")


def test_sync_to_refuses_a_mount_inside_its_folder_before_it_changes_anything(box, hub):
    models = box.project / "out/models"
    mounted = cluster.with_mounts(box, "mounted", f"mount --bind {models} {models}")
    box.cli("sync", "--to", "out")
    move_to(box, hub, NEW)
    before = sorted(box.project.glob("out/[hm]*/**/*"))
    assert "is on another mount" in mounted.refused("sync", "--to", "out")
    assert sorted(box.project.glob("out/[hm]*/**/*")) == before and contents(models / NAME) == OLD
