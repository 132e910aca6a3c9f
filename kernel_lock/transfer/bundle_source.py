"""Reading a bundle: from a path, a static HTTP server, or anything that fsspec can open."""

import os
import re
from collections.abc import Generator
from contextlib import closing
from functools import partial
from pathlib import Path

from kernel_lock import limits
from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.hub.client import Client
from kernel_lock.hub.download import Download, until_intact
from kernel_lock.hub.errors import NotFoundError
from kernel_lock.hub.sink import BlobSink
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.model import Pin
from kernel_lock.text import without_secrets
from kernel_lock.transfer.bundle import FORMAT_FOLDER, BundleFile, bundle_files
from kernel_lock.util.fs import CHUNK_BYTES, read_chunks
from kernel_lock.util.parallel import parallel_each

_FSSPEC_BLOCK_BYTES = 16 << 20
_REBUILD = (
    "run `kernel-lock bundle DIR --target TARGET` with this lock and what `kernel-lock target` "
    "prints here, and copy the bundle again"
)


class BundleSource:
    def __init__(self, location: str, client: Client) -> None:
        self._location = location
        self._client = client
        self._is_remote = "://" in location
        self._is_http = location.lower().startswith(("http://", "https://"))
        self.name = f"the bundle at {without_secrets(location)}"

    def fetch(self, pin: Pin, sink: BlobSink) -> None:
        # One content can be in the files of several builds. Only ours need be in the bundle.
        builds = {path.split("/")[1] for path in sink.missing.values()}
        unclaimed = set(sink.missing)
        jobs = []
        for file in bundle_files(pin):
            if file.builds & builds and (wanted := unclaimed.intersection(file.blobs)):
                unclaimed -= wanted
                jobs.append((file, wanted))
        parallel_each(
            lambda job: self._fetch_file(pin, *job, sink),
            jobs,
            workers=limits.BUNDLE_FILES_AT_ONCE,
        )

    def _fetch_file(self, pin: Pin, file: BundleFile, wanted: set[Blob], sink: BlobSink) -> None:
        build = min(sink.missing[blob] for blob in wanted).split("/")[1]
        origin = f"{file.path} in {self.name}"

        def attempt() -> None:
            if self._is_http and len(file.blobs) == 1:
                return sink.resume(file.blobs[0], self._download(file).read, origin, _REBUILD)
            with closing(self._read(file)) as chunks:
                for blob, content in file.split(chunks):
                    if blob in wanted and blob in sink.missing:
                        sink.receive(blob, content, origin, _REBUILD)

        try:
            if self._is_remote:
                until_intact(self._client, origin, attempt)
            else:
                attempt()
        except NotFoundError:
            raise KernelLockError(
                f"{self.name} lacks the build {build} of {pin.spec} ({file.path})",
                f"check its address; if that is right, {_REBUILD}" if self._is_remote else _REBUILD,
            ) from None

    def _read(self, file: BundleFile) -> Generator[bytes, None, None]:
        if self._is_http:
            yield from self._download(file).read()
        else:
            yield from self._read_fsspec(file) if self._is_remote else self._read_path(file)

    def _download(self, file: BundleFile) -> Download:
        folder, mark, query = self._location.partition("?")
        url = f"{folder.rstrip('/')}/{file.path}{mark}{query}"
        return Download(self._client, url, file.size, f"{file.path} from {self.name}")

    def _read_path(self, file: BundleFile) -> Generator[bytes, None, None]:
        folder = Path(os.path.expanduser(self._location))
        with file_errors(f"read {self.name}"):
            if not (folder / FORMAT_FOLDER).is_dir():
                raise KernelLockError(
                    f"there is no bundle at {folder}",
                    f"name the folder that holds `{FORMAT_FOLDER}`",
                )
            if not (folder / file.path).is_file():
                raise NotFoundError(f"{file.path} is missing", _REBUILD)
            yield from read_chunks(folder / file.path)

    def _read_fsspec(self, file: BundleFile) -> Generator[bytes, None, None]:
        try:
            import fsspec

            store, root = fsspec.core.url_to_fs(self._location.rstrip("/"))
            with store.open(f"{root}/{file.path}", "rb", block_size=_FSSPEC_BLOCK_BYTES) as stream:
                yield from iter(partial(stream.read, CHUNK_BYTES), b"")
        except FileNotFoundError:
            raise NotFoundError(f"{file.path} is missing", _REBUILD) from None
        except ImportError as error:
            raise KernelLockError(
                f"cannot read {self.name}: {error}",
                "install its fsspec back end, such as `s3fs` for s3:// or `gcsfs` for gs://",
            ) from None
        except Exception as error:  # Back ends share no base class.
            reason = without_secrets(str(error))
            for credentials in re.findall(r"://(\S+)@", self._location):
                reason = reason.replace(credentials, "***")
            raise KernelLockError(
                f"cannot read {self.name}: {reason}", "check its address and your credentials"
            ) from None
