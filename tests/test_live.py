"""Listing, hashing and downloading against the real Hub, with a public model's repository."""

import json

import pytest

from kernel_lock.hub.api import Api
from kernel_lock.hub.client import HubClient
from kernel_lock.hub.files import FileFetch
from kernel_lock.hub.inbox import Inbox
from kernel_lock.hub.patience import Patience
from kernel_lock.hub.repo import Repo

pytestmark = pytest.mark.live

REPO = Repo("model", "distilbert/distilgpt2")
COMMIT = "2290a62682d06624634c1f46a6ad5be0f47f38aa"


class Samples(Inbox):
    """Keeps the start of each file. The inbox has checked the whole against the listing."""

    def __init__(self, files):
        super().__init__(files)
        self.starts = {}

    def _keep(self, blob, chunks):
        start = b""
        for chunk in chunks:
            start += chunk[: 4096 - len(start)]
        self.starts[self.missing[blob]] = start


@pytest.mark.parametrize(
    ("names", "batch"),
    [
        (["config.json", "merges.txt", "vocab.json"], True),
        (["config.json", "model.safetensors"], False),
    ],
)
def test_files_hash_to_what_the_listing_says(names, batch):
    client = HubClient(Patience.for_command())
    listed = dict(Api(client).files(REPO, COMMIT))
    assert (listed["config.json"].algorithm, listed["model.safetensors"].algorithm) == (
        "git-sha1",
        "sha256",
    )
    inbox = Samples({name: listed[name] for name in names})
    FileFetch(client, REPO, COMMIT, inbox).run(batch=batch)
    assert sorted(inbox.starts) == names
    assert json.loads(inbox.starts["config.json"])["model_type"] == "gpt2"
