"""`sync`: filling the cache ahead of a job."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.file_sets import FetchPlan, Snapshot
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.selection import MissingBuild, NotLocked, Selection
from kernel_lock.remote.hub import HubClient
from kernel_lock.store.binaries import binaries_of
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.snapshots import files_snapshot, kernel_snapshot
from kernel_lock.store.source_names import HUB, split_sources
from kernel_lock.store.sources import allowed_source, without_hub
from kernel_lock.text import short_list


class Synced(NamedTuple):
    """The result of a sync: the sets now cached, the kernels with no build, and warnings."""

    selections: Sequence[Selection]
    wanted: list[FetchPlan]
    missing: list[MissingBuild | NotLocked]
    warnings: Sequence[str] = ()

    @property
    def locks(self) -> list[Lock]:
        return [selection.lock for selection in self.selections]

    @property
    def all_warnings(self) -> list[str]:
        return list(dict.fromkeys([*map(str, self.missing), *self.warnings]))


def sync_cache(
    cache: Cache, selections: Sequence[Selection], *, strict: bool, with_files: bool = True
) -> Synced:
    """Fill the cache with the selected builds, their saved binaries, and the carried files."""
    missing = missing_builds(selections, strict=strict)
    wanted = fetch_plans(selections, with_files=with_files)
    cache.ensure_all(wanted)
    return with_bundled_binaries(Synced(selections, wanted, missing), cache)


def missing_builds(
    selections: Sequence[Selection], *, strict: bool
) -> list[MissingBuild | NotLocked]:
    """Return the needed kernels that have no build. With `strict`, raise if there are any."""
    missing = [each for selection in selections for each in selection.missing]
    if strict and missing:
        raise KernelLockError(short_list(missing, limit=10), missing[0].remedy)
    return missing


def fetch_plans(selections: Iterable[Selection], *, with_files: bool = True) -> list[FetchPlan]:
    """Return every snapshot of the selections' locks, each with the sets that were selected."""
    wanted = []
    for selection in selections:
        for spec, pin in selection.lock.kernels.items():
            snapshot = kernel_snapshot(pin)
            builds = [snapshot.sets[build.name] for build in selection.builds_of(spec)]
            wanted.append(FetchPlan(snapshot, builds))
        for snapshot in map(files_snapshot, selection.lock.file_commits):
            wanted.append(FetchPlan(snapshot, [*snapshot.sets.values()] if with_files else []))
    return wanted


def snapshots_of(locks: Iterable[Lock]) -> list[Snapshot]:
    """Return the snapshots of the locks' pins."""
    return [each.snapshot for each in fetch_plans(map(Selection, locks))]


def cache_for_command(client: HubClient, *sources: str | None) -> Cache:
    """Return a cache that always checks by hash, whatever KERNEL_LOCK_VERIFY says for jobs."""
    return Cache(allowed_source(client, *sources), progress=client.progress)


def names_the_hub(sources: str | None) -> bool:
    """Tell whether a list of sources allows the Hub, as an empty one does."""
    return not sources or HUB in split_sources(sources)


def cache_for_binaries(cache: Cache) -> Cache:
    """Return the cache without the Hub among its sources, since that has no saved binaries."""
    return Cache(without_hub(cache.source), progress=cache.progress)


def with_bundled_binaries(synced: Synced, cache: Cache) -> Synced:
    """Fetch the saved binaries too, if a bundle is among the cache's sources."""
    from_bundles = cache_for_binaries(cache)
    if not from_bundles.source:
        return synced
    return with_binaries(synced, from_bundles, "a job will compile them")


def with_binaries(synced: Synced, cache: Cache, sequel: str) -> Synced:
    """Fetch the selected kernels' saved binaries, and return `synced` with their sets added.

    A failure only adds a warning that ends with `sequel`, since a job can compile them again.
    """
    wanted, warnings = list(synced.wanted), list(synced.warnings)
    for binaries in binaries_of(pin for selection in synced.selections for pin, _ in selection):
        try:
            wanted += binaries.fetch(cache)
        except KernelLockError as error:
            why = error.cause if cache.source else "they are not in this cache"
            warnings.append(f"going on without {binaries}: {why}; {sequel}")
    return synced._replace(wanted=wanted, warnings=warnings)
