"""`enable` and `disable`: tying a Python environment to a lock, with one `.pth` file.

A `.pth` file, because it applies wherever its folder does, as under `uv run --with`. No package
owns it, so installers leave it alone.
"""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from kernel_lock.environment.interpreter import run_script
from kernel_lock.environment.project_environment import is_tool_environment, other_environment
from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.lock.reader import read_lock
from kernel_lock.util.fs import replacing

_INSTALL = "install kernel-lock in the job's own environment, not with `--target`, pipx or uvx"
_FILE = "kernel_lock_enabled.pth"
# It does nothing once kernel-lock is uninstalled, even if its empty folder was left behind.
_TEXT = """\
# Written by `kernel-lock enable`. `kernel-lock disable` removes it, and so may you.
import importlib.machinery as m; \
getattr(m.PathFinder.find_spec("kernel_lock"), "origin", None) and \
__import__("kernel_lock")._start({lock!a})
"""


@dataclass(frozen=True)
class Startup:
    python: str
    site: Path | None
    """The folder of the start-up hook. `None` if this Python has none."""
    enabled: str | None
    """The lock that the environment is enabled for."""
    is_inherited: bool


def startup_of(python: str | None) -> Startup:
    facts = run_script(
        "startup",
        [],
        purpose="see how Python starts",
        python=python,
        environment={"KERNEL_LOCK": os.devnull},
    )
    site = facts["site"] and Path(facts["site"])
    return Startup(facts["executable"], site, facts["enabled"], facts["is_inherited"])


def why_not_the_jobs_environment(project_folder: Path) -> KernelLockError | None:
    if other := other_environment(project_folder):
        return KernelLockError(
            f"this is {sys.executable}, and the job's environment seems to be {other}",
            "name the job's with `--python`",
        )
    if is_tool_environment():
        return KernelLockError(
            f"{sys.executable} is for this tool alone, and runs no job", _INSTALL
        )
    return None


def enable(lock_path: Path, python: str | None) -> Startup:
    """Returns how the environment was before."""
    read_lock(lock_path, lazy=True)
    if python is None and (doubt := why_not_the_jobs_environment(lock_path.parent)):
        raise doubt
    before = startup_of(python)
    if before.site is None:
        raise KernelLockError(f"{before.python} lacks the start-up hook of kernel-lock", _INSTALL)
    if before.is_inherited:
        raise KernelLockError(
            f"{before.python} has kernel-lock from {before.site}, which other environments share",
            _INSTALL,
        )
    remedy = "run this as the environment's owner, or set KERNEL_LOCK instead"
    with file_errors(f"write to {before.site}", remedy), replacing(before.site / _FILE) as file:
        file.write(_TEXT.format(lock=str(lock_path)).encode())
        os.fchmod(file.fileno(), 0o644)  # Python passes in silence over one that it can't read.
    return before


def disable(python: str | None) -> Startup:
    """Returns how the environment was before."""
    before = startup_of(python)
    if before.site:
        with file_errors(f"remove {before.site / _FILE}", "run this as the environment's owner"):
            (before.site / _FILE).unlink(missing_ok=True)
    return before
