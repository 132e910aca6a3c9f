"""The builds of a lock that some machines need, and the kernels that have none for them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from kernel_lock.lock.choice import choose, mismatches, supports_gpu
from kernel_lock.lock.model import Build, Lock, Pin
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.target import Target, no_torch
from kernel_lock.lock.variant import parse_variant

_NEAREST_SHOWN = 3


@dataclass(frozen=True)
class Gap:
    """A kernel that a target can't run."""

    pin: Pin
    target: Target
    wrong_gpu: Build | None = None
    """The build that fits in all but its GPU architectures, if there is one."""

    def __str__(self) -> str:
        if self.wrong_gpu:
            return (
                f"{self.pin.spec} has no build for GPU {self.target.gpu}: "
                f"{self.wrong_gpu.name} is built for {', '.join(self.wrong_gpu.archs)}"
            )
        nearest = "; ".join(
            f"{name} needs {' and '.join(mismatches(name, self.target))}"
            for name in sorted(self.pin.builds, key=self._distance)[:_NEAREST_SHOWN]
        )
        return f"{self.pin.spec} has no build for {self.target.name} (nearest: {nearest})"

    def _distance(self, name: str) -> tuple[object, ...]:
        variant, target = parse_variant(name), self.target
        if variant is None:
            return (3,)
        other_hardware = (variant.cpu not in (None, target.cpu)) + (
            variant.backend != target.backend
        )
        torch_minors_apart = abs((variant.version or (0, 0))[1] - (target.torch or (0, 0))[1])
        return (other_hardware, len(mismatches(name, target)), torch_minors_apart, name)


@dataclass
class Selection:
    lock: Lock
    names: dict[Spec, set[str]] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)

    def __iter__(self) -> Iterator[tuple[Pin, list[Build]]]:
        for spec, pin in self.lock.pins.items():
            if builds := self.builds_of(spec):
                yield pin, builds

    def builds_of(self, spec: Spec) -> list[Build]:
        return [self.lock.pins[spec].builds[name] for name in sorted(self.names.get(spec, ()))]

    @property
    def builds(self) -> list[Build]:
        return [build for _, builds in self for build in builds]


def select_all(lock: Lock) -> Selection:
    return Selection(lock, {spec: set(pin.builds) for spec, pin in lock.pins.items()})


def select_here(lock: Lock, machine: Target) -> Selection:
    names = (name for pin in lock.pins.values() for name in pin.builds)
    if not machine.has_framework and any(name.startswith("torch") for name in names):
        raise no_torch()
    return select(lock, [machine])


def select(lock: Lock, targets: Iterable[Target]) -> Selection:
    """A dependency counts only for the targets whose builds depend on it."""
    selection = Selection(lock)
    for target in targets:
        needed = [pin for pin in lock.pins.values() if not pin.required_by]
        seen = {pin.spec for pin in needed}
        for pin in needed:  # Grows as dependencies turn up.
            builds = [pin.builds[name] for name in choose(pin.builds, target)]
            selection.names.setdefault(pin.spec, set()).update(build.name for build in builds)
            if not any(supports_gpu(build.archs, target.gpu) for build in builds):
                selection.gaps.append(Gap(pin, target, builds[0] if builds else None))
            for spec in (spec for build in builds for spec in build.depends):
                if (dependency := lock.answer(spec)) and dependency.spec not in seen:
                    seen.add(dependency.spec)
                    needed.append(dependency)
    return selection
