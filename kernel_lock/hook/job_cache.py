"""The job's own Hugging Face cache, for readers that look at the folders themselves.

It has the standard layout, with refs at the pins. A pin appears there once all its carried files
are verified, so such a reader finds the pin or nothing. It holds only links, so it is cheap to make
on each node. Repositories that the lock doesn't cover are linked to the shared cache.
"""

import hashlib
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from kernel_lock.errors import KernelLockError
from kernel_lock.hook.checked_folders import CheckedFolder, CheckedFolders
from kernel_lock.hook.job_lock import JobLock
from kernel_lock.lock.pins import FilesPin, Lock
from kernel_lock.lock.spec import KIND_OF_FILES
from kernel_lock.settings import Settings
from kernel_lock.store.cache.layout import Layout, RepoLayout, repo_folder, repo_name, repo_type
from kernel_lock.store.cache.location import follows_hf_home, job_cache_path, leave_job_cache
from kernel_lock.store.cache.records import note_user
from kernel_lock.store.snapshots import files_snapshot, hub_cache_root
from kernel_lock.util.fs import (
    children,
    files_below,
    private_folder,
    put_link,
    put_text,
    remove_empty_folders,
    set_aside,
    unique_name,
)

_Entries = Mapping[str, Path | str]
"""The content of a repository's folder: the target of each link, and the text of each ref."""
# With no temporary folder, readers find nothing, and fall back on the functions that we answer.
_NOWHERE = f"{os.devnull}/kernel-lock-0"
_UNREADABLE = Lock()
_DERIVED = ("refs", ".no_exist", "trees")


class JobCache:
    def __init__(self, lock: JobLock) -> None:
        self.folders = CheckedFolders()
        self._lock = lock
        self._prepared: tuple[Path, Lock] | None = None
        self._published: dict[CheckedFolder, dict[Path, str]] = {}
        """The text of the refs of each published folder."""

    def prepare(self) -> Path:
        """Verify what the shared cache has of the pins, update the job's cache, and return it."""
        lock = self._current_lock()
        root = self._root_for(lock)
        self._prepared = root, lock
        self._published.clear()
        for name, pins in self._pins_by_folder(lock).items():
            for pin in pins:
                with suppress(KernelLockError, OSError):  # Raised again when the job asks.
                    self.folders.check_if_whole(pin)
            self._write(root, name, pins)
        with suppress(OSError):
            _link_uncovered_repos(root, lock)
        return root

    def enter(self) -> None:
        point_at(self.prepare())

    @property
    def is_outdated(self) -> bool:
        """Whether the lock has been read again since the cache was prepared."""
        return self._prepared is not None and self._prepared[1] is not self._current_lock()

    @property
    def is_bypassed(self) -> bool:
        """Whether the job has pointed `huggingface_hub` at another cache since we prepared ours."""
        return self._prepared is not None and str(self._prepared[0]) != str(constants.HF_HUB_CACHE)

    def publish(self, pin: FilesPin) -> None:
        """Link what this process has verified of a pin, once that has all the carried files."""
        if not (folder := self.folders.whole_folder(pin)):
            return
        # Any program that downloads into this cache moves a ref.
        refs = self._published.get(folder)
        if refs is not None and all(_read(ref) == commit for ref, commit in refs.items()):
            return
        lock = self._current_lock()
        for name, pins in self._pins_by_folder(lock).items():
            if any(each.commit == pin.commit for each in pins):
                self._write(self._root_for(lock), name, pins)

    def _current_lock(self) -> Lock:
        with suppress(KernelLockError):
            return self._lock.current
        return _UNREADABLE

    def _root_for(self, lock: Lock) -> Path:
        """Return the cache's path, which jobs share if they would put the same into it."""
        contents = [
            (name, str(pin.spec), pin.commit, sorted(pin.files), sorted(pin.excluded))
            for name, pins in sorted(self._pins_by_folder(lock).items())
            for pin in pins
        ]
        unlocked = [sorted(lock.unlocked.items()), _allows_unlocked()]
        content = repr([[spec.title for spec in lock.file_pins], contents, unlocked])
        key = hashlib.sha256(content.encode()).hexdigest()[:16]
        return Path(job_cache_path(str(private_folder() or _NOWHERE), key, str(hub_cache_root())))

    def _pins_by_folder(self, lock: Lock) -> dict[str, list[FilesPin]]:
        folders: dict[str, list[FilesPin]] = {}
        for spec, named in lock.file_pins.items():
            pin = None
            with suppress(KernelLockError):  # It has moved since the job started.
                pin = self._lock.files_for(spec)
            for name in {repo_folder(named.repo_type, each) for each in (spec.repo, named.repo)}:
                folders.setdefault(name, []).extend([pin] if pin else [])
        return folders

    def _write(self, root: Path, name: str, pins: list[FilesPin]) -> None:
        entries: dict[str, Path | str] = {}
        for pin in pins:
            if folder := self.folders.whole_folder(pin):
                refs = self._published.setdefault(folder, {})
                note_user(files_snapshot(pin), self._lock.path)
                entries["blobs"] = Layout.of(files_snapshot(pin)).blobs
                # Not one link to the folder: `scan_cache_dir` would misread the links in it.
                snapshot = f"snapshots/{pin.commit}"
                entries |= {f"{snapshot}/{path}": folder.path / path for path in folder.verified}
                for ref in self._lock.current.refs_of(pin):  # Last, as readers start from these.
                    entries[f"refs/{ref}"] = refs[root / name / "refs" / ref] = pin.commit
        with suppress(OSError):
            _reconcile(root / name, entries)
            _block_downloads(root, name)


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


def _reconcile(repo: Path, entries: _Entries) -> None:
    """Make a repository's folder hold just these entries. Other ranks may be doing the same."""
    if repo.is_symlink():
        repo.unlink(missing_ok=True)
    for path in list(files_below(repo)):
        name = path.relative_to(repo).as_posix()
        if _read(path) == entries.get(name):
            continue
        if path.is_symlink() or name.partition("/")[0] in _DERIVED:
            path.unlink(missing_ok=True)
        else:
            set_aside(path, _set_aside_folder(repo), name)
        remove_empty_folders(*(each for each in path.parents if each.is_relative_to(repo)))
    for name, content in entries.items():
        if _read(repo / name) != content:
            _write(repo / name, content, repo.with_name(f".{unique_name()}"))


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


def _read(path: Path) -> Path | str | None:
    with suppress(OSError):
        if path.is_symlink():
            return path.readlink()
        with path.open(errors="replace") as file:
            return file.read(100)
    return None


def _write(path: Path, content: Path | str, temporary: Path) -> None:
    remove_empty_folders(path)
    if isinstance(content, Path):
        put_link(path, content, temporary=temporary)
    else:
        put_text(path, content, temporary=temporary)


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
