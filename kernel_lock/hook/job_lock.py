"""The lock as one process of a job sees it. Its pins never move."""

import hashlib
import os
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.hook import started_with
from kernel_lock.hook.recording import Recorder
from kernel_lock.hook.report import Event, is_reporting, refusals, warn_once, write_event
from kernel_lock.lock.location import PYPROJECT
from kernel_lock.lock.pins import FilesPin, KernelPin, Lock, Pin
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.project.script_header import refuse_script_settings
from kernel_lock.settings import RECORD_VARIABLE
from kernel_lock.store.cache.scan import Stamp, stamp
from kernel_lock.text import command


class JobLock:
    """A lock that can gain specs and files while the job runs, but keeps the pins that it had."""

    def __init__(
        self, location: str, is_enabled: bool = False, start_failure: Exception | None = None
    ) -> None:
        self._location = location
        self._is_enabled = is_enabled
        self._start_failure = start_failure
        self._lock: Lock | None = None
        self._stamp: Stamp | None = None
        self._file_pins: dict[Spec, FilesPin | None] = {}
        self._sha256: str | None = None
        self._sha256_of_held: dict[str, str | None] = {}

    def sha256(self, spec: str | None) -> str | None:
        """Return the hash of the lock file that this spec's pin came from.

        The result is `None` unless KERNEL_LOCK_REPORT is set.
        """
        return self._sha256_of_held.get(spec or "", self._sha256)

    @cached_property
    def path(self) -> Path:
        if os.path.isfile(self._location) and os.path.basename(self._location) != PYPROJECT:
            return Path(os.path.abspath(self._location))
        return _find_lock(self._location)

    @cached_property
    def recorder(self) -> Recorder:
        return Recorder(self.path)

    @property
    def current(self) -> Lock:
        return self._lock or self.reread()

    def reread_if_changed(self) -> Lock:
        return self.current if stamp(self.path) == self._stamp else self.reread()

    def reread(self) -> Lock:
        if self._start_failure:
            raise KernelLockError(
                f"kernel-lock failed as Python started: {self._start_failure!r}",
                "check the KERNEL_LOCK variables, or run `kernel-lock enable` again",
            )
        if self._is_enabled and not self.path.exists():
            raise KernelLockError(
                f"this environment is enabled for {self.path}, and there is no lock there",
                "run `kernel-lock enable` in the project, or `kernel-lock disable`",
            )
        refuse_script_settings([getattr(sys.modules.get("__main__"), "__file__", None) or ""])
        found = stamp(self.path)
        lock = read_lock(self.path, lazy=True)
        started_with.remember({_key(spec): pin.commit for spec, pin in lock.pins.items()})
        if old := self._lock:
            held = _moved(old.pins, lock.pins)
            self._sha256_of_held = {str(spec): self.sha256(str(spec)) for spec in held}
            lock = replace(lock, pins={**lock.pins, **held}, declined=lock.declined - held.keys())
        if is_reporting():
            with file_errors(f"read {self.path}"):
                self._sha256 = hashlib.sha256(self.path.read_bytes()).hexdigest()
        self._lock, self._file_pins, self._stamp = lock, {}, found
        return lock

    def holds(self, kind: Kind) -> bool:
        """Tell whether requests of this kind go to the lock. All do if it can't be read."""
        if started_with.has(kind.value) or os.environ.get(RECORD_VARIABLE) == "files":
            return True
        with suppress(KernelLockError):  # The request itself will report it.
            self.reread_if_changed()
        return self._lock is None or kind in self._lock.kinds

    def pin_for(self, spec: Spec) -> KernelPin | None:
        """Return a kernel's pin, or `None`. Raise if its commit changed since the job started."""
        pin = self.current.answer(spec)
        self._refuse_if_changed(spec, pin)
        return pin

    def files_for(self, spec: Spec) -> FilesPin | None:
        """Return a pin of files, or `None`. Raise if its commit changed since the job started."""
        known = self._file_pins  # `reread` replaces this, perhaps in another thread.
        if pin := known.get(spec):  # A library asks again for each shard.
            return pin
        pin = self.current.files_for(spec)
        for each in {spec, pin.spec} if pin else {spec}:
            self._refuse_if_changed(each, pin)
        known[spec] = pin
        return pin

    def how_to_add(self, *arguments: object) -> str:
        """Return the remedy for a request that the lock lacks, given the arguments for `add`."""
        add = command("add", *arguments)
        try:
            here = _find_lock(None)
        except KernelLockError:
            here = None
        if here and here.resolve() == self.path.resolve():
            return f"run `{add}`"
        add_there = f"run `{command('add', *arguments, '--lock', self.path)}`"
        if here and self._is_enabled:
            return (
                f"this environment is enabled for that lock, not for {here}: "
                f"run `kernel-lock enable` here, or {add_there}"
            )
        return add_there

    def _refuse_if_changed(self, spec: Spec, pin: Pin | None) -> None:
        started = started_with.commit_of(*_key(spec))
        if started and not (pin and pin.commit.startswith(started)):
            now = f"is now at {pin.short_commit}" if pin else "is no longer locked"
            raise KernelLockError(
                f"the lock changed after this job started: {spec} was at {started[:7]}, and {now}",
                f"restore {self.path}, or start afresh: with `kernel-lock run --`, "
                "or in a notebook with `kernel_lock.activate()`",
            )


def _find_lock(location: str | None) -> Path:
    # It brings the parser of declarations and `packaging`, which add half to a warm job's imports.
    from kernel_lock.project.discovery import find_lock

    return find_lock(location)


def _key(spec: Spec) -> tuple[str, str]:
    return spec.kind.value, str(spec)


def _moved(old: Mapping[Spec, Pin], new: Mapping[Spec, Pin]) -> dict[Spec, Pin]:
    """Return the old pins that the new lock has dropped or moved."""
    return {
        spec: pin for spec, pin in old.items() if spec not in new or new[spec].commit != pin.commit
    }


class Reporter:
    """The writer of a job's events, each with the hash of the lock that answered it."""

    def __init__(self, lock: JobLock) -> None:
        self._lock = lock

    def refusals(
        self, spec: Spec | str | None = None, commit: str | None = None, variant: str | None = None
    ) -> AbstractContextManager[None]:
        """Return a context in which any error is reported as the refusal of this request."""
        return refusals(partial(self.event, "refusal", spec, commit, variant))

    def event(
        self,
        event: Event,
        spec: Spec | str | None,
        commit: str | None,
        variant: str | None = None,
        error: str | None = None,
    ) -> None:
        """Append an event to KERNEL_LOCK_REPORT, if that is set. A failure is only a warning."""
        name = None if spec is None else str(spec)
        try:
            write_event(
                event,
                spec=name,
                commit=commit,
                variant=variant,
                error=error,
                lock=self._lock.sha256(name),
            )
        except OSError as failure:
            warn_once(f"cannot write to KERNEL_LOCK_REPORT, and the job goes on: {failure}")
