"""`run --record`: locking a request the moment that a job makes it.

The job then goes on from the lock, so what was recorded is exactly what ran, and
nothing is lost if it crashes later. `add` makes the ranks take turns.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.spec import Spec
from kernel_lock.text import command

# Not `-m`, which would let the job's own files stand in for modules that we import.
_COMMAND = "import sys; sys.path[:] = filter(None, sys.path); import kernel_lock.__main__"


def record(spec: Spec, lock_path: Path) -> None:
    result = subprocess.run(
        [sys.executable, "-c", _COMMAND, "add", "--lock", str(lock_path), str(spec)],
        env={**os.environ, "KERNEL_LOCK": "", "NO_COLOR": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode:
        said = dict(re.findall(r"(?m)^(error|hint): (.*)$", result.stderr))
        last_line = result.stderr.strip().rpartition("\n")[2]
        raise KernelLockError(
            f"cannot record {spec}: {said.get('error', last_line)}",
            said.get("hint", f"run `{command('add', spec)}`"),
        )
    if "Added" in result.stderr:  # Else another rank was first.
        sys.stderr.write(result.stderr)
