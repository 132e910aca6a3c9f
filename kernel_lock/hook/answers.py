"""What the lock lets one process read of which models."""

import glob
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kernel_lock.errors import KernelLockError, ModelFileError
from kernel_lock.hook import started_with
from kernel_lock.hook.checked_folders import CheckedFolders
from kernel_lock.hook.fetching import DownloadOptions
from kernel_lock.hook.job_cache import JobCache, point_at
from kernel_lock.hook.job_lock import JobLock, Reporter
from kernel_lock.hook.report import report_model, warn_once
from kernel_lock.lock.pins import FilesPin
from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.settings import Settings
from kernel_lock.store.cache.records import note_user
from kernel_lock.store.snapshots import files_snapshot
from kernel_lock.text import short_list

_FILES_IN_A_HINT = 8
_MEDIA = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".wav", ".mp3", ".flac", ".mp4", ".pdf")


class Answers:
    """The lock's answers to requests about models, in place of the Hub's."""

    def __init__(self, lock: JobLock, reporter: Reporter) -> None:
        self._lock = lock
        self._cache = CheckedFolders()
        self._job_cache = JobCache(lock, self._cache)
        self._is_in_job_cache = False
        self.reporter = reporter
        self._allowed_unlocked: dict[str, Spec] = {}
        self._warned: set[Spec] = set()

    def enter_job_cache(self) -> None:
        self._is_in_job_cache = True
        point_at(self._job_cache.prepare())

    def pin(self, name: str, revision: str | None) -> FilesPin | None:
        """Return the pin of a model at this revision, or `None` if it is not locked."""
        spec = _spec(name, revision)
        with self.reporter.refusals(spec):
            return self._lock.model_for(spec) or self._reread(spec)

    def any_pin(self, name: str) -> FilesPin | None:
        """Return a model's pin for `main`, else for another revision, or `None` if it has none."""
        if pin := self.pin(name, None):
            return pin
        others = self._lock.current.pins_named(name)
        return self.pin(name, others[0].spec.ref) if others else None

    def allows_unlocked(self, name: str) -> bool:
        """Tell whether the job may read this model from the Hub, or from a cache, unchecked."""
        with self.reporter.refusals(name):
            allowed = Settings.from_environment().allow_unlocked
            return allowed or name.lower() in self._allowed_unlocked or self._is_exempt(name)

    def pin_to_read(
        self, name: str, revision: str | None, paths: Sequence[str] = ()
    ) -> FilesPin | None:
        """Return the pin to read these paths from, or `None` if they may come from the Hub.

        An unlocked model or an excluded file is refused, unless it is allowed or being recorded.
        A path that the commit lacks is not: the caller reports it as absent.
        """
        spec = _spec(name, revision)
        if spec.looks_like_commit and not self.pin(name, revision):
            # A library goes on by commit once the Hub has resolved a request that we let through.
            spec = self._allowed_unlocked.get(spec.repo_key, spec)
        with self.reporter.refusals(spec):
            pin = self.pin(spec.repo, spec.ref) or self._admit_unlocked(spec, paths)
            if pin and (others := [path for path in paths if path in pin.other_files]):
                if Settings.from_environment().record_files:
                    self._lock.recorder.record_model(pin.spec, others)
                pin = self._reread(spec) or pin  # The hinted `add` may have run since.
        return None if pin is None or self._admits_excluded(pin, paths) else pin

    def folder(self, pin: FilesPin, paths: Collection[str], download: DownloadOptions) -> Path:
        """Return a folder that holds these files of the commit, and nothing unverified."""
        with self.reading(pin, paths):
            folder = self._cache.folder(pin, paths, download)
        if self._job_cache.is_bypassed:
            self.enter_job_cache()
        self._job_cache.publish(pin)
        return folder

    def try_to_add(self, pin: FilesPin, paths: Collection[str], download: DownloadOptions) -> None:
        with self.reading_if_possible(pin, paths):
            self._cache.folder(pin, paths, download)

    def other_commits(self, pin: FilesPin, of_other_models: bool) -> set[str]:
        """Return the lock's other commits, or only those `of_other_models`."""
        pins = self._lock.current.models.values()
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
                    f"{_not_carried(pin, others)}; {error.cause}",
                    f"{self._how_to_carry(pin, others)}, and then `sync` or `bundle` again",
                ) from None
        self._warn_if_not_carried(pin, paths)
        if paths and report_model(pin):
            self.reporter.event("model", pin.spec, pin.commit)
            note_user(files_snapshot(pin), self._lock.path)

    def _warn_if_not_carried(self, pin: FilesPin, paths: Collection[str]) -> None:
        others = [path for path in paths if path in pin.other_files]
        if others and pin.spec not in self._warned:
            self._warned.add(pin.spec)
            warn_once(
                f"{_not_carried(pin, others)}, so an offline run would lack that; "
                f"if the job needs it, {self._how_to_carry(pin, others)}"
            )

    def _reread(self, spec: Spec) -> FilesPin | None:
        lock = self._lock.reread_if_changed()
        if self._is_in_job_cache and not self._job_cache.is_for(lock):
            self.enter_job_cache()
        return self._lock.model_for(spec)

    def _admit_unlocked(self, spec: Spec, paths: Sequence[str]) -> FilesPin | None:
        """Record a model and return its pin, or return `None` to let it through, or refuse it."""
        settings = Settings.from_environment()
        if self._is_exempt(spec.repo):
            return None
        if not settings.record_files or self._lock.recorder.record_model(spec, paths):
            if pin := self._reread(spec):
                return pin
            _refuse_unless_allowed(self._unlocked_model(spec, paths))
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
        lock = self._lock.current
        if not lock.models:  # It may be about to gain its first, or may have lost its last.
            return not (started_with.has_models() or Settings.from_environment().record_files)
        return lock.leaves_unlocked(name)

    def _unlocked_model(self, spec: Spec, paths: Sequence[str]) -> KernelLockError:
        others = [pin.spec for pin in self._lock.current.pins_named(spec.repo)]
        instead = f", which has {short_list(others)}" if others else ""
        is_media = len(paths) == 1 and paths[0].lower().endswith(_MEDIA)
        add = self._how_to_add(spec, *(["--only", *paths] if is_media else ["--files"]))
        return KernelLockError(
            f"the model {spec} is not in {self._lock.path}{instead}",
            f"{add}; or list it in `unlocked-models`, and lock again",
        )

    def _how_to_carry(self, pin: FilesPin, paths: Sequence[str]) -> str:
        if len(paths) > _FILES_IN_A_HINT:
            return self._how_to_add(pin.spec, "--files", "--include", "GLOB")
        includes = (word for path in paths for word in ("--include", glob.escape(path)))
        return self._how_to_add(pin.spec, "--files", *includes)

    def _how_to_add(self, spec: Spec, *options: str) -> str:
        return self._lock.how_to_add("--model", spec.repo if spec.ref == "main" else spec, *options)


def _spec(name: str, revision: str | None) -> Spec:
    return Spec(
        name,
        (revision or "main").removeprefix("refs/heads/").removeprefix("refs/tags/"),
        Kind.MODEL,
    )


def _not_carried(pin: FilesPin, paths: Sequence[str]) -> str:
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
        if pool := sys.modules.get("multiprocessing.pool"):
            vars(pool)["Exception"] = (Exception, ModelFileError)
        raise ModelFileError(error.cause, error.remedy) from None
