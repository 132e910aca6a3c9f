"""Removing the sets of files that we fetched and that nobody needs any more.

A job or a fetch may be running with no lock in common with us: see `records.py`. A blob is first
moved aside, and goes only if it is still unneeded after that.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kernel_lock import limits
from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.lock.blob import is_bytecode
from kernel_lock.lock.file_sets import Role, Snapshot
from kernel_lock.lock.spec import RepoType
from kernel_lock.store.cache.layout import Layout, RepoLayout, repo_name, repo_type
from kernel_lock.store.cache.pinned_folder import remove_links
from kernel_lock.store.cache.receipts import drop_blob_receipts, drop_receipts
from kernel_lock.store.cache.records import BUILDS_FOLDER, FetchRecord, announced_removal
from kernel_lock.store.cache.scan import Scan
from kernel_lock.store.cache.staging import idle_files
from kernel_lock.store.cache.verifier import FileVerifier
from kernel_lock.store.cache.writer import repo_lock
from kernel_lock.util.fs import (
    children,
    files_below,
    mtime_of,
    remove,
    remove_empty_folders,
    set_aside,
    size_of,
    unique_name,
)
from kernel_lock.util.progress import Progress

_REMEDY = "run this as a user who can write there"

Reason = Literal["other_projects", "irreplaceable"]
WhyKeep = Callable[[Layout, FetchRecord], Reason | None]


@dataclass(frozen=True, order=True)
class CachedSet:
    repo: str
    commit: str
    name: str
    folder: str
    repo_type: RepoType


@dataclass
class Pruning:
    """What `prune` removed or would remove, and what stays although no lock names it."""

    removed: list[CachedSet] = field(default_factory=list)
    leftovers: int = 0
    size: int = 0
    recent: list[CachedSet] = field(default_factory=list)
    not_ours: list[CachedSet] = field(default_factory=list)
    """Sets that another program fetched or uses, or whose fetch record is unreadable."""
    other_projects: list[CachedSet] = field(default_factory=list)
    irreplaceable: list[CachedSet] = field(default_factory=list)
    failures: list[KernelLockError] = field(default_factory=list)


def prune(
    roots: Iterable[Path],
    locked: Iterable[Snapshot],
    unused_seconds: float,
    why_keep: WhyKeep,
    *,
    dry_run: bool = False,
) -> Pruning:
    """Remove from these caches each set that is not `locked`, and has been unused for so long."""
    pruning, cutoff = Pruning(), time.time() - unused_seconds
    kept: defaultdict[str, list[Snapshot]] = defaultdict(list)
    for snapshot in locked:
        kept[Layout.of(snapshot).name.lower()].append(snapshot)
    repos = []
    for root in dict.fromkeys(roots):
        with file_errors(f"read the cache at {root}"):
            repos += [RepoLayout(root, path.name) for path in children(root)]
    for repo in repos:
        if os.path.isdir(repo.own):
            pruner = _RepoPruner(repo, kept[repo.name.lower()], cutoff, why_keep, pruning, dry_run)
            turn = nullcontext() if dry_run else repo_lock(repo, repo.name, pruner.progress).held()
            try:
                with file_errors(f"prune {repo.repo}", _REMEDY), turn:
                    pruner.run()
            except KernelLockError as failure:
                pruning.failures.append(failure)
    return pruning


@dataclass
class _RepoPruner:
    repo: RepoLayout
    locked: list[Snapshot]
    cutoff: float
    why_keep: WhyKeep
    pruning: Pruning
    dry_run: bool
    progress: Progress = field(default_factory=Progress)
    _gone: set[Path] = field(default_factory=set)
    """Records, folders and files that were removed, or that a dry run treats as removed."""

    def run(self) -> None:
        self._clear_leftovers()
        freed: set[str] = set()
        records = {path for commit in children(self.repo.records) for path in children(commit)}
        for path in sorted(records):
            self.progress.heartbeat()
            if record := self._prune_set(path):
                freed.update(blob.digest for blob in record.files.files.values())
        if freed:
            self._prune_blobs(freed)
        self._list_sets_without_records(records)
        if self._gone and not self.dry_run:
            self._remove_records(records & self._gone)

    def _clear_leftovers(self) -> None:
        idle = min(max(time.time() - self.cutoff, limits.STALL_SECONDS), limits.ABANDONED_SECONDS)
        for path in idle_files(self.repo, idle):
            size = size_of(path)
            if not self.dry_run:
                remove(path)
            self.pruning.leftovers += 1
            self.pruning.size += size

    def _prune_set(self, path: Path) -> FetchRecord | None:
        """Remove the set that has this record, if it may go. Return the record if it went."""
        layout, used_at = self.repo.at(path.parent.name), mtime_of(path)
        if self._is_locked(layout.commit, path.name) or used_at is None:
            return None
        record = FetchRecord.read(path)
        named = self._named(layout.commit, path.name, record.files.folder if record else None)
        places = [each for each in record.places(layout) if os.path.lexists(each)] if record else []
        if record is None or (places and not self._is_ours_alone(layout, record)):
            self.pruning.not_ours.append(named)
            return None
        is_fetching = record.placed != "all" and time.time() - used_at < limits.STALL_SECONDS
        if used_at > self.cutoff or is_fetching:
            self.pruning.recent.append(named)
            return None
        if places and (reason := self.why_keep(layout, record)):
            getattr(self.pruning, reason).append(named)
            return None
        size = sum(map(size_of, places))
        if not (self.dry_run or self._remove_unless_used(layout, record, places, used_at)):
            self.pruning.recent.append(named)
            return None
        if places:
            self.pruning.removed.append(named)
            self.pruning.size += size
        else:
            self.pruning.leftovers += 1
        self._gone |= {path, *places}
        return record

    def _remove_unless_used(
        self, layout: Layout, record: FetchRecord, places: list[Path], used_at: float
    ) -> bool:
        scan, changed = Scan.take(layout, record.files), self._changed(layout, record, places)
        with announced_removal(self.repo):
            if mtime_of(layout.record(record.files)) != used_at:
                return False
            drop_receipts(scan)
            for name, path in changed.items():
                set_aside(path, layout.own, name)
            if record.files.role is Role.FILES:
                remove_links(layout)
            moved = [*map(self._move_aside, places)]
        for aside in moved:
            remove(aside)
        return True

    def _changed(self, layout: Layout, record: FetchRecord, places: list[Path]) -> dict[str, Path]:
        """Return the real files behind these places that are not as we fetched them, by name."""
        fetched = {record.files.repo_path(path): blob for path, blob in record.files.files.items()}
        verifier, changed = FileVerifier(layout, self.progress), {}
        for path in (file for place in places for file in [place, *files_below(place)]):
            name = path.relative_to(layout.snapshot).as_posix()
            blob = fetched.get(name)
            if blob and path.is_symlink():
                path = Path(layout.blob(blob))
            is_real = path.is_file() and not (path.is_symlink() or is_bytecode(name))
            if is_real and not (blob and verifier.holds(path, blob)):
                changed[name] = path
        return changed

    def _is_locked(self, commit: str, name: str) -> bool:
        return any(each.commit == commit and name in each.sets for each in self.locked)

    def _is_ours_alone(self, layout: Layout, record: FetchRecord) -> bool:
        """Tell whether no other program has left a ref, a listing or files for this set."""
        if record.files.role is Role.BINARIES:
            return True  # The Hub has no such folder, so no other program fetches it.
        if (self.repo.repo / "trees" / f"{layout.commit}.json").exists():
            return False
        refs = (ref for ref in files_below(self.repo.repo / "refs") if ref.parent != self.repo.refs)
        if any(ref.read_bytes().strip() == layout.commit.encode() for ref in refs):
            return False
        if record.placed == "all" or record.files.role is Role.FILES:
            return True
        placed = set(record.files.files) if record.placed == "metadata" else set()
        return set(os.listdir(layout.folder(record.files))) <= placed

    def _prune_blobs(self, digests: set[str]) -> None:
        unneeded = [self.repo.blobs / digest for digest in digests - self._needed_blobs()]
        # A link leads to the store that `huggingface_hub` shares between repositories.
        ours = [blob for blob in unneeded if blob.is_file() and not blob.is_symlink()]
        if self.dry_run:
            self.pruning.size += sum(map(size_of, ours))
            return
        moved: dict[Path, Path] = {}
        try:
            for blob in ours:
                moved[blob] = self._move_aside(blob)
            needed = self._needed_blobs()
            doomed = [blob for blob in moved if blob.name not in needed]
            for blob in doomed:
                self.progress.heartbeat()
                self.pruning.size += size_of(moved[blob])
                remove(moved.pop(blob))
            drop_blob_receipts(self.repo, {blob.name for blob in doomed})
        finally:
            for blob, aside in moved.items():
                _put_back(aside, blob)

    def _needed_blobs(self) -> set[str]:
        """Return the blobs that a lock, a record or any program's snapshot names."""
        sets = [files for each in self.locked for files in each.sets.values()]
        for path in files_below(self.repo.records):
            # A record that a fetch has just written again is younger than the cutoff.
            is_live = path not in self._gone or (mtime_of(path) or 0) > self.cutoff
            if is_live and (record := FetchRecord.read(path)):
                sets.append(record.files)
        needed = {blob.digest for files in sets for blob in files.files.values()}
        for path in files_below(self.repo.snapshots, skipping=self._gone if self.dry_run else ()):
            self.progress.heartbeat()
            with suppress(FileNotFoundError):
                if path.is_symlink():
                    needed.add(os.path.basename(os.readlink(path)))
        return needed

    def _list_sets_without_records(self, records: set[Path]) -> None:
        for ref in children(self.repo.refs):
            for folder in children(self.repo.snapshots / ref.name / BUILDS_FOLDER):
                has_record = self.repo.records / ref.name / folder.name in records
                if not (has_record or self._is_locked(ref.name, folder.name)):
                    self.pruning.not_ours.append(self._named(ref.name, folder.name))

    def _remove_records(self, records: Iterable[Path]) -> None:
        """Remove the records last, so that the next run finishes what an interrupted one began."""
        for path in records:
            if (mtime_of(path) or 0) <= self.cutoff:
                remove(path)
            layout = self.repo.at(path.parent.name)
            remove_empty_folders(path.parent)
            for place in self._gone:
                if place.is_relative_to(layout.snapshot):
                    remove_empty_folders(
                        *(p for p in place.parents if p.is_relative_to(layout.snapshot))
                    )
            remove_empty_folders(layout.snapshot / BUILDS_FOLDER, layout.snapshot)
            if not os.path.lexists(layout.snapshot):
                remove(layout.ref)
                remove(layout.users / layout.commit)
        # `hf cache` calls a repository without `snapshots` corrupt, so all goes or nothing.
        if all(path.parent == self.repo.receipts for path in files_below(self.repo.repo)):
            remove(self.repo.receipts)
            remove_empty_folders(
                *(Path(top) for top, _, _ in os.walk(self.repo.repo, topdown=False))
            )

    def _move_aside(self, path: Path) -> Path:
        self.repo.staging.mkdir(exist_ok=True)
        aside = self.repo.staging / f"pruned.{unique_name()}"
        with suppress(FileNotFoundError):  # Another prune was first.
            path.rename(aside)
        return aside

    def _named(self, commit: str, name: str, folder: str | None = None) -> CachedSet:
        folder = f"{BUILDS_FOLDER}/{name}" if folder is None else folder
        return CachedSet(repo_name(self.repo.name), commit, name, folder, repo_type(self.repo.name))


def _put_back(aside: Path, place: Path) -> None:
    """Undo a move, unless a fetch has filled the place again."""
    if os.path.lexists(place):
        remove(aside)
    else:
        with suppress(FileNotFoundError):
            aside.rename(place)
