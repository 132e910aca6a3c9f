"""Pins of data sets and metrics, for unit tests."""

from dataclasses import replace

from kernel_lock.lock.blob import Blob
from kernel_lock.lock.pins import DatasetPin, MetricPin
from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.project.data_entries import Dataset
from kernel_lock.project.data_files import with_data
from tests.unit.make import EMPTY, A

ELSEWHERE = "https://host.invalid/scoring.py"
SIZES = {"en/train-0.parquet": 1000, "en/test-0.parquet": 200, "fr/train-0.parquet": 5 * 10**6}
CONFIGS = {
    "en": {"train": ("en/train-*",), "test": ("en/test-*",)},
    "fr": {"train": ("fr/train-*",)},
}


def _pin(name, sizes, **facts):
    blobs = {
        path: Blob.of(f"{path} {size}".encode(), "sha256")._replace(size=size)
        for path, size in sizes.items()
    }
    facts = {"commit": A, "configs": CONFIGS, "default_config": "en", "files": {}, **facts}
    listing = {"README.md": EMPTY, **blobs}
    return DatasetPin(spec=Spec.of(Kind.DATASET, name), other_files=listing, **facts)


def notes(sizes=SIZES, **facts):
    """A wholly listed data set, which carries its config `en` and streams `fr`."""
    pin = _pin("org/notes", sizes, **facts)
    return with_data(pin, [Dataset(pin.spec, ("en",)), Dataset(pin.spec, ("fr",), streaming=True)])


def corpus(configs, sizes=SIZES, **facts):
    """A huge data set, which carries and lists only these configs."""
    pin = _pin("org/corpus", sizes, listed=("**",), **facts)
    return with_data(pin, [Dataset(pin.spec, tuple(configs.split()))])


def metric(**facts):
    pin = MetricPin(spec=Spec.of(Kind.METRIC, "org/score"), commit=A, files={"score.py": EMPTY})
    return replace(pin, **{"external_imports": (ELSEWHERE,), **facts})
