from dataclasses import replace

from kernel_lock.lock.blob import Blob
from kernel_lock.lock.pins import DatasetPin
from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.project.data_coverage import carried_configs, streamed_files
from kernel_lock.project.data_entries import Dataset
from kernel_lock.project.data_files import with_data
from tests.unit.make import A

SPEC = Spec.of(Kind.DATASET, "org/bare")
PATHS = [".gitattributes", "notes.txt", "test.csv", "train.csv"]
PIN = DatasetPin(
    spec=SPEC, commit=A, files={}, other_files=dict.fromkeys(PATHS, Blob("sha256", "0" * 64, 1))
)


def test_only_data_that_is_not_carried_counts_as_streamed():
    streaming = Dataset.of(SPEC, streaming=True)
    assert streamed_files(with_data(PIN, [streaming])) == ["test.csv", "train.csv"]
    assert streamed_files(with_data(PIN, [streaming, Dataset.of(SPEC)])) == []


def test_a_config_is_not_whole_if_files_are_left_out_or_may_be_unlisted():
    assert carried_configs(with_data(PIN, [Dataset.of(SPEC)])) == {"default": True}
    for pin in (PIN, replace(PIN, listed=())):
        part = with_data(pin, [Dataset.of(SPEC, data_files=["train.csv"])])
        assert carried_configs(part) == {"default": False}
