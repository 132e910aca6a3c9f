"""What several commands share: options, completion, and how a failure ends the process."""

import os
import signal
from contextlib import suppress
from functools import partial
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


def _named_or_inherited(ctx: click.Context, _: click.Parameter, named: str | None) -> str | None:
    """The project around us comes before KERNEL_LOCK, which is meant for jobs."""
    inherited = os.environ.get("KERNEL_LOCK")
    if named or not inherited or ctx.params.get("paths"):  # An audit of paths uses no lock.
        return named
    from kernel_lock.cli import output
    from kernel_lock.project.discovery import NoProjectError, find_lock

    try:
        here = find_lock(None)
        with suppress(KernelLockError):
            if find_lock(inherited).resolve() == here.resolve():
                return None
    except NoProjectError:
        return inherited
    except KernelLockError:
        return None  # The command will meet this too, and report it in its own way.
    if not ctx.resilient_parsing:
        output.warn(f"using {here}, not KERNEL_LOCK={inherited}; `--lock` chooses")
    return None


def not_empty(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value == "":
        raise click.BadParameter("it is empty. Is a shell variable not set?")
    return value


def only_with(subject: str, given: object, *names: str) -> None:
    """Refuse these options if what they describe is not given."""
    context = click.get_current_context()
    for name in () if given else names:
        if context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name.replace('_', '-')} goes with {subject}.")


def complete_locked(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from kernel_lock.lock.reader import read_lock
    from kernel_lock.project.discovery import find_lock

    try:
        specs = read_lock(find_lock(ctx.params.get("lock")), lazy=True).pins
    except KernelLockError:
        return []
    names = [*map(str, specs), *(str(spec).partition("/")[2] for spec in specs if typed)]
    return [name for name in names if name.startswith(typed)]


_lock = partial(
    click.option,
    "--lock",
    type=click.Path(),
    metavar="PATH",
    help="The lock, or a folder of the project. Default: found from here upwards.",
)
lock = _lock(callback=_named_or_inherited)
new_lock = _lock()
"""For the commands that start a project where there is none, and so ignore KERNEL_LOCK."""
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
models = click.option(
    "--model",
    "models",
    multiple=True,
    type=click.Path(),
    metavar="ID_OR_PATH",
    help="A model, adapter or pipeline, with the kernels that it loads. Repeatable.",
)
packages = click.option(
    "--from",
    "packages",
    multiple=True,
    type=click.Path(),
    metavar="PACKAGE",
    help="An installed package or a folder of code, with all that it can ask for. Repeatable.",
)
all_variants = click.option("--all-variants", is_flag=True, help="Every build of every kernel.")
source = click.option(
    "--from",
    "source",
    type=click.Path(),
    metavar="BUNDLE",
    callback=not_empty,
    help="Fetch from this bundle, a path or a URL, and never from the Hub.",
)
strict = click.option("--strict", is_flag=True, help="Fail if a kernel has no build for a machine.")
dry_run = click.option("--dry-run", is_flag=True, help="Show what would change; write nothing.")
