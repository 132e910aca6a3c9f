"""`run`: this process becomes the job."""

import os
import shlex
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from kernel_lock.environment.interpreter import has_hook
from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.launch.command_line import python_of
from kernel_lock.lock.reader import read_lock
from kernel_lock.project.discovery import find_project
from kernel_lock.project.staleness import differences
from kernel_lock.runtime.activation import start_job
from kernel_lock.settings import RECORD_VARIABLE

_STARTUP = str(Path(__file__).with_name("startup"))


def refuse_unlockable(command: Sequence[str], allow_unlocked: bool) -> None:
    if shutil.which(command[0]) is None:
        raise KernelLockError(
            f"cannot run {command[0]}: it is no executable file, and is not on PATH",
            f"run `kernel-lock run -- python {shlex.join(command)}`"
            if command[0].endswith(".py")
            else "check the command's name",
        )
    python = python_of(command)
    # Where the warning comes from `startup/`, it is the job's to give.
    can_warn = allow_unlocked and not {"-E", "-I", "-S"}.intersection(python or ())
    if python and not can_warn and not has_hook(python):
        raise KernelLockError(
            f"`{shlex.join(python)}` starts without the hook of kernel-lock, "
            "so the command would run unlocked",
            "drop `-S`: it turns start-up hooks off"
            if "-S" in python
            else "install kernel-lock in that Python's own environment",
        )


def staleness(lock_path: Path) -> list[str]:
    """Raises if the lock can't be read."""
    lock = read_lock(lock_path, lazy=True)
    try:
        declarations = find_project(lock_path).declarations()
    except KernelLockError:
        return []  # A job needs only the lock.
    return [message for _, message in differences(declarations, lock)]


def become(command: Sequence[str], lock_path: Path, *, record: bool) -> NoReturn:
    start_job(str(lock_path))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, os.getenv("PYTHONPATH")]))
    if record:
        os.environ[RECORD_VARIABLE] = "1"
    # Python ignores these, and the command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    with file_errors(f"run {command[0]}", "check its `#!` line"):
        os.execvp(command[0], list(command))
