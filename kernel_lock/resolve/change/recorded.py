"""Declaring what a recorded job asks for, as it runs or from the file that it wrote offline."""

import json
import mimetypes
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import NamedTuple

from kernel_lock import limits
from kernel_lock.errors import KernelLockError, UnavailableError
from kernel_lock.lock.askers import PROJECT, Need
from kernel_lock.lock.pins import FilesPin, Lock
from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.lock.table import Document, Table
from kernel_lock.lock.target import Target
from kernel_lock.needs.libraries import Answer
from kernel_lock.needs.machine import probe
from kernel_lock.needs.models import UnknownValueError
from kernel_lock.project.data_entries import Dataset
from kernel_lock.project.default_files import is_weights
from kernel_lock.project.discovery import Project
from kernel_lock.project.entries import Kernel, Model, Package, is_path, read_options
from kernel_lock.project.model_files import matching
from kernel_lock.remote.errors import NotFoundError
from kernel_lock.resolve.change.data import declare_metric, record_dataset
from kernel_lock.resolve.change.draft import Draft
from kernel_lock.resolve.change.model_entries import entry_for_files, widened
from kernel_lock.resolve.locate import NoSuchRefError
from kernel_lock.util.fs import read_text

_REPORT_SUFFIXES = (".jsonl", ".ndjson", ".json")
_REPORT_START = b'{"event":'
_REMEDY = "name the file that `kernel-lock run --record` wrote"


class ModelLoad(NamedTuple):
    """A model that transformers or diffusers is asked to load, with its options."""

    model: Model
    locks_files: bool
    reads_weights: bool
    variant: str | None = None

    @classmethod
    def read(cls, request: Table, project: Project) -> "ModelLoad":
        """Read a job's request. A path in it starts from the lock's folder."""
        name, options = request.require("spec", str), read_options(request.table("options"))
        model = Model.of(name, options)
        if is_path(name):
            model = Model.typed(str(project.lock_path.parent / name), options, project.folder)
        files, weights = (bool(request.get(key, bool)) for key in ("files", "weights"))
        return cls(model, files, weights, request.table("options").get("variant", str))


@dataclass
class Requests:
    """What jobs asked for and could not lock, as read from the files that they wrote."""

    kernels: dict[Spec, tuple[str | None, Target | None]] = field(default_factory=dict)
    """For each kernel, the module that asked and the job's target, or `None` if unknown."""
    models: dict[Spec, set[str]] = field(default_factory=dict)
    """For each model, the paths and globs that the job asked for."""
    whole: set[Spec] = field(default_factory=set)
    """The models whose weights the job may have gone on to load, had it not been stopped."""
    loads: dict[ModelLoad, None] = field(default_factory=dict)
    datasets: dict[Dataset, None] = field(default_factory=dict)
    metrics: dict[str, None] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    """The `path:line` of each line that is not JSON, as a killed job can leave."""


def record_kernel(draft: Draft, spec: Spec, package: Package | None) -> Draft:
    """Declare a kernel that a job has asked for, from its own code or from a package's."""
    target = probe(gpu=False).target if package else None
    return _declare_kernel(draft, spec, package, target).resolve()


def _declare_kernel(
    draft: Draft, spec: Spec, package: Package | None, target: Target | None
) -> Draft:
    """Declare a kernel that a job asked for, unless it is declared. The job ran on `target`."""
    if spec in draft.declarations.named:
        return draft
    entry = Kernel(spec, Need(), PROJECT)
    # A package whose code doesn't name the kernel has only passed on the project's choice.
    if package and (need := _need_of(package, spec, draft)):
        when = Need(need.when) if target and target.meets(need.when) else Need()
        entry = Kernel(spec, when, package.name)
    try:
        if spec not in draft.start.lock.kernels:
            draft.locator.locate(spec)
    except NoSuchRefError:  # The job goes on to its fallback, as it would unlocked.
        entry = replace(entry, need=replace(entry.need, optional=True))
    return draft.with_declarations(draft.declarations.with_kernels([entry]))


def _need_of(package: Package, spec: Spec, draft: Draft) -> Need | None:
    with suppress(KernelLockError):
        return draft.libraries.package(package)[1].needs.get(spec)
    return None


def record_files(draft: Draft, spec: Spec, asked: Iterable[str], *, weights: bool = False) -> Draft:
    """Declare a model that a job has read, so that it carries these paths and globs.

    It carries its weights only once the job has asked for some, or with `weights`.
    """
    draft, pin = _pinned(draft, spec)
    if weights:
        entry = widened(entry_for_files(pin.spec, draft.declarations), pin, weights=True)
        draft, pin = _pinned(_declare(draft, entry).resolve_and_continue(), spec)
    paths: defaultdict[Model, list[str]] = defaultdict(list)
    for path in _missing(pin, {*asked}):
        paths[entry_for_files(pin.spec, draft.declarations, path)].append(path)
    for entry, its_paths in paths.items():
        draft = _declare(draft, widened(entry, pin, its_paths))
    return draft.resolve()


def _missing(pin: FilesPin, asked: set[str]) -> set[str]:
    """Return the paths to add for these names and globs, less the copies that globs also match."""
    files = pin.all_files
    by_glob = matching(files, asked - files.keys())
    if any(is_weights(path) for path in by_glob & pin.files.keys()):
        by_glob = {path for path in by_glob if not is_weights(path)}
    return ((asked | by_glob) & pin.other_files.keys()) - pin.excluded


def record_load(draft: Draft, load: ModelLoad) -> Draft:
    """Declare a model as the job loads it, and lock the kernels that it needs on any hardware.

    A kernel that can't be locked is skipped, so that the job goes on. The gates then fail for
    the machines that would ask for it.
    """
    model = load.model
    if spec := model.spec:
        if load.locks_files or draft.start.lock.model_for(spec.repo, spec.ref):
            draft, pin = _pinned(draft, spec)
            spec = pin.spec
        upgraded = draft.with_upgraded_lists([spec], kernels=False)
        draft = (
            upgraded
            if upgraded.declarations is draft.declarations
            else upgraded.resolve_and_continue()
        )
        names = (each.name for each in draft.declarations.models if each.spec == spec)
        model = replace(model, name=next(names, model.name))
    model, answer = _ask(draft, model)
    if answer and model.spec is None and _is_covered(answer, draft.start.lock):
        return draft.resolve()  # A job can load any number of its own checkpoints.
    draft = _declare_load(draft, model, load.reads_weights)
    draft = _with_kernels(draft, answer) if answer else draft.resolve()
    if not (load.variant and spec and spec in draft.new.models):
        return draft
    # From a folder that the job has downloaded, it reads the variant without asking for it.
    glob = posixpath.join(model.subfolder, f"*.{load.variant}[.-]*")
    paths = matching(draft.new.models[spec].all_files, [glob])
    paths = {path for path in paths if path.endswith(".safetensors")} or paths
    return record_files(draft.starting_from(draft.new), spec, paths)


def _pinned(draft: Draft, spec: Spec) -> tuple[Draft, FilesPin]:
    """Return the model's pin, after declaring it with its small files if it has none."""
    if pin := draft.start.lock.model_for(spec.repo, spec.ref):
        return draft, pin
    draft = _declare(
        draft, widened(entry_for_files(spec, draft.declarations), None)
    ).resolve_and_continue()
    return draft, draft.start.lock.models[spec]


def _declare(draft: Draft, entry: Model) -> Draft:
    return draft.with_declarations(draft.declarations.with_model(entry))


def _ask(draft: Draft, model: Model) -> tuple[Model, Answer | None]:
    """Return the model with the options that its library takes, and its kernels if they are new."""
    lock = draft.start.lock
    if any(asker.key == model.asker.key for asker in lock.askers):
        return model, None
    try:
        (answer,) = draft.libraries.ask(
            [model], (), draft.api, pins=lambda spec: lock.model_for(spec.repo, spec.ref)
        )
    except UnknownValueError as error:  # The job has registered its own, or is about to fall back.
        options = tuple(each for each in model.options if each[0] != error.option)
        if options == model.options:
            raise
        return _ask(draft, replace(model, options=options))
    return model, answer


def _is_covered(answer: Answer, lock: Lock) -> bool:
    """Tell whether the declared models need each of these kernels on the same hardware."""
    known = {each for asker in lock.askers if asker.kind == "model" for each in asker.needs.items()}
    return known.issuperset(answer.asker.needs.items())


def _declare_load(draft: Draft, model: Model, reads_weights: bool) -> Draft:
    """Declare a load. It takes over the files of an entry that was only there to carry them."""
    entries = {each.identity: each for each in draft.declarations.models}
    entry, carrier = entries.get(model.identity), entries.get((model.name, ()))
    is_spare = carrier and not carrier.locks_kernels
    if not entry and carrier and is_spare and (carrier.lacks_weights or not model.is_narrowed):
        draft = draft.with_declarations(draft.declarations.without_entries([carrier]))
        entry = model.with_choice(carrier.choice)
    entry = replace(entry or model, locks_kernels=True)
    pin = draft.start.lock.models.get(model.spec) if model.spec else None
    carries_none = entry.choice and pin and not any(map(is_weights, pin.files))
    if reads_weights and (entry.lacks_weights or carries_none):
        entry = widened(entry, pin, weights=True)
    return _declare(draft, entry)


def _with_kernels(draft: Draft, answer: Answer) -> Draft:
    notes = (f"{answer.entry.name}: {note}" for note in answer.notes)
    draft = draft.with_messages(notes=notes, skipped=answer.unknown)
    lock = replace(draft.start.lock, askers=(*draft.start.lock.askers, answer.asker))
    try:
        return draft.starting_from(lock).resolve()
    except UnavailableError:
        raise
    except KernelLockError as error:  # A declared target needs a kernel that can't be had.
        unpinned = answer.asker.needs.keys() - lock.kernels.keys()
        draft = draft.starting_from(replace(lock, skipped=lock.skipped | unpinned)).resolve()
        warning = f"{error.cause}; {error.remedy}, and run `kernel-lock lock`"
        return draft.with_messages(warnings=[warning])


# The file that a job writes when it can't reach the Hub


def declare_recorded(draft: Draft, requests: Requests) -> Draft:
    """Declare the requests as `run --record` would. The caller must resolve the result.

    An offline job stops at a model's first missing file, so a model gets its default files, and
    the kernels of a plain load if the job didn't get as far as loading it.
    """
    warnings = (f"{place} is not JSON, and is ignored" for place in requests.unreadable)
    draft = draft.with_messages(warnings=warnings)
    distributions = packages_distributions() if requests.kernels else {}
    try:
        for spec, (module, target) in sorted(requests.kernels.items()):
            names = distributions.get(module or "")
            draft = _declare_kernel(draft, spec, Package.named(names[0]) if names else None, target)
        for dataset in requests.datasets:
            draft = record_dataset(draft, dataset)
            draft = draft.starting_from(draft.new)
        for metric in requests.metrics:
            draft = declare_metric(draft, metric)
        return _add_models(draft, requests)
    except NotFoundError as error:
        remedy = f"{error.remedy}; to go without it, delete its lines from the file"
        raise NotFoundError(error.cause, remedy) from None


def _add_models(draft: Draft, requests: Requests) -> Draft:
    for load in requests.loads:
        draft = _add_load(draft, load)
    loaded = {load.model.spec for load in requests.loads}
    for spec, paths in sorted(requests.models.items()):
        is_whole = spec in requests.whole and spec not in loaded
        draft = draft.with_upgraded_lists([spec], kernels=False)
        draft = record_files(draft, spec, paths, weights=is_whole)
        draft = draft.starting_from(draft.new)
        pin = draft.new.model_for(spec.repo, spec.ref)
        entry = entry_for_files(pin.spec if pin else spec, draft.declarations)
        if is_whole and not entry.locks_kernels:
            load = ModelLoad(Model(entry.name), locks_files=True, reads_weights=True)
            draft = _add_load(draft, load)
    return draft


def _add_load(draft: Draft, load: ModelLoad) -> Draft:
    try:
        loaded = record_load(draft, load)
    except UnavailableError:
        raise
    except KernelLockError as error:  # A checkpoint, say, that is only on the job's machine.
        warning = f"the kernels of {load.model.name} are not locked: {error.cause}; {error.remedy}"
        return draft.with_messages(warnings=[warning])
    return loaded.starting_from(loaded.new)


def names_a_report(name: str) -> bool:
    """Tell whether a value of `--from` is a job's report, by its suffix or its first bytes."""
    if name.lower().endswith(_REPORT_SUFFIXES):
        return not os.path.isdir(name)
    if os.path.isfile(name):
        with suppress(OSError), open(name, "rb") as file:
            return file.read(len(_REPORT_START)) == _REPORT_START
    return False


def read_requests(paths: Sequence[Path], project: Project) -> Requests:
    requests = Requests()
    for path in paths:
        for line in _wanted_lines(path, requests.unreadable):
            _add_line(line, requests, project)
    if replace(requests, unreadable=[]) == Requests():
        names = " or ".join(map(str, paths))
        raise KernelLockError(f"there is no request of a recorded job in {names}", _REMEDY)
    return requests


def _is_media(path: str) -> bool:
    return (mimetypes.guess_type(path)[0] or "").startswith(("image/", "audio/", "video/"))


def _wanted_lines(path: Path, unreadable: list[str]) -> Iterator[Table]:
    for number, text in enumerate(read_text(path, limits.LOCK_BYTES).split("\n"), 1):
        try:
            values = json.loads(text.strip() or "{}")
        except (ValueError, RecursionError):
            unreadable.append(f"{path}:{number}")
            continue
        if isinstance(values, dict) and values.get("event") == "wanted":
            yield Table(Document(f"{path}:{number}", "", _REMEDY), "", values)


def _add_line(line: Table, requests: Requests, project: Project) -> None:
    kind, text = line.require("kind", str), line.require("spec", str)
    if kind == "model":
        spec, paths = line.spec("spec", text, Spec.of_model), line.strings("files")
        requests.models.setdefault(spec, set()).update(paths)
        if not (paths and all(map(_is_media, paths))):
            requests.whole.add(spec)
    elif kind == "load":
        requests.loads[ModelLoad.read(line, project)] = None
    elif kind == "dataset":
        requests.datasets[dataset_request(line)] = None
    elif kind == "metric":
        requests.metrics[text] = None
    elif kind == "kernel":
        spec, origin = line.spec("spec", text), (line.get("asked_by", str), _target(line))
        if requests.kernels.setdefault(spec, origin) != origin:
            requests.kernels[spec] = None, None  # Several ask for it, so the project needs it.
    else:
        line.fail(
            "kind", "is not `kernel`, `model`, `load`, `dataset` or `metric`", "upgrade kernel-lock"
        )


def dataset_request(line: Table) -> Dataset:
    """Read what a job asked for of a data set. No `configs` means the default one."""
    return Dataset.of(
        line.spec("spec", line.require("spec", str), partial(Spec.of, Kind.DATASET)),
        None if line.get("configs", list) is None else line.strings("configs"),
        line.strings("files"),
        bool(line.get("streaming", bool)),
    )


def _target(line: Table) -> Target | None:
    with suppress(KernelLockError):
        return Target.parse(line.require("target", str))
    return None
