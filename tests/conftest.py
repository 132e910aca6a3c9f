import signal
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, settings

from dev.localhub.hub import LocalHub
from kernel_lock.project.discovery import NoProjectError, find_project
from tests import environments, forks, newest
from tests.timings import Timings

pytest.register_assert_rewrite("tests.support")
from tests.support import RELU, Box, publish  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "newest: can fail only on a new release; runs with --newest")
    if config.getoption("newest"):
        if not environments.newest_facts()["releases"]:
            raise pytest.UsageError("--newest has its own environment: run `scripts/test --newest`")
        config.option.full = True
    if config.getoption("fresh"):
        forks.run = lambda *_: None
    if config.getoption("times"):
        config.pluginmanager.register(Timings())
    # A shell starts background jobs with Ctrl-C ignored, and our processes would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also the slow tests and older releases")
    parser.addoption("--live", action="store_true", help="also the tests that reach huggingface.co")
    parser.addoption("--newest", action="store_true", help="compare with the newest releases")
    parser.addoption("--fresh", action="store_true", help="start a new Python in place of a fork")
    parser.addoption("--times", action="store_true", help="show how long each file's tests took")


def pytest_collection_modifyitems(config, items):
    if config.getoption("newest"):
        items[:] = filter(newest.is_differential, items)
    for item in items:
        for name in ("full", "live", "newest"):
            if item.get_closest_marker(name) and not config.getoption(name):
                item.add_marker(pytest.mark.skip(reason=f"needs --{name}"))


@pytest.fixture(scope="session", autouse=True)
def outside_any_project(tmp_path_factory):
    """Refuse to run inside a project: commands would walk up to it, and change it."""
    with suppress(NoProjectError):
        folder = find_project(tmp_path_factory.getbasetemp()).folder
        pytest.fail(f"the tests' folder is inside the project at {folder}; set TMPDIR to another")


@pytest.fixture
def hub(tmp_path):
    with LocalHub(tmp_path / "hub") as running:
        yield running


@pytest.fixture
def box(tmp_path, hub):
    return Box(tmp_path / "box", hub.url)


@pytest.fixture
def locked(box, hub):
    """Return a project that has locked relu, whose branch has since moved. The cache is empty."""
    publish(hub)
    box.cli("add", RELU)
    publish(hub, mark="moved")
    hub.take_counts()
    return box


@pytest.fixture
def synced(locked, hub):
    locked.cli("sync")
    hub.take_counts()
    return locked


@pytest.fixture(
    params=[
        pytest.param(release, marks=[] if release == environments.NEWEST else pytest.mark.full)
        for release in environments.RELEASES
    ]
)
def release(request):
    """Run the test for each release of `kernels`, named as `0.N`."""
    return request.param


@pytest.fixture(scope="session")
def python_without_torch(tmp_path_factory):
    """Return a Python without torch. All tests share it, so none may change it."""
    python = environments.without(
        tmp_path_factory.mktemp("no-torch"), "torch", "transformers", "diffusers"
    )
    forks.pythons.add(python)
    return python
