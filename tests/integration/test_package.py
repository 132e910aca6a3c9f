"""Installing the package and following the README, as a newcomer would."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest
import tomli

from dev.localhub import data, models
from kernel_lock.commands.cli.group import SUMMARIES, kernel_lock
from tests import environments
from tests.environments import ROOT
from tests.pages import PROJECT_URL, make_clone, shell_blocks
from tests.support import CUDA, RELU, loading, publish

INSTALL, LOCK, RUN, CARRY, SET_UP = shell_blocks("README.md")
JOBS = {
    "hub": """
from huggingface_hub import hf_hub_download
print("version", open(hf_hub_download("example/model", "chat_template.jinja")).read())
print(open(hf_hub_download("example/texts", "train.jsonl", repo_type="dataset")).read())
""",
    "transformers": """
from transformers import pipeline
generate = pipeline("text-generation", "example/model")
print("version", int(generate.model.model.norm.weight[0]), generate("hello", do_sample=False))
""",
}


@pytest.fixture
def clone(tmp_path):
    return make_clone(tmp_path / "clone")


@pytest.mark.parametrize("library", ["hub", pytest.param("transformers", marks=pytest.mark.full)])
def test_the_first_screen_works_on_an_empty_node(box, hub, tmp_path, library):
    path = environments.path_of_a_copy(tmp_path / "env", *["torch"] * (library == "hub"))

    def follow(machine, lines):
        (machine.project / "train.py").write_text(JOBS[library] + loading())
        return machine.start("sh", "-ec", lines, PATH=path).finish().out

    def publish_version(number):
        publish(hub, mark=f"kernel {number}", variants=["sdk"])
        hub.publish("example/model@main", models.causal_lm(number), "model")
        rows = data.json_lines(data.rows(f"row {number}"))
        hub.publish("example/texts@main", {"train.jsonl": rows}, "dataset")

    publish_version(1)
    printed = follow(box, LOCK)
    assert printed.startswith("version 1") and printed.endswith("kernel 1\n")
    publish_version(2)

    # The line for pytest is also in the guide to reviewing, whose test runs it.
    (sync, run, _), (bundle, sync_from_bundle) = RUN.splitlines(), CARRY.splitlines()
    node, air_gapped = box.elsewhere("node"), box.elsewhere("air-gapped")
    follow(node, sync)
    follow(box, bundle)
    hub.stop()
    assert follow(node, run) == printed
    shutil.copy(*box.project.glob("*.tar"), air_gapped.project)
    assert follow(air_gapped, f"{sync_from_bundle}\n{run}") == printed


def test_each_extra_has_lower_bounds():
    """Without one, pip settles a conflict by installing a release of years ago."""
    extras = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert [each for needs in extras.values() for each in needs if ">=" not in each] == []


@pytest.mark.full
def test_the_two_commands_in_a_clone(clone):
    site = environments.site_packages(environments.create(clone / ".venv", with_pip=True))
    (site / "shared.pth").write_text(sysconfig.get_path("purelib"))  # Saves installing torch again.
    demo, test = (line.partition("#")[0] for line in SET_UP.splitlines())
    variables = {name: value for name, value in os.environ.items() if "PYTEST" not in name}

    def run(line):
        result = subprocess.run(
            line, shell=True, cwd=clone, env=variables, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    shown = run(demo)
    locked = re.findall(r"with the lock +(\d+) .* (\w+) +(\w+) +(\w+)\n", shown)
    assert locked == [("0", "tested", "tested", "tested")] * 3
    stock = re.findall(r"(?m)^stock +\d.* (\w+) +(\w+) +(\w+)$", shown)
    assert stock == [("tested",) * 3, ("untested",) * 3]
    assert re.search(r"(?m)^stock +fails", shown)
    assert "1 passed" in run(f"{test} -k test_add_creates_both_files")


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_outside_the_checkout_with_its_hook(box, hub, clone, source):
    pip, install, requirement = shlex.split(INSTALL.replace(PROJECT_URL, clone.as_uri()))
    assert (pip, install) == ("pip", "install")
    if source == "wheel":
        build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", box.folder, clone]
        subprocess.run(build, check=True, capture_output=True)
        (requirement,) = box.folder.glob("*.whl")
        names = zipfile.ZipFile(requirement).namelist()
        assert {"kernel_lock/py.typed", "kernel_lock.pth"} <= set(names)
        # Python 3.15 imports what a `.start` file names at every start, with a lock or without.
        assert not any(name.endswith(".start") for name in names)
        assert any(name.endswith("licenses/LICENSE") for name in names)
        assert all(name.startswith("kernel_lock") for name in names)
    box.python = environments.create(box.folder / "env")
    environments.pip_install(box.python, requirement)
    shutil.rmtree(clone)

    publish(hub, variants=["sdk", CUDA])
    box.start(box.folder / "env/bin/kernel-lock", "add", RELU).finish()
    publish(hub, mark="moved", variants=["sdk"])
    assert box.load() == "first"
    box.cli("sync", "--target", CUDA)
    assert not (environments.site_packages(box.python) / "torch").exists()


def test_the_manual_names_every_option_and_its_links_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "examples" / "README.md"]
    text = "".join(page.read_text() for page in pages)
    for name in SUMMARIES:
        command = kernel_lock.get_command(None, name)
        options = [word for each in command.params for word in each.opts if word.startswith("--")]
        assert [word for word in [f"`{name}", *options] if word not in text] == []
    for page in pages:
        for path, heading in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if heading:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                assert heading in [
                    re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in titles
                ]


def test_completion_offers_the_locked_kernels(locked):
    words = {"COMP_WORDS": "kernel-lock update ker", "COMP_CWORD": 2}
    assert locked.cli(_KERNEL_LOCK_COMPLETE="bash_complete", **words).out == f"plain,{RELU}\n"


@pytest.mark.full
def test_a_terminal_gets_a_progress_bar_and_colour_and_a_log_gets_neither(locked):
    def sync_in_a_terminal(**variables):
        shutil.rmtree(locked.cache, ignore_errors=True)
        code = "import pty, sys; pty.spawn([sys.executable, '-m', 'kernel_lock', 'sync'])"
        return locked.start(locked.python, "-c", code, **variables).finish().out

    assert "\x1b" not in locked.cli("sync").err
    shown = sync_in_a_terminal(TERM="xterm")
    assert "Fetching 3 files" in shown and "\x1b[32m\x1b[1mSynced" in shown
    assert "\x1b" not in sync_in_a_terminal(TERM="dumb", NO_COLOR=1)


def test_a_warning_does_not_share_a_line_with_the_progress_bar(locked):
    code = (
        "import pty, sys; pty.spawn([sys.executable, '-m', 'kernel_lock', 'sync', *sys.argv[1:]])"
    )
    (locked.folder / "empty").mkdir()
    sources = f"--from={locked.folder / 'empty'},hub"

    shown = locked.start(locked.python, "-c", code, sources, TERM="xterm").finish().out

    before, _ = re.sub(r"\x1b\[[\d;]*m", "", shown).split("warning:")
    assert "Fetching" in before and before.endswith("\x1b[2K")  # This code erases the line.


def test_help_imports_nothing_heavy(box):
    shown = box.start(box.python, "-X", "importtime", "-m", "kernel_lock", "--help").finish()
    imported = {line.rpartition("|")[2].strip() for line in shown.err.splitlines()}
    assert "click" in imported and not imported & {"huggingface_hub", "rich", "tomli", "kernels"}
