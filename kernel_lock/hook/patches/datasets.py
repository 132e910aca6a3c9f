"""Making `datasets` load the pinned rows, where answering `huggingface_hub` is not enough.

The library gives up offline before it asks. After any failure it takes the newest rows that it has
prepared. And it keys the rows of an `hf://` path by the name of a branch, not by its commit.
"""

import glob
import os
import pickle
import posixpath
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any, Literal, cast

from kernel_lock.hook.data_answers import LOADING, DatasetAnswers
from kernel_lock.hook.patches.dataset_builders import patch_builder
from kernel_lock.hook.patches.hub_addresses import Address, patterns_in
from kernel_lock.hook.patches.hub_callers import CurrentAnswers, answers_for
from kernel_lock.hook.patches.patcher import Arguments, Original, Patcher, refusing_if_unknown
from kernel_lock.lock.pins import DatasetPin
from kernel_lock.lock.spec import Kind, Spec, is_repo
from kernel_lock.project import data_files
from kernel_lock.project.data_entries import Dataset
from kernel_lock.settings import Settings

_PUBLIC_LOADERS = ("load_dataset", "load_dataset_builder")
# In place of the splits of a config whose folder the lock doesn't list.
_UNLISTED = "**/.not-listed"

_is_locked = ContextVar("is_locked", default=False)
"""Whether the library is at work on locked data."""
_step: ContextVar[Literal["format", "configs"] | None] = ContextVar("step", default=None)
"""The part of that work, if it looks at files that may not be the ones to load."""


def patch_datasets(module: ModuleType, current: CurrentAnswers) -> None:
    loads = _Loads(module, current)
    everywhere, patcher = Patcher(sys.modules["datasets"]), Patcher(module)
    with refusing_if_unknown(module, lambda: current("dataset"), *_PUBLIC_LOADERS):
        everywhere.require("load_dataset", loads.record, "path")
        everywhere.require("load_dataset_builder", loads.record_builder, "path")
        everywhere.require("get_data_patterns", loads.find_splits, "base_path")
        everywhere.require("resolve_pattern", loads.resolve_pattern, "pattern", "base_path")
        everywhere.require("dataset_module_factory", loads.find_module, "path", "revision")
        patcher.require("increase_load_count", loads.count_unless_locked)
        everywhere.require("_raise_if_offline_mode_is_enabled", _unless_locked)
        everywhere.require("get_from_cache", loads.copy_out_of_archive, "url")
        patcher.require("CachedDatasetModuleFactory", _refuse_newest_rows)
        patcher.require("create_builder_configs_from_metadata_configs", _describe_configs)
        patch_builder(module.DatasetBuilder, current)


class _Loads:
    """The steps from a name or a path to a list of files."""

    def __init__(self, module: ModuleType, current: CurrentAnswers) -> None:
        self._module = module
        self._found: dict[object, bytes] = {}
        self._current = current

    def record(self, original: Original, call: Arguments) -> Any:
        self._record(call, streaming=bool(call.get("streaming")))
        return original(**call)

    def record_builder(self, original: Original, call: Arguments) -> Any:
        """Record a builder's data as streamed. If it downloads, that is recorded in turn."""
        self._record(call, streaming=True)
        with _setting(LOADING, self._asked_by_name(call, streaming=False)):
            return original(**call)

    def _asked_by_name(self, call: Arguments, *, streaming: bool) -> Dataset | None:
        """Return the data that a load asks of the repository that it names, if it names one."""
        if not (self._current("dataset") and (name := self._name_on_the_hub(call["path"]))):
            return None
        globs = _globs(call)
        configs = [] if globs else [glob.escape(call["name"])] if call.get("name") else None
        relative = [each for each in globs if not Address.parse(each)]
        spec = Spec.of_download(Kind.DATASET, name, _revision(call))
        return Dataset.of(spec, configs, relative, streaming)

    def _record(self, call: Arguments, *, streaming: bool) -> None:
        """Tell a recording the config and the globs, which later steps no longer show."""
        if not (self._current("dataset") and Settings.from_environment().record):
            return
        asked = self._asked_by_name(call, streaming=streaming)
        if asked and (answers := self._answers(asked.spec.repo)):
            answers.record(asked)
        for address in filter(None, map(Address.parse, _globs(call))):
            if address.repo_type == "dataset" and (answers := self._answers(address.name)):
                spec = Spec.of_download(Kind.DATASET, address.name, address.revision)
                answers.record(Dataset.of(spec, [], [address.path], streaming))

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
            with _setting(_is_locked, True):
                return find()
        # The card alone now decides the result, and is slow to parse. The library changes what it
        # gets, so each config gets a copy.
        if (key := (name, pin.commit, pin.listed)) not in self._found:
            with _setting(_is_locked, True), _setting(_step, "format"):
                self._found[key] = pickle.dumps(find())
        return pickle.loads(self._found[key])

    def find_splits(self, original: Original, call: Arguments) -> Any:
        """Let the library find a folder's splits by its files' names only if all are listed."""
        address = Address.parse(str(call["base_path"]))
        answers = address and address.repo_type == "dataset" and self._answers(address.name)
        if address and answers and _step.get() != "format":
            folder = posixpath.join(address.path, "**")
            if _step.get() is None:
                answers.pin_to_list(address.name, address.revision, [folder])
            elif (pin := answers.pin(address.name, address.revision)) and not answers.lists_all(
                pin, folder
            ):
                return {"train": [_UNLISTED]}
        return original(**call)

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
        pin = answers and answers.pin(address.name, address.revision)
        if isinstance(pin, DatasetPin) and not pin.lists_whole_commit:
            if _step.get() == "format":
                return _samples(pin, address)
            if address.path.endswith(_UNLISTED):
                datasets.refuse_unlisted(pin, [posixpath.dirname(address.path)])
        pin = answers and answers.pin_to_list(address.name, address.revision, [address.path])
        if pin and address.revision != pin.commit:
            call["pattern"] = address.at(pin.commit)
        return original(**call)

    def copy_out_of_archive(self, original: Original, call: Arguments) -> Any:
        """Allow `zip://…::hf://…` offline, which the library takes for a file on another host."""
        address = Address.parse(str(call["url"]))
        answers = address and answers_for(self._current, address.repo_type, address.name)
        is_locked = address and answers and answers.pin(address.name, address.revision)
        with _setting(_is_locked, bool(is_locked)):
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


def _samples(pin: DatasetPin, address: Address) -> list[str]:
    if not (paths := data_files.matching(pin.samples, [address.path])):
        raise FileNotFoundError(address.path)
    return [address._replace(path=path).at(pin.commit) for path in paths]


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _globs(call: Arguments) -> list[str]:
    folder = str(call.get("data_dir") or "")
    patterns = [*patterns_in(call.get("data_files"))] or (["**"] if folder else [])
    # A folder takes the place of the config's files. Beside `data_files`, it is their base.
    return [each if "://" in each else posixpath.join(folder, each) for each in patterns]


def _revision(call: Arguments) -> str | None:
    return str(call["revision"]) if call.get("revision") else None


def _unless_locked(original: Original, call: Arguments) -> Any:
    return None if _is_locked.get() else original(**call)


def _refuse_newest_rows(original: Original, call: Arguments) -> Any:
    if _is_locked.get():
        raise FileNotFoundError  # The library then raises the error that brought it here.
    return original(**call)


def _describe_configs(original: Original, call: Arguments) -> Any:
    with _setting(_step, "configs"):
        return original(**call)
