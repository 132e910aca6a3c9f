"""The recipes for uv. The commands are read from them, so a stale one fails."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.environments import ROOT, unless_built
from tests.integration.test_examples import EXAMPLES, documented_commands
from tests.pages import PROJECT_URL, make_clone
from tests.support import GELU, RELU, loading, publish

pytestmark = pytest.mark.full

# The wheels are this machine's, and uv would otherwise resolve for every other too.
ONLY_THIS_MACHINE = f"""
[tool.uv]
environments = ["sys_platform == 'linux' and python_version == '3.{sys.version_info.minor}'"]
"""
MEMBER = '[project]\nname = "{}"\nversion = "1"\ndependencies = ["kernel-lock", "kernels"]\n'


@pytest.fixture(scope="session")
def wheels():
    """Return a folder of the wheels that build and run kernel-lock, kept in `.cache`."""
    folder = ROOT / ".cache" / "examples" / "wheels"
    with unless_built(folder, ((ROOT / "pyproject.toml").read_text(), sys.version)) as must_build:
        if must_build:
            download = [sys.executable, "-m", "pip", "download", "--dest", folder]
            subprocess.run([*download, "hatchling", ROOT], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="session")
def url(tmp_path_factory):
    return make_clone(tmp_path_factory.mktemp("git") / "kernel-lock").as_uri()


@pytest.fixture
def box(box, wheels, tmp_path):
    """Return a machine whose uv takes packages only from `wheels`."""
    settings = box.folder / "uv.toml"
    settings.write_text(f'offline = true\nno-index = true\nfind-links = ["{wheels}"]\n')
    (programs := tmp_path / "bin").mkdir()
    for name in ("uv", "uvx"):
        (programs / name).symlink_to(Path(sys.executable).with_name(name))
    box.variables |= {
        "PATH": f"{programs}:{os.defpath}",
        "UV_CONFIG_FILE": str(settings),
        "UV_PYTHON": os.path.realpath(sys.executable),
    }
    return box


def test_the_members_of_a_workspace_share_one_lock(box, hub, url):
    recipe = (EXAMPLES / "uv-workspace.toml").read_text().replace(PROJECT_URL, url)
    box.pyproject.write_text(recipe + ONLY_THIS_MACHINE)
    members = {box.project / "services" / "serve": GELU, box.project / "services" / "train": RELU}
    for folder, spec in members.items():
        folder.mkdir(parents=True)
        (folder / "pyproject.toml").write_text(MEMBER.format(folder.name))
        (folder / "main.py").write_text(loading(spec))
        publish(hub, spec, folder.name, ["sdk"])

    for line in re.findall(r"(?m)^#   (uv .*)", recipe):
        box.start("sh", "-c", line, cwd=next(iter(members))).finish()
    assert list(box.project.rglob("kernels.lock")) == [box.lock]
    hub.stop()
    for folder in members:
        box.start("uv", "sync", "--package", folder.name).finish()
        assert box.start("uv", "run", "main.py", cwd=folder).finish().out == f"{folder.name}\n"


def test_a_script_with_inline_metadata_loads_its_pin_from_any_folder(box, hub, url):
    spec = "kernels-community/activation@v1"
    script = Path(shutil.copy(EXAMPLES / "uv_script.py", box.project))
    text = script.read_text().replace(PROJECT_URL, url)
    script.write_text(text.replace(', "torch"', ""))  # This build needs none.
    add, run = documented_commands(script.name)

    commit = publish(hub, spec, variants=["sdk"])
    box.start("sh", "-c", add.replace(PROJECT_URL, url)).finish()
    publish(hub, spec, "moved", ["sdk"])
    assert box.start("sh", "-c", run).finish().out == f"{spec} {commit}\n"
    hub.stop()
    assert box.start("uv", "run", script, cwd=box.folder).finish().out == f"{spec} {commit}\n"


def test_installed_as_the_readme_says_it_outlasts_uv_sync(box, url):
    readme = (ROOT / "README.md").read_text().replace(PROJECT_URL, url)
    (install,) = re.findall(r"`(uv add .*?)`", readme)
    box.pyproject.write_text(f'[project]\nname = "job"\nversion = "1"\n{ONLY_THIS_MACHINE}')
    box.start("sh", "-ec", f"{install}; uv sync; uv run kernel-lock --version").finish()
