"""What the declarations want of a lock, and where it falls short."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.askers import Asker
from kernel_lock.lock.pins import DatasetPin, FileChoice, FilesPin, Lock, MetricPin, Pin
from kernel_lock.lock.spec import FILE_KINDS, Spec
from kernel_lock.project.data_entries import Dataset
from kernel_lock.project.data_files import with_data
from kernel_lock.project.declarations import Declarations
from kernel_lock.project.model_files import lacks_only_extras, with_files
from kernel_lock.text import short_list

Choices = tuple[FileChoice, ...]
"""The files that are asked of a pin. Empty for a kernel."""

Roots = Mapping[Spec, Sequence[FileChoice]]
"""The specs that a project asks for itself, each with its choices of files."""

Differences = Iterator[tuple[str, str]]
"""Pairs of a finding's code and its message."""


@dataclass(frozen=True)
class WantedPin:
    """Why a spec needs a pin, and which files of it."""

    is_root: bool = False
    choices: Choices = ()
    users: tuple[Spec, ...] = ()
    """The pins that depend on it, as an adapter does on its base."""

    @property
    def required_by(self) -> tuple[Spec, ...]:
        return () if self.is_root else tuple(sorted(self.users))


def wanted_pins(
    roots: Roots, pins: Mapping[Spec, Pin], declined: Collection[Spec] = ()
) -> dict[Spec, WantedPin]:
    """Return the roots, and then all that they depend on as far as `pins` show it."""
    wanted = {spec: WantedPin(True, tuple(choices)) for spec, choices in roots.items()}
    for user in (queue := list(wanted)):
        for spec, choices in _dependencies(pins[user], roots, pins) if user in pins else ():
            if spec in declined:
                continue
            if spec not in wanted:
                queue.append(spec)
            old = wanted.get(spec, WantedPin())
            users = (*old.users, pins[user].spec)
            wanted[spec] = WantedPin(old.is_root, old.choices + choices, users)
    return wanted


def _dependencies(pin: Pin, roots: Roots, pins: Mapping[Spec, Pin]) -> list[tuple[Spec, Choices]]:
    if not isinstance(pin, FilesPin):
        return [(spec, ()) for spec in pin.dependencies]
    links = (pin.depends or {}).items()
    return [(_as_declared(spec, roots, pins), (choice,)) for spec, choice in links]


def _as_declared(spec: Spec, declared: Collection[Spec], pins: Mapping[Spec, Pin]) -> Spec:
    """Return the declared `NAME@COMMIT` that stands in for `NAME@main`, or else `spec` itself."""
    held = [
        each
        for each in declared
        if (each.kind, each.repo_key) == (spec.kind, spec.repo_key)
        # Only its pin tells a commit from a branch with a name like `20261229`.
        if (pins[each].is_held if each in pins else each.looks_like_commit)
    ]
    return held[0] if spec.ref == "main" and spec not in declared and len(held) == 1 else spec


def _wanted_files(declarations: Declarations, lock: Lock) -> dict[Spec, WantedPin]:
    return dict(sorted(wanted_pins(declarations.file_choices, lock.pins).items()))


def differences(declarations: Declarations, lock: Lock) -> Differences:
    declared = {entry.asker.key for entry in declarations.models_and_packages}
    askers = [asker for asker in lock.askers if asker.key in declared]
    yield from _of_askers(declarations, lock)
    yield from _of_file_pins(declarations, lock)
    wanted = declarations.wanted(askers) - declarations.declined - lock.skipped
    found = list(_of_kernels(declarations, lock, {*declarations.roots, *wanted} - lock.absent))
    yield from found
    for spec in sorted(lock.declined ^ declarations.declined):
        yield "stale-lock", f"{spec} is {'no longer' if spec in lock.declined else 'now'} declined"
    for spec in sorted(lock.excluded ^ declarations.exclude):
        yield "stale-lock", f"{spec} is {'no longer' if spec in lock.excluded else 'now'} excluded"
    callers = [asker for asker in lock.askers if asker.kind == "caller"]
    if not found and (changed := _entries(callers) ^ _entries(declarations.callers(askers))):
        specs = sorted({spec for spec, _ in changed})
        yield (
            "stale-lock",
            f"the declaration of {short_list(specs)} has changed since it was locked",
        )


def narrow_pins(declarations: Declarations, lock: Lock) -> Iterator[str]:
    """Yield a message for each model that carries less than the default, and yet is not stale.

    Its jobs run as they did under the release that locked it.
    """
    for spec, model in _wanted_files(declarations, lock).items():
        if pin := lock.models.get(spec):
            wanted = with_files(pin, model.choices)
            if lacks_only_extras(pin, wanted, model.choices):
                paths = sorted(wanted.files.keys() - pin.files)
                yield f"{spec} doesn't carry {short_list(paths)}, which the default now includes"


def _of_askers(declarations: Declarations, lock: Lock) -> Differences:
    declared = {entry.asker.key: entry for entry in declarations.models_and_packages}
    locked = {asker.key: asker for asker in lock.askers if asker.kind != "caller"}
    for key in sorted(declared.keys() - locked.keys()):
        entry = declared[key]
        yield "not-locked", f"the {entry.asker.kind} {entry.name} is declared but not locked"
    for key in sorted(locked.keys() - declared.keys()):
        asker = locked[key]
        yield "not-declared", f"the {asker.kind} {asker.name} is locked but not declared"


def _of_file_pins(declarations: Declarations, lock: Lock) -> Differences:
    wanted = _wanted_files(declarations, lock)
    for spec, need in wanted.items():
        pin = lock.file_pins.get(spec)
        if pin is None:
            why = "declared" if need.is_root else f"needed by {short_list(need.users)}"
            yield "not-locked", f"the files of {spec.title} are {why} but not locked"
        elif changed := _changed_choice(declarations, pin, need.choices):
            yield "stale-lock", f"the choice of files of {spec} has changed: {short_list(changed)}"
        elif bool(pin.required_by) == need.is_root:
            yield "stale-lock", f"{spec.title} is {'now' if need.is_root else 'no longer'} declared"
    for spec in sorted(lock.file_pins.keys() - wanted.keys()):
        yield "not-declared", f"the files of {spec.title} are locked but not declared"
    for kind in FILE_KINDS:
        if lock.unlocked.get(kind) != declarations.unlocked.get(kind):
            yield "stale-lock", f"`unlocked-{kind.value}s` has changed since it was locked"


def _changed_choice(declarations: Declarations, pin: FilesPin, choices: Choices) -> list[str]:
    if isinstance(pin, DatasetPin):
        return _changed_data(pin, declarations.datasets_at(pin.spec))
    if isinstance(pin, MetricPin):
        return []
    wanted = with_files(pin, choices)
    carried = set() if lacks_only_extras(pin, wanted, choices) else wanted.files.keys() ^ pin.files
    return sorted(carried | (wanted.excluded ^ pin.excluded))


def _changed_data(pin: DatasetPin, entries: Sequence[Dataset]) -> list[str]:
    try:
        wanted = with_data(pin, entries)
    except KernelLockError as error:
        return [error.cause]
    pairs = [
        (wanted.files, pin.files),
        (wanted.streamed, pin.streamed),
        (wanted.listed, pin.listed),
    ]
    return sorted({each for new, old in pairs for each in {*(new or ())} ^ {*(old or ())}})


def _of_kernels(declarations: Declarations, lock: Lock, roots: set[Spec]) -> Differences:
    needed = wanted_pins(dict.fromkeys(sorted(roots), ()), lock.pins, declarations.declined)
    for spec in needed:
        pin = lock.kernels.get(spec)
        if pin is None:
            why = "declared" if spec in declarations.roots else "needed"
            yield "not-locked", f"{spec} is {why} but not locked"
            continue
        if pin.override != declarations.overrides.get(spec):
            yield "stale-lock", f"the override of {spec} has changed since it was locked"
        if bool(pin.required_by) == (spec in roots):
            yield "stale-lock", f"{spec} is {'now' if spec in roots else 'no longer'} declared"
    for spec in sorted(lock.kernels.keys() - {*needed, *declarations.declined}):
        yield "not-declared", f"{spec} is locked but not declared"


def _entries(callers: list[Asker]) -> set[tuple[Spec, object]]:
    return {(spec, (each.name, need)) for each in callers for spec, need in each.needs.items()}
