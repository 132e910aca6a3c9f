"""Our choice of a data set's files, against that of `datasets` on the same names."""

import pytest

from kernel_lock.lock.blob import Blob
from kernel_lock.lock.pins import DatasetPin
from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.project.data_files import lists_all, splits_of

LAYOUTS = [
    "data/train-00000-of-00002-ab.csv data/train-00001-of-00002.csv data/x_y-00000-of-00001.csv a",
    "train/a.csv my_test/deep/b.csv val2/c.csv train.csv contest/d.csv",
    "train.csv my-dev_1.csv sub/testing.csv pretrain.csv test evaluation0.csv",
    "a.csv b/c.csv README.md config.json .hidden/train.csv __MACOSX/test.csv .train.csv",
    "train/a.csv runs/x.eval",
    "task/task.toml task/instruction.md task/train.csv",
]


def pin(paths="", **fields):
    files = dict.fromkeys(paths.split(), Blob.of(b"", "sha256"))
    return DatasetPin(spec=Spec.of(Kind.DATASET, "a/b"), commit="a" * 40, files=files, **fields)


@pytest.mark.full
@pytest.mark.parametrize("paths", LAYOUTS)
def test_with_no_card_the_splits_are_those_that_datasets_finds(paths, tmp_path_factory):
    from datasets.data_files import DataFilesDict, get_data_patterns

    folder = tmp_path_factory.mktemp("layout")
    for path in paths.split():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    found = DataFilesDict.from_patterns(get_data_patterns(str(folder)), str(folder))
    expected = {
        str(split): sorted({path.removeprefix(f"{folder}/") for path in files})
        for split, files in found.items()
    }
    assert splits_of(pin(paths), "") == expected
    nested = splits_of(pin(" ".join(f"in/{path}" for path in paths.split())), "in")
    assert nested == {split: [f"in/{path}" for path in files] for split, files in expected.items()}


@pytest.mark.parametrize(
    ("pattern", "is_listed"),
    [
        ("en/train-*", True),
        ("en/train-0[0-4]*.json", True),
        ("en/train-7.json", True),
        ("deep/a/**/*.csv", True),
        ("en/*", False),
        ("en/train-*/more", False),
        ("en/train-**", False),
        ("deeper/*", False),
        ("flat/**", False),
        ("**", False),
    ],
)
def test_a_glob_counts_as_listed_only_inside_a_listed_one(pattern, is_listed):
    assert lists_all(pin(listed=("en/train-*", "deep/**", "flat/*")), pattern) is is_listed
