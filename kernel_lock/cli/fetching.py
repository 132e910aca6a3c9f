"""The commands that move files: `sync` and `bundle`."""

import os
from collections.abc import Sequence

from kernel_lock.cache.layout import cache_root
from kernel_lock.cli import output
from kernel_lock.cli.machines import chosen_builds
from kernel_lock.cli.progress import fetch_progress
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.model import stored_size
from kernel_lock.lock.reader import read_lock
from kernel_lock.project.discovery import find_lock, find_project
from kernel_lock.sync.bundle import write_bundle
from kernel_lock.sync.fill import sync_job
from kernel_lock.targets.selection import Selection
from kernel_lock.text import byte_size, count, some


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
            lambda: chosen_builds(
                read_lock(find_lock(lock)), targets, all_variants, python, strict
            ),
            source=source,
            distributed=distributed,
            strict=strict,
            progress=progress,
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
    if declarations and not (targets or all_variants or python):
        targets = [str(target) for target in declarations.targets]
    selection = chosen_builds(read_lock(project.lock_path), targets, all_variants, python)
    if not selection.builds:  # That would be found out only on the far side of an air gap.
        raise KernelLockError(
            f"the bundle would be empty: {some(selection.missing) or 'nothing is locked'}",
            "check the target, and what `kernel-lock list` shows for it",
        )
    with fetch_progress() as progress:
        sync_job(lambda: selection, source=source, strict=strict, progress=progress)
    with output.busy("Writing the bundle"):
        written = write_bundle(folder, selection)
    _warn_of_missing_builds(selection)
    added = f"{count(len(written), 'file')} ({byte_size(sum(pack.size for pack in written))})"
    output.say("Bundled", f"{_amount(selection)} in {folder}, adding {added}")


def _warn_of_missing_builds(selection: Selection) -> None:
    for gap in selection.missing:
        output.warn(str(gap))


def _amount(selection: Selection) -> str:
    kernels = [builds for _, builds in selection]
    size = byte_size(sum(map(stored_size, kernels)))
    return f"{count(len(selection.builds), 'build')} of {count(len(kernels), 'kernel')} ({size})"
