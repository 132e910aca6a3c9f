"""The gates, `sync`, `bundle` and `prune` on a lock that holds data sets and metrics."""

import shutil
from itertools import count

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dev.localhub import data
from dev.localhub.hub import TOKEN, LocalHub
from tests.loopback import only_loopback  # noqa: F401
from tests.support import RELU, Box, codes
from tests.support import publish as publish_kernel

pytestmark = pytest.mark.full

NAME, SPACE = "acme/notes", "evaluate-metric/matches"
METRICS = f'metrics = ["{SPACE}"]'
_numbers = count()


def publish(hub, mark="first"):
    configs = {name: {"train": data.rows(f"{mark} {name}", 2)} for name in ("en", "fr", "de")}
    hub.publish(f"{NAME}@main", data.pushed(configs, shards=2, default="en"), "dataset")


def declare(box, *options, extra=""):
    entries = ", ".join(f'{{ name = "{NAME}", {each} }}' for each in options)
    box.declare(extra=f"datasets = [{entries}]\n{extra}")


def loading(*configs, streaming=False):
    return f"""
        import datasets
        for config in {configs!r}:
            rows = datasets.load_dataset({NAME!r}, config, split="train", streaming={streaming})
            print([row["text"] for row in rows])
    """


PLAIN = {"streaming": False, "cache": "whole", "reach": "offline", "is_stale": False}


@settings(max_examples=2)
@given(
    streaming=st.booleans(),
    cache=st.sampled_from(["whole", "empty", "edited", "gone", "downloaded"]),
    reach=st.sampled_from(["offline", "offline with a bundle", "only a bundle"]),
    is_stale=st.sampled_from([False, False, True]),
)
@example(**PLAIN | {"cache": "edited"})
@example(**PLAIN | {"cache": "gone", "reach": "offline with a bundle"})
@example(**PLAIN | {"is_stale": True})
@example(**PLAIN | {"streaming": True})
@example(**PLAIN | {"streaming": True, "reach": "only a bundle"})
@example(**PLAIN | {"streaming": True, "reach": "the Hub"})
@example(**PLAIN | {"streaming": True, "cache": "downloaded"})
def test_the_gates_pass_exactly_when_the_job_loads_its_rows(
    tmp_path, streaming, cache, reach, is_stale
):
    folder, configs = tmp_path / str(next(_numbers)), ["fr"]
    with LocalHub(folder / "hub") as hub:
        box = Box(folder / "box", hub.url)
        publish(hub)
        declare(box, f"configs = {configs}, streaming = {str(streaming).lower()}")
        box.cli("lock")
        box.cli("bundle", folder / "bundle")
        if cache == "downloaded":
            download = (
                f"import huggingface_hub as h; h.snapshot_download({NAME!r}, repo_type='dataset')"
            )
            box.job(download, KERNEL_LOCK="off")
        publish(hub, "moved")

        if is_stale := is_stale and cache != "downloaded":
            configs.append("de")
            declare(box, f"configs = {configs}, streaming = {str(streaming).lower()}")
        file = max(box.cache.glob("datasets--*/snapshots/*/**/*.*"), key=lambda path: path.name)
        if cache == "edited":
            file.write_bytes(file.read_bytes().replace(b"fr", b"xx"))
        elif cache == "gone":
            file.resolve().unlink()
        elif cache == "empty":
            shutil.rmtree(box.cache)
            box.cache.mkdir()
        box.variables |= {"HF_HUB_OFFLINE": "1"} if "offline" in reach else {}
        box.variables |= {"KERNEL_LOCK_FROM": str(folder / "bundle")} if "bundle" in reach else {}
        # Each gets the cache as it is now, since a read can repair it.
        shutil.copytree(box.cache, folder / "copy", symlinks=True)
        job = box.job(loading(*configs, streaming=streaming), None, HF_HUB_CACHE=folder / "copy")

        pinned = [str([f"first {name} 0", f"first {name} 1"]) for name in configs]
        assert job.returncode or job.out.splitlines() == pinned
        assert box.json("doctor")["ok"] == (job.returncode == 0)
        assert box.json("check")["ok"] != is_stale
        if not is_stale:
            assert (box.cli("sync", "--strict", status=None).returncode == 0) == (
                job.returncode == 0
            )


@pytest.fixture
def box(box, hub):
    """A project that carries one config, streams another, and has a metric."""
    publish(hub)
    hub.publish(f"{SPACE}@main", data.metric("matches"), "space")
    declare(box, 'configs = ["fr"]', 'configs = ["de"], streaming = true', extra=METRICS)
    box.cli("lock")
    return box


def test_each_gate_counts_them_and_names_what_needs_the_network(box, hub):
    files = data.metric("matches")
    files["matches.py"] += b"from .extra import x  # From: https://example.invalid/extra.py\n"
    hub.publish(f"{SPACE}@main", files, "space")
    box.cli("update")
    said = box.cli("check", HF_HUB_OFFLINE=1).out
    assert "1 data set, 1 metric and 0 kernels" in said and "example.invalid/extra.py" in said
    assert codes(box, "doctor", status=1) == {"not-cached"}
    said = box.cli("sync").err
    assert "1 data set and 1 metric" in said and "streamed from the Hub (2 files" in said
    said = box.cli("doctor").out
    assert "1 data set and 1 metric cached and intact" in said and "example.invalid" in said

    assert "streamed from the Hub" in box.cli("bundle", "job.tar").err
    assert codes(box, "verify", "--from", "job.tar", status=1) == {"streamed"}
    found = codes(box, "verify", "--from", "job.tar,hub", status=0)
    assert found == {"intact", "streamed", "external-code"}
    publish_kernel(hub)
    box.cli("add", RELU)
    assert f"the data set {NAME}@main" in box.refused("bundle", "job.tar", "--no-files")


def test_doctor_fails_where_the_hook_does_not_know_the_installed_datasets(box):
    box.cli("sync")
    (library := box.folder / "library" / "datasets").mkdir(parents=True)
    (library / "__init__.py").write_text("import huggingface_hub.constants\nfrom .load import *")
    (library / "load.py").write_text("def load_dataset_builder(*args, **options): ...")
    box.variables["PYTHONPATH"] = str(library.parent)
    job = box.job(f"import datasets; datasets.load_dataset_builder({NAME!r}, 'fr')", status=1)
    assert "doesn't recognise" in job.err
    assert codes(box, "doctor", status=1) == {"load-failed"}


def test_stock_loads_the_folders_of_sync_to_as_that_says(box):
    out, shard = box.project / "out", "de/train-00000-*"
    folder, script = out / "datasets" / NAME, out / "metrics" / SPACE / "matches.py"
    stock = {"KERNEL_LOCK": "off", "HF_HUB_OFFLINE": 1, "HF_HUB_CACHE": out / "hub"}
    declare(box, f'configs = ["fr"], data-files = ["{shard}"]', extra=METRICS)
    box.cli("lock")
    said = box.cli("sync", "--to", out).err
    assert f"by its path, {script}" in said and f"{folder} has only a part of de" in said
    assert f"{folder} loads only with `data_files`" in said
    code = f"""
        import datasets, evaluate
        print(evaluate.load("{script}").compute(predictions=["a"], references=["a"]))
        print(*datasets.load_dataset("{folder}", data_files="{shard}")["train"]["text"])
        print(*datasets.load_dataset("{folder}", "fr")["train"]["text"])
    """
    assert box.job(code, 1, **stock).out == "{'matches': 1.0}\nfirst de 0\n"

    box.cli(*said.split("to load by config, run `")[1].split("`")[0].split()[1:])
    assert f"{folder}, which has all of en, fr" in box.cli("sync", "--to", out).err
    assert box.job(code, **stock).out.endswith("first de 0\nfirst fr 0 first fr 1\n")
    assert folder.samefile(*out.glob("hub/datasets--acme--notes/snapshots/*"))
    assert f"also holds {NAME}, {SPACE}" in box.cli("sync", "--to", out, "--no-files").err


def test_prune_takes_a_former_pin_and_leaves_the_locked_one(box, hub):
    box.cli("sync")
    publish(hub, "moved")
    hub.publish(f"{SPACE}@main", data.metric("matches", bonus=1), "space")
    box.cli("update")
    box.cli("sync")
    assert "1 data set and 1 metric" in box.cli("prune", "--unused-for", "0").err
    assert len([*box.cache.glob("*/snapshots/*")]) == 2
    assert "not-cached" not in codes(box, "verify", status=0)


def test_a_gated_data_set_is_pushed_only_with_the_flag(box, hub, registry):
    hub.repo(NAME, "dataset").gated = True
    box.variables["HF_TOKEN"] = TOKEN
    assert f"pass on {NAME}," in box.refused("bundle", registry.image())
    box.cli("bundle", registry.image(), "--allow-private")
    blobs = (blob.read_bytes().replace(b" ", b"") for blob in registry.blobs())
    assert any(b'image.licenses":"mit"' in blob for blob in blobs)
    node = box.elsewhere("node")
    assert "1 data set and 1 metric" in node.cli("sync", "--from", registry.image()).err
