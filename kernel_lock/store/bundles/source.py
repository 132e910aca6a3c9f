"""Reading locked files from a bundle, wherever that is stored."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Protocol

from kernel_lock import limits
from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.file_sets import Role, Snapshot
from kernel_lock.remote.download import FileDownload, retry_wrong_bytes
from kernel_lock.remote.errors import NotFoundError, RefusedError
from kernel_lock.remote.http import Client, MirrorClient
from kernel_lock.remote.image_name import SCHEME, ImageName, lacks_the_scheme, names_an_image
from kernel_lock.remote.registry import Registry
from kernel_lock.remote.sink import BlobSink
from kernel_lock.store.bundles.archive import ArchiveStore, names_an_archive
from kernel_lock.store.bundles.format import FORMAT_FOLDER, BundleFile, bundle_files, not_in_bundle
from kernel_lock.store.bundles.image_store import ImageStore
from kernel_lock.store.bundles.location import bundle_name, refuse_unescaped_login, shown
from kernel_lock.text import without_secrets
from kernel_lock.util.fs import CHUNK_BYTES, split_stream
from kernel_lock.util.parallel import parallel_map

_FSSPEC_BLOCK_BYTES = 16 << 20

_WITH_FILES = (
    "run `kernel-lock bundle` with this lock and without `--no-files`, and use that bundle"
)


class BundleSource:
    """One bundle, as a source of missing files."""

    def __init__(self, location: str, client: Client) -> None:
        self._client = client
        self._store = open_store(location, client)
        self._location = location
        self._is_remote = "://" in location
        self.name = bundle_name(location)

    @property
    def remedy(self) -> str:
        """Return the hint for getting a bundle that has what this one lacks."""
        is_image, is_archive = names_an_image(self._location), names_an_archive(self._location)
        kind = "IMAGE" if is_image else "NAME.tar" if is_archive and not self._is_remote else "DIR"
        return (
            "a tar file is read only from a path, so download it, or unpack it on that server"
            if is_archive and self._is_remote and not is_image
            else f"run `kernel-lock bundle {kind} --target TARGET` with this lock and what "
            f"`kernel-lock target` prints here{'' if is_image else ', and copy the bundle again'}"
        )

    def document(self, path: str) -> bytes | None:
        """Return the bytes of `bundle.json` or a lock's copy at `path`, or `None` if absent."""
        return self._store.document(path)

    def damaged_blobs(self, file: BundleFile) -> list[Blob] | None:
        """Return the damaged blobs of a bundle file, or `None` if the bundle lacks the file."""

        def counted(chunks: Iterable[bytes]) -> Iterator[bytes]:
            for chunk in chunks:
                self._client.progress.advance(len(chunk), "Hashing")
                yield chunk

        try:
            with closing(self._store.read(file)) as chunks:
                # Asking for a first chunk finds a missing file, even one that should be empty.
                return file.damaged_blobs(counted(chain([next(chunks, b"")], chunks)))
        except NotFoundError:
            return None

    def fetch(self, snapshot: Snapshot, sink: BlobSink) -> None:
        """Deliver the missing blobs to `sink`, or raise if the bundle lacks any of them.

        The other blobs are delivered before that error, which leaves less for the next source.
        """
        # One blob can be in the files of several builds, of which the bundle may have only ours.
        sets = {snapshot.set_holding(path).name for path in sink.missing.values()}
        unclaimed = set(sink.missing)
        jobs = []
        for file in bundle_files(snapshot):
            if file.sets & sets and (wanted := unclaimed.intersection(file.blobs)):
                unclaimed -= wanted
                jobs.append((file, wanted))
        found = parallel_map(
            lambda job: self._fetch_file(*job, sink), jobs, workers=limits.BUNDLE_FILES_AT_ONCE
        )
        if lacking := [job for job, was_there in zip(jobs, found, strict=True) if not was_there]:
            file, wanted = lacking[0]
            path = min(sink.missing[blob] for blob in wanted & sink.missing.keys())
            files = snapshot.set_holding(path)
            part = f"the build {files.name}" if files.role is Role.BUILD else path
            check = "check its address; if that is right, " if self._is_remote else ""
            raise KernelLockError(
                f"{self.name} lacks {part} of {snapshot.name} ({file.path})",
                check + (_WITH_FILES if files.role is Role.FILES else self.remedy),
            )

    def _fetch_file(self, file: BundleFile, wanted: set[Blob], sink: BlobSink) -> bool:
        """Deliver the wanted blobs of one file, and return whether the bundle has that file."""
        origin, read_from = f"{file.path} in {self.name}", partial(self._store.read, file)

        def attempt() -> None:
            if self._is_remote and len(file.blobs) == 1:
                return sink.resume(file.blobs[0], read_from, origin, self.remedy)
            with closing(read_from(0)) as chunks:
                for blob, content in file.split(chunks):
                    if blob in wanted and blob in sink.missing:
                        sink.receive(blob, content, origin, self.remedy)

        try:
            if self._is_remote:
                retry_wrong_bytes(self._client, origin, attempt)
            else:
                attempt()
        except NotFoundError:
            return wanted.isdisjoint(sink.missing.copy())
        return True


class Store(Protocol):
    def read(self, file: BundleFile, start: int = 0) -> Generator[bytes, None, None]:
        """Yield a file's bytes, unchecked. Raises `NotFoundError` if the bundle lacks it."""

    def document(self, path: str) -> bytes | None:
        """Return the bytes of `bundle.json` or a lock's copy at `path`, or `None` if absent."""


def open_store(location: str, client: Client) -> Store:
    """Return the store for a location. It shares the client's retry budget, but not its login."""
    if names_an_image(location):
        return ImageStore(Registry(ImageName.parse(location), client.budget, client.progress))
    if "://" not in location:
        path = Path(os.path.expanduser(location))
        return ArchiveStore(path) if os.path.isfile(path) else _FolderStore(location)
    if location.lower().startswith(("http://", "https://")):
        refuse_unescaped_login(location)
        return _HttpStore(location, MirrorClient(location, client.budget, client.progress))
    return _FsspecStore(location)


@dataclass(frozen=True)
class _FileSystemStore(ABC):
    location: str

    def read(self, file: BundleFile, start: int = 0) -> Generator[bytes, None, None]:
        return self._read(file.path, start)

    def document(self, path: str) -> bytes | None:
        try:
            with closing(self._read(path, 0)) as chunks:
                return b"".join(next(split_stream(chunks, [limits.LOCK_BYTES])))
        except NotFoundError:
            return None

    @abstractmethod
    def _read(self, path: str, start: int) -> Generator[bytes, None, None]: ...


class _FolderStore(_FileSystemStore):
    def _read(self, path: str, start: int) -> Generator[bytes, None, None]:
        folder = Path(os.path.expanduser(self.location))
        with file_errors(f"read {bundle_name(self.location)}"):
            if not (folder / FORMAT_FOLDER).is_dir():
                raise KernelLockError(f"there is no bundle at {shown(str(folder))}", self._remedy())
            if not (folder / path).is_file():
                raise not_in_bundle(path)
            with open(folder / path, "rb", buffering=0) as stream:
                stream.seek(start)
                yield from iter(partial(stream.read, CHUNK_BYTES), b"")

    def _remedy(self) -> str:
        if shown(self.location) != self.location:
            return f"check the path; a URL begins with `https://`, and an image with `{SCHEME}`"
        if lacks_the_scheme(self.location):
            return f"an image is written {SCHEME}{self.location}"
        return f"name its tar file, or the folder that holds `{FORMAT_FOLDER}`"


@dataclass(frozen=True)
class _HttpStore:
    location: str
    client: Client

    def read(self, file: BundleFile, start: int = 0) -> Generator[bytes, None, None]:
        url, subject = self._address(file.path)
        yield from FileDownload(self.client, url, file.size, subject).read(start)

    def document(self, path: str) -> bytes | None:
        url, subject = self._address(path)

        def attempt() -> bytes:
            with self.client.open(url, subject) as response:
                return self.client.document(response, subject)

        try:
            return self.client.retry(subject, attempt)
        except RefusedError:  # For a file that it lacks, S3 answers 403.
            return None

    def _address(self, path: str) -> tuple[str, str]:
        """Return a file's URL, and its name for messages."""
        folder, mark, query = self.location.partition("?")
        url = f"{folder.rstrip('/')}/{path}{mark}{query}"
        return url, f"{path} from {bundle_name(self.location)}"


class _FsspecStore(_FileSystemStore):
    def _read(self, path: str, start: int) -> Generator[bytes, None, None]:
        name = bundle_name(self.location)
        try:
            import fsspec

            store, root = fsspec.core.url_to_fs(self.location.rstrip("/"))
            with store.open(f"{root}/{path}", "rb", block_size=_FSSPEC_BLOCK_BYTES) as stream:
                if start:
                    stream.seek(start)
                yield from iter(partial(stream.read, CHUNK_BYTES), b"")
        except FileNotFoundError:
            raise not_in_bundle(path) from None
        except ImportError as error:
            raise KernelLockError(
                f"cannot read {name}: {error}",
                "install its fsspec back end, such as `s3fs` for s3:// or `gcsfs` for gs://",
            ) from None
        except Exception as error:  # Back ends share no base class.
            reason = str(error)
            for credentials in re.findall(r"://(.+)@", self.location):
                reason = reason.replace(credentials, "***")
            reason = without_secrets(reason)
            raise KernelLockError(
                f"cannot read {name}: {reason}", "check its address and your credentials"
            ) from None
