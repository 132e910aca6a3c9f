"""Reading a model's commit: its files, its indexes, and the other models that it refers to."""

import posixpath
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.pins import FileChoice, FilesPin
from kernel_lock.lock.spec import Spec, is_commit
from kernel_lock.needs.places import (
    InvalidJsonError,
    Link,
    Repository,
    links_in,
    read_json,
    shard_names,
)
from kernel_lock.project.default_files import (
    MODULE_LIST,
    PIPELINE_INDEX,
    PIPELINE_INDEXES,
    is_weights,
    pipeline_folders,
    presumed_indexes,
)
from kernel_lock.project.model_files import with_files
from kernel_lock.project.weight_names import is_auxiliary
from kernel_lock.remote.hub import Repo
from kernel_lock.remote.hub_api import Api, RepoFacts
from kernel_lock.resolve.files_catalog import pin_fields, whole_listing

_CODE = FileChoice(include=("*.py",), subfolders=())


def pin_model(
    api: Api, spec: Spec, choices: Iterable[FileChoice], facts: RepoFacts | None = None
) -> FilesPin:
    """Pin the model at the commit of `facts`, or where its ref is now. No file is downloaded."""
    facts = facts or api.facts(Repo("model", spec.repo), spec.ref)
    pin = FilesPin(
        **pin_fields(spec, facts),
        other_files=whole_listing(api, spec, facts.commit),
        pipeline_tag=facts.pipeline_tag,
        library_name=facts.library_name,
        tags=facts.tags,
    )
    return with_files(pin, choices)


def with_indexes(api: Api | None, pin: FilesPin) -> FilesPin:
    """Return the pin with what its indexes name, where the files' names suggest otherwise.

    The indexes come from the cache, or else from the Hub.
    """
    place, listing = Repository(pin.spec, api, pin), pin.all_files
    presumed = presumed_indexes(listing)
    paths = [
        p for p in presumed if listing[p].size <= limits.DOCUMENT_BYTES and not is_auxiliary(p)
    ]
    indexes = {}
    for path in paths[: limits.CONFIGS_PER_MODEL]:
        read = _components if path == PIPELINE_INDEX else _shards
        named = read(path, _json_or_none(place, path), listing)
        if named is not None and named != presumed[path]:
            indexes[path] = named
    return replace(pin, indexes=indexes)


def _shards(path: str, index: object, listing: Collection[str]) -> tuple[str, ...] | None:
    folder = posixpath.dirname(path)
    named = {posixpath.normpath(posixpath.join(folder, name)) for name in shard_names(index)}
    if not named:
        return None
    return tuple(sorted(named)) if named.issubset(listing) else ()


def _components(_: str, index: object, listing: Collection[str]) -> tuple[str, ...] | None:
    if not isinstance(index, dict):
        return None
    named = {name for name, entry in index.items() if isinstance(entry, list)}
    return tuple(sorted(named.intersection(pipeline_folders(listing))))


def further_models(api: Api | None, pin: FilesPin) -> dict[Spec, FileChoice]:
    """Map each other model that loading this pin would read to the files needed from it.

    Those are an adapter's base, the repository of remote code, and a modular pipeline's
    components. The few small files that name them come from the cache, or else from the Hub.
    """
    found: dict[Spec, FileChoice] = {}
    for spec, choice in _links(api, pin):
        if not _is_itself(spec, pin):
            old = found.get(spec, FileChoice(subfolders=()))
            found[spec] = FileChoice(
                include=tuple(sorted({*old.include, *choice.include})),
                subfolders=tuple(sorted({*old.subfolders, *choice.subfolders})),
            )
    return dict(sorted(found.items()))


def _links(api: Api | None, pin: FilesPin) -> Iterator[tuple[Spec, FileChoice]]:
    place = Repository(pin.spec, api, pin)
    for path in files_with_links(pin):
        for kind, link in links_in(posixpath.basename(path), _json_or_none(place, path)):
            if kind == "base":
                yield from ((spec, FileChoice()) for spec in _base_specs(api, link))
            elif spec := _spec_of(link.name, link.revision):
                yield spec, _CODE if kind == "code" else _component_choice(link)


def files_with_links(pin: FilesPin) -> list[str]:
    """Return the carried configurations, but for those of a checkpoint or export left behind."""
    endings = ("config.json", MODULE_LIST, *PIPELINE_INDEXES)
    in_use = {posixpath.dirname(p) for p in pin.files if is_weights(posixpath.basename(p))}
    paths = [
        path
        for path in pin.files
        if path.endswith(endings) and (not is_auxiliary(path) or posixpath.dirname(path) in in_use)
    ]
    if len(paths) > limits.CONFIGS_PER_MODEL:
        raise KernelLockError(
            f"{len(paths):,} configurations of {pin.spec} are chosen, "
            f"and the limit is {limits.CONFIGS_PER_MODEL}",
            "leave out the folders that your job doesn't load, with `--exclude`",
        )
    return paths


def _json_or_none(place: Repository, path: str) -> object:
    """Read a JSON file, or return `None` if it is missing or invalid: any program may own it."""
    with suppress(InvalidJsonError):
        return read_json(place, path)
    return None


def _base_specs(api: Api | None, base: Link) -> list[Spec]:
    """Return the specs by which a job may read an adapter's base model.

    transformers reads the base at `main`, and PEFT at the revision that the adapter names.
    """
    main, named = _spec_of(base.name), _spec_of(base.name, base.revision)
    # Some trainers write a revision that the base never had.
    if named and named != main and Repository(named, api).exists():
        # A pin at a commit also answers a request for `main`.
        return [named] if not main or _names_commit(api, named) else [main, named]
    return [main] if main else []


def _names_commit(api: Api | None, spec: Spec) -> bool:
    """Tell a commit from a branch or tag with a name like `20261229`."""
    if is_commit(spec.ref) or not (api and spec.looks_like_commit):
        return spec.looks_like_commit
    return spec.names(api.facts(Repo("model", spec.repo), spec.ref).commit.id)


def _component_choice(link: Link) -> FileChoice:
    variant = (posixpath.join(link.subfolder, f"*.{link.variant}[.-]*"),) if link.variant else ()
    return FileChoice(include=variant, subfolders=(link.subfolder,))


def _spec_of(name: str | None, revision: str | None = None) -> Spec | None:
    """Return the spec that a file names, or `None` for a local path, which no lock can hold."""
    with suppress(KernelLockError):
        return Spec.of_model(f"{name}@{revision or 'main'}") if name else None
    return None


def _is_itself(spec: Spec, pin: FilesPin) -> bool:
    """Tell whether the pin answers requests for this spec."""
    if spec.repo_key != pin.spec.repo_key:
        return False
    return spec.ref in (pin.spec.ref, pin.commit) or (spec.ref == "main" and pin.is_held)
