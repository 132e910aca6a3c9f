"""What several commands share: options, completion, and how a failure ends the process."""

import signal
from typing import Any

import click

from kernel_lock.errors import KernelLockError, file_errors

COULD_NOT = 2


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In the order of a day's work, not of the alphabet.

    def invoke(self, ctx: click.Context) -> Any:
        from kernel_lock.cli import output

        output.show_log_messages()
        try:
            with file_errors("go on"):
                try:
                    return super().invoke(ctx)
                except BrokenPipeError:
                    ctx.exit(128 + signal.SIGPIPE)
        except KernelLockError as error:
            output.error(error)
            ctx.exit(COULD_NOT)
        except KeyboardInterrupt:
            output.say("Interrupted")
            ctx.exit(128 + signal.SIGINT)


def complete_locked(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from kernel_lock.lock.project import find_lock
    from kernel_lock.lock.reader import read_lock

    try:
        specs = read_lock(find_lock(ctx.params.get("lock")), lazy=True).pins
    except KernelLockError:
        return []
    return [str(spec) for spec in specs if str(spec).startswith(typed)]


lock = click.option(
    "--lock",
    type=click.Path(),
    metavar="PATH",
    help="The lock, or a folder of the project. Default: found from here upwards.",
)
json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
python = click.option(
    "--python",
    type=click.Path(),
    metavar="PATH",
    help="Ask this interpreter about its environment, not our own.",
)
targets = click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="TARGET",
    help="Another machine, as `kernel-lock target` prints it there. Repeatable.",
)
all_variants = click.option("--all-variants", is_flag=True, help="Every build of every kernel.")
source = click.option(
    "--from",
    "source",
    type=click.Path(),
    metavar="BUNDLE",
    help="Fetch from this bundle, a path or a URL, and never from the Hub.",
)
dry_run = click.option("--dry-run", is_flag=True, help="Show what would change; write nothing.")
