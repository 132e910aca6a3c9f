"""`run`."""

import os
import shlex
import signal
from collections.abc import Sequence
from pathlib import Path

from kernel_lock.environment.interpreter import has_hook
from kernel_lock.environment.launch import python_of
from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.lock.project import find_project, nearest_lock
from kernel_lock.lock.reader import read_lock
from kernel_lock.runtime.activation import export
from kernel_lock.settings import RECORD_VARIABLE, Settings


def run(command: Sequence[str], record: bool, lock: str | None) -> None:
    Settings.from_environment()  # A misspelt value should stop the job now, not at its first load.
    if (python := python_of(command)) and not has_hook(python):
        raise KernelLockError(
            f"`{shlex.join(python)}` starts without the hook of kernel-lock, "
            "so the command would run unlocked",
            "drop `-S`: it turns start-up hooks off"
            if "-S" in python
            else "install kernel-lock in that Python's own environment",
        )
    path = _start_recording(lock) if record else nearest_lock(lock)
    read_lock(path, lazy=True)
    export(str(path))
    # Python ignores these, and the command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    with file_errors(f"run {command[0]}", "check the command's name, and PATH"):
        os.execvp(command[0], list(command))


def _start_recording(lock: str | None) -> Path:
    from kernel_lock.resolve.relock import Request, relock

    project = find_project(lock, create=True)
    if not project.lock_path.exists():
        relock(project, Request(create=True))
    os.environ[RECORD_VARIABLE] = "1"
    return project.lock_path
