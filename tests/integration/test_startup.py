"""Interpreter start fails closed, and the hints about it work when followed."""

import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest

from kernel_lock import limits
from tests import environments
from tests.support import GELU, RELU, Box, loading, publish, wait_until

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
SPAWNING = f"""
import multiprocessing, shutil, sys, kernel_lock

def work():
    kernel_lock.activate(sys.argv[1] or None)
    {loading()}

if __name__ == "__main__":
    if sys.argv[2:]:
        shutil.copy(*sys.argv[2:])
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
"""


@pytest.fixture
def own(hub, tmp_path):
    """A project whose path is not ASCII, in an environment that `enable` may change."""
    box = Box(tmp_path / "josé", hub.url)
    publish(hub, variants=["sdk"])
    box.cli("add", RELU)
    publish(hub, mark="moved", variants=["sdk"])
    box.python = environments.without(tmp_path / "env", "torch", "transformers", "diffusers")
    return box


def python(box, code, status=0, **options):
    return box.start(box.python, "-c", code, **options).finish(status)


def hinted(text):
    """Return the arguments of the last `kernel-lock` command that a message names."""
    return shlex.split(text.rpartition("`kernel-lock ")[2].partition("`")[0])


@pytest.mark.full
def test_an_enabled_path_holds_in_any_locale_also_as_an_earlier_release_wrote_it(own):
    own.cli("enable")
    job = python(own, loading(), **ASCII)
    assert job.out == "first\n" and "Traceback" not in job.err
    written = environments.site_packages(own.python) / "kernel_lock_enabled.pth"
    written.write_text(f"import kernel_lock; kernel_lock._start({str(own.lock)!a})\n")
    assert python(own, loading(), **ASCII).out == "first\n"


def test_a_failure_at_start_refuses_loads_and_nothing_else(own, hub):
    site = environments.site_packages(own.python)
    (site / "a_fault.pth").write_text("import os; os.path.realpath = lambda path: 1 / 0\n")
    hub.take_counts()
    assert python(own, "print(1)", KERNEL_LOCK=own.lock).err == ""
    restored = f"import importlib, posixpath; importlib.reload(posixpath); {loading()}"
    job = python(own, restored, status=1, KERNEL_LOCK=own.lock)
    assert "failed as Python started: ZeroDivisionError" in job.err and not hub.take_counts()


@pytest.mark.parametrize(
    ("spelling", "names_it"), [("folder", False), ("folder", True), ("link", True)]
)
@pytest.mark.full
def test_a_worker_stays_in_its_job_however_the_lock_is_spelt(own, spelling, names_it):
    newer = own.elsewhere("newer")
    newer.cli("update")
    (own.folder / "link").symlink_to(own.project)
    (own.project / "job.py").write_text(SPAWNING)
    named = own.project if spelling == "folder" else own.folder / "link" / "kernels.lock"
    activated = own.lock if names_it else ""
    job = own.start(own.python, "job.py", activated, newer.lock, own.lock, KERNEL_LOCK=named)
    assert "the lock changed after this job started" in job.finish(1).err


@pytest.mark.full
def test_a_lockfile_setting_is_heeded_at_start_however_it_is_written(own):
    newer = own.elsewhere("newer")
    newer.cli("update")
    own.lock.rename(own.project / "gpu.lock")
    shutil.copy(newer.lock, own.lock)
    own.declare(RELU, extra='lockfile="gpu.lock"')
    assert python(own, loading(), KERNEL_LOCK=own.project).out == "first\n"
    (own.project / "job.py").write_text(SPAWNING)
    assert own.start(own.python, "job.py", "", KERNEL_LOCK=own.project).finish().out == "first\n"


@pytest.mark.full
def test_a_child_that_loses_the_variable_is_locked_only_if_enabled_as_the_guarantees_say(own):
    parent = (
        "import os, re, subprocess, sys\n"
        "kept = {k: v for k, v in os.environ.items() if re.fullmatch('PATH|HOME|HF_.*', k)}\n"
        f"subprocess.run([sys.executable, '-c', {loading()!r}], env=kept, check=True)"
    )
    guarantees = (environments.ROOT / "docs" / "guarantees.md").read_text()
    assert "A child process that is not given `KERNEL_LOCK`" in guarantees
    assert own.cli("run", own.python, "-c", parent).out == "moved\n"
    own.cli("enable")
    assert own.cli("run", own.python, "-c", parent).out == "first\n"


@pytest.mark.full
@pytest.mark.parametrize("growth", ["kernels", "bytes"])
def test_an_enabled_lock_past_the_limits_refuses_only_loads(own, growth):
    own.cli("enable")
    if growth == "bytes":
        os.truncate(own.lock, 10 * limits.LOCK_BYTES)
    else:
        head, mark, rest = own.lock.read_text().partition("\n[[kernel]]")
        kernel, end, tail = rest.partition("\n[end]")
        many = (mark + kernel.replace("relu", f"op{number}") for number in range(4000))
        own.lock.write_text(head + "".join(many) + end + tail)
    peak = "import os; os.system('true') == 0 and print(open('/proc/self/status').read())"
    assert int(python(own, peak).out.partition("VmHWM:")[2].split()[0]) < 60_000
    assert "limit" in python(own, loading(), status=1).err
    assert "Disabled" in own.cli("disable").err


def test_enable_refuses_the_site_folder_that_a_user_s_environments_share(own):
    base = own.folder / "user"
    site = base / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    site.mkdir(parents=True)
    shutil.copy(environments.ROOT / "startup" / "kernel_lock.pth", site)
    (site / "_code.pth").write_text(str(environments.ROOT))
    system = Path(sys.executable).resolve()
    said = own.refused("enable", "--python", system, PYTHONUSERBASE=base)
    assert "other environments share" in said and not list(site.glob("*enabled*"))


def test_a_blocked_import_of_kernels_is_no_error_at_exit(locked):
    assert locked.job("import sys; sys.modules['kernels'] = None").err == ""


@pytest.mark.full
def test_a_locked_snapshot_that_is_loaded_by_its_path_is_verified(synced):
    folder = synced.build()
    code = """
        import kernel_lock, kernels, pathlib, os
        print(kernels.get_local_kernel(pathlib.Path(os.environ["FOLDER"])).MARK)
        print(*(each.spec for each in kernel_lock.loaded()))
        """
    copy = synced.folder / "copy"
    shutil.copytree(synced.cache, copy, symlinks=True)
    elsewhere = copy / folder.relative_to(synced.cache)
    for each in (folder, elsewhere):
        job = synced.job(code, FOLDER=each.parent.parent)
        assert job.out == f"first\n{RELU}\n" and "does not cover" not in job.err
        module = (each / "__init__.py").resolve()
        module.chmod(0o644)
        module.write_text(module.read_text().replace("first", "edited"))
    assert synced.job(code, FOLDER=folder.parent.parent).out.startswith("first")
    assert "is not the locked file" in synced.job(code, 1, FOLDER=elsewhere.parent.parent).err


@pytest.mark.full
def test_a_job_says_that_another_project_s_lock_is_enabled(own, hub):
    own.cli("enable")
    publish(hub, GELU, "gelu", variants=["sdk"])
    other = Box(own.folder / "other", hub.url, own.python)
    for _ in range(2):  # The second has nothing to change.
        assert "so its jobs don't use" in other.cli("add", GELU).err
    said = python(other, loading(GELU), status=1).err
    assert f"enabled for that lock, not for {other.lock}: run `kernel-lock enable` here" in said
    other.cli(*hinted(said))
    assert python(other, loading(GELU)).out == "gelu\n"


@pytest.mark.full
def test_a_uv_project_that_lacks_kernel_lock_is_warned_of(own):
    (own.project / ".venv").symlink_to(Path(own.python).parent.parent)
    packages = own.project / "uv.lock"
    packages.write_text('version = 1\n\n[[package]]\nname = "job"\n')
    assert "the next `uv sync` removes the hook" in own.cli("enable").err
    assert "hook-undeclared" in own.cli("doctor", "--json", status=None).out
    packages.write_text(packages.read_text() + '\n[[package]]\nname = "kernel-lock"\n')
    assert "uv" not in own.cli("enable").err.replace(str(own.folder.parent), "")


def test_the_hint_where_there_is_no_project_starts_one(box, hub):
    publish(hub, "kernels-community/activation@v1")
    box.cli(*hinted(box.refused("sync")))
    box.cli("sync")


def test_a_recording_that_saw_no_request_says_so(box, hub):
    said = box.cli("run", "--record", "true").err
    assert "warning: recorded nothing" in said and "only on a GPU" in said
    said = box.cli("run", "--record", "sh", "-c", "exit 3", status=3).err
    assert "failed with status 3" in said.splitlines()[-1] and "GPU" not in said


def test_a_recording_passes_signals_on_to_its_job(box):
    script = "trap 'exit 7' TERM; touch started; while :; do sleep 0.05; done"
    job = box.spawn("run", "--record", "sh", "-c", script)
    wait_until((box.project / "started").exists)
    job.send_signal(signal.SIGTERM)
    job.finish(7)


@pytest.mark.full
def test_settings_in_a_script_s_header_are_refused_until_they_are_moved(box, hub):
    publish(hub)
    table = f'[tool.kernel-lock]\nkernels = ["{RELU}"]\n'
    header = "".join(f"# {line}\n" for line in table.splitlines())
    script = box.project / "job.py"
    script.write_text(f"# /// script\n{header}# ///\n{loading()}")
    cause = "job.py has a `[tool.kernel-lock]` table in its inline metadata"
    for arguments in (["lock"], ["sync", "--lock", "job.py"], ["run", box.python, "job.py"]):
        assert cause in box.refused(*arguments)
    box.pyproject.write_text(table)
    box.cli("lock")
    assert cause in box.refused("add", "--from", "job.py")
    assert box.cli("run", "cat", "job.py").out == script.read_text()
    assert cause in box.start(box.python, script, KERNEL_LOCK=box.lock).finish(1).err
    script.write_text(f"# /// script\n# ///\n{loading()}")
    assert box.cli("run", box.python, "job.py").out == "first\n"
