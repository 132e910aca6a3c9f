"""The lock that lets one process at a time change a repository's folder."""

import os
from contextlib import suppress
from pathlib import Path

from kernel_lock.cache.layout import RepoLayout
from kernel_lock.util.fs import private_folder
from kernel_lock.util.process_lock import ProcessLock
from kernel_lock.util.progress import Progress


def repo_lock(layout: RepoLayout, subject: str, progress: Progress) -> ProcessLock:
    return ProcessLock(_folder_for_locks(layout), "kernel-lock", subject, progress)


def _folder_for_locks(layout: RepoLayout) -> Path | None:
    with suppress(OSError):
        layout.locks.mkdir(parents=True, exist_ok=True)
        if os.access(layout.locks, os.W_OK):
            return layout.locks
    with suppress(OSError):
        if private := private_folder():
            (private / layout.name).mkdir(exist_ok=True)
            return private / layout.name
    return None
