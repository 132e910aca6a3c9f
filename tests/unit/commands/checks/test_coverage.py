import json
from dataclasses import replace

import pytest

from kernel_lock.commands.checks.coverage import (
    coverage_findings,
    uncached_findings,
    unlocked_models,
)
from kernel_lock.lock.askers import Asker
from kernel_lock.lock.pins import DatasetPin
from kernel_lock.lock.spec import Kind, Spec
from tests.unit.commands.checks.support import codes
from tests.unit.make import A, declarations, lock, model, pin

KERNELS_ONLY = lock(pin("relu"))


def put(cache, name, files):
    """Lay out a model as `huggingface_hub` caches it."""
    repo = cache / f"models--{name.replace('/', '--')}"
    for path, content in {
        "refs/main": A,
        **{f"snapshots/{A}/{p}": c for p, c in files.items()},
    }.items():
        (repo / path).parent.mkdir(parents=True, exist_ok=True)
        (repo / path).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def read_for(tmp_path):
    def read_for(name, locked=KERNELS_ONLY):
        return unlocked_models(declarations(settings=f"models = ['{name}']"), locked, tmp_path)

    return read_for


def test_an_adapter_leads_to_its_base_and_that_to_its_code(cache, read_for):
    def uncached():
        findings = uncached_findings(KERNELS_ONLY, read_for("org/adapter"))
        return [each.message.partition(", is not in the cache")[0] for each in findings]

    assert uncached() == ["org/adapter, a declared model"]
    adapter = {"base_model_name_or_path": "gpt2"}
    put(cache, "org/adapter", {"adapter_config.json": adapter, "adapter_model.safetensors": ""})
    assert uncached() == ["gpt2, the base of org/adapter"]
    put(cache, "gpt2", {"config.json": {"auto_map": {"AutoModel": "org/code--net.Net"}}})
    assert uncached() == ["gpt2, the base of org/adapter", "org/code, the remote code of gpt2"]
    put(cache, "gpt2", {"model.safetensors": ""})
    put(cache, "org/code", {"net.py": ""})
    assert uncached() == []
    (finding,) = coverage_findings(KERNELS_ONLY, read_for("org/adapter"))
    assert finding.remedy.endswith("`kernel-lock add --model org/adapter --files`")


def test_a_local_adapter_needs_its_base_and_a_circle_ends(cache, tmp_path, read_for):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/adapter_config.json").write_text('{"base_model_name_or_path": "org/base"}')
    put(cache, "org/base", {"adapter_config.json": {"base_model_name_or_path": "org/base"}})
    put(cache, "org/base", {"config.json": "{ not JSON"})
    assert [each.name for each in read_for("./out")] == ["org/base"]
    assert read_for("./out", lock(model("org/base"))) == read_for("./absent") == []


def test_a_lock_without_its_project_names_its_models(tmp_path):
    askers = (Asker("model", "org/base@v2"), Asker("model", "checkpoint#0123abcd"))
    (found,) = unlocked_models(None, replace(KERNELS_ONLY, askers=askers), tmp_path)
    (finding,) = uncached_findings(KERNELS_ONLY, [found])
    assert finding.remedy == "run `hf download org/base --revision v2`"


@pytest.mark.parametrize(
    ("locked", "expected"),
    [
        (KERNELS_ONLY, [("note", "model-not-locked")]),
        (lock(model("org/other")), [("problem", "model-not-locked")]),
        (
            replace(lock(model("a/b")), unlocked={Kind.MODEL: ("org/*",)}),
            [("note", "model-not-locked")],
        ),
        (lock(model("org/base")), []),
        (
            lock(DatasetPin(spec=Spec.of(Kind.DATASET, "org/base"), commit=A, files={})),
            [("note", "model-not-locked")],
        ),
        (lock(), [("note", "empty-lock"), ("note", "model-not-locked")]),
    ],
)
def test_a_model_without_files_is_a_problem_only_if_the_job_is_refused(read_for, locked, expected):
    assert codes(coverage_findings(locked, read_for("org/base", locked))) == expected
