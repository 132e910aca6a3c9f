"""A guard against unlocked loads in a Python that lacks the hook.

`run` puts this folder on PYTHONPATH. The module runs at the start of every Python that the command
starts, from 3.7 on, and can't rely on kernel-lock being installed there.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# Every load passes through the second. The first refuses before anything is downloaded.
_KERNEL_FUNCTIONS = ("get_kernel", "_import_from_path")
_HUB_FUNCTIONS = {
    "huggingface_hub.file_download": ("hf_hub_download", "try_to_load_from_cache"),
    "huggingface_hub._snapshot_download": ("snapshot_download",),
}
# These libraries would turn to their own caches after a refusal.
_LOADERS = {
    "datasets.load": ("dataset", ("CachedDatasetModuleFactory",)),
    "evaluate.loading": ("metric", ("CachedEvaluationModuleFactory", "HubEvaluationModuleFactory")),
}

_printed: "set[str]" = set()


class UnlockedError(Exception):
    """A refusal of an unlocked load. It derives from no error class that libraries swallow."""


def _guard_imports() -> None:
    """Guard `kernels`, and the readers of each other kind that the lock holds."""
    importlib = sys.modules["_frozen_importlib"]
    find_spec = importlib._find_spec

    def find_and_guard(name: str, *arguments: "Any") -> "Any":
        spec = find_spec(name, *arguments)
        is_guarded = (
            name == "kernels"
            or (name in _HUB_FUNCTIONS and any(map(_job_locks, ("model", "dataset"))))
            or (name in _LOADERS and _job_locks(_LOADERS[name][0]))
        )
        if is_guarded and spec and spec.loader:
            spec.loader = _Loader(spec.loader)
        return spec

    vars(importlib)["_find_spec"] = find_and_guard


class _Loader:
    def __init__(self, real: "Any") -> None:
        self._real = real

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._real, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        for name in _HUB_FUNCTIONS.get(module.__name__, ()):
            setattr(module, name, _guarded(getattr(module, name), _reads_a_locked_kind))
        for name in set(_LOADERS.get(module.__name__, ("", ()))[1]).intersection(vars(module)):
            setattr(module, name, _guarded(getattr(module, name), lambda *_, **__: True))
        if hasattr(module, "get_kernel"):  # Many projects have a package of their own by this name.
            modules = [m for name, m in list(sys.modules.items()) if name.startswith("kernels.")]
            for each in [module, *modules]:
                for name in set(_KERNEL_FUNCTIONS).intersection(vars(each)):
                    setattr(each, name, _guarded(getattr(each, name), lambda *_, **__: True))


def _job_locks(kind: str) -> bool:
    """Tell whether the job's lock holds this kind, as `hook/started_with.py` has noted."""
    return f"{kind}s" in _setting("_KERNEL_LOCK_STARTED_WITH").split()


def _reads_a_locked_kind(*arguments: "Any", **options: "Any") -> bool:
    # An upload reads the model card that it replaces.
    is_card = "README.md" in (*arguments[1:2], options.get("filename"))
    is_hub_command = os.path.basename(sys.argv[0]) in ("hf", "huggingface-cli", "kernels")
    return _job_locks(options.get("repo_type") or "model") and not (is_card or is_hub_command)


def _guarded(
    function: "Callable[..., Any]", applies: "Callable[..., bool]"
) -> "Callable[..., Any]":
    from functools import wraps

    @wraps(function)
    def guard(*arguments: "Any", **options: "Any") -> "Any":
        if applies(*arguments, **options) and not _is_hook_on():  # `activate()` can come late.
            _refuse_or_warn(str(arguments[0] if arguments else options.get("repo_id")))
        return function(*arguments, **options)

    return guard


def _refuse_or_warn(subject: str) -> None:
    is_allowed = _setting("KERNEL_LOCK_UNLOCKED") == "allow"
    cause = f"{sys.executable} lacks kernel-lock, so " + (
        "its kernels and models load unlocked" if is_allowed else f"{subject} would load unlocked"
    )
    message = f"{cause}\nhint: install kernel-lock in that Python's own environment"
    if message not in _printed:
        _printed.add(message)
        print(f"kernel-lock: {message}", file=sys.stderr, flush=True)
    if is_allowed:
        return
    _report(subject, cause)
    if _setting("KERNEL_LOCK_ON_ERROR") == "abort":
        sys.stdout.flush()
        os._exit(2)
    raise UnlockedError(message)


def _report(subject: str, cause: str) -> None:
    """Append a refusal to KERNEL_LOCK_REPORT, with the keys that `hook/report.py` writes."""
    import json
    import socket
    import time
    from contextlib import suppress

    rank = _setting("RANK") or _setting("SLURM_PROCID") or _setting("OMPI_COMM_WORLD_RANK")
    event = {
        **dict.fromkeys(["commit", "variant", "lock"]),
        "event": "refusal",
        "spec": subject,
        "error": cause,
        "host": socket.gethostname(),
        "rank": int(rank) if rank.isdecimal() else None,
        "pid": os.getpid(),
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    if os.environ.get("KERNEL_LOCK_REPORT"):
        path = os.environ["KERNEL_LOCK_REPORT"]
        with suppress(OSError):  # The refusal is on stderr already.
            os.makedirs(os.path.dirname(path), exist_ok=True)
            file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666)
            os.write(file, f"{json.dumps(event)}\n".encode())
            os.close(file)


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _is_hook_on() -> bool:
    hook = getattr(sys.modules.get("kernel_lock.hook.activation"), "hook", None)
    return bool(hook and hook.location)


def _leave_job_cache() -> None:
    """Let this Python download into the shared cache. See `store/cache/location.py`."""
    _, found, rest = os.environ.get("HF_HUB_CACHE", "").partition("/job-caches/")
    if found and rest.count("/") > 1:
        os.environ["HF_HUB_CACHE"] = "/" + rest.split("/", 2)[2]


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if _setting("KERNEL_LOCK") in ("", "off") and not _is_hook_on():
        _leave_job_cache()
    elif not _is_hook_on():
        if getattr(PathFinder.find_spec("kernel_lock"), "origin", None):
            import_module("kernel_lock")._start()  # Installed with `--target`, or on PYTHONPATH.
        else:
            _leave_job_cache()
            _guard_imports()
    # Run the user's own `sitecustomize`. If there is none, `site` ignores the `ImportError`.
    del sys.modules[__name__]
    import_module(__name__)


if __name__ == "sitecustomize":
    _start()
