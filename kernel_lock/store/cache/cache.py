"""The cache's entry point: making sure that the locked files are on disk."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal

from kernel_lock import limits
from kernel_lock.errors import UnavailableError, file_errors
from kernel_lock.lock.file_sets import FetchPlan, FileSet, Role, Snapshot
from kernel_lock.remote.sink import Source, WrongBytesError
from kernel_lock.settings import Verification
from kernel_lock.store.cache.install import Installer, still_damaged
from kernel_lock.store.cache.layout import Layout
from kernel_lock.store.cache.pinned_folder import prepare_folder
from kernel_lock.store.cache.receipts import (
    drop_receipts,
    has_stamp_receipt,
    is_warm,
    scan_set,
    write_receipts,
    write_sync_receipt,
)
from kernel_lock.store.cache.records import mark_used, restore_ref
from kernel_lock.store.cache.scan import Damage, Scan
from kernel_lock.store.cache.staging import check_free_space, remove_abandoned
from kernel_lock.store.cache.verifier import FileVerifier
from kernel_lock.store.cache.writer import repo_lock
from kernel_lock.util.parallel import parallel_each
from kernel_lock.util.progress import Progress

State = Literal["cached", "absent", "partly", "damaged"]


class Cache:
    """The shared cache. With a source, it also fetches what is missing or damaged."""

    def __init__(
        self,
        source: Source | None = None,
        *,
        verification: Verification = "hash",
        progress: Progress | None = None,
    ) -> None:
        self.source = source
        self._verification = verification
        self.progress = progress or Progress()
        """Gets a heartbeat while this process, or another, makes progress on the cache."""

    def ensure(
        self, snapshot: Snapshot, sets: Sequence[FileSet], verifier: FileVerifier | None = None
    ) -> None:
        """Make sure that each set of files is cached as locked, with no stray file to shadow it.

        With a `verifier`, the files are hashed even if an earlier verification was recorded.
        """
        layout = Layout.of(snapshot)
        installer = Installer(snapshot, self.source, self.progress, verifier)
        todo = list(sets)

        def is_intact(files: FileSet) -> bool:
            """Try the cheapest check first: receipts, then a scan, then hashes."""
            if verifier:
                mark_used(layout, files)
                return installer.is_intact(Scan.take(layout, files))
            if is_warm(layout, files, self._verification):
                return True
            scan = scan_set(layout, files)
            if not self._can_skip_hashing(scan):
                return installer.is_intact(scan)
            write_receipts(scan, is_hashed=self._verification != "size" or has_stamp_receipt(scan))
            return True

        def done() -> bool:
            todo[:] = [files for files in todo if not is_intact(files)]
            return not todo

        self._in_one_process(snapshot, done, lambda: installer.install(todo))
        restore_ref(layout)

    def ensure_all(self, wanted: Sequence[FetchPlan]) -> None:
        """Fetch and verify these sets for `sync`, and record that they were synced."""
        if self.source:
            check_free_space(wanted)
        # Snapshots of one repository share blobs and a process lock, so they take turns.
        by_repo: defaultdict[str, list[FetchPlan]] = defaultdict(list)
        for each in wanted:
            if each.sets:
                by_repo[each.snapshot.repo].append(each)

        def ensure_repo(snapshots: list[FetchPlan]) -> None:
            for snapshot, sets in snapshots:
                layout = Layout.of(snapshot)
                # A model has no locked file if a recorded job only probed it.
                if filled := [files for files in sets if files.files]:
                    self.ensure(snapshot, filled)
                remove_abandoned(layout)
                for files in sets:
                    write_sync_receipt(layout, files)
                    if files.role is Role.FILES:
                        prepare_folder(layout, files, files.files)

        parallel_each(ensure_repo, by_repo.values(), workers=limits.REPOS_AT_ONCE)

    def ensure_early_file(
        self, snapshot: Snapshot, files: FileSet, is_there: Callable[[], bool]
    ) -> None:
        """Fetch only the file that is read ahead of the rest, such as a build's `metadata.json`.

        Nothing is fetched if `is_there` finds that file intact.
        """
        path = str(files.rules.early_file)
        installer = Installer(snapshot, self.source, self.progress)
        self._in_one_process(snapshot, is_there, lambda: installer.install_alone(files, path))
        if not is_there():
            raise still_damaged(snapshot, files, [Damage(path, "changed")])

    def state(self, snapshot: Snapshot, files: FileSet) -> State:
        """Tell how much of a set is cached, from the names and sizes of its files alone."""
        scan = Scan.take(Layout.of(snapshot), files)
        if scan.looks_whole:
            return "cached"
        return "absent" if scan.is_absent else "partly" if scan.is_partial else "damaged"

    def damage(
        self, snapshot: Snapshot, files: FileSet, verifier: FileVerifier | None = None
    ) -> list[Damage]:
        """Return the missing, changed and stray files of a set. With a `verifier`, always hash."""
        scan = Scan.take(Layout.of(snapshot), files)
        if verifier is None and self._can_skip_hashing(scan):
            return []
        with file_errors(f"read {scan.folder}"):
            damage = (verifier or FileVerifier(scan.layout, self.progress)).damage(scan)
        if damage:
            drop_receipts(scan)
        return damage

    def _can_skip_hashing(self, scan: Scan) -> bool:
        return scan.looks_whole if self._verification == "size" else has_stamp_receipt(scan)

    def _in_one_process(
        self, snapshot: Snapshot, done: Callable[[], bool], work: Callable[[], None]
    ) -> None:
        """Run `work` in one process while the others wait, unless `done` says that it is needless.

        If the source is unavailable, the waiting processes fail with the same error. `done` may
        hash files, so it is first called outside the process lock, where all can do so at once.
        """
        if done():
            return
        layout = Layout.of(snapshot)
        lock = repo_lock(layout, snapshot.name, self.progress)
        attempt = f"{snapshot.commit} from {self.source and self.source.name}"
        while not lock.try_take():
            outage = lock.wait().split("\n")
            if done():
                return
            # Share the holder's failure, or each rank in turn would repeat its retries.
            if len(outage) == 3 and outage[0] == attempt:
                raise UnavailableError(*outage[1:])
        with lock.holding(), file_errors(f"read the cache at {layout.root}"):
            try:
                if not done():
                    work()
            except (UnavailableError, WrongBytesError) as error:
                lock.leave_message(f"{attempt}\n{error.cause}\n{error.remedy}")
                raise
