"""The job's own Hugging Face cache, for readers that look at the folders themselves.

It has the standard layout, with refs at the pins. A pin appears there once all its carried files
are verified, so such a reader finds the pin or nothing. It holds only links, so it is cheap to make
on each node. Repositories that the lock doesn't cover are linked to the shared cache.
"""

import hashlib
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants

from kernel_lock.errors import KernelLockError
from kernel_lock.hook.checked_folders import CheckedFolder, CheckedFolders
from kernel_lock.hook.job_lock import JobLock
from kernel_lock.lock.pins import FilesPin, Lock
from kernel_lock.lock.spec import KIND_OF_FILES
from kernel_lock.settings import Settings
from kernel_lock.store.cache.layout import Layout, RepoLayout, repo_folder, repo_name, repo_type
from kernel_lock.store.cache.location import follows_hf_home, job_cache_path, leave_job_cache
from kernel_lock.store.cache.pinned_folder import paths_below
from kernel_lock.store.cache.records import note_user
from kernel_lock.store.snapshots import files_snapshot, hub_cache_root
from kernel_lock.util.fs import (
    children,
    private_folder,
    put_link,
    put_text,
    remove_empty_folders,
    set_aside,
    unique_name,
)

# With no temporary folder, readers find nothing, and fall back on the functions that we answer.
_NOWHERE = f"{os.devnull}/kernel-lock-0"
_UNREADABLE = Lock()
_DERIVED = ("refs", ".no_exist", "trees")


class _Entry(NamedTuple):
    """The target of a link, or the text of a ref."""

    text: str
    is_link: bool


class _Plan(NamedTuple):
    """Where the job's cache is under one lock, and the pins for each repository's folder."""

    lock: Lock
    root: Path
    pins: dict[str, list[FilesPin]]


@dataclass
class _Published:
    """What the job's cache shows of one checked folder."""

    added: int
    """How many of the folder's `added` files are linked."""
    repos: set[Path] = field(default_factory=set)
    """The repositories' folders that show it. A renamed one has two."""
    refs: dict[str, _Entry] = field(default_factory=dict)
    """The refs that lead to it, by their whole paths."""


class JobCache:
    def __init__(self, lock: JobLock) -> None:
        self.folders = CheckedFolders()
        self._lock = lock
        self._prepared: _Plan | None = None
        self._published: dict[CheckedFolder, _Published] = {}

    def prepare(self) -> Path:
        """Verify what the shared cache has of the pins, update the job's cache, and return it."""
        self._prepared = plan = self._plan()
        self._published.clear()
        for name, pins in plan.pins.items():
            for pin in pins:
                with suppress(KernelLockError, OSError):  # Raised again when the job asks.
                    self.folders.check_if_whole(pin)
            self._write(plan, name)
        with suppress(OSError):
            _link_uncovered_repos(plan.root, plan.lock)
        return plan.root

    def enter(self) -> None:
        point_at(self.prepare())

    @property
    def is_outdated(self) -> bool:
        """Whether the lock has been read again since the cache was prepared."""
        return self._prepared is not None and self._prepared.lock is not self._current_lock()

    @property
    def is_bypassed(self) -> bool:
        """Whether the job has pointed `huggingface_hub` at another cache since we prepared ours."""
        plan = self._prepared
        return plan is not None and str(plan.root) != str(constants.HF_HUB_CACHE)

    def publish(self, pin: FilesPin) -> None:
        """Link what this process has verified of a pin, once that has all the carried files."""
        if not (folder := self.folders.in_shared_cache(pin)):
            return
        published = self._published.get(folder)
        # Any program that downloads into this cache moves a ref.
        if published and all(_read(path) == ref for path, ref in published.refs.items()):
            # Count first, since another thread may be adding more.
            start, published.added = published.added, len(folder.added)
            with suppress(OSError):
                for repo in published.repos:
                    _put(repo, _links(pin, folder, folder.added[start:]))
        elif folder.has_all_of(pin):
            plan = self._prepared if self._prepared and not self.is_outdated else self._plan()
            for name, pins in plan.pins.items():
                if any((each.repo, each.commit) == (pin.repo, pin.commit) for each in pins):
                    self._write(plan, name)

    def _plan(self) -> _Plan:
        lock = self._current_lock()
        pins = self._pins_by_folder(lock)
        return _Plan(lock, _root_for(lock, pins), pins)

    def _current_lock(self) -> Lock:
        with suppress(KernelLockError):
            return self._lock.current
        return _UNREADABLE

    def _pins_by_folder(self, lock: Lock) -> dict[str, list[FilesPin]]:
        folders: dict[str, list[FilesPin]] = {}
        for spec, named in lock.file_pins.items():
            pin = None
            with suppress(KernelLockError):  # It has moved since the job started.
                pin = self._lock.files_for(spec)
            for name in {repo_folder(named.repo_type, each) for each in (spec.repo, named.repo)}:
                folders.setdefault(name, []).extend([pin] if pin else [])
        return folders

    def _write(self, plan: _Plan, name: str) -> None:
        repo = plan.root / name
        entries: dict[str, _Entry] = {}
        for pin in plan.pins[name]:
            folder = self.folders.in_shared_cache(pin)
            if not (folder and folder.has_all_of(pin)):
                continue
            note_user(snapshot := files_snapshot(pin), self._lock.path)
            refs = {f"refs/{ref}": _Entry(pin.commit, False) for ref in plan.lock.refs_of(pin)}
            self._note_published(folder, repo, refs)
            entries["blobs"] = _Entry(str(Layout.of(snapshot).blobs), True)
            entries |= _links(pin, folder, folder.verified.copy())
            entries |= refs  # Last, as readers start from these.
        with suppress(OSError):
            _reconcile(repo, entries)
            _block_downloads(plan.root, name)

    def _note_published(self, folder: CheckedFolder, repo: Path, refs: dict[str, _Entry]) -> None:
        # Replaced and not changed, since other threads may be reading it.
        old = self._published.get(folder) or _Published(len(folder.added))
        refs = {f"{repo}/{path}": ref for path, ref in refs.items()}
        self._published[folder] = _Published(old.added, old.repos | {repo}, old.refs | refs)


def _root_for(lock: Lock, pins_by_folder: Mapping[str, list[FilesPin]]) -> Path:
    """Return the cache's path, which jobs share if they would put the same into it."""
    contents = [
        (name, str(pin.spec), pin.commit, sorted(pin.files), sorted(pin.excluded))
        for name, pins in sorted(pins_by_folder.items())
        for pin in pins
    ]
    unlocked = [sorted(lock.unlocked.items()), _allows_unlocked()]
    content = repr([[spec.title for spec in lock.file_pins], contents, unlocked])
    key = hashlib.sha256(content.encode()).hexdigest()[:16]
    return Path(job_cache_path(str(private_folder() or _NOWHERE), key, str(hub_cache_root())))


def point_at(root: Path | None) -> None:
    """Make this process and its children use a job's cache or, with `None`, the shared one."""
    shared = hub_cache_root()
    if root:
        os.environ["HF_HUB_CACHE"] = str(root)
    else:
        leave_job_cache()
    _set_constants(root or shared)


def follow_hf_home() -> None:
    """Heed an HF_HOME that a script has set below a job, which our HF_HUB_CACHE would outrank."""
    if follows_hf_home(constants.HF_HUB_CACHE):
        _set_constants(os.path.expandvars(os.path.expanduser(constants.HUGGINGFACE_HUB_CACHE)))


def _set_constants(root: Path | str) -> None:
    for name, module in list(sys.modules.items()):
        if module and name.startswith("huggingface_hub."):
            for constant in vars(module).keys() & {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}:
                setattr(module, constant, str(root))


def _allows_unlocked() -> bool:
    with suppress(KernelLockError):
        return Settings.from_environment().allow_unlocked
    return False


def _links(pin: FilesPin, folder: CheckedFolder, paths: Iterable[str]) -> dict[str, _Entry]:
    # Not one link to the folder: `scan_cache_dir` would misread the links in it.
    return {
        f"snapshots/{pin.commit}/{path}": _Entry(f"{folder.path}/{path}", True) for path in paths
    }


def _reconcile(repo: Path, entries: Mapping[str, _Entry]) -> None:
    """Make a repository's folder hold just these entries. Other ranks may be doing the same."""
    if repo.is_symlink():
        repo.unlink(missing_ok=True)
    lacking = dict(entries)
    for name in paths_below(repo):
        if (found := _read(f"{repo}/{name}")) == entries.get(name):
            lacking.pop(name, None)
            continue
        path = repo / name
        if (found and found.is_link) or name.partition("/")[0] in _DERIVED:
            path.unlink(missing_ok=True)
        else:
            set_aside(path, _set_aside_folder(repo), name)
        remove_empty_folders(*(each for each in path.parents if each.is_relative_to(repo)))
    _put(repo, lacking)


def _put(repo: Path, entries: Mapping[str, _Entry]) -> None:
    for name, entry in entries.items():
        if _read(f"{repo}/{name}") != entry:  # Another rank may have been first.
            remove_empty_folders(path := repo / name)
            put = put_link if entry.is_link else put_text
            put(path, entry.text, temporary=repo.with_name(f".{unique_name()}"))


def _block_downloads(root: Path, name: str) -> None:
    """Stop a child without the hook from adding another commit, which other jobs would read.

    `huggingface_hub` needs a folder at this path for each download. Unlike a mode, a file in its
    place stops root too.
    """
    (root / ".locks").mkdir(parents=True, exist_ok=True)
    (root / ".locks" / name).touch()


def _set_aside_folder(repo: Path) -> Path:
    """Return where to keep what we set aside: in the shared cache, which outlives the node."""
    own = RepoLayout(hub_cache_root(), repo.name).own
    return own if os.access(own, os.W_OK) else repo.parent / ".locks"


def _read(path: str) -> _Entry | None:
    with suppress(OSError):
        return _Entry(os.readlink(path), True)
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return _Entry(os.fsdecode(file.read(100)), False)
    return None


def _link_uncovered_repos(root: Path, lock: Lock) -> None:
    root.mkdir(parents=True, exist_ok=True)
    present = set(os.listdir(root))
    allows_unlocked = _allows_unlocked()
    for path in children(hub_cache_root()):
        kind, repo = KIND_OF_FILES.get(repo_type(path.name)), repo_name(path.name)
        is_covered = kind and (
            lock.pins_named(repo, kind)
            or not (allows_unlocked or (lock.pins and lock.leaves_unlocked(repo, kind)))
        )
        if not (is_covered or path.name.startswith(".") or path.name in present):
            with suppress(FileExistsError):
                (root / path.name).symlink_to(path)
