"""`add`, `remove`, `lock`, `update` and `list`."""

import pytest

from dev.localhub import data, faults, samples
from dev.localhub.hub import TOKEN
from kernel_lock.lock.spec import Spec
from tests.environments import ROOT
from tests.support import CUDA, GELU, HERE, RELU, ROCM, depends_on, loading, publish, wait_until


def listings(hub):
    return [request for request in hub.requests if "/tree/" in request.path]


def test_add_creates_both_files(box, hub):
    commit = publish(hub, variants=[HERE, CUDA])
    assert box.cli("add", RELU).err == (
        f"Added {RELU} {commit[:7]} (2 builds)\nWrote kernels.lock and pyproject.toml\n"
    )
    assert box.pyproject.read_text() == f'[tool.kernel-lock]\nkernels = [\n    "{RELU}",\n]\n'
    pin = box.pin()
    assert (pin.commit, pin.trusted_publisher, list(pin.builds)) == (commit, True, [HERE, CUDA])
    listed = hub.repo(pin.repo).head("v1").files
    assert {
        build.repo_path(path): (blob.digest, blob.size)
        for build in pin.builds.values()
        for path, blob in build.files.items()
    } == {path: (file.oid, file.size) for path, file in listed.items()}


def test_a_bare_name_means_the_newest_version(box, hub):
    for branch in ("v0", "v2", "v10", "main"):
        publish(hub, f"kernels-community/relu@{branch}", branch)
    box.cli("add", "kernels-community/relu")
    assert list(box.commits()) == ["kernels-community/relu@v10"]


def test_every_kind_of_ref(box, hub):
    repo = hub.repo("kernels-community/relu")
    first, second, third = (publish(hub, mark=mark) for mark in "abc")
    repo.tags |= {"v0.1.0": first, "v0.1.5": second, "v0.2.0": third, "both": first}
    repo.branches["both"] = second
    expected = {"v1": third, "v0.1.0": first, ">=0.1,<0.2": second, "both": second}
    expected |= {first: first, second[:9]: second}
    box.cli("add", *(f"{repo.name}@{ref}" for ref in expected))
    assert box.commits() == {f"{repo.name}@{ref}": commit for ref, commit in expected.items()}
    assert len(listings(hub)) == 3


def test_add_and_lock_move_no_pin_and_list_nothing_again(locked, hub):
    before = locked.commits()
    assert locked.cli("lock").err == "Nothing to change\n"
    assert not hub.take_counts()
    gelu = publish(hub, GELU)
    locked.cli("add", GELU, RELU)
    assert locked.commits() == {**before, GELU: gelu}
    assert all("gelu" in request.path for request in listings(hub))


def test_update_prints_the_move_and_the_builds_gained_and_lost(box, hub):
    old = publish(hub, variants=[HERE, CUDA])
    box.cli("add", RELU)
    new = publish(hub, mark="moved", variants=[HERE, ROCM])
    change = f"{RELU} {old[:7]} -> {new[:7]}\n  + {ROCM}\n  - {CUDA}\n"
    assert box.cli("update", "--dry-run").err == f"Update {change}Would write kernels.lock\n"
    assert box.commits() == {RELU: old}
    assert box.cli("update").err == f"Updated {change}Wrote kernels.lock\n"
    assert box.commits() == {RELU: new}


def test_update_by_name_and_to_a_precise_commit(locked, hub):
    first = locked.pin().commit
    gelu = publish(hub, GELU)
    locked.cli("add", GELU)
    publish(hub, GELU, "moved")
    locked.cli("update", "relu")
    assert locked.commits() == {GELU: gelu, RELU: hub.repo(locked.pin().repo).branches["v1"]}
    locked.cli("update", "relu", "--precise", first[:8])
    assert locked.commits() == {GELU: gelu, RELU: first}
    assert "exactly one pin" in locked.refused("update", "--precise", first)
    assert "did you mean `relu`?" in locked.refused("update", "rellu")


def test_update_needs_no_torch(locked, python_without_torch):
    locked.python = python_without_torch
    assert "Updated" in locked.cli("update").err


def test_specs_resolve_concurrently(box, hub):
    for spec in (RELU, GELU):
        publish(hub, spec)
    stall = faults.Stall()
    hub.fault(stall, "api", "gelu/refs")
    adding = box.spawn("add", GELU, RELU)
    wait_until(lambda: any("relu" in request.path for request in listings(hub)))
    stall.released.set()
    adding.finish()
    assert box.commits().keys() == {RELU, GELU}


def test_dependencies_come_and_go_with_their_kernel(box, hub):
    deepest = "kernels-community/deepest@v1"
    publish(hub, deepest)
    publish(hub, GELU, metadata=depends_on(deepest))
    publish(hub, metadata=depends_on(GELU))
    assert f"required by {GELU}" in box.cli("add", RELU).err
    assert box.pin(GELU).required_by == (Spec.parse(RELU),)
    assert f"a dependency of {RELU}" in box.refused("remove", "gelu")
    box.cli("remove", "relu")
    assert box.commits() == {}


def test_a_circle_of_dependencies_is_refused(box, hub):
    publish(hub, GELU, metadata=depends_on(RELU))
    publish(hub, metadata=depends_on(GELU))
    assert "in a circle" in box.refused("add", RELU)
    assert box.files() == {}


def test_one_failure_leaves_both_files_as_they_were(locked, hub):
    publish(hub, GELU)
    before = locked.files()
    refusal = locked.refused("add", GELU, "kernels-community/relu@2")
    assert "has no branch, tag or commit `2`; it has v1" in refusal
    assert locked.files() == before


def test_a_private_repository_needs_the_token_and_never_stores_it(box, hub):
    publish(hub, files={"large.bin": b"large"})
    hub.repo("kernels-community/relu").private = True
    assert "hf auth login" in box.refused("add", RELU)
    box.cli("add", RELU, HF_TOKEN=TOKEN)
    assert "hf auth login" in box.refused("sync")
    assert box.load(HF_TOKEN=TOKEN) == "first"
    assert TOKEN not in box.lock.read_text() and hub.url not in box.lock.read_text()
    assert {r.headers.get("Authorization") for r in hub.requests if r.kind == "cdn"} == {None}


def test_commands_find_the_project_from_below_or_by_its_lock(locked):
    below = locked.project / "src" / "deep"
    below.mkdir(parents=True)
    assert RELU in locked.cli("list", cwd=below).out
    assert RELU in locked.cli("list", "--lock", locked.lock, cwd=locked.folder).out
    assert "kernel-lock add" in locked.refused("list", cwd=locked.folder)


def test_the_lockfile_setting_names_the_lock(box, hub):
    publish(hub)
    box.declare(RELU, extra='lockfile = "locks/gpu.lock"')
    box.cli("lock")
    assert not box.lock.exists() and (box.project / "locks" / "gpu.lock").exists()
    assert box.load() == "first"


def test_bytecode_is_never_locked(box, hub):
    publish(hub, files={"__pycache__/helpers.cpython-311.pyc": b"\0", "stale.pyc": b"\0"})
    box.cli("add", RELU)
    assert box.pin().builds[HERE].files.keys() == {"__init__.py", "helpers.py", "metadata.json"}


@pytest.mark.full
def test_an_override_holds_a_commit(locked, hub):
    first = locked.pin().commit
    held = f'[tool.kernel-lock.overrides]\n"{RELU}" = "kernels-community/relu@{first[:7]}"'
    locked.declare(RELU, extra=held)
    locked.cli("update")
    assert locked.load() == "first"
    locked.declare(RELU)
    locked.cli("update")
    assert locked.load() == "moved"


def test_naming_a_fork_is_consent_to_trust_it(box, hub):
    publish(hub, "someone/fork@fixed", "forked")
    box.declare(RELU, extra=f'[tool.kernel-lock.overrides]\n"{RELU}" = "someone/fork@fixed"')
    assert "warning" not in box.cli("lock").err
    job = box.job(f"{loading()}; import kernel_lock; print(kernel_lock.loaded()[0].source)")
    assert job.out.split() == ["forked", "someone/fork"]


def test_list_is_a_table(box, hub):
    gelu = publish(hub, GELU, variants=[HERE, CUDA])
    relu = publish(hub, metadata=depends_on(GELU))
    other = publish(hub, "kernels-community/other@v1", variants=[CUDA])
    box.cli("add", RELU, "kernels-community/other@v1")
    assert {row["cached"] for row in box.json("list")["kernels"]} == {"no", "no-build"}
    box.cli("sync")
    sizes = {row["spec"]: str(row["size"]) for row in box.json("list")["kernels"]}
    assert [line.split() for line in box.cli("list").out.splitlines()] == [
        ["Kernel", "Commit", "Builds", "Size", "Cached", "Needed", "by"],
        [GELU, gelu[:7], "2", sizes[GELU], "B", "yes", RELU],
        ["kernels-community/other@v1", other[:7], "1", "no-build", "project"],
        [RELU, relu[:7], "1", sizes[RELU], "B", "yes", "project"],
    ]


def test_outdated_shows_moved_branches_and_newer_majors(locked, hub):
    publish(hub, GELU)
    locked.cli("add", GELU)
    publish(hub, "kernels-community/relu@v3")
    head = hub.repo("kernels-community/relu").branches["v1"]
    before = locked.files()
    (_, row) = locked.cli("list", "--outdated").out.splitlines()
    assert row.split() == [RELU, locked.pin().short_commit, head[:7], "v3"]
    assert locked.json("list", "--outdated")["kernels"][0]["head"] == head
    assert locked.files() == before


@pytest.mark.parametrize("command", [["add", GELU], ["update"], ["list", "--outdated"]])
def test_offline_no_command_reaches_the_hub(locked, hub, command):
    assert "HF_HUB_OFFLINE" in locked.refused(*command, HF_HUB_OFFLINE=1)
    assert not hub.take_counts()


def test_the_example_lock_is_real_output(box, hub):
    """After a deliberate change, copy the lock that this test wrote."""
    variants = ["torch212-cxx11-cu130-x86_64-linux", "torch213-cxx11-cu130-x86_64-linux"]
    needs = {
        **depends_on("kernels-community/einops@v1"),
        "backend": {"type": "cuda", "archs": ["9.0a"]},
    }
    hub.publish("kernels-community/einops@v1", samples.tiny("einops", variants=["torch-cuda"]))
    publish(hub, variants=variants, files={"_relu.so": b"compiled"}, metadata=needs)
    weights = {"model.safetensors": b"weights", "pytorch_model.bin": b"the same as a pickle"}
    hub.publish("example/model@main", {"config.json": b"{}", **weights}, "model")
    configs = ({"config_name": name, "data_files": f"{name}.jsonl"} for name in ("en", "fr"))
    rows = {f"{name}.jsonl": data.json_lines(data.rows(name)) for name in ("en", "fr")}
    hub.publish("example/texts@main", {"README.md": data.card(*configs), **rows}, "dataset")
    hub.publish("example/matches@main", data.metric("matches"), "space")
    box.declare(RELU, extra='models = [{ name = "example/model", files = true, kernels = false }]')
    box.cli("add", "--dataset", "example/texts", "--config", "en", "--metric", "example/matches")
    assert box.lock.read_text() == (ROOT / "kernels.lock.example").read_text(), box.lock


def test_a_lock_without_its_declarations_is_extended_only_if_nothing_is_lost(locked, hub):
    before = {**locked.commits(), GELU: publish(hub, GELU)}
    locked.pyproject.unlink()
    locked.cli("add", GELU)
    assert locked.commits() == before
    locked.declare(RELU, extra=f'overrides = {{ "{GELU}" = false }}')
    locked.cli("lock")
    locked.pyproject.unlink()
    assert "overrides or signature settings" in locked.refused("add", RELU)


def test_add_stays_inside_its_own_repository(locked):
    inner, before = locked.project / "inner", locked.lock.read_text()
    (inner / ".git").mkdir(parents=True)
    locked.cli("add", RELU, cwd=inner)
    locked.cli("add", RELU, "--lock", "other/", cwd=inner)
    locked.cli("add", RELU, cwd=locked.folder / "tmp", KERNEL_LOCK=locked.lock)
    assert "there is no folder" in locked.refused("update", "--lock", "mistyped/")
    for folder in (inner, inner / "other", locked.folder / "tmp"):
        assert (folder / "kernels.lock").exists()
    assert locked.lock.read_text() == before


def test_an_edit_for_a_second_lock_warns_that_the_first_is_stale(locked, hub):
    publish(hub, GELU)
    assert f"{locked.lock} shares these" in locked.cli("add", GELU, "--lock", "second.lock").err
