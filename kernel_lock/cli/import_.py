from pathlib import Path

import click

from kernel_lock.cli import options, output
from kernel_lock.cli.hub import open_api
from kernel_lock.cli.outcome import report
from kernel_lock.convert.importing import import_lock
from kernel_lock.project.discovery import find_project


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False))
@options.new_lock
def command(file: str | None, lock: str | None) -> None:
    """Its commits are kept and its hashes checked. The file itself is never changed."""
    project = find_project(lock, create=True)
    with output.busy("Resolving"):
        outcome = import_lock(project, open_api(), Path(file) if file else None)
    report(outcome)
