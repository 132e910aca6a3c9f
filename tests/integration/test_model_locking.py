"""`add --files`, and what `lock`, `update`, `remove` and the policy do with a model's files."""

import json
import re
import shlex
from datetime import datetime, timedelta, timezone

import pytest

from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.spec import Kind, Spec
from tests.support import RELU, Box, publish

MODEL, BASE, CODE = "acme/model", "acme/base", "acme/code"
DEFAULT = {"config.json", "model.safetensors", "tokenizer.json"}


@pytest.fixture
def box(tmp_path, hub, python_without_torch):
    return Box(tmp_path / "box", hub.url, python_without_torch)


def upload(hub, name=MODEL, mark="first", *, days=30, licence="mit", config=None, **files):
    """Commit a small model to `main`, this many days ago. A file of `None` is left out."""
    contents = {
        "README.md": f"---\nlicense: {licence}\n---\n".encode(),
        "config.json": json.dumps({"model_type": "gpt2", **(config or {})}).encode(),
        "tokenizer.json": b"{}",
        "model.safetensors": mark.encode(),
        "pytorch_model.bin": mark.encode() * 2,
        "onnx/model.onnx": mark.encode() * 3,
        **files,
    }
    date = datetime.now(timezone.utc) - timedelta(days=days)
    kept = {path: content for path, content in contents.items() if content is not None}
    return hub.repo(name, "model").commit("main", kept, "Upload", date)


def upload_adapter(hub, base=BASE):
    adapter = json.dumps({"base_model_name_or_path": base, "peft_type": "LORA"}).encode()
    files = {"adapter_config.json": adapter, "adapter_model.safetensors": b"lora"}
    return hub.publish(f"{MODEL}@main", files, "model")


def models(box):
    return read_lock(box.lock).models


def pin(box, name=MODEL):
    return models(box)[Spec.of_model(name)]


def commits(box):
    return {spec.repo: each.commit for spec, each in models(box).items()}


def weights_and_json(box, name=MODEL):
    return pin(box, name).files.keys() - {"README.md"}


def codes(box, status):
    findings = box.json("check", status=status)["findings"]
    return {each["code"] for each in findings if each["severity"] == "problem"}


def follow(box, text, **variables):
    """Run the last command that the text offers."""
    return box.cli(*shlex.split(re.findall(r"`kernel-lock ([^`]+)`", text)[-1]), **variables)


@pytest.fixture
def pinned(box, hub):
    """A project that has locked the model's files, whose `main` has since moved."""
    box.first = upload(hub)
    box.cli("add", "--model", MODEL, "--files", "--no-use-kernels")
    box.second = upload(hub, mark="second", days=20)
    hub.take_counts()
    return box


def test_add_pins_one_format_and_downloads_no_weights(box, hub):
    commit = upload(hub)
    box.cli("add", "--model", MODEL, "--files")
    assert f'{{ name = "{MODEL}", files = true }}' in box.pyproject.read_text()
    assert (pin(box).commit, pin(box).license, weights_and_json(box)) == (commit, "mit", DEFAULT)
    assert {"pytorch_model.bin", "onnx/model.onnx"} <= pin(box).other_files.keys()
    assert not any(request.path.endswith(".safetensors") for request in hub.requests)
    assert read_lock(box.lock).version == 2 and not codes(box, 0)


def test_a_model_whose_kernels_were_not_looked_for_is_not_said_to_have_none(box, hub):
    upload(hub, **{"config.json": b"{}"})
    said = box.cli("add", "--model", MODEL, "--files").err
    assert "no kernels were looked for" in said and "asks for no kernel" not in said


def test_only_update_moves_it_and_lock_needs_no_request(pinned, hub):
    assert "Nothing to change" in pinned.cli("lock").err and not hub.take_counts()
    pinned.cli("add", "--model", MODEL, "--files")
    assert commits(pinned) == {MODEL: pinned.first} and pinned.pyproject.read_text().count("{") == 1
    pinned.cli("update")
    assert commits(pinned) == {MODEL: pinned.second}
    assert "Nothing to change" in pinned.cli("update").err


@pytest.mark.full
def test_update_by_name_and_to_a_precise_commit(pinned, hub):
    publish(hub, variants=["sdk"])
    pinned.cli("add", RELU)
    kernels = pinned.commits()
    publish(hub, mark="moved", variants=["sdk"])
    pinned.cli("update", "model")
    assert (commits(pinned), pinned.commits()) == ({MODEL: pinned.second}, kernels)
    assert "warning" not in pinned.cli("update", MODEL, "--precise", pinned.first[:8]).err
    pinned.cli("update", "relu")
    assert commits(pinned) == {MODEL: pinned.first}
    assert "did you mean `model`?" in pinned.refused("update", "modell")


def test_a_file_is_included_and_excluded_offline_and_the_entry_keeps_its_options(pinned, hub):
    def add(*options):
        pinned.cli("add", "--model", MODEL, "--files", *options, HF_HUB_OFFLINE=1)
        return weights_and_json(pinned)

    assert add("--include", "onnx/") == DEFAULT | {"onnx/model.onnx"}
    entry = f'{{ name = "{MODEL}", use-kernels = false, files = true, include = ["onnx/"] }}'
    assert pinned.pyproject.read_text() == f"[tool.kernel-lock]\nmodels = [\n    {entry},\n]\n"
    assert add("--exclude", "onnx/", "--exclude", "tok*") == DEFAULT - {"tokenizer.json"}
    assert add("--include", "tokenizer.json") == DEFAULT
    assert commits(pinned) == {MODEL: pinned.first} and not hub.take_counts()


def test_an_edit_by_hand_is_stale_until_lock_which_needs_no_hub(pinned):
    edited = pinned.pyproject.read_text().replace("true", 'true, include = ["*.bin"]')
    pinned.pyproject.write_text(f'{edited}unlocked-models = ["mine/*"]\n')
    assert codes(pinned, 1) == {"stale-lock"}
    pinned.cli("lock", HF_HUB_OFFLINE=1)
    assert "pytorch_model.bin" in pin(pinned).files and not codes(pinned, 0)
    assert read_lock(pinned.lock).unlocked == {Kind.MODEL: ("mine/*",)}


def test_a_commit_as_the_ref_holds_it(pinned):
    held = f"{MODEL}@{pinned.first}"
    pinned.declare(extra=f'models = [{{ name = "{held}", files = true, kernels = false }}]')
    pinned.cli("lock", HF_HUB_OFFLINE=1)
    pinned.cli("update")
    assert commits(pinned) == {MODEL: pinned.first}
    assert "names its commit itself" in pinned.refused("update", MODEL, "--precise", pinned.second)


def test_to_remove_the_last_model_gives_a_lock_of_version_1(pinned):
    follow(pinned, pinned.refused("remove", MODEL), HF_HUB_OFFLINE=1)
    assert "lock-version = 1\n" in pinned.lock.read_text() and not models(pinned)


def test_a_declared_model_that_would_be_refused_is_named_and_the_hint_works(pinned, hub):
    base = upload(hub, BASE)
    pinned.cli("add", "--model", BASE, "--files")
    text = pinned.pyproject.read_text().replace(f'{{ name = "{BASE}", files = true }}', f'"{BASE}"')
    pinned.pyproject.write_text(text)
    said = pinned.cli("lock").err
    assert f"a job will be refused {BASE}" in said
    assert "refused" not in follow(pinned, said).err
    assert commits(pinned) == {MODEL: pinned.first, BASE: base}


@pytest.mark.full
def test_an_adapter_brings_its_base_and_the_base_its_code(box, hub):
    upload(hub, CODE, **{"own.py": b""})
    first = upload(hub, BASE, config={"auto_map": {"AutoModel": f"{CODE}--own.Model"}})
    upload_adapter(hub)
    box.cli("add", "--model", MODEL, "--files")
    assert weights_and_json(box, BASE) == DEFAULT and pin(box, CODE).files.keys() == {"own.py"}
    assert pin(box, BASE).required_by == (Spec.of_model(MODEL),) and not codes(box, 0)

    box.cli("add", "--model", CODE, "--files", "--include", "README.md", HF_HUB_OFFLINE=1)
    assert pin(box, CODE).files.keys() == {"own.py", "README.md"} and not codes(box, 0)
    second = upload(hub, BASE, "second")
    box.cli("update", MODEL)
    assert pin(box, BASE).commit == first
    box.cli("update", BASE)
    assert pin(box, BASE).commit == second and pin(box, CODE).files.keys() == {"README.md"}
    box.cli("remove", "--model", MODEL, "--model", CODE)
    assert not models(box)


def test_a_base_that_is_declared_at_a_commit_answers_for_its_adapter(box, hub):
    first, _ = upload(hub, BASE), upload(hub, BASE, "second")
    upload_adapter(hub)
    box.cli("add", "--model", MODEL, "--model", f"{BASE}@{first}", "--files")
    assert read_lock(box.lock).model_for(BASE).commit == first and len(models(box)) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model", f"{MODEL}@nope", "--files"], "nope"),
        (["--model", f"{MODEL}@nope"], "nope"),
        (["--model", "./local", "--files"], "has no files to lock"),
    ],
)
def test_a_wrong_name_changes_nothing_and_gets_no_hint_to_update(box, hub, arguments, cause):
    upload(hub)
    error, hint = box.refused("add", *arguments).splitlines()
    assert cause in error and "update" not in hint and not box.files()


def test_a_glob_that_matches_nothing_is_pointed_out(pinned):
    said = pinned.cli("add", "--model", MODEL, "--files", "--include", "tokeniser.json").err
    assert "did you mean `tokenizer.json`?" in said


def test_deny_keeps_the_pin_or_takes_it_back(pinned):
    declared = pinned.pyproject.read_text()
    pinned.pyproject.write_text(f'{declared}deny = ["{MODEL}@{pinned.second[:7]}"]\n')
    assert "is in `deny`" in pinned.cli("update").err
    assert commits(pinned) == {MODEL: pinned.first}

    pinned.pyproject.write_text(declared)
    pinned.cli("update")
    pinned.pyproject.write_text(f'{declared}deny = ["{MODEL}@{pinned.second[:7]}"]\n')
    assert codes(pinned, 1) == {"denied"}
    follow(pinned, pinned.refused("lock"))
    assert commits(pinned) == {MODEL: pinned.first}


def test_a_new_licence_or_a_strangers_base_keeps_the_pin(pinned, hub):
    rules = 'allow-licenses = ["MIT", "NOASSERTION"]\nallow-publishers = ["acme"]\n'
    pinned.pyproject.write_text(pinned.pyproject.read_text() + rules)
    upload(hub, licence="cc-by-nc-4.0")
    assert "is under cc-by-nc-4.0" in pinned.cli("update").err
    upload(hub, "stranger/base")
    upload_adapter(hub, "stranger/base")
    assert "comes from stranger" in pinned.cli("update").err
    assert commits(pinned) == {MODEL: pinned.first}
    pinned.lock.unlink()
    assert "needs stranger/base@main" in pinned.refused("lock")


def test_age_takes_the_newest_commit_that_is_old_enough_and_has_all_its_weights(box, hub):
    nothing = dict.fromkeys(["model.safetensors", "pytorch_model.bin", "onnx/model.onnx"])
    old_enough = upload(hub, days=40)
    upload(hub, days=30, **nothing)
    upload(hub, days=20, **nothing, **{"model-00001-of-00002.safetensors": b"half"})
    head = upload(hub, mark="new", days=1)
    box.declare(extra='exclude-newer = "7 days"')
    assert f"rather than {head[:7]}" in box.cli("add", "--model", MODEL, "--files").err
    assert "is too new" in box.cli("update").err
    assert "is too new" in box.refused("update", MODEL, "--precise", head)
    assert commits(box) == {MODEL: old_enough}


def test_update_to_takes_a_model_back_offline_with_todays_choice_of_files(pinned, hub):
    good = pinned.folder / "good.lock"
    good.write_text(pinned.lock.read_text())
    pinned.cli("update")
    pinned.cli("add", "--model", MODEL, "--files", "--include", "onnx/")
    hub.take_counts()
    pinned.cli("update", "model", "--to", good, "--deny")
    assert not hub.take_counts() and not codes(pinned, 0)
    assert pin(pinned).commit == pinned.first and "onnx/model.onnx" in pin(pinned).files
    assert f'"{MODEL}@{pinned.second}"' in pinned.pyproject.read_text()


def wanted(kind, spec, **facts):
    return json.dumps({"event": "wanted", "kind": kind, "spec": spec, **facts})


@pytest.mark.full
def test_add_locks_what_an_offline_job_wanted(pinned, hub):
    relu, base = publish(hub, variants=["sdk"]), upload(hub, BASE)
    lines = [
        json.dumps({"event": "load", "spec": "acme/other@v1"}),
        *[wanted("kernel", RELU, asked_by=None)] * 2,
        wanted("kernel", "kernels-community/relu@v9", asked_by=None),
        wanted("model", f"{BASE}@main", files=["config.json", "probe.json"]),
        wanted("model", f"{MODEL}@main", files=["onnx/model.onnx"]),
        '{"event": "wan',
    ]
    (pinned.project / "job.jsonl").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert "job.jsonl:7 is not JSON" in pinned.cli("add", "--from", "job.jsonl").err
    assert pinned.commits() == {RELU: relu} and commits(pinned) == {BASE: base, MODEL: pinned.first}
    assert read_lock(pinned.lock).absent == {Spec.parse("kernels-community/relu@v9")}
    assert weights_and_json(pinned, BASE) == DEFAULT and "onnx/model.onnx" in pin(pinned).files
    assert "probe.json" not in pinned.pyproject.read_text() and not codes(pinned, 0)
    assert "Nothing to change" in pinned.cli("add", "--from", "job.jsonl").err

    (pinned.project / "job.jsonl").write_text(wanted("kernel", "acme/gone@v1"))
    assert "delete its lines" in pinned.refused("add", "--from", "job.jsonl")
    (pinned.project / "job.jsonl").write_text(lines[0])
    assert "no request of a recorded job" in pinned.refused("add", "--from", "job.jsonl")


def test_the_hint_for_a_ref_that_a_model_lacks_works(box, hub):
    upload(hub)
    for files in ([], ["--files"]):
        said = box.refused("add", "--model", f"{MODEL}@nope", *files)
        assert said.endswith(f"`{MODEL}@main`")
    box.cli("add", "--model", f"{MODEL}@main", "--files", "--no-use-kernels")
    assert MODEL in box.lock.read_text()
