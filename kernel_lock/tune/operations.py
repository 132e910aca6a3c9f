"""This module adds tuning to a lock, and clears it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kernel_lock.change.names import specs_named
from kernel_lock.change.relock import lock_text
from kernel_lock.lock.model import Lock, Pin
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.tuning import Case, Setup, Tuning
from kernel_lock.project.discovery import Project
from kernel_lock.project.transaction import Transaction, transact
from kernel_lock.tune.saving import Saved, refuse_read_only_cache, save_binaries
from kernel_lock.tune.tally import Tally, tally_records
from kernel_lock.tune.warm_up import records_folder, run_warm_up
from kernel_lock.util.progress import Progress


class Tuned(NamedTuple):
    """This is what one warm-up job added for one kernel, on one GPU and compiler."""

    spec: Spec
    setup: Setup
    tally: Tally
    saved: Saved
    earlier: Mapping[Case, str]
    """The lock held these choices already, and they stay."""

    @property
    def new_cases(self) -> list[Case]:
        return sorted(self.tally.choices.keys() - self.earlier.keys())

    @property
    def overruled_cases(self) -> list[Case]:
        """Return the cases for which the job's choice differs from the one that the lock keeps."""
        chosen = self.tally.choices
        return sorted(case for case, old in self.earlier.items() if chosen.get(case, old) != old)


@dataclass
class Outcome:
    tuned: list[Tuned] = field(default_factory=list)
    moved: list[Spec] = field(default_factory=list)
    """These kernels were updated or removed while the job ran, so their results are discarded."""
    is_written: bool = False


def tune(project: Project, command: Sequence[str]) -> Outcome:
    """Run a warm-up job, and add what it chose and compiled to the lock and the cache."""
    before = read_lock(project.lock_path)
    lock_text(project, before, Lock())  # Fail before the job if the lock can't be rewritten.
    refuse_read_only_cache()
    outcome = Outcome()
    with records_folder(project.lock_path) as folder:
        run_warm_up(command, project.lock_path, folder)
        tallies = tally_records(folder)

        def add(lock: Lock) -> Iterator[Pin]:
            lost = tallies.keys() - {pin.commit for pin in lock.pins.values()}
            outcome.moved = [spec for spec, pin in before.pins.items() if pin.commit in lost]
            outcome.tuned = []
            for pin in lock.pins.values():
                tuned = _save(pin, tallies.get(pin.commit, {}), folder)
                outcome.tuned += tuned
                yield _with_tuning(pin, tuned)

        outcome.is_written = _change_pins(project, add)
    return outcome


def _save(pin: Pin, tallies: Mapping[Setup, Tally], scratch: Path) -> list[Tuned]:
    return [
        Tuned(
            pin.spec,
            setup,
            tally,
            save_binaries(pin, setup, tally, scratch),
            pin.tuning.get(setup, Tuning()).choices,
        )
        for setup, tally in tallies.items()
    ]


def _with_tuning(pin: Pin, tuned: Sequence[Tuned]) -> Pin:
    tunings = dict(pin.tuning)
    for _, setup, tally, saved, earlier in tuned:
        tunings[setup] = Tuning({**tally.choices, **earlier}, saved.list_blob)
    return pin._replace(tuning=tunings)


def clear(project: Project, names: Sequence[str]) -> list[Pin]:
    """Drop the tuning of the named kernels, or of all, and return the pins that had any."""
    cleared: list[Pin] = []

    def without_tuning(lock: Lock) -> Iterator[Pin]:
        specs = specs_named(names, lock.pins) if names else lock.pins.keys()
        commits = {lock.pins[spec].commit for spec in specs}  # Pins at one commit share tuning.
        cleared[:] = [pin for pin in lock.pins.values() if pin.commit in commits and pin.tuning]
        return (pin._replace(tuning={}) for pin in cleared)

    _change_pins(project, without_tuning)
    return cleared


def _change_pins(project: Project, changed_pins: Callable[[Lock], Iterator[Pin]]) -> bool:
    """Reread the lock, write the pins from `changed_pins`, and return whether it changed."""

    def attempt(files: Transaction) -> bool:
        old = read_lock(project.lock_path)
        new = old._replace(pins={**old.pins, **{pin.spec: pin for pin in changed_pins(old)}})
        files.commit(texts := lock_text(project, old, new))
        return bool(texts)

    return transact(project, Progress(), attempt)
