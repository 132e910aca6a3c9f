"""`list` and `target`."""

from contextlib import suppress
from dataclasses import asdict

import click

from kernel_lock.commands.cli import options, output
from kernel_lock.commands.cli.machines import machines_named, open_api
from kernel_lock.commands.cli.output import print_table
from kernel_lock.commands.listing import (
    DatasetRow,
    FilesRow,
    KernelRow,
    MetricRow,
    UpdateStatus,
    files_row,
    find_updates,
    kernel_row,
    unpinned_specs,
)
from kernel_lock.errors import KernelLockError
from kernel_lock.lock import tuning
from kernel_lock.lock.pins import KernelPin, Lock, Pin
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.selection import select_all
from kernel_lock.lock.spec import FILE_KINDS, Kind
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
    rows = {
        kind: [
            files_row(pin, locked) for spec, pin in locked.file_pins.items() if spec.kind is kind
        ]
        for kind in FILE_KINDS
    }
    if as_json:
        _print_json(locked, kernels, rows)
        return
    unpinned = unpinned_specs(locked)
    kernel_cells = [*map(_kernel_cells, kernels, locked.kernels.values())]
    kernel_cells += ({"Kernel": spec, "Commit": why} for why in unpinned for spec in unpinned[why])
    tables = [kernel_cells]
    for kind in FILE_KINDS:
        globs = locked.unlocked.get(kind, ())
        unlocked = ({_title(kind): glob, "Commit": "unlocked"} for glob in globs)
        tables.append([*(_files_cells(kind, row) for row in rows[kind]), *unlocked])
    _print_tables(tables, "Nothing is locked")


def _print_json(lock: Lock, kernels: list[KernelRow], rows: dict[Kind, list[FilesRow]]) -> None:
    every_row = (row for each in rows.values() for row in each)
    if waiting := [row.spec for row in every_row if row.files and not row.folder]:
        output.note(f"`folder` is null for {short_list(waiting)} until you run `kernel-lock sync`")
    output.print_json(
        {
            "kernels": [*map(asdict, kernels)],
            **{f"{kind.value}s": [*map(asdict, each)] for kind, each in rows.items()},
            **unpinned_specs(lock),
            **{f"unlocked_{kind.value}s": lock.unlocked.get(kind, ()) for kind in FILE_KINDS},
        }
    )


def _title(kind: Kind) -> str:
    return str(kind).capitalize()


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


def _files_cells(kind: Kind, row: FilesRow) -> _Cells:
    cells = {
        _title(kind): row.spec,
        "Commit": _commit(row),
        "Files": str(len(row.files)),
        "Size": byte_size(row.size),
        "Cached": row.cached,
        "Licence": row.license or "",
        "Needed by": short_list(row.required_by, limit=2),
    }
    if isinstance(row, DatasetRow):
        cells["Configs"] = short_list(row.configs)
        streamed = f"{short_list(row.streamed_configs) or 'files'} ({byte_size(row.streamed_size)})"
        cells["Streamed"] = streamed if row.streamed_size else ""
    if isinstance(row, MetricRow):
        cells["External code"] = short_list(row.external_imports, limit=1)
    return cells


def _commit(row: KernelRow | FilesRow) -> str:
    is_elsewhere = not row.spec.lower().startswith(f"{row.source.lower()}@")
    return f"{row.source}@{row.commit[:7]}" if is_elsewhere else row.commit[:7]


def _show_outdated(lock: Lock, policy: Policy | None, as_json: bool) -> None:
    with output.busy("Asking the Hub"):
        updates = find_updates(lock, open_api(), policy)
    kernels = [(lock.kernels[spec], status) for spec, status in updates.of(Kind.KERNEL).items()]
    heads = {
        kind: [(lock.pins[spec], status.head) for spec, status in updates.of(kind).items()]
        for kind in FILE_KINDS
    }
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
                **{
                    f"{kind.value}s": [{**_identity(pin), "head": head} for pin, head in each]
                    for kind, each in heads.items()
                },
                **({"unchecked": unchecked} if unchecked else {}),
            }
        )
        return
    tables = [[_outdated_cells(pin, status) for pin, status in kernels]]
    tables += ([_moved_cells(pin, head) for pin, head in each] for each in heads.values())
    verdict = "No locked ref has moved" if unlisted else "Everything is up to date"
    _print_tables(
        tables, "No other ref has moved" if updates.refused or updates.denied else verdict
    )


def _moved_cells(pin: Pin, head: str | None) -> _Cells:
    now = head[:7] if head else "gone"
    return {_title(pin.spec.kind): str(pin.spec), "Locked": pin.short_commit, "Now": now}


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


def _print_tables(tables: list[list[_Cells]], if_empty: str) -> None:
    if not any(tables):
        output.say(if_empty)
    for number, rows in enumerate(filter(None, tables)):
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
