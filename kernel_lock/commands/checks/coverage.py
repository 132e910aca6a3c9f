"""What a job reads from the Hub that the lock does not cover."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernel_lock.errors import Finding, KernelLockError
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.spec import Spec
from kernel_lock.needs.places import ADAPTER, Folder, links_in, read_json
from kernel_lock.project.declarations import Declarations
from kernel_lock.project.default_files import is_weights
from kernel_lock.project.entries import Model
from kernel_lock.store.cache.layout import RepoLayout
from kernel_lock.store.snapshots import hub_cache_root
from kernel_lock.store.sources import with_the_hub
from kernel_lock.text import command, short_list
from kernel_lock.util.fs import read_text

_CONFIGURATIONS = ("config.json", ADAPTER, "tokenizer_config.json", "modular_model_index.json")
_ROLES = {"base": "the base", "component": "a component", "code": "the remote code"}


class UnlockedModel(NamedTuple):
    """A repository that a job reads for a declared model, with no files in the lock."""

    spec: Spec
    role: str
    """Why the job reads it, as in `the base of org/adapter`."""
    is_cached: bool
    to_add: str
    """The name that the hint gives to `add --model`. For a base model, the adapter's name."""

    @property
    def name(self) -> str:
        return _name(self.spec)


class _Reference(NamedTuple):
    name: str
    role: str
    is_code: bool = False
    """Whether the job reads only Python from the repository, and no weights."""
    to_add: str | None = None


def unlocked_models(
    declarations: Declarations | None, lock: Lock, project_folder: Path
) -> list[UnlockedModel]:
    """Return the repositories that the declared models read, and whose files are not locked.

    Bases, components and remote code are found from the configurations that are on disk.
    """
    if declarations:
        names = [model.name for model in declarations.models if model.choice is None]
    else:
        names = [asker.name for asker in lock.askers if asker.kind == "model"]
    references = [_Reference(name, "a declared model") for name in names]
    seen = {(name, False) for name in names}
    found: dict[Spec, UnlockedModel] = {}
    for name, role, is_code, to_add in references:  # The list grows as references turn up.
        path = project_folder / os.path.expanduser(name)
        if not os.path.exists(path):
            spec = Model(name).spec
            if spec is None or lock.model_for(spec.repo, spec.ref):
                continue
            path, to_add = _cached_snapshot(spec), to_add or _name(spec)
            if not (is_cached := _is_usable(path, is_code)) or spec not in found:
                found[spec] = UnlockedModel(spec, role, is_cached, to_add)
        for other in () if is_code else _references_of(name, path):
            if (other.name, other.is_code) not in seen:
                seen.add((other.name, other.is_code))
                references.append(other._replace(to_add=to_add))
    return list(found.values())


def coverage_findings(lock: Lock, models: list[UnlockedModel]) -> Iterator[Finding]:
    """Report an empty lock, and whether a job is refused these models or reads them unlocked."""
    if not lock.pins:
        yield Finding(
            code="empty-lock",
            severity="note",
            message="the lock pins nothing, so a job can load no kernel from the Hub",
            remedy="if your job uses any, run `kernel-lock run --record -- COMMAND` on its GPU",
        )
    refused = [each for each in models if not lock.leaves_unlocked(each.spec.repo)]
    for model in refused:
        yield Finding(
            code="model-not-locked",
            message=f"a job would be refused {model.name}, {model.role}: "
            "the lock holds the files of other models, and none of this one",
            remedy=f"run `{_add([model])}`, or list it in `unlocked-models` and lock again",
        )
    if others := [each for each in models if each not in refused]:
        yield Finding(
            code="model-not-locked",
            severity="note",
            message="the lock does not cover the files of "
            f"{short_list(each.name for each in others)}",
            remedy=None if lock.models else f"to lock them too, run `{_add(others)}`",
        )


def recorded_list_findings(declarations: Declarations | None) -> Iterator[Finding]:
    """Name the models that 0.2 recorded, with only the kernels of the machine that it ran on."""
    if names := [
        m.name for m in (declarations.models if declarations else ()) if m.is_recorded_list
    ]:
        yield Finding(
            code="not-checked",
            severity="note",
            message=f"the kernels of {short_list(names)} were not checked: "
            "an earlier release recorded "
            "only files, so other hardware may be refused its kernels",
            remedy="record the job again, or run `kernel-lock update`",
        )


def uncached_findings(lock: Lock, models: list[UnlockedModel]) -> Iterator[Finding]:
    """Name the unlocked models that an offline job would not find in the cache."""
    for model in models:
        if not model.is_cached and lock.leaves_unlocked(model.spec.repo):
            revision = [] if model.spec.ref == "main" else ["--revision", model.spec.ref]
            download = shlex.join(["hf", "download", model.spec.repo, *revision])
            yield Finding(
                code="model-not-cached",
                severity="note",
                message=f"{model.name}, {model.role}, is not in the cache at "
                f"{hub_cache_root()}, so an offline job can't load it",
                remedy=f"run `{with_the_hub(download)}`",
            )


def _name(spec: Spec) -> str:
    return spec.repo if spec.ref == "main" else str(spec)


def _add(models: list[UnlockedModel]) -> str:
    names = dict.fromkeys(model.to_add for model in models)
    options = (word for name in names for word in ("--model", name))
    return with_the_hub(command("add", *options, "--files"))


def _cached_snapshot(spec: Spec) -> Path:
    """Return the folder that `huggingface_hub` reads offline for this spec. It may not exist."""
    root = hub_cache_root()
    layout, commit = RepoLayout(root, f"models--{spec.repo.replace('/', '--')}"), spec.ref
    with suppress(KernelLockError):
        commit = read_text(layout.repo / "refs" / spec.ref)
    return layout.snapshots / commit


def _is_usable(snapshot: Path, is_code: bool) -> bool:
    """Tell whether a cached snapshot has weights or, with `is_code`, Python files."""
    names = (name for _, _, names in os.walk(snapshot) for name in names)
    return any(name.endswith(".py") if is_code else is_weights(name) for name in names)


def _references_of(name: str, path: Path) -> Iterator[_Reference]:
    for file in [path] if os.path.isfile(path) else [path / each for each in _CONFIGURATIONS]:
        try:
            config = read_json(Folder(file.parent), file.name)
        except KernelLockError:
            continue  # It names nothing, and the job's own library will say what is wrong.
        for kind, link in links_in(file.name, config):
            yield _Reference(str(link.name), f"{_ROLES[kind]} of {name}", is_code=kind == "code")
