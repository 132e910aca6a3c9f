"""`sync --to`: a folder of real files, for machines that have no kernel-lock.

    DIR/models/ORG/NAME/    a model's files; likewise `datasets/` and `metrics/`
    DIR/hub/                a standard cache: refs, links to those folders, and the kernels' builds

Each of those folders, and each build, is put together out of sight, and takes its place whole.
"""

import errno
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.lock.blob import is_safe_path
from kernel_lock.lock.file_sets import FileSet, Snapshot
from kernel_lock.lock.pins import FilesPin, Lock, Pin
from kernel_lock.lock.selection import Selection
from kernel_lock.lock.spec import FILE_KINDS, is_commit
from kernel_lock.log import logger
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.cache.layout import repo_folder, repo_name
from kernel_lock.store.plain_folder import PlainFolder, link_or_copy
from kernel_lock.store.snapshots import CARRIED_FILES, files_snapshot, kernel_snapshot
from kernel_lock.store.sources import OtherCache
from kernel_lock.text import short_list
from kernel_lock.util.fs import (
    children,
    files_below,
    put_link,
    put_text,
    remove,
    remove_empty_folders,
    replacing,
    set_aside,
    unique_name,
)

_OWN = ".kernel-lock"
_CONTENTS = "contents.json"
_TOP_FOLDERS = {kind: f"{kind.value}s" for kind in FILE_KINDS}


class Unit(NamedTuple):
    """A build, or a pin's carried files, with a folder to itself."""

    pin: Pin
    snapshot: Snapshot
    files: FileSet


class _Assembled(NamedTuple):
    """A unit that is ready to take its place."""

    path: Path
    mtimes: dict[str, int]
    """Those of its files as they were verified. A hard link can be edited by its other name."""


class _Entry(NamedTuple):
    """A folder, link or ref that an earlier run listed in `contents.json`."""

    place: str
    repo: str
    """The repository's folder in a cache, in lower case."""
    commit: str | None = None
    """The commit, if the place is a snapshot or lies in one."""
    is_in_cache: bool = True

    @classmethod
    def parse(cls, place: str) -> "_Entry":
        top, _, rest = place.lower().partition("/")
        for kind, name in _TOP_FOLDERS.items():
            if name == top:
                repo = repo_folder(kind.repo_type, rest.partition("@")[0])
                return cls(place, repo, is_in_cache=False)
        match rest.split("/"):
            case [repo, "snapshots", commit, *_]:
                return cls(place, repo, commit)
            case parts:
                return cls(place, parts[0])


@dataclass
class _Plan:
    """What the folder is to hold, by relative path."""

    units: dict[str, Unit] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    refs: dict[str, str] = field(default_factory=dict)
    kept: set[str] = field(default_factory=set)
    repos: set[str] = field(default_factory=set)
    """The repositories that get a place, named as in `_Entry`."""
    commits: dict[str, set[str]] = field(default_factory=dict)
    """The pinned commits of each repository that a lock names, even if it gets no place."""

    @property
    def places(self) -> set[str]:
        return {*self.units, *self.links, *self.refs, *self.kept}

    def add_ref(self, repo: str, ref: str, commit: str) -> None:
        if self.refs.setdefault(f"hub/{repo}/refs/{ref}", commit) != commit:
            raise KernelLockError(
                f"the locks pin `{ref}` of {repo_name(repo)} "
                "at different commits, and a cache has room for one",
                "give each lock a folder of its own",
            )


def sync_to(
    path: Path,
    cache: Cache,
    selections: Sequence[Selection],
    *,
    with_files: bool = True,
    allow_drop: bool = False,
) -> dict[str, Unit]:
    """Make `path` hold the selected builds and the carried files, and return them by folder.

    Other repositories that it holds stay, unless `allow_drop`: it may have their only copy.
    """
    plan = _plan(selections, with_files)
    folder = PlainFolder(path, path / _OWN, cache.progress)

    def keep_others() -> list[_Entry]:
        entries = [] if allow_drop else _to_keep(folder, plan)
        plan.kept = {entry.place for entry in entries}
        return entries

    with file_errors(f"write to {path}"):
        _refuse_foreign(folder)
        kept = keep_others()
        if _outdated_units(folder, plan) or not _matches_plan(folder, plan):
            with folder.claimed():
                kept = keep_others()  # Another may have run.
                _update(folder, plan, cache)
    if names := sorted({repo_name(entry.repo) for entry in kept}):
        logger.warning("%s also holds %s; `--allow-drop` removes that", path, short_list(names))
    return plan.units


def _plan(selections: Sequence[Selection], with_files: bool) -> _Plan:
    plan = _Plan()
    for selection in selections:
        for pin, builds in selection:
            # Stock knows no overrides, so the files go under the name that the code asks for.
            snapshot, repo = kernel_snapshot(pin), repo_folder(pin.repo_type, pin.spec.repo)
            for files in (snapshot.sets[build.name] for build in builds):
                place = f"hub/{repo}/snapshots/{pin.commit}/{files.folder}"
                plan.units[place] = Unit(pin, snapshot, files)
                plan.repos.add(repo.lower())
            if builds and not (pin.spec.is_range or pin.spec.ref == pin.commit):
                plan.add_ref(repo, pin.spec.ref, pin.commit)
        if with_files:
            _plan_files(plan, selection.lock)
        for spec in selection.lock.declined:
            plan.commits.setdefault(repo_folder("kernel", spec.repo_key), set())
        for each in selection.lock.pins.values():
            for name in (each.spec.repo_key, each.repo.lower()):
                plan.commits.setdefault(repo_folder(each.repo_type, name), set()).add(each.commit)
    return plan


def _plan_files(plan: _Plan, lock: Lock) -> None:
    pins = map(lock.with_twins, lock.file_pins.values())
    # Of a repository's revisions, `main` gets the plain name.
    for pin in sorted(pins, key=lambda pin: "main" not in lock.refs_of(pin)):
        place, refs = f"{_TOP_FOLDERS[pin.spec.kind]}/{pin.spec.repo}", lock.refs_of(pin)
        if place in plan.units and plan.units[place].pin.commit != pin.commit:
            place += f"@{pin.spec.ref.replace('/', '--')}"
        other = plan.units.get(place)
        if other and isinstance(other.pin, FilesPin):  # Another lock may carry other files.
            pin = pin.joined(other.pin)
        snapshot = files_snapshot(pin)
        plan.units[place] = Unit(pin, snapshot, snapshot.sets[CARRIED_FILES])
        for repo in {repo_folder(pin.repo_type, name) for name in (pin.spec.repo, pin.repo)}:
            plan.repos.add(repo.lower())
            plan.links[f"hub/{repo}/snapshots/{pin.commit}"] = f"../../../{place}"
            for ref in refs:
                plan.add_ref(repo, ref, pin.commit)


def _refuse_foreign(folder: PlainFolder) -> None:
    names = {path.name for path in children(folder.path)} - {"lost+found"}
    if names - {_OWN} and not (folder.own / _CONTENTS).exists():
        raise KernelLockError(
            f"{folder.path} holds {min(names - {_OWN})}, and `sync --to` did not write it",
            "name a new or empty folder",
        )


def _to_keep(folder: PlainFolder, plan: _Plan) -> list[_Entry]:
    """Return the entries of the repositories that the plan leaves out, unless their pin moved."""
    targets = {*plan.links.values()}
    left_out = [
        entry
        for entry in map(_Entry.parse, sorted(_read_contents(folder)))
        if entry.repo not in plan.repos
        # A link under a repository's former name would lead to the new commit.
        and not (entry.commit and _read_pointer(folder.path / entry.place) in targets)
    ]
    outdated = {
        repo
        for _, repo, commit, _ in left_out
        if commit and repo in plan.commits and commit not in plan.commits[repo]
    }
    for entry in left_out:
        if entry.repo in outdated and not entry.is_in_cache:
            raise KernelLockError(
                f"{folder.path / entry.place} is at a commit that the lock no longer pins",
                "leave out `--no-files` to replace it, or add `--allow-drop` to remove it",
            )
    return [entry for entry in left_out if entry.repo not in outdated]


def _outdated_units(folder: PlainFolder, plan: _Plan) -> list[str]:
    def is_right(place: str, unit: Unit) -> bool:
        repo, files = unit.snapshot.repo, unit.files.files
        return (
            (folder.path / place).is_dir()
            and {*_files_in(folder, place)} == {f"{place}/{path}" for path in files}
            and all(folder.holds(f"{place}/{path}", repo, blob) for path, blob in files.items())
        )

    return [place for place, unit in plan.units.items() if not is_right(place, unit)]


def _files_in(folder: PlainFolder, place: str) -> Iterator[str]:
    paths = files_below(folder.path / place)
    kept = (path for path in paths if not path.match("__pycache__/*.pyc"))
    return (path.relative_to(folder.path).as_posix() for path in kept)


def _matches_plan(folder: PlainFolder, plan: _Plan) -> bool:
    pointers = plan.links | plan.refs
    return _read_contents(folder) == plan.places and all(
        _read_pointer(folder.path / place) == text for place, text in pointers.items()
    )


def _update(folder: PlainFolder, plan: _Plan, cache: Cache) -> None:
    before, wanted = _read_contents(folder), plan.places
    outdated = _outdated_units(folder, plan)
    for place in sorted({*outdated, *(before ^ wanted)}):
        _refuse_other_mount(folder, place)
    _write_contents(folder, before | wanted)
    ready = _assemble(folder, plan, outdated, cache)
    # A reader of the old commit must meet an error, and never a file of the new one.
    for place in sorted(before - wanted, key=lambda place: "/refs/" not in place):
        _take_out(folder, place)
    for place, new in ready.items():
        _take_out(folder, place)
        (folder.path / place).parent.mkdir(parents=True, exist_ok=True)
        new.path.rename(folder.path / place)
    for place, target in plan.links.items():
        _point(folder, place, target, is_link=True)
    for place, commit in plan.refs.items():
        _point(folder, place, commit, is_link=False)
    folder.end_fetching()
    for place, new in ready.items():  # Last, since each hard link changes a file's stamp.
        _, snapshot, files = plan.units[place]
        for path, mtime in _mtimes(folder.path / place, files).items():
            if mtime == new.mtimes[path]:
                folder.note(f"{place}/{path}", snapshot.repo, files.files[path])
    _write_contents(folder, wanted)


def _refuse_other_mount(folder: PlainFolder, place: str) -> None:
    """Raise if nothing can be renamed into this place."""
    path = folder.path / place
    nearest = next(each for each in (path, *path.parents) if each.is_dir())
    try:  # Linux compares the mounts, bind mounts too, before it looks for the file.
        folder.temporary().rename(nearest / unique_name())
    except OSError as error:
        if error.errno == errno.EXDEV:
            raise KernelLockError(
                f"{nearest} is on another mount than {folder.path}, so it can't be replaced whole",
                "unmount it, or name a folder that lies on one mount",
            ) from None


def _assemble(
    folder: PlainFolder, plan: _Plan, places: Iterable[str], cache: Cache
) -> dict[str, _Assembled]:
    """Put each unit together in a hidden folder. As in a cache, a repository's files are shared."""
    earlier: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for note in folder.notes():
        earlier[note.repo].setdefault(note.blob, []).append(note.path)
    ready = {}
    for place in places:
        _, snapshot, files = plan.units[place]
        source = Cache(OtherCache(snapshot.cache_root, then=cache.source), progress=cache.progress)
        blobs = folder.fetch(source, snapshot, files, earlier[snapshot.repo])
        (new := folder.temporary()).mkdir()
        for path, blob in files.files.items():
            (new / path).parent.mkdir(parents=True, exist_ok=True)
            link_or_copy(blobs[blob], new / path)
        ready[place] = _Assembled(new, _mtimes(new, files))
    return ready


def _mtimes(folder: Path, files: FileSet) -> dict[str, int]:
    return {path: (folder / path).stat().st_mtime_ns for path in files.files}


def _take_out(folder: PlainFolder, place: str) -> None:
    """Remove a unit, link or ref in one step. Files in it that are not ours are set aside."""
    path = folder.path / place
    if path.is_dir() and not path.is_symlink():
        for name in list(_files_in(folder, place)):
            if not folder.is_as_we_left_it(name):
                set_aside(folder.path / name, folder.own, name, until_replaced=True)
            folder.forget(name)
        path.rename(folder.temporary())
    elif path.is_symlink() or is_commit(_read_pointer(path) or ""):
        remove(path)
    elif path.exists():
        set_aside(path, folder.own, place)
    remove_empty_folders(*path.parents[: place.count("/") - 1])


def _point(folder: PlainFolder, place: str, text: str, *, is_link: bool) -> None:
    path, temporary = folder.path / place, folder.temporary()
    if (found := _read_pointer(path)) == text:
        return
    if not is_commit(found or ""):
        _take_out(folder, place)
    (put_link if is_link else put_text)(path, text, temporary=temporary)


def _read_pointer(path: Path) -> str | None:
    with suppress(OSError):
        return os.readlink(path) if path.is_symlink() else path.read_text(errors="replace")
    return None


def _read_contents(folder: PlainFolder) -> set[str]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return {*filter(is_safe_path, json.loads((folder.own / _CONTENTS).read_bytes())["paths"])}
    return set()


def _write_contents(folder: PlainFolder, paths: set[str]) -> None:
    with replacing(folder.own / _CONTENTS) as file:
        file.write(json.dumps({"paths": sorted(paths)}, indent=1).encode())
