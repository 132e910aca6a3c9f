"""transformers and diffusers: serving them, and finding out what they ask for."""

import json

import pytest

from dev.localhub import samples
from tests import environments
from tests.support import CUDA, GELU, RELU, ROCM, publish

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
    rotary = "kernels-community/rotary@v2"
    for spec in (DEEP_GEMM, fp8, rotary):
        publish(hub, spec)
    box.cli("add", "--model", "Qwen/Qwen3-FP8")
    by_default = {rotary} if release == environments.NEWEST else set()
    assert box.commits().keys() == {DEEP_GEMM, fp8, *by_default}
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
    box.cli("add", "--model", "model", "--no-use-kernels")
    assert list(box.commits()) == specs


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
def test_all_of_transformers_has_its_gguf_kernels_and_no_gap_for_other_hardware(box, hub):
    others = ["ggml-org/ggml-attn@v1", "ggml-org/ggml-norm@v1", "transformers-community/topk@v1"]
    for spec in others:
        publish(hub, spec, variants=["torch-metal"])
    publish(hub, aiter := "kernels-community/aiter-flash-attn@v2", variants=[ROCM])
    box.cli("add", "--from", "transformers")
    assert box.commits().keys() == {aiter, *others}
    box.cli("sync", "--strict", "--target", CUDA)


@pytest.mark.full
def test_all_of_diffusers(box, hub):
    specs = {"kernels-community/flash-attn3@v1", "shi-labs/natten@v1"}
    for spec in specs:
        publish(hub, spec)
    added = box.cli("add", "--from", "diffusers")
    assert box.commits().keys() == specs
    assert (
        "Skipped diffusers/quantizers/gguf/utils.py:50: the version of Isotr0py/ggml" in added.err
    )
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
