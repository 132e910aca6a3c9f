"""Changing the declarations while keeping the rest of `pyproject.toml` as people wrote it."""

from collections.abc import Collection, Iterable
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.declarations import TABLE
from kernel_lock.lock.spec import Spec


def edit_declarations(
    text: str,
    *,
    add: Iterable[Spec] = (),
    remove: Collection[Spec] = (),
    lockfile: str | None = None,
) -> str:
    """The new text of a `pyproject.toml` that is known to be valid."""
    document: Any = tomlkit.parse(text)
    if TABLE not in document.get("tool", {}):
        document = _with_our_table(text)
    table = document["tool"][TABLE]
    if "kernels" not in table:
        table["kernels"] = tomlkit.array()
    kernels = table["kernels"]

    for index in reversed(range(len(kernels))):
        if Spec.parse(kernels[index]) in remove:
            del kernels[index]
    for key in list(table.get("overrides", {})):
        if Spec.parse(key) in remove:
            del table["overrides"][key]

    for spec in add:
        present = [Spec.parse(item) for item in kernels]
        if spec not in present:
            if not present:
                kernels.multiline("#" not in kernels.as_string())
            kernels.append(str(spec))
    if lockfile and "lockfile" not in table:
        table["lockfile"] = lockfile
    return tomlkit.dumps(document)


def _with_our_table(text: str) -> Any:
    # Appending text leaves every other table in its place, which tomlkit's own insertion doesn't.
    gap = "" if not text or text.endswith("\n\n") else "\n" if text.endswith("\n") else "\n\n"
    try:
        return tomlkit.parse(f"{text}{gap}[tool.{TABLE}]\n")
    except TOMLKitError:
        raise KernelLockError(
            f"cannot add a `[tool.{TABLE}]` table to pyproject.toml, as `tool` is written inline",
            f"add `{TABLE} = {{ kernels = [] }}` to it, then run this again",
        ) from None
