"""Bundles: static mirrors of locked files.

A bundle is a folder of packs. A pack is the plain concatenation of some blobs, and its name is
a hash of their list. The lock gives that list, so a reader needs no index, and a writer only
ever adds files. All of this is format 1, and so may never change: see `docs/formats.md`.
"""

import hashlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.files import CHUNK_BYTES, read_chunks, replacing, split_stream
from kernel_lock.hub.client import Client, public_part
from kernel_lock.hub.download import Download
from kernel_lock.hub.failures import NotFoundError
from kernel_lock.hub.inbox import Inbox
from kernel_lock.hub.patience import Patience
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.model import Build, Pin
from kernel_lock.lock.selection import Selection
from kernel_lock.parallel import parallel_each
from kernel_lock.store.layout import Layout, cache_root

_OWN_PACK_ABOVE_BYTES = 1 << 20
_PACKS_AT_ONCE = 4
_FSSPEC_BLOCK_BYTES = 16 << 20
_REBUILD = (
    "run `kernel-lock bundle DIR --target TARGET` with this lock and what `kernel-lock target` "
    "prints here, and copy the bundle again"
)


@dataclass(frozen=True)
class Pack:
    blobs: tuple[Blob, ...]
    builds: frozenset[str]

    @property
    def path(self) -> str:
        listing = "".join(f"{blob}\n" for blob in self.blobs)
        return f"v1/{hashlib.sha256(listing.encode()).hexdigest()}"

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.blobs)

    def split(self, chunks: Iterable[bytes]) -> Iterator[tuple[Blob, Iterator[bytes]]]:
        return zip(
            self.blobs, split_stream(chunks, [blob.size for blob in self.blobs]), strict=True
        )


def packs_of(pin: Pin) -> Iterator[Pack]:
    """Small files that the same builds share go together. A large file goes alone."""
    for names, files in pin.file_groups().items():
        blobs = sorted(set(files.values()))
        if small := tuple(blob for blob in blobs if blob.size <= _OWN_PACK_ABOVE_BYTES):
            yield Pack(small, frozenset(names))
        for blob in blobs:
            if blob.size > _OWN_PACK_ABOVE_BYTES:
                yield Pack((blob,), frozenset(names))


class BundleSource:
    def __init__(self, location: str, patience: Patience) -> None:
        self._location = location
        self._patience = patience
        is_http = location.startswith(("http://", "https://"))
        self._read = (
            self._read_http
            if is_http
            else self._read_fsspec
            if "://" in location
            else self._read_path
        )
        shown = public_part(location) + urlsplit(location).path if is_http else location
        self.name = f"the bundle at {shown}"

    def fetch(self, pin: Pin, inbox: Inbox) -> None:
        # One content can be in the packs of several builds. Only ours need be in the bundle.
        builds = {path.split("/")[1] for path in inbox.missing.values()}
        unclaimed = set(inbox.missing)
        jobs = []
        for pack in packs_of(pin):
            if pack.builds & builds and (wanted := unclaimed.intersection(pack.blobs)):
                unclaimed -= wanted
                jobs.append((pack, wanted))
        client = Client(self._patience, inbox.pulse)
        parallel_each(
            lambda job: self._unpack(pin, *job, client, inbox), jobs, workers=_PACKS_AT_ONCE
        )

    def _unpack(
        self, pin: Pin, pack: Pack, wanted: set[Blob], client: Client, inbox: Inbox
    ) -> None:
        build = min(inbox.missing[blob] for blob in wanted).split("/")[1]
        try:
            with closing(self._read(pack, client)) as chunks:
                for blob, content in pack.split(chunks):
                    if blob in wanted:
                        inbox.receive(blob, content, f"{pack.path} in {self.name}", _REBUILD)
        except NotFoundError:
            raise KernelLockError(
                f"{self.name} lacks the build {build} of {pin.spec} ({pack.path})", _REBUILD
            ) from None

    def _read_path(self, pack: Pack, client: Client) -> Generator[bytes, None, None]:
        path = Path(self._location, pack.path).expanduser()
        with file_errors(f"read {self.name}"):
            if not path.parent.parent.is_dir():
                raise KernelLockError(f"{self.name} is not a folder", "check the bundle's path")
            if not path.is_file():
                raise NotFoundError(f"{path} is missing", _REBUILD)
            yield from read_chunks(path)

    def _read_http(self, pack: Pack, client: Client) -> Generator[bytes, None, None]:
        parts = urlsplit(self._location)
        url = urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{pack.path}"))
        yield from Download(client, url, pack.size, f"{pack.path} from {self.name}")

    def _read_fsspec(self, pack: Pack, client: Client) -> Generator[bytes, None, None]:
        try:
            import fsspec

            store, root = fsspec.core.url_to_fs(self._location.rstrip("/"))
            with store.open(f"{root}/{pack.path}", "rb", block_size=_FSSPEC_BLOCK_BYTES) as file:
                yield from iter(partial(file.read, CHUNK_BYTES), b"")
        except FileNotFoundError:
            raise NotFoundError(f"{pack.path} is missing", _REBUILD) from None
        except ImportError as error:
            raise KernelLockError(
                f"cannot read {self.name}: {error}",
                "install its fsspec back end, such as `s3fs` for s3:// or `gcsfs` for gs://",
            ) from None
        except Exception as error:  # Back ends share no base class.
            raise KernelLockError(
                f"cannot read {self.name}: {error}", "check its address and your credentials"
            ) from error


def write_bundle(folder: str, selection: Selection) -> list[Pack]:
    """Copy cached builds into a bundle. Returns the packs that were not there, or not intact."""
    if "://" in folder:
        raise KernelLockError(
            f"cannot write a bundle to the URL {public_part(folder)}",
            "write it to a folder, and copy that with `aws s3 sync`, `rsync` or the like",
        )
    with file_errors(f"write the bundle at {folder}"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        return [pack for pin, builds in selection for pack in _write(Path(folder), pin, builds)]


def _write(folder: Path, pin: Pin, builds: Sequence[Build]) -> Iterator[Pack]:
    snapshot = Layout(cache_root(), pin).snapshot
    places = {
        blob: snapshot / build.repo_path(path)
        for build in builds
        for path, blob in build.files.items()
    }
    names = {build.name for build in builds}
    for pack in packs_of(pin):
        path = folder / pack.path
        if pack.builds & names and not _is_intact(path, pack):
            path.parent.mkdir(exist_ok=True)
            with replacing(path) as file:
                for blob in pack.blobs:
                    file.writelines(blob.checked(read_chunks(places[blob]), _changed(places[blob])))
            yield pack


def _changed(place: Path) -> KernelLockError:
    return KernelLockError(f"{place} changed in the cache", "run `kernel-lock verify --repair`")


def _is_intact(path: Path, pack: Pack) -> bool:
    if not path.is_file() or path.stat().st_size != pack.size:
        return False
    return all(blob.matches(content) for blob, content in pack.split(read_chunks(path)))
