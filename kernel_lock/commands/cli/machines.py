"""The clients, cache and machines that a command's options name, and the summary of a fetch."""

from collections.abc import Iterable, Sequence

import click

from kernel_lock.commands.checks.network import network_findings
from kernel_lock.commands.cli import output
from kernel_lock.commands.counts import and_list, count_kinds
from kernel_lock.lock.file_sets import FetchPlan, Role
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.spec import KIND_OF_FILES
from kernel_lock.lock.target import Target
from kernel_lock.needs.machine import Machines
from kernel_lock.remote.hub import HubClient
from kernel_lock.remote.hub_api import Api
from kernel_lock.settings import Settings
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.sync import Synced, cache_for_command
from kernel_lock.text import byte_size, count
from kernel_lock.util.progress import Progress


def open_api() -> Api:
    return Api(HubClient.for_command(Settings.from_environment()))


def open_cache(sources: Sequence[str], progress: Progress) -> Cache:
    settings = Settings.from_environment()
    client = HubClient.for_command(settings, progress)
    return cache_for_command(client, *sources or [settings.sources or ""])


def machines_named(
    targets: Sequence[str], python: str | None, all_variants: bool = False
) -> Machines:
    if all_variants and (targets or python):
        raise click.UsageError("--all-variants leaves nothing for --target or --python to choose.")
    return Machines(tuple(map(Target.parse, targets)), python, all_variants)


def describe(wanted: Sequence[FetchPlan]) -> str:
    """Sum up what was synced or bundled, as in "3 builds of 2 kernels and 1 model (1.2 GB)"."""
    sets = {
        (snapshot.repo_type, snapshot.name, snapshot.commit, files.role, files.folder): {
            (snapshot.repo, blob) for blob in files.files.values()
        }
        for snapshot, chosen in wanted
        for files in chosen
    }
    builds = [(name, commit) for _, name, commit, role, _ in sets if role is Role.BUILD]
    parts = count_kinds(KIND_OF_FILES[of] for of, _, _, role, _ in sets if role is Role.FILES)
    if builds or not parts:
        parts.insert(0, f"{count(len(builds), 'build')} of {count(len(set(builds)), 'kernel')}")
    size = sum(blob.size for _, blob in set().union(*sets.values()))
    return f"{and_list(parts)} ({byte_size(size)})"


def print_sync_warnings(synced: Synced) -> None:
    for warning in synced.all_warnings:
        output.warn(warning)


def warn_of_what_needs_the_network(locks: Iterable[Lock]) -> None:
    """Name what a bundle or a folder lacks, and its jobs will ask the network for."""
    for message in dict.fromkeys(each.message for lock in locks for each in network_findings(lock)):
        output.warn(message)
