"""Which of the files that the lock doesn't name would be imported in place of locked code.

The others are no damage: a kernel may compile into its own folder, and macOS leaves `._` files.
"""

import re
from collections.abc import Collection
from functools import cached_property

_MODULE_FILE = re.compile(r"((?:.*/)?[^./]+)(?:\.pyc?|(?:\.[^./]+)?\.so)")


class LockedNames:
    """Paths are relative to a build's folder."""

    def __init__(self, paths: Collection[str]) -> None:
        self._paths = paths

    @cached_property
    def folders(self) -> set[str]:
        return _folders_above(self._paths)

    @cached_property
    def _importable(self) -> set[str]:
        """Modules without their suffix, and the folders above them, which import as packages."""
        modules = {found[1] for found in map(_MODULE_FILE.fullmatch, self._paths) if found}
        return modules | _folders_above(modules)

    def matter_in(self, folder: str) -> bool:
        """Whether a folder could hold locked files, or files that shadow them."""
        return folder in self.folders or folder in self._importable

    def are_shadowed_by(self, path: str) -> bool:
        if not (found := _MODULE_FILE.fullmatch(path)):
            return False
        package, _, name = found[1].rpartition("/")
        if name == "__init__":
            return not package or package in self._importable
        return found[1] in self._importable


def _folders_above(paths: Collection[str]) -> set[str]:
    parents = {path.rpartition("/")[0] for path in paths} - {""}
    return parents and parents | _folders_above(parents)
