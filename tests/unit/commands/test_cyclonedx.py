import json
import sys
from dataclasses import replace

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from kernel_lock import limits
from kernel_lock.commands.exporting import export_sbom, export_warnings, write_sbom
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.pins import FileChoice
from kernel_lock.lock.reader import read_lock
from tests.promises.support import RELEASED
from tests.unit import make_data
from tests.unit.make import A, B, build, lock, model, pin, refusal, specs


def sbom(pins):
    text = export_sbom(pins, "kernels.lock")
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    assert text == export_sbom(pins, "kernels.lock")
    return json.loads(text)


def test_commits_sources_hashes_and_dependencies():
    facts = {"license": "MIT", "code_url": "git@host.invalid:a/b.git", "code_commit": B}
    relu = pin("relu", build(depends="base gone", **facts))
    found = sbom(lock(relu, pin("base", required_by="relu", repo_type="model"), declined="gone"))
    base, relu = found["components"]
    assert base["purl"] == f"pkg:huggingface/org/base@{A}"
    assert relu["purl"].startswith(f"pkg:huggingface/org/relu@{A}?repository_url=")
    assert {"type": "vcs", "url": "https://host.invalid/a/b"} in relu["externalReferences"]
    (sdk,) = relu["components"]
    assert sdk["pedigree"] == {"commits": [{"uid": B}]}
    assert [each["hashes"] for each in sdk["components"]] == [
        [{"alg": "SHA-256", "content": "0" * 64}]
    ]
    edges = {
        each["ref"]: each["dependsOn"] for each in found["dependencies"] if "dependsOn" in each
    }
    assert edges == {"lock": ["org/relu@v1"], "org/relu@v1": ["org/base@v1"]}
    assert "timestamp" not in found["metadata"]


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        (["apache-2.0", "Apache-2.0", ""], [{"license": {"id": "Apache-2.0"}}]),
        (["MIT or Zlib"], [{"expression": "MIT OR Zlib"}]),
        (["MIT OR Zlib", "ISC"], [{"expression": "ISC AND (MIT OR Zlib)"}]),
        (["MIT", "other"], [{"license": {"id": "MIT"}}, {"license": {"name": "other"}}]),
        (["MIT OR Zlib", "x"], [{"license": {"name": "MIT OR Zlib"}}, {"license": {"name": "x"}}]),
        ([""], None),
    ],
)
def test_the_licences_of_a_kernels_builds(stated, expected):
    builds = [build(f"b{number}", license=text) for number, text in enumerate(stated)]
    assert sbom(lock(pin("relu", *builds)))["components"][0].get("licenses") == expected


def test_a_released_lock_and_an_empty_one():
    found = sbom(read_lock(RELEASED / "project" / "locks" / "kernels.lock"))
    assert len(found["components"]) == 6
    assert found["serialNumber"] != sbom(lock())["serialNumber"]


def test_only_an_sbom_is_replaced(tmp_path):
    path, text = tmp_path / "file", export_sbom(lock(), "kernels.lock")
    for _ in range(2):
        write_sbom(path, text)
    path.write_text("lock-version = 1")
    assert "stays as it is" in refusal(write_sbom, path, text)[0]
    assert path.read_text() == "lock-version = 1"


def test_without_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "kernel_lock.commands.cyclonedx", raising=False)
    monkeypatch.setitem(sys.modules, "cyclonedx.model", None)
    assert refusal(export_sbom, lock(), "x")[1] == "install kernel-lock with its `cyclonedx` extra"


def test_a_model_with_its_base_its_licence_and_every_locked_file():
    weights = Blob("sha256", "1" * 64, 9)
    base = model("gpt2", license="mit", required_by=specs("adapter@main"))
    base = replace(base, files={**base.files, "model.safetensors": weights})
    adapter = model("org/adapter", other_files="README.md", depends={base.spec: FileChoice()})
    found = sbom(lock(adapter, base, pin("adapter@main", repo_type="model")))
    models = {c["purl"]: c for c in found["components"] if c["type"] == "machine-learning-model"}
    base, adapter = (models[f"pkg:huggingface/{name}@{A}"] for name in ("gpt2", "org/adapter"))
    assert base["licenses"] == [{"license": {"id": "MIT"}}]
    assert {each["name"]: each.get("hashes") for each in base["components"]} == {
        "gpt2/config.json": None,
        "gpt2/model.safetensors": [{"alg": "SHA-256", "content": "1" * 64}],
    }
    assert [each["name"] for each in adapter["components"]] == ["org/adapter/config.json"]
    assert {e["ref"]: e["dependsOn"] for e in found["dependencies"] if "dependsOn" in e} == {
        "lock": ["model:org/adapter@main", "org/adapter@main"],
        "model:org/adapter@main": ["model:gpt2@main"],
    }


def test_a_build_of_kernels_community_has_its_publishers_source():
    (relu,) = sbom(lock(pin("kernels-community/relu")))["components"]
    source = {"type": "vcs", "url": "https://github.com/huggingface/kernels-community"}
    assert source in relu["externalReferences"]


def test_the_json_lock_says_that_it_leaves_models_out():
    (warning,) = export_warnings(lock(pin("relu"), model()), (0, 19))
    assert warning.endswith("leaves out org/model@main")


@pytest.mark.full
def test_as_many_kernels_as_a_lock_can_hold():
    pins = [pin(f"k{number}") for number in range(limits.KERNELS_PER_LOCK)]
    graph = json.loads(export_sbom(lock(*pins), "kernels.lock"))["dependencies"]
    (root,) = (each for each in graph if each["ref"] == "lock")
    assert sorted(root["dependsOn"]) == sorted(str(each.spec) for each in pins)
    assert len(graph) == len(pins) + 1


def test_a_data_set_and_a_metric_are_told_from_a_model_of_the_same_name():
    pins = lock(model("org/notes"), make_data.notes(), make_data.metric())
    found = sbom(pins)
    by_type = {each["type"]: each for each in found["components"]}
    data, metric = by_type["data"], by_type["library"]
    assert by_type["machine-learning-model"]["purl"] == f"pkg:huggingface/org/notes@{A}"
    assert data["purl"].startswith(f"pkg:huggingface/org/notes@{A}?repository_url=")
    assert data["externalReferences"][0]["url"].endswith(f"/datasets/org/notes/tree/{A}")
    assert metric["externalReferences"][0]["url"].endswith(f"/spaces/org/score/tree/{A}")
    assert {each["name"]: each["value"] for each in data["properties"]} == {
        "kernel-lock:spec": "org/notes@main",
        "kernel-lock:config": "en",
        "kernel-lock:streamed-config": "fr",
        "kernel-lock:streamed": "fr/train-*",
    }
    assert "org/notes/en/train-0.parquet" in {each["name"] for each in data["components"]}
    assert make_data.ELSEWHERE in {each["value"] for each in metric["properties"]}
    (root,) = (each for each in found["dependencies"] if each["ref"] == "lock")
    assert len(root["dependsOn"]) == 3
    assert [*export_warnings(pins, (0, 12))][1:] == [
        "the exported lock has no place for data sets, so it leaves out org/notes@main",
        "the exported lock has no place for metrics, so it leaves out org/score@main",
    ]
