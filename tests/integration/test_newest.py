"""What only a new release can break, and would break in silence."""

import json
from importlib.metadata import version

import pytest

from tests import environments, newest
from tests.loopback import only_loopback  # noqa: F401
from tests.support import JOBS

pytestmark = pytest.mark.newest


def test_no_library_holds_another_back():
    releases = environments.newest_facts()["releases"]
    assert {name: version(name) for name in newest.LIBRARIES}.items() <= releases.items()


@pytest.fixture(scope="module", params=["transformers", "diffusers", "peft", "vllm", "sglang"])
def library(request):
    is_server = request.param in environments.SERVERS
    return request.param, environments.with_server(request.param) if is_server else None


def test_each_patch_finds_what_it_replaces(library, box):
    name, python = library
    job = box.start(python or box.python, JOBS / "apply_patches.py", name, HF_HUB_OFFLINE=1)
    missing = json.loads(job.finish().out.splitlines()[-1])
    assert missing and not any(missing.values()), missing
