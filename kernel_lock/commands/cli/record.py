"""`run --record`: starting the job, and `main`, which the job runs to lock each new request."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any

from kernel_lock.commands.checks.environment import other_enabled_lock
from kernel_lock.commands.cli import output
from kernel_lock.commands.cli.hosts import contacts_folder, report_contacts
from kernel_lock.commands.cli.machines import open_api
from kernel_lock.commands.cli.outcome import report
from kernel_lock.errors import KernelLockError, UnavailableError, file_errors
from kernel_lock.hook.hosts import HOSTS_VARIABLE, read_contacts
from kernel_lock.hook.report import wanted_path
from kernel_lock.hook.run import job_environment, run_as_child, staleness
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.table import Document, Table
from kernel_lock.project.discovery import Project, find_project
from kernel_lock.project.entries import Package
from kernel_lock.remote.hub_api import Api
from kernel_lock.resolve.change import operations
from kernel_lock.resolve.change.data import declare_metric, record_dataset
from kernel_lock.resolve.change.draft import Outcome
from kernel_lock.resolve.change.recorded import (
    ModelLoad,
    dataset_request,
    record_files,
    record_kernel,
    record_load,
)
from kernel_lock.resolve.change.relock import Operation, relock
from kernel_lock.resolve.locate import commit_of
from kernel_lock.settings import RECORD_VARIABLE
from kernel_lock.text import command, short_list


def record_job(job: Sequence[str], location: str | None, *, files: bool) -> int:
    """Run a job that locks whatever it asks for, and return its exit status."""
    project = find_project(location, create=True)
    if not project.lock_path.exists():
        relock(project, open_api(), operations.lock, create=True)
    output.note(
        "a recording sees only what this run loads, with each model's kernels for any hardware. "
        "`kernel-lock add` locks what other runs need."
    )
    if warning := other_enabled_lock(project.lock_path):
        output.warn(warning)
    if stale := staleness(project.lock_path):
        output.warn(f"{short_list(stale)}; run `kernel-lock lock`")
    before, notes = read_lock(project.lock_path), wanted_path(project.lock_path)
    noted_before = _wanted_specs(notes)
    with contacts_folder(project.lock_path) as folder:
        recording = {RECORD_VARIABLE: "files" if files else "kernels", HOSTS_VARIABLE: str(folder)}
        status = run_as_child(job, job_environment(project.lock_path) | recording)
        contacts = read_contacts(folder)
    after = read_lock(project.lock_path)
    if after.file_pins != before.file_pins:
        old, new = (Lock(pins=lock.file_pins) for lock in (before, after))
        report(Outcome(old, new, files=(project.lock_path, project.pyproject_path)))
    noted = set(_wanted_specs(notes)[len(noted_before) :])
    if wanted := sorted(each for each in noted if f"{each}@main" not in noted):
        output.warn(
            f"{short_list(wanted)} could not be locked without the Hub; "
            f"take {output.short(notes)} to a "
            f"machine that reaches it, and run `{command('add', '--from', output.short(notes))}`"
        )
    elif after == before and not status:
        _explain_empty_recording(before)
    if not (files or after.file_pins):
        output.note("only kernels were recorded; `--files` adds models, data sets and metrics")
    report_contacts(contacts)
    if status:
        output.warn(
            f"the command failed with status {status}, so the lock may lack what it would have "
            "loaded; mend the command, and record it again"
        )
    return status


def _wanted_specs(path: Path) -> list[str]:
    """Return the spec of each `wanted` event in a recording's file, in order."""
    specs = []
    if path.is_file():
        with file_errors(f"read {path}"), path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError):  # A rank that was killed can leave half a line.
                    if line.startswith(b'{"event": "wanted"'):
                        specs.append(json.loads(line)["spec"])
    return specs


def _explain_empty_recording(lock: Lock) -> None:
    if lock.pins or lock.askers:
        output.note("recorded nothing: the job asked for nothing that the lock lacks")
    else:
        output.warn(
            "recorded nothing, and the lock is empty. Libraries ask for most kernels only "
            "on a GPU: record on the job's own hardware, or run `kernel-lock add --model MODEL`"
        )


def main() -> None:
    """Lock the kernel, files or load that a recorded job requests, as JSON on stdin.

    The reply on stdout is JSON too. It has the `cause` and `remedy` of a failure, and says whether
    the Hub is out of reach, so that the job notes the request for later.
    """
    request = json.load(sys.stdin)
    output.show_log_messages()
    try:
        with file_errors("go on"):
            project, api = find_project(request["lock"], create=True), open_api()
            outcome = relock(project, api, _operation(request, project), create=True)
    except KernelLockError as error:
        is_outage = isinstance(error, UnavailableError)
        output.print_json({"cause": error.cause, "remedy": error.remedy, "is_outage": is_outage})
        return
    if outcome.files:  # Otherwise another rank was first.
        if request["kind"] == "load":
            output.say("Recorded", f"a load of {request['spec']}")
        _report_step(outcome)
    output.print_json({"is_outage": _cannot_fetch(api, outcome)})


def _report_step(outcome: Outcome) -> None:
    """Report a change. A model's files grow step by step, and are summed up at the end."""
    old, new = (replace(lock, pins=lock.kernels) for lock in (outcome.old, outcome.new))
    if outcome.skipped or replace(old, askers=()) != replace(new, askers=()):
        report(replace(outcome, old=old, new=new))
        return
    for note in outcome.notes:
        output.note(note)
    for warning in outcome.warnings:
        output.warn(warning)


def _cannot_fetch(api: Api, outcome: Outcome) -> bool:
    """Tell whether a pin has gained files, which takes no Hub, that the job can't fetch."""
    for spec, old in outcome.old.file_pins.items():
        if (new := outcome.new.file_pins.get(spec)) and new.files.keys() - old.files.keys():
            try:
                api.commit(commit_of(new).repo, new.commit)
            except KernelLockError as error:
                return isinstance(error, UnavailableError)
    return False


def _operation(request: dict[str, Any], project: Project) -> Operation:
    if request["kind"] == "model":
        return partial(record_files, spec=Spec.of_model(request["spec"]), asked=request["files"])
    if request["kind"] == "metric":
        return lambda draft: declare_metric(draft, request["spec"]).resolve()
    table = Table(Document("the job's request", "", "report this as a bug"), "", request)
    if request["kind"] == "dataset":
        return partial(record_dataset, asked=dataset_request(table))
    if request["kind"] == "load":
        return partial(record_load, load=ModelLoad.read(table, project))
    names = packages_distributions().get(request["asked_by"]) if request["asked_by"] else None
    package = Package.named(names[0]) if names else None
    return partial(record_kernel, spec=Spec.parse(request["spec"]), package=package)
