"""Switching the hook on. This runs at interpreter start, so its imports wait for `kernels`."""

from __future__ import annotations

import os

from kernel_lock.runtime.finder import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path
    from types import ModuleType

    from kernel_lock.runtime.session import Session


class _Hook:
    """Owns this process's session. The patches ask for it on each call, as it can be replaced."""

    def __init__(self) -> None:
        self.location: str | None = None
        self._sessions: dict[str | None, Session] = {}

    def switch_on(self, location: str) -> None:
        is_first = self.location is None
        self.location = location
        if is_first:
            diffusers = "diffusers.models.attention_dispatch"
            when_imported({"kernels": self._patch_kernels, diffusers: self._patch_diffusers})

    def session(self) -> Session:
        if self.location not in self._sessions:
            from kernel_lock.runtime.session import Session

            self._sessions.setdefault(self.location, Session(self.location))
        return self._sessions[self.location]

    def _patch_kernels(self, module: ModuleType) -> None:
        # Many projects have a package of their own with this name.
        if hasattr(module, "get_kernel"):
            from kernel_lock.runtime.upstream.patch import patch_kernels

            patch_kernels(module, self.session)

    def _patch_diffusers(self, module: ModuleType) -> None:
        from kernel_lock.runtime.upstream.diffusers import patch_diffusers

        patch_diffusers(module, self.session)


_hook = _Hook()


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
    _hook.switch_on(export(location))


def is_on() -> bool:
    return _hook.location is not None


def export(location: str) -> str:
    """Hand the hook to child processes, which may start in another folder."""
    os.environ["KERNEL_LOCK"] = _absolute(location)
    bundle = os.environ.get("KERNEL_LOCK_FROM", "").strip()
    if bundle and "://" not in bundle:
        os.environ["KERNEL_LOCK_FROM"] = _absolute(bundle)
    return os.environ["KERNEL_LOCK"]


def _absolute(path: str) -> str:
    try:
        return os.path.abspath(os.path.expanduser(path))
    except OSError:  # The working directory is gone. The first request will say so.
        return path
