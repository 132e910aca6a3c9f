"""What goes into a new bundle, and what it must keep of the one that it replaces."""

from collections.abc import Iterator, Sequence

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.file_sets import FetchPlan, Role
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.selection import Selection, select_all
from kernel_lock.store.binaries import Binaries, binaries_of
from kernel_lock.store.bundles.destination import OldBundle
from kernel_lock.store.bundles.format import files_for
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.sources import SourceList, without_hub
from kernel_lock.store.sync import (
    Synced,
    cache_for_binaries,
    fetch_plans,
    sync_cache,
    with_binaries,
)
from kernel_lock.text import short_list


def plans_for_bundle(
    selections: Sequence[Selection], *, with_files: bool = True
) -> list[FetchPlan]:
    """Return the builds and files that a bundle is to hold, or raise if it would be empty."""
    wanted = fetch_plans(selections, with_files=with_files)
    # An empty bundle would be found out only on the far side of an air gap.
    if not any(sets for _, sets in wanted):
        missing = short_list(each for selection in selections for each in selection.missing)
        has_files = any(selection.lock.file_pins for selection in selections)
        raise KernelLockError(
            "the bundle would be empty: "
            + (missing or ("no kernel is locked" if has_files else "nothing is locked")),
            "drop `--no-files`"
            if has_files
            else "check the target, and what `kernel-lock list` shows for it",
        )
    return wanted


def fill_for_bundle(
    cache: Cache, selections: Sequence[Selection], *, strict: bool, with_files: bool = True
) -> Synced:
    """Fetch what a bundle is to hold into the cache, with the saved binaries that can be had."""
    synced = sync_cache(cache, selections, strict=strict, with_files=with_files)
    if cache_for_binaries(cache).source:
        return synced
    remedy = "to pack them, run `bundle` where `tune` ran, or add `--from BUNDLE,hub`"
    return with_binaries(synced, Cache(progress=cache.progress), remedy)


def refuse_to_drop(old: OldBundle, locks: Sequence[Lock], wanted: Sequence[FetchPlan]) -> None:
    """Raise if the old bundle has a build or a file that is locked and is not `wanted`."""
    if dropped := list(dict.fromkeys(_dropped(old, locks, wanted))):
        raise KernelLockError(
            f"{old.source.name} would lose what the lock still names: {short_list(dropped, 10)}",
            "choose another name, or the `--target` or `--all-variants` that it was written with, "
            "and no `--no-files`; to go without these, pass `--allow-drop`",
        )


def _dropped(old: OldBundle, locks: Sequence[Lock], wanted: Sequence[FetchPlan]) -> Iterator[str]:
    lost = old.paths - {file.path for each in wanted for file in files_for(*each)}
    for snapshot, sets in fetch_plans(map(select_all, locks)) if lost else ():
        bundled = files_for(snapshot, sets)
        for files in sets:
            paths = {file.path for file in bundled if files.name in file.sets}
            # Builds share files, so only a whole one counts. Other files are of use singly.
            if paths & lost and (paths <= old.paths or files.role is Role.FILES):
                yield snapshot.describe(files)


def take_over_binaries(
    old: OldBundle, locks: Sequence[Lock], cache: Cache, *, must: bool
) -> list[Binaries]:
    """Copy the old bundle's saved binaries into the cache, since the Hub doesn't have them.

    Return those that only its earlier locks name, which the new bundle will lack. If `must` is
    false, binaries that can't be read are skipped.
    """
    sources = list(filter(None, [old.source, without_hub(cache.source)]))
    from_old = Cache(SourceList(lambda: sources), progress=cache.progress)
    named, left_over = _by_list(locks), []
    earlier = _by_list(old.locks()) if old.is_replaced else {}
    for key, binaries in (earlier | named).items():
        if not old.holds(*binaries.known_sets()[0]):
            continue
        try:
            binaries.fetch(from_old)
        except KernelLockError as error:
            if must:
                raise KernelLockError(
                    f"{old.source.name} would lose {binaries}: {error.cause}",
                    "run `bundle` where `tune` ran, or add `--from BUNDLE,hub` with a bundle that "
                    "has them; to go without them, pass `--allow-drop`",
                ) from None
        else:
            left_over += [] if key in named else [binaries]
    return left_over


def _by_list(locks: Sequence[Lock]) -> dict[object, Binaries]:
    pins = (pin for lock in locks for pin in lock.kernels.values())
    return {each.list_blob: each for each in binaries_of(pins)}
