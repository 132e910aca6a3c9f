"""Filling the `local_dir` of a download with real files of the pinned commit.

`huggingface_hub` keeps a record there of the commit and content that each file was downloaded as.
We read and write the same records, so that jobs with and without the lock can share the folder.
"""

import os
import posixpath
import re
import shutil
from collections.abc import Collection, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from huggingface_hub._local_folder import write_download_metadata

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.hook.fetching import DownloadOptions, fetching_cache
from kernel_lock.hook.report import warn_once
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.pins import FilesPin
from kernel_lock.project.default_files import is_weights
from kernel_lock.store.plain_folder import PlainFolder
from kernel_lock.store.snapshots import CARRIED_FILES, files_snapshot
from kernel_lock.text import short_list
from kernel_lock.util.fs import files_below, read_chunks

# A library that is given a folder looks for weights under these names.
_USUAL_WEIGHTS = (
    r"(?:\w+_)?model(?:\.\w+)?\.(?P<format>safetensors|bin)(?:\.index(?:\.\w+)?\.json)?"
)
# Nearly every repository has these, so they don't show which one a download was from.
_IN_ANY_REPOSITORY = r"(?i)\.git.*|licen[cs]e.*|.*\.md"
_swept: set[tuple[Path, str]] = set()


class _Record(NamedTuple):
    commit: str
    digest: str


class LocalDir:
    def __init__(self, path: Path, pin: FilesPin, download: DownloadOptions) -> None:
        self.path = path
        self._pin = pin
        self._download = download
        self._records = path / ".cache" / "huggingface" / "download"
        self._snapshot = files_snapshot(pin, download.cache_dir)
        self._cache = fetching_cache(download, first=self._snapshot.cache_root)
        own = self._records.with_name("kernel-lock")
        self._folder = PlainFolder(path, own, self._cache.progress)

    def fill(self, paths: Sequence[str], spared: Collection[str], *, is_whole: bool) -> None:
        """Put these files there, and take out the model's files of other commits.

        The commits in `spared` are pinned too, so the job may want their files beside these.
        """
        delivered = {*paths} if any(map(is_weights, paths)) else set()
        with file_errors(f"fill {self.path}"):
            is_first = (self.path, self._pin.commit) not in _swept
            must_sweep = is_whole or is_first or any(map(self._is_outdated, delivered))
            self._update(paths, self._of_other_commits(spared, delivered) if must_sweep else [])
            _swept.add((self.path, self._pin.commit))
            if is_whole:
                self._refuse_foreign_weights(paths)

    def add(self, paths: Sequence[str]) -> None:
        with file_errors(f"fill {self.path}"):
            self._update(paths, [])

    def _update(self, paths: Sequence[str], outdated: Sequence[str]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if (wanted := self._to_replace(paths)) or outdated:
            with self._folder.claimed():
                wanted = self._to_replace(wanted)  # Another rank may have been first.
                blobs = self._fetch(wanted)  # First, so that a failure leaves the old commit.
                self._clear(outdated, {*wanted})
                self._place(wanted, blobs)
                self._folder.end_fetching()
        for path in paths:
            record = _Record(self._pin.commit, self._blob(path).digest)
            if self._record(path) != record and self._holds(path):
                with suppress(OSError):  # The folder may be read-only.
                    write_download_metadata(self.path, path, *record)

    def _to_replace(self, paths: Sequence[str]) -> list[str]:
        """Return the files that are missing or differ, except those that stock would keep."""
        differing = [path for path in paths if not self._holds(path)]
        edited = set(filter(self._is_edited, differing)) if self._download.is_offline else set()
        if edited:
            warn_once(
                f"{short_list(sorted(edited))} in {self.path} changed "
                "after the download. The job is "
                "offline, so it gets your version; delete that to get the locked one"
            )
        return [path for path in differing if path not in edited]

    def _is_edited(self, path: str) -> bool:
        """Tell whether a file that differs from the pin's was last downloaded as the pin's."""
        record = self._record(path)
        is_there = (self.path / path).is_file()
        return is_there and record is not None and record.digest == self._blob(path).digest

    def _fetch(self, paths: Sequence[str]) -> dict[Blob, Path]:
        files = replace(self._snapshot.sets[CARRIED_FILES], files={p: self._blob(p) for p in paths})
        snapshot = replace(self._snapshot, sets={CARRIED_FILES: files})
        return self._folder.fetch(self._cache, snapshot, files, {}) if paths else {}

    def _place(self, paths: Sequence[str], blobs: dict[Blob, Path]) -> None:
        placed: set[Blob] = set()
        for path in paths:
            blob, place = self._blob(path), self.path / path
            source = blobs[blob]
            if blob in placed:  # No hard link: an edit of one file would change the other.
                source = Path(shutil.copy2(source, self._folder.temporary()))
            self._make_room(path)
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, place)
            self._folder.note(path, self._pin.repo, blob)
            write_download_metadata(self.path, path, self._pin.commit, blob.digest)
            blobs[blob] = place
            placed.add(blob)

    def _make_room(self, path: str) -> None:
        for parent in map(str, Path(path).parents[:-1]):
            if (self.path / parent).is_file():
                self._folder.clear(parent)
        if os.path.lexists(self.path / path):
            self._folder.clear(path, is_replaceable=self._is_as_downloaded(path))

    def _of_other_commits(self, spared: Collection[str], delivered: Set[str]) -> list[str]:
        """Return the files that were downloaded from another commit of this model.

        A record doesn't name its repository, and one folder can hold several. A commit counts as
        this model's if we noted so, or if weights are `delivered` and one of its files gives way.
        """
        names = (path.relative_to(self._records).as_posix() for path in files_below(self._records))
        paths = (name.removesuffix(".metadata") for name in names if name.endswith(".metadata"))
        commits = {path: record.commit for path in paths if (record := self._record(path))}
        others = {p: c for p, c in commits.items() if c != self._pin.commit and c not in spared}
        ours = {
            commit for path, commit in others.items() if self._is_of_this_model(path, delivered)
        }
        return [
            path for path, commit in others.items() if commit in ours and self._is_outdated(path)
        ]

    def _is_of_this_model(self, path: str, delivered: Set[str]) -> bool:
        if note := self._folder.note_on(path):
            return note.repo.lower() == self._pin.repo.lower()
        return path in delivered and not re.fullmatch(_IN_ANY_REPOSITORY, path)

    def _is_outdated(self, path: str) -> bool:
        record, blob = self._record(path), self._pin.blob(path)
        is_same = record and blob and record.digest == blob.digest
        return bool(record) and not is_same and (self.path / path).is_file()

    def _clear(self, outdated: Sequence[str], overwritten: Set[str]) -> None:
        for path in filter(self._is_outdated, outdated):
            # Stock overwrites a download with a newer one, but it never deletes any.
            is_replaceable = path in overwritten and self._is_as_downloaded(path)
            self._folder.clear(path, is_replaceable=is_replaceable)
            (self._records / f"{path}.metadata").unlink(missing_ok=True)

    def _is_as_downloaded(self, path: str) -> bool:
        place, record = self.path / path, self._record(path)
        if not (record and place.is_file()):
            return False
        large = "xet" if self._pin.has_xet_hashes else "sha256"
        algorithm = "git-sha1" if len(record.digest) == 40 else large
        blob = Blob(algorithm, record.digest, place.stat().st_size)
        return self._folder.is_as_we_left_it(path) or blob.matches(read_chunks(place))

    def _refuse_foreign_weights(self, paths: Sequence[str]) -> None:
        """Raise if other weights lie beside these files, and could load in their place."""
        formats: dict[str, set[str]] = {}
        for path in paths:
            formats.setdefault(posixpath.dirname(path), set()).add(path.rpartition(".")[2])
        delivered = {*paths}
        for folder, found in sorted(formats.items()):
            for name in sorted(os.listdir(self.path / folder)):
                path, weights = posixpath.join(folder, name), re.fullmatch(_USUAL_WEIGHTS, name)
                if not (weights and {"bin", weights["format"]} & found) or path in delivered:
                    continue
                if path in self._pin.excluded or not (self._pin.blob(path) and self._holds(path)):
                    raise KernelLockError(
                        f"{self.path / path} is no locked file of {self._pin.spec}, "
                        "and could load in place of the locked weights",
                        "move it away, or give the download another `local_dir`",
                    )

    def _blob(self, path: str) -> Blob:
        return self._pin.files.get(path) or self._pin.other_files[path]

    def _holds(self, path: str) -> bool:
        return self._folder.holds(path, self._pin.repo, self._blob(path))

    def _record(self, path: str) -> _Record | None:
        with suppress(OSError, ValueError, TypeError):
            return _Record(*(self._records / f"{path}.metadata").read_text().splitlines()[:2])
        return None
