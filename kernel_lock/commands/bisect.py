"""`bisect`: finding the pin, and then the commit, that makes a command fail."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from kernel_lock.commands.bisect_trials import (
    Change,
    Culprits,
    LockPair,
    Trials,
    Verdict,
    find_culprits,
    narrow,
)
from kernel_lock.errors import KernelLockError, UnavailableError
from kernel_lock.lock.file_sets import FetchPlan
from kernel_lock.lock.pins import DatasetPin, FilesPin, Lock
from kernel_lock.lock.spec import Spec
from kernel_lock.project.data_usage import DataUsage
from kernel_lock.project.declarations import Declarations
from kernel_lock.project.default_files import is_weights
from kernel_lock.project.policy import Policy
from kernel_lock.project.rules import refusals
from kernel_lock.project.staleness import Roots
from kernel_lock.remote.errors import NotFoundError
from kernel_lock.remote.hub_api import Api, LogEntry
from kernel_lock.remote.sink import WrongBytesError
from kernel_lock.resolve.locate import Locator, commit_of
from kernel_lock.resolve.request import Moves, Request
from kernel_lock.resolve.resolver import CATALOGS, Resolver
from kernel_lock.text import command, count, short_list

_MUST_NOT_CHOOSE_A_LOCK = "the command must not choose a lock itself, as `kernel-lock run` does"


@dataclass
class PinSearch:
    """The search among the pins that differ between two locks."""

    locks: LockPair
    """The two locks. `run` adds to the good one the files that only the bad one carries."""
    good_name: str
    """The user's name for the good lock."""
    policy: Policy
    trials: Trials
    _short_of_files: list[Spec] = field(default_factory=list)
    """Pins whose good commit lacks a file that only the bad lock carries."""

    def run(self) -> Culprits[Change]:
        changes = self.locks.changes()
        if not changes:
            raise self._nothing_to_try()
        self._refuse_forbidden_pins()
        for change in changes:
            if change.spec in self.locks.bad.file_pins:
                self._add_newly_locked_paths(change.spec)
        self._fetch()
        self.trials.say("Bisecting", f"{count(len(changes), 'change')} since {self.good_name}")
        self._check_ends(changes)
        culprits = find_culprits(changes, lambda applied: self.trials.run(*self._trial(applied)))
        # One flaky run would send the search the wrong way, to changes that are innocent.
        found = set(culprits.changes)
        self.trials.confirm(*self._trial(found))
        for change in culprits.changes if culprits.is_exact else ():
            self.trials.confirm(*self._trial(found - {change}))
        return culprits

    def _nothing_to_try(self) -> KernelLockError:
        added, removed = self.locks.added(), self.locks.removed()
        if {spec.repo_key for spec in added} & {spec.repo_key for spec in removed}:
            return KernelLockError(
                f"since {self.good_name}, {short_list(removed)} gave way to {short_list(added)}, "
                "and a trial lock can't take back a version that the job's code asks for",
                "use `git bisect`, which changes the code and the lock together",
            )
        return KernelLockError(
            f"no pin has changed since {self.good_name}{self._note_on_added()}",
            "name an earlier revision: `git log` on the lock lists them",
        )

    def _trial(self, applied: Collection[Change]) -> tuple[Lock, str]:
        names = short_list((each.spec for each in self.locks.changes() if each in applied), limit=5)
        which = f"the change of {names}" if applied else "none of the changes"
        return self.locks.with_only(applied), f"with {which}"

    def _check_ends(self, changes: list[Change]) -> None:
        """Raise unless the command fails with all the changes, and passes with none of them."""
        if (now := self.trials.run(*self._trial(changes))) != "bad":
            raise KernelLockError(
                f"the command {'passes' if now == 'good' else 'asks to skip'} with today's lock",
                "give a command that exits with 1 when the result is wrong",
            )
        if (then := self.trials.run(*self._trial([]))) != "good":
            remedy = (
                "if its output above shows that it couldn't start, correct it; else name an "
                f"earlier revision, or look outside the lock; {_MUST_NOT_CHOOSE_A_LOCK}"
            )
            if self._short_of_files:
                remedy = (
                    f"if it was refused a file, run {self._taking_back(self._short_of_files)}, "
                    "then `kernel-lock bundle old.tar` there; add `--from old.tar` here"
                )
            if unlisted := self.locks.short_of_listing():
                remedy = (
                    f"{self.good_name} doesn't list all of today's data: run "
                    f"{self._taking_back(unlisted)}, and name that copy's lock as GOOD"
                )
            raise KernelLockError(
                f"the command {'fails' if then == 'bad' else 'asks to skip'} "
                f"with the pins of {self.good_name} too{self._note_on_added()}",
                remedy,
            )

    def _taking_back(self, specs: list[Spec]) -> str:
        named = (word for spec in specs for word in spec.arguments)
        take_back = command("update", *named, "--to", self.good_name)
        return f"`{take_back}` in a copy of the project that reaches the Hub"

    def _note_on_added(self) -> str:
        added = self.locks.added()
        return f" (new since then, and so never taken back: {short_list(added)})" if added else ""

    def _refuse_forbidden_pins(self) -> None:
        """Refuse to run an old commit that today's policy forbids, such as a denied one."""
        old, bad = self.locks.with_only([]), self.locks.bad
        returning = Lock.of(pin for spec, pin in old.pins.items() if pin != bad.pins.get(spec))
        for error in refusals(self.policy, returning):
            raise KernelLockError(
                f"cannot run the pins of {self.good_name}: {error.cause}",
                "name another revision, or change the policy",
            )

    def _add_newly_locked_paths(self, spec: Spec) -> None:
        """Add to a good pin the paths that only its bad pin carries, to fetch them ahead.

        If such a file differs between the two commits, no cache or bundle of either lock has its
        old content. Unless a source has it, the trials go without it.
        """
        old, new = self.locks.good.file_pins[spec], self.locks.bad.file_pins[spec]
        paths = old.other_files.keys() & {*new.files, *_files_of_same_configs(old, new)}
        if differing := {path for path in paths if old.other_files[path] != new.files.get(path)}:
            wider = self.locks.with_good_paths(spec, paths).good.file_pins[spec]
            # The new pin goes first, as it brings the files that the two commits share.
            pins = (Lock(pins={spec: pin}) for pin in (new, wider))
            if dict(
                self._failures([each for lock in pins for each in self.trials.fetch_plans(lock)])
            ):
                paths -= differing
                self._short_of_files.append(spec)
                self.trials.say(
                    "warning:",
                    f"going on without {short_list(sorted(differing))} of "
                    f"{spec} at {old.short_commit}, "
                    f"which {self.good_name} didn't carry",
                )
        self.locks = self.locks.with_good_paths(spec, paths)

    def _fetch(self) -> None:
        """Fetch the files of both locks first, so that no trial fails over a missing file."""
        old, new = (
            self.trials.fetch_plans(each) for each in (self.locks.with_only([]), self.locks.bad)
        )
        shared = {*map(_name, old)} & {*map(_name, new)}
        missing = dict(self._failures({_name(each): each for each in (*new, *old)}.values()))
        if needed := [name for name in missing if name not in shared]:
            raise KernelLockError(
                f"cannot get {short_list(needed, limit=20)}: {missing[needed[0]].cause}",
                "add `--from BUNDLE` for each bundle that has some of them; or, where the Hub can "
                "be reached, make one with `kernel-lock bundle DIR --lock OLD --lock NEW`",
            )
        for name, error in missing.items():  # The job may never load it, and it hasn't changed.
            self.trials.say("warning:", f"going on without {name}: {error.cause}")

    def _failures(self, plans: Collection[FetchPlan]) -> Iterator[tuple[str, KernelLockError]]:
        for each in plans:
            try:
                self.trials.fetch(each)
            except KernelLockError as error:
                yield _name(each), error


def _files_of_same_configs(old: FilesPin, new: FilesPin) -> Iterator[str]:
    """Yield the files that `old` has for the configs that `new` carries. Shards get new names."""
    if isinstance(old, DatasetPin) and isinstance(new, DatasetPin):
        before = DataUsage(old).splits
        for config in DataUsage(new).configs("carried"):
            yield from (path for split in before.get(config, {}).values() for path in split.files)


def _name(plan: FetchPlan) -> str:
    return f"{plan.snapshot.name} at {plan.snapshot.commit[:7]}"


class FirstBad(NamedTuple):
    last_good: LogEntry
    suspects: list[LogEntry]
    """The candidates for the first bad commit, oldest first. All but the last were skipped."""


class NoHistoryError(KernelLockError):
    """The good pin's commit is not in the history of the bad one, as after a force push."""


@dataclass(frozen=True)
class CommitSearch:
    """The search among the commits that lie between one spec's good pin and its bad pin."""

    change: Change
    good: Lock
    bad: Lock
    """The lock that the command fails under. It differs from `good` only in the change."""
    api: Api
    declarations: Declarations
    project_folder: Path
    trials: Trials

    def run(self) -> FirstBad:
        log = self._log()
        if len(log) > 2:
            self.trials.say("Bisecting", f"{count(len(log) - 1, 'commit')} of {self.change.spec}")
        locks = {0: self.good, len(log) - 1: self.bad}

        def test(step: int) -> Verdict:
            if (lock := self._lock_at(log[step])) is None:
                return "skip"
            locks[step] = lock
            return self.trials.run(lock, f"with {self._describe(log[step])}")

        good, bad = narrow(len(log) - 1, test)
        for step in (bad, good):
            self.trials.confirm(locks[step], f"with {self._describe(log[step])}")
        return FirstBad(log[good], log[good + 1 : bad + 1])

    def _log(self) -> list[LogEntry]:
        """Return the commits from the good pin's to the bad pin's, oldest first."""
        good, bad = (commit_of(lock.pins[self.change.spec]) for lock in (self.good, self.bad))
        log = []
        for entry in self.api.history(bad.repo, bad.id):
            log.append(entry)
            if entry.id == good.id:
                return log[::-1]
        raise NoHistoryError(
            f"{good.id[:7]} is not among the {count(len(log), 'commit')} that lead to {bad.id[:7]}",
            "compare the two pins with `kernel-lock diff`",
        )

    def _describe(self, entry: LogEntry) -> str:
        return f"{self.change.spec} at {entry.id[:7]} ({entry.title})"

    def _lock_at(self, entry: LogEntry) -> Lock | None:
        """Return a trial lock with its files fetched, or `None` if the commit can't be tried."""
        try:
            lock = self._resolve_at(entry.id)
        except KernelLockError as error:  # The policy forbids it, or its upload was incomplete.
            if isinstance(error, UnavailableError) or isinstance(error.__cause__, OSError):
                raise
            self._say_skipped(entry, error)
            return None
        known = {each.snapshot.commit for each in self.trials.fetch_plans(self.bad)}
        try:
            for plan in self.trials.fetch_plans(lock):
                if plan.snapshot.commit not in known:
                    self.trials.fetch(plan)
        except (NotFoundError, WrongBytesError) as error:  # A full disk is not the commit's fault.
            self._say_skipped(entry, error)
            return None
        return lock

    def _say_skipped(self, entry: LogEntry, error: KernelLockError) -> None:
        self.trials.say("Skipped", f"{self._describe(entry)}: {error.cause}")

    def _resolve_at(self, commit: str) -> Lock:
        """Return the bad lock with the pin at this commit, and with any dependencies it lacks."""
        spec, bad = self.change.spec, self.bad
        request = Request(
            declarations=replace(self.declarations, declined=bad.declined),
            project_folder=self.project_folder,
            previous=bad,
            moves=Moves(to_commit={spec: commit}),
        )
        catalog = CATALOGS[spec.kind](self.api, Locator(self.api, familiar=bad.kernels), request)
        # The files of a model depend on all who refer to it.
        models = {s: each for s, each in self.declarations.file_choices.items() if s in bad.models}
        roots: Roots = models if spec in bad.models else {spec: ()}
        found = Resolver(catalog).pins(roots)
        if spec not in found:
            raise KernelLockError("it has no weights to load", "try another commit")
        pin = replace(found[spec], required_by=bad.pins[spec].required_by)
        lock = replace(bad, pins={**found, **bad.pins, spec: pin})
        self._refuse_unloadable(lock, commit)
        return lock

    def _refuse_unloadable(self, lock: Lock, commit: str) -> None:
        spec = self.change.spec
        if spec in lock.kernels:
            if lock.pins[spec].commit != commit or not self.trials.selection(lock).builds_of(spec):
                raise KernelLockError("it has no build for this machine", "try another commit")
        elif _has_weights(self.good, spec) and not _has_weights(lock, spec):
            raise KernelLockError("it has no weights to load", "try another commit")


def _has_weights(lock: Lock, spec: Spec) -> bool:
    return spec in lock.models and any(map(is_weights, lock.models[spec].files))
