"""Filling the cache ahead of a job."""

from collections.abc import Callable

from kernel_lock.cache.cache import Cache
from kernel_lock.errors import KernelLockError
from kernel_lock.hub.client import HubClient
from kernel_lock.targets.selection import Selection
from kernel_lock.text import some
from kernel_lock.transfer.distributed import sync_across_ranks
from kernel_lock.transfer.sources import allowed_source


def cache_for_command(client: HubClient, *sources: str | None) -> Cache:
    """Unlike the hook's, it always checks by hash."""
    return Cache(allowed_source(client, *sources), progress=client.progress)


def sync_job(
    prepare: Callable[[], tuple[Cache, Selection]], *, distributed: bool = False, strict: bool
) -> Selection:
    """Whatever can fail on one rank alone belongs in `prepare`, so that the others hear of it."""

    def checked() -> tuple[Cache, Selection]:
        cache, selection = prepare()
        if strict and selection.missing:
            raise KernelLockError(
                some(selection.missing, limit=10),
                selection.missing[0].remedy,
            )
        return cache, selection

    if distributed:
        return sync_across_ranks(checked)
    cache, selection = checked()
    cache.ensure_all(selection)
    return selection


def fill_for_bundle(cache: Cache, selection: Selection, *, strict: bool) -> None:
    """Fetch what `write_bundle` will copy."""
    if not selection.builds:  # That would be found out only on the far side of an air gap.
        raise KernelLockError(
            f"the bundle would be empty: {some(selection.missing) or 'nothing is locked'}",
            "check the target, and what `kernel-lock list` shows for it",
        )
    sync_job(lambda: (cache, selection), strict=strict)
