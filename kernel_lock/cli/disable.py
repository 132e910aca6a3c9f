import click

from kernel_lock.cli import options, output
from kernel_lock.launch.enable import disable


@click.command()
@options.python
def command(python: str | None) -> None:
    before = disable(python)
    if before.enabled:
        output.say("Disabled", f"{before.python}, which was enabled for {before.enabled}")
    else:
        output.say("Nothing to change", f"({before.python} is not enabled)")
