import pytest
from huggingface_hub import constants

from kernel_lock import limits


@pytest.fixture(autouse=True)
def quick_and_online(monkeypatch):
    monkeypatch.setattr(limits, "FIRST_BACKOFF_SECONDS", 0)
    monkeypatch.setattr(constants, "ENDPOINT", "http://hub.invalid")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
