"""Reading the configs that a data set's card declares, as `datasets` reads them."""

import posixpath
from dataclasses import replace
from typing import Any

import yaml

from kernel_lock.errors import ForbiddenError
from kernel_lock.lock.pins import Config, DatasetPin
from kernel_lock.needs.places import Repository
from kernel_lock.project.data_entries import normal_glob
from kernel_lock.project.data_files import CARD, CARD_OVERRIDES, DEFAULT
from kernel_lock.remote.hub_api import Api


def with_configs(api: Api, pin: DatasetPin) -> DatasetPin:
    """Return the pin with its card's configs. The card comes from the cache, or else the Hub."""
    from huggingface_hub.repocard import REGEX_YAML_BLOCK  # It brings all of `hf_api`.

    place = Repository(pin.spec, api, pin)
    card, overrides = (place.read(path) or b"" for path in (CARD, CARD_OVERRIDES))
    try:
        header = REGEX_YAML_BLOCK.search(card.decode())
        facts = {**_parse(header[2] if header else ""), **_parse(overrides.decode())}
        declared = {str(each["config_name"]): each for each in facts.get("configs") or ()}
        configs = {name: _config(each) for name, each in declared.items()}
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ForbiddenError(
            f"the card of {pin.spec} at {pin.short_commit} has a header that `datasets` can't read",
            "name another commit, or tell its publisher",
        ) from None
    return replace(pin, configs=configs, default_config=_default(declared, facts))


def _parse(text: str) -> Any:
    return yaml.safe_load(text) or {}


def _config(declared: dict[str, Any]) -> Config:
    folder, files = str(declared.get("data_dir") or "").strip("/"), declared.get("data_files")
    if files is None:
        return "" if folder in ("", ".") else posixpath.normpath(folder)
    if isinstance(files, str) or not any(isinstance(each, dict) for each in files):
        files = [{"split": "train", "path": files}]
    return {
        str(each["split"]): tuple(
            normal_glob(posixpath.join(folder, path)) for path in _as_list(each["path"])
        )
        for each in files
    }


def _default(declared: dict[str, Any], facts: dict[str, Any]) -> str | None:
    for name, config in declared.items():
        if len(declared) == 1 or name == DEFAULT or config.get("default"):
            return name
    described = _as_list(facts.get("dataset_info"))
    if len(described) == 1 and isinstance(described[0], dict):
        name = str(described[0].get("config_name"))
        return name if name in declared else None
    return None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
