"""Where missing bytes can come from. No source is trusted: the inbox hashes what it sends."""

from dataclasses import dataclass
from typing import Protocol

from kernel_lock.hub.client import HubClient
from kernel_lock.hub.fetch import FileFetch
from kernel_lock.hub.repo import Repo, is_offline
from kernel_lock.hub.retry import Patience
from kernel_lock.hub.sink import Inbox
from kernel_lock.lock.model import Pin
from kernel_lock.settings import Settings


class Source(Protocol):
    @property
    def name(self) -> str: ...

    def fetch(self, pin: Pin, inbox: Inbox) -> None:
        """Deliver all that the inbox misses, or raise."""


@dataclass(frozen=True)
class HubSource:
    patience: Patience
    batch: bool
    name = "the Hub"

    def fetch(self, pin: Pin, inbox: Inbox) -> None:
        client = HubClient(self.patience, inbox.pulse)
        FileFetch(client, Repo.of(pin), pin.commit, inbox).run(batch=self.batch)


def allowed_source(settings: Settings, patience: Patience) -> Source | None:
    """A bundle if one is named, and then nothing else. Otherwise the Hub, unless offline."""
    if settings.bundle:
        from kernel_lock.sync.bundle_source import BundleSource

        return BundleSource(settings.bundle, patience)
    return None if is_offline() else HubSource(patience, settings.batch)
