"""`run --record` inside the job: locking each request at the moment that it is made.

The job then goes on from the lock, so what was recorded is exactly what ran, and nothing is lost
if it crashes later. A process of its own does the work, so no job ever imports the Hub's API.
Where the Hub is out of reach, the request is written to a file, to be locked elsewhere.
"""

import json
import os
import re
import subprocess
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.hook.report import wanted_path, warn_once, write_wanted
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.spec import FILE_KINDS, Kind, Spec
from kernel_lock.settings import Settings
from kernel_lock.text import command
from kernel_lock.util.fs import read_chunks

# Not `-m`, which would let the job's own files stand in for modules that we import.
_COMMAND = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "from kernel_lock.commands.cli.record import main; main()"
)
# A frame of these packages only passes a request on, and so is not its caller.
_FORWARDING_PACKAGES = {"kernels", "kernel_lock", "torch", *sys.stdlib_module_names}
_SNAPSHOT_PATH = re.compile(
    r".*/models--(?P<repo>[^/]+)/snapshots/(?P<commit>[0-9a-f]{40})(?:/(?P<subfolder>.+))?"
)
_CONFIG = "config.json"
_OFFLINE_FALLBACKS = {
    "kernel": "has no build here",
    **{kind.value: "is read from the cache" for kind in FILE_KINDS},
}


class Recorder:
    """One process's requests to change the lock. Each is made only once."""

    def __init__(self, lock_path: Path) -> None:
        self._lock_path = lock_path
        self._is_locked: dict[str, bool] = {}
        self._is_offline = False
        self.wanted_kernels: set[Spec] = set()
        """The kernels that could not be locked without the Hub, and were noted in `wanted_path`."""

    def record(self, spec: Spec, lock: Lock) -> bool:
        """Declare and lock a kernel if need be, and return whether the lock may have changed."""
        caller = _caller()
        if pin := lock.answer(spec):
            # It must stay locked when whoever else asks for it goes, or on another machine.
            kinds = {asker.kind for asker in lock.askers_of(pin.spec)}
            is_borrowed = caller.module is None and kinds and "caller" not in kinds
            if caller.is_dependency or not (pin.required_by or is_borrowed):
                return False
            spec = pin.spec
        elif lock.covers(spec):
            return False
        request = {"kind": "kernel", "spec": str(spec), "asked_by": caller.module}
        if not self._lock_once(request, command("add", spec)):
            self.wanted_kernels.add(spec)
        return spec not in self.wanted_kernels

    def record_model(self, spec: Spec, paths: Sequence[str]) -> bool:
        """Declare a model so that it carries these files. Return false if that needs the Hub."""
        request = {"kind": "model", "spec": str(spec), "files": list(paths)}
        return self._lock_once(request, command("add", "--model", spec, "--files"))

    def record_dataset(
        self, spec: Spec, configs: Sequence[str] | None, globs: Sequence[str], streaming: bool
    ) -> bool:
        """Declare these configs and files of a data set. Return false if that needs the Hub."""
        request = {"kind": "dataset", "spec": str(spec), "configs": configs, "files": globs}
        return self._lock_once(
            {**request, "streaming": streaming}, command("add", "--dataset", spec)
        )

    def record_metric(self, name: str) -> bool:
        return self._lock_once({"kind": "metric", "spec": name}, command("add", "--metric", name))

    def record_load(
        self,
        name: str,
        revision: str | None,
        options: Mapping[str, str | bool],
        reads_weights: bool,
        *,
        lock: Lock,
    ) -> bool:
        """Lock a model's kernels for any hardware, and return whether the lock may have changed.

        A failure is only a warning: the library is about to give its own verdict on the load.
        """
        options = dict(options)
        subfolder = str(options.pop("subfolder", ""))
        if os.path.exists(name):
            name, subfolder = self._origin(Path(name, subfolder).absolute(), lock)
        else:
            name = _declared_name(name, revision, lock, any_revision=not reads_weights)
        locks_files = Settings.from_environment().record_files
        if lock.models:
            locks_files = not lock.leaves_unlocked(name.partition("@")[0])
        request = {
            "kind": "load",
            "spec": name,
            "options": {**options, "subfolder": subfolder} if subfolder else options,
            "files": locks_files,
            "weights": reads_weights,
        }
        if (key := json.dumps(request)) in self._is_locked:
            return False
        try:
            return self._lock_once(request, command("add", "--model", name))
        except KernelLockError as error:
            warn_once(f"{error.cause}, so its kernels are not locked; {error.remedy}")
            self._is_locked[key] = False
            return False

    def _origin(self, folder: Path, lock: Lock) -> tuple[str, str]:
        """Return the name and subfolder of the model on the Hub that a folder holds, or its path.

        The path starts from the lock's folder, if it lies in that.
        """
        if cached := _SNAPSHOT_PATH.fullmatch(folder.as_posix()):
            repo = cached["repo"].replace("--", "/")
            pin = lock.model_for(repo, cached["commit"])
            spec = pin.spec if pin else Spec(repo, "main", Kind.MODEL)
            return _name(spec), cached["subfolder"] or ""
        for pin in lock.models.values():  # It may be a `local_dir`.
            blob, config = pin.all_files.get(_CONFIG), folder / _CONFIG
            if blob and config.is_file() and blob.matches(read_chunks(config)):
                return _name(pin.spec), ""
        home = self._lock_path.parent
        return f"./{folder.relative_to(home)}" if folder.is_relative_to(home) else str(folder), ""

    def _lock_once(self, request: dict[str, Any], manual_command: str) -> bool:
        key = json.dumps(request)
        if key not in self._is_locked:
            reply = self._lock(request, manual_command)
            self._is_locked[key] = "cause" not in reply
            if reply["is_outage"]:
                self._is_offline = True
                self._note_wanted(request)
        return self._is_locked[key]

    def _lock(self, request: dict[str, Any], manual_command: str) -> dict[str, Any]:
        # Finding the Hub out of reach takes seconds, so that is done once.
        offline = {"HF_HUB_OFFLINE": "1"} if self._is_offline else {}
        result = subprocess.run(
            [sys.executable, "-c", _COMMAND],
            env={**os.environ, "KERNEL_LOCK": "off", **offline},
            input=json.dumps({**request, "lock": str(self._lock_path)}),
            stdout=subprocess.PIPE,
            text=True,
        )
        subject = f"cannot record {request['spec']}"
        if result.returncode:
            raise KernelLockError(
                f"{subject}: exit status {result.returncode}", f"run `{manual_command}`"
            )
        reply: dict[str, Any] = json.loads(result.stdout)
        if "cause" in reply and not reply["is_outage"]:
            raise KernelLockError(f"{subject}: {reply['cause']}", reply["remedy"])
        return reply

    def _note_wanted(self, request: dict[str, Any]) -> None:
        path = wanted_path(self._lock_path)
        with file_errors(f"write to {path}", "name another file with KERNEL_LOCK_REPORT"):
            write_wanted(path, request)
        if fallback := _OFFLINE_FALLBACKS.get(request["kind"]):
            warn_once(
                f"{request['spec']} can't be locked without the Hub, so it is noted in {path}, "
                f"and {fallback} for now"
            )


def is_outage(error: BaseException | None) -> bool:
    """Tell whether a library's error comes from a Hub that is out of reach."""
    while error:
        names = {each.__name__ for each in type(error).__mro__}
        if names & {"ConnectionError", "TransportError"}:  # Offline mode raises the first.
            return True
        error = error.__cause__ or error.__context__
    return False


def _declared_name(name: str, revision: str | None, lock: Lock, *, any_revision: bool) -> str:
    """Return the name for a model's entry. With `any_revision`, any pin of it will do."""
    pins = [lock.model_for(name, revision), *(lock.pins_named(name) if any_revision else ())]
    asked = Spec.of_download(Kind.MODEL, name, revision)
    return _name(next((pin.spec for pin in pins if pin), asked))


def _name(spec: Spec) -> str:
    # Without its ref, an old name such as `gpt2` would pass for a mistyped folder.
    return spec.repo if spec.ref == "main" and "/" in spec.repo else str(spec)


class _Caller(NamedTuple):
    module: str | None
    """The top-level module that asks, or `None` if it is not an installed package."""
    is_dependency: bool


def _caller() -> _Caller:
    depth = 0
    for frame, _ in traceback.walk_stack(sys._getframe()):
        depth += frame.f_code.co_name == "resolve_kernel_tree"  # Calls itself for dependencies.
        module = str(frame.f_globals.get("__name__")).partition(".")[0]
        if module not in _FORWARDING_PACKAGES or module == "__main__":
            is_installed = "-packages/" in frame.f_code.co_filename
            return _Caller(module if is_installed else None, depth > 1)
    return _Caller(None, depth > 1)
