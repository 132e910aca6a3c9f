from functools import partial

import click

from kernel_lock.cli import options
from kernel_lock.cli.outcome import change_project
from kernel_lock.project.discovery import find_project
from kernel_lock.resolve import operations


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...", shell_complete=options.complete_locked)
@click.option("--precise", metavar="COMMIT", help="Move the one named pin to this commit.")
@click.option(
    "--allow-lost-targets", is_flag=True, help="Go ahead even if a declared target loses its build."
)
@options.python
@options.dry_run
@options.lock
def command(
    names: tuple[str, ...],
    precise: str | None,
    allow_lost_targets: bool,
    python: str | None,
    dry_run: bool,
    lock: str | None,
) -> None:
    """All pins, or those named. A NAME may leave out the publisher or the ref."""
    update = partial(
        operations.update, names=names, precise=precise, allow_lost_targets=allow_lost_targets
    )
    change_project(find_project(lock), update, dry_run, python=python, rebuild=False)
