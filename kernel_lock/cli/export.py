from pathlib import Path

import click

from kernel_lock.cli import options, output
from kernel_lock.convert.exporting import dropped_hashes, export_lock, export_warnings, write_export
from kernel_lock.environment.machine import probe
from kernel_lock.lock.reader import read_lock
from kernel_lock.project.discovery import LOCK_NAME, find_lock
from kernel_lock.targets.releases import release_of
from kernel_lock.targets.variant import dotted


@click.command()
@click.argument("file", default="-", type=click.Path(dir_okay=False, allow_dash=True))
@options.python
@options.lock
def command(file: str, python: str | None, lock: str | None) -> None:
    """It is in the form that the installed release reads. With a FILE, it goes there."""
    path = find_lock(lock)
    pins, dropped = read_lock(path), dropped_hashes([path.with_name(LOCK_NAME), Path(file)])
    release = release_of(probe(python, gpu=False).kernels)
    text = export_lock(pins, release)
    if file == "-":
        click.echo(text, nl=False)
    else:
        write_export(Path(file), text)
        output.say("Wrote", f"{file} for kernels {dotted(release)}")
    for warning in [*export_warnings(pins, release), *dropped]:
        output.warn(warning)
