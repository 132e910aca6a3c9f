"""Making `evaluate.load` run a metric's locked code.

The library asks for it with `requests`, offline too. It runs a copy that it never compares with
the original, and after any failure it takes the newest copy that it has.
"""

import os
import re
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, cast
from urllib.parse import unquote

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.hook.data_answers import MetricAnswers
from kernel_lock.hook.fetching import DownloadOptions
from kernel_lock.hook.patches.hub_callers import CurrentAnswers
from kernel_lock.hook.patches.patcher import Arguments, Original, Patcher, refusing_if_unknown
from kernel_lock.hook.patches.remote_code import replace_copy
from kernel_lock.hook.report import warn_once
from kernel_lock.lock.pins import MetricPin
from kernel_lock.util.fs import children, set_aside

_MARKER = "__init__.py"
_PACKAGE_DEPTH = 4  # evaluate_modules/metrics/NAME/HASH

_loading: ContextVar[tuple[MetricPin, Path] | None] = ContextVar("loading", default=None)
"""The pin that is being loaded, and the folder of its verified files."""


def patch_evaluate(module: ModuleType, current: CurrentAnswers) -> None:
    def find_module(original: Original, call: Arguments) -> Any:
        answers = cast(MetricAnswers | None, current("space"))
        if not (answers and (name := _name_on_the_hub(call))):
            return original(**call)
        if (pin := answers.pin_to_load(name, _revision(call))) is None:
            return original(**call)
        for url in pin.external_imports:
            warn_once(f"{pin.spec.title} also runs code from {url}, which is not locked")
        token = _loading.set((pin, answers.folder(pin, pin.files, DownloadOptions())))
        try:
            return original(**{**call, "path": pin.spec.repo, "revision": pin.commit})
        finally:
            _loading.reset(token)

    patcher = Patcher(module)
    with refusing_if_unknown(module, lambda: current("space"), "load"):
        patcher.require("evaluation_module_factory", find_module, "path")
        patcher.require("cached_path", _locked_file, "url_or_filename")
        patcher.require("increase_load_count", _unless_locked)
        patcher.require("CachedEvaluationModuleFactory", _refuse_newest_copy)
        patcher.require(
            "_copy_script_and_other_resources_in_importable_dir",
            _copy_locked_code,
            "original_local_path",
            "local_imports",
        )


def _name_on_the_hub(call: Arguments) -> str | None:
    path = str(call["path"])
    is_script = os.path.isfile(os.path.join(path, f"{Path(path).name}.py"))
    if is_script or path.endswith(".py") or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", path):
        return None
    kind = call.get("module_type")
    return f"evaluate-{kind}/{path}" if kind and "/" not in path else path


def _revision(call: Arguments) -> str | None:
    revision = str(call.get("revision") or os.environ.get("HF_SCRIPTS_VERSION", ""))
    return f"v{revision}" if re.match(r"\d+\.\d+\.\d+", revision) else revision or None


def _locked_file(original: Original, call: Arguments) -> Any:
    if not (loading := _loading.get()):
        return original(**call)
    pin, folder = loading
    _, is_locked, path = str(call["url_or_filename"]).partition(f"/resolve/{pin.commit}/")
    if not is_locked:
        return _external_file(pin, original, call)
    if unquote(path) not in pin.files:
        raise FileNotFoundError(f"{pin.spec} has no file {path} at {pin.short_commit}")
    return str(folder / unquote(path))


def _external_file(pin: MetricPin, original: Original, call: Arguments) -> Any:
    """Get code from another host once, and keep to that copy, so that it also serves offline."""
    download = call["download_config"].copy()
    download.use_etag = False
    try:
        return original(**{**call, "download_config": download})
    except OSError as error:
        raise KernelLockError(
            f"{pin.spec.title} needs {call['url_or_filename']}, which is not in the lock, "
            f"and can't be fetched: {error}",
            "load the metric once under the lock where that host can be reached, "
            "and bring along HF_HOME's `evaluate` folder",
        ) from None


def _unless_locked(original: Original, call: Arguments) -> Any:
    return None if _loading.get() else original(**call)


def _refuse_newest_copy(original: Original, call: Arguments) -> Any:
    if _loading.get():
        raise FileNotFoundError  # The library then raises the error that brought it here.
    return original(**call)


def _copy_locked_code(original: Original, call: Arguments) -> Any:
    """Let the library copy the code, and then replace whatever it found in place of a copy."""
    script = original(**call)
    if not _loading.get():
        return script
    folder = Path(script).parent
    sources = {f"{name}.py": path for name, path in call["local_imports"] if os.path.isfile(path)}
    sources[Path(script).name] = call["original_local_path"]
    packages = {name for name, path in call["local_imports"] if os.path.isdir(path)}
    known = {*sources, *packages, _MARKER, "__pycache__", f"{Path(script).stem}.json"}
    with file_errors(f"put the locked code in {folder}"):
        for stray in children(folder):
            if stray.name not in known and stray.name.partition(".")[0].isidentifier():
                set_aside(stray, folder.parent, stray.name)
    for name, source in sources.items():
        replace_copy(Path(source), folder / name)
    for package in Path(script).parents[:_PACKAGE_DEPTH]:
        replace_copy(Path(os.devnull), package / _MARKER)
    return script
