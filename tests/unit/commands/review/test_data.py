import pytest

from kernel_lock.commands.review.as_json import details_json
from kernel_lock.commands.review.details import detail_changes
from kernel_lock.commands.review.outline import stat_row
from tests.unit.commands.review.support import shown
from tests.unit.make import B, lock
from tests.unit.make_data import CONFIGS, ELSEWHERE, SIZES, corpus, metric, notes


def test_a_new_data_set_shows_only_what_is_carried_or_streamed():
    pin = notes(SIZES | {"de/train-0.parquet": 10**10, "tools/clean.py": 1})
    assert shown(None, pin) == [
        "Added data set org/notes@main aaaaaaa "
        "(carries config en: 2 files, 1.2 kB; streams config fr: 1 file, 5.0 MB)",
        "default config en",
        "split en/train (added, 1 file, 1.0 kB) carried",
        "split en/test (added, 1 file, 200 B) carried",
        "split fr/train (added, 1 file, 5.0 MB) streamed",
        "added README.md",
    ]


def test_data_is_shown_by_split_and_the_rest_by_folder():
    configs = {"de": "de", **CONFIGS}
    old = notes(SIZES | {"de/dev.csv": 1, "raw/a.bin": 1, "raw/b.bin": 2}, configs=configs)
    sizes = SIZES | {"en/train-1.parquet": 500, "de/test.csv": 7, "raw/a.bin": 5}
    new = notes(sizes, configs=configs, commit=B)
    assert shown(old, new)[1:] == [
        "split en/train (changed, 1 file, 1.0 kB -> 2 files, 1.5 kB) carried",
        "split de/test (added, 1 file, 7 B) unused",
        "split de/validation (removed, 1 file, 1 B) unused",
        "data raw/*.bin (1 changed, 1 removed, 3 B -> 5 B)",
    ]
    assert "data en/train-1.parquet (added, 500 B)" in shown(old, new, full=True)
    (details,) = detail_changes(lock(old), lock(new))
    assert stat_row(details)["Splits"] == "1 added, 1 changed, 1 removed"
    assert details_json([details])["datasets"][0]["splits"][0] == {
        "config": "en",
        "split": "train",
        "status": "changed",
        "old": {"files": 1, "size": 1000, "use": "carried"},
        "new": {"files": 2, "size": 1500, "use": "carried"},
    }


def test_a_card_that_gives_a_split_other_files_changes_it():
    swapped = CONFIGS | {"en": {"train": ("en/test-*",), "test": ("en/train-*",)}}
    lines = shown(notes(), notes(configs=swapped, commit=B))
    assert lines[1] == "split en/train (changed, 1 file, 1.0 kB -> 1 file, 200 B) carried"


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        (notes(license="mit"), notes(license="other", commit=B), "! licence mit -> other"),
        (notes(), notes(default_config="fr", commit=B), "! default config en -> fr"),
        (notes(), notes(SIZES | {"a.pkl": 1}, commit=B), "! new pickle a.pkl"),
        (metric(external_imports=()), metric(commit=B), f"! external code none -> {ELSEWHERE}"),
    ],
)
def test_what_is_notable(old, new, line):
    assert [each for each in shown(old, new) if each.startswith("!")] == [line]


def test_a_file_that_one_side_does_not_list_is_neither_added_nor_removed():
    assert shown(corpus("en"), corpus("en fr")) == [
        "Updated data set org/corpus@main aaaaaaa (now carries configs en, fr: 3 files, 5.0 MB)"
    ]
    assert shown(corpus("en fr"), corpus("en", commit=B))[1:] == []
    assert shown(corpus("en"), corpus("en fr", SIZES | {"en/test-1.parquet": 9}, commit=B))[1:] == [
        "split en/test (changed, 1 file, 200 B -> 2 files, 209 B) carried",
        "split fr/train (not-compared, 1 file, 5.0 MB) carried",
    ]
    (details,) = detail_changes(lock(corpus("en")), lock(corpus("fr", commit=B)))
    assert details.files == []
