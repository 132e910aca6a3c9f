"""`list` and `target`."""

from contextlib import suppress
from dataclasses import asdict

import click

from kernel_lock.commands.cli import options, output
from kernel_lock.commands.cli.machines import machines_named, open_api
from kernel_lock.commands.cli.output import print_table
from kernel_lock.commands.listing import (
    KernelRow,
    ModelRow,
    UpdateStatus,
    find_updates,
    kernel_row,
    model_row,
    unpinned_specs,
)
from kernel_lock.errors import KernelLockError
from kernel_lock.lock import tuning
from kernel_lock.lock.pins import KernelPin, Lock, Pin
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.selection import select_all
from kernel_lock.lock.spec import Kind
from kernel_lock.lock.target import NoTorchError
from kernel_lock.needs.machine import probe
from kernel_lock.project.discovery import find_lock, find_project
from kernel_lock.project.policy import Policy
from kernel_lock.text import byte_size, short_list

_Cells = dict[str, str]


@click.command()
@click.option("--outdated", is_flag=True, help="Ask the Hub for moved refs and newer versions.")
@options.targets
@options.python
@options.json
@options.lock
def list_command(
    outdated: bool, targets: tuple[str, ...], python: str | None, as_json: bool, lock: str | None
) -> None:
    locked = read_lock(find_lock(lock))
    if outdated:
        policy = None
        with suppress(KernelLockError):  # The lock alone is enough to list.
            policy = find_project(lock).declarations().policy
        _show_outdated(locked, policy, as_json)
        return
    try:
        selection = machines_named(targets, python).builds(locked)
    except NoTorchError:
        output.note("torch is not installed, so these figures cover all builds")
        selection = select_all(locked)
    project = None
    with suppress(KernelLockError):  # The lock alone is enough to list.
        project = find_project(lock)
    kernels = [kernel_row(pin, selection, project) for pin in locked.kernels.values()]
    models = [model_row(pin, locked) for pin in locked.models.values()]
    unpinned = unpinned_specs(locked)
    if as_json:
        if waiting := [row.spec for row in models if row.files and not row.folder]:
            output.note(
                f"`folder` is null for {short_list(waiting)} until you run `kernel-lock sync`"
            )
        rows = {"kernels": [*map(asdict, kernels)], "models": [*map(asdict, models)]}
        output.print_json(
            {**rows, **unpinned, "unlocked_models": locked.unlocked.get(Kind.MODEL, ())}
        )
        return
    kernel_cells = [*map(_kernel_cells, kernels, locked.kernels.values())]
    kernel_cells += ({"Kernel": spec, "Commit": why} for why in unpinned for spec in unpinned[why])
    model_cells = [*map(_model_cells, models)]
    model_cells += (
        {"Model": glob, "Commit": "unlocked"} for glob in locked.unlocked.get(Kind.MODEL, ())
    )
    _print_tables(kernel_cells, model_cells, "Nothing is locked")


def _kernel_cells(row: KernelRow, pin: KernelPin) -> _Cells:
    return {
        "Kernel": row.spec,
        "Commit": _commit(row),
        "Builds": str(len(row.builds)),
        "Size": byte_size(row.size) if row.selected else "",
        "Cached": row.cached,
        "Signature": "" if row.signature == "none" else row.signature,
        "Needed by": short_list([*row.asked_by, *row.required_by], limit=2),
        "Only on": row.when or "",
        "Tuning": tuning.summary(pin.tuning) if pin.tuning else "",
        "Left out": short_list((f"{name} ({why})" for name, why in row.left_out.items()), limit=2),
    }


def _model_cells(row: ModelRow) -> _Cells:
    return {
        "Model": row.spec,
        "Commit": _commit(row),
        "Files": str(len(row.files)),
        "Size": byte_size(row.size),
        "Cached": row.cached,
        "Licence": row.license or "",
        "Needed by": short_list(row.required_by, limit=2),
    }


def _commit(row: KernelRow | ModelRow) -> str:
    is_elsewhere = not row.spec.lower().startswith(f"{row.source.lower()}@")
    return f"{row.source}@{row.commit[:7]}" if is_elsewhere else row.commit[:7]


def _show_outdated(lock: Lock, policy: Policy | None, as_json: bool) -> None:
    with output.busy("Asking the Hub"):
        updates = find_updates(lock, open_api(), policy)
    kernels = [(lock.kernels[spec], status) for spec, status in updates.kernels.items()]
    models = [(lock.models[spec], head) for spec, head in updates.models.items()]
    for spec, head in sorted(updates.denied.items()):
        output.note(f"{spec} has moved to {head[:7]}, which `deny` rules out")
    for spec, error in updates.refused:
        output.warn(f"{spec} was not checked: {error.cause}; {error.remedy}")
    if unlisted := updates.unlisted:
        output.warn(
            f"the server at HF_ENDPOINT does not list the versions of {short_list(unlisted)}, "
            "so newer ones may exist"
        )
    if as_json:
        unchecked = {str(spec): error.cause for spec, error in updates.refused}
        output.print_json(
            {
                "kernels": [{**_identity(pin), **asdict(status)} for pin, status in kernels],
                "models": [{**_identity(pin), "head": head} for pin, head in models],
                **({"unchecked": unchecked} if unchecked else {}),
            }
        )
        return
    kernel_cells = [_outdated_cells(pin, status) for pin, status in kernels]
    model_cells = [
        {"Model": str(pin.spec), "Locked": pin.short_commit, "Now": head[:7] if head else "gone"}
        for pin, head in models
    ]
    verdict = "No locked ref has moved" if unlisted else "Everything is up to date"
    _print_tables(
        kernel_cells,
        model_cells,
        "No other ref has moved" if updates.refused or updates.denied else verdict,
    )


def _identity(pin: Pin) -> dict[str, str]:
    return {"spec": str(pin.spec), "commit": pin.commit}


def _outdated_cells(pin: KernelPin, status: UpdateStatus) -> _Cells:
    head = status.head[:7] if status.head else "gone"
    return {
        "Kernel": str(pin.spec),
        "Locked": pin.short_commit + (" (held)" if pin.override and not pin.is_fork else ""),
        "Now": "same" if status.head == pin.commit else head,
        "Newer version": "" if status.newer_major is None else f"v{status.newer_major}",
    }


def _print_tables(kernels: list[_Cells], models: list[_Cells], if_empty: str) -> None:
    if not (kernels or models):
        output.say(if_empty)
    for number, rows in enumerate(filter(None, [kernels, models])):
        if number:
            click.echo()
        print_table(rows, numbers=("Builds", "Files", "Size"))


@click.command()
@options.python
@options.json
def target_command(python: str | None, as_json: bool) -> None:
    machine = probe(python)
    target = machine.target_to_declare()
    if as_json:
        output.print_json({"target": str(target), "name": target.name, "python": machine.python})
    else:
        click.echo(target)
