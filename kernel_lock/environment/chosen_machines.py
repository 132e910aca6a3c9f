"""The machines that a command is about: those that it names, else this one."""

from dataclasses import dataclass, replace

from kernel_lock.environment.machine import probe
from kernel_lock.lock.model import Lock
from kernel_lock.targets.selection import Selection, select, select_all, select_here
from kernel_lock.targets.target import Target


@dataclass(frozen=True)
class Machines:
    targets: tuple[Target, ...] = ()
    python: str | None = None
    """Stands for the machine as that interpreter sees it."""
    is_every_machine: bool = False

    def or_else(self, targets: tuple[Target, ...]) -> "Machines":
        """With these in place of this machine, if none were named."""
        return replace(self, targets=targets) if self == Machines() else self

    def builds(self, lock: Lock, *, gpu: bool = False) -> Selection:
        """Asking this machine for its `gpu` is slow, and matters only for what is missing."""
        if self.is_every_machine:
            return select_all(lock)
        if not self.targets:
            return select_here(lock, probe(self.python, gpu=gpu).target)
        probed = [probe(self.python, gpu=gpu).target] if self.python else []
        return select(lock, [*self.targets, *probed])
