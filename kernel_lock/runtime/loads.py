"""The record of what this process loaded from the lock."""

import logging
from dataclasses import dataclass
from pathlib import Path

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LoadedKernel:
    spec: str
    commit: str
    variant: str
    source: str
    """The repository that the files came from. An override or a redirect changes it."""
    path: Path


_loads: list[LoadedKernel] = []


def loaded() -> list[LoadedKernel]:
    """The kernels imported from the lock so far, dependencies included, in order."""
    return list(_loads)


def note_load(kernel: LoadedKernel) -> bool:
    """Returns whether it is new."""
    if is_new := kernel not in _loads:
        _loads.append(kernel)
        logger.info("kernel-lock: loaded %s at %s (%s)", kernel.spec, kernel.commit, kernel.variant)
    return is_new
