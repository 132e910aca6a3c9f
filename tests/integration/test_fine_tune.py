"""The guide to fine-tuning: TRL and lm-eval run unchanged from a bundle, with stock's results."""

import json
import os
import shutil
import sysconfig
from importlib.metadata import distribution

import pytest

from dev.localhub import data, models
from dev.localhub.layers import layer_kernels
from tests.loopback import only_loopback  # noqa: F401
from tests.pages import shell_blocks

pytestmark = pytest.mark.full

TRAIN, EVALUATE, RECORD, ADD, TARGET, PACK, RUN = shell_blocks("docs/guides/fine-tune.md")
MODEL, TEXTS = "Qwen/Qwen3-0.6B", "trl-lib/Capybara"
MMLU = distribution("lm_eval").locate_file("lm_eval/tasks/mmlu/default")
SUBJECTS = sorted(path.stem.removeprefix("mmlu_") for path in MMLU.glob("mmlu_*.yaml"))
# What the guide's scripts need besides, for a tiny model on a CPU.
SCRIPTS = {
    "train.sh": TRAIN.replace(
        '"$@"',
        "--use_cpu --max_steps 4 --per_device_train_batch_size 1 --learning_rate 0.1 "
        '--logging_steps 1 "$@"',
    ),
    "evaluate.sh": EVALUATE.replace(
        '"$@"', "--model_args max_length=2048 --device cpu --gen_kwargs max_gen_toks=2"
    ),
}
# It has the interface of the real metric, which lm-eval loads as it imports HumanEval.
CODE_EVAL = """
import datasets
import evaluate


class CodeEval(evaluate.Metric):
    def _info(self):
        text = datasets.Value("string")
        features = datasets.Features({"predictions": datasets.Sequence(text), "references": text})
        return evaluate.MetricInfo("", "", features=features)

    def _compute(self, predictions, references, k):
        return {"pass@1": len(references[0]) / SCALE}, {}
"""
# With or without the lock, a rank deadlocks in torch if it frees its model while a thread of gloo
# still waits for the GIL.
LET_GLOO_FINISH = """
import os, time
if "RANK" in os.environ:
    import torch.distributed as dist
    destroy = dist.destroy_process_group
    dist.destroy_process_group = lambda *group: (time.sleep(1), destroy(*group))
"""


def publish(hub, version):
    words = ["hello", "world", "one", "two", "three"]
    texts = [{"text": " ".join(words[(n + version) % 4 :] * 2)} for n in range(8)]
    problem = {"prompt": "hello", "test": "x" * version, "entry_point": "f"}
    script = CODE_EVAL.replace("SCALE", str(100 * version)).encode()
    hub.publish(f"{MODEL}@main", models.causal_lm(version), "model")
    hub.publish(f"{TEXTS}@main", data.pushed({"default": {"train": texts}}), "dataset")
    hub.publish("cais/mmlu@main", data.exam(SUBJECTS, "hello" * version), "dataset")
    problems = data.pushed({"openai_humaneval": {"test": [problem]}})
    hub.publish("openai/openai_humaneval@main", problems, "dataset")
    hub.publish("evaluate-metric/code_eval@main", {"code_eval.py": script}, "space")


def results(box):
    state = json.loads((box.project / "trained/checkpoint-4/trainer_state.json").read_text())
    (scores,) = box.project.glob("scores/**/results_*.json")
    return [step["loss"] for step in state["log_history"]], json.loads(scores.read_text())[
        "results"
    ]


def follow(box, commands, **variables):
    path = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    for name, text in SCRIPTS.items():
        (box.project / name).write_text(text)
    return box.start("sh", "-ec", commands, PATH=path, **variables).finish()


def test_a_fine_tune_and_an_evaluation_need_only_the_bundle(box, hub):
    publish(hub, 1)
    for spec, files in layer_kernels().items():
        hub.publish(spec, files)
    box.prelude(LET_GLOO_FINISH)
    follow(box, RECORD + ADD)
    stock, node = box.elsewhere("stock"), box.elsewhere("node")
    for each in (stock, node):
        each.prelude(LET_GLOO_FINISH)
    follow(stock, "sh train.sh; sh evaluate.sh")
    losses, scores = results(stock)
    assert len({*losses}) == 4 and {"humaneval", *(f"mmlu_{s}" for s in SUBJECTS)} <= scores.keys()
    assert len(SUBJECTS) == 57

    publish(hub, 2)
    follow(box, PACK, TARGET=follow(node, TARGET).out.strip())
    hub.stop()
    shutil.copy(box.project / "job.tar", node.project)
    assert "kernel-lock:" not in follow(node, RUN).err
    assert results(node) == (losses, scores)
