"""The valid inputs that the fuzz starts from."""

import json

from kernel_lock.lock.writer import render_lock
from tests.promises.support import E19E34F, RELEASED
from tests.unit import make, make_data

LOCKS = [
    (RELEASED / "project" / "locks" / "kernels.lock").read_text(),
    (E19E34F / "project" / "kernels.lock").read_text(),
    render_lock(make.lock(make.pin("relu"), make.model(other_files="model.bin", license="mit"))),
    render_lock(make.lock(make_data.notes(), make_data.corpus("en"), make_data.metric())),
]
CONFLICTS = [
    lock.replace(line, f"<<<<<<< ours\n{line}||||||| base\n=======\n{line}>>>>>>> theirs\n")
    for lock in LOCKS
    for line in lock.splitlines(keepends=True)
    if line.startswith("commit")
]
PYPROJECTS = [
    (RELEASED / "project" / "pyproject.toml").read_text(),
    (E19E34F / "project" / "pyproject.toml").read_text(),
    (E19E34F / "project" / "shared" / "pyproject.toml").read_text(),
    """
    [tool.kernel-lock]
    models = [
        { name = "org/a@main", files = true, include = ["*.onnx"], exclude = ["[ab]*"] },
        { name = "gpt2", files = ["config.json"], kernels = false },
    ]
    unlocked-models = ["my-org/*"]
    [tool.kernels.dependencies]
    "org/relu" = 1
    """,
    """
    [tool.kernel-lock]
    datasets = [
        "https://hf.co/datasets/org/a/tree/v1",
        { name = "org/b@main", configs = ["en", "f*"], data-files = ["extra/", "./*.csv"] },
        { name = "org/b", streaming = true },
    ]
    metrics = ["accuracy", "org/score@v1"]
    unlocked-datasets = ["my-org/*"]
    unlocked-metrics = ["my-org/score"]
    """,
]
UPSTREAM_LOCKS = [
    json.dumps([entry])
    for entry in (
        {"dependency": {"repo-id": "org/relu", "version": 1}, "lock": {"commit": make.A}},
        {"dependency": {"repo-id": "org/relu", "revision": "main"}, "lock": {"commit": make.A}},
        {"repo_id": "org/relu", "sha": make.A, "variants": {make.CPU: {"hash": "sha256-00"}}},
    )
]
RECORDED = [
    json.dumps({"event": "wanted", **line})
    for line in (
        {"kind": "kernel", "spec": "org/relu@v1", "asked_by": "trl", "target": make.CUDA},
        {"kind": "model", "spec": "org/model@main", "files": ["config.json"]},
    )
]

CARD = """\
---
license: mit
configs:
- config_name: en
  default: true
  data_files:
  - split: train
    path: en/train-*
  - {split: test, path: ["en/test-[0-9].parquet", "./extra/**"]}
- config_name: 2024
  data_dir: fr/
- {config_name: de, data_files: &files [a.csv, b.csv]}
dataset_info: {config_name: !!str en, files: *files}
---
# Notes
"""

PYTHON = """\
import os, kernels as k
from kernels import get_kernel, LayerRepository
from huggingface_hub import snapshot_download
from .names import RELU
ORG, NAMES = "kernels-community", {"a": ["relu", "gelu"]}
class Model:
    _compatible_flash_implementations = ["kernels-community/flash-attn3"]
    def load(self, version=2):
        if os.environ.get("X") and torch.cuda.is_available():
            return get_kernel(f"{ORG}/{NAMES['a'][0]}", version=int(os.environ.get("V", "2")))
        for name in NAMES["a"]:
            k.has_kernel(ORG + "/" + name, revision="v%d" % 1)
layer = LayerRepository(repo_id="{}/layers".format(ORG), layer_name="Norm", version=1)
model.set_attention_backend("_flash_3_hub")
setattr(config, "_attn_implementation", "kernels-community/flash-attn2@v1" if c else "eager")
snapshot_download("kernels-community/relu", allow_patterns=["build/*"])
"""
NOTEBOOK = json.dumps(
    {
        "cells": [
            {"cell_type": "markdown", "source": "# Title"},
            {"cell_type": "code", "source": ["%pip install kernels==0.12\n", "!ls\n"]},
            {"cell_type": "code", "source": PYTHON.splitlines(keepends=True)[:5]},
        ],
        "nbformat": 4,
    }
)
SHELL = """\
RUN pip install 'kernels>=0.11,<0.13' && hf download kernels-community/relu --include 'build/*'
git clone https://huggingface.co/kernels-community/relu  # comment
python -c "import kernels; kernels.get_kernel('org/relu')"
"""

CONFIG = {
    "model_type": "qwen3",
    "num_hidden_layers": 2,
    "auto_map": {"AutoModel": "org/code--modeling.Model"},
    "text_config": {"model_type": "llama", "hidden_act": "silu", "layer_types": ["full"]},
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}
CARRIED_FILES = {
    "config.json": CONFIG,
    "adapter_config.json": {"base_model_name_or_path": "./base", "revision": "main"},
    "modules.json": [{"path": "base", "type": "sentence_transformers.models.Transformer"}],
    "model_index.json": {"_class_name": "FluxPipeline", "base": ["transformers", "T5"]},
    "modular_model_index.json": {"base": [None, None, {"repo": "./base", "subfolder": "a"}]},
}
GGUF = b"GGUF\3\0\0\0general.architecture\x08\0\0\0\5\0\0\0\0\0\0\0llama"
