"""The folder in which jobs get a model: links to the verified files of one commit, and no more.

The shared snapshot also holds whatever other programs put there, and a library that is given a
folder may prefer such a file to a locked one. So we keep a folder of links into the snapshot, and
make each link only once its file is verified.
"""

import hashlib
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from kernel_lock.errors import file_errors
from kernel_lock.lock.file_sets import FileSet
from kernel_lock.store.cache.layout import Layout
from kernel_lock.util.fs import (
    private_folder,
    put_link,
    read_chunks,
    remove_empty_folders,
    set_aside,
    unique_name,
)

_PINNED = "pinned"
_REMEDY = "run `kernel-lock sync` as a user who can write to the cache, or set TMPDIR"


class PinnedFolder:
    """One location of a model's folder. Libraries parse its path, so it ends like a snapshot's."""

    def __init__(self, layout: Layout, files: FileSet, own: Path) -> None:
        self._layout = layout
        self._files = files.files
        self._own = own
        # Jobs that exclude files must not see the links of those that don't.
        name = "-".join(filter(None, [_PINNED, files.rules.fingerprint]))
        self.path = own / name / layout.name / "snapshots" / layout.commit
        # In the cache the links are relative, so that it can be copied or mounted elsewhere.
        self._snapshot = str(layout.snapshot)
        if own == layout.own:
            self._snapshot = os.path.relpath(layout.snapshot, self.path)

    def entries(self) -> dict[str, bool]:
        """Return each file's path, and whether it is our link to that path in the snapshot."""
        return {path: self._is_linked(path) for path in paths_below(self.path, "__pycache__")}

    def prepare(self, verified: Collection[str], withdrawn: Collection[str]) -> Path:
        """Link the `verified` files. Set aside all but our links and copies of locked files."""
        self.unlink(withdrawn)
        entries = self.entries()
        for path, is_linked in entries.items():
            if not (is_linked or path in verified or self._is_a_copy(path)):
                set_aside(self.path / path, self._own, path)
        self.link([path for path in verified if not entries.get(path)])
        return self.path

    def link(self, paths: Collection[str]) -> None:
        if self._own == self._layout.own:  # `hf cache` calls a repository without this corrupt.
            self._layout.snapshots.mkdir(parents=True, exist_ok=True)
        self.path.mkdir(parents=True, exist_ok=True)
        for path in (path for path in paths if not self._is_linked(path)):
            place = self.path / path
            if os.path.lexists(place) and not self._is_linked(path) and not self._is_a_copy(path):
                set_aside(place, self._own, path)
            self._link(path)

    def unlink(self, paths: Collection[str]) -> None:
        for path in filter(self._is_linked, paths):
            (self.path / path).unlink(missing_ok=True)

    def _is_linked(self, path: str) -> bool:
        try:
            return os.readlink(f"{self.path}/{path}") == self._target(path)
        except OSError:
            return False

    def _is_a_copy(self, path: str) -> bool:
        """Tell whether a copy of the cache has turned one of our links into the file itself."""
        place, blob = self.path / path, self._files.get(path)
        if not os.access(place.parent, os.W_OK):
            raise PermissionError(f"{place} is no link, and can't be replaced")
        return bool(blob and place.is_file() and blob.matches(read_chunks(place)))

    def _link(self, path: str) -> None:
        temporary = self.path.parents[2] / unique_name()
        put_link(self.path / path, self._target(path), temporary=temporary)

    def _target(self, path: str) -> str:
        up = "" if self._snapshot.startswith("/") else "../" * path.count("/")
        return f"{up}{self._snapshot}/{path}"


def prepare_folder(
    layout: Layout,
    files: FileSet,
    verified: Collection[str],
    withdrawn: Collection[str] = (),
) -> Path:
    """Return a folder that has the `verified` files, and neither strays nor the `withdrawn` ones.

    `files` is the model's set of carried files.
    """
    with suppress(OSError):
        return PinnedFolder(layout, files, layout.own).prepare(verified, withdrawn)
    # Prefer the snapshot to a temporary folder, since every node has the snapshot's path.
    if _holds_only(layout.snapshot, verified):
        return layout.snapshot
    *_, last = _places(layout, files)
    with file_errors(f"write to {last.path}", _REMEDY):
        return last.prepare(verified, withdrawn)


def extend_folder(layout: Layout, files: FileSet, folder: Path, verified: Collection[str]) -> bool:
    """Add files to a folder from `prepare_folder`, and return whether that could be done."""
    with suppress(OSError, StopIteration):
        next(each for each in _places(layout, files) if each.path == folder).link(verified)
        return True
    return False


def linked_files(layout: Layout, files: FileSet) -> set[str]:
    """Return the files that were once verified and linked, even if they have since been lost."""
    folders = _places(layout, files)
    return {path for each in folders for path, is_linked in each.entries().items() if is_linked}


def strays(layout: Layout, files: FileSet) -> list[str]:
    """Return what the model's folder holds besides our links."""
    entries = _most_complete(layout, files).entries()
    return sorted(path for path, is_linked in entries.items() if not is_linked)


def folder_of(layout: Layout, files: FileSet) -> Path:
    """Return the folder that has most of the model, or else where `sync` will make one."""
    return _most_complete(layout, files).path


def remove_links(layout: Layout) -> None:
    """Remove the links of a commit's folders in the cache, and leave any file that a job wrote."""
    folders = layout.own.glob(f"{_PINNED}*/{layout.name}/snapshots/{layout.commit}")
    for folder in [*folders, layout.views / layout.commit]:
        for top, _, names in os.walk(folder, topdown=False):
            for path in (Path(top, name) for name in names):
                if path.is_symlink() or path.parent.name == "__pycache__":
                    path.unlink(missing_ok=True)
            remove_empty_folders(Path(top))


def _places(layout: Layout, files: FileSet) -> Iterator[PinnedFolder]:
    """Yield the folder in the cache, and then one for a cache that can't be written."""
    yield PinnedFolder(layout, files, layout.own)
    if private := private_folder():
        cache = hashlib.sha256(os.fsencode(layout.root)).hexdigest()[:16]
        yield PinnedFolder(layout, files, private / "models" / cache)


def _most_complete(layout: Layout, files: FileSet) -> PinnedFolder:
    return max(_places(layout, files), key=lambda folder: sum(folder.entries().values()))


def _holds_only(snapshot: Path, paths: Collection[str]) -> bool:
    present = {*paths_below(snapshot)}
    return bool(present) and present == {*paths}


def paths_below(folder: Path, skipped_folder: str | None = None) -> list[str]:
    """Return the relative paths of the files and links at any depth. Links are not followed."""
    prefixes, paths = [""], []
    for prefix in prefixes:
        with suppress(FileNotFoundError, NotADirectoryError):
            for entry in list(os.scandir(f"{folder}/{prefix}")):
                if not entry.is_dir(follow_symlinks=False):
                    paths.append(prefix + entry.name)
                elif entry.name != skipped_folder:
                    prefixes.append(f"{prefix}{entry.name}/")
    return paths
