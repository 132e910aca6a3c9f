"""Where missing bytes can come from. No source is trusted: the sink hashes what it sends."""

from dataclasses import dataclass
from typing import Protocol

from kernel_lock.hub.client import HubClient
from kernel_lock.hub.fetch import FileFetch
from kernel_lock.hub.repo import Repo, is_offline
from kernel_lock.hub.retry import RetryBudget
from kernel_lock.hub.sink import BlobSink
from kernel_lock.lock.model import Pin
from kernel_lock.settings import Settings


class Source(Protocol):
    @property
    def name(self) -> str: ...

    def fetch(self, pin: Pin, sink: BlobSink) -> None:
        """Deliver all that the sink misses, or raise."""


@dataclass(frozen=True)
class HubSource:
    budget: RetryBudget
    batch: bool
    name = "the Hub"

    def fetch(self, pin: Pin, sink: BlobSink) -> None:
        client = HubClient(self.budget, sink.pulse)
        FileFetch(client, Repo.of(pin), pin.commit, sink).run(batch=self.batch)


def allowed_source(settings: Settings, budget: RetryBudget) -> Source | None:
    """A bundle if one is named, and then nothing else. Otherwise the Hub, unless offline."""
    if settings.bundle:
        from kernel_lock.sync.bundle_source import BundleSource

        return BundleSource(settings.bundle, budget)
    return None if is_offline() else HubSource(budget, settings.batch)
