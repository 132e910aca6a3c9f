"""Writing a `Lock` as text. Equal locks give equal text, on any machine."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import tomli_w

from kernel_lock.lock.askers import EVERYWHERE, Asker, Need
from kernel_lock.lock.checksum import checksum, files_checksum
from kernel_lock.lock.pins import (
    Build,
    Config,
    DatasetPin,
    FileChoice,
    FilesPin,
    KernelPin,
    Lock,
    MetricPin,
)
from kernel_lock.lock.tuning import tuning_lines

_HEADER = "# Written by kernel-lock. Commit this file, and change it with `kernel-lock update`."


def render_lock(lock: Lock) -> str:
    lines = [_HEADER]
    lines += _pairs({"lock-version": lock.version, "declined": [*map(str, sorted(lock.declined))]})
    for key in ("absent", "excluded", "skipped"):
        lines += _long_list(key, map(str, sorted(getattr(lock, key))))
    for kind, globs in sorted(lock.unlocked.items()):
        lines += _long_list(f"unlocked-{kind.value}s", globs)
    denied = sorted(lock.denied.items())
    lines += _long_list("denied", (f"{spec} {contents}".strip() for spec, contents in denied))
    for asker in lock.askers:
        lines += _asker_lines(asker)
    for spec in sorted(lock.file_pins, key=lambda spec: (spec.kind, spec)):
        lines += _file_pin_lines(lock.file_pins[spec])
    for spec in sorted(lock.kernels):
        lines += _pin_lines(lock.kernels[spec], str(lock.kernels[spec].spec))
    for spec in sorted(lock.set_aside):
        lines += _set_aside_lines(lock.set_aside[spec])
    # TOML cut at the end of a line is still valid. This shows that the file is whole.
    return "\n".join([*lines, "", "[end]", ""])


def need_keys(need: Need) -> dict[str, object]:
    """Return the keys `when` and `optional`, where they differ from their defaults."""
    keys = {"when": need.when != EVERYWHERE and str(need.when), "optional": need.optional}
    return {key: value for key, value in keys.items() if value}


def _asker_lines(asker: Asker) -> Iterator[str]:
    yield "\n[[asker]]"
    yield from _pairs({asker.kind: asker.name, "estimated": asker.estimated or None})
    if asker.options:
        yield f"options = {_inline_table(dict(asker.options))}"
    yield from _long_list("configs", asker.configs)
    yield "[asker.kernels]"
    for spec, need in sorted(asker.needs.items()):
        yield f"{_value(str(spec))} = {_inline_table(need_keys(need))}"


def _file_pin_lines(pin: FilesPin) -> Iterator[str]:
    kind, lists = pin.spec.kind.value, _lists_of(pin)
    head = {
        "spec": str(pin.spec),
        "commit": pin.commit,
        "source": pin.other_repo,
        "access": pin.access,
        "required-by": [*map(str, pin.required_by)],
        "license": pin.license,
        "pipeline-tag": pin.pipeline_tag,
        "library-name": pin.library_name,
        "tags": [*pin.tags],
        "default-config": pin.default_config if isinstance(pin, DatasetPin) else None,
        "shadowed": (isinstance(pin, MetricPin) and pin.is_shadowed) or None,
    }
    tables = {
        key: {path: str(blob) for path, blob in sorted(files.items())}
        for key, files in (("files", pin.files), ("other-files", pin.other_files))
    }
    head["checksum"] = files_checksum({**head, **lists, **tables})
    yield f"\n[[{kind}]]"
    yield from _head_lines(head, f"{kind} {pin.spec}")
    for key, values in lists.items():
        yield from _long_list(key, values)
    for key, paths in tables.items():
        if paths:
            yield f"\n[{kind}.{key}]"
            yield from _path_lines(paths)
    if pin.indexes:
        yield "\n[model.indexes]"
        for path, named in sorted(pin.indexes.items()):
            yield from _long_list(_value(path), named) or [f"{_value(path)} = []"]
    if pin.depends is not None:
        yield "\n[model.depends]"
        for spec, choice in sorted(pin.depends.items()):
            yield f"{_value(str(spec))} = {_inline_table(_choice_keys(choice))}"


def _lists_of(pin: FilesPin) -> dict[str, Sequence[object]]:
    if isinstance(pin, MetricPin):
        return {"external-imports": pin.external_imports}
    if not isinstance(pin, DatasetPin):
        return {"excluded": sorted(pin.excluded)}
    return {
        "configs": [_config_keys(*each) for each in pin.configs.items()],
        "streamed": pin.streamed,
        "listed": pin.listed or (),
        "samples": pin.samples,
    }


def _config_keys(name: str, config: Config) -> dict[str, object]:
    return {"name": name, "folder" if isinstance(config, str) else "splits": config}


def _choice_keys(choice: FileChoice) -> dict[str, object]:
    keys: dict[str, object] = {
        "files": choice.files,
        "include": [*choice.include],
        "exclude": [*choice.exclude],
        "gguf-file": choice.gguf_file,
    }
    return keys if choice.subfolders == ("",) else {**keys, "subfolders": choice.subfolders}


def _set_aside_lines(pin: KernelPin) -> Iterator[str]:
    """Yield a kernel's tables under `set-aside`, a key that older readers ignore."""
    lines = _pin_lines(pin, f"set aside: {pin.spec}")
    return (re.sub(r"^(\n?\[\[?)(?=kernel)", r"\1set-aside.", line) for line in lines)


def _head_lines(head: Mapping[str, object], owner: str) -> Iterator[str]:
    # A merge can separate a commit from the spec above it, so its own line names the spec too.
    return (f"{line}  # {owner}" if line.startswith("commit") else line for line in _pairs(head))


def _path_lines(paths: Mapping[str, str]) -> Iterator[str]:
    return (f'{_value(path)} = "{blob}"' for path, blob in paths.items())


def _pin_lines(pin: KernelPin, owner: str) -> Iterator[str]:
    head = {
        "spec": str(pin.spec),
        "repo-type": pin.repo_type,
        "commit": pin.commit,
        "trusted-publisher": pin.trusted_publisher,
        "source": pin.other_repo,
        "access": pin.access,
        "override": pin.override and str(pin.override),
        "required-by": [*map(str, pin.required_by)],
    }
    variants = {name: _facts(pin.builds[name]) for name in sorted(pin.builds)}
    groups = [
        (names, {path: str(blob) for path, blob in files.items()})
        for names, files in pin.file_groups().items()
    ]
    tables = [{"variants": names, "paths": paths} for names, paths in groups]
    head["checksum"] = checksum({**head, "variants": variants, "files": tables})

    yield "\n[[kernel]]"
    yield from _head_lines(head, owner)
    for name, why in sorted(pin.left_out.items()):
        yield f"left-out.{_key(name)} = {_value(why.reason)}"
    yield "\n[kernel.variants]"
    for name, facts in variants.items():
        yield f"{_key(name)} = {_inline_table(facts)}"
    for names, paths in groups:
        yield "\n[[kernel.files]]"
        yield from _long_list("variants", names)
        yield "[kernel.files.paths]"
        yield from _path_lines(paths)
    yield from tuning_lines(pin.tuning, pin.commit)


def _facts(build: Build) -> dict[str, object]:
    return {
        "metadata": build.metadata and f"sha256:{build.metadata}",
        "id": build.id,
        "depends": [*map(str, build.depends)],
        "python-depends": [*build.python_depends],
        "kernels-minver": build.kernels_minver,
        "archs": [*build.archs],
        "layout": None if build.layout == "files" else build.layout,
        "signer": build.signer,
        "license": build.license,
        "source": build.code_url,
        "source-commit": build.code_commit,
        "source-dirty": build.code_is_dirty or None,
        "signer-rule": build.signer_rule,
    }


def _long_list(key: str, values: Iterable[object]) -> list[str]:
    lines = [f"    {_value(value)}," for value in values]
    return [f"{key} = [", *lines, "]"] if lines else []


def _inline_table(values: Mapping[str, object]) -> str:
    pairs = ", ".join(_pairs(values))
    return f"{{ {pairs} }}" if pairs else "{}"


def _pairs(values: Mapping[str, object]) -> list[str]:
    return [f"{key} = {_value(value)}" for key, value in values.items() if value not in (None, [])]


def _key(name: str) -> str:
    return tomli_w.dumps({name: 0}).removesuffix(" = 0\n")


def _value(value: object) -> str:
    if isinstance(value, dict):
        return _inline_table({_key(key): each for key, each in value.items()})
    if isinstance(value, list | tuple):  # tomli-w would give each item a line.
        return f"[{', '.join(map(_value, value))}]"
    return tomli_w.dumps({"key": value}).removeprefix("key = ").removesuffix("\n")
