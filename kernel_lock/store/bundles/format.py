"""The format of a bundle: its files, its record of locks and targets, and its tar form.

A bundle is a folder of files. Each is the plain concatenation of some blobs, and its name is
a hash of their list. The lock gives that list, so a reader needs no index, and a writer only
ever adds files. All of this is format 1, and so may never change: see `docs/formats.md`.

`bundle.json` is for people and for `verify --from`. Nothing is ever fetched or loaded by it.

The tar form is not compressed, so its bytes don't depend on a release of zlib, and a reader can
ask for the range of one file.
"""

import hashlib
import json
import re
import shutil
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.file_sets import FetchPlan, FileSet, Role, Snapshot, file_groups
from kernel_lock.remote.errors import NotFoundError
from kernel_lock.store.cache.layout import Layout
from kernel_lock.text import byte_size
from kernel_lock.util.fs import read_chunks, remove_if_abandoned, split_stream
from kernel_lock.util.process_lock import Wait
from kernel_lock.util.progress import Progress

FORMAT_FOLDER = "v1"
SMALL_FILE_BYTES = 1 << 20

CONTENTS = "bundle.json"
_LOCK_PATH = re.compile(r"locks/[0-9a-f]{64}\.lock")

_END = bytes(2 * tarfile.BLOCKSIZE)


@dataclass(frozen=True)
class BundleFile:
    """One file of a bundle: blobs end to end. `sets` names the file sets that need them."""

    blobs: tuple[Blob, ...]
    sets: frozenset[str]

    @cached_property
    def path(self) -> str:
        listing = "".join(f"{blob}\n" for blob in self.blobs)
        return f"{FORMAT_FOLDER}/{hashlib.sha256(listing.encode()).hexdigest()}"

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.blobs)

    def split(self, chunks: Iterable[bytes]) -> Iterator[tuple[Blob, Iterator[bytes]]]:
        return zip(
            self.blobs, split_stream(chunks, [blob.size for blob in self.blobs]), strict=True
        )

    def damaged_blobs(self, chunks: Iterable[bytes]) -> list[Blob]:
        """Return the blobs that `chunks` gets wrong. Extra bytes count against the last blob."""
        size = 0

        def counted() -> Iterator[bytes]:
            nonlocal size
            for chunk in chunks:
                size += len(chunk)
                yield chunk

        stream = counted()
        damaged = [blob for blob, content in self.split(stream) if not blob.matches(content)]
        next(stream, None)
        return damaged or list(self.blobs[-1:] if size > self.size else ())


@dataclass(frozen=True)
class CachedFile(BundleFile):
    """A bundle file that can be put together from the cache."""

    repo: str
    places: Mapping[Blob, Path]
    is_plain: bool
    """Whether it is a file of a model, data set or metric, and not of a kernel."""

    def read(self, progress: Progress) -> Iterator[bytes]:
        for blob in self.blobs:
            place = self.places[blob]
            with file_errors(f"read {place}"):
                for chunk in blob.checked(read_chunks(place), _changed(place)):
                    progress.advance(len(chunk), "Packing")
                    yield chunk


def bundle_files(snapshot: Snapshot) -> Iterator[BundleFile]:
    """Yield the bundle files that together hold all of a snapshot's file sets.

    Small files that the same builds share go into one bundle file, and each large file into its
    own. Each file of a model, data set or metric also goes alone, so that the bundle still serves
    a lock that chooses other files of that commit.
    """
    for names, files in file_groups({n: each.files for n, each in snapshot.sets.items()}).items():
        blobs = sorted(set(files.values()))
        together = [] if _is_plain(snapshot) else [b for b in blobs if b.size <= SMALL_FILE_BYTES]
        if together:
            yield BundleFile(tuple(together), frozenset(names))
        for blob in sorted(set(blobs) - set(together)):
            yield BundleFile((blob,), frozenset(names))


def files_for(snapshot: Snapshot, sets: Sequence[FileSet]) -> list[BundleFile]:
    """Return the bundle files that hold these sets."""
    names = {files.name for files in sets}
    return [file for file in bundle_files(snapshot) if file.sets & names]


def cached_files(snapshot: Snapshot, sets: Sequence[FileSet]) -> list[CachedFile]:
    """Return the bundle files that hold these sets, to be read from the cache."""
    layout = Layout.of(snapshot)
    places = {
        blob: layout.folder(files) / path for files in sets for path, blob in files.files.items()
    }
    return [
        CachedFile(file.blobs, file.sets, snapshot.repo, places, _is_plain(snapshot))
        for file in files_for(snapshot, sets)
    ]


def distinct_files(wanted: Iterable[FetchPlan]) -> list[CachedFile]:
    return list({file.path: file for each in wanted for file in cached_files(*each)}.values())


def make_room(folder: Path, size: int, leftovers: Sequence[Path], progress: Progress) -> None:
    """Clear what killed writers left, and raise unless `size` bytes then fit in `folder`.

    A writer in another container or on another node shows its death only by stalling. It is waited
    for only if its file is in the way.
    """
    wait = Wait(f"the bundle in {folder}", progress, "")
    while True:
        in_use, disk = sum(map(remove_if_abandoned, leftovers)), shutil.disk_usage(folder)
        if not disk.total or size <= disk.free:  # Some mounts of object stores report no size.
            return
        if size > disk.free + in_use or wait.has_stalled(str(in_use)):
            raise KernelLockError(
                f"the bundle needs {byte_size(size)} in {folder}, "
                f"and {byte_size(disk.free)} is free",
                "write it to another disk, or leave out models and data sets with `--no-files`",
            )


def not_a_bundle(place: object) -> KernelLockError:
    """Return the refusal to replace a file or a tag that `bundle` didn't write."""
    return KernelLockError(
        f"{place} holds something other than a bundle, which would be lost",
        "choose another name, or move what is there out of the way",
    )


def not_in_bundle(path: str) -> NotFoundError:
    return NotFoundError(f"{path} is missing", "write the bundle again")


def _is_plain(snapshot: Snapshot) -> bool:
    """Tell whether a snapshot is no kernel's. Old kernels have the `repo_type` of models."""
    return all(files.role is Role.FILES for files in snapshot.sets.values())


def _changed(place: Path) -> KernelLockError:
    return KernelLockError(f"{place} changed in the cache", "run `kernel-lock verify --repair`")


class BundleDocument(NamedTuple):
    """A small file that describes a bundle: `bundle.json`, or a copy of a lock."""

    path: str
    content: bytes

    @property
    def size(self) -> int:
        return len(self.content)

    def read(self) -> Iterator[bytes]:
        yield self.content


class BundleEntry(NamedTuple):
    """One entry of `bundle.json`: a lock that the bundle was made for, and what was packed."""

    lock: str
    """The path of the lock's copy in the bundle."""
    name: str
    """The lock's file name in its project."""
    targets: tuple[str, ...]
    all_variants: bool
    model_files: bool


class Contents(NamedTuple):
    """A new bundle's description: its entries, and copies of the locks that they name."""

    entries: tuple[BundleEntry, ...]
    locks: tuple[BundleDocument, ...]

    def documents(self) -> list[BundleDocument]:
        return [*sorted(set(self.locks)), self.listing()]

    def listing(self, earlier: Iterable[BundleEntry] = ()) -> BundleDocument:
        """Return a `bundle.json` that also lists `earlier` entries."""
        return BundleDocument(CONTENTS, _listing(sorted({*earlier, *self.entries})).encode())


def _listing(entries: Iterable[BundleEntry]) -> str:
    return json.dumps({"made_for": [each._asdict() for each in entries]}, indent=2) + "\n"


def is_our_listing(content: bytes) -> bool:
    """Tell whether a `bundle.json` is empty, or says only what `bundle` would write again."""
    if (entries := parse_entries(content)) is None:
        return not content
    return bool(json.loads(_listing(entries)) == json.loads(content))


def is_lock_copy(path: str) -> bool:
    return _LOCK_PATH.fullmatch(path) is not None


def lock_copy(text: str) -> BundleDocument:
    """Return a lock as a bundle carries it, under a name that is its hash."""
    content = text.encode()
    return BundleDocument(f"locks/{hashlib.sha256(content).hexdigest()}.lock", content)


def parse_entries(content: bytes) -> list[BundleEntry] | None:
    """Return what a `bundle.json` records, or `None` if it is damaged."""
    try:
        return [_parse_entry(entry) for entry in json.loads(content)["made_for"]]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def _parse_entry(entry: Mapping[str, Any]) -> BundleEntry:
    if not is_lock_copy(entry["lock"]):  # It becomes part of a path or URL.
        raise ValueError(entry["lock"])
    return BundleEntry(
        entry["lock"],
        str(entry["name"]),
        tuple(map(str, entry["targets"])),
        bool(entry["all_variants"]),
        bool(entry["model_files"]),
    )


@dataclass(frozen=True)
class Tar:
    """A tar file as an iterable of bytes. Each iteration reads `files` anew."""

    files: Sequence[CachedFile | BundleDocument]
    progress: Progress = field(default_factory=Progress)
    padding: bytes = b""
    """Zeros after the end, which change the digest and nothing else."""

    def __iter__(self) -> Iterator[bytes]:
        for folder in self._folders:
            yield _header(folder, tarfile.DIRTYPE, 0o755)
        for file in self.files:
            yield _header(file.path, tarfile.REGTYPE, 0o644, file.size)
            yield from file.read(self.progress) if isinstance(file, CachedFile) else file.read()
            yield bytes(_padding(file.size))
        yield _END + self.padding

    @property
    def size(self) -> int:
        entries = sum(entry_size(file.size) for file in self.files)
        return tarfile.BLOCKSIZE * len(self._folders) + entries + len(_END + self.padding)

    @property
    def offsets(self) -> dict[str, int]:
        """Return the position at which the content of each file starts."""
        offsets, position = {}, tarfile.BLOCKSIZE * len(self._folders)
        for file in self.files:
            offsets[file.path] = position + tarfile.BLOCKSIZE
            position += entry_size(file.size)
        return offsets

    @property
    def _folders(self) -> list[str]:
        return sorted({file.path.rpartition("/")[0] for file in self.files} - {""})


def entry_size(size: int) -> int:
    """Return the bytes that a file of this size takes in a tar file."""
    return tarfile.BLOCKSIZE + size + _padding(size)


def _header(name: str, kind: bytes, mode: int, size: int = 0) -> bytes:
    entry = tarfile.TarInfo(name)  # By default it belongs to root, and is dated 1970.
    entry.type, entry.mode, entry.size = kind, mode, size
    return entry.tobuf(tarfile.GNU_FORMAT)  # One block, even for more than 8 GB.


def _padding(size: int) -> int:
    return -size % tarfile.BLOCKSIZE
