"""Fetching saved binaries, which only bundles have."""

from typing import NoReturn

from kernel_lock.errors import UnavailableError
from kernel_lock.remote.errors import TransientError
from kernel_lock.remote.http import RetryBudget
from kernel_lock.remote.hub import HubClient
from kernel_lock.store.binaries import Binaries
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.sources import allowed_source, without_hub
from kernel_lock.util.progress import Progress


def fetch_from_bundles(binaries: Binaries, sources: str) -> None:
    """Fetch or repair the binaries from any bundles in `sources`. The Hub never has them."""
    client = HubClient(_NoRetries(0, "run `kernel-lock sync` before the job"))
    if bundles := without_hub(allowed_source(client, sources)):
        binaries.fetch(Cache(bundles), rehash=True)


class _NoRetries(RetryBudget):
    """A budget of no retries, since compiling is quicker than waiting for a server."""

    def back_off(
        self, subject: str, failure: TransientError, attempt: int, progress: Progress
    ) -> NoReturn:
        raise UnavailableError(f"cannot get {subject}: {failure}", self._remedy)
