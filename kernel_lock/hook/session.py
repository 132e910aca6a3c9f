"""The answers that the lock gives to `kernels` in one process."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.hook.fetching import DownloadOptions, fetching_cache
from kernel_lock.hook.job_lock import JobLock, Reporter
from kernel_lock.hook.recording import is_outage
from kernel_lock.hook.report import report_load, warn_once
from kernel_lock.lock.file_sets import FileSet, Snapshot
from kernel_lock.lock.pins import METADATA, Build, KernelPin
from kernel_lock.lock.releases import why_unloadable
from kernel_lock.lock.spec import KIND_OF_FILES, Kind, Spec
from kernel_lock.settings import TUNE_VARIABLE, Settings
from kernel_lock.store.cache.layout import Layout, snapshot_containing
from kernel_lock.store.cache.receipts import fetch_time_ns, is_warm
from kernel_lock.store.cache.records import note_user
from kernel_lock.store.snapshots import build_files, has_metadata, kernel_snapshot
from kernel_lock.text import short_list
from kernel_lock.util.fs import read_chunks, set_aside

if TYPE_CHECKING:
    from kernel_lock.hook.answers import Answers
    from kernel_lock.hook.job_cache import JobCache

# A declined or absent request gets this commit, which has no builds, so `kernels` says "no build".
EMPTY_COMMIT = "0" * 40


class Session:
    """One process's requests for kernels, and the lock's answers to them."""

    def __init__(self, lock: JobLock) -> None:
        self.lock = lock
        self.reporter = Reporter(lock)
        self.refusals = self.reporter.refusals
        self._cache = BuildCache()
        # Upstream turns a request into a commit, and from then on names only that.
        self._by_commit: dict[tuple[str, str], KernelPin | None] = {}
        self._deferred_trust: set[str] = set()
        self._answers: dict[Kind, Answers] = {}

    @cached_property
    def job_cache(self) -> "JobCache":
        from kernel_lock.hook.job_cache import JobCache  # Only for a lock with more than kernels.

        return JobCache(self.lock)

    def answers(self, repo_type: str = "model") -> "Answers | None":
        """Return the answers about a type of repository, or `None` if the lock holds none."""
        kind = KIND_OF_FILES.get(repo_type)
        if kind and kind not in self._answers and self.lock.holds(kind):
            from kernel_lock.hook.answers import Answers

            make = Answers
            if kind is not Kind.MODEL:
                from kernel_lock.hook.data_answers import DatasetAnswers, MetricAnswers

                make = DatasetAnswers if kind is Kind.DATASET else MetricAnswers
            self._answers.setdefault(kind, make(self.lock, self.reporter, self.job_cache))
        return self._answers.get(kind) if kind else None

    def answer(
        self, repo: str, revision: str | None, version: int | str | None = None
    ) -> KernelPin | None:
        """Return the pin for a `get_kernel` request, or `None` if it may go to the Hub.

        A request that is not locked raises an error, unless unlocked loads are allowed.
        """
        if revision and (repo.lower(), revision) in self._by_commit:
            return self._by_commit[repo.lower(), revision]
        with self.refusals(repo):
            spec = Spec.of_request(repo, revision, version)
        with self.refusals(spec):
            if pin := self._answer(spec):
                len(pin.builds)  # Checks the checksum now, while a failure counts as a refusal.
                self._by_commit[spec.repo_key, pin.commit] = pin
            return pin

    def _answer(self, spec: Spec) -> KernelPin | None:
        settings = Settings.from_environment()
        # After `trusts` has deferred its check, don't reread the lock: a new pin would skip it.
        may_reread = spec.repo_key not in self._deferred_trust
        self._deferred_trust.discard(spec.repo_key)
        if settings.record:
            may_reread &= self.lock.recorder.record(spec, self.lock.current)
        if may_reread and (settings.record or not self.lock.current.covers(spec)):
            self.lock.reread()
        lock, pin = self.lock.current, self.lock.pin_for(spec)
        is_wanted = settings.record and not pin and spec in self.lock.recorder.wanted_kernels
        if is_wanted or spec in lock.declined | lock.absent:
            if spec in lock.declined:
                warn_once(f"{spec} is declined in the lock, so it has no build here")
            return KernelPin(
                spec=spec,
                repo_type="kernel",
                commit=EMPTY_COMMIT,
                trusted_publisher=False,
                builds={},
            )
        if pin is None and not settings.allow_unlocked:
            raise self._unlocked(spec)
        if pin is None:
            warn_once(f"{spec} is not locked, and goes to the Hub; {self.lock.how_to_add(spec)}")
        return pin

    def is_absent(self, pin: KernelPin) -> bool:
        return pin.spec in self.lock.current.absent

    def note_unlocked_commit(self, repo: str, commit: str) -> None:
        """Remember the commit that the Hub gave an unlocked request, to avoid a second warning."""
        if not any(pin.commit == commit for pin in self.pins_of(repo)):
            self._by_commit[repo.lower(), commit] = None

    def _unlocked(self, spec: Spec) -> KernelLockError:
        others = [pin.spec for pin in self.lock.current.pins_of(spec.repo)]
        instead = f", which has {short_list(others)}" if others else ""
        remedy = self.lock.how_to_add(spec)
        if spec.ref.isdigit() and not spec.looks_like_commit:
            remedy = f"pass `version={spec.ref}` as a number, not as a string"
        return KernelLockError(f"{spec} is not in {self.lock.path}{instead}", remedy)

    def covers(self, repo: str, revision: str | None, version: int | str | None) -> bool:
        with self.refusals(repo):
            return self.lock.current.covers(Spec.of_request(repo, revision, version))

    def pins_of(self, repo: str) -> list[KernelPin]:
        with self.refusals(repo):
            return self.lock.current.pins_of(repo)

    def trusts(self, name: str) -> bool | None:
        """Tell whether a repository or publisher is trusted, or return `None` to ask the Hub."""
        with self.refusals(name):
            settings = Settings.from_environment()
            reaches_hub = settings.allow_unlocked or settings.record
            trusted = self.lock.current.trusts(name, forks=not reaches_hub)
            if trusted is None:
                trusted = self.lock.reread().trusts(name, forks=not reaches_hub)
        if trusted is not None or reaches_hub:
            return trusted
        # `kernels` checks trust before it knows the version. Saying yes here lets the next step
        # refuse the request with its whole spec.
        self._deferred_trust.add(name.lower())
        return True

    def defer_trust_check(self, name: str, error: Exception) -> bool:
        """Defer a trust check that failed in a recording with no Hub, and return whether it was.

        The job then goes on, so that its request can be noted for `add --from`.
        """
        if is_deferred := Settings.from_environment().record and is_outage(error):
            self._deferred_trust.add(name.lower())
        return is_deferred

    def metadata(self, pin: KernelPin, build: Build, kernels_version: str) -> Path:
        with self.refusals(pin.spec, pin.commit, build.name):
            _refuse_unloadable(pin, build, kernels_version)
            return self._cache.metadata(pin, build)

    def install(self, pin: KernelPin, names: list[str], kernels_version: str) -> Path:
        """Cache the first build in `names` that the pin has, and return the snapshot's folder."""
        chosen = next((name for name in names if name in pin.builds), None)
        with self.refusals(pin.spec, pin.commit, chosen):
            # The oldest `kernels` takes the first of these folders that it finds on disk.
            self._cache.remove_unlocked_builds(
                pin, names[: names.index(chosen)] if chosen else names
            )
            if chosen is None:
                return self._cache.install(pin, [])
            _refuse_unloadable(pin, pin.builds[chosen], kernels_version)
            snapshot = self._cache.install(pin, [pin.builds[chosen]])
        note_user(kernel_snapshot(pin), self.lock.path)
        return snapshot

    def install_all(self, pin: KernelPin) -> Path:
        with self.refusals(pin.spec, pin.commit):
            return self._cache.install(pin, list(pin.builds.values()))

    def has_verified(self, path: Path) -> bool:
        return path in self._cache.verified

    def verify_local(self, folder: Path) -> None:
        """Verify a folder that code loads by its path, if it is a build at a locked commit."""
        if self.has_verified(folder) or not (found := snapshot_containing(folder)):
            return
        with self.refusals(found[0]):
            pins = self.lock.current.kernels.values()
            pin = next((pin for pin in pins if (pin.repo.lower(), pin.commit) == found), None)
        if pin is None:
            return
        with self.refusals(pin.spec, pin.commit, folder.name):
            if folder.name not in pin.builds:
                raise KernelLockError(
                    f"{folder} is not among the locked builds of {pin.spec}",
                    "load the kernel with `get_kernel`",
                )
            build = pin.builds[folder.name]
            ours = Layout.of(kernel_snapshot(pin)).folder(build_files(build))
            if ours.resolve() == folder.resolve():
                self._cache.install(pin, [build])
            else:
                _refuse_damaged(folder, pin, build)
            self._cache.verified[folder] = pin

    def prepare_import(self, path: Path) -> None:
        """Apply tuning to the verified build at `path`, if the lock has any or `tune` runs."""
        pin = self._cache.verified.get(path)
        if pin and (self.lock.current.has_tuning or TUNE_VARIABLE in os.environ):
            # A lock without tuning shouldn't pay for this import.
            from kernel_lock.hook.tuning.start import apply_tuning

            report = partial(self.reporter.event, "untuned", pin.spec, pin.commit, path.name)
            apply_tuning(pin, path, report)

    def report_import(self, path: Path) -> None:
        if pin := self._cache.verified.get(path):
            if report_load(pin, path):
                self.reporter.event("load", pin.spec, pin.commit, path.name)
        elif (found := snapshot_containing(path)) and not self._is_unlocked_commit(*found):
            repo, commit = found
            warn_once(
                f"{repo} at {commit[:7]} was downloaded by other code, and the lock does not cover "
                "it; load it with `get_kernel`"
            )

    def _is_unlocked_commit(self, repo: str, commit: str) -> bool:
        return (repo, commit) in self._by_commit and self._by_commit[repo, commit] is None

    def report_no_build(self, repo: str, commit: str) -> None:
        if pin := self._by_commit.get((repo.lower(), commit)):
            if pin.left_out:
                reasons = short_list(map(pin.why_left_out, pin.left_out))
                warn_once(f"{pin.spec} has no build here; the lock leaves out {reasons}")
            self.reporter.event("no-build", pin.spec, None if commit == EMPTY_COMMIT else commit)


CurrentSession = Callable[[], Session]


class BuildCache:
    """The builds that this process has verified in the cache, or fetched into it."""

    def __init__(self) -> None:
        self.verified: dict[Path, KernelPin] = {}
        """The pin of each verified build, by its folder."""
        self._checked: dict[Path, tuple[int | None, FileSet]] = {}

    def metadata(self, pin: KernelPin, build: Build) -> Path:
        """Return the path of a build's `metadata.json`, once it matches the lock."""
        snapshot, files = kernel_snapshot(pin), build_files(build)
        layout = Layout.of(snapshot)
        is_there = partial(has_metadata, layout, files)
        if not is_there():
            fetching_cache(DownloadOptions()).ensure_early_file(snapshot, files, is_there)
        return layout.folder(files) / METADATA

    def remove_unlocked_builds(self, pin: KernelPin, names: Sequence[str]) -> None:
        for name in set(names) - pin.builds.keys():
            folder = Layout.of(kernel_snapshot(pin)).snapshot / "build" / name
            if os.path.lexists(folder):
                _remove_unlocked_build(pin, folder)

    def install(self, pin: KernelPin, builds: Sequence[Build]) -> Path:
        """Return the snapshot's folder, once it holds these builds."""
        snapshot, sets = kernel_snapshot(pin), [*map(build_files, builds)]
        layout = self._ensure(snapshot, sets)
        self.verified |= {layout.folder(files): pin for files in sets}
        return layout.snapshot

    def _ensure(self, snapshot: Snapshot, sets: Sequence[FileSet]) -> Layout:
        layout = Layout.of(snapshot)
        if todo := [files for files in sets if self._needs_work(layout, files)]:
            fetching_cache(DownloadOptions()).ensure(snapshot, todo)
        for files in sets:
            self._checked[layout.folder(files)] = fetch_time_ns(layout, files), files
        return layout

    def _needs_work(self, layout: Layout, files: FileSet) -> bool:
        then, checked = self._checked.get(layout.folder(files), (None, files))
        # One look at the disk, so that a cache that was cleared since is filled again.
        if then is not None and then == fetch_time_ns(layout, files):
            return checked.files != files.files
        return not is_warm(layout, files, Settings.from_environment().verification)


def _remove_unlocked_build(pin: KernelPin, folder: Path) -> None:
    if folder.name in pin.left_out:  # The Hub has it, so a job without the lock may be using it.
        raise KernelLockError(
            f"{folder} would load, and the lock leaves it out: {pin.why_left_out(folder.name)}",
            "upgrade `kernels`, remove that folder, or give the job a cache of its own",
        )
    with file_errors(f"move {folder}, which is no build of {pin.spec}"):
        set_aside(folder, Layout.of(kernel_snapshot(pin)).own, f"build/{folder.name}")


def _refuse_damaged(folder: Path, pin: KernelPin, build: Build) -> None:
    """Refuse a build in another cache than the job's if any of its files differs from the lock."""
    for path, blob in build.files.items():
        if not (os.path.isfile(folder / path) and blob.matches(read_chunks(folder / path))):
            raise KernelLockError(
                f"{folder / path} is missing, or is not the locked file of {pin.spec}",
                "download it again, or load the kernel with `get_kernel`",
            )


def _refuse_unloadable(pin: KernelPin, build: Build, kernels_version: str) -> None:
    if error := why_unloadable(pin, build, kernels_version):
        raise error
