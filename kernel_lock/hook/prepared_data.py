"""The Arrow files that `datasets` prepares from locked files.

The library trusts any folder that has the right name, whoever wrote it and whatever has happened
to it since. So a locked job has folders of its own, each sealed with the hashes of its files.
"""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from kernel_lock.errors import file_errors
from kernel_lock.lock.blob import Blob
from kernel_lock.store.cache.scan import stamp
from kernel_lock.store.snapshots import hub_cache_root
from kernel_lock.util.fs import children, files_below, read_chunks, remove, replacing, set_aside

_ROOT = ".kernel-lock"  # No repository's name starts with a dot.
_SEAL = ".kernel-lock-seal.json"
_REMEDY = "set HF_DATASETS_CACHE to a folder that the job can write to"


def own_root(root: str) -> str:
    """Return our folder in a cache of `datasets`.

    Rows can hold the paths of pictures and sounds, so each pair of caches has its own.
    """
    if Path(root).parent.name == _ROOT:
        return root
    caches = os.fsencode(f"{os.path.abspath(root)}\n{hub_cache_root()}")
    return os.path.join(root, _ROOT, hashlib.sha256(caches).hexdigest()[:8])


class PreparedData:
    """One config's folder of prepared rows. The library fills it under another name first."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder := os.path.abspath(folder))
        self._unfinished = f"{folder}.incomplete"
        self.extracted = Path(f"{folder}.extracted")
        """Where archives are unpacked for these rows."""

    def set_aside_if_changed(self) -> None:
        """Move the folder away unless it is as it was sealed, so that it is prepared again."""
        if self._is_as_stamped():
            return
        # The library holds this lock while it prepares, so the other ranks wait for one hashing.
        with (
            file_errors(f"check {self._folder}", _REMEDY),
            FileLock(f"{self._folder}_builder.lock"),
        ):
            if self._is_as_stamped():
                return
            sealed = self._sealed()
            found = _describe(self._folder, [name for name in sealed if self._has(name)])
            if sealed and _blobs(found) == _blobs(sealed):  # The cache was copied.
                _write_seal(self._folder, found)
            else:
                set_aside(self._folder, self._folder.parent, self._folder.name)

    def clear_leftovers(self, output: str) -> None:
        """Remove what a killed job left. The library takes a half-unpacked archive for whole."""
        if os.path.abspath(output) == self._unfinished:
            shutil.rmtree(self.extracted, ignore_errors=True)
            for path in children(Path(output)):
                remove(path)

    def seal(self, output: str) -> None:
        if (
            os.path.abspath(output) == self._unfinished
        ):  # Else the caller has named a place of its own.
            files = [*files_below(Path(output)), *files_below(self.extracted)]
            names = [os.path.relpath(path, output) for path in files if _is_data(path)]
            _write_seal(Path(output), _describe(Path(output), names))

    def _is_as_stamped(self) -> bool:
        if not children(self._folder):
            return True
        sealed = self._sealed()
        stamps = {name: [*(stamp(self._folder / name) or ())] for name in sealed}
        return bool(sealed) and all(stamps[name] == sealed[name]["stamp"] for name in sealed)

    def _has(self, name: str) -> bool:
        return (self._folder / name).is_file()

    def _sealed(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            files = json.loads((self._folder / _SEAL).read_bytes())
            return {name: {"blob": f["blob"], "stamp": f["stamp"]} for name, f in files.items()}
        return {}


def _is_data(path: Path) -> bool:
    return path.is_file() and path.suffix != ".lock"


def _describe(folder: Path, names: list[str]) -> dict[str, Any]:
    """Return each file's stamp and hash. The stamp is taken first, so a later write shows."""
    return {name: {"stamp": stamp(folder / name), "blob": _blob(folder / name)} for name in names}


def _blob(path: Path) -> str:
    hasher = hashlib.sha256()
    for chunk in read_chunks(path):
        hasher.update(chunk)
    return str(Blob("sha256", hasher.hexdigest(), path.stat().st_size))


def _blobs(files: dict[str, Any]) -> dict[str, str]:
    return {name: each["blob"] for name, each in files.items()}


def _write_seal(folder: Path, files: dict[str, Any]) -> None:
    with replacing(folder / _SEAL) as file:
        file.write(json.dumps(files).encode())
