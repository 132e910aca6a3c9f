"""`run --record`: locking a request the moment that a job makes it.

The job then goes on from the lock, so what was recorded is exactly what ran, and nothing is lost
if it crashes later. A process of its own does the work, so no job ever imports the Hub's API.
"""

import json
import os
import subprocess
import sys
import traceback
from pathlib import Path
from typing import NamedTuple

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.model import Lock
from kernel_lock.lock.spec import Spec
from kernel_lock.text import command

# Not `-m`, which would let the job's own files stand in for modules that we import.
_COMMAND = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "from kernel_lock.cli.record import main; main()"
)
# These stand between a caller and us.
_RELAYS = {"kernels", "kernel_lock", "torch", *sys.stdlib_module_names}


class _Caller(NamedTuple):
    module: str | None
    """The top-level name of the installed package that asks. `None` for the project's own code."""
    is_dependency: bool


class Recorder:
    def __init__(self, lock_path: Path) -> None:
        self._lock_path = lock_path
        self._recorded: set[Spec] = set()

    def record(self, spec: Spec, lock: Lock) -> bool:
        """Returns whether the lock may have changed."""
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
        if spec not in self._recorded:
            self._declare(spec, caller)
            self._recorded.add(spec)
        return True

    def _declare(self, spec: Spec, caller: _Caller) -> None:
        request = {"repo": spec.repo, "ref": spec.ref, "module": caller.module}
        result = subprocess.run(
            [sys.executable, "-c", _COMMAND],
            env={**os.environ, "KERNEL_LOCK": "off"},
            input=json.dumps({**request, "lock": str(self._lock_path)}),
            stdout=subprocess.PIPE,
            text=True,
        )
        if result.returncode:
            raise KernelLockError(
                f"cannot record {spec}: exit status {result.returncode}",
                f"run `{command('add', spec)}`",
            )
        if result.stdout:
            failure = json.loads(result.stdout)
            raise KernelLockError(f"cannot record {spec}: {failure['cause']}", failure["remedy"])


def _caller() -> _Caller:
    depth = 0
    for frame, _ in traceback.walk_stack(sys._getframe()):
        depth += frame.f_code.co_name == "resolve_kernel_tree"  # Calls itself for dependencies.
        module = str(frame.f_globals.get("__name__")).partition(".")[0]
        if module not in _RELAYS or module == "__main__":
            is_installed = "-packages/" in frame.f_code.co_filename
            return _Caller(module if is_installed else None, depth > 1)
    return _Caller(None, depth > 1)
