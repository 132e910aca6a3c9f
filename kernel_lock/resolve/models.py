"""The kernels that one model needs, from its `config.json` alone."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernel_lock.errors import KernelLockError
from kernel_lock.files import read_text
from kernel_lock.hub.api import Api
from kernel_lock.hub.client import HubClient
from kernel_lock.hub.patience import Patience
from kernel_lock.hub.repo import Repo
from kernel_lock.lock.spec import Spec, parse_name
from kernel_lock.resolve.libraries import Library, Wishes
from kernel_lock.text import command

_CONFIG = "config.json"
# Other quantization methods are handled by the files that bear their name.
_FP8_MODULES = ("finegrained_fp8", "deepgemm")


def read_config(model: str) -> dict[str, Any]:
    """`model` is a folder, a configuration file, or `org/name[@revision]` on the Hub."""
    path = Path(model).expanduser()
    if os.path.exists(path) or model.startswith((".", "/", "~")) or model.endswith(".json"):
        text = read_text(path / _CONFIG if path.is_dir() else path)
    elif "/" not in model:
        raise KernelLockError(
            f"`{model}` is neither a path here nor a model's id",
            "name its folder, or its id with the publisher, as in `Qwen/Qwen3-0.6B-FP8`",
        )
    else:
        repo, revision = parse_name(model)
        api = Api(HubClient(Patience.for_command()))
        content = api.document(Repo("model", repo), revision or "main", _CONFIG)
        if content is None:
            raise KernelLockError(f"{model} has no {_CONFIG}", "name a model of transformers")
        text = content.decode("utf-8-sig", errors="replace")
    try:
        config = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise KernelLockError(
            f"the {_CONFIG} of {model} is not JSON: {error}", "correct it"
        ) from None
    if not isinstance(config, dict) or not any("model_type" in each for each in _sections(config)):
        raise KernelLockError(
            f"the {_CONFIG} of {model} has no `model_type`", "name a model of transformers"
        )
    return config


def model_wishes(config: dict[str, Any], transformers: Library) -> Wishes:
    sections = list(_sections(config))
    prefixes = tuple(prefix for section in sections for prefix in _files_used(section))
    used = [use for use in transformers.uses if use.file.startswith(prefixes)]
    wishes = Wishes({use.spec for use in used if use.kind == "call"})
    for section in sections:
        if attention := _setting(section, "attn_implementation"):
            wishes.specs.update(_attention_specs(attention, transformers))
    for use in used:
        if use.spec not in wishes.specs:
            when = "`use_kernels=True`" if use.kind == "layer" else "flash attention"
            wishes.skipped[str(use.spec)] = (
                f"only used with {when}; for that, run `{command('add', use.spec)}`"
            )
    return wishes


def _sections(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The configuration and those nested in it, such as `text_config`."""
    sections = [config]
    for section in sections:
        yield section
        sections += [value for value in section.values() if isinstance(value, dict)]


def _setting(section: dict[str, Any], name: str) -> str | None:
    value = section.get(name) or section.get(f"_{name}")
    return value.strip() if isinstance(value, str) else None


def _files_used(section: dict[str, Any]) -> Iterator[str]:
    if model_type := _setting(section, "model_type"):
        yield f"models/{model_type.replace('-', '_')}/"
    if method := (_setting(section, "quant_method") or "").lower():
        for module in _FP8_MODULES if method in ("fp8", "mxfp8") else [method]:
            yield from (f"integrations/{module}", f"quantizers/quantizer_{module}")
    if experts := _setting(section, "experts_implementation"):
        yield f"integrations/{experts.partition('_')[0]}.py"


def _attention_specs(attention: str, transformers: Library) -> Iterator[Spec]:
    """`[prefix|]org/name[@revision][:function]`, or the fallback of `flash_attention_N`."""
    name = attention.rpartition("|")[2].partition(":")[0].strip()
    if "@" in name:
        yield Spec.parse(name)
    elif "/" in name:
        known = (use.spec for use in transformers.uses if use.kind == "attention")
        default = Spec.of_request(name, None, transformers.default_attention_version)
        yield next((spec for spec in known if spec.repo_key == name.lower()), default)
    else:
        yield from transformers.attention_fallbacks.get(name, ())
