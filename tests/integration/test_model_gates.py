"""`check`, `doctor`, `list` and `diff` on a lock that holds models."""

import glob
import json
import shlex
import shutil
from itertools import count
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dev.localhub.hub import LocalHub
from tests.support import Box

BASE, ADAPTER = "acme/base", "acme/adapter"
FILES = {
    BASE: {
        "README.md": b"---\nlicense: mit\n---\n",
        "config.json": b'{\n"model_type": "gpt2",\n"n_layer": 1\n}\n',
        "model.safetensors": b"weights" * 300,
        "onnx/model.onnx": b"export",
    },
    ADAPTER: {
        "adapter_config.json": json.dumps({"base_model_name_or_path": BASE}).encode(),
        "adapter_model.safetensors": b"deltas",
    },
}
_numbers = count()


def publish(hub, name, **changes):
    return hub.publish(f"{name}@main", FILES[name] | changes, "model")


def declare(box, name, options=""):
    box.declare(extra=f'models = [{{ name = "{name}", files = true, kernels = false {options} }}]')


def reading(*files):
    """A job that reads these files, and fails unless each is what was published."""
    wanted = [(name, path, FILES[name][path]) for name, path in files]
    return f"""
        from huggingface_hub import hf_hub_download
        for name, path, content in {wanted!r}:
            assert open(hf_hub_download(name, path), "rb").read() == content, "wrong bytes"
    """


def findings(box, *arguments, **options):
    return {each["code"]: each for each in box.json(*arguments, **options)["findings"]}


PLAIN = {"name": BASE, "cache": "whole", "source": None, "is_stale": False}


@pytest.mark.full
@settings(max_examples=8)
@given(
    name=st.sampled_from([BASE, ADAPTER]),
    cache=st.sampled_from(["whole", "empty", "edited", "unlinked", "gone", "stray"]),
    source=st.sampled_from([None, "bundle", "bundle without the weights"]),
    is_stale=st.sampled_from([False, False, True]),
)
@example(**PLAIN | {"cache": "edited"})
@example(**PLAIN | {"cache": "unlinked"})
@example(**PLAIN | {"cache": "stray"})
@example(**PLAIN | {"cache": "gone", "name": ADAPTER})
@example(**PLAIN | {"cache": "empty", "source": "bundle"})
@example(**PLAIN | {"cache": "gone", "source": "bundle without the weights"})
@example(**PLAIN | {"is_stale": True})
def test_the_gates_pass_exactly_when_the_offline_job_reads_its_models(
    tmp_path, python_without_torch, name, cache, source, is_stale
):
    folder = tmp_path / str(next(_numbers))
    with LocalHub(folder / "hub") as hub:
        box = Box(folder / "box", hub.url, python_without_torch)
        for each in FILES:
            publish(hub, each)
        declare(box, name)
        box.cli("lock")
        box.cli("sync", "--strict")
        box.cli("bundle", folder / "bundle")

    files = [(BASE, "config.json"), (BASE, "model.safetensors")]
    files += [(ADAPTER, path) for path in FILES[ADAPTER] if name == ADAPTER]
    if is_stale := is_stale and name == BASE:
        declare(box, name, ', include = ["onnx/*"]')
        files.append((BASE, "onnx/model.onnx"))
    (weights,) = box.cache.glob("models--acme--base/snapshots/*/model.safetensors")
    for file in (folder / "bundle").glob("v1/*") if source not in (None, "bundle") else ():
        if weights.read_bytes() in file.read_bytes():
            file.unlink()
    if cache == "edited":
        weights.write_bytes(weights.read_bytes().upper())
    elif cache == "unlinked":
        weights.unlink()
    elif cache == "gone":
        weights.resolve().unlink()
    elif cache == "stray":
        weights.with_name("pytorch_model.bin").write_text("stray")
    elif cache == "empty":
        shutil.rmtree(box.cache)
        box.cache.mkdir()
    box.variables["HF_HUB_OFFLINE"] = "1"
    box.variables |= {"KERNEL_LOCK_FROM": str(folder / "bundle")} if source else {}
    # Each gets the cache as it is now, since a read can repair it.
    shutil.copytree(box.cache, folder / "copy", symlinks=True)
    job = box.job(reading(*files), None, HF_HUB_CACHE=folder / "copy")

    assert "wrong bytes" not in job.err.splitlines()[-1:]
    assert box.json("doctor")["ok"] == (job.returncode == 0)
    assert box.json("check")["ok"] != is_stale


@pytest.fixture
def box(box, hub, python_without_torch):
    """A project that has locked the files of the base model."""
    box.python = python_without_torch
    publish(hub, BASE)
    declare(box, BASE)
    box.cli("lock")
    return box


@pytest.mark.full
def test_list_and_doctor_follow_the_cache(box):
    (row,) = box.json("list")["models"]
    assert (row["spec"], row["cached"], row["license"]) == (f"{BASE}@main", "no", "mit")
    assert row["folder"] is None
    assert "were not checked" in box.cli("doctor", "--no-files").out
    remedy = findings(box, "doctor", status=1)["not-cached"]["remedy"]
    box.cli(*shlex.split(remedy.split("`")[1])[1:])
    assert "1 model cached and intact" in box.cli("doctor").out
    (row,) = box.json("list")["models"]
    assert {path.name: path.read_bytes() for path in Path(row["folder"]).iterdir()} == {
        path: FILES[BASE][path] for path in row["files"]
    }
    titles, cells = (line.split() for line in box.cli("list").out.splitlines())
    assert titles == ["Model", "Commit", "Files", "Size", "Cached", "Licence"]
    assert cells[:2] + cells[-2:] == [row["spec"], row["commit"][:7], "yes", "mit"]


@pytest.mark.full
def test_a_model_that_others_downloaded_has_no_folder_until_sync(box):
    download = f"import huggingface_hub; huggingface_hub.snapshot_download({BASE!r})"
    box.job(download, KERNEL_LOCK="off")
    listed = box.cli("list", "--json")
    (row,) = json.loads(listed.out)["models"]
    assert (row["cached"], row["folder"]) == ("yes", None) and "kernel-lock sync" in listed.err
    box.cli("sync", HF_HUB_OFFLINE=1)
    folder = Path(box.json("list")["models"][0]["folder"])

    (folder / "converted.bin").write_text("a job's own")
    message = findings(box, "doctor", status=0)["stray-file"]["message"]
    (moved,) = glob.glob(f"{message.rpartition(' ')[2]}/converted.bin")
    assert Path(moved).read_text() == "a job's own"


def test_a_model_with_no_locked_file_needs_nothing(box):
    box.pyproject.write_text(box.pyproject.read_text().replace("files = true", "files = []"))
    box.cli("lock")
    assert "1 model cached and intact (0 B)" in box.cli("doctor").out
    (row,) = box.json("list")["models"]
    assert (row["files"], row["cached"]) == ([], "yes")


def test_an_update_of_a_model_is_listed_announced_and_reviewed(box, hub):
    assert box.json("list", "--outdated")["models"] == []
    old = shutil.copy(box.lock, box.folder / "old.lock")
    changes = {
        "README.md": b"---\nlicense: other\n---\n",
        "config.json": FILES[BASE]["config.json"].replace(b": 1", b": 2"),
        "model.safetensors": b"weights" * 600,
        "modeling.py": b"import socket\n",
    }
    head = publish(hub, BASE, **changes)
    assert [each["head"] for each in box.json("list", "--outdated")["models"]] == [head]
    said = box.cli("update").err
    assert "! licence mit -> other" in said and "! new code modeling.py" in said

    hub.take_counts()
    _, row = box.cli("diff", old, "--stat").out.splitlines()
    assert f"model {BASE}@main" in row and row.split()[-3:] == ["licence,", "new", "code"]
    assert not hub.take_counts()
    shown = box.cli("diff", old, "--model", BASE).out
    assert "+import socket" in shown and '-"n_layer": 1\n+"n_layer": 2' in shown
    assert "model.safetensors (changed, 2.1 kB -> 4.2 kB)" in shown
    (entry,) = box.json("diff", old)["models"]
    assert [commit["id"] for commit in entry["commits"]] == [head]
    assert box.cli("diff", old, "--markdown").out.startswith("| Change | Name |")
    assert f"did you mean `{BASE}`" in box.refused("diff", old, "--model", "acme/bsae")


@pytest.mark.full
def test_a_model_whose_files_are_not_locked_is_named_until_the_hints_are_followed(tmp_path, hub):
    def follow(finding):
        """The hint's `hf` or `kernel-lock` is the one beside the job's Python."""
        path = f"{Path(box.python).parent}:{box.variables['PATH']}"
        quiet = {"HF_HUB_DISABLE_TELEMETRY": 1, "HF_HUB_DISABLE_UPDATE_CHECK": 1}
        box.start("sh", "-c", finding["remedy"].split("`")[1], PATH=path, **quiet).finish()

    box = Box(tmp_path / "box", hub.url)
    for name in FILES:
        publish(hub, name)
    box.cli("add", "--model", ADAPTER, "--no-use-kernels")
    box.variables["HF_HUB_OFFLINE"] = "1"
    for subject in (f"{ADAPTER}, a declared model", f"{BASE}, the base of {ADAPTER}"):
        finding = findings(box, "doctor", status=0)["model-not-cached"]
        assert finding["message"].startswith(subject)
        follow(finding)
    found = findings(box, "doctor", status=0)
    assert "model-not-cached" not in found
    follow(found["model-not-locked"])
    assert "model-not-locked" not in findings(box, "doctor", status=0)
