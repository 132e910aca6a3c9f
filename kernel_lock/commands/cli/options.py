"""Options that several commands share."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import click

from kernel_lock.commands.cli import output
from kernel_lock.errors import KernelLockError
from kernel_lock.hook.activation import hook
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.spec import Kind
from kernel_lock.project.discovery import find_lock, location_for_command

Command = TypeVar("Command", bound=Callable[..., Any])


def named_or_inherited(named: str | None) -> str | None:
    """Return where a command looks for its lock, or `None` for the working directory's project.

    A message says which lock is used if the choice could surprise the user.
    """
    is_exported = bool(os.environ.get("KERNEL_LOCK"))
    inherited = hook.default_location
    location, preferred = location_for_command(named, inherited)
    if click.get_current_context().resilient_parsing:
        return location
    origin = f"KERNEL_LOCK={inherited}" if is_exported else f"the enabled {inherited}"
    if preferred:
        output.warn(f"using {preferred}, not {origin}; `--lock` chooses")
    elif location and not (named or is_exported):
        output.note(f"there is no project here, so this uses {origin}")
    return location


def not_empty(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value == "":
        raise click.BadParameter("it is empty. Is a shell variable not set?")
    return value


def only_with(subject: str, given: object, *names: str) -> None:
    """Raise a usage error if an option in `names` is used without the thing that it modifies.

    `given` is that thing's value, and `subject` is its name for the message.
    """
    context = click.get_current_context()
    for name in () if given else names:
        if context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name.replace('_', '-')} goes with {subject}.")


def complete_locked(*kinds: Kind) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Return a shell completion that offers the locked specs of these kinds."""

    def complete(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
        try:
            lock = read_lock(find_lock(ctx.params.get("lock")), lazy=True)
        except KernelLockError:
            return []
        specs = [spec for spec in lock.pins if spec.kind in kinds]
        short = (f"{spec.repo.rpartition('/')[2]}@{spec.ref}" for spec in specs if typed)
        names = dict.fromkeys([*map(str, specs), *short])
        return [name for name in names if name.startswith(typed)]

    return complete


def locked(kind: Kind, purpose: str) -> Callable[[Command], Command]:
    """Return a repeatable option that names pins of one kind, such as `--dataset NAME`."""
    return click.option(
        f"--{kind.value}",
        f"{kind.value}s",
        multiple=True,
        metavar="NAME",
        shell_complete=complete_locked(kind),
        help=f"{purpose} {kind}. Repeatable.",
    )


_lock = partial(
    click.option,
    "--lock",
    type=click.Path(),
    metavar="PATH",
    help="The lock, or a folder of the project. Default: found from here upwards.",
)
lock = _lock(callback=lambda _, __, named: named_or_inherited(named))
new_lock = _lock()
"""A `--lock` that ignores KERNEL_LOCK, for commands that start a project where there is none."""
locks = click.option(
    "--lock",
    "locks",
    multiple=True,
    type=click.Path(),
    metavar="PATH",
    callback=lambda _, __, named: tuple(dict.fromkeys(map(named_or_inherited, named or [None]))),
    help="A lock, or a folder of its project. Default: found from here upwards. Repeatable.",
)
"""A repeatable `--lock`. `None` in its value stands for the working directory's project."""
no_files = click.option(
    "--no-files", is_flag=True, help="Leave out models, data sets and metrics, as when mounted."
)
json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
python = click.option(
    "--python",
    type=click.Path(),
    metavar="PATH",
    help="Use this interpreter, or this environment's folder, and not our own.",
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
datasets = click.option(
    "--dataset",
    "datasets",
    multiple=True,
    metavar="NAME[@REF]",
    shell_complete=complete_locked(Kind.DATASET),
    help="A data set. Repeatable.",
)
metrics = click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    shell_complete=complete_locked(Kind.METRIC),
    help="A metric, as `evaluate.load` takes it. Repeatable.",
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
sources = click.option(
    "--from",
    "sources",
    multiple=True,
    type=click.Path(),
    metavar="SOURCES",
    callback=lambda ctx, option, values: tuple(not_empty(ctx, option, each) for each in values),
    help="Fetch from these alone, in order: bundles (a path, a URL or docker://IMAGE) and `hub`, "
    "separated by commas. Repeatable.",
)
strict = click.option("--strict", is_flag=True, help="Fail if a kernel has no build for a machine.")
dry_run = click.option("--dry-run", is_flag=True, help="Show what would change; write nothing.")
