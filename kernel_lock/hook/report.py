"""Reports of a job's loads and refusals: on stderr, in the log and in KERNEL_LOCK_REPORT."""

import fcntl
import json
import logging
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.pins import FilesPin, KernelPin
from kernel_lock.lock.spec import Spec
from kernel_lock.log import PREFIX, logger
from kernel_lock.settings import aborts_on_error
from kernel_lock.text import plain

Event = Literal["load", "model", "dataset", "metric", "refusal", "no-build", "untuned"]

_VARIABLE = "KERNEL_LOCK_REPORT"
_WANTED_FILE = "kernel-lock-wanted.jsonl"
_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")
_ABORT_STATUS = 2
_IS_REPORTED = "_is_reported"  # One error can pass through several contexts.

imported: dict[tuple[str, Path], KernelPin] = {}
"""The pin of each loaded kernel, by its spec and build folder, in the order of loading."""
_read: dict[tuple[Spec, str], FilesPin] = {}
_logged: set[str] = set()


@dataclass(frozen=True, kw_only=True)
class LoadedKernel:
    """One build of a kernel that this process has imported from the lock."""

    spec: str
    commit: str
    variant: str
    source: str
    """The repository that held the files. After an override or a redirect, it is not the spec's."""
    path: Path


def loaded() -> list[LoadedKernel]:
    """Return the kernels imported from the lock so far, dependencies included, in order."""
    return [
        LoadedKernel(spec=spec, commit=pin.commit, variant=path.name, source=pin.repo, path=path)
        for (spec, path), pin in imported.copy().items()
    ]


@dataclass(frozen=True, kw_only=True)
class PinRead:
    """A model, data set or metric of which this process has read a file through the lock."""

    kind: str
    """`model`, `dataset` or `metric`."""
    spec: str
    commit: str
    source: str
    """The repository that held the files. After a rename, it is not the spec's."""


def pins_read() -> list[PinRead]:
    """Return the models, data sets and metrics read through the lock so far, in order."""
    return [
        PinRead(kind=spec.kind.value, spec=str(spec), commit=commit, source=pin.repo)
        for (spec, commit), pin in _read.copy().items()
    ]


def report_load(pin: KernelPin, folder: Path) -> bool:
    """Log the first import of this build of a kernel, and return whether this was the first."""
    if is_new := (key := (str(pin.spec), folder)) not in imported:
        imported[key] = pin
        logger.info("loaded %s at %s (%s)", pin.spec, pin.commit, folder.name)
    return is_new


def report_read(pin: FilesPin) -> bool:
    """Log the first read of a pin's files, and return whether this was the first."""
    if is_new := (key := (pin.spec, pin.commit)) not in _read:
        _read[key] = pin
        logger.info("read %s at %s", pin.spec.title, pin.commit)
    return is_new


def warn_once(message: str) -> None:
    _log_once(logging.WARNING, plain(message))


@contextmanager
def refusals(on_refusal: Callable[[str], None]) -> Iterator[None]:
    """Pass any error in the block to `on_refusal`, log it, and raise it as `KernelLockError`.

    With KERNEL_LOCK_ON_ERROR=abort, the process exits instead.
    """
    try:
        yield
    except KernelLockError as error:
        if not vars(error).get(_IS_REPORTED):
            on_refusal(error.cause)
            _report(error)
        raise
    except Exception as error:
        refusal = KernelLockError(f"unexpected failure: {error!r}", "please report this as a bug")
        on_refusal(refusal.cause)
        _report(refusal)
        raise refusal from error


def _report(error: KernelLockError) -> None:
    vars(error)[_IS_REPORTED] = True
    _log_once(logging.ERROR, str(error))
    with suppress(KernelLockError):  # The variable's own value may be what is being refused.
        if aborts_on_error():
            abort()


def abort() -> NoReturn:
    """End the process at once. `SystemExit` can be caught, and ends only its own thread."""
    logging.shutdown()
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(_ABORT_STATUS)


def _log_once(level: int, message: str) -> None:
    """Log a message, and see that it reaches stderr exactly once, however logging is set up."""
    if message in _logged:
        return
    _logged.add(message)
    if logger.hasHandlers():
        logger.log(level, "%s", message)
    if not _logs_to_stderr(level) and sys.stderr:
        sys.stderr.write(f"{PREFIX}{message}\n")


def _logs_to_stderr(level: int) -> bool:
    current = logger if logger.isEnabledFor(level) else None
    while current:
        for handler in current.handlers:
            if getattr(handler, "stream", None) is sys.stderr and handler.level <= level:
                return True
        current = current.parent if current.propagate else None
    return False


def is_reporting() -> bool:
    return bool(os.environ.get(_VARIABLE))


def write_event(
    event: Event,
    *,
    lock: str | None,
    spec: str | None = None,
    commit: str | None = None,
    variant: str | None = None,
    error: str | None = None,
) -> None:
    """Append an event to KERNEL_LOCK_REPORT, if that is set. A failure raises `OSError`."""
    if is_reporting():
        facts = {"event": event, "spec": spec, "commit": commit, "variant": variant, "error": error}
        _append(os.environ[_VARIABLE], _line({**facts, "lock": lock}))


def wanted_path(lock_path: Path) -> Path:
    """Return the file in which a recording notes the requests that it can't lock offline."""
    return Path(os.environ.get(_VARIABLE) or lock_path.with_name(_WANTED_FILE))


def write_wanted(path: Path, request: dict[str, Any]) -> None:
    """Append a `wanted` event to `path`, so that `add --from` can lock the request later."""
    unknown = dict.fromkeys(["commit", "variant", "error", "lock"])
    _append(str(path), _line({"event": "wanted", **request, **unknown}))


def _line(facts: dict[str, Any]) -> bytes:
    ranks = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    origin = {
        "host": socket.gethostname(),
        "rank": next((int(rank) for rank in ranks if rank.isdecimal()), None),
        "pid": os.getpid(),
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    return f"{json.dumps({**facts, **origin})}\n".encode()


def _append(path: str, line: bytes) -> None:
    os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
    # A pipe with no reader must not block the job.
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666)
    try:
        _lock_briefly(file)
        os.write(file, line)
    finally:
        os.close(file)


def _lock_briefly(file: int) -> None:
    """Lock the file, or give up after a short wait. Unlocked appends on NFS can be lost."""
    deadline = time.monotonic() + limits.REPORT_LOCK_SECONDS
    with suppress(OSError):  # This file system has no locks.
        while time.monotonic() < deadline:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except (BlockingIOError, PermissionError):
                time.sleep(0.01)
