"""A lock file for Hugging Face kernels, models and data sets.

The names in `__all__` are the whole public API. They load on first use, because
this module can run at interpreter start.
"""

import os

__all__ = [
    "Finding",
    "KernelLockError",
    "LoadedKernel",
    "ModelFileError",
    "PinRead",
    "activate",
    "diagnose",
    "loaded",
    "pins_read",
    "sync",
]

TYPE_CHECKING = False  # Importing `typing` would slow every interpreter start.
if TYPE_CHECKING:
    from kernel_lock.api import diagnose, sync
    from kernel_lock.errors import Finding, KernelLockError, ModelFileError
    from kernel_lock.hook.activation import activate
    from kernel_lock.hook.report import LoadedKernel, PinRead, loaded, pins_read
    from kernel_lock.version import __version__ as __version__
else:
    _MODULES = {
        "Finding": "errors",
        "KernelLockError": "errors",
        "LoadedKernel": "hook.report",
        "ModelFileError": "errors",
        "PinRead": "hook.report",
        "__version__": "version",
        "activate": "hook.activation",
        "diagnose": "api",
        "loaded": "hook.report",
        "pins_read": "hook.report",
        "sync": "api",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(f"{__name__}.{_MODULES[name]}", fromlist=[name]), name)

    def __dir__():
        return [*__all__, "__version__"]


def _start(enabled_lock: str | None = None) -> None:
    """Switch the hook on. Users' `.pth` files call this by name, so it must not move."""
    if enabled_lock or os.environ.get("KERNEL_LOCK"):
        from kernel_lock.hook.activation import start

        start(enabled_lock)
