"""`diff`."""

import os
from collections.abc import Sequence

import click

from kernel_lock.commands.cli import options, output
from kernel_lock.commands.cli.machines import open_api
from kernel_lock.commands.cli.output import print_table
from kernel_lock.commands.review.as_json import details_json, diffs_json
from kernel_lock.commands.review.details import ChangeDetails, detail_changes
from kernel_lock.commands.review.diff import ChangeDiff, Differ
from kernel_lock.commands.review.outline import stat_row
from kernel_lock.commands.review.render import (
    render_markdown,
    render_markdown_table,
    render_terminal,
)
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.spec import Kind, Spec, any_kind
from kernel_lock.project.discovery import find_project
from kernel_lock.project.git_locks import read_base
from kernel_lock.resolve.change.operations import specs_named
from kernel_lock.settings import Settings
from kernel_lock.store.sources import allowed_source
from kernel_lock.text import short_list, suggest


@click.command()
@click.argument("base", default="HEAD", type=click.Path(), callback=options.not_empty)
@options.locked(Kind.KERNEL, "Only this")
@options.locked(Kind.MODEL, "Only this")
@options.locked(Kind.DATASET, "Only this")
@options.locked(Kind.METRIC, "Only this")
@click.option(
    "--path",
    "paths",
    multiple=True,
    metavar="PATH",
    help="Only this file, folder or glob of a build or repository, in full. Repeatable.",
)
@click.option("--full", is_flag=True, help="Show every changed line, commit and build.")
@click.option("--stat", is_flag=True, help="Print only a line for each pin.")
@click.option("--markdown", is_flag=True, help="Print Markdown that fits a pull request.")
@options.json
@options.lock
def diff_command(
    base: str,
    kernels: tuple[str, ...],
    models: tuple[str, ...],
    datasets: tuple[str, ...],
    metrics: tuple[str, ...],
    paths: tuple[str, ...],
    full: bool,
    stat: bool,
    markdown: bool,
    as_json: bool,
    lock: str | None,
) -> None:
    """BASE is a git revision, by default HEAD, or another lock."""
    if markdown and as_json:
        raise click.UsageError("Choose one of --markdown and --json.")
    if stat and (paths or full):
        raise click.UsageError("--stat shows no files, so --path and --full don't apply to it.")
    project = find_project(lock)
    new = read_lock(project.lock_path)
    old = read_base(base, project.lock_path)
    if old is None:
        output.note(f"{base} has no {project.lock_path.name}, so everything is new")
        old = Lock()
    changes = detail_changes(old, new, project.targets)
    names = zip(Kind, (kernels, models, datasets, metrics), strict=True)
    if chosen := {
        s for kind, each in names for name in each for s in _chosen(kind, name, old, new)
    }:
        changes = [each for each in changes if each.summary.spec in chosen]

    full = full or as_json or bool(paths)
    diffs = [] if stat else _diffs_of(changes, paths, full)
    if as_json:
        output.print_json({"base": base, **(details_json(changes) if stat else diffs_json(diffs))})
    elif not changes:
        output.say(f"No {any_kind(new.kinds)} has changed", f"since {base}")
    elif markdown:
        click.echo(render_markdown_table(changes) if stat else render_markdown(diffs, base, full))
    elif stat:
        print_table([*map(stat_row, changes)])
    else:
        colour = False if os.environ.get("NO_COLOR") else None
        click.echo(render_terminal(diffs, base, full), color=colour)
    if paths and diffs and not any(diff.files for diff in diffs):
        output.warn(
            f"no changed file matches {short_list(paths)}; "
            "paths start inside a build's folder, or at the top of any other repository"
        )


def _diffs_of(
    changes: Sequence[ChangeDetails], paths: Sequence[str], full: bool
) -> list[ChangeDiff]:
    api = open_api()
    source = allowed_source(api.client, Settings.from_environment().sources)
    with output.busy("Comparing"):
        return list(map(Differ(api, source, paths=paths, full=full).diff, changes))


def _chosen(kind: Kind, name: str, *locks: Lock) -> set[Spec]:
    """Return the specs that a name means in these locks. It may omit the publisher or the ref."""
    locked = {spec for lock in locks for spec in (*lock.pins, *lock.declined) if spec.kind is kind}
    if kind is Kind.KERNEL:
        return specs_named([name], locked)
    wanted = Spec.of(kind, name)
    pins = [pin for lock in locks for pin in lock.pins_named(wanted.repo, kind)]
    specs = {pin.spec for pin in pins if "@" not in name or pin.spec.ref == wanted.ref}
    if not specs and locked and "/" not in name.partition("@")[0]:
        specs = specs_named([name], locked, f"locked {kind}")
    if not specs:
        known = [spec if "@" in name else spec.repo for spec in sorted(locked)]
        raise KernelLockError(
            f"neither lock holds the files of a {kind} `{name}`",
            suggest(name, known, f"run `kernel-lock list` to see the locked {kind}s"),
        )
    return specs
