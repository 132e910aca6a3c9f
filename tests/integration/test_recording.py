"""`run --record`."""

from pathlib import Path

import pytest

from dev.localhub import models
from dev.localhub.hub import LocalHub
from tests.support import CUDA, GELU, HERE, RELU, ROCM, depends_on, loading, publish


def record(box, code, **options):
    (box.project / "job.py").write_text(code)
    return box.cli("run", "--record", box.python, "job.py", **options)


def run_offline(box):
    node = box.elsewhere("node")
    node.cli("sync", "--strict")
    job = [box.python, box.project / "job.py"]
    return node.cli("run", *job, HF_HUB_OFFLINE=1, KERNEL_LOCK_ON_ERROR="abort")


@pytest.mark.full
def test_the_project_s_own_request_is_not_held_against_transformers(box, hub):
    spec = "kernels-community/flash-attn3@v1"
    publish(hub, spec)
    said = record(box, loading(spec)).err
    assert f"Added {spec}" in said
    assert "sees only what this run loads" in said and "`kernel-lock add` locks" in said
    assert f'{{ spec = "{spec}", asked-by = "project" }}' in box.pyproject.read_text()
    box.cli("check")


@pytest.mark.full
def test_a_library_s_request_is_held_against_that_library(box, hub):
    named, own = "kernels-community/deep-gemm@v2", "kernels-community/flash-attn3@v1"
    publish(hub, named)
    publish(hub, own, code="def flash_attn_varlen_func(): pass")
    record(
        box,
        "from transformers.integrations import hub_kernels\n"
        "hub_kernels.lazy_load_kernel('deep-gemm')\n"
        f"hub_kernels.load_and_register_attn_kernel({own!r})",
    )
    asked = {each["spec"]: each["asked_by"] for each in box.json("list")["kernels"]}
    assert asked == {named: ["transformers"], own: ["project"]}
    box.cli("check")

    publish(hub, "kernels-community/deep-gemm@v1")
    box.pyproject.write_text(box.pyproject.read_text().replace("gemm@v2", "gemm@v1"))
    box.cli("lock")
    (finding,) = box.json("check", status=1)["findings"]
    assert finding["remedy"] == f"run `kernel-lock add {named} --asked-by transformers`"


@pytest.mark.full
def test_outside_a_project_it_records_in_the_lock_that_the_variable_names(box, hub):
    publish(hub)
    box.declare()
    job = [box.python, "-c", loading()]
    box.cli("run", "--record", *job, cwd=box.folder, KERNEL_LOCK=box.lock)
    assert box.commits().keys() == {RELU}


@pytest.mark.full
def test_a_dependency_that_is_also_requested_directly_is_declared(box, hub):
    publish(hub, GELU)
    publish(hub, variants=[ROCM], metadata=depends_on(GELU))
    box.cli("add", RELU, "--when", "rocm")
    record(box, loading(GELU))
    assert run_offline(box).out == "first\n"


@pytest.mark.full
def test_a_mere_dependency_stays_undeclared(box, hub):
    publish(hub, GELU)
    publish(hub, variants=[HERE, CUDA], metadata=depends_on(GELU))
    record(box, loading())
    assert GELU in box.commits() and GELU not in box.pyproject.read_text()


@pytest.mark.parametrize(("ref", "error"), [("v0", "ValueError"), ("next", "OSError")])
@pytest.mark.full
def test_a_ref_that_does_not_exist_is_absent_and_the_fallback_runs(box, hub, ref, error):
    tried = f"kernels-community/relu@{ref}"
    publish(hub, mark="fallback")
    code = f"try:\n    {loading(tried)}\nexcept {error}:\n    {loading()}"
    assert box.job(code, KERNEL_LOCK="").out == "fallback\n"
    assert record(box, code, KERNEL_LOCK_ON_ERROR="abort").out == "fallback\n"
    publish(hub, tried, "new")
    box.cli("lock")
    assert run_offline(box).out == "fallback\n"
    box.cli("check")
    box.cli("update")
    assert run_offline(box).out == "new\n"


@pytest.mark.full
def test_a_recorded_job_then_runs_offline(box, hub):
    child = "kernels-community/child@v1"
    for spec in (RELU, GELU, child):
        publish(hub, spec)
    (box.project / "train.py").write_text(
        f"""
import os, subprocess, sys
{loading()}
if os.environ["RANK"] == "1":
    {loading(GELU)}
    subprocess.run([sys.executable, "-c", {loading(child)!r}], cwd="/", check=True)
"""
    )
    job = box.torchrun_command(2, "train.py")
    box.cli("run", "--record", "--", *job)
    assert box.commits().keys() == {RELU, GELU, child}
    assert all(spec in box.pyproject.read_text() for spec in box.commits())
    hub.stop()
    assert box.cli("run", "--", *job, HF_HUB_OFFLINE=1).out.count("first") == 4


@pytest.mark.full
def test_a_request_that_cannot_be_recorded_fails_with_its_cause(box, hub):
    job = box.spawn("run", "--record", box.python, "-c", loading()).finish(1)
    assert f"cannot record {RELU}" in job.err and "does not exist" in job.err


@pytest.mark.full
def test_recording_is_no_consent_to_an_untrusted_publisher(box, hub):
    for spec in ("alice/relu@v2", "bob/relu@v1"):
        publish(hub, spec)
    box.declare(extra='overrides = { "alice/relu@v1" = "bob/relu@v1" }')
    box.cli("lock")
    job = box.spawn("run", "--record", box.python, "-c", loading("alice/relu@v2")).finish(1)
    assert "trust_remote_code" in job.err and job.out == ""


@pytest.mark.full
def test_recording_imports_nothing_from_the_working_directory(box, hub):
    publish(hub)
    (box.project / "tomlkit.py").write_text("raise SystemExit('shadowed')")
    (box.folder / "job.py").write_text(loading())
    program = Path(box.python).with_name("kernel-lock")
    assert box.start(program, "run", "--record", box.python, "../job.py").finish().out == "first\n"


TRYING = f"""
import huggingface_hub
for code in ({loading()!r}, {loading(GELU)!r}):
    try:
        exec(code)
    except FileNotFoundError:
        print("fallback")
print(open(huggingface_hub.hf_hub_download("acme/tiny", "onnx/model.onnx")).read()[-1])
"""


@pytest.mark.full
@pytest.mark.parametrize("outage", ["offline", "unreachable"])
def test_without_the_hub_requests_are_noted_to_be_locked_outside(box, hub, outage):
    for spec in (RELU, GELU):
        publish(hub, spec)
    hub.publish("acme/tiny@main", models.causal_lm(), "model")
    (box.project / "job.py").write_text(TRYING)
    if outage == "offline":
        notes, inside = "kernel-lock-wanted.jsonl", {"HF_HUB_OFFLINE": 1}
    else:
        with LocalHub(box.folder / "stopped") as stopped:
            notes, inside = "ran.jsonl", {"HF_ENDPOINT": stopped.url}
        inside["KERNEL_LOCK_REPORT"] = notes
        box.limits(ATTEMPTS=1)
        box.prelude("import time; time.sleep = lambda _: None")  # huggingface_hub backs off.
    job = box.spawn("run", "--record", "--files", box.python, "job.py", **inside).finish(1)
    assert job.out == "fallback\nfallback\n" and "LocalEntryNotFoundError" in job.err
    assert f"run `kernel-lock add --from {notes}`" in job.err and not hub.take_counts()

    box.cli("add", "--from", notes)
    assert run_offline(box).out == "first\nfirst\n1\n"


@pytest.mark.full
def test_without_the_hub_the_patterns_of_a_snapshot_are_noted(box, hub, python_without_torch):
    files = {"model.safetensors": b"weights", "onnx/a.onnx": b"wanted", "onnx-q4/b.onnx": b"not"}
    hub.publish("acme/tiny@main", files, "model")
    box.python = python_without_torch
    code = "import huggingface_hub as h; h.snapshot_download('acme/tiny', allow_patterns='onnx/*')"
    box.spawn("run", "--record", "--files", box.python, "-c", code, HF_HUB_OFFLINE=1).finish(1)
    box.cli("add", "--from", "kernel-lock-wanted.jsonl")
    box.cli("sync")
    box.cli("run", box.python, "-c", code, HF_HUB_OFFLINE=1)
    assert {path.name for path in box.cache.rglob("*.onnx")} == {"a.onnx"}


@pytest.mark.full
def test_noted_requests_are_read_whatever_the_file_is_called(box, hub):
    head = publish(hub)
    for name in ("w.json", "W.JSONL", "wanted"):
        (box.project / name).write_text(
            f'{{"event": "wanted", "kind": "kernel", "spec": "{RELU}"}}'
        )
        box.cli("add", "--from", name)
        assert box.commits() == {RELU: head}
        box.cli("remove", RELU)
