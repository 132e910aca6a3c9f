"""Loading kernels as an offline job would, in the job's own Python. This is `doctor`'s verdict."""

import os
from collections.abc import Sequence
from pathlib import Path

from kernel_lock.checks.obstacles import consents
from kernel_lock.environment.interpreter import ScriptError, run_script
from kernel_lock.lock.model import Lock, Pin
from kernel_lock.lock.spec import Spec


def rehearse(
    pins: Sequence[Pin], lock: Lock, lock_path: Path, python: str, *, run_code: bool
) -> dict[Spec, str] | None:
    """Why each that fails does. `None` if that Python has no kernel-lock to try with.

    With `run_code`, each is also imported, in a process of its own, since it may crash.
    """
    # Settings that would fetch, let a request through, or write to the job's report.
    environment = {name: "" for name in os.environ if name.startswith("KERNEL_LOCK_")}
    failures: dict[Spec, str] = {}
    for group in [[pin] for pin in pins] if run_code else filter(None, [pins]):
        requests = [
            [pin.spec.repo, pin.commit if pin.spec.is_range else pin.spec.ref, consents(pin, lock)]
            for pin in group
        ]
        try:
            reasons = run_script(
                "load",
                [str(lock_path), requests, run_code],
                purpose="load",
                python=python,
                environment=environment,
            )
        except ScriptError as error:
            reasons = [error.reason] * len(group)
        if reasons is None:
            return None
        failures |= {pin.spec: why for pin, why in zip(group, reasons, strict=True) if why}
    return failures
