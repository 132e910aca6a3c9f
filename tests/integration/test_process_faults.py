"""Processes that die, freeze or race, and file systems that lack something."""

import os
import random
import shutil
import signal

import pytest

from dev.localhub import faults
from tests.support import GELU, RELU, loading, publish, wait_until

pytestmark = pytest.mark.full

LARGE = random.Random(0).randbytes(2_000_000)

# Ends the process just before its Nth change to a file of the project or the cache.
KILL_AT_STEP = """
    import os, sys

    def count(event, arguments, left=[int(os.environ.get("STEP", 0))]):
        changes = event[3:] in ("rename", "symlink", "link", "mkdir", "remove", "utime")
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (changes or writes) and os.environ["HOME"] in str(arguments):
            left[0] -= 1
            if left[0] == 0:
                os.kill(os.getpid(), int(os.environ["SIGNAL"]))

    sys.addaudithook(count)
"""
NO_FLOCK = """
    import errno, fcntl

    def flock(*_):
        raise OSError(errno.{}, "no locks here")

    fcntl.flock = flock
"""


@pytest.fixture
def locked(box, hub):
    publish(hub, files={"large.bin": LARGE})
    box.cli("add", RELU)
    hub.take_counts()
    return box


@pytest.fixture
def stall(hub):
    """Holds the first download of the large file half-way."""
    effect = faults.Stall(after=len(LARGE) // 2)
    hub.fault(effect, "cdn", times=1)
    yield effect
    effect.released.set()


def assert_tidy_and_whole(box):
    assert box.json("verify", status=0)["findings"][0]["code"] == "intact"
    assert (box.build() / "large.bin").read_bytes() == LARGE


def at_every_step(box, how, *arguments):
    """Yields after each run that was ended one step later than the run before."""
    box.prelude(KILL_AT_STEP)
    for step in range(1, 200):
        run = box.cli(*arguments, status=None, STEP=step, SIGNAL=int(how))
        if run.returncode == 0:
            assert step > 5
            return
        assert run.returncode == (-how if how == signal.SIGKILL else 128 + how), run.err
        yield
    pytest.fail("the command never finishes")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_sync_can_be_ended_at_every_step(locked, how):
    for _ in at_every_step(locked, how, "sync"):
        locked.cli("sync")
        assert_tidy_and_whole(locked)
        shutil.rmtree(locked.cache)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_change_of_the_lock_can_be_ended_at_every_step(locked, hub, how):
    publish(hub, GELU)
    before = locked.files()
    locked.cli("add", GELU)
    after = locked.files()

    def restore():
        for path, content in before.items():
            path.write_bytes(content)

    restore()
    for _ in at_every_step(locked, how, "add", GELU):
        now = locked.files()
        assert all(now[path] in (before[path], after[path]) for path in before)
        assert how == signal.SIGKILL or now in (before, after)
        locked.cli("add", GELU)
        assert locked.files() == after
        restore()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_update_can_be_ended_while_it_waits_for_the_hub(locked, hub, how):
    before, moved, stall = locked.files(), publish(hub, mark="moved"), faults.Stall()
    hub.fault(stall, "api", "/tree/", times=1)
    updating = locked.spawn("update")
    assert stall.reached.wait(60)
    updating.send_signal(how)
    assert "Traceback" not in updating.finish(None).err and locked.files() == before
    locked.cli("update")
    assert locked.commits() == {RELU: moved}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_waiter_takes_over_from_a_load_that_was_ended(locked, stall, how):
    first = locked.start_job(loading())
    assert stall.reached.wait(60)
    second = locked.spawn("sync")
    first.send_signal(how)
    assert first.finish(None).returncode != 0
    second.finish()
    assert_tidy_and_whole(locked)
    assert not list(locked.cache.glob("*/.kernel-lock/staging/*"))


def test_waiters_take_over_from_a_frozen_process_and_it_can_still_finish(locked, hub, stall):
    locked.limits(STALL_SECONDS=2)
    frozen = locked.spawn("sync")
    assert stall.reached.wait(60)
    frozen.send_signal(signal.SIGSTOP)
    try:
        waiters = [locked.spawn("sync") for _ in range(3)]
        assert any("has stalled" in waiter.err for waiter in [each.finish() for each in waiters])
        assert hub.take_counts()["cdn"] == 2
    finally:
        frozen.send_signal(signal.SIGCONT)
        stall.released.set()
    frozen.finish()
    assert_tidy_and_whole(locked)


def test_an_announced_wait_for_quota_counts_as_progress(locked, hub):
    locked.limits(STALL_SECONDS=3)
    fault = hub.fault(faults.status(429, RateLimit='"resolvers";r=0;t=6'), "cdn", times=1)
    first = locked.spawn("sync")
    wait_until(lambda: fault.hits)
    assert "has stalled" not in locked.cli("sync").err
    first.finish()
    assert hub.take_counts()["cdn"] == 2


def test_adds_at_the_same_time_all_land(box, hub):
    specs = [f"kernels-community/kernel-{number}@v1" for number in range(4)]
    commits = {spec: publish(hub, spec) for spec in specs}
    hub.latency = 0.05
    for adding in [box.spawn("add", spec) for spec in specs]:
        adding.finish()
    assert box.commits() == commits
    assert box.cli("lock").err == "Nothing to change\n"


def test_an_edit_during_an_add_is_kept(locked, hub):
    publish(hub, GELU)
    stall = faults.Stall()
    hub.fault(stall, "api", "/tree/", times=1)
    adding = locked.spawn("add", GELU)
    assert stall.reached.wait(60)
    locked.pyproject.write_text(f"# edited meanwhile\n{locked.pyproject.read_text()}")
    stall.released.set()
    adding.finish()
    text = locked.pyproject.read_text()
    assert text.startswith("# edited meanwhile") and GELU in text


def test_a_full_disk_during_sync(locked):
    locked.prelude(
        """
        import errno, os, sys

        def fill(event, arguments, left=[3]):
            if "FULL" in os.environ and event == "open" and "/staging/" in str(arguments[0]):
                left[0] -= 1
                if left[0] <= 0:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        sys.addaudithook(fill)
        """
    )
    assert "No space left on device\nhint: free some space" in locked.refused("sync", FULL=1)
    locked.cli("sync")
    assert_tidy_and_whole(locked)


def test_a_write_that_fails_half_way_loses_nothing(locked, hub):
    publish(hub, GELU)
    before = locked.files()
    locked.prelude(
        """
        import os, resource
        if size := int(os.environ.get("LARGEST", 0)):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        """
    )
    assert "File too large" in locked.refused("add", GELU, LARGEST=800)
    assert locked.files() == before
    assert "File too large" in locked.refused("sync", LARGEST=100_000)
    locked.cli("sync")
    assert_tidy_and_whole(locked)


@pytest.mark.parametrize(
    "flock",
    [
        NO_FLOCK.format("ENOSYS"),
        NO_FLOCK.format("ENOLCK"),
        "import fcntl; fcntl.flock = lambda *_: None",
    ],
    ids=["unsupported", "refused", "ignored"],
)
def test_a_file_system_without_flock(locked, hub, flock):
    locked.prelude(flock)
    hub.latency = 0.5
    for syncing in [locked.spawn("sync") for _ in range(4)]:
        syncing.finish()
    assert_tidy_and_whole(locked)
    assert "lambda" in flock or hub.take_counts()["cdn"] == 1


@pytest.mark.parametrize("reason", ["ENOSYS", "ENOLCK"])
def test_a_soft_lock_that_a_killed_machine_left_delays_one_run_at_most(locked, stall, reason):
    locked.prelude(NO_FLOCK.format(reason))
    locked.prelude("import os, socket; socket.gethostname = lambda: str(os.getpid())")
    locked.limits(STALL_SECONDS=1)
    first = locked.spawn("sync")
    assert stall.reached.wait(60)
    first.kill()
    first.finish(None)
    locked.cli("sync")
    shutil.rmtree(locked.build())
    assert "has stalled" not in locked.cli("sync").err
    assert_tidy_and_whole(locked)


def test_those_who_wait_share_a_lasting_failure(locked, hub):
    fault = hub.fault(faults.flipped_byte(), "cdn")
    stall = faults.Stall()
    hub.fault(stall, "git", times=1)
    first = locked.spawn("sync")
    assert stall.reached.wait(60)
    second = locked.spawn("sync")
    assert "waiting for another process" in second.stderr.readline()
    stall.released.set()
    assert all("does not match the lock" in each.finish(2).err for each in (first, second))
    assert fault.hits == 3


def test_a_file_system_without_symlinks(locked):
    locked.prelude(
        """
        import errno, os

        def symlink(*_):
            raise OSError(errno.EPERM, "no links here")

        os.symlink = symlink
        """
    )
    assert locked.load() == "first"
    assert not any(path.is_symlink() for path in locked.cache.rglob("*"))
    assert_tidy_and_whole(locked)


def test_a_stock_process_on_the_same_cache(locked, hub, stall):
    stock = locked.start_job(loading(), KERNEL_LOCK="")
    assert stall.reached.wait(60)
    assert locked.load() == "first"
    stall.released.set()
    assert stock.finish().out == "first\n"
    hub.take_counts()
    assert locked.load(HF_HUB_OFFLINE=1) == "first"
    assert_tidy_and_whole(locked)


def test_a_shared_cache_keeps_its_umask_and_group(locked):
    locked.prelude("import os; os.umask(0o002)")
    locked.cache.mkdir()
    locked.cache.chmod(0o2775)
    locked.cli("sync")
    for path in locked.cache.rglob("*"):
        assert os.stat(path).st_mode & 0o7777 == (0o2775 if path.is_dir() else 0o664), path
