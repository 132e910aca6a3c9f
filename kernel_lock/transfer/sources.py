"""Where missing bytes can come from. No source is trusted: the sink hashes what it sends."""

from dataclasses import dataclass

from kernel_lock.cache.source import Source
from kernel_lock.hub.client import Client, HubClient
from kernel_lock.hub.fetch import FileFetch
from kernel_lock.hub.repo import Repo, is_offline
from kernel_lock.hub.sink import BlobSink
from kernel_lock.lock.model import Pin


@dataclass(frozen=True)
class HubSource:
    client: HubClient
    name = "the Hub"

    def fetch(self, pin: Pin, sink: BlobSink) -> None:
        FileFetch(self.client, Repo.of(pin), pin.commit, sink).run()


def allowed_source(client: HubClient, bundle: str | None) -> Source | None:
    """A bundle if one is named, and then nothing else. Otherwise the Hub, unless offline."""
    if bundle:
        from kernel_lock.transfer.bundle_source import BundleSource

        return BundleSource(bundle, Client(client.budget, client.progress))
    return None if is_offline() else HubSource(client)
