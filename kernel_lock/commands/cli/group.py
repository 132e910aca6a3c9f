"""The list of commands, and the message and exit status of a failure."""

import signal
from contextlib import suppress
from copy import copy
from importlib import import_module
from inspect import cleandoc
from typing import Any

import click

from kernel_lock.commands.cli.signals import exit_status
from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.text import closest, without_secrets
from kernel_lock.version import __version__

_EXIT_ERROR = 2
# The module that defines each `NAME_command`, where that is not the module `NAME`.
# Modules are imported on use, so that `--help` and `run` are quick.
_MODULES = {
    **dict.fromkeys(["add", "remove", "lock", "update"], "change"),
    **dict.fromkeys(["check", "doctor", "verify"], "checks"),
    **dict.fromkeys(["import", "export"], "convert"),
    **dict.fromkeys(["list", "target"], "listing"),
    **dict.fromkeys(["run", "enable", "disable"], "launch"),
    **dict.fromkeys(["sync", "prune"], "cache"),
}
_BY_TASK = {
    "Choose and lock": {
        "add": "Declare and lock kernels, models, data sets or metrics.",
        "remove": "Drop them from the declarations and the lock.",
        "lock": "Make the lock match the declarations, moving no pin.",
        "list": "Show what is locked, and what is cached.",
        "target": "Print this machine's target.",
    },
    "Update and review": {
        "update": "Move pins forward, or back to an earlier lock.",
        "diff": "Show what changed in all that is locked since a revision.",
        "bisect": "Find which change to the lock makes a command fail.",
        "check": "Check that the lock is up to date. Run it in CI.",
    },
    "Run a job": {
        "enable": "Tie this Python environment to the lock.",
        "disable": "Undo `enable`.",
        "run": "Run a command under the lock.",
        "tune": "Lock what kernels tune and compile at their first call.",
        "doctor": "Check that a job will load what is locked. Run it after `sync`.",
    },
    "Fetch and keep the files": {
        "sync": "Fill the cache with this machine's builds, models and data.",
        "bundle": "Write the locked files to a folder, a tar file or an image.",
        "verify": "Check the cache or a bundle for damage, reading every byte.",
        "prune": "Free the space of files that this lock no longer names.",
    },
    "Convert": {
        "import": "Convert the JSON lock of the `kernels` package.",
        "export": "Print the pins as a JSON lock of `kernels`, or as an SBOM.",
    },
}
SUMMARIES = {name: text for commands in _BY_TASK.values() for name, text in commands.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in SUMMARIES and cmd_name not in self.commands:
            module = import_module(f"{__spec__.parent}.{_MODULES.get(cmd_name, cmd_name)}")
            command = getattr(module, f"{cmd_name}_command")
            command.help = f"{SUMMARIES[cmd_name]}\n\n{cleandoc(command.help or '')}"
            self.add_command(command, cmd_name)
        return self.commands.get(cmd_name)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in SUMMARIES and (likely := closest(args[0], SUMMARIES)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {likely!r}?")
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            refuse_repeated_options(command, arguments)
        return name, command, arguments

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, SUMMARIES))
        for task, commands in _BY_TASK.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        from kernel_lock.commands.cli import output  # `--help` has no need of rich.

        output.show_log_messages()
        try:
            with file_errors("go on"):
                try:
                    return super().invoke(ctx)
                except BrokenPipeError:
                    ctx.exit(128 + signal.SIGPIPE)
        except click.UsageError as error:  # It may quote an address that has a password.
            raise click.UsageError(without_secrets(error.format_message()), error.ctx) from None
        except KernelLockError as error:
            output.error(error)
            ctx.exit(_EXIT_ERROR)
        except KeyboardInterrupt as interrupt:
            output.say("Interrupted")
            ctx.exit(exit_status(interrupt))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "-V", "--version", message="%(prog)s %(version)s")
def kernel_lock() -> None:
    """Lock a job's Hugging Face kernels and, if asked, its models, data sets, metrics and tuning.

    \b
    kernel-lock run --record --files -- python train.py   # lock what it loads
    kernel-lock enable     # make every Python of this environment use the lock
    kernel-lock sync       # fetch the locked files for this machine
    HF_HUB_OFFLINE=1 python train.py

    Exit status: 0 done, 1 a check found a problem, 2 could not do the job.
    """


def refuse_repeated_options(command: click.Command, arguments: list[str]) -> None:
    """Raise a usage error if an option that takes one value is given two different ones."""
    single = {
        each.name: each
        for each in command.params
        if isinstance(each, click.Option) and not each.multiple
    }
    collecting = copy(command)
    collecting.params = [copy(each) for each in command.params]
    for each in collecting.params:
        each.multiple |= each.name in single
    context = click.Context(collecting, **command.context_settings)
    given = {}
    with suppress(click.UsageError):  # The real parse reports it.
        given = collecting.make_parser(context).parse_args(list(arguments))[0]
    for name, option in single.items():
        values = given.get(str(name))
        if isinstance(values, list) and len(set(values)) > 1:
            spelling = " or ".join([*option.opts, *option.secondary_opts])
            raise click.UsageError(f"{spelling} can be given only once.")
