"""`target`, and the options that name machines."""

from collections.abc import Sequence
from dataclasses import replace

import click

from kernel_lock.cli import output
from kernel_lock.environment.machine import probe
from kernel_lock.lock.model import Lock
from kernel_lock.targets.selection import Selection, select, select_all, select_here
from kernel_lock.targets.target import Target, no_torch


def show_target(python: str | None, as_json: bool) -> None:
    machine = probe(python)
    if not machine.target.has_framework:
        raise no_torch()
    # Left open, so that a declared target stays true when `kernels` is upgraded.
    target = replace(machine.target, kernels=None)
    if as_json:
        output.print_json({"target": str(target), "name": target.name, "python": machine.python})
    else:
        click.echo(target)


def chosen_builds(
    lock: Lock, targets: Sequence[str], all_variants: bool, python: str | None, gpu: bool = False
) -> Selection:
    """The builds that the options name. With none, this machine's. Asking for its `gpu` is slow."""
    if all_variants and (targets or python):
        raise click.UsageError("--all-variants leaves nothing for --target or --python to choose.")
    if all_variants:
        return select_all(lock)
    if not targets:
        return select_here(lock, probe(python, gpu=gpu).target)
    named = [Target.parse(text) for text in targets]
    return select(lock, [*named, probe(python, gpu=gpu).target] if python else named)
