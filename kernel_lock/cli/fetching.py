"""The commands that move files: `sync` and `bundle`."""

import os
from collections.abc import Sequence

from kernel_lock.cache.cache import Cache
from kernel_lock.cache.layout import cache_root
from kernel_lock.cli import output
from kernel_lock.cli.machines import chosen_builds
from kernel_lock.cli.progress import fetch_progress
from kernel_lock.hub.client import HubClient
from kernel_lock.lock.model import stored_size
from kernel_lock.lock.reader import read_lock
from kernel_lock.project.discovery import find_lock, find_project
from kernel_lock.settings import Settings
from kernel_lock.targets.selection import Selection
from kernel_lock.targets.target import Target
from kernel_lock.text import byte_size, count
from kernel_lock.transfer.bundle import write_bundle
from kernel_lock.transfer.fill import bundle_targets, cache_for_command, fill_for_bundle, sync_job
from kernel_lock.util.progress import Progress


def sync(
    targets: Sequence[str],
    all_variants: bool,
    python: str | None,
    source: str | None,
    distributed: bool,
    strict: bool,
    lock: str | None,
) -> None:
    with fetch_progress() as progress:
        selection = sync_job(
            lambda: (
                _cache(source, progress),
                chosen_builds(read_lock(find_lock(lock)), targets, all_variants, python, strict),
            ),
            distributed=distributed,
            strict=strict,
        )
    _warn_of_missing_builds(selection)
    if not distributed or os.environ.get("LOCAL_RANK", "0") == "0":  # One line for each node.
        output.say("Synced", f"{_amount(selection)} in {cache_root()}")


def bundle(
    folder: str,
    targets: Sequence[str],
    all_variants: bool,
    python: str | None,
    source: str | None,
    strict: bool,
    lock: str | None,
) -> None:
    project = find_project(lock)
    declarations = project.pyproject().declarations
    machines = bundle_targets(
        [*map(Target.parse, targets)],
        declarations.targets if declarations else (),
        has_other_choice=all_variants or bool(python),
    )
    pins = read_lock(project.lock_path)
    selection = chosen_builds(pins, [*map(str, machines)], all_variants, python)
    with fetch_progress() as progress:
        fill_for_bundle(_cache(source, progress), selection, strict=strict)
    with output.busy("Writing the bundle"):
        written = write_bundle(folder, selection)
    _warn_of_missing_builds(selection)
    added = f"{count(len(written), 'file')} ({byte_size(sum(file.size for file in written))})"
    output.say("Bundled", f"{_amount(selection)} in {folder}, adding {added}")


def _cache(source: str | None, progress: Progress) -> Cache:
    settings = Settings.from_environment()
    return cache_for_command(HubClient.for_command(settings, progress), source or settings.bundle)


def _warn_of_missing_builds(selection: Selection) -> None:
    for gap in selection.missing:
        output.warn(str(gap))


def _amount(selection: Selection) -> str:
    kernels = [builds for _, builds in selection]
    size = byte_size(sum(map(stored_size, kernels)))
    return f"{count(len(selection.builds), 'build')} of {count(len(kernels), 'kernel')} ({size})"
