"""Running a command that changes the project, and printing what it changed."""

from typing import Any

import click

from kernel_lock.commands.checks.environment import other_enabled_lock
from kernel_lock.commands.cli import output
from kernel_lock.commands.cli.machines import open_api
from kernel_lock.commands.review.as_json import outcome_json
from kernel_lock.commands.review.details import ChangeDetails, detail_changes
from kernel_lock.commands.review.outline import notable_lines, split_lines
from kernel_lock.commands.review.summary import KernelSummary
from kernel_lock.lock.spec import FILE_KINDS, Kind
from kernel_lock.project.cutoff import Cutoff
from kernel_lock.project.discovery import Project
from kernel_lock.resolve.change.draft import Outcome
from kernel_lock.resolve.change.relock import Operation, relock

_VERBS = {
    "add": ("Added", "green"),
    "update": ("Updated", "green"),
    "remove": ("Removed", "red"),
    "decline": ("Declined", "yellow"),
}


exclude_newer = click.option(
    "--exclude-newer",
    metavar="AGE_OR_DATE",
    callback=lambda _, __, text: None if text is None else Cutoff.parse(text),
    help="Take no commit newer than this, as in `7 days` or `2026-09-30`.",
)


def change_project(
    project: Project, operation: Operation, dry_run: bool, as_json: bool = False, **options: Any
) -> None:
    with output.busy("Resolving"):
        outcome = relock(project, open_api(), operation, dry_run=dry_run, **options)
    report(outcome, dry_run)
    if warning := other_enabled_lock(project.lock_path):
        output.warn(warning)
    if as_json:
        output.print_json(outcome_json(outcome, project.targets))


def report(outcome: Outcome, dry_run: bool = False) -> None:
    all_details = detail_changes(outcome.old, outcome.new)
    changes = [each.summary for each in all_details]
    for subject, reason in outcome.skipped.items():
        output.say("Skipped", f"{subject}: {reason}", "yellow")
    is_update = any(change.verb == "update" for change in changes)
    for details in all_details:
        _report_change(details, dry_run, is_update)
    for kind in Kind:
        for spec, reason in outcome.kept_of(kind).items():
            title = spec if kind is Kind.KERNEL else f"{kind} {spec}"
            output.say("Kept", f"{title} {outcome.new.pins[spec].short_commit}: {reason}", "yellow")
    for note in outcome.notes:
        output.note(note)
    for warning in [*(text for change in changes for text in change.warnings()), *outcome.warnings]:
        output.warn(warning)
    if outcome.files:
        files = " and ".join(map(output.short, outcome.files))
        output.say("Would write" if dry_run else "Wrote", files)
    else:
        output.say("Nothing to change")


def _report_change(details: ChangeDetails, dry_run: bool, is_update: bool) -> None:
    change = details.summary
    done, colour = _VERBS[change.verb]
    output.say(
        change.verb.title() if dry_run else done, f"{change.title} {change.description}", colour
    )
    if change.spec.kind in FILE_KINDS or (is_update and change.is_update_or_dependency):
        for line in notable_lines(details):
            output.say(f"  ! {line.label}", f"{line.text}  {line.aside}", "yellow")
    if change.verb == "update":
        for line in split_lines([each for each in details.splits if each.use != "unused"]):
            output.say(f"    {line.label}", line.text)
    if isinstance(change, KernelSummary) and change.verb == "update":
        for name in change.gained:
            output.say("  +", name, "green")
        for name in change.lost:
            output.say("  -", name, "red")
