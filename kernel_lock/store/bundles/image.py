"""Pushing a bundle as a container image, which `docs/formats.md` describes.

A registry keeps the first copy that it got of a digest, even a damaged one. So a repair pushes the
same content with padding at its end, which gives it a new digest.
"""

import hashlib
import json
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.file_sets import FetchPlan
from kernel_lock.log import logger
from kernel_lock.remote.errors import NotFoundError
from kernel_lock.remote.http import RetryBudget
from kernel_lock.remote.image_name import ImageName
from kernel_lock.remote.registry import INDEX, MANIFEST, Registry, WrongDigestError, digest_of
from kernel_lock.store.bundles.format import (
    SMALL_FILE_BYTES,
    CachedFile,
    Contents,
    Tar,
    cached_files,
    entry_size,
)
from kernel_lock.store.bundles.image_store import CREATED_BY, tagged_bundle
from kernel_lock.text import byte_size
from kernel_lock.util.parallel import parallel_map
from kernel_lock.util.progress import Progress

_TAR_OVERHEAD_BYTES = 2048

_Files = Sequence[CachedFile]
_Layer = list[CachedFile]

_COPIES = 8  # of one content, if all but the last are damaged
_CONFIG = "application/vnd.oci.image.config.v1+json"
_LAYER = "application/vnd.oci.image.layer.v1.tar"
# The files suit any machine, but a runtime refuses an image that doesn't name its own.
_PLATFORMS = [{"os": "linux", "architecture": name} for name in ("amd64", "arm64")]


@dataclass(frozen=True)
class Push:
    digest: str
    layers: int
    sent: list[int]
    """The sizes of the layers that the registry lacked."""


class _Stored(NamedTuple):
    layer: Tar
    digest: str
    was_sent: bool


def push_image(
    image: ImageName,
    wanted: Iterable[FetchPlan],
    contents: Contents,
    labels: Mapping[str, str],
    progress: Progress,
) -> Push:
    """Push the wanted files as an image. The tag moves last, so no reader sees half an image.

    If the tag already holds these files, the push can only be meant as a repair, and reads back
    what the registry has.
    """
    registry = Registry(image, RetryBudget.for_command(), progress, push=True)
    plan = plan_layers(cached_files(snapshot, sets) for snapshot, sets in wanted)
    _warn_of_limits(plan)
    files = [file for layer in plan for file in layer]
    # Each file is read twice: for its layer's digest, and to be sent or read back.
    progress.expect(len(files), 2 * sum(file.size for file in files), "Packing")
    layers = [*(Tar(layer, progress) for layer in plan), Tar(contents.documents())]
    paths = {path for layer in layers for path in layer.offsets}
    upload = _Upload(registry, reads_back=tagged_bundle(registry) in (paths, set()))
    stored = list(parallel_map(upload.layer, layers, workers=limits.BUNDLE_FILES_AT_ONCE))
    manifests = [_push_manifest(upload, stored, platform, labels) for platform in _PLATFORMS]
    index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests, "annotations": labels}
    tagged_bundle(registry)  # A push can take hours, in which another image may have got the tag.
    digest = upload.manifest(INDEX, index, image.reference)["digest"]
    return Push(digest, len(stored), [each.layer.size for each in stored if each.was_sent])


def destination(location: str) -> ImageName:
    image = ImageName.parse(location)
    if image.digest:
        raise KernelLockError(
            f"cannot push to {image}: a digest follows from the content", "name a tag instead"
        )
    return image


def plan_layers(snapshots: Iterable[_Files]) -> list[_Files]:
    """Return the files of each layer, given the files of each pin.

    Layers are as small as the limit on their number allows, since a failed upload starts its layer
    again. That limit is exceeded only if layers would otherwise be too large for a registry.
    """
    distinct = list(_each_file_once(snapshots))
    for share in (8, 4, 2, 1):
        layers = _plan(distinct, limits.LAYER_BYTES // share - _TAR_OVERHEAD_BYTES)
        if len(layers) <= limits.IMAGE_LAYERS:
            break
    return [sorted(layer, key=lambda file: file.path) for layer in layers]


def _plan(snapshots: Sequence[_Files], most: int) -> list[_Layer]:
    """Give each file a layer, and merge layers up to `most` bytes while there are too many.

    Layers are merged within a pin, so that its update leaves the others' alone. The
    smallest go first, as they cost the least to send again.
    """
    plans = [_unmerged(files, most) for files in snapshots]
    by_size = sorted(plans, key=lambda plan: sum(map(_size, plan)))
    for key in (_is_shared, lambda _: 0):
        for plan in by_size:
            if sum(map(len, plans)) > limits.IMAGE_LAYERS:
                plan[:] = _merged(plan, key, most)
    layers = [layer for plan in plans for layer in plan]
    return _merged(layers, _bucket, most) if len(layers) > limits.IMAGE_LAYERS else layers


def _unmerged(files: _Files, most: int) -> list[_Layer]:
    """Return a layer for each file, except that small plain files share layers."""
    small = [[file] for file in files if _is_small_plain_file(file)]
    others = [[file] for file in files if not _is_small_plain_file(file)]
    return [*_merged(small, lambda _: 0, most), *others]


def _each_file_once(snapshots: Iterable[_Files]) -> Iterator[_Files]:
    seen: set[str] = set()
    for files in snapshots:
        yield list({file.path: file for file in files if file.path not in seen}.values())
        seen.update(file.path for file in files)


def _merged(layers: list[_Layer], key: Callable[[CachedFile], int], most: int) -> list[_Layer]:
    """Merge layers whose first files have the same `key`, up to `most` bytes for each layer."""
    merged: defaultdict[int, list[_Layer]] = defaultdict(list)
    sizes: dict[int, int] = {}  # By the identity of each merged layer.
    for layer in layers:
        alike, size = merged[key(layer[0])], _size(layer)
        home = next((each for each in alike if sizes[id(each)] + size <= most), None)
        if home is None:
            alike.append(home := [])
        home += layer
        sizes[id(home)] = sizes.get(id(home), 0) + size
    return [layer for alike in merged.values() for layer in alike]


def _size(layer: _Layer) -> int:
    return sum(entry_size(file.size) for file in layer)


def _is_small_plain_file(file: CachedFile) -> bool:
    return file.is_plain and file.size <= SMALL_FILE_BYTES


def _is_shared(file: CachedFile) -> bool:
    """Tell whether several builds have this file. Such files, like headers, change less often."""
    return len(file.sets) > 1


def _bucket(file: CachedFile) -> int:
    return zlib.crc32(file.repo.encode()) % limits.IMAGE_LAYERS


@dataclass(frozen=True)
class _Upload:
    """The upload of an image's parts. Methods that store a document return its descriptor."""

    registry: Registry
    reads_back: bool

    def layer(self, layer: Tar) -> _Stored:
        copies = list(_copies(layer))
        while copies[1:] and self.registry.has_blob(copies[1][1]):
            del copies[0]  # An earlier push found it damaged.
        for copy, digest in copies:
            if self.registry.put_blob(digest, copy.size, copy):
                return _Stored(copy, digest, was_sent=True)
            if not self.reads_back or self._is_intact(digest, copy.size):
                layer.progress.advance(sum(file.size for file in layer.files), "Packing")
                return _Stored(copy, digest, was_sent=False)
        raise self._always_damaged()

    def config(self, document: object) -> dict[str, Any]:
        def put(digest: str, content: bytes) -> None:
            self.registry.put_blob(digest, len(content), [content])

        return self._document(_CONFIG, document, put, self.registry.small_blob)

    def manifest(self, media_type: str, document: object, tag: str | None = None) -> dict[str, Any]:
        def put(digest: str, content: bytes) -> None:
            self.registry.put_manifest(tag or digest, media_type, content)

        return self._document(media_type, document, put, self.registry.manifest)

    def _document(
        self,
        media_type: str,
        document: object,
        put: Callable[[str, bytes], None],
        get: Callable[[str], bytes],
    ) -> dict[str, Any]:
        for content in (_encode(document) + b"\n" * number for number in range(_COPIES)):
            put(digest := digest_of([content]), content)
            with suppress(NotFoundError, WrongDigestError):
                if not self.reads_back or get(digest):
                    return {"mediaType": media_type, "digest": digest, "size": len(content)}
        raise self._always_damaged()

    def _is_intact(self, digest: str, size: int) -> bool:
        with suppress(NotFoundError):
            subject = f"a layer of {self.registry.image}"
            return digest_of(self.registry.read_blob(digest, 0, size, subject)) == digest
        return False

    def _always_damaged(self) -> KernelLockError:
        return KernelLockError(
            f"cannot repair {self.registry.image}: {_COPIES} copies of one part came back damaged",
            "check the registry's storage, and any proxy before it",
        )


def _copies(layer: Tar) -> Iterator[tuple[Tar, str]]:
    """Yield the layer with ever more padding, and its digest."""
    hasher, block = hashlib.sha256(), bytes(tarfile.BLOCKSIZE)
    for chunk in layer:
        hasher.update(chunk)
    for number in range(_COPIES):
        yield replace(layer, padding=block * number), f"sha256:{hasher.hexdigest()}"
        hasher.update(block)


def _warn_of_limits(plan: Sequence[_Files]) -> None:
    remedy = "if that is in your way, write a folder or tar file, or pass `--no-files`"
    largest = max(plan, key=lambda layer: Tar(layer).size, default=[])
    if (size := Tar(largest).size) > limits.LAYER_BYTES:
        logger.warning(
            "a file of %s needs a layer of %s, and GHCR for one takes at most %s; %s",
            largest[0].repo,
            byte_size(size),
            byte_size(limits.LAYER_BYTES),
            remedy,
        )
    if len(plan) > limits.IMAGE_LAYERS:
        logger.warning(
            "the image needs %d layers, which `--from` reads and a container runtime may not; %s",
            len(plan),
            remedy,
        )


def _push_manifest(
    upload: _Upload,
    stored: Sequence[_Stored],
    platform: dict[str, str],
    labels: Mapping[str, str],
) -> dict[str, Any]:
    # Annotations would be the usual place for the offsets, but Docker's format drops them.
    history = [
        {"created_by": CREATED_BY, "comment": _encode(each.layer.offsets).decode()}
        for each in stored
    ]
    rootfs = {"type": "layers", "diff_ids": [each.digest for each in stored]}
    config = {**platform, "config": {"Labels": labels}, "rootfs": rootfs, "history": history}
    layers = [
        {"mediaType": _LAYER, "digest": each.digest, "size": each.layer.size} for each in stored
    ]
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": upload.config(config),
        "layers": layers,
        "annotations": labels,
    }
    return {**upload.manifest(MANIFEST, manifest), "platform": platform}


def _encode(document: object) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()
