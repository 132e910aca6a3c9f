import pytest

from kernel_lock.resolve.dataset_cards import with_card
from tests.unit.make import refusal
from tests.unit.make_data import notes

CARD = """\
---
configs:
- config_name: en
  data_files: [{split: test, path: en/test-*}]
- {config_name: 2024, data_dir: old/, default: true}
- {config_name: flat, data_dir: a, data_files: [b.csv, ./c.csv]}
---
"""


@pytest.mark.parametrize("text", [CARD, f"\ufeff{CARD}", CARD.replace("\n", "\r\n"), f"\n{CARD}"])
def test_a_card_as_editors_save_it(text):
    pin = with_card(notes(), text.encode())
    assert pin.default_config == "2024"
    assert pin.configs == {
        "en": {"test": ("en/test-*",)},
        "2024": "old",
        "flat": {"train": ("a/b.csv", "a/c.csv")},
    }


def test_the_file_of_overrides_replaces_the_configs_of_the_card():
    pin = with_card(notes(), CARD.encode(), b"configs: [{config_name: only}]")
    assert (pin.configs, pin.default_config) == ({"only": ""}, "only")


@pytest.mark.parametrize(
    ("header", "why"),
    [
        ("a: 1\n\tb: 2", "it is not valid YAML at line 3"),
        ("- a", "its YAML is not a mapping"),
        ("configs: [en]", "`configs` is not a list of mappings"),
        ("configs: [{name: en}]", "a `config_name` is missing, or is not text"),
        ("configs: [{config_name: a, data_files: {a: b}}]", "a `path` is missing, or is not text"),
        (
            "configs: [{config_name: a, data_files: [&s {split: b, path: c}, *s]}]",
            "the config a has a split twice",
        ),
        (
            "configs: [{config_name: default}, {config_name: b, default: true}]",
            "it has several default configs: default, b",
        ),
    ],
)
def test_a_card_that_datasets_refuses(header, why):
    cause, _ = refusal(with_card, notes(), f"---\n{header}\n---\n".encode())
    assert cause == f"`datasets` can't read the card of org/notes@main at aaaaaaa: {why}"
