"""Patches for `HfFileSystem`, where answering its HTTP requests is not enough."""

from __future__ import annotations

import functools
from contextvars import ContextVar
from glob import escape
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from kernel_lock.hook.patches.hub_callers import CurrentAnswers, answers_for, any_answers
from kernel_lock.hook.patches.patcher import Arguments

if TYPE_CHECKING:
    from kernel_lock.hook.answers import Answers
    from kernel_lock.lock.pins import FilesPin


class _Locked(NamedTuple):
    answers: Answers
    pin: FilesPin
    place: Any
    """The path, as `HfFileSystem.resolve_path` splits it."""


def patch_file_system(module: ModuleType, current: CurrentAnswers) -> None:
    _patch_resolve_path(module.HfFileSystem, current)
    _patch_get_file(module, current)
    _patch_listing(module.HfFileSystem, current)


def _patch_resolve_path(file_system: Any, current: CurrentAnswers) -> None:
    """Forget a repository's listings whenever another commit starts to answer for it.

    That happens when a lock is activated, and around an upload. A file would be cut at the size
    that the other commit has.
    """
    resolve_path = file_system.resolve_path

    @functools.wraps(resolve_path)
    def locked_resolve_path(system: Any, *args: Any, **kwargs: Any) -> Any:
        place = resolve_path(system, *args, **kwargs)
        if not hasattr(place, "repo_type"):
            return place
        commits = vars(system).setdefault("_kernel_lock_commits", {})
        top, commit = _top_of(place), (locked := _locked(current, place)) and locked.pin.commit
        if commits.get(top) != commit:
            commits[top] = commit
            for folder in [each for each in [*system.dircache] if f"{each}/".startswith(f"{top}/")]:
                system.dircache.pop(folder, None)
        return place

    file_system.resolve_path = locked_resolve_path


def _patch_get_file(module: ModuleType, current: CurrentAnswers) -> None:
    """Make `get_file` ask for a locked file by HTTP, which the lock answers.

    It would take a file with a Xet hash from Xet, unchecked, and refuse any other of over 50 GB.
    """
    get_file, http_get = module.HfFileSystem.get_file, module.http_get
    is_locked = ContextVar("is_locked", default=False)

    @functools.wraps(get_file)
    def locked_get_file(system: Any, rpath: str, *args: Any, **kwargs: Any) -> Any:
        place = any_answers(current) and system.resolve_path(rpath, kwargs.get("revision"))
        token = is_locked.set(bool(place and _locked(current, place)))
        try:
            return get_file(system, rpath, *args, **kwargs)
        finally:
            is_locked.reset(token)

    def locked_http_get(*args: Any, **kwargs: Any) -> Any:
        return http_get(*args, **{**kwargs, "expected_size": None} if is_locked.get() else kwargs)

    module.HfFileSystem.get_file = locked_get_file
    vars(module)["http_get"] = locked_http_get
    if has_xet := getattr(module, "is_xet_available", None):
        vars(module)["is_xet_available"] = lambda: has_xet() and not is_locked.get()


def _patch_listing(file_system: Any, current: CurrentAnswers) -> None:
    """Keep `info` and `glob` from listing whole folders of a data set that is listed in part."""
    info, glob = file_system.info, file_system.glob

    def listed(system: Any, path: str, options: Arguments) -> _Locked | None:
        if not current("dataset") or options.get("expand_info"):
            return None
        locked = _locked(current, system.resolve_path(path, options.get("revision")))
        return None if locked is None or locked.pin.lists_whole_commit else locked

    @functools.wraps(info)
    def locked_info(system: Any, path: str, *args: Any, **options: Any) -> Any:
        if not args and (locked := listed(system, path, options)):
            answers, pin, place = locked
            name = place.path_in_repo
            if pin.blob(name) or any(each.startswith(f"{name}/") for each in pin.all_files):
                return _details(locked, name)
            if name and answers.lists_all(pin, escape(name)):
                raise FileNotFoundError(path)
        return info(system, path, *args, **options)

    @functools.wraps(glob)
    def locked_glob(system: Any, path: str, maxdepth: int | None = None, **options: Any) -> Any:
        locked = None if maxdepth else listed(system, path, options)
        if not (locked and locked.answers.lists_all(locked.pin, locked.place.path_in_repo)):
            return glob(system, path, maxdepth=maxdepth, **options)
        from kernel_lock.lock.file_sets import folders_above
        from kernel_lock.project.data_files import matching

        files = locked.pin.all_files
        paths = matching(sorted({*files, *folders_above(files)}), [locked.place.path_in_repo])
        found = {each["name"]: each for each in (_details(locked, path) for path in paths)}
        return found if options.get("detail") else [*found]

    file_system.info, file_system.glob = locked_info, locked_glob


def _details(locked: _Locked, path: str) -> dict[str, Any]:
    name, blob = f"{_top_of(locked.place)}/{path}", locked.pin.blob(path)
    return {"name": name, "size": blob.size if blob else 0, "type": "file" if blob else "directory"}


def _top_of(place: Any) -> str:
    return str(place.unresolve()).removesuffix(place.path_in_repo).rstrip("/")


def _locked(current: CurrentAnswers, place: Any) -> _Locked | None:
    if not hasattr(place, "repo_type"):  # A bucket.
        return None
    answers = answers_for(current, place.repo_type, place.repo_id, place.revision)
    pin = answers and answers.pin(place.repo_id, place.revision)
    return _Locked(answers, pin, place) if answers and pin else None
