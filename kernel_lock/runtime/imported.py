"""This module remembers and logs what the process has loaded from the lock."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_lock.lock.model import Pin

if TYPE_CHECKING:
    from kernel_lock.lock.model_pin import ModelPin

logger = logging.getLogger("kernel_lock.runtime.loads")

imported: dict[tuple[str, Path], Pin] = {}
"""This maps each loaded kernel's spec and build folder to its pin, in the order of loading."""
_models: set[tuple[str, str]] = set()


def report_load(pin: Pin, folder: Path) -> bool:
    """Log the first import of this build of a kernel, and return whether this was the first."""
    if is_new := (key := (str(pin.spec), folder)) not in imported:
        imported[key] = pin
        logger.info("kernel-lock: loaded %s at %s (%s)", pin.spec, pin.commit, folder.name)
    return is_new


def report_model(pin: "ModelPin") -> bool:
    """Log the first read of a model's files, and return whether this was the first."""
    if is_new := (key := (str(pin.spec), pin.commit)) not in _models:
        _models.add(key)
        logger.info("kernel-lock: read the model %s at %s", pin.spec, pin.commit)
    return is_new
