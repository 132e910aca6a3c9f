"""Which pin answers `evaluate.load`."""

import re

from kernel_lock.lock.pins import Lock, MetricPin
from kernel_lock.lock.spec import METRIC_PUBLISHERS, Kind, Spec

_RELEASE_TAG = re.compile(r"v\d+\.\d+\.\d+")


def metric_repos(name: str) -> list[str]:
    """Return the Spaces that a name can mean, in the order in which `evaluate` tries them."""
    return [name] if "/" in name else [f"{publisher}/{name}" for publisher in METRIC_PUBLISHERS]


def metric_for(lock: Lock, name: str, revision: str | None) -> MetricPin | None:
    """Return the pin for a load. With no revision, a release's tag stands in for `main`."""
    for repo in metric_repos(name):
        pins = [lock.files_for(Spec.of_download(Kind.METRIC, repo, revision))]
        if not revision:
            named = lock.pins_named(repo, Kind.METRIC)
            pins += (pin for pin in named if _RELEASE_TAG.fullmatch(pin.spec.ref))
        for pin in pins:
            if isinstance(pin, MetricPin) and ("/" in name or not pin.is_shadowed):
                return pin
    return None
