"""Declaring data sets and metrics, as `add` and a recording do."""

import glob
import posixpath
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.metrics import metric_for
from kernel_lock.lock.pins import DatasetPin
from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.project import data_files
from kernel_lock.project.data_entries import Dataset
from kernel_lock.project.declarations import Declarations
from kernel_lock.resolve.change.draft import Draft
from kernel_lock.resolve.datasets import unmatched
from kernel_lock.resolve.metrics import find_metric
from kernel_lock.text import suggest

# A job that reads more than this many files of one folder gets all the folder's files.
_FILES_PER_FOLDER = 8


def declare_dataset(draft: Draft, new: Dataset) -> Draft:
    """Declare a data set's configs and files, beside those that are declared already."""
    declared = draft.declarations.datasets_at(new.spec)
    if declared and new.spec not in draft.start.lock.datasets:
        draft = draft.resolve_and_continue()  # Only its card says which config is the default.
    if old := next((each for each in declared if each.identity == new.identity), None):
        pin = draft.start.lock.datasets[new.spec]
        is_default_named = (old.configs is None) != (new.configs is None) and not old.is_empty
        default = data_files.chosen_configs(pin, Dataset(new.spec)) if is_default_named else ()
        new = old if _covers(pin, old, new) else old.plus(new, default)
    return draft.with_declarations(draft.declarations.with_dataset(new))


def _covers(pin: DatasetPin, old: Dataset, new: Dataset) -> bool:
    configs = {*data_files.chosen_configs(pin, old)}
    has_configs = configs.issuperset(data_files.chosen_configs(pin, new))
    return has_configs and {*new.data_files} <= {*old.data_files}


def refuse_unmatched(draft: Draft, typed: Iterable[Dataset]) -> Draft:
    """Return the resolved draft, or raise if one of the typed globs matches no file."""
    for entry in typed:
        for each in entry.data_files:
            if error := unmatched(draft.new.datasets[entry.spec], each):
                raise error
    return draft


def declare_metric(draft: Draft, text: str) -> Draft:
    """Declare the Space that `evaluate.load(text)` takes. One that is declared needs no Hub."""
    name, _, ref = text.strip().partition("@")
    pin = metric_for(draft.start.lock, name, ref or None)
    if pin and pin.spec in draft.declarations.metrics:
        return draft
    return draft.with_declarations(draft.declarations.with_metric(find_metric(draft.api, text)))


def record_dataset(draft: Draft, asked: Dataset) -> Draft:
    """Declare what a job reads of a data set, less what is locked or doesn't exist."""
    if not (pin := draft.start.lock.files_for(asked.spec)):
        draft = declare_dataset(draft, Dataset(asked.spec, configs=())).resolve_and_continue()
        pin = draft.start.lock.datasets[asked.spec]
    assert isinstance(pin, DatasetPin)
    asked = replace(asked, spec=pin.spec)
    if data_files.provides(pin, asked):
        return draft.resolve()
    asked = _with_whole_configs(pin, asked)
    lacking = _less_provided(pin, replace(asked, configs=())).data_files
    draft = declare_dataset(draft, replace(asked, data_files=_by_folder(pin, lacking)))
    if not asked.streaming:
        draft = _without_needless_streaming(draft.resolve_and_continue(), pin.spec)
    return draft.resolve()


def _with_whole_configs(pin: DatasetPin, asked: Dataset) -> Dataset:
    """Name a config in place of all its paths, so that the entry follows its shards."""
    paths = {*asked.data_files}
    for name, config in data_files.configs_of(pin).items() if len(paths) > 1 else ():
        if {*map(glob.escape, data_files.files_of(pin, config))} == paths:
            return replace(asked, configs=(name,), data_files=())
    return asked


def _less_provided(pin: DatasetPin, entry: Dataset) -> Dataset:
    """Return an entry with those of its configs and globs that the pin doesn't yet provide."""

    def lacks(configs: tuple[str, ...] | None, globs: tuple[str, ...] = ()) -> bool:
        return not data_files.provides(pin, replace(entry, configs=configs, data_files=globs))

    if entry.configs is None:
        return entry if lacks(None) else replace(entry, configs=())
    return replace(
        entry,
        configs=tuple(name for name in entry.configs if lacks((name,))),
        data_files=tuple(each for each in entry.data_files if lacks((), (each,))),
    )


def _without_needless_streaming(draft: Draft, spec: Spec) -> Draft:
    """Drop from a streaming entry what is now carried, as after a job's look at the splits."""
    pin, entries = draft.new.datasets[spec], []
    for entry in draft.declarations.datasets:
        if entry.identity != (spec, True):
            entries.append(entry)
        elif not (rest := _less_provided(pin, replace(entry, streaming=False))).is_empty:
            entries.append(replace(rest, streaming=True))
    return draft.with_declarations(replace(draft.declarations, datasets=tuple(entries)))


def _by_folder(pin: DatasetPin, globs: Collection[str]) -> tuple[str, ...]:
    """Return the globs, with `folder/*` in place of many paths that lie in it, or of all."""
    sizes = Counter(posixpath.dirname(each) for each in globs if not glob.has_magic(each))
    whole = Counter(map(posixpath.dirname, pin.all_files)) if pin.lists_whole_commit else Counter()
    crowded = [
        posixpath.join(name, "*")
        for name, size in sizes.items()
        if size > _FILES_PER_FOLDER or 1 < size == whole[name]
    ]
    kept = (each for each in globs if glob.has_magic(each) or not data_files.matches(each, crowded))
    return (*kept, *crowded)


def data_to_remove(kind: Kind, names: Iterable[str], declarations: Declarations) -> set[Spec]:
    """Return the declared data sets or metrics with these names, or raise if one isn't declared."""
    removed = set()
    for name in names:
        if not (specs := _named(kind, name, declarations)):
            known = [spec.short for spec in declarations.file_choices if spec.kind is kind]
            raise KernelLockError(
                f"`{name}` is not a {kind} of this project",
                suggest(name, known, "run `kernel-lock list` to see them"),
            )
        removed |= specs
    return removed


def _named(kind: Kind, text: str, declarations: Declarations) -> set[Spec]:
    """Return the declared specs that a name means. It may leave out the publisher or the ref."""
    typed = Spec.of(kind, text)
    name = text.strip().partition("@")[0].lower()
    return {
        spec
        for spec in declarations.file_choices
        if spec.kind is kind and ("@" not in text or spec.ref == typed.ref)
        if spec.repo_key == typed.repo_key or spec.repo_key.partition("/")[2] == name
    }
