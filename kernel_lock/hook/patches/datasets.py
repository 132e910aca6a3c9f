"""Making `datasets` load the pinned rows, where answering `huggingface_hub` is not enough.

The library gives up offline before it asks. After any failure it takes the newest rows that it has
prepared. And it keys the rows of an `hf://` path by the name of a branch, not by its commit.
"""

import glob
import os
import pickle
import posixpath
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any, cast

from kernel_lock.hook.data_answers import DatasetAnswers, taking_samples
from kernel_lock.hook.fetching import DownloadOptions
from kernel_lock.hook.patches.hub_addresses import Address
from kernel_lock.hook.patches.hub_callers import CurrentAnswers, answers_for
from kernel_lock.hook.patches.patcher import Arguments, Original, Patcher, refusing_if_unknown
from kernel_lock.hook.prepared_data import PreparedData, own_root
from kernel_lock.lock.pins import DatasetPin, FilesPin
from kernel_lock.lock.spec import Kind, Spec, is_repo
from kernel_lock.project import data_files
from kernel_lock.project.data_entries import Dataset
from kernel_lock.settings import Settings

_is_locked = ContextVar("is_locked", default=False)
"""Whether the library is working out how to load a locked data set."""


def patch_datasets(module: ModuleType, current: CurrentAnswers) -> None:
    loads, builders = _Loads(module, current), _Builders(current)
    everywhere, patcher = Patcher(sys.modules["datasets"]), Patcher(module)
    with refusing_if_unknown(module, "load_dataset_builder", lambda: current("dataset")):
        everywhere.require("load_dataset", loads.record, "path")
        everywhere.require("resolve_pattern", loads.resolve_pattern, "pattern", "base_path")
        everywhere.require("dataset_module_factory", loads.find_module, "path", "revision")
        patcher.require("increase_load_count", loads.count_unless_locked)
        patcher.require("_raise_if_offline_mode_is_enabled", _unless_locked)
        patcher.require("CachedDatasetModuleFactory", _refuse_newest_rows)
        patcher.require("create_builder_configs_from_metadata_configs", _from_samples)
        builder = Patcher(module.DatasetBuilder)
        builder.require("_build_cache_dir", builders.choose_folder)
        builder.require("download_and_prepare", builders.fetch_first)
        builder.require("_download_and_prepare", _start_afresh)
        builder.require("_save_info", _seal)


class _Loads:
    """The steps from a name or a path to a list of files."""

    def __init__(self, module: ModuleType, current: CurrentAnswers) -> None:
        self._module = module
        self._found: dict[object, bytes] = {}
        self._current = current

    def record(self, original: Original, call: Arguments) -> Any:
        """Tell a recording the config and the globs, which later steps no longer show."""
        if not (self._current("dataset") and Settings.from_environment().record):
            return original(**call)
        folder, streaming = str(call.get("data_dir") or ""), bool(call.get("streaming"))
        patterns = [*_patterns(call.get("data_files"))] or (["**"] if folder else [])
        # A folder takes the place of the config's files. Beside `data_files`, it is their base.
        globs = [each if "://" in each else posixpath.join(folder, each) for each in patterns]
        if name := self._name_on_the_hub(call["path"]):
            configs = [] if globs else [glob.escape(call["name"])] if call.get("name") else None
            relative = [each for each in globs if not Address.parse(each)]
            if answers := self._answers(name):
                spec = Spec.of_download(Kind.DATASET, name, _revision(call))
                answers.record(Dataset.of(spec, configs, relative, streaming))
        for address in filter(None, map(Address.parse, globs)):
            if address.repo_type == "dataset" and (answers := self._answers(address.name)):
                spec = Spec.of_download(Kind.DATASET, address.name, address.revision)
                answers.record(Dataset.of(spec, [], [address.path], streaming))
        return original(**call)

    def find_module(self, original: Original, call: Arguments) -> Any:
        if not (answers := cast(DatasetAnswers | None, self._current("dataset"))):
            return original(**call)
        path = str(call["path"])
        bucket = Address.parse(path if "://" in path else f"hf://{path}")
        if bucket and bucket.repo_type == "bucket" and not os.path.isdir(path):
            answers.refuse_bucket(bucket.name)
        name = self._name_on_the_hub(path)
        pin = name and self._answers(name) and answers.pin_to_read(name, _revision(call))
        if not isinstance(pin, DatasetPin):
            return original(**call)
        if pin.blob(data_files.script_of(pin)):
            answers.refuse(pin, *data_files.script_refusal(pin))
        # For a commit, the library doesn't ask the viewer, which knows only `main`.
        find = partial(original, **{**call, "revision": pin.commit})
        if call.get("data_dir") or call.get("data_files") or not pin.configs:
            with _loading_locked_data():
                return find()
        # The card alone now decides the result, and is slow to parse. The library changes what it
        # gets, so each config gets a copy.
        if (key := (name, pin.commit, pin.listed)) not in self._found:
            with _loading_locked_data(), taking_samples():
                self._found[key] = pickle.dumps(find())
        return pickle.loads(self._found[key])

    def resolve_pattern(self, original: Original, call: Arguments) -> Any:
        """Resolve a glob on the Hub at the pinned commit, so that the rows are keyed by that."""
        pattern = str(call["pattern"])
        if "://" not in pattern and not os.path.isabs(pattern):
            pattern = posixpath.join(call["base_path"], pattern)
        datasets = cast(DatasetAnswers | None, self._current("dataset"))
        if not (datasets and (address := Address.parse(pattern))):
            return original(**call)
        if address.repo_type == "bucket":
            datasets.refuse_bucket(address.name)
        answers = answers_for(self._current, address.repo_type, address.name, address.revision)
        pin = answers and answers.pin_to_list(address.name, address.revision, [address.path])
        if pin and address.revision != pin.commit:
            call["pattern"] = address.at(pin.commit)
        return original(**call)

    def count_unless_locked(self, original: Original, call: Arguments) -> Any:
        """Send no download count. For an `hf://` path it would be one for `json` or `parquet`."""
        is_builder = call.get("name") in self._module._PACKAGED_DATASETS_MODULES
        is_locked = _is_locked.get() or (is_builder and self._current("dataset"))
        return None if is_locked else original(**call)

    def _answers(self, name: str) -> DatasetAnswers | None:
        return cast(DatasetAnswers | None, answers_for(self._current, "dataset", name))

    def _name_on_the_hub(self, path: object) -> str | None:
        """Return the repository that a load names, or `None` for a builder or a local path."""
        name = str(path).removeprefix("hf://datasets/")
        is_local = os.path.isdir(str(path)) or name.endswith(".py")
        is_name = is_repo(name) or is_repo(f"any/{name}")
        is_builder = name in self._module._PACKAGED_DATASETS_MODULES
        return name if is_name and not (is_local or is_builder) else None


@contextmanager
def _loading_locked_data() -> Iterator[None]:
    token = _is_locked.set(True)
    try:
        yield
    finally:
        _is_locked.reset(token)


def _revision(call: Arguments) -> str | None:
    return str(call["revision"]) if call.get("revision") else None


def _patterns(files: Any) -> Iterator[str]:
    """Yield the globs in a `data_files` argument, whichever shape it has."""
    if isinstance(files, str | os.PathLike):
        yield str(files)
    elif isinstance(files, Mapping):
        yield from _patterns(files["path"] if files.keys() == {"split", "path"} else files.values())
    else:
        for each in files or ():
            yield from _patterns(each)


def _unless_locked(original: Original, call: Arguments) -> Any:
    return None if _is_locked.get() else original(**call)


def _refuse_newest_rows(original: Original, call: Arguments) -> Any:
    if _is_locked.get():
        raise FileNotFoundError  # The library then raises the error that brought it here.
    return original(**call)


def _from_samples(original: Original, call: Arguments) -> Any:
    """Let the library look into every config's folder. It lists the one that it loads again."""
    with taking_samples():
        return original(**call)


class _Builders:
    """The steps from a list of files to prepared rows."""

    def __init__(self, current: CurrentAnswers) -> None:
        self._current = current

    def choose_folder(self, original: Original, call: Arguments) -> Any:
        """Keep the rows of locked files apart from those that other jobs prepared, and check them.

        The path below the root stays the same, and with it every fingerprint.
        """
        builder = call["self"]
        if "://" in builder._cache_dir_root or not self._locked_files(builder):
            return original(**call)
        builder._cache_dir_root = own_root(builder._cache_dir_root)
        folder = original(**call)
        builder._kernel_lock_prepared = prepared = PreparedData(folder)
        builder._cache_downloaded_dir = str(prepared.extracted)
        prepared.set_aside_if_changed()
        return folder

    def fetch_first(self, original: Original, call: Arguments) -> Any:
        """Verify or fetch the files at once, even for prepared rows, which may point to them."""
        for (repo_type, name, commit), paths in self._locked_files(call["self"]).items():
            answers = answers_for(self._current, repo_type, name, commit)
            if answers and (pin := answers.pin_to_read(name, commit, paths)):
                answers.folder(pin, paths, DownloadOptions(token=call["self"].token))
        return original(**call)

    def _locked_files(self, builder: Any) -> dict[tuple[str, str, str], list[str]]:
        """Return the paths that a builder reads, by each locked repository and commit."""
        files: dict[tuple[str, str, str], list[str]] = {}
        urls = _patterns(builder.config.data_files) if self._current("dataset") else ()
        for address in filter(None, map(Address.parse, urls)):
            key = address.repo_type, address.name, address.revision or "main"
            files.setdefault(key, []).append(address.path)
        return {key: paths for key, paths in files.items() if self._pin(builder, *key)}

    def _pin(self, builder: Any, repo_type: str, name: str, revision: str) -> FilesPin | None:
        answers = answers_for(self._current, repo_type, name, revision)
        pin = answers.pin(name, revision) if answers else None
        if answers and isinstance(pin, DatasetPin) and builder.name == "lance":
            answers.refuse(pin, *data_files.lance_refusal(pin))
        return pin


def _prepared(builder: Any) -> PreparedData | None:
    return getattr(builder, "_kernel_lock_prepared", None)


def _start_afresh(original: Original, call: Arguments) -> Any:
    if prepared := _prepared(call["self"]):
        prepared.clear_leftovers(call["self"]._output_dir)
    return original(**call)


def _seal(original: Original, call: Arguments) -> Any:
    original(**call)
    if prepared := _prepared(call["self"]):
        prepared.seal(call["self"]._output_dir)
