import click

from kernel_lock.cli import options, output
from kernel_lock.environment.machine import probe


@click.command()
@options.python
@options.json
def command(python: str | None, as_json: bool) -> None:
    machine = probe(python)
    target = machine.target_to_declare()
    if as_json:
        output.print_json({"target": str(target), "name": target.name, "python": machine.python})
    else:
        click.echo(target)
