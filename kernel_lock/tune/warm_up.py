"""This module runs the warm-up job, and gives its processes a folder for their records."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.launch.run import job_environment, run_as_child
from kernel_lock.runtime.tuning.records import compiler_folder
from kernel_lock.settings import TUNE_VARIABLE


@contextmanager
def records_folder(lock_path: Path) -> Iterator[Path]:
    """Yield a temporary folder for records, beside the lock so that every node can reach it."""
    with file_errors(f"write to {lock_path.parent}"):
        folder = tempfile.TemporaryDirectory(
            prefix=".kernel-lock-tune-", dir=lock_path.parent, ignore_cleanup_errors=True
        )
    with folder as name:
        Path(name, ".gitignore").write_text("*\n")
        try:
            yield Path(name).absolute()
        finally:
            if compiled := compiler_folder(Path(name)):
                shutil.rmtree(compiled, ignore_errors=True)


def run_warm_up(command: Sequence[str], lock_path: Path, folder: Path) -> None:
    """Run the command under the lock, with its records going to `folder`."""
    if status := run_as_child(command, {**job_environment(lock_path), TUNE_VARIABLE: str(folder)}):
        raise KernelLockError(
            f"the warm-up job ended with exit status {status}, so the lock was not changed",
            "fix what it reported, and run this again",
        )
