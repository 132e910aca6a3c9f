"""TRL's own script and lm-eval run unchanged from a bundle, and give stock's results."""

import json
from importlib.metadata import distribution

import pytest

from dev.localhub import data, models
from dev.localhub.layers import layer_kernels
from tests.loopback import only_loopback  # noqa: F401

pytestmark = pytest.mark.full

MODEL, TEXTS = "acme/tiny", "acme/texts"
SFT = distribution("trl").locate_file("trl/scripts/sft.py")
MMLU = distribution("lm_eval").locate_file("lm_eval/tasks/mmlu/default")
SUBJECTS = sorted(path.stem.removeprefix("mmlu_") for path in MMLU.glob("mmlu_*.yaml"))
TRAIN = f"""
    {SFT} --model_name_or_path {MODEL} --dataset_name {TEXTS} --output_dir trained --use_cpu
    --max_steps 4 --per_device_train_batch_size 1 --learning_rate 0.1 --logging_steps 1
""".split()
EVALUATE = f"""
    -m lm_eval --model_args pretrained={MODEL},max_length=2048 --tasks mmlu,humaneval --device cpu
    --gen_kwargs max_gen_toks=2 --confirm_run_unsafe_code --output_path scores
""".split()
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


def test_a_fine_tune_and_an_evaluation_need_only_the_bundle(box, hub):
    publish(hub, 1)
    for spec, files in layer_kernels().items():
        hub.publish(spec, files)
    box.prelude(LET_GLOO_FINISH)
    box.spawn("run", "--record", "--files", "--", *box.torchrun_command(2, *TRAIN)).finish()
    box.cli("add", "--dataset", "cais/mmlu", "--config", "*")
    box.cli("add", "--dataset", "openai/openai_humaneval", "--metric", "code_eval")
    stock, node = box.elsewhere("stock"), box.elsewhere("node")
    for each in (stock, node):
        each.prelude(LET_GLOO_FINISH)
    stock.torchrun(2, *TRAIN).finish()
    stock.start(stock.python, *EVALUATE).finish()
    losses, scores = results(stock)
    assert len({*losses}) == 4 and {"humaneval", *(f"mmlu_{s}" for s in SUBJECTS)} <= scores.keys()
    assert len(SUBJECTS) == 57

    publish(hub, 2)
    box.cli("bundle", box.folder / "job.tar")
    hub.stop()
    node.cli("sync", "--from", box.folder / "job.tar")
    for job in (node.torchrun_command(2, *TRAIN), [node.python, *EVALUATE]):
        node.spawn("run", "--", *job, HF_HUB_OFFLINE=1).finish()
    assert results(node) == (losses, scores)
