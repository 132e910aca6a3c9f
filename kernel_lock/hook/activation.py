"""Switching the hook on, and patching libraries as they are imported.

The module runs at interpreter start, so it imports the rest of the package only when a
library needs patching.
"""

from __future__ import annotations

import atexit
import os
import sys

from kernel_lock.hook import started_with
from kernel_lock.hook.finder import when_imported
from kernel_lock.lock.location import locate_lock
from kernel_lock.store.cache.location import leave_job_cache, shared_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from types import ModuleType

    from kernel_lock.hook.answers import Answers
    from kernel_lock.hook.session import Session


_KERNELS_COMMANDS = ("kernels.cli", "kernels._internals.cli")
# A library's module, and the function in `patches/` that patches it. These patches pass every call
# on until the lock holds their kind, which it may gain while a notebook runs.
_HUB_PATCHES = {
    "huggingface_hub": "hub.check_layout",
    "huggingface_hub.file_download": "hub.patch_file_download",
    "huggingface_hub._snapshot_download": "hub.patch_snapshot_download",
    "huggingface_hub.hf_api": "hub.patch_api",
    "huggingface_hub.hf_file_system": "hub_file_system.patch_file_system",
    "huggingface_hub.repocard": "cards.patch_cards",
    "huggingface_hub.utils._xet": "hub.patch_xet",
    "huggingface_hub.utils._http": "hub.patch_http",
    "datasets.load": "datasets.patch_datasets",
    "evaluate.loading": "evaluate.patch_evaluate",
}
# Patched only once the lock holds models.
_LIBRARY_PATCHES = {
    "transformers.utils.hub": "libraries.patch_hub_helpers",
    "transformers.pipelines": "libraries.patch_pipelines",
    "transformers.safetensors_conversion": "libraries.patch_conversion",
    "transformers.dynamic_module_utils": "remote_code.patch_remote_code",
    "diffusers.loaders.lora_base": "libraries.patch_lora_names",
    "diffusers.utils.dynamic_modules_utils": "remote_code.patch_remote_code",
    "peft.utils.other": "libraries.patch_peft",
    "sglang.srt.model_loader.weight_utils": "libraries.patch_sglang",
    "vllm.transformers_utils.repo_utils": "libraries.patch_vllm",
}
_FILE_PATCHES = _HUB_PATCHES | _LIBRARY_PATCHES
_HUB_SETTINGS = "huggingface_hub.constants"
_RECORD_VARIABLE = "_KERNEL_LOCK_RECORD"  # As in `settings`, which is too heavy to import here.


class Hook:
    """The process's lock, the patches that are in place, and the session that answers them.

    The patches ask for the session on each call, because `activate()` replaces it.
    """

    def __init__(self) -> None:
        self.location: str | None = None
        self.enabled_lock: str | None = None
        """The lock that `kernel-lock enable` tied the environment to, if any."""
        self.start_failure: Exception | None = None
        """An error from interpreter start, with which every request is refused."""
        self._sessions: dict[str, Session] = {}
        self._covers_files: bool | None = None
        self._is_command = False
        self._patched_for_files: dict[str, object] = {}

    @property
    def default_location(self) -> str | None:
        """The lock that a child process would use now, or `None` if it has no lock."""
        named = os.environ.get("KERNEL_LOCK")
        return None if is_off(named) else named or self.enabled_lock

    def switch_on(self, location: str) -> None:
        is_first = self.location is None
        self.location, self.start_failure = location, None
        self._sessions, self._covers_files = {}, None
        if is_first:
            atexit.register(self._fail_if_bypassed)
            when_imported(
                {
                    _HUB_SETTINGS: self._choose_cache,
                    "kernels": self._patch_kernels,
                    **dict.fromkeys(_KERNELS_COMMANDS, self._exempt_commands),
                    "diffusers.models.attention_dispatch": self._patch_diffusers,
                    "ray": self._patch_ray,
                    **dict.fromkeys(_FILE_PATCHES, self._patch_for_files),
                    **self._load_watchers(),
                }
            )
        else:
            self.catch_up()

    def _load_watchers(self) -> dict[str, Callable[[ModuleType], None]]:
        if _RECORD_VARIABLE not in os.environ:
            return {}
        from kernel_lock.hook.patches.model_loads import load_watchers

        return load_watchers(self.session)

    def stand_aside(self) -> None:
        """Leave all but kernels alone in this process, which is a command and not a job."""
        self._is_command = True
        leave_job_cache()
        if settings := sys.modules.get(_HUB_SETTINGS):
            self._choose_cache(settings)

    def session(self) -> Session:
        assert self.location is not None
        if self.location not in self._sessions:
            # Import it first: that calls the hook, which would find our modules half imported.
            __import__(_HUB_SETTINGS)
            from kernel_lock.hook.job_lock import JobLock
            from kernel_lock.hook.session import Session

            is_enabled = self.location == self.enabled_lock
            session = Session(JobLock(self.location, is_enabled, self.start_failure))
            self._sessions.setdefault(self.location, session)  # Threads may get here together.
        return self._sessions[self.location]

    def answers(self, repo_type: str = "model") -> Answers | None:
        """Return the lock's answers about a type of repository, or `None` if it holds none."""
        if self._covers_files is False and self._has_gained_files():
            self._covers_files = True
            self.catch_up()
        answers = self.session().answers(repo_type) if self.covers_files() else None
        if answers and self.session().job_cache.is_outdated:
            self.catch_up()
        return answers

    def covers_files(self) -> bool:
        if self.location is None or self._is_command:
            return False
        if self._covers_files is None:
            self._covers_files = (
                self.start_failure is not None
                or os.environ.get(_RECORD_VARIABLE) == "files"
                or started_with.may_hold_files(self.location)
            )
        return self._covers_files

    def _has_gained_files(self) -> bool:
        """Tell whether `add --files` has run since the process started, as beside a notebook."""
        assert self.location is not None
        lock = locate_lock(self.location) or self.location
        return started_with.lock_version(lock) not in (None, b"1")

    def catch_up(self) -> None:
        """Apply a new lock, or a filled cache, to the libraries that are already imported."""
        if self.location is None:
            return
        if settings := sys.modules.get(_HUB_SETTINGS):
            self._choose_cache(settings)
        for module in filter(None, map(sys.modules.get, _FILE_PATCHES)):
            self._patch_for_files(module)

    def _choose_cache(self, settings: ModuleType) -> None:
        """Point `huggingface_hub` at the job's own cache, before any reader learns its path."""
        root = getattr(settings, "HF_HUB_CACHE", "")
        if self.covers_files() or shared_cache(root) != root:
            from kernel_lock.hook import job_cache
            from kernel_lock.hook.patches.hub_callers import is_hf_command

            job_cache.follow_hf_home()
            if self.covers_files() and not is_hf_command():
                self.session().job_cache.enter()
            else:
                job_cache.point_at(None)

    def _patch_for_files(self, module: ModuleType) -> None:
        # A reloaded module has new functions, and a new spec.
        is_needed = module.__name__ in _HUB_PATCHES or self._holds_models()
        if is_needed and self._patched_for_files.get(module.__name__) is not module.__spec__:
            self._patched_for_files[module.__name__] = module.__spec__
            _find_patch(module.__name__)(module, self.answers)

    def _holds_models(self) -> bool:
        return self.covers_files() and self.session().answers("model") is not None

    def _fail_if_bypassed(self) -> None:
        """End with an error if a library was loaded without `importlib`, and so ran unlocked."""
        names = getattr(sys.modules.get("kernels"), "__dict__", {})
        bypassed = (
            ["kernels"] if "get_kernel" in names and "_kernel_lock_patched" not in names else []
        )
        downloads = "huggingface_hub.file_download"
        is_unpatched = sys.modules.get(downloads) and downloads not in self._patched_for_files
        if is_unpatched and self.covers_files():
            bypassed.append("huggingface_hub")
        if bypassed:
            from kernel_lock.hook.report import abort

            for name in bypassed:
                message = f"`{name}` was loaded past Python's import system, and ran unlocked"
                print(f"kernel-lock: {message}\nhint: import it in the usual way", file=sys.stderr)
            abort()

    def _exempt_commands(self, module: ModuleType) -> None:
        from kernel_lock.hook.patches.kernels import exempt_commands

        exempt_commands(module, self.stand_aside)

    def _patch_kernels(self, module: ModuleType) -> None:
        # Many projects have a package of their own with this name.
        if hasattr(module, "get_kernel"):
            from kernel_lock.hook.patches.kernels import patch_kernels

            patch_kernels(module, self.session)

    def _patch_diffusers(self, module: ModuleType) -> None:
        from kernel_lock.hook.patches.kernels import patch_diffusers

        patch_diffusers(module, self.session)

    def _patch_ray(self, module: ModuleType) -> None:
        from kernel_lock.hook.patches.ray import patch_ray

        patch_ray(module, self)


hook = Hook()


def _find_patch(library_module: str) -> Callable[..., None]:
    """Import and return the function that patches a library's module."""
    from importlib import import_module

    module, _, function = _FILE_PATCHES[library_module].partition(".")
    patches = import_module(f".patches.{module}", __spec__.parent)
    patch: Callable[..., None] = getattr(patches, function)
    return patch


def is_off(variable: str | None) -> bool:
    """Tell whether this value of KERNEL_LOCK switches the hook off.

    An empty value doesn't: a mistake in a script must not unlock an enabled environment.
    """
    return (variable or "").strip().lower() == "off"


def start(enabled_lock: str | None) -> None:
    """Switch the hook on at interpreter start, if a lock applies.

    Python would print an error from here and run the job unlocked. So the hook goes on first,
    and a failure is kept for the first request to raise.
    """
    if enabled_lock:
        hook.enabled_lock = _encodable_path(enabled_lock)
    if not (location := hook.default_location):
        leave_job_cache()
        return
    hook.switch_on(location)
    try:
        # An enabled lock isn't exported: a child may be in another environment, with its own.
        if os.environ.get("KERNEL_LOCK"):
            hook.location = location = _export_lock(location)
        _export_paths()
        started_with.join_job(location)
    except Exception as error:
        hook.start_failure = error


def activate(path: str | os.PathLike[str] | None = None) -> Path:
    """Switch the hook on in this process and its children, and return the lock's path.

    `path` is a lock, or a folder at or below a project. The default is `KERNEL_LOCK`, else the
    enabled lock, else the working directory. An unreadable lock raises `KernelLockError`.
    """
    from kernel_lock.lock.reader import read_lock
    from kernel_lock.project.discovery import find_lock

    lock_path = find_lock(path or hook.default_location)
    read_lock(lock_path, lazy=True)
    # A spawned worker runs its script's first lines again, and must not leave its job by that.
    start_job(str(lock_path), is_new=not _is_a_worker())
    hook.switch_on(str(lock_path))
    return lock_path


def start_job(location: str, *, is_new: bool = True) -> None:
    """Set the variables that pass the lock and its current commits on to child processes.

    Unless `is_new`, a process that is already in a job with this lock keeps that job's commits.
    """
    _export_paths()
    (started_with.start_job if is_new else started_with.join_job)(_export_lock(location))


def _is_a_worker() -> bool:
    process = sys.modules.get("multiprocessing.process")
    return bool(
        process and (process.parent_process() or hasattr(process.current_process(), "_inheriting"))
    )


def _encodable_path(path: str) -> str:
    """Return `path` in a form that this locale can open.

    An earlier release of `enable` saved the path as UTF-8 text, which some locales can't encode.
    """
    try:
        os.fsencode(path)
    except UnicodeError:
        return os.fsdecode(path.encode(errors="surrogateescape"))
    return path


def _export_lock(location: str) -> str:
    """Set KERNEL_LOCK to the absolute path of `location`, and return that path.

    A relative path would break in a child process that starts in another folder.
    """
    os.environ["KERNEL_LOCK"] = _absolute(location)
    return os.environ["KERNEL_LOCK"]


def _export_paths() -> None:
    """Make the paths in KERNEL_LOCK_FROM and KERNEL_LOCK_REPORT absolute."""
    text = os.environ.get("KERNEL_LOCK_FROM", "").strip()
    if "," in text or text == "hub":
        from kernel_lock.store.source_names import is_path, split_sources

        sources = (_absolute(each) if is_path(each) else each for each in split_sources(text))
        os.environ["KERNEL_LOCK_FROM"] = ",".join(sources) or text
    elif text and "://" not in text:
        os.environ["KERNEL_LOCK_FROM"] = _absolute(text)
    if report := os.environ.get("KERNEL_LOCK_REPORT"):
        os.environ["KERNEL_LOCK_REPORT"] = _absolute(report)


def _absolute(path: str) -> str:
    try:
        return os.path.abspath(os.path.expanduser(path))
    except OSError:  # The working directory is gone. The first request will say so.
        return path
