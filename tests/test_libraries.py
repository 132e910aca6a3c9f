"""transformers and diffusers: serving them, and finding out what they ask for."""

import json
from pathlib import Path

import pytest

from localhub import samples
from tests import environments
from tests.support import GELU, RELU, loading, publish

DEEP_GEMM = "kernels-community/deep-gemm@v2"
FP8 = {"0.12": "kernels-community/finegrained-fp8@v2"}
FLASH = {"0.12": "main", "0.16": "v3", "0.19": "v4"}
ATTENTION = "def flash_attn_varlen_func(): pass\ndef flash_attn_func(): pass\n"


@pytest.fixture(
    params=[
        pytest.param(
            release, id=version, marks=[] if release == environments.NEWEST else pytest.mark.full
        )
        for release, version in environments.TRANSFORMERS.items()
    ]
)
def release(request, box):
    box.python = environments.with_release(request.param)
    return request.param


@pytest.fixture
def fp8(release):
    return FP8.get(release, "kernels-community/finegrained-fp8@v4")


def write_config(box, **config):
    (box.project / "model").mkdir()
    (box.project / "model" / "config.json").write_text(json.dumps(config))


def test_transformers_is_served_from_the_lock(box, hub, release, fp8):
    flash = f"kernels-community/flash-attn2@{FLASH[release]}"

    def publish_all(mark):
        publish(hub, DEEP_GEMM, mark)
        hub.publish(fp8, samples.finegrained_fp8(mark))
        for spec in (flash, RELU):
            publish(hub, spec, mark, code=ATTENTION)

    publish_all("first")
    box.cli("add", DEEP_GEMM, fp8, flash, RELU)
    publish_all("moved")
    hub.take_counts()
    code = """
        import transformers, torch
        from transformers.integrations import finegrained_fp8 as fp8, hub_kernels
        from transformers.modeling_flash_attention_utils import FLASH_ATTN_KERNEL_FALLBACK
        import kernel_lock

        print(transformers.__version__)
        print(hub_kernels.lazy_load_kernel("deep-gemm").MARK)
        load = getattr(fp8, "load_finegrained_fp8_kernel", None) or fp8._load_finegrained_fp8_kernel
        print(load().matmul.__globals__["MARK"])
        fallback = FLASH_ATTN_KERNEL_FALLBACK["flash_attention_2"]
        for name in ("paged|kernels-community/relu@v1", fallback):
            print(hub_kernels.load_and_register_attn_kernel(name).MARK)
    """
    version, *marks = box.job(code).out.split()
    assert version.startswith(f"{environments.TRANSFORMERS[release]}.") and marks == ["first"] * 4
    assert "api" not in hub.take_counts()
    assert box.job(code, HF_HUB_OFFLINE=1).out.split()[1:] == marks
    assert not hub.take_counts()


@pytest.mark.full
def test_a_first_load_inside_a_compiled_graph(box, hub):
    spec = "kernels-community/finegrained-fp8@v4"
    hub.publish(spec, samples.finegrained_fp8())
    box.cli("add", spec)
    code = """
        import torch
        from transformers.integrations.finegrained_fp8 import finegrained_fp8_linear

        compiled = torch.compile(finegrained_fp8_linear, fullgraph=True, backend="eager")
        weight = torch.ones(4, 4).to(torch.float8_e4m3fn)
        print(compiled(torch.ones(1, 4), weight, torch.ones(1, 1), [4, 4]).sum().item())
    """
    stock = box.job(code, KERNEL_LOCK="", HF_HUB_CACHE=box.folder / "stock").out
    hub.take_counts()
    assert box.job(code).out == stock == "16.0\n"
    assert "api" not in hub.take_counts()


@pytest.mark.full
def test_the_flash_attention_probe_swallows_a_refusal_that_is_still_heard(locked):
    job = locked.job(
        """
        from transformers.utils import is_flash_attn_2_available
        print(is_flash_attn_2_available(kernels_fallback_ok=True))
        """
    )
    assert job.out == "False\n"
    assert "kernel-lock add kernels-community/flash-attn2@v4" in job.err


@pytest.mark.full
def test_diffusers_gets_its_publisher_check_from_the_lock(box, hub):
    spec = "kernels-community/flash-attn3@v1"
    names = "flash_attn_func", "_flash_attn_forward", "_flash_attn_backward"
    code = "import sys\nflash_attn_interface = sys.modules[__name__]\n"
    publish(hub, spec, code=code + "".join(f"def {name}(): return MARK\n" for name in names))
    box.cli("add", spec)
    publish(hub, spec, "moved")
    hub.take_counts()
    job = box.job(
        """
        from diffusers.models import attention_dispatch as dispatch
        backend = dispatch.AttentionBackendName._FLASH_3_HUB
        dispatch._maybe_download_kernel_for_backend(backend)
        print(dispatch._HUB_KERNELS_REGISTRY[backend].kernel_fn())
        """
    )
    assert job.out == "first\n" and "api" not in hub.take_counts()


@pytest.mark.full
def test_an_fp8_model_gets_its_two_kernels_and_passes_check(box, hub, release, fp8):
    config = {"model_type": "qwen3", "quantization_config": {"quant_method": "fp8"}}
    hub.publish("Qwen/Qwen3-FP8@main", {"config.json": json.dumps(config).encode()}, "model")
    for spec in (DEEP_GEMM, fp8):
        publish(hub, spec)
    added = box.cli("add", "--model", "Qwen/Qwen3-FP8")
    assert box.commits().keys() == {DEEP_GEMM, fp8}
    assert "only used with `use_kernels=True`" in added.err
    box.cli("check", HF_HUB_OFFLINE=1)


@pytest.mark.full
@pytest.mark.parametrize(
    ("config", "specs"),
    [
        ({"model_type": "llama"}, []),
        ({"model_type": "rwkv"}, ["kernels-community/rwkv@v1"]),
        (
            {
                "model_type": "llava",
                "text_config": {"attn_implementation": f"paged|{RELU}:forward"},
            },
            [RELU],
        ),
    ],
)
def test_a_local_config_is_read(box, hub, config, specs):
    for spec in specs:
        publish(hub, spec)
    write_config(box, **config)
    box.cli("add", "--model", "model")
    assert list(box.commits()) == specs


def test_a_config_that_is_not_one_is_refused(box):
    write_config(box, name="not a model")
    assert "has no `model_type`" in box.refused("add", "--model", "model")


@pytest.mark.full
def test_all_of_transformers_with_what_was_skipped(box, hub, release, fp8):
    flash = f"kernels-community/flash-attn2@{FLASH[release]}"
    for spec in (DEEP_GEMM, fp8, flash):
        publish(hub, spec)
    added = box.cli("add", "--from", "transformers")
    assert box.commits().keys() == {DEEP_GEMM, fp8, flash}
    for name in ("rotary", "mamba-ssm", "rwkv", "vllm-flash-attn3"):
        assert f"Skipped kernels-community/{name}@" in added.err


@pytest.mark.full
def test_all_of_diffusers(box, hub):
    specs = {"kernels-community/flash-attn3@v1", "shi-labs/natten@v1"}
    for spec in specs:
        publish(hub, spec)
    added = box.cli("add", "--from", "diffusers")
    assert box.commits().keys() == specs
    assert "Skipped Isotr0py/ggml: diffusers gives no version" in added.err


@pytest.mark.full
def test_check_finds_a_library_that_asks_for_another_version(box, hub):
    for version in (1, 2):
        publish(hub, f"kernels-community/deep-gemm@v{version}")
    box.cli("add", "kernels-community/deep-gemm@v1")
    (finding,) = box.json("check", status=1)["findings"]
    assert finding["remedy"] == f"run `kernel-lock add {DEEP_GEMM}`"
    box.cli("add", DEEP_GEMM)
    box.cli("check")


@pytest.mark.parametrize(
    ("specs", "extra", "message"),
    [
        ([RELU, GELU], "", f"{GELU} is declared but not locked"),
        ([], "", f"{RELU} is locked but not declared"),
        ([RELU], f'overrides = {{ "{RELU}" = "{GELU}" }}', f"the override of {RELU} has changed"),
        ([RELU], f'overrides = {{ "{RELU}" = false }}', f"{RELU} is now declined"),
    ],
)
def test_check_finds_a_stale_lock(locked, hub, python_without_torch, specs, extra, message):
    locked.python = python_without_torch
    publish(hub, GELU)
    locked.declare(*specs, extra=extra)
    said = locked.cli("check", status=1).out
    assert message in said and "hint: run `kernel-lock lock`" in said
    assert not hub.take_counts()
    locked.cli("lock")
    assert locked.json("check", status=0)["ok"]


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
