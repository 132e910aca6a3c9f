import pytest

from kernel_lock.errors import KernelLockError, UnavailableError
from kernel_lock.lock.pins import FileChoice
from kernel_lock.lock.spec import Spec
from kernel_lock.remote.hub import Repo
from kernel_lock.resolve.model_pins import further_models, pin_model

SPEC = Spec.of_model("org/model")
DEFAULT, CODE = FileChoice(), FileChoice(include=("*.py",), subfolders=())


def leads_to(models, files):
    models.publish("org/model", files)
    further = further_models(models, pin_model(models, SPEC, [DEFAULT]))
    return {str(spec): choice for spec, choice in further.items()}


def test_a_pin_lists_every_safe_file_and_downloads_none(models):
    first = models.publish(
        "org/model", {"model.safetensors": b"1", "tf_model.h5": b"", "../x": b""}
    )
    models.publish("org/model", {"model.safetensors": b"2"})
    pin = pin_model(models, SPEC, [DEFAULT], models.facts(Repo("model", SPEC.repo), first))
    assert (pin.commit, pin.license) == (first, "mit")
    assert ([*pin.files], [*pin.other_files]) == (["model.safetensors"], ["tf_model.h5"])
    assert further_models(models, pin) == {} and models.downloads == []


@pytest.mark.parametrize(
    ("revision", "bases"),
    [(None, ["main"]), ("unsloth", ["main"]), ("v2", ["main", "v2"]), ("2" + "0" * 39, None)],
)
def test_an_adapter_leads_to_its_base(models, revision, bases):
    models.publish("gpt2", {})
    models.publish("gpt2@v2", {})
    adapter = {"base_model_name_or_path": "gpt2", "revision": revision}
    assert leads_to(models, {"adapter_config.json": adapter}) == {
        f"gpt2@{ref}": DEFAULT for ref in bases or [revision]
    }


def test_remote_code_leads_to_the_python_files_of_its_repository(models):
    files = {
        "config.json": {"auto_map": {"AutoModel": "a/code--m.Model", "AutoConfig": "own.Config"}},
        "tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["b/code--t.Slow", None]}},
        "processor_config.json": {"auto_map": {"A": "org/model--p.P"}, "note": "c/code--x.Y"},
        "modules.json": [{"path": "", "type": "d/code--custom_st.Transformer"}],
    }
    assert leads_to(models, files) == {f"{org}/code@main": CODE for org in "abd"}


def test_a_modular_pipeline_leads_to_just_its_components(models):
    def component(**where):
        return ["diffusers", "Model", where]

    index = {
        "vae": component(pretrained_model_name_or_path="a/base", subfolder="vae"),
        "unet": component(repo="a/base", subfolder="unet", variant="fp16"),
        "local": component(repo="/home/x/y"),
        "own": ["diffusers", "Model"],
    }
    assert leads_to(models, {"modular_model_index.json": index}) == {
        "a/base@main": FileChoice(include=("unet/*.fp16[.-]*",), subfolders=("unet", "vae"))
    }


@pytest.mark.parametrize("content", [b"not JSON", b"[" * 900 + b"]" * 900, b"5", b'{"a": [[]]}'])
def test_odd_files_of_another_library_lead_nowhere(models, content):
    names = ("config.json", "adapter_config.json", "model_index.json", "modules.json")
    assert leads_to(models, dict.fromkeys(names, content)) == {}


def test_a_file_that_is_not_the_listed_one_is_never_followed(models, tmp_path):
    commit = models.publish(
        "org/model", {"adapter_config.json": {"base_model_name_or_path": "a/b"}}
    )
    pin = pin_model(models, SPEC, [DEFAULT])
    cached = (
        tmp_path / "cache" / "models--org--model" / "snapshots" / commit / "adapter_config.json"
    )
    cached.parent.mkdir(parents=True)
    cached.write_bytes(models.commits[commit][cached.name])
    assert [*further_models(None, pin)] == [Spec.of_model("a/b")]

    cached.write_text('{"base_model_name_or_path": "c/d"}')
    with pytest.raises(UnavailableError, match="not in the cache"):
        further_models(None, pin)
    models.commits[commit][cached.name] = cached.read_bytes()
    with pytest.raises(KernelLockError, match="is not the file that 1000000 lists"):
        further_models(models, pin)


@pytest.mark.parametrize("limit", ["FILES_PER_MODEL", "CONFIGS_PER_MODEL"])
def test_a_repository_past_a_limit_is_refused(models, monkeypatch, limit):
    monkeypatch.setattr(f"kernel_lock.limits.{limit}", 2)
    with pytest.raises(KernelLockError, match=r"limit (of|is) 2"):
        leads_to(models, {f"{folder}/config.json": {} for folder in "abc"})
