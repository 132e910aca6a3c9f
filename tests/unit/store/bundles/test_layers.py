import hashlib
import io
import tarfile
from dataclasses import replace

import pytest

from kernel_lock.lock.blob import Blob
from kernel_lock.store.bundles.format import Tar, cached_files
from kernel_lock.store.bundles.image import plan_layers
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.snapshots import files_snapshot, kernel_snapshot
from tests.unit import make
from tests.unit.remote.http.fake import FakeSource, pin_of
from tests.unit.store.cache.support import ensure


def builds_of(number, version=0):
    shared = {"shared.h": b"header %d" % number}
    return {
        name: {"__init__.py": f"{number} {name} {version}".encode(), **shared} for name in "abc"
    }


def files_of(number, version=0):
    pin = pin_of(builds_of(number, version), f"org/op{number}@v1")
    snapshot = kernel_snapshot(pin)
    return cached_files(snapshot, list(snapshot.sets.values()))


def plan(kernels):
    return {tuple(Tar(layer).offsets) for layer in plan_layers(kernels)}


def test_a_layer_is_a_tar_file_whose_bytes_are_fixed():
    pin = pin_of(builds_of(0), "org/op0@v1")
    ensure(Cache(FakeSource(builds_of(0))), pin, list(pin.builds.values()))
    layer = Tar(files_of(0))
    content = b"".join(layer)
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        folder, *entries = archive.getmembers()
        assert archive.extractfile(entries[0]).read() == b"header 0"
    assert folder.isdir() and (folder.name, folder.mode) == ("v1", 0o755)
    assert {entry.name: entry.offset_data for entry in entries} == layer.offsets
    assert {(entry.mode, entry.uid, entry.mtime) for entry in entries} == {(0o644, 0, 0)}
    assert len(content) == layer.size
    # Other bytes would have every user push and pull every layer again.
    assert hashlib.sha256(content).hexdigest()[:16] == "fa61a0af9a17b5e5"


def test_few_files_get_a_layer_each_and_none_comes_twice():
    assert [len(layer) for layer in plan_layers([files_of(0), files_of(0)])] == [1] * 4


@pytest.mark.parametrize("kernels", [26, 50, 51, 100, 300])
def test_any_number_of_kernels_fits_and_an_update_changes_little(kernels):
    files = [files_of(number) for number in range(kernels)]
    before = plan(files)
    assert len(before) <= 100
    paths = sorted(path for layer in before for path in layer)
    assert paths == sorted(file.path for each in files for file in each)

    changed = plan([files_of(0, version=1), *files[1:]]) - before
    assert len(changed) == 1
    if kernels <= 50:
        assert set(*changed) == {file.path for file in files_of(0, version=1)[1:]}


def model_files(shards, size):
    weights = {f"{n}.safetensors": Blob("sha256", f"{n:064x}", size) for n in range(shards)}
    pin = make.model(files="config.json tokenizer.json modeling.py")
    snapshot = files_snapshot(replace(pin, files={**pin.files, **weights}))
    return cached_files(snapshot, list(snapshot.sets.values()))


def test_a_model_has_a_layer_for_each_shard_and_one_for_its_small_files():
    assert sorted(map(len, plan_layers([model_files(4, 5_000_000_000)]))) == [1, 1, 1, 1, 3]


@pytest.mark.parametrize(
    ("shard", "largest"), [(4_375_000_000, 10_000_000_000), (500_000_000, 1_250_000_000)]
)
def test_160_shards_and_some_kernels_fit_in_100_layers_that_ghcr_takes(shard, largest):
    files = [model_files(160, shard), *map(files_of, range(10))]
    layers = plan_layers(files)
    assert len(layers) <= 100 and max(Tar(layer).size for layer in layers) <= largest
    assert sorted(f.path for each in layers for f in each) == sorted(
        f.path for each in files for f in each
    )


def test_a_model_too_large_for_both_limits_keeps_that_on_size():
    layers = plan_layers([model_files(300, 4_400_000_000)])
    assert len(layers) == 150 and max(Tar(layer).size for layer in layers) <= 10_000_000_000
