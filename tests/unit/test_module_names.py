"""Names that the code holds as strings, which a move or a rename would break in silence."""

import ast
import re
import runpy
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import MagicMock

import pytest

import kernel_lock
from kernel_lock import settings
from kernel_lock.hook import activation, recording, run, started_with
from kernel_lock.hook.enable import startup_of
from kernel_lock.hook.patches import hub, hub_callers, hub_downloads, ray
from kernel_lock.lock.spec import Kind
from kernel_lock.needs.interpreter import has_hook
from kernel_lock.store.cache.location import job_cache_path

PACKAGE = Path(kernel_lock.__file__).parent
OUR_NAME = re.compile(r"\bkernel_lock\.((?!pth\b|start\b)\w+(?:\.\w+)*)")
SCRIPT_NAME = re.compile(r'run_script\(\s*"(\w+)"')


@pytest.fixture(scope="module")
def sources():
    return {path: path.read_text() for path in PACKAGE.rglob("*.py")}


@pytest.fixture
def guard():
    """The globals of the `sitecustomize` that `run` puts on PYTHONPATH."""
    return runpy.run_path(f"{run._STARTUP}/sitecustomize.py")


def exists(name):
    """Tell whether a name below the package is a module or public. Some modules need Triton."""
    path = PACKAGE.joinpath(*name.split("."))
    return path.with_suffix(".py").is_file() or path.is_dir() or hasattr(kernel_lock, name)


def test_each_of_our_modules_that_a_string_names_exists(sources):
    names = {
        name
        for text in sources.values()
        if re.search(r"(?m)^(?!\s*(?:from|import) ).*\bkernel_lock\.", text)
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for name in OUR_NAME.findall(node.value)
    }
    assert "hook.activation" in names
    assert [name for name in names if not exists(name)] == []


def test_each_script_for_another_python_exists(sources):
    names = {name for text in sources.values() for name in SCRIPT_NAME.findall(text)}
    assert "startup" in names
    assert [name for name in names if not exists(f"needs.scripts.{name}")] == []


def test_the_lazy_names_of_the_package_resolve():
    assert kernel_lock._MODULES.keys() == {*kernel_lock.__all__, "__version__"}
    assert all(hasattr(kernel_lock, name) for name in kernel_lock._MODULES)


def test_the_function_that_pth_files_call_stays():
    assert callable(kernel_lock._start)


def test_a_recording_starts_a_function_that_exists():
    module, function = re.search(r"from (\S+) import (\w+)", recording._COMMAND).groups()
    assert callable(getattr(import_module(module), function))


def test_each_library_module_has_its_patch():
    assert all(callable(activation._find_patch(name)) for name in activation._FILE_PATCHES)


def test_each_routed_function_has_its_answer(monkeypatch):
    routed = []
    monkeypatch.setattr(hub, "_route", lambda _, names, __: routed.extend(names))
    for name, patch in activation._HUB_PATCHES.items():
        if patch.startswith("hub."):
            activation._find_patch(name)(MagicMock(), lambda *_: None)
    assert "hf_hub_download" in routed
    assert [name for name in routed if not hasattr(hub_downloads, name)] == []


def test_the_modules_of_huggingface_hub_that_we_name_exist(guard):
    names = [*activation._HUB_PATCHES, activation._HUB_SETTINGS, *guard["_HUB_FUNCTIONS"]]
    assert [name for name in [*names, hub_callers._DOWNLOAD_COMMAND] if not find_spec(name)] == []


def test_another_python_is_seen_to_have_the_hook():
    assert has_hook([sys.executable]) and startup_of(None).has_hook


def test_the_startup_script_sees_the_enabled_lock(monkeypatch):
    monkeypatch.setattr(activation.hook, "enabled_lock", "/project/kernels.lock")
    report = runpy.run_path(str(PACKAGE / "needs" / "scripts" / "startup.py"))["report"]
    assert report()["enabled"] == "/project/kernels.lock"


def test_ray_sends_the_guard_that_run_uses():
    assert ray._GUARD.samefile(f"{run._STARTUP}/sitecustomize.py")


@pytest.mark.parametrize("location", [None, "/project/kernels.lock"])
def test_the_guard_sees_whether_the_hook_is_on(guard, monkeypatch, location):
    monkeypatch.setattr(activation.hook, "location", location)
    assert guard["_is_hook_on"]() == bool(location)


def test_the_guard_reads_the_variables_that_the_hook_writes(guard, monkeypatch):
    variables = {"HF_HUB_CACHE": job_cache_path("/tmp/kernel-lock-0", "0" * 16, "/shared/hub")}
    monkeypatch.setattr("os.environ", variables)
    started_with.remember({("model", "org/model@main"): "a" * 40})
    assert guard["_job_locks"]("model") and not guard["_job_locks"]("dataset")
    guard["_leave_job_cache"]()
    assert variables["HF_HUB_CACHE"] == "/shared/hub"


def test_the_modules_of_interpreter_start_agree_with_those_that_they_do_not_import():
    assert activation._RECORD_VARIABLE == settings.RECORD_VARIABLE
    assert tuple(kind.value for kind in Kind) == started_with._KINDS
