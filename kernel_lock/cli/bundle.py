import click

from kernel_lock.cli import options, output
from kernel_lock.cli.hub import open_cache
from kernel_lock.cli.machines import describe, machines_named, warn_of_missing_builds
from kernel_lock.cli.progress import fetch_progress
from kernel_lock.lock.reader import read_lock
from kernel_lock.project.discovery import find_project
from kernel_lock.text import byte_size, count
from kernel_lock.transfer.bundle import write_bundle
from kernel_lock.transfer.fill import fill_for_bundle


@click.command()
@click.argument(
    "folder", type=click.Path(file_okay=False), metavar="DIR", callback=options.not_empty
)
@options.targets
@options.all_variants
@options.python
@options.source
@options.strict
@options.lock
def command(
    folder: str,
    targets: tuple[str, ...],
    all_variants: bool,
    python: str | None,
    source: str | None,
    strict: bool,
    lock: str | None,
) -> None:
    """It holds the builds of the declared targets, else this machine's. Writing into an
    existing bundle only adds to it.
    """
    project = find_project(lock)
    machines = machines_named(targets, python, all_variants).or_else(project.targets)
    selection = machines.builds(read_lock(project.lock_path))
    with fetch_progress() as progress:
        fill_for_bundle(open_cache(source, progress), selection, strict=strict)
    with output.busy("Writing the bundle"):
        written = write_bundle(folder, selection)
    warn_of_missing_builds(selection)
    added = f"{count(len(written), 'file')} ({byte_size(sum(file.size for file in written))})"
    output.say("Bundled", f"{describe(selection)} in {folder}, adding {added}")
