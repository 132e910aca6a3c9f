"""Changing the declarations, and keeping the rest of `pyproject.toml` as written."""

import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.spec import Kind, Spec, parse_revision
from kernel_lock.lock.table import Document, Table
from kernel_lock.project.data_entries import Dataset
from kernel_lock.project.declarations import Declarations
from kernel_lock.project.entries import Model, Package
from kernel_lock.project.pyproject import TABLE

_ITEMS_ON_ONE_LINE = 3
_REMOVED = "removed by kernel-lock"
_REMOVED_TABLE = re.compile(rf'(?m)^[ \t]*\[\[.*\n((?:[ \t]*(?:#.*)?\r?\n)*).*= *"{_REMOVED}".*\n?')

Entries = Mapping[Any, object]
"""The TOML value of each entry of a list, by what identifies the entry."""


def edit_declarations(text: str, before: Declarations, after: Declarations) -> str:
    """Return `text`, which declares `before`, with the fewest edits to declare `after`."""
    document = _with_our_table(text)
    table = document["tool"][TABLE]
    if not table and not (after.models or after.packages or after.file_choices):
        table["kernels"] = tomlkit.array()
    old, new = _lists(before), _lists(after)
    for key, identify in _IDENTITIES.items():
        if old[key] != new[key]:
            _edit_list(table.setdefault(key, tomlkit.array()), old[key], new[key], identify)
            is_bare = "#" not in table[key].as_string() + table[key].trivia.comment
            if not new[key] and key != "kernels" and is_bare and not table[key]:
                del table[key]
    for key in list(table.get("overrides", {})):
        if Spec.parse(key) not in {*after.overrides, *after.declined}:
            del table["overrides"][key]
    if after.lockfile != before.lockfile:
        table["lockfile"] = after.lockfile
    text = _REMOVED_TABLE.sub(r"\1", tomlkit.dumps(document))
    # A table that has no header of its own goes with its last entry.
    return text if f"[tool.{TABLE}]" in text.splitlines() else tomlkit.dumps(_with_our_table(text))


def _lists(declarations: Declarations) -> dict[str, Entries]:
    return {
        "kernels": {spec: entry.as_toml() for spec, entry in declarations.kernels.items()},
        "models": {model.identity: model.as_toml() for model in declarations.models},
        "datasets": {entry.identity: entry.as_toml() for entry in declarations.datasets},
        "metrics": {spec: spec.short for spec in declarations.metrics},
        "packages": {package: package.as_toml() for package in declarations.packages},
        "exclude": {spec: str(spec) for spec in sorted(declarations.exclude)},
        "deny": {spec: str(spec) for spec in sorted(declarations.policy.deny)},
    }


def _named_entry(value: Any) -> Table:
    return Table(Document("", "", ""), "", {"name": value} if isinstance(value, str) else value)


_IDENTITIES: dict[str, Callable[[Any], Hashable]] = {
    "kernels": lambda value: Spec.parse(value if isinstance(value, str) else value["spec"]),
    "models": lambda value: Model.read(_named_entry(value)).identity,
    "datasets": lambda value: Dataset.read(_named_entry(value)).identity,
    "metrics": lambda value: Spec.of(Kind.METRIC, value),
    "packages": Package.named,
    "exclude": Spec.parse,
    "deny": parse_revision,
}


def _edit_list(items: Any, old: Entries, new: Entries, identify: Callable[[Any], Hashable]) -> None:
    for index, value in reversed([*enumerate(items.unwrap())]):
        key = identify(value)
        if key not in new:
            _remove(items, index)
        elif new[key] != old[key] and isinstance(value, dict) and isinstance(new[key], dict):
            _edit_entry(items, index, old[key], new[key])
        elif new[key] != old[key]:
            items[index] = _item(new[key], items)
    for key, value in new.items():
        if key not in old:
            if not items and isinstance(items, tomlkit.items.Array):
                items.multiline("#" not in items.as_string())
            items.append(_item(value, items))


def _remove(items: Any, index: int) -> None:
    if not isinstance(items, tomlkit.items.AoT):
        del items[index]
        return
    # tomlkit gives a table every comment up to the next header, so the text is cut later.
    first, *others = items[index]
    for key in others:
        del items[index][key]
    items[index][first] = _REMOVED


def _edit_entry(items: Any, index: int, old: Any, new: Any) -> None:
    """Change one entry of a list, and keep the comments inside it."""
    entry = items[index]
    if isinstance(items, tomlkit.items.Array) and "#" not in entry.as_string():
        items[index] = _item(new, items)
        return
    for key in old.keys() - new.keys():
        entry.pop(key, None)
    for key, value in new.items():
        if value == old.get(key):
            continue
        if isinstance(value, list) and isinstance(entry.get(key), list):
            before, after = ({text: text for text in each} for each in (old.get(key, ()), value))
            _edit_list(entry[key], before, after, str)
        elif key in entry or isinstance(items, tomlkit.items.Array):
            entry[key] = tomlkit.value(_as_text(value))
        else:  # tomlkit would put it below the comments of the next table.
            last = entry.item(list(entry)[-1]).trivia
            last.trail = (last.trail or "\n") + f"{key} = {_as_text(value)}\n"


def _item(value: Any, items: Any) -> Any:
    if isinstance(items, tomlkit.items.AoT):
        raise KernelLockError(
            f"cannot edit a list that is written as `[[tool.{TABLE}.…]]` tables",
            "make the change in pyproject.toml, then run `kernel-lock lock`",
        )
    if isinstance(value, str):
        return value
    pairs = ", ".join(f"{key} = {_as_text(each)}" for key, each in value.items())
    return tomlkit.value(f"{{ {pairs} }}")


def _as_text(value: Any) -> str:
    if isinstance(value, list) and len(value) > _ITEMS_ON_ONE_LINE:
        return "".join(["[\n", *(f"        {_as_text(each)},\n" for each in value), "    ]"])
    return str(tomlkit.item(value).as_string())


def _with_our_table(text: str) -> Any:
    if TABLE in (document := tomlkit.parse(text)).get("tool", {}):
        return document
    # Appending text leaves every other table in its place, which tomlkit's own insertion doesn't.
    gap = "" if not text or text.endswith("\n\n") else "\n" if text.endswith("\n") else "\n\n"
    try:
        return tomlkit.parse(f"{text}{gap}[tool.{TABLE}]\n")
    except TOMLKitError:
        raise KernelLockError(
            f"cannot add a `[tool.{TABLE}]` table to pyproject.toml, as `tool` is written inline",
            f"add `{TABLE} = {{ kernels = [] }}` to it, then run this again",
        ) from None
