"""What `prune` may take: by default, only this project's former pins that the Hub still has."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.file_sets import Role, Snapshot
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.tuning import BinaryList
from kernel_lock.remote.errors import TransientError
from kernel_lock.remote.http import refuse_html
from kernel_lock.remote.hub import HubClient, Repo
from kernel_lock.store.binaries import binaries_of
from kernel_lock.store.cache.layout import Layout, repo_name, repo_type
from kernel_lock.store.cache.prune import Reason
from kernel_lock.store.cache.records import CacheUser, FetchRecord, note_user, users_of
from kernel_lock.store.snapshots import files_snapshot, other_files
from kernel_lock.store.sync import snapshots_of


def note_users(locks: Iterable[Path]) -> None:
    """Note in the cache that these locks use their commits."""
    for path in locks:
        for snapshot in snapshots_of([read_lock(path, lazy=True)]):
            note_user(snapshot, path)


def still_locked(locks: Sequence[Lock]) -> list[Snapshot]:
    """Return the snapshots of these locks, with every set that a job may have fetched."""
    snapshots = snapshots_of(locks)
    for pin in (pin for lock in locks for pin in lock.file_pins.values()):
        others = other_files(pin, pin.other_files)
        snapshots.append(replace(files_snapshot(pin), sets={others.name: others}))
    for binaries in binaries_of(pin for lock in locks for pin in lock.kernels.values()):
        snapshots += [each.snapshot for each in binaries.known_sets()]
        snapshots.append(binaries.file_set(BinaryList()).snapshot)  # Their list may be damaged.
    return snapshots


class Safeguards:
    """The reasons to keep a set of files that none of the given locks names."""

    def __init__(
        self, locks: Sequence[Path], client: HubClient, *, all_projects: bool, force: bool
    ) -> None:
        self._locks = locks
        self._client = client
        self._all_projects = all_projects
        self._force = force
        self._is_hub_down = False

    def why_keep(self, layout: Layout, record: FetchRecord) -> Reason | None:
        if not (self._all_projects or self._is_ours_alone(layout)):
            return "other_projects"
        if not (self._force or self._hub_has(layout, record)):
            return "irreplaceable"
        return None

    def _is_ours_alone(self, layout: Layout) -> bool:
        users = users_of(layout)
        ours = [user for user in users if any(map(user.is_at, self._locks))]
        return any(user.commit == layout.commit for user in ours) and not any(
            _may_need(user, layout.commit) for user in users if user not in ours
        )

    def _hub_has(self, layout: Layout, record: FetchRecord) -> bool:
        """Ask for one file in git and each large one, since the Hub can drop those singly."""
        if record.files.role is Role.BINARIES or self._is_hub_down:
            return False
        repo = Repo(repo_type(layout.name), repo_name(layout.name))
        by_size = sorted(record.files.files.items(), key=lambda file: file[1].size)
        in_git = [path for path, blob in by_size if blob.in_git]
        for path in sorted(record.files.files.keys() - in_git[:-1]):
            url = repo.file_url(layout.commit, record.files.repo_path(path))
            try:
                with self._client.open(url, str(repo), method="HEAD") as reply:
                    refuse_html(reply)
            except TransientError:
                self._is_hub_down = True
                return False
            except KernelLockError:
                return False
        return True


def _may_need(user: CacheUser, commit: str) -> bool:
    """Tell whether another project's lock names this commit. One that we can't read may."""
    if user.host == os.uname().nodename:
        if not os.path.exists(user.lock) and os.access(_nearest_folder(user.lock), os.X_OK):
            return False
        with suppress(KernelLockError, OSError):
            return commit in _commits_in(user.lock)
    return user.commit == commit


def _nearest_folder(path: Path) -> Path:
    return next(filter(os.path.exists, path.parents), path)


@cache
def _commits_in(path: Path) -> set[str]:
    return {pin.commit for pin in read_lock(path, lazy=True).pins.values()}
