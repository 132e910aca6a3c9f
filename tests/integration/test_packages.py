"""`add --from`, and holding each kernel against whoever asks for it."""

import json

import pytest

from kernel_lock.needs.libraries import Libraries
from kernel_lock.project.entries import Package
from tests import environments
from tests.support import CUDA, GELU, RELU, ROCM, publish

FLASH_1, FLASH_2 = (f"kernels-community/flash-attn3@v{number}" for number in (1, 2))
CALL = "from kernels import get_kernel\nget_kernel('kernels-community/{}', version={})\n"


@pytest.fixture
def install(box, tmp_path):
    """Puts a distribution where the job's Python finds it. Importing it would fail."""
    site = tmp_path / "site-packages"
    box.variables["PYTHONPATH"] = str(site)

    def install(code, entry_points=""):
        files = {
            "tutor/__init__.py": f"raise SystemExit('imported')\n{code}",
            "tutor-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tutor\nVersion: 1.0\n",
            "tutor-1.0.dist-info/RECORD": "tutor/__init__.py,,\n",
            "tutor-1.0.dist-info/entry_points.txt": entry_points,
        }
        for name, text in files.items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)

    return install


@pytest.mark.full
def test_an_installed_package_is_followed_through_an_upgrade(box, hub, install):
    for spec in (FLASH_1, FLASH_2, RELU):
        publish(hub, spec)
    relu = CALL.format("relu", 1)
    install(relu + CALL.format("flash-attn3", 1) + "get_kernel(name, version=1)")
    added = box.cli("add", "--from", "Tutor")
    assert "Skipped tutor/__init__.py:6: its repository is known only at run time" in added.err
    assert box.commits().keys() == {FLASH_1, RELU}
    box.cli("check")  # Although transformers asks for v2.

    pin = box.pin()
    publish(hub, mark="moved")
    install(relu + CALL.format("flash-attn3", 2))
    assert f"tutor now asks for {FLASH_2}" in box.cli("check", status=1, HF_HUB_OFFLINE=1).out
    box.cli("lock")
    assert box.commits().keys() == {FLASH_2, RELU} and box.pin() == pin

    del box.variables["PYTHONPATH"]
    assert "tutor keeps its locked kernels: tutor is not installed" in box.cli("update").err
    assert box.commits().keys() == {FLASH_2, RELU} and box.pin() != pin


def test_a_folder_is_read_without_its_environment(box, hub):
    for spec in (RELU, GELU):
        publish(hub, spec)
    member = box.project / "packages" / "member"
    (member / "env").mkdir(parents=True)
    (member / "env" / "pyvenv.cfg").touch()
    (member / "env" / "other.py").write_text(CALL.format("gelu", 1))
    (member / "job.py").write_text(CALL.format("relu", 1))
    box.declare()
    box.cli("add", "--from", ".", cwd=member)
    assert box.commits().keys() == {RELU} and '"./packages/member"' in box.pyproject.read_text()
    assert "./packages/member" in box.cli("list", "--target", CUDA).out
    box.cli("remove", "--from", "packages/member")
    assert box.commits() == {}


@pytest.mark.full
@pytest.mark.parametrize("editable", [[], ["--editable"]])
def test_a_library_states_its_kernels_in_its_wheel(box, hub, tmp_path, editable):
    publish(hub, variants=[ROCM])
    source = tmp_path / "source"
    (source / "src" / "lib").mkdir(parents=True)
    (source / "src" / "lib" / "__init__.py").write_text(
        f"import kernels\nKERNELS = [{{'spec': {RELU!r}, 'when': 'rocm'}}]\nkernels.get_kernel(x)"
    )
    (source / "pyproject.toml").write_text(
        '[project]\nname = "lib"\nversion = "1"\n'
        '[project.entry-points.kernel_lock]\nkernels = "lib:KERNELS"\n'
    )
    python = environments.create(tmp_path / "env")
    environments.pip_install(python, *editable, source)
    for package in ("lib", source):
        assert "Skipped" not in box.cli("add", "--from", package, "--python", python).err
    (kernel,) = box.json("list")["kernels"]
    assert (kernel["spec"], kernel["when"], len(kernel["asked_by"])) == (RELU, "rocm", 2)


def test_what_is_not_installed_is_refused(box):
    assert "nothing-here is not installed" in box.refused("add", "--from", "nothing_here")
    assert "there is no folder" in box.refused("add", "--from", "./absent")
    assert box.files() == {}


@pytest.mark.full
def test_a_package_s_kernel_is_no_gap_on_hardware_that_it_is_not_built_for(box, hub, install):
    publish(hub, variants=[ROCM])
    install(CALL.format("relu", 1))
    box.cli("add", "--from", "tutor")
    box.cli("sync", "--strict", "--target", CUDA)
    assert "built only for other hardware" in box.cli("check", "--target", CUDA).out
    box.cli("check", "--target", ROCM.replace("torch29", "torch210"), status=1)


def test_a_hand_written_condition(box, hub):
    publish(hub, variants=[ROCM])
    box.cli("add", RELU, "--when", "ROCm or cuda and gpu >= sm_100", "--asked-by", "project")
    when = "(cuda and gpu >= 10.0) or rocm"
    entry = f'{{ spec = "{RELU}", when = "{when}", asked-by = "project" }}'
    assert entry in box.pyproject.read_text()
    box.cli("sync", "--strict", "--target", f"{CUDA},gpu=9.0", "--target", ROCM)
    box.cli("check", "--target", f"{CUDA},gpu=10.0", status=1)
    box.pyproject.write_text(box.pyproject.read_text().replace(when, "rocm"))
    assert f"the declaration of {RELU} has changed" in box.cli("check", status=1).out
    box.cli("lock")
    box.cli("check", "--target", CUDA)


@pytest.mark.full
def test_a_kernel_with_no_known_asker_is_held_against_transformers(box, hub):
    publish(hub, FLASH_1)
    box.cli("add", FLASH_1)
    (finding,) = box.json("check", status=1)["findings"]
    assert finding["message"].endswith(f"asks for {FLASH_2}, but the lock has {FLASH_1}")
    assert f"run `kernel-lock add {FLASH_2}`" in finding["remedy"]
    box.cli(*finding["remedy"].split("`")[-2].split()[1:])
    box.cli("check")


def test_add_warns_that_a_new_pyproject_changes_how_setup_py_is_built(box, hub):
    publish(hub)
    (box.project / "setup.py").write_text("import torch")
    assert "--no-build-isolation" in box.cli("add", RELU).err
    assert "--no-build-isolation" not in box.cli("add", RELU).err


def test_a_version_that_the_hub_lacks_and_a_folder_that_is_gone_are_not_passed_in_silence(box, hub):
    publish(hub)
    (box.project / "train.py").write_text(CALL.format("relu", 1))
    box.cli("add", "--from", "train.py")
    (box.project / "train.py").write_text(CALL.format("relu", 9))
    box.cli("lock")
    assert "relu@v9, which the Hub did not have" in box.cli("check").out
    (box.project / "train.py").unlink()
    assert "there is no folder" in box.refused("check")


@pytest.mark.full
def test_a_merge_conflict_keeps_what_was_worked_out(box, hub, install):
    for spec in (RELU, GELU, FLASH_1):
        publish(hub, spec)
    install(CALL.format("relu", 1))
    box.cli("add", "--from", "tutor")
    del box.variables["PYTHONPATH"]
    for name, spec in (("ours", GELU), ("theirs", FLASH_1)):
        box.elsewhere(name).cli("add", spec, "--when", "cuda")
    sides = [box.folder / name / "project" / "kernels.lock" for name in ("ours", "theirs")]
    merged = box.start("git", "merge-file", "-p", "--diff3", sides[0], box.lock, sides[1])
    box.lock.write_text(merged.finish(None).out)
    assert "<<<<<<<" in box.lock.read_text()
    box.declare(GELU, FLASH_1, extra='packages = ["tutor"]')
    box.cli("lock")
    assert box.commits().keys() == {RELU, GELU, FLASH_1}


@pytest.mark.full
def test_a_job_s_own_settings_and_notebooks_are_locked(box, hub):
    vllm = "kernels-community/vllm-flash-attn3@v1"
    flash_2 = "kernels-community/flash-attn2@v1"
    for spec in (FLASH_1, flash_2, vllm, RELU):
        publish(hub, spec)
    (box.project / "train.py").write_text(
        'model.set_attention_backend("_flash_3_hub")\n'
        'setattr(config, "_attn_implementation", "kernels-community/vllm-flash-attn3")\n'
        'parser.add_argument("--attention", default="kernels-community/flash-attn4")\n'
        'hub_kernels.get_kernel_hub("kernels-community/flash-attn2", version=1)\n'
    )
    cell = {"cell_type": "code", "source": CALL.format("relu", 1)}
    (box.project / "try.ipynb").write_text(json.dumps({"cells": [cell]}))
    said = box.cli("add", "--from", ".").err
    assert box.commits().keys() == {FLASH_1, flash_2, vllm, RELU}
    assert "Skipped train.py:3: kernels-community/flash-attn4 is named here" in said


@pytest.mark.full
@pytest.mark.parametrize("name", ["transformers", "diffusers"])
def test_the_quick_search_for_one_repository_finds_what_the_whole_one_does(tmp_path, name):
    libraries = Libraries(tmp_path, None)
    whole = libraries.package(Package(name))[1].needs
    assert len(whole) > 5
    for repo in {spec.repo_key for spec in whole}:
        quick = libraries.package(Package(name), [repo])[1].needs
        assert {s for s in quick if s.repo_key == repo} == {s for s in whole if s.repo_key == repo}


def test_a_syntax_error_loses_no_pin(box, hub):
    publish(hub)
    (job := box.project / "train.py").write_text(CALL.format("relu", 1))
    box.cli("add", "--from", "train.py")
    before = box.commits()
    publish(hub, mark="moved")
    job.write_text(job.read_text() + "def (")
    said = box.cli("lock").err
    assert f"keeps {RELU} while the code at train.py:1 is not valid Python; correct that" in said
    assert box.commits() == before


def test_what_was_not_read_is_listed_and_not_contradicted(box, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "a.py").touch()
    (box.project / "lib").symlink_to(tmp_path / "lib")
    call = CALL.format("relu", 'int(os.environ.get("V", "2"))')
    (box.project / "train.py").write_text(call)
    said = box.cli("add", "--from", ".").err
    assert "Skipped train.py:2: the version of" in said and "asks for no kernel" not in said
    assert "Skipped lib: it is a link" in said
    (box.project / "train.py").write_text(call * 500)
    said = box.cli("lock").err
    assert said.count("Skipped") == 101 and "401 more places" in said
