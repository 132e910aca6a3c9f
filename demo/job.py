"""The user's job. It knows nothing of kernel-lock."""

import json
import os
import sys
import time
from pathlib import Path

import kernels
import torch
import torch.distributed as distributed
from transformers import Qwen3Config, Qwen3ForCausalLM
from transformers.integrations import hub_kernels
from transformers.integrations.finegrained_fp8 import FP8Linear

BLOCK = 32


def tiny_fp8_qwen3() -> Qwen3ForCausalLM:
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16, "vocab_size": 256}
    config = Qwen3Config(num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2, **sizes)
    model = Qwen3ForCausalLM(config).eval()
    # On a CPU, `from_pretrained` would dequantize, so the FP8 layers are put in by hand.
    for layer in model.model.layers:
        plain = layer.mlp.down_proj
        fp8 = FP8Linear(plain.in_features, plain.out_features, block_size=(BLOCK, BLOCK))
        fp8.weight.data = plain.weight.data.to(torch.float8_e4m3fn)
        fp8.weight_scale_inv.data.fill_(1.0)
        layer.mlp.down_proj = fp8
    return model


distributed.init_process_group("gloo")
model = tiny_fp8_qwen3()
distributed.barrier()
started = time.perf_counter()

# On a Hopper GPU the first forward pass asks for deep-gemm. Here we make that call for it.
deep_gemm = hub_kernels.lazy_load_kernel("deep-gemm")
silu = kernels.LayerRepository("kernels-community/activation", layer_name="Silu", version=2)
with kernels.use_kernel_mapping({"SiLU": {"cpu": silu}}, inherit_mapping=False):
    kernels.kernelize(model, mode=kernels.Mode.INFERENCE, device="cpu")
with torch.no_grad():
    tokens = model(torch.arange(8)[None]).logits.argmax(-1)[0].tolist()

distributed.barrier()
report = {
    "seconds": time.perf_counter() - started,
    "deep_gemm": deep_gemm.MARK,
    "kernels": sorted(each.repo_info.repo_id for each in kernels.get_loaded_kernels()),
    "tokens": tokens,
}
Path(sys.argv[1], f"{os.environ['RANK']}.json").write_text(json.dumps(report))
distributed.destroy_process_group()
