"""One word for how much of a kernel is cached, as `list` shows it."""

from typing import Literal

from kernel_lock.cache.cache import Cache
from kernel_lock.lock.model import Pin
from kernel_lock.targets.selection import Selection

KernelState = Literal["yes", "no", "partly", "damaged", "no-build", "not-needed"]


def kernel_state(cache: Cache, pin: Pin, selection: Selection) -> KernelState:
    """Of the selected builds, from names and sizes alone."""
    states = {cache.state(pin, build) for build in selection.builds_of(pin.spec)}
    if not states:
        return "no-build" if pin.spec in selection.needed else "not-needed"
    if "damaged" in states:
        return "damaged"
    if len(states) > 1:
        return "partly"
    return "yes" if "cached" in states else "no"
