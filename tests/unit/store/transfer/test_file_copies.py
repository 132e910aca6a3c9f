import os

import pytest

from kernel_lock.lock.blob import Blob
from kernel_lock.store import plain_folder
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.cache.layout import Layout
from kernel_lock.store.file_copies import copy_in_kernel
from kernel_lock.store.plain_folder import PlainFolder
from kernel_lock.store.snapshots import kernel_snapshot
from kernel_lock.store.sources import OtherCache
from kernel_lock.util.progress import Progress
from tests.unit.remote.http.fake import FakeSource, pin_of

BUILDS = {"one": {"__init__.py": b"locked"}}


@pytest.fixture
def snapshot(cache_root):
    snapshot = kernel_snapshot(pin_of(BUILDS))
    Cache(FakeSource(BUILDS)).ensure(snapshot, [snapshot.sets["one"]])
    return snapshot


@pytest.fixture
def cached(snapshot):
    return Layout.of(snapshot).folder(snapshot.sets["one"]) / "__init__.py"


@pytest.fixture
def copy(snapshot, tmp_path):
    def copy(then=None):
        folder = PlainFolder(tmp_path / "out", tmp_path / "out" / ".own", Progress())
        cache = Cache(OtherCache(snapshot.cache_root, then))
        (place,) = folder.fetch(cache, snapshot, snapshot.sets["one"], {}).values()
        return place

    return copy


@pytest.mark.parametrize("is_same_disk", [True, False])
def test_a_verified_file_is_not_hashed_again_and_its_copy_is_its_own(
    copy, cached, monkeypatch, is_same_disk
):
    monkeypatch.setattr(Blob, "checked", None)
    if not is_same_disk:
        monkeypatch.delattr(os, "copy_file_range")
    place = copy()
    assert place.read_bytes() == b"locked"
    place.write_bytes(b"edited")
    assert cached.read_bytes() == b"locked"


def test_a_file_that_changed_since_it_was_verified_is_not_handed_out(copy, cached):
    before = cached.stat()
    cached.write_bytes(b"edited")
    os.utime(cached, ns=(before.st_atime_ns, before.st_mtime_ns - 1))
    assert copy(FakeSource(BUILDS)).read_bytes() == b"locked"


def test_nor_is_one_that_changes_while_it_is_copied(copy, cached, monkeypatch):
    def meddle(source, target):
        cached.write_bytes(b"edited")
        copy_in_kernel(Progress(), source, target)

    monkeypatch.setattr(plain_folder, "clone", meddle)
    assert copy(FakeSource(BUILDS)).read_bytes() == b"locked"


def test_the_next_writer_frees_the_room_of_a_copy_that_was_killed(tmp_path):
    folder = PlainFolder(tmp_path, tmp_path / ".own", Progress())
    (left := folder.temporary()).write_bytes(b"half a copy")
    with folder.claimed():
        assert not left.exists()
