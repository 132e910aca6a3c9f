"""Running a change of the project, and printing its outcome."""

from typing import Any

from kernel_lock.cli import output
from kernel_lock.cli.hub import open_api
from kernel_lock.project.discovery import Project
from kernel_lock.resolve.draft import Outcome
from kernel_lock.resolve.relock import Operation, relock
from kernel_lock.review.changes import Change, changes_between

_VERBS = {
    "add": ("Added", "green"),
    "update": ("Updated", "green"),
    "remove": ("Removed", "red"),
    "decline": ("Declined", "yellow"),
}


def change_project(project: Project, operation: Operation, dry_run: bool, **options: Any) -> None:
    with output.busy("Resolving"):
        outcome = relock(project, open_api(), operation, dry_run=dry_run, **options)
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
