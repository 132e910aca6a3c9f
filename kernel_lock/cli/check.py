import click

from kernel_lock.checks.check import check_project
from kernel_lock.cli import options, output
from kernel_lock.cli.findings import report
from kernel_lock.project.discovery import find_project
from kernel_lock.targets.target import Target


@click.command()
@options.targets
@options.python
@options.json
@options.lock
def command(targets: tuple[str, ...], python: str | None, as_json: bool, lock: str | None) -> None:
    """It must match the declarations, have a build for each target, and hold what the declared
    models and packages ask for with the installed libraries.
    """
    with output.busy("Checking"):
        findings = check_project(find_project(lock), [*map(Target.parse, targets)], python)
    report(findings, as_json)
