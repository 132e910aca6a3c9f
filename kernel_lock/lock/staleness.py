"""Where a lock no longer says what the declarations do."""

from collections.abc import Iterator

from kernel_lock.lock.declarations import Declarations
from kernel_lock.lock.model import Lock


def differences(declarations: Declarations, lock: Lock) -> Iterator[tuple[str, str]]:
    """The code and the message of each."""
    roots = declarations.roots
    needed = list(roots)
    for spec in needed:  # Grows as dependencies turn up.
        pin = lock.pins.get(spec)
        if pin is None:
            yield (
                "not-locked",
                f"{spec} is {'declared' if spec in roots else 'needed'} but not locked",
            )
            continue
        needed += [each for each in pin.depends if each not in {*needed, *declarations.declined}]
        if pin.override != declarations.overrides.get(spec):
            yield "stale-lock", f"the override of {spec} has changed since it was locked"
        if bool(pin.required_by) == (spec in roots):
            yield "stale-lock", f"{spec} is {'now' if spec in roots else 'no longer'} declared"
    for spec in sorted(lock.pins.keys() - {*needed, *declarations.declined}):
        yield "not-declared", f"{spec} is locked but not declared"
    for spec in sorted(lock.declined ^ declarations.declined):
        yield "stale-lock", f"{spec} is {'no longer' if spec in lock.declined else 'now'} declined"
