"""Bytecode that Python compiled from a damaged file, and could go on using after its repair."""

import glob
from contextlib import suppress

from kernel_lock.cache.damage import BuildScan
from kernel_lock.cache.stamps import stamp
from kernel_lock.util.fs import unique_name


def drop_bytecode(scan: BuildScan, path: str) -> None:
    """Of this one file, and only while it is as it was found: else another process repaired it."""
    source = scan.folder / path
    if source.suffix != ".py":
        return
    folder = source.with_name("__pycache__")
    if folder.is_symlink():  # No removal may follow it out of the cache.
        folder.unlink(missing_ok=True)
    for compiled in list(folder.glob(f"{glob.escape(source.stem)}.*.pyc")):
        if stamp(source) != scan.stamps.get(path):
            return
        try:
            compiled.unlink(missing_ok=True)
        except PermissionError:
            # Another user's job made the folder. Renaming it takes only the right to its parent.
            with suppress(FileNotFoundError):
                folder.rename(folder.with_name(f"__pycache__.{unique_name()}"))
