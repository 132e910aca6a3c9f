"""`sync` and `prune`."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import click

from kernel_lock.commands.checks.network import sync_warnings
from kernel_lock.commands.cli import options, output
from kernel_lock.commands.cli.machines import (
    describe,
    machines_named,
    open_cache,
    print_sync_warnings,
    warn_of_what_needs_the_network,
)
from kernel_lock.commands.cli.output import fetch_progress
from kernel_lock.commands.counts import and_list
from kernel_lock.lock.file_sets import FetchPlan
from kernel_lock.lock.pins import DatasetPin, MetricPin, Pin
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.selection import Selection
from kernel_lock.lock.spec import KIND_OF_FILES
from kernel_lock.project.cutoff import parse_duration
from kernel_lock.project.data_coverage import carried_configs, loads_by_path
from kernel_lock.project.discovery import find_lock
from kernel_lock.remote.hub import HubClient
from kernel_lock.settings import Settings
from kernel_lock.store.bundles.location import refuse_address_as_path
from kernel_lock.store.cache.prune import CachedSet, Pruning, prune
from kernel_lock.store.cache.records import BUILDS_FOLDER
from kernel_lock.store.distributed import sync_across_ranks
from kernel_lock.store.pruning import Safeguards, note_users, still_locked
from kernel_lock.store.snapshots import cache_root, hub_cache_root
from kernel_lock.store.standalone import sync_to
from kernel_lock.store.sync import Synced, missing_builds, sync_cache
from kernel_lock.text import byte_size, command, count, short_list


@click.command()
@options.targets
@options.all_variants
@options.python
@options.sources
@click.option("--distributed", is_flag=True, help="Under torchrun: fetch once for the whole job.")
@click.option(
    "--to",
    metavar="DIR",
    callback=options.not_empty,
    help="Write real files to this folder, for machines that have no kernel-lock.",
)
@click.option(
    "--allow-drop",
    is_flag=True,
    help="With --to: remove the repositories that this run leaves out.",
)
@options.strict
@options.no_files
@options.locks
def sync_command(
    targets: tuple[str, ...],
    all_variants: bool,
    python: str | None,
    sources: tuple[str, ...],
    distributed: bool,
    to: str | None,
    allow_drop: bool,
    strict: bool,
    no_files: bool,
    locks: tuple[str | None, ...],
) -> None:
    def choose() -> list[Selection]:
        machines = machines_named(targets, python, all_variants)
        return [machines.builds(read_lock(find_lock(each)), gpu=strict) for each in locks]

    if to is not None:
        if distributed:
            raise click.UsageError("--to writes one folder, so it doesn't go with --distributed.")
        refuse_address_as_path(to)
        return _sync_to(
            Path(to).expanduser().absolute(), sources, choose(), strict, no_files, allow_drop
        )
    if allow_drop:
        raise click.UsageError("--allow-drop goes with --to. `prune` removes files from the cache.")
    with fetch_progress() as progress:
        if distributed:
            synced = sync_across_ranks(
                lambda: (open_cache(sources, progress), choose()),
                strict=strict,
                with_files=not no_files,
            )
        else:
            cache = open_cache(sources, progress)
            synced = sync_cache(cache, choose(), strict=strict, with_files=not no_files)
    note_users(map(find_lock, locks))
    print_sync_warnings(synced)
    left_out = sync_warnings(synced.locks, strict=strict)
    if not distributed or os.environ.get("LOCAL_RANK", "0") == "0":  # One line for each node.
        for message in left_out:
            output.warn(message)
        roots = {str(each.snapshot.cache_root) for each in synced.wanted} or {str(cache_root())}
        output.say("Synced", f"{describe(synced.wanted)} in {' and '.join(sorted(roots))}")


def _sync_to(
    folder: Path,
    sources: Sequence[str],
    selections: list[Selection],
    strict: bool,
    no_files: bool,
    allow_drop: bool,
) -> None:
    missing = missing_builds(selections, strict=strict)
    with fetch_progress() as progress:
        units = sync_to(
            folder,
            open_cache(sources, progress),
            selections,
            with_files=not no_files,
            allow_drop=allow_drop,
        )
    wanted = [FetchPlan(unit.snapshot, [unit.files]) for unit in units.values()]
    synced = Synced(selections, wanted, missing)
    print_sync_warnings(synced)
    warn_of_what_needs_the_network(synced.locks)
    for place, unit in units.items():
        _say_how_stock_loads(folder / place, unit.pin)
    output.say("Synced", f"{describe(wanted)} to {folder}")


def _say_how_stock_loads(folder: Path, pin: Pin) -> None:
    """Give the path of a data set or metric, which stock doesn't look for by name in a cache."""
    advice = f"without kernel-lock, load {pin.spec.title} by its path"
    if isinstance(pin, MetricPin):
        output.note(f"{advice}, {folder / pin.spec.repo.partition('/')[2]}.py")
    if not isinstance(pin, DatasetPin):
        return
    configs = carried_configs(pin)
    if whole := [name for name, is_whole in configs.items() if is_whole]:
        if loads_by_path(pin):
            output.note(f"{advice}, {folder}, which has all of {short_list(whole)}")
        else:
            first = next(iter(pin.configs))
            add = command("add", "--dataset", pin.spec.short, "--config", first)
            output.warn(
                f"without kernel-lock, {folder} loads only with `data_files`, since `datasets` "
                f"needs the first config to load any; to load by config, run `{add}`"
            )
    if partial := [name for name, is_whole in configs.items() if not is_whole]:
        output.warn(
            f"{folder} has only a part of {short_list(partial)}, for which stock `datasets` "
            "would fail or give fewer rows; pass it the `data_files` that the project declares"
        )


def _seconds(_: click.Context, __: click.Parameter, text: str) -> float:
    is_days = re.fullmatch(r"[\d.]+", text.strip())
    duration = parse_duration(f"{text.strip()}d" if is_days else text)
    if duration is None:
        raise click.BadParameter(f"`{text}` is no length of time. Write it as 12h, 30d, 2w or 0.")
    return duration.total_seconds()


@click.command()
@click.option(
    "--unused-for",
    "unused_seconds",
    default="30d",
    metavar="TIME",
    callback=_seconds,
    help="Keep what a job or `sync` has used in this time: 12h, 30d (the default), 2w, or 0.",
)
@click.option("--all-projects", is_flag=True, help="Also what other projects fetched or use.")
@click.option("--force", is_flag=True, help="Also what can't be fetched from the Hub again.")
@options.dry_run
@options.locks
def prune_command(
    unused_seconds: float,
    all_projects: bool,
    force: bool,
    dry_run: bool,
    locks: tuple[str | None, ...],
) -> None:
    """Only files that kernel-lock fetched are removed. By default those are this project's former
    pins, if no other project on this cache names them, and the Hub still has them.
    """
    paths = [*map(find_lock, locks)]
    locked = still_locked([*map(read_lock, paths)])
    client = HubClient.for_command(Settings.from_environment())
    safeguards = Safeguards(paths, client, all_projects=all_projects, force=force)
    roots = dict.fromkeys([cache_root(), hub_cache_root()])
    with output.busy("Pruning the cache"):
        pruning = prune(roots, locked, unused_seconds, safeguards.why_keep, dry_run=dry_run)
    for commit, sets in groupby(sorted(pruning.removed), _commit):
        names = short_list(each.name for each in sets)
        output.say("Remove" if dry_run else "Removed", f"{commit} ({names})", "red")
    _explain_what_stays(pruning)
    where = f"in {' and '.join(map(str, roots))}"
    if pruning.removed or pruning.leftovers:
        amount = f"{byte_size(pruning.size)} {where}: {_count(pruning.removed, pruning.leftovers)}"
        output.say("Would free" if dry_run else "Freed", amount)
    elif not pruning.failures:
        output.say("Nothing to prune", where)
    for failure in pruning.failures[1:]:
        output.warn(failure.cause)
    if pruning.failures:
        raise pruning.failures[0]


def _explain_what_stays(pruning: Pruning) -> None:
    if pruning.recent:
        output.note(f"kept {_count(pruning.recent)} in recent use; see --unused-for")
    if pruning.other_projects:
        output.note(
            f"kept {_count(pruning.other_projects)} that another project may need: "
            f"{_commits(pruning.other_projects)}; see --all-projects"
        )
    if pruning.irreplaceable:
        output.note(
            f"kept {_count(pruning.irreplaceable)} that can't be fetched from the Hub again: "
            f"{_commits(pruning.irreplaceable)}; see --force"
        )
    if pruning.not_ours:
        output.note(
            f"kept {_count(pruning.not_ours)} that another program or an earlier "
            f"kernel-lock fetched or uses: {_commits(pruning.not_ours)}; "
            "`hf cache ls --revisions` lists those, and `hf cache rm` removes them"
        )


def _count(sets: list[CachedSet], leftovers: int = 0) -> str:
    numbers = {**Counter(map(_noun, sets)), "leftover": leftovers}
    return and_list([count(number, noun) for noun, number in numbers.items() if number])


def _noun(cached: CachedSet) -> str:
    if cached.folder:
        return "build" if cached.folder.startswith(f"{BUILDS_FOLDER}/") else "folder"
    return str(KIND_OF_FILES[cached.repo_type])


def _commits(sets: list[CachedSet]) -> str:
    return short_list(sorted(set(map(_commit, sets))))


def _commit(cached: CachedSet) -> str:
    return f"{cached.repo} {cached.commit[:7]}"
