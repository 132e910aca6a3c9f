"""The commands that change the lock: `add`, `remove`, `lock`, `update` and `import`."""

from collections.abc import Sequence
from pathlib import Path

from kernel_lock.cli import output
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.project import Project, find_project
from kernel_lock.resolve.changes import Change
from kernel_lock.resolve.importing import import_lock
from kernel_lock.resolve.libraries import Wishes, require_library
from kernel_lock.resolve.models import model_wishes, read_config
from kernel_lock.resolve.relock import Outcome, Request, relock

_VERBS = {
    "add": ("Added", "green"),
    "update": ("Updated", "green"),
    "remove": ("Removed", "red"),
    "decline": ("Declined", "yellow"),
}


def add(
    specs: Sequence[str],
    models: Sequence[str],
    libraries: Sequence[str],
    python: str | None,
    dry_run: bool,
    lock: str | None,
) -> None:
    project = find_project(lock, create=True)
    needed, optional = Wishes(), Wishes()
    if models:
        with output.busy("Reading the tables of transformers"):
            configs = [read_config(model) for model in models]
            transformers = require_library("transformers", python)
        for model, config in zip(models, configs, strict=True):
            wishes = model_wishes(config, transformers)
            needed.update(wishes)
            if not wishes.specs:
                output.say("note:", f"{model} needs no kernel by default in {transformers}", "cyan")
    for name in libraries:
        with output.busy(f"Reading the tables of {name}"):
            optional.update(require_library(name, python).everything())
    for subject, reason in sorted({**needed.skipped, **optional.skipped}.items()):
        output.say("Skipped", f"{subject}: {reason}", "yellow")
    outcome = _relock(
        project,
        Request(
            add=[*specs, *map(str, sorted(needed.specs))],
            add_if_possible=sorted(optional.specs),
            create=True,
            dry_run=dry_run,
        ),
    )
    if optional.specs and optional.specs <= outcome.skipped.keys():
        raise KernelLockError(
            f"none of the kernels of {' and '.join(libraries)} could be locked",
            "see the reasons above",
        )


def remove(names: Sequence[str], dry_run: bool, lock: str | None) -> None:
    _relock(find_project(lock), Request(remove=names, dry_run=dry_run))


def lock(dry_run: bool, lock: str | None) -> None:
    _relock(find_project(lock), Request(dry_run=dry_run))


def update(
    names: Sequence[str],
    precise: str | None,
    allow_lost_targets: bool,
    dry_run: bool,
    lock: str | None,
) -> None:
    request = Request(
        update=names, precise=precise, allow_lost_targets=allow_lost_targets, dry_run=dry_run
    )
    _relock(find_project(lock), request)


def import_upstream(file: str | None, lock: str | None) -> None:
    project = find_project(lock, create=True)
    with output.busy("Resolving"):
        outcome = import_lock(project, Path(file) if file else None)
    _report(outcome, dry_run=False)


def _relock(project: Project, request: Request) -> Outcome:
    with output.busy("Resolving"):
        outcome = relock(project, request)
    _report(outcome, request.dry_run)
    return outcome


def _report(outcome: Outcome, dry_run: bool) -> None:
    for spec, reason in outcome.skipped.items():
        output.say("Skipped", f"{spec}: {reason}", "yellow")
    for change in outcome.changes:
        _report_change(change, dry_run)
    for warning in outcome.warnings:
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
