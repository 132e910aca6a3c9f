"""What the lock lets one process read of which repositories."""

import glob
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, cast

from kernel_lock.errors import KernelLockError, ModelFileError
from kernel_lock.hook.fetching import DownloadOptions
from kernel_lock.hook.job_cache import JobCache
from kernel_lock.hook.job_lock import JobLock, Reporter
from kernel_lock.hook.report import Event, report_read, warn_once
from kernel_lock.lock.pins import FilesPin
from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.settings import Settings
from kernel_lock.store.cache.records import note_user
from kernel_lock.store.snapshots import files_snapshot
from kernel_lock.text import short_list

FILES_IN_A_HINT = 8
_POOLS = ("multiprocessing.pool", "multiprocess.pool")
_MEDIA = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".wav", ".mp3", ".flac", ".mp4", ".pdf")


class Answers:
    """The lock's answers to requests about models, in place of the Hub's.

    `data_answers.py` extends them for data sets and metrics.
    """

    kind = Kind.MODEL

    def __init__(self, lock: JobLock, reporter: Reporter, job_cache: JobCache) -> None:
        self._lock = lock
        self._job_cache = job_cache
        self.reporter = reporter
        self._allowed_unlocked: dict[str, Spec] = {}
        self._warned: set[Spec] = set()

    def pin(self, name: str, revision: str | None) -> FilesPin | None:
        """Return the pin of a repository at this revision, or `None` if it is not locked."""
        spec = self._spec(name, revision)
        with self.reporter.refusals(spec):
            return self._lock.files_for(spec) or self._reread(spec)

    def any_pin(self, name: str) -> FilesPin | None:
        """Return the pin for `main`, else for another revision, or `None` if it has none."""
        if pin := self.pin(name, None):
            return pin
        others = self._lock.current.pins_named(name, self.kind)
        return self.pin(name, others[0].spec.ref) if others else None

    def allows_unlocked(self, name: str) -> bool:
        """Tell whether the job may read a repository from the Hub, or from a cache, unchecked."""
        with self.reporter.refusals(name):
            allowed = Settings.from_environment().allow_unlocked
            return allowed or name.lower() in self._allowed_unlocked or self._is_exempt(name)

    def pin_to_read(
        self, name: str, revision: str | None, paths: Sequence[str] = ()
    ) -> FilesPin | None:
        """Return the pin to read these paths from, or `None` if they may come from the Hub.

        An unlocked repository or an excluded file is refused, unless it is allowed or recorded.
        A path that the commit lacks is not: the caller reports it as absent.
        """
        spec = self._spec(name, revision)
        if spec.looks_like_commit and not self.pin(name, revision):
            # A library goes on by commit once the Hub has resolved a request that we let through.
            spec = self._allowed_unlocked.get(spec.repo_key, spec)
        with self.reporter.refusals(spec):
            pin = self.pin(spec.repo, spec.ref) or self._admit_unlocked(spec, paths)
            if pin and (others := [path for path in paths if path in pin.other_files]):
                if Settings.from_environment().record:
                    self._record(pin.spec, others)
                pin = self._reread(spec) or pin  # The hinted `add` may have run since.
        return None if pin is None or self._admits_excluded(pin, paths) else pin

    def pin_to_list(self, name: str, revision: str | None, globs: Sequence[str]) -> FilesPin | None:
        """Return a pin that lists every file that matches the globs, as `pin_to_read` would."""
        return self.pin_to_read(name, revision)

    def lists_all(self, pin: FilesPin, pattern: str) -> bool:
        """Tell whether the pin lists every file of its commit that matches a glob."""
        return True

    def streams(self, pin: FilesPin, path: str) -> bool:
        """Tell whether reads of this file go to the Hub, at the pinned commit."""
        return False

    def folder(self, pin: FilesPin, paths: Collection[str], download: DownloadOptions) -> Path:
        """Return a folder that holds these files of the commit, and nothing unverified."""
        with self.reading(pin, paths):
            folder = self._job_cache.folders.folder(pin, paths, download)
        if self._job_cache.is_bypassed:
            self._job_cache.enter()
        self._job_cache.publish(pin)
        return folder

    def try_to_add(self, pin: FilesPin, paths: Collection[str], download: DownloadOptions) -> None:
        with self.reading_if_possible(pin, paths):
            self._job_cache.folders.folder(pin, paths, download)

    def other_commits(self, pin: FilesPin, of_other_models: bool) -> set[str]:
        """Return the lock's other commits, or only those `of_other_models`."""
        pins = self._lock.current.file_pins.values()
        return {p.commit for p in pins if p.repo != pin.repo or not of_other_models} - {pin.commit}

    @contextmanager
    def reading_if_possible(self, pin: FilesPin, paths: Collection[str]) -> Iterator[None]:
        """Only warn if the block fails to get files that the job can do without."""
        try:
            yield
        except KernelLockError as error:
            warn_once(f"going on without {short_list(paths)} of {pin.spec}: {error.cause}")
        else:
            self._warn_if_not_carried(pin, paths)

    @contextmanager
    def reading(self, pin: FilesPin, paths: Collection[str]) -> Iterator[None]:
        """Report a read of these files, and let no library swallow its failure."""
        with _as_model_file_error(), self.reporter.refusals(pin.spec, pin.commit):
            try:
                yield
            except KernelLockError as error:
                if not (others := [path for path in paths if path in pin.other_files]):
                    raise
                raise KernelLockError(
                    f"{_left_out(pin, others)}; {error.cause}",
                    f"{self._how_to_carry(pin, others)}, and then `sync` or `bundle` again",
                ) from None
        self._warn_if_not_carried(pin, paths)
        if paths:
            self.note_read(pin)

    def refuse(self, pin: FilesPin, cause: str, remedy: str) -> NoReturn:
        """Report a refusal of what a pinned commit has, and let no library swallow it."""
        with _as_model_file_error(), self.reporter.refusals(pin.spec, pin.commit):
            raise KernelLockError(cause, remedy)

    def note_read(self, pin: FilesPin) -> None:
        if report_read(pin):
            self.reporter.event(cast(Event, self.kind.value), pin.spec, pin.commit)
            note_user(files_snapshot(pin), self._lock.path)

    def _warn_if_not_carried(self, pin: FilesPin, paths: Collection[str]) -> None:
        others = [path for path in paths if path in pin.other_files]
        if others and pin.spec not in self._warned:
            self._warned.add(pin.spec)
            warn_once(
                f"{_left_out(pin, others)}, so an offline run would lack that; "
                f"if the job needs it, {self._how_to_carry(pin, others)}"
            )

    def _spec(self, name: str, revision: str | None) -> Spec:
        return Spec.of_download(self.kind, name, revision)

    def _record(self, spec: Spec, paths: Sequence[str]) -> bool:
        return self._lock.recorder.record_model(spec, paths)

    def _reread(self, spec: Spec) -> FilesPin | None:
        self._lock.reread_if_changed()
        if self._job_cache.is_outdated:
            self._job_cache.enter()
        return self._lock.files_for(spec)

    def _admit_unlocked(self, spec: Spec, paths: Sequence[str]) -> FilesPin | None:
        """Record a request and return its pin, or return `None` to let it through, or refuse it."""
        settings = Settings.from_environment()
        if self._is_exempt(spec.repo):
            return None
        if not settings.record or self._record(spec, paths):
            if pin := self._reread(spec):
                return pin
            _refuse_unless_allowed(self._unlocked(spec, paths))
        self._allowed_unlocked[spec.repo_key] = spec
        return None

    def _admits_excluded(self, pin: FilesPin, paths: Sequence[str]) -> bool:
        """Tell whether any of these files is excluded and let through. Raise if it is refused."""
        if not (excluded := sorted(pin.excluded.intersection(paths))):
            return False
        refusal = KernelLockError(
            f"{pin.spec} has {short_list(excluded)}, which the project excludes",
            self._how_to_carry(pin, excluded),
        )
        # Libraries read a model's card if they can, and their results don't depend on it.
        is_card = all(path.endswith(".md") for path in excluded)
        with _as_model_file_error(not is_card), self.reporter.refusals(pin.spec, pin.commit):
            _refuse_unless_allowed(refusal)
        return True

    def _is_exempt(self, name: str) -> bool:
        lock = self._lock.current  # It may be about to gain its first pin, or have lost its last.
        return self.kind in lock.kinds and lock.leaves_unlocked(name, self.kind)

    def _unlocked(self, spec: Spec, paths: Sequence[str]) -> KernelLockError:
        others = [pin.spec for pin in self._lock.current.pins_named(spec.repo, self.kind)]
        instead = f", which has {short_list(others)}" if others else ""
        return KernelLockError(
            f"{spec.title} is not in {self._lock.path}{instead}",
            f"{self._how_to_lock(spec, paths)}; "
            f"or list it in `unlocked-{self.kind.value}s`, and lock again",
        )

    def _how_to_lock(self, spec: Spec, paths: Sequence[str]) -> str:
        is_media = len(paths) == 1 and paths[0].lower().endswith(_MEDIA)
        return self._how_to_add(spec, *(["--only", *paths] if is_media else ["--files"]))

    def _how_to_carry(self, pin: FilesPin, paths: Sequence[str]) -> str:
        if len(paths) > FILES_IN_A_HINT:
            return self._how_to_add(pin.spec, "--files", "--include", "GLOB")
        includes = (word for path in paths for word in ("--include", glob.escape(path)))
        return self._how_to_add(pin.spec, "--files", *includes)

    def _how_to_add(self, spec: Spec, *options: str) -> str:
        return self._lock.how_to_add(f"--{self.kind.value}", spec.short, *options)


def _left_out(pin: FilesPin, paths: Sequence[str]) -> str:
    return (
        f"the job asks for {short_list(paths)} of {pin.spec}, which `sync` and `bundle` leave out"
    )


def _refuse_unless_allowed(refusal: KernelLockError) -> None:
    if not Settings.from_environment().allow_unlocked:
        raise refusal
    warn_once(f"{refusal.cause}, so it comes from the Hub; {refusal.remedy}")


@contextmanager
def _as_model_file_error(applies: bool = True) -> Iterator[None]:
    """Raise a refusal as `ModelFileError`, which `except Exception` doesn't catch."""
    try:
        yield
    except KernelLockError as error:
        if not applies:
            raise
        # A pool's worker passes on only an `Exception`. Its caller would wait for ever.
        for pool in filter(None, map(sys.modules.get, _POOLS)):
            vars(pool)["Exception"] = (Exception, ModelFileError)
        raise ModelFileError(error.cause, error.remedy) from None
