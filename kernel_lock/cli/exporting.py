"""`export`."""

from pathlib import Path

import click

from kernel_lock.cli import output
from kernel_lock.convert.exporting import export_lock, export_warnings, write_export
from kernel_lock.environment.machine import probe
from kernel_lock.lock.reader import read_lock
from kernel_lock.project.discovery import find_lock
from kernel_lock.targets import releases
from kernel_lock.targets.variant import dotted


def export(file: str | None, python: str | None, lock: str | None) -> None:
    pins = read_lock(find_lock(lock))
    release = probe(python, gpu=False).target.kernels or releases.NEWEST
    text = export_lock(pins, release)
    if file in (None, "-"):
        click.echo(text, nl=False)
    else:
        write_export(Path(str(file)), text)
        output.say("Wrote", f"{file} for kernels {dotted(release)}")
    for warning in export_warnings(pins, release):
        output.warn(warning)
