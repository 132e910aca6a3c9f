"""`run`: checking that a command can be locked, and starting it with the hook on."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NoReturn

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.hook import started_with
from kernel_lock.hook.activation import start_job
from kernel_lock.lock.reader import read_lock
from kernel_lock.needs.interpreter import has_hook
from kernel_lock.project.discovery import find_project
from kernel_lock.project.script_header import refuse_script_settings
from kernel_lock.project.staleness import differences
from kernel_lock.settings import Settings

_STARTUP = str(Path(__file__).with_name("startup"))
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*[dtw]?(?:\.exe)?")
# pip and uv write this when the interpreter's path is too long for `#!`, or has a space.
_SHELL_TRAMPOLINE = re.compile(r"""'''exec' (.+) "\$0" "\$@\"""")


def refuse_unlockable(command: Sequence[str], allow_unlocked: bool) -> None:
    """Refuse a command that doesn't exist, or that starts a Python without the hook.

    With `allow_unlocked`, such a Python is accepted if it can warn of its unlocked loads.
    """
    if shutil.which(command[0]) is None:
        raise KernelLockError(
            f"cannot run {command[0]}: it is no executable file, and is not on PATH",
            f"put `python` before it, as in `-- python {shlex.join(command)}`"
            if command[0].endswith(".py")
            else "check the command's name",
        )
    refuse_script_settings(filter(None, [script_of(command)]))
    python = python_of(command)
    # Our `sitecustomize` warns of unlocked loads that are allowed, but these options skip it.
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
    """Return a message for each difference between the lock and the declarations.

    Unreadable declarations give no message, but an unreadable lock raises an error.
    """
    lock = read_lock(lock_path, lazy=True)
    try:
        declarations = find_project(lock_path).declarations()
    except KernelLockError:
        return []  # A job needs only the lock.
    return [message for _, message in differences(declarations, lock)]


def job_environment(lock_path: Path) -> dict[str, str]:
    """Return the variables that make a command a new job under this lock."""
    before = dict(os.environ)
    try:
        start_job(str(lock_path))
        if started_with.has_files():  # The command may be a server that isn't Python.
            os.environ["HF_HUB_CACHE"] = str(_job_cache(lock_path))
        if started_with.has("model"):
            _confine_llama_cpp()
        python_path = os.pathsep.join(filter(None, [_STARTUP, os.getenv("PYTHONPATH")]))
        return {**os.environ, "PYTHONPATH": python_path}
    finally:
        os.environ.clear()
        os.environ.update(before)


def _confine_llama_cpp() -> None:
    """Keep llama.cpp to the job's cache. It ignores HF_HUB_OFFLINE, and would load the head."""
    if not Settings.from_environment().allow_unlocked:
        os.environ.setdefault("LLAMA_OFFLINE", "1")
        if "LLAMA_CACHE" in os.environ:
            os.environ["LLAMA_CACHE"] = os.environ["HF_HUB_CACHE"]


def _job_cache(lock_path: Path) -> Path:
    # Late, so that a lock of kernels alone needs no `huggingface_hub` here.
    from kernel_lock.hook.job_cache import JobCache
    from kernel_lock.hook.job_lock import JobLock

    return JobCache(JobLock(str(lock_path))).prepare()


def become(command: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    """Replace this process with the command."""
    # Python ignores these, and the command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    with file_errors(f"run {command[0]}", "check its `#!` line"):
        os.execvpe(command[0], list(command), variables)


def run_as_child(
    command: Sequence[str],
    variables: Mapping[str, str],
    *,
    stdout: int | None = None,
    ends_us_too: bool = False,
) -> int:
    """Run the command, pass our signals on to it, and return its exit status as a shell would.

    With `ends_us_too`, a signal to stop takes effect here once the command has ended. A command
    may catch it and exit with any status, which is then no result.
    """
    received: set[int] = set()
    child: subprocess.Popen[bytes] | None = None

    def forward(number: int, _: object) -> None:
        received.add(number)
        # A terminal sends Ctrl-C to both of us.
        if child and (number != signal.SIGINT or not os.isatty(0)):
            child.send_signal(number)

    handlers = {number: signal.signal(number, forward) for number in _FORWARDED}
    wakeup = signal.set_wakeup_fd(-1)  # After SIGTERM, the job may take as long as it needs.
    try:
        with file_errors(f"run {command[0]}", "check its `#!` line"):
            started = subprocess.Popen(command, env=variables, stdout=stdout, close_fds=False)
        early, child = {*received}, started
        for number in early:  # These came while it was being started.
            child.send_signal(number)
        status = child.wait()
    finally:
        signal.set_wakeup_fd(wakeup)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if ends_us_too:
        if signal.SIGINT in received:
            raise KeyboardInterrupt
        for number in (signal.SIGTERM, signal.SIGHUP):
            if number in received:
                signal.raise_signal(number)
    return status if status >= 0 else 128 - status


def python_of(command: Sequence[str], path: str | None = None) -> list[str] | None:
    """Return the Python that a command starts, or `None` if it is not known to start one.

    The list holds the interpreter, and then its options that decide whether `.pth` files run.
    """
    program = shutil.which(command[0], path=path) if command else None
    if program is None:
        return None
    if os.path.basename(program) == "env":
        return python_of(*_after_env(command, path))
    words = [program, *command[1:]] if _is_python(program) else _interpreter_line(program)
    if words and os.path.basename(words[0]) == "env":
        return python_of(words, path)
    if not words or not _is_python(words[0]):
        return None
    site_options, _ = _read_arguments(words[1:])
    return [words[0], *site_options]


def script_of(command: Sequence[str], path: str | None = None) -> str | None:
    """Return the script that a command runs, directly or through Python, or `None` if no script."""
    program = shutil.which(command[0], path=path) if command else None
    if program is None:
        return None
    if os.path.basename(program) == "env":
        return script_of(*_after_env(command, path))
    if _is_python(program):
        _, script = _read_arguments(command[1:])
        return script
    return program if _interpreter_line(program) else None


def _after_env(command: Sequence[str], path: str | None) -> tuple[Sequence[str], str | None]:
    """Return the command that `env` starts, and the PATH that it is looked for in."""
    settings = list(takewhile(lambda word: word == "-S" or "=" in word, command[1:]))
    paths = [word.removeprefix("PATH=") for word in settings if word.startswith("PATH=")]
    return command[1 + len(settings) :], [path, *paths][-1]


def _is_python(program: str) -> bool:
    return _PYTHON.fullmatch(os.path.basename(program)) is not None


def _interpreter_line(script: str) -> list[str]:
    try:
        with open(script, encoding="utf-8", errors="replace") as file:
            first, second = file.readline(4096), file.readline(4096)
        if trampoline := _SHELL_TRAMPOLINE.match(second):
            folder = os.path.dirname(os.path.realpath(script))
            return shlex.split(re.sub(r'^"\$\(dirname .*\)"', shlex.quote(folder), trampoline[1]))
    except (OSError, ValueError):
        return []
    return first[2:].split() if first.startswith("#!") else []


def _read_arguments(arguments: Sequence[str]) -> tuple[list[str], str | None]:
    """Return Python's options that affect `.pth` files, and its script or else `None`."""
    options: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        found = re.fullmatch(r"-([bBdEiIOPqRsSuvx]*)([WX]?)(.*)", argument, re.DOTALL)
        if found is None or argument == "--":
            return options, next(remaining, None) if found else argument
        options += [f"-{letter}" for letter in found[1] if letter in "EIsS"]
        if found[2] and not found[3]:
            next(remaining, None)
        elif found[3] and not found[2]:
            break
    return options, None
