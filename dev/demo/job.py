"""The user's job, which knows nothing of kernel-lock."""

import json
import os
import sys
import time
from pathlib import Path

import datasets
import kernels
import torch
import torch.distributed as distributed
from transformers import Qwen3Config, Qwen3ForCausalLM
from transformers.integrations import hub_kernels
from transformers.integrations.finegrained_fp8 import FP8Linear

MODEL, PROMPTS, FOLDER = sys.argv[1:]

# The demo stays on this machine. `datasets` would count the download and ask the Hub's viewer,
# both on other hosts.
datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
datasets.config.USE_PARQUET_EXPORT = False


def tiny_fp8_qwen3() -> Qwen3ForCausalLM:
    config = Qwen3Config.from_pretrained(MODEL)
    # On a CPU, `from_pretrained` would dequantize, so the FP8 layers are put in by hand.
    block_size = vars(config).pop("quantization_config")["weight_block_size"]
    model = Qwen3ForCausalLM.from_pretrained(MODEL, config=config)
    for layer in model.model.layers:
        plain = layer.mlp.down_proj
        fp8 = FP8Linear(plain.in_features, plain.out_features, block_size=block_size)
        fp8.weight.data = plain.weight.data.to(torch.float8_e4m3fn)
        fp8.weight_scale_inv.data.fill_(1.0)
        layer.mlp.down_proj = fp8
    return model


rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
distributed.init_process_group("gloo", f"file://{FOLDER}/ranks", rank=rank, world_size=ranks)
distributed.barrier()
started = time.perf_counter()
model = tiny_fp8_qwen3()
prompt = datasets.load_dataset(PROMPTS, split="test")[0]["text"]
input_ids = torch.tensor([[*prompt.encode()]]) % model.config.vocab_size

# There is no GPU here, so we tell transformers that there is an H100, and make the one call
# that its first forward pass would add there.
hub_kernels.get_device_type = lambda _: "cuda"
torch.cuda.get_device_capability = lambda device=None: (9, 0)
model.set_use_kernels(True)
deep_gemm = hub_kernels.lazy_load_kernel("deep-gemm")
with torch.no_grad():
    tokens = model(input_ids).logits.argmax(-1)[0].tolist()

distributed.barrier()
report = {
    "seconds": time.perf_counter() - started,
    "deep_gemm": deep_gemm.MARK,
    "model": model.config.mark,
    "data": prompt.split()[0],
    "kernels": sorted(each.repo_info.repo_id for each in kernels.get_loaded_kernels()),
    "tokens": tokens,
}
Path(FOLDER, f"{rank}.json").write_text(json.dumps(report))
distributed.destroy_process_group()
