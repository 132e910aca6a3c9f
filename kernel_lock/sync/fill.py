"""Filling the cache ahead of a job."""

from collections.abc import Callable
from dataclasses import replace

from kernel_lock.cache.cache import Cache
from kernel_lock.cache.install import Progress
from kernel_lock.errors import KernelLockError
from kernel_lock.hub.retry import RetryBudget
from kernel_lock.settings import Settings
from kernel_lock.sync.distributed import sync_across_ranks
from kernel_lock.sync.sources import allowed_source
from kernel_lock.targets.selection import Selection
from kernel_lock.text import some


def cache_for_command(bundle: str | None, progress: Progress | None = None) -> Cache:
    """Unlike the hook's, it waits out a spent quota, and always checks by hash."""
    settings = Settings.from_environment()
    settings = replace(settings, bundle=bundle or settings.bundle)
    return Cache(allowed_source(settings, RetryBudget.for_command()), progress=progress)


def sync_job(
    choose: Callable[[], Selection],
    *,
    source: str | None,
    distributed: bool = False,
    strict: bool,
    progress: Progress | None = None,
) -> Selection:
    def prepare() -> tuple[Cache, Selection]:
        selection = choose()
        if strict and selection.missing:
            raise KernelLockError(
                some(selection.missing, limit=10),
                "use a torch that has a build, or decline the kernel with an override",
            )
        return cache_for_command(source, progress), selection

    if distributed:
        return sync_across_ranks(prepare)
    cache, selection = prepare()
    cache.ensure_all(selection)
    return selection
