import pytest
from huggingface_hub import constants

from kernel_lock import limits
from kernel_lock.remote import connections
from kernel_lock.remote import download as speedups


@pytest.fixture(autouse=True)
def quick_and_online(monkeypatch):
    monkeypatch.setattr(limits, "FIRST_BACKOFF_SECONDS", 0)
    monkeypatch.setattr(constants, "ENDPOINT", "http://hub.invalid")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)


@pytest.fixture(autouse=True)
def no_speed_up_has_failed(monkeypatch):
    monkeypatch.setattr(connections, "_usage", connections._Usage())
    for each in vars(speedups).values():
        if isinstance(each, speedups.SpeedUp):
            monkeypatch.setattr(each, "_failed_at", set())
