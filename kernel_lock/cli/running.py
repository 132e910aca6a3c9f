"""`run`."""

import os
import shlex
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

from kernel_lock.cli import output
from kernel_lock.environment.interpreter import has_hook
from kernel_lock.environment.launch import python_of
from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.lock.model import Lock
from kernel_lock.lock.reader import read_lock
from kernel_lock.project.discovery import find_lock, find_project
from kernel_lock.project.staleness import differences
from kernel_lock.runtime.activation import export
from kernel_lock.settings import RECORD_VARIABLE, Settings
from kernel_lock.text import some


def run(command: Sequence[str], record: bool, lock: str | None) -> None:
    Settings.from_environment()  # A misspelt value should stop the job now, not at its first load.
    if shutil.which(command[0]) is None:
        raise KernelLockError(
            f"cannot run {command[0]}: it is no executable file, and is not on PATH",
            f"run `kernel-lock run -- python {shlex.join(command)}`"
            if command[0].endswith(".py")
            else "check the command's name",
        )
    if (python := python_of(command)) and not has_hook(python):
        raise KernelLockError(
            f"`{shlex.join(python)}` starts without the hook of kernel-lock, "
            "so the command would run unlocked",
            "drop `-S`: it turns start-up hooks off"
            if "-S" in python
            else "install kernel-lock in that Python's own environment",
        )
    path = _start_recording(lock) if record else find_lock(lock)
    _warn_if_stale(path, read_lock(path, lazy=True))
    export(str(path))
    # Python ignores these, and the command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    with file_errors(f"run {command[0]}", "check its `#!` line"):
        os.execvp(command[0], list(command))


def _warn_if_stale(path: Path, lock: Lock) -> None:
    try:
        declarations = find_project(path).declarations()
    except KernelLockError:
        return  # A job needs only the lock.
    if stale := [message for _, message in differences(declarations, lock)]:
        output.warn(f"{some(stale)}; run `kernel-lock lock`")


def _start_recording(lock: str | None) -> Path:
    from kernel_lock.resolve import operations
    from kernel_lock.resolve.relock import relock

    project = find_project(lock, create=True)
    if not project.lock_path.exists():
        relock(project, operations.lock, create=True)
    os.environ[RECORD_VARIABLE] = "1"
    output.note(
        "a recording sees one machine's path: another GPU, or a node without nvcc, may ask for "
        "other kernels. `kernel-lock add --model` covers those."
    )
    return project.lock_path
