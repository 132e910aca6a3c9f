"""The commands that change the lock: `add`, `remove`, `lock`, `update` and `import`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from kernel_lock.cli import output
from kernel_lock.convert.importing import import_lock
from kernel_lock.lock.asker import Need
from kernel_lock.lock.condition import EVERYWHERE, Condition
from kernel_lock.lock.spec import parse_name
from kernel_lock.project.discovery import Project, find_project
from kernel_lock.project.entries import Model, Package
from kernel_lock.resolve import operations
from kernel_lock.resolve.draft import Outcome
from kernel_lock.resolve.relock import Operation, relock
from kernel_lock.review.changes import Change, changes_between

_VERBS = {
    "add": ("Added", "green"),
    "update": ("Updated", "green"),
    "remove": ("Removed", "red"),
    "decline": ("Declined", "yellow"),
}


def add(
    specs: Sequence[str],
    models: Sequence[str],
    packages: Sequence[str],
    when: str | None,
    optional: bool,
    asked_by: str | None,
    python: str | None,
    dry_run: bool,
    lock: str | None,
    **model_options: str | bool | None,
) -> None:
    project = find_project(lock, create=True)
    options = {name.replace("_", "-"): value for name, value in model_options.items()}
    operation = partial(
        operations.add,
        names=[*map(parse_name, specs)],
        entries=_entries(project, models, packages, options),
        need=Need(EVERYWHERE if when is None else Condition.parse(when), optional),
        asked_by=asked_by and Package.named(asked_by).name,
    )
    _relock(project, operation, dry_run, python=python, create=True)


def remove(
    names: Sequence[str],
    models: Sequence[str],
    packages: Sequence[str],
    dry_run: bool,
    lock: str | None,
) -> None:
    project = find_project(lock)
    entries = _entries(project, models, packages, {})
    _relock(project, partial(operations.remove, names=names, entries=entries), dry_run)


def lock(python: str | None, dry_run: bool, lock: str | None) -> None:
    _relock(find_project(lock), operations.lock, dry_run, python=python)


def update(python: str | None, dry_run: bool, lock: str | None, **choices: Any) -> None:
    operation = partial(operations.update, **choices)
    _relock(find_project(lock), operation, dry_run, python=python, rebuild=False)


def import_upstream(file: str | None, lock: str | None) -> None:
    project = find_project(lock, create=True)
    with output.busy("Resolving"):
        outcome = import_lock(project, Path(file) if file else None)
    report(outcome)


def _entries(
    project: Project, models: Sequence[str], packages: Sequence[str], options: dict[str, Any]
) -> list[Model | Package]:
    return [
        *(Model.typed(text, options, project.folder) for text in models),
        *(Package.typed(text, project.folder) for text in packages),
    ]


def _relock(project: Project, operation: Operation, dry_run: bool, **options: Any) -> None:
    with output.busy("Resolving"):
        outcome = relock(project, operation, dry_run=dry_run, **options)
    report(outcome, dry_run)


def report(outcome: Outcome, dry_run: bool = False) -> None:
    changes = changes_between(outcome.old, outcome.new)
    for subject, reason in outcome.skipped.items():
        output.say("Skipped", f"{subject}: {reason}", "yellow")
    for change in changes:
        _report_change(change, dry_run)
    for note in outcome.notes:
        output.note(note)
    for warning in [*(text for change in changes for text in change.warnings()), *outcome.warnings]:
        output.warn(warning)
    if outcome.files:
        files = " and ".join(map(output.short, outcome.files))
        output.say("Would write" if dry_run else "Wrote", files)
    else:
        output.say("Nothing to change")


def _report_change(change: Change, dry_run: bool) -> None:
    done, colour = _VERBS[change.verb]
    output.say(change.verb.title() if dry_run else done, f"{change.spec} {change.summary}", colour)
    if change.verb == "update":
        for name in change.gained:
            output.say("  +", name, "green")
        for name in change.lost:
            output.say("  -", name, "red")
