"""A kernel's saved binaries in a job: fetched from bundles, and hashed at each load."""

import os
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from kernel_lock.errors import KernelLockError
from kernel_lock.hook.report import warn_once
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.pins import KernelPin
from kernel_lock.lock.tuning import BinaryList, Setup, Tuning
from kernel_lock.store.binaries import Binaries
from kernel_lock.util.fs import read_chunks


class SavedBinaries:
    """A kernel's saved binaries for one setup, hashed whatever KERNEL_LOCK_VERIFY says."""

    def __init__(self, pin: KernelPin, setup: Setup, tuning: Tuning, sources: str | None) -> None:
        self._lists = [_SavedList(Binaries(pin, setup, blob), sources) for blob in tuning.lists]

    @property
    def entry_names(self) -> Collection[str]:
        return {name for each in self._lists for name in each.entries}

    @property
    def header_folders(self) -> Collection[str]:
        return {folder for each in self._lists for folder in each.listed.header_folders}

    def verified(self, entry: str) -> dict[str, Path] | None:
        """Return the checked paths of the saved compilation `entry`, keyed by file name.

        The result is `None` if it was not saved, or if a file is missing or damaged and no bundle
        repairs it. The caller must then compile it.
        """
        return next(filter(None, (each.verified(entry) for each in self._lists)), None)


class _SavedList:
    def __init__(self, binaries: Binaries, sources: str | None) -> None:
        self._binaries = binaries
        self._untried_sources = sources

    def verified(self, entry: str) -> dict[str, Path] | None:
        if entry not in self.entries:
            return None
        folder = self._binaries.folder()
        files = {folder / path: blob for path, blob in self.entries[entry].items()}
        if not _are_intact(files):
            self._fetch_once()
            if not _are_intact(files):
                if any(map(os.path.lexists, files)):
                    self._warn_of_damage()
                return None
        return {path.name: path for path in files}

    @cached_property
    def listed(self) -> BinaryList:
        if (listed := self._binaries.read_list()) is None:
            self._fetch_once()
            listed = self._binaries.read_list()
        if listed is None and os.path.lexists(self._binaries.list_path()):
            self._warn_of_damage()
        return listed or BinaryList()

    @cached_property
    def entries(self) -> dict[str, dict[str, Blob]]:
        return self.listed.entries()

    def _warn_of_damage(self) -> None:
        warn_once(
            f"some of {self._binaries} are damaged in the cache, and are compiled again; "
            "run `kernel-lock verify --repair --from BUNDLE`"
        )

    def _fetch_once(self) -> None:
        sources, self._untried_sources = self._untried_sources, None
        if sources:
            # A warm job needs none of the HTTP code that this brings.
            from kernel_lock.hook.tuning.fetching import fetch_from_bundles

            try:
                fetch_from_bundles(self._binaries, sources)
            except KernelLockError as error:
                warn_once(f"{self._binaries} are compiled again: {error.cause}")


def _are_intact(files: Mapping[Path, Blob]) -> bool:
    try:
        return all(blob.matches(read_chunks(path)) for path, blob in files.items())
    except OSError:
        return False
