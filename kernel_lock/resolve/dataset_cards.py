"""Reading the configs that a data set's card declares, as `datasets` reads them."""

import posixpath
from dataclasses import replace
from datetime import date
from typing import Any

import yaml

from kernel_lock.errors import ForbiddenError
from kernel_lock.lock.pins import Config, DatasetPin
from kernel_lock.needs.places import Repository
from kernel_lock.project.data_entries import normal_glob
from kernel_lock.project.data_files import CARD, CARD_OVERRIDES, DEFAULT
from kernel_lock.remote.hub_api import Api
from kernel_lock.text import short_list


def with_configs(api: Api, pin: DatasetPin) -> DatasetPin:
    """Return the pin with its card's configs. The card comes from the cache, or else the Hub."""

    place = Repository(pin.spec, api, pin)
    return with_card(pin, place.read(CARD) or b"", place.read(CARD_OVERRIDES) or b"")


def with_card(pin: DatasetPin, card: bytes, overrides: bytes = b"") -> DatasetPin:
    """Return the pin with the configs of this card. The keys of `overrides` replace its own."""
    from huggingface_hub.repocard import REGEX_YAML_BLOCK  # Slow to import.

    try:
        header = REGEX_YAML_BLOCK.search(card.decode("utf-8-sig"))
        # With the opening `---`, an error gives the line in the file.
        facts = _parse(header[1] + header[2] if header else "") | _parse(overrides.decode())
        declared = _declared(facts.get("configs") or [])
        configs = {name: _config(each) for name, each in declared.items()}
        return replace(pin, configs=configs, default_config=_default(declared, facts))
    except (ValueError, RecursionError) as error:
        raise ForbiddenError(
            f"`datasets` can't read the card of {pin.spec} at {pin.short_commit}: {error}",
            "name another commit, or tell its publisher",
        ) from None


def _parse(text: str) -> dict[Any, Any]:
    try:
        facts = yaml.safe_load(text) or {}
    except (yaml.YAMLError, LookupError, AttributeError) as error:  # The last two for a bad tag.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"it is not valid YAML{where}") from None
    if not isinstance(facts, dict):
        raise ValueError("its YAML is not a mapping")
    return facts


def _declared(configs: Any) -> dict[str, dict[Any, Any]]:
    if not (isinstance(configs, list) and all(isinstance(each, dict) for each in configs)):
        raise ValueError("`configs` is not a list of mappings")
    return {_text(each.get("config_name"), "config_name"): each for each in configs}


def _config(declared: dict[Any, Any]) -> Config:
    folder = _text(declared.get("data_dir") or "", "data_dir").strip("/")
    if (files := declared.get("data_files")) is None:
        return "" if folder in ("", ".") else posixpath.normpath(folder)
    if not (isinstance(files, list) and all(isinstance(each, dict) for each in files)):
        files = [{"split": "train", "path": files}]
    splits = {
        _text(each.get("split"), "split"): tuple(
            normal_glob(posixpath.join(folder, _text(path, "path")))
            for path in _as_list(each.get("path"))
        )
        for each in files
    }
    if len(splits) < len(files):
        raise ValueError(f"the config {declared['config_name']} has a split twice")
    return splits


def _default(declared: dict[str, dict[Any, Any]], facts: dict[Any, Any]) -> str | None:
    defaults = [
        name
        for name, config in declared.items()
        if len(declared) == 1 or name == DEFAULT or config.get("default")
    ]
    if len(defaults) > 1:
        raise ValueError(f"it has several default configs: {short_list(defaults)}")
    described = _as_list(facts.get("dataset_info"))
    if not defaults and len(described) == 1 and isinstance(described[0], dict):
        defaults = [_text(described[0].get("config_name") or DEFAULT, "config_name")]
    return next((name for name in defaults if name in declared), None)


def _text(value: Any, key: str) -> str:
    """Return a name or a path. YAML reads one such as `2024` as a number."""
    if not isinstance(value, str | int | float | date):
        raise ValueError(f"a `{key}` is missing, or is not text")
    return str(value).encode().decode()  # This refuses lone surrogates, which no lock can hold.


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
