"""Switching the hook on. This runs at interpreter start, so its imports wait for `kernels`."""

from __future__ import annotations

import os

from kernel_lock.runtime.finder import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path
    from types import ModuleType

_location: str | None = None


def activate(path: str | os.PathLike[str] | None = None) -> Path:
    """Answer `kernels` from a lock, in this process and its children. Returns the lock's path.

    `path` is a lock, or a folder at or below a project. The default is `KERNEL_LOCK`,
    else the working directory. Raises `KernelLockError` if the lock can't be read.
    """
    from kernel_lock.lock.reader import read_lock
    from kernel_lock.project.discovery import find_lock

    lock_path = find_lock(path or os.environ.get("KERNEL_LOCK"))
    read_lock(lock_path, lazy=True)
    switch_on(str(lock_path))
    return lock_path


def switch_on(location: str) -> None:
    """Never raises: Python would swallow that at start-up, and run the job unlocked."""
    global _location
    is_first = _location is None
    _location = export(location)
    if is_first:
        when_imported({"kernels": _patch_kernels, _DIFFUSERS_ATTENTION: _patch_diffusers})


def export(location: str) -> str:
    """Hand the hook to child processes, which may start in another folder."""
    os.environ["KERNEL_LOCK"] = _absolute(location)
    bundle = os.environ.get("KERNEL_LOCK_FROM", "").strip()
    if bundle and "://" not in bundle:
        os.environ["KERNEL_LOCK_FROM"] = _absolute(bundle)
    return os.environ["KERNEL_LOCK"]


def active_location() -> str | None:
    return _location


def _absolute(path: str) -> str:
    try:
        return os.path.abspath(os.path.expanduser(path))
    except OSError:  # The working directory is gone. The first request will say so.
        return path


_DIFFUSERS_ATTENTION = "diffusers.models.attention_dispatch"


def _patch_kernels(module: ModuleType) -> None:
    # Many projects have a package of their own with this name.
    if hasattr(module, "get_kernel"):
        from kernel_lock.runtime.upstream.patch import patch_kernels

        patch_kernels(module)


def _patch_diffusers(module: ModuleType) -> None:
    from kernel_lock.runtime.upstream.callers import patch_diffusers

    patch_diffusers(module)
