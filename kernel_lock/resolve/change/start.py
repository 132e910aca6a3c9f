"""The pins that a change starts from, and taking pins from another lock."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from kernel_lock.lock.askers import Asker
from kernel_lock.lock.conflicts import Side
from kernel_lock.lock.pins import DatasetPin, KernelPin, Lock, Pin
from kernel_lock.lock.spec import Spec
from kernel_lock.project.entries import Model
from kernel_lock.resolve.change.tuning_merge import (
    Sides,
    merged_tuning,
    stray_warnings,
    tuned_pins,
    tuning_from,
    tuning_warnings,
)
from kernel_lock.resolve.request import NO_MOVES, Moves


@dataclass(frozen=True, kw_only=True)
class Start:
    """The pins that a change begins with: the lock's, or a merge's result."""

    old: Lock
    """The lock that the command's changes are reported against."""
    lock: Lock
    """The pins that stay unless something moves them."""
    moves: Moves = NO_MOVES
    """After a merge, the pins that the Hub must complete or choose."""
    sides: Sides | None = None
    """After a merge, its sides, which have the tuning for whichever pins win."""
    text: str = ""
    """The lock's text, in which a merge without conflicts may have left tuning with no pin."""
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, lock: Lock, text: str = "") -> "Start":
        return cls(old=lock, lock=with_set_aside_pins(lock), text=text)

    def with_tuning(self, pin: KernelPin) -> KernelPin:
        """Return `pin` with the tuning that the starting lock or the merge has for its bytes."""
        before = self.lock.kernels.get(pin.spec)
        if before and before.commit == pin.commit:
            return replace(pin, tuning=before.tuning)
        if self.sides:
            return replace(pin, tuning=merged_tuning(self.sides, pin))
        return replace(pin, tuning=tuning_from(self._side, pin))

    @property
    def has_stray_tuning(self) -> bool:
        return bool(self._side.stray_tunings)

    def tuning_warnings(self, new: Lock) -> list[str]:
        """Name the tuning that the change drops, since no server has a copy of it."""
        if self.sides:
            earlier, sides = [*tuned_pins(self.sides)], [*self.sides[1:]]
        else:
            earlier = [*self.old.kernels.values(), *self.old.set_aside.values()]
            sides = [self._side]
        strays = (warning for side in sides for warning in stray_warnings(side, new))
        return [*tuning_warnings(earlier, new), *strays]

    @cached_property
    def _side(self) -> Side:
        return Side.of(self.lock, self.text)


def with_set_aside_pins(lock: Lock) -> Lock:
    """Return the lock with its set-aside pins added to `pins`, so that resolving keeps them.

    A pin stays set aside only if an override's pin has the same spec.
    """
    overridden = {spec for spec, pin in lock.kernels.items() if pin.override}
    hidden = {spec: pin for spec, pin in lock.set_aside.items() if spec in overridden}
    return replace(lock, pins={**lock.set_aside, **lock.pins}, set_aside=hidden)


def for_overrides(lock: Lock, overrides: Mapping[Spec, Spec]) -> Lock:
    """Return the lock with each set-aside pin back in its place, if its override has gone."""
    return lock.with_pins(pin for spec, pin in lock.set_aside.items() if spec not in overrides)


def pins_to_set_aside(previous: Lock, new: Lock) -> Mapping[Spec, KernelPin]:
    """Return the pins to save in `new.set_aside`, so that removing an override restores them.

    They are the pins of `previous` whose kernels `new` overrides or declines, and those of their
    dependencies that `new` no longer pins.
    """
    overridden = {spec for spec, pin in new.kernels.items() if pin.override}
    displaced = [
        pin
        for spec, pin in {**previous.kernels, **previous.set_aside}.items()
        if spec in new.declined or (spec in overridden and not pin.override)
    ]
    needed = (each for pin in displaced for each in previous.with_dependencies(pin))
    return Lock.of([*(pin for pin in needed if pin.spec not in new.kernels), *displaced]).kernels


def take_pins(lock: Lock, other: Lock, specs: Collection[Spec]) -> Lock:
    """Return `lock` with the pins that `other` has for these specs and for their dependencies.

    A model brings the kernels that it asked for in `other`, where `lock` has no pin of them.
    Specs that `other` lacks are ignored, and no pin is removed.
    """
    askers = {asker.key: asker for asker in lock.askers}
    taken_askers = [
        asker
        for asker in other.askers
        if asker.key in askers and askers[asker.key].configs != asker.configs
        if not _specs_behind(asker, other).isdisjoint(specs)
    ]
    askers |= {asker.key: asker for asker in taken_askers}
    unpinned = {spec for asker in taken_askers for spec in asker.needs} - lock.pins.keys()

    pins = dict(lock.pins)
    for spec in sorted(other.pins.keys() & unpinned):
        for pin in other.closure(spec):
            pins.setdefault(pin.spec, pin)
    for spec in sorted(other.pins.keys() & {*specs}):
        for pin in other.closure(spec):
            pins[pin.spec] = _in_place_of(lock.pins.get(pin.spec), pin)
    return replace(
        lock,
        pins=dict(sorted(pins.items())),
        askers=tuple(askers.values()),
        absent=(lock.absent | (other.absent & unpinned)) - pins.keys(),
        skipped=(lock.skipped | (other.skipped & unpinned)) - pins.keys(),
    )


def with_listing_of(pin: Pin, other: Pin) -> Pin:
    """Add the files that another pin lists of the same huge data set, to spare asking the Hub."""
    if isinstance(pin, DatasetPin) and isinstance(other, DatasetPin) and pin.listed:
        return pin.joined(other) if other.commit == pin.commit else pin
    return pin


def _specs_behind(asker: Asker, lock: Lock) -> set[Spec]:
    """Return the specs of an asker's model and its dependencies. Other askers have none."""
    spec = Model(asker.name).spec if asker.kind == "model" else None
    return {spec, *(pin.spec for pin in lock.closure(spec))} if spec else set()


def _in_place_of(current: Pin | None, taken: Pin) -> Pin:
    """Return the taken pin with the current `access`, `required_by` and any tuning it lacks."""
    if current is None:
        return taken
    if isinstance(current, KernelPin) and isinstance(taken, KernelPin):
        tuning = {**tuning_from(Side.of(Lock.of([current])), taken), **taken.tuning}
        is_same = (current.commit, current.override) == (taken.commit, taken.override)
        taken = replace(current if is_same else taken, tuning=tuning)
    taken = with_listing_of(taken, current)
    # Who may read a repository is a fact of today, and older locks don't have it.
    return replace(taken, required_by=current.required_by, access=current.access)
