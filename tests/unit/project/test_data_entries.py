"""Names of data sets and metrics, and their entries in pyproject.toml and in a lock."""

from dataclasses import replace
from pathlib import Path

import pytest

from kernel_lock.lock.reader import parse_lock
from kernel_lock.lock.spec import Kind, Spec, parse_name
from kernel_lock.lock.writer import render_lock
from kernel_lock.project.edit import edit_declarations
from kernel_lock.project.pyproject import parse_pyproject
from tests.unit import make, make_data

HUB = "https://huggingface.co"
TEXT = """\
[tool.kernel-lock]
datasets = [
    # For training.
    "org/a",  # all of it
    { name = "org/b", configs = [
        "en",  # the main one
    ] },
    { name = "org/b", streaming = true },  # too large
]
metrics = ["accuracy"]  # as in the paper
"""


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        (" squad ", "squad@main"),
        ("org/a@refs/convert/parquet", "org/a@refs/convert/parquet"),
        ("datasets/org/a", "org/a@main"),
        ("hf://datasets/org/a@v1", "org/a@v1"),
        (f"{HUB}/datasets/org/a/?library=true#use", "org/a@main"),
        (f"{HUB}/datasets/org/a.git", "org/a@main"),
        (f"{HUB}/datasets/org/a/tree/refs%2Fconvert%2Fparquet/en", "org/a@refs/convert/parquet"),
        (f"{HUB}/datasets/squad", "squad@main"),
        (f"{HUB}/datasets/squad/tree/v1", "squad@v1"),
    ],
)
def test_a_name_as_people_paste_it(text, spec):
    assert str(Spec.of(Kind.DATASET, text)) == spec


@pytest.mark.parametrize(
    ("kind", "text", "remedy"),
    [
        (Kind.DATASET, f"{HUB}/datasets/org/a/viewer/en/train", "name it as `org/a`, and choose"),
        (Kind.DATASET, "hf://datasets/org/a/en/train.csv", "name it as `org/a`, and choose"),
        (Kind.DATASET, "hf://buckets/org/a", "upload its files to a data set's repository"),
        (Kind.DATASET, f"{HUB}/spaces/org/a", "give it with `--metric`"),
        (Kind.METRIC, f"{HUB}/datasets/org/a", "give it with `--dataset`"),
        (Kind.DATASET, "", "write it as `org/name"),
    ],
)
def test_what_names_no_data_set_or_metric(kind, text, remedy):
    assert make.refusal(Spec.of, kind, text)[1].startswith(remedy)


def test_the_address_of_a_data_set_is_no_kernel():
    assert make.refusal(parse_name, f"{HUB}/datasets/org/a")[1] == "give it with `--dataset`"


def test_an_edit_keeps_the_comments_and_reads_back():
    before = parse_pyproject(TEXT, Path("pyproject.toml")).declarations
    after = before.with_metric(Spec.of(Kind.METRIC, "org/score@v1"))
    for entry, configs in zip(before.datasets, [("de",), ("en", "fr"), ("it",)], strict=True):
        after = after.with_dataset(replace(entry, configs=configs))
    text = edit_declarations(TEXT, before, after)
    assert parse_pyproject(text, Path("pyproject.toml")).declarations == after
    assert [line.partition("#")[2] for line in text.splitlines() if "#" in line] == [
        line.partition("#")[2] for line in TEXT.splitlines() if "#" in line
    ]
    assert edit_declarations(text, after, before) == TEXT


@pytest.mark.parametrize("lazy", [False, True])
def test_a_lock_reads_back(lazy):
    odd = {'a "b".c': {"x y": ("é/[ab]*", "\\")}, "none": {}, "top": "", **make_data.CONFIGS}
    pins = make_data.notes(configs=odd), make_data.corpus("fr"), make_data.metric()
    lock = replace(make.lock(make.pin("relu"), *pins), unlocked={Kind.DATASET: ("org/*",)})
    read = parse_lock(text := render_lock(lock), "kernels.lock", lazy=lazy)
    assert read == lock and render_lock(read) == text
    assert [*read.datasets[pins[0].spec].configs] == [*odd]  # `datasets` looks at the first.
