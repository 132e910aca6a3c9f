"""Settling a merge conflict in a lock, pin by pin, with no Hub."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, TypeVar

from kernel_lock.lock.askers import Asker
from kernel_lock.lock.conflicts import Side
from kernel_lock.lock.pins import KernelPin, Lock, Pin
from kernel_lock.lock.spec import Spec
from kernel_lock.project.declarations import Declarations
from kernel_lock.project.rules import why_denied
from kernel_lock.resolve.change.start import Start, with_listing_of, with_set_aside_pins
from kernel_lock.resolve.change.tuning_merge import merged_tuning
from kernel_lock.resolve.request import Moves
from kernel_lock.text import short_list

Preference = Literal["ours", "theirs"]
Key = TypeVar("Key")
Value = TypeVar("Value")


def settle(
    versions: tuple[str, str, str], declarations: Declarations, prefer: Preference | None
) -> Start:
    """Merge three texts of the lock (ancestor, ours, theirs) into the pins to start from.

    A pin that only one side changed keeps that change. Where both did, the preferred side wins or,
    with no preference, the later commit. A denied commit never wins.
    """
    base, ours, theirs = map(Side.read, versions)
    sides = (base, theirs, ours) if prefer == "theirs" else (base, ours, theirs)
    locks = [side.lock for side in sides]
    denied = {**theirs.lock.denied, **ours.lock.denied}
    declarations = replace(declarations, policy=declarations.policy.with_fingerprints(denied))
    pins, moves, warnings = _Merge(declarations, first_side_wins=prefer is not None).pins(*sides)

    def tuned(pins: Mapping[Spec, KernelPin]) -> dict[Spec, KernelPin]:
        return {spec: replace(pin, tuning=merged_tuning(sides, pin)) for spec, pin in pins.items()}

    merged = Lock(
        pins={**pins, **tuned(Lock(pins=pins).kernels)},
        set_aside=tuned(_merged_by_key(*(lock.set_aside for lock in locks))),
        askers=tuple(_merged_by_key(*map(_askers, locks)).values()),
        absent=ours.lock.absent | theirs.lock.absent,
        skipped=ours.lock.skipped | theirs.lock.skipped,
        denied=denied,
        unknown_keys=tuple(dict.fromkeys(ours.lock.unknown_keys + theirs.lock.unknown_keys)),
    )
    return Start(
        old=ours.lock,
        lock=with_set_aside_pins(merged),
        moves=moves,
        sides=sides,
        warnings=tuple(warnings),
    )


@dataclass(frozen=True)
class _Merge:
    declarations: Declarations
    first_side_wins: bool
    """Whether the user has said that the first side wins."""

    def pins(
        self, base: Side, first: Side, second: Side
    ) -> tuple[dict[Spec, Pin], Moves, list[str]]:
        """Return the merged pins, the moves left for the Hub to complete, and warnings."""
        pins: dict[Spec, Pin] = {}
        to_commit: dict[Spec, str] = {}
        to_later_of, warnings = {}, []
        for spec in sorted({*first.commits, *second.commits}):
            commits = self._commits(spec, base, first, second)
            if pin := self._sound_pin(spec, commits, base, first, second):
                pins[spec] = pin
            if len(commits) > 1:
                to_later_of[spec] = frozenset(commits)
            elif commits and pin is None:
                to_commit[spec] = min(commits)
            elif not commits:
                both = first.commits.get(spec, set()) | second.commits.get(spec, set())
                denied = short_list(sorted(commit[:7] for commit in both))
                warnings.append(f"{spec} is pinned anew, as `deny` holds the merged {denied}")
        return pins, Moves(to_commit=to_commit, to_later_of=to_later_of), warnings

    def _commits(self, spec: Spec, base: Side, *sides: Side) -> set[str]:
        """Return the commit that wins for a spec, or several if the Hub must decide.

        The set is empty if the policy denies the commits of both sides.
        """
        # Each step narrows the sides, unless that would leave none.
        allowed = [side for side in sides if self._allowed(spec, side)]
        fitting = [side for side in allowed if self._fits(side.lock.pins.get(spec))] or allowed
        changed = [s for s in fitting if s.commits[spec] != base.commits.get(spec)] or fitting
        winners = changed[:1] if self.first_side_wins else changed
        return {commit for side in winners for commit in self._allowed(spec, side)}

    def _sound_pin(self, spec: Spec, commits: set[str], base: Side, *sides: Side) -> Pin | None:
        """Return an undamaged pin whose commit is in `commits`, if either side has one.

        A pin that fits the declared override comes first, and then one that differs from the
        ancestor's.
        """
        ancestor = base.lock.pins.get(spec)
        pins = [side.lock.pins[spec] for side in sides if spec in side.lock.pins]
        pins = [pin for pin in pins if pin.commit in commits]
        best = min(pins, key=lambda pin: (not self._fits(pin), pin == ancestor), default=None)
        return best and reduce(with_listing_of, pins, best)

    def _allowed(self, spec: Spec, side: Side) -> set[str]:
        policy, pin = self.declarations.policy, side.lock.pins.get(spec)
        commits = side.commits.get(spec, set())
        if pin and why_denied(policy, pin):
            return commits - {pin.commit}
        names = (spec.repo, pin.repo) if pin else (spec.repo,)
        return {commit for commit in commits if not policy.denies(commit, *names)}

    def _fits(self, pin: Pin | None) -> bool:
        """Tell whether a pin, unless damaged, was made with the override that is declared now."""
        return pin is None or pin.override == self.declarations.overrides.get(pin.spec)


def _askers(lock: Lock) -> dict[object, Asker]:
    return {asker.key: asker for asker in lock.askers}


def _merged_by_key(
    base: Mapping[Key, Value], first: Mapping[Key, Value], second: Mapping[Key, Value]
) -> dict[Key, Value]:
    """Merge two mappings. For a key in both, `first` wins unless only `second` changed it."""
    changed = {key: value for key, value in second.items() if first.get(key) == base.get(key)}
    return {**second, **first, **changed}
