"""A Ray driver's lock, passed on to its workers.

Workers are children of the cluster and not of the driver, so they inherit nothing. Ray gives them
the job's runtime environment, to which we add variables and two modules.
"""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from inspect import signature
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, NoReturn, Protocol

from kernel_lock.errors import KernelLockError
from kernel_lock.hook import started_with
from kernel_lock.hook.hosts import HOSTS_VARIABLE
from kernel_lock.lock.location import locate_lock
from kernel_lock.settings import RECORD_VARIABLE, TUNE_VARIABLE

# Each has a `connect`, which gets the job's final settings. The second is for `ray://` addresses.
_CONNECT_MODULES = ("ray._private.worker", "ray.util.client_connect")
# The guard that `run` puts on PYTHONPATH: a Python without kernel-lock loads nothing unlocked.
_GUARD = Path(__file__).parents[1] / "startup" / "sitecustomize.py"
_COPY_NAME = "lock.toml"
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/,]*@")


class LockSwitch(Protocol):
    """The part of `activation.Hook` that this patch uses."""

    location: str | None

    @property
    def default_location(self) -> str | None: ...

    def switch_on(self, location: str) -> None: ...


def patch_ray(ray: ModuleType, hook: LockSwitch) -> None:
    if not (hasattr(ray, "init") and hasattr(ray, "remote")):  # A project's own module.
        return
    _switch_to_drivers_copy(hook)
    namespaces = [getattr(sys.modules.get(name), "__dict__", {}) for name in _CONNECT_MODULES]
    if all(map(_takes_a_job_config, (namespace.get("connect") for namespace in namespaces))):
        for namespace in namespaces:
            namespace["connect"] = _wrap_connect(namespace["connect"], ray, hook)
    else:
        vars(ray)["init"] = _refuse


def _takes_a_job_config(function: Any) -> bool:
    return callable(function) and "job_config" in signature(function).parameters


def _refuse(*_: object, **__: object) -> NoReturn:
    raise KernelLockError(
        "Ray has internals that kernel-lock doesn't recognise, so its workers would run unlocked",
        "upgrade kernel-lock, or install a release of Ray that it supports",
    )


def _wrap_connect(
    connect: Callable[..., Any], ray: ModuleType, hook: LockSwitch
) -> Callable[..., Any]:
    @wraps(connect)
    def connect_with_the_lock(*arguments: Any, **options: Any) -> Any:
        location = hook.default_location
        if not location or options.get("mode", ray.SCRIPT_MODE) != ray.SCRIPT_MODE:
            return connect(*arguments, **options)
        config = options["job_config"] = options.get("job_config") or ray.job_config.JobConfig()
        with TemporaryDirectory() as folder:  # Ray uploads the modules as it connects.
            lock = locate_lock(location) or location
            config.set_runtime_env(_locked_runtime_env(config.runtime_env, lock, Path(folder)))
            return connect(*arguments, **options)

    return connect_with_the_lock


def _locked_runtime_env(runtime_env: dict[str, Any], lock: str, folder: Path) -> dict[str, Any]:
    """Return the runtime environment with the job's lock. Its own settings take precedence."""
    given = runtime_env.get("env_vars") or {}
    if started_with.VARIABLE in given:  # Inherited from a job that is locked already.
        return runtime_env
    result = {**runtime_env, "env_vars": {**_job_variables(), "KERNEL_LOCK": lock, **given}}
    is_off = result["env_vars"]["KERNEL_LOCK"].strip().lower() == "off"
    if is_off or runtime_env.get("container") or runtime_env.get("image_uri"):
        return result  # Ray allows no modules beside a container.
    modules = [shutil.copy(_GUARD, folder)]
    # What a recording wrote into a copy would be lost.
    if RECORD_VARIABLE not in os.environ:
        (package := folder / _package_of(lock)).mkdir()
        with suppress(OSError):  # A worker says that there is no lock, if it needs one.
            shutil.copyfile(lock, package / _COPY_NAME)
            modules.append(str(package))
    return {**result, "py_modules": [*modules, *(runtime_env.get("py_modules") or [])]}


def _job_variables() -> dict[str, str]:
    """Return the job's commits and settings, without secrets: Ray stores and shows them."""
    # The commits are noted under a name that includes the id of the Jupyter server, if any.
    commits = (started_with.VARIABLE, "JPY_PARENT_PID")
    private = (*commits, RECORD_VARIABLE, HOSTS_VARIABLE, TUNE_VARIABLE)
    return {
        name: _LOGIN_IN_URL.sub("", value)
        for name, value in os.environ.items()
        if name in private or (name.startswith("KERNEL_LOCK_") and name != "KERNEL_LOCK_TOKENS")
    }


def _switch_to_drivers_copy(hook: LockSwitch) -> None:
    """On a node that lacks the lock, switch to the copy that came with the job."""
    if not hook.location or os.path.exists(hook.location):
        return
    for entry in sys.path:
        if os.path.isfile(copy := os.path.join(entry, _package_of(hook.location), _COPY_NAME)):
            os.environ["KERNEL_LOCK"] = copy
            hook.switch_on(copy)
            return


def _package_of(lock: str) -> str:
    return f"_kernel_lock_{hashlib.sha256(os.fsencode(lock)).hexdigest()[:16]}"
