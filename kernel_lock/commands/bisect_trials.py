"""The parts of `bisect`: binary searches, trial locks, and runs of the user's command."""

import signal
import sys
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Generic, Literal, TypeVar

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.hook.run import job_environment, run_as_child
from kernel_lock.lock.file_sets import FetchPlan
from kernel_lock.lock.location import LOCK_NAME
from kernel_lock.lock.pins import DatasetPin, KernelPin, Lock, Pin
from kernel_lock.lock.selection import Selection, select_here
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.target import Target
from kernel_lock.lock.writer import render_lock
from kernel_lock.project.data_files import lists_all
from kernel_lock.resolve.change.start import take_pins
from kernel_lock.store.sync import fetch_plans

_DECLINED, _ABSENT = "declined", "absent"
# The exit statuses of `git bisect run`.
_SKIP = 125
_FIRST_ABORT = 128

Say = Callable[[str, str], None]
"""A function that reports progress, given a label and a text."""
Verdict = Literal["good", "bad", "skip"]
T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True)
class Culprits(Generic[T]):
    """Changes that make the command fail, even with all others taken back."""

    changes: list[T]
    is_exact: bool
    """Whether each change is shown to be needed. Skipped trials can leave that open."""


def narrow(steps: int, test: Callable[[int], Verdict]) -> tuple[int, int]:
    """Return the last good step and the first bad one, given that 0 is good and `steps` is bad.

    Every step between the two was skipped.
    """
    good, bad, skipped = 0, steps, set[int]()
    while untried := [step for step in range(good + 1, bad) if step not in skipped]:
        step = untried[len(untried) // 2]
        match test(step):
            case "good":
                good = step
            case "bad":
                bad = step
            case "skip":
                skipped.add(step)
    return good, bad


def find_culprits(changes: Sequence[T], test: Callable[[frozenset[T]], Verdict]) -> Culprits[T]:
    """Return a minimal set of changes that makes `test` fail.

    The test must pass with no change applied, and fail with all of them. Changes are applied in
    order, and the first that makes the test fail is a culprit. If the culprits so far pass on their
    own, they stay applied while the earlier changes are searched. Last, each is shown to be needed.
    """
    test = cache(test)
    found: list[T] = []
    earlier = list(changes)

    def with_first(number: int) -> Verdict:
        return test(frozenset([*earlier[:number], *found]))

    while earlier:
        good, bad = narrow(len(earlier), with_first)
        earlier, found = earlier[:good], [*earlier[good:bad], *found]
        if earlier and with_first(0) == "bad":
            break
    return _thin_out(found, test)


def _thin_out(suspects: list[T], test: Callable[[frozenset[T]], Verdict]) -> Culprits[T]:
    """Narrow suspects that fail together: try each one alone, then leave out one at a time."""
    for each in suspects:
        if len(suspects) == 1 or test(frozenset([each])) == "bad":
            return Culprits([each], True)
    verdicts = set()
    for each in suspects:
        others = [other for other in suspects if other != each]
        if (verdict := test(frozenset(others))) == "bad":
            return _thin_out(others, test)
        verdicts.add(verdict)
    return Culprits(suspects, is_exact=verdicts == {"good"})


@dataclass(frozen=True)
class Change:
    """A spec whose pin differs between the good and the bad lock."""

    spec: Spec
    before: str
    after: str
    """Like `before`, a short commit or the reason why that lock has no pin."""

    def __str__(self) -> str:
        if self.before == self.after:
            return f"{self.spec} {self.before} (other builds or tuning)"
        return f"{self.spec} {self.before} -> {self.after}"

    @property
    def moves_pin(self) -> bool:
        return self.before != self.after and not {self.before, self.after} & {_DECLINED, _ABSENT}


@dataclass(frozen=True)
class LockPair:
    good: Lock
    bad: Lock

    def changes(self) -> list[Change]:
        """Return the changes to try. A spec that is in only one of the locks is left out."""
        good, bad = self.good, self.bad
        specs = sorted(_answered(good) & _answered(bad), key=lambda spec: (spec.kind, spec))
        return [
            Change(spec, _state(good, spec), _state(bad, spec))
            for spec in specs
            if _what_runs(good.pins.get(spec)) != _what_runs(bad.pins.get(spec))
        ]

    def added(self) -> list[Spec]:
        """Return the specs, except dependencies, that only the bad lock pins.

        Every trial keeps them, as the job may ask for them.
        """
        new = (self.bad.pins[spec] for spec in self.bad.pins.keys() - _answered(self.good))
        return sorted(pin.spec for pin in new if not pin.required_by)

    def removed(self) -> list[Spec]:
        """Return the specs, except dependencies, that only the good lock pins."""
        return LockPair(self.bad, self.good).added()

    def short_of_listing(self) -> list[Spec]:
        """Return the moved data sets of which the good lock lists less than the bad one."""
        good, bad = self.good.datasets, self.bad.datasets
        moved = (change.spec for change in self.changes() if change.spec in bad)
        return [s for s in moved if not all(lists_all(good[s], g) for g in bad[s].listed or ())]

    def with_only(self, applied: Collection[Change]) -> Lock:
        """Return the bad lock with every change undone, except the changes in `applied`."""
        good, bad = self.good, self.bad
        undone = {change.spec for change in self.changes() if change not in applied}
        # Only the specs that `bad` lacks are used of this: a shared dependency is its own change.
        with_old_dependencies = take_pins(bad, good, undone)
        old_pins = {spec: pin for spec, pin in good.pins.items() if spec in undone}
        pins = {**with_old_dependencies.pins, **bad.pins, **old_pins}
        declined = (bad.declined - undone) | (good.declined & undone)
        absent = (with_old_dependencies.absent - undone) | (good.absent & undone)
        return replace(
            with_old_dependencies,
            pins={spec: pin for spec, pin in pins.items() if spec not in declined | absent},
            declined=frozenset(declined),
            absent=frozenset(absent),
            set_aside={},
        )

    def with_good_paths(self, spec: Spec, paths: Collection[str]) -> "LockPair":
        """Return the pair with these paths carried at the good commit too.

        What the bad pin of a data set streams, the good one streams as well.
        """
        old, new = self.good.file_pins[spec], self.bad.file_pins[spec]
        if isinstance(old, DatasetPin) and isinstance(new, DatasetPin):
            old = replace(old, streamed=tuple(sorted({*old.streamed, *new.streamed})))
        files = {p: blob for p, blob in old.all_files.items() if p in old.files or p in paths}
        others = {path: blob for path, blob in old.other_files.items() if path not in files}
        pin = replace(old, files=files, other_files=others, excluded=old.excluded - set(files))
        return replace(self, good=self.good.with_pins([pin]))


def _answered(lock: Lock) -> set[Spec]:
    return {*lock.pins, *lock.declined, *lock.absent}


def _state(lock: Lock, spec: Spec) -> str:
    if pin := lock.pins.get(spec):
        return pin.short_commit
    return _DECLINED if spec in lock.declined else _ABSENT


def _what_runs(pin: Pin | None) -> object:
    if isinstance(pin, KernelPin):
        return pin.commit, pin.builds.keys(), pin.tuning
    return pin and pin.commit


@dataclass
class Trials:
    """Runs of one command on this machine, each time under a different trial lock."""

    command: Sequence[str]
    machine: Target
    fetch: Callable[[FetchPlan], None]
    """A function that puts a snapshot's files into the cache, or raises."""
    say: Say
    runs: int = 0
    _verdicts: dict[Hashable, Verdict] = field(default_factory=dict)
    _confirmed: set[Hashable] = field(default_factory=set)

    def selection(self, lock: Lock) -> Selection:
        return select_here(lock, self.machine)

    def fetch_plans(self, lock: Lock) -> list[FetchPlan]:
        """Return the files that a job on this machine can load under the lock."""
        return [each for each in fetch_plans([self.selection(lock)]) if each.sets]

    def run(self, lock: Lock, description: str) -> Verdict:
        """Run the command under `lock`, and return its verdict.

        If an earlier trial had the same files and tuning, its verdict is reused.
        """
        key = self._what_runs(lock)
        if key not in self._verdicts:
            self._verdicts[key] = self._run(lock, description)
        return self._verdicts[key]

    def confirm(self, lock: Lock, description: str) -> None:
        """Repeat a trial that the answer rests on, and raise if its verdict changes."""
        first, key = self.run(lock, description), self._what_runs(lock)
        if key not in self._confirmed:
            if (second := self._run(lock, f"again {description}")) != first:
                raise KernelLockError(
                    f"the command is flaky: {description}, it was {first} and then {second}",
                    "make its result depend on the lock alone, as with fixed seeds or by retrying "
                    "a failure, and run `bisect` again",
                )
            self._confirmed.add(key)

    def _run(self, lock: Lock, description: str) -> Verdict:
        self.runs += 1
        self.say(f"Run {self.runs}:", description)
        verdict = _verdict(status := self._exit_status(lock))
        self.say(f"Run {self.runs}:", f"{verdict} (exit status {status})")
        return verdict

    def _what_runs(self, lock: Lock) -> Hashable:
        files = frozenset(
            (snapshot.name, each.name, frozenset(each.files.items()))
            for snapshot, sets in self.fetch_plans(lock)
            for each in sets
        )
        # A job may read any file of a pinned commit, also one that `sync` doesn't carry.
        commits = frozenset(
            (spec, frozenset(pin.all_files.items()), pin.excluded)
            for spec, pin in lock.file_pins.items()
        )
        tuning = frozenset(
            (spec, repr(pin.tuning)) for spec, pin in lock.kernels.items() if pin.tuning
        )
        return files, commits, tuning, lock.declined, lock.absent

    def _exit_status(self, lock: Lock) -> int:
        with (
            file_errors("write a trial lock", "set TMPDIR to a folder that you can write to"),
            TemporaryDirectory(prefix="kernel-lock-bisect-") as folder,
        ):
            path = Path(folder, LOCK_NAME)
            path.write_text(render_lock(lock), "utf-8")
            return run_as_child(
                self.command, job_environment(path), stdout=sys.stderr.fileno(), ends_us_too=True
            )


def _verdict(status: int) -> Verdict:
    if status == _FIRST_ABORT + signal.SIGINT:
        raise KeyboardInterrupt
    if status >= _FIRST_ABORT:
        raise KernelLockError(
            f"the command ended with status {status}, which stops the search as it does git's",
            "if a crash is the failure that you look for, run it as `sh -c 'COMMAND || exit 1'`",
        )
    return "good" if status == 0 else "skip" if status == _SKIP else "bad"
