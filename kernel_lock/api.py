"""The public functions `sync` and `diagnose`."""

import os

# First, since its import calls the hook, which would find our modules half imported.
import huggingface_hub.constants  # noqa: F401

from kernel_lock.commands.checks.doctor import examine
from kernel_lock.commands.checks.network import sync_warnings
from kernel_lock.errors import Finding, problems
from kernel_lock.hook.activation import hook
from kernel_lock.hook.report import warn_once
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.selection import Selection, select_here
from kernel_lock.needs.machine import probe, probe_here
from kernel_lock.project.discovery import find_lock
from kernel_lock.remote.hub import HubClient
from kernel_lock.settings import Settings
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.distributed import sync_across_ranks
from kernel_lock.store.pruning import note_users
from kernel_lock.store.sync import cache_for_command, sync_cache


def sync(
    path: str | os.PathLike[str] | None = None,
    *,
    distributed: bool = False,
    source: str | os.PathLike[str] | None = None,
    strict: bool = False,
) -> None:
    """Make the cache hold this machine's builds and the locked files, as `kernel-lock sync` does.

    `path` is found as by `activate`. `source` is a bundle's path or URL, or a list of sources as
    `--from` takes it. With `distributed`, every rank of the job must make this call, and each
    file is fetched once for them all. With `strict`, a kernel that has no build is an error, and
    so is a streamed data set if the job can't reach the Hub. Raises `KernelLockError`.
    """

    def prepare() -> tuple[Cache, list[Selection]]:
        machine = probe() if strict else probe_here()  # A verdict depends on the GPU too.
        selection = select_here(read_lock(find_lock(_location(path))), machine.target)
        settings = Settings.from_environment()
        bundle = os.fspath(source or "") or settings.sources
        client = HubClient.for_command(settings)
        client.open_session()
        return cache_for_command(client, bundle), [selection]

    if distributed:
        synced = sync_across_ranks(prepare, strict=strict)
    else:
        synced = sync_cache(*prepare(), strict=strict)
    note_users([find_lock(_location(path))])
    for each in [*synced.all_warnings, *sync_warnings(synced.locks, strict=strict)]:
        warn_once(each)
    hook.catch_up()


def diagnose(path: str | os.PathLike[str] | None = None, *, load: bool = False) -> list[Finding]:
    """Return the problems that `kernel-lock doctor` finds here. An empty list means ready.

    `path` is found as by `activate`. With `load`, each kernel is also imported, in a
    process of its own. This never uses the network.
    """
    return problems(examine(_location(path), load=load))


def _location(path: str | os.PathLike[str] | None) -> str | None:
    return os.fspath(path) if path else hook.default_location
