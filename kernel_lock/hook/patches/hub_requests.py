"""Answering the HTTP requests that `huggingface_hub` makes about a locked repository.

Many of its functions, `HfFileSystem` and transformers itself build such requests. Answering them
where they are sent covers all of these, and leaves their logic as it is.
"""

import glob
import json
import posixpath
import re
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote

from huggingface_hub import constants

from kernel_lock import limits
from kernel_lock.hook.answers import Answers
from kernel_lock.hook.checked_folders import cached_files
from kernel_lock.hook.fetching import DownloadOptions
from kernel_lock.hook.patches.hub_callers import CurrentAnswers, answers_for, any_answers
from kernel_lock.hook.report import warn_once
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.pins import FilesPin
from kernel_lock.util.fs import CHUNK_BYTES

_THE_HUB = ("https://huggingface.co", "https://hf.co")
_NAME = r"(?P<name>(?:[^/]+/)??[^/]+)"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+)"
_TYPE = r"(?P<type>model|dataset|space)s"
_PATH = r"/(?P<path>.+)"
_ROUTES = (
    rf"/api/{_TYPE}/{_NAME}/(?P<route>revision|tree|paths-info)/{_REVISION}(?:/(?P<path>.*))?",
    rf"/api/{_TYPE}/{_NAME}/(?P<route>auth-check)",
    rf"/api/models/{_NAME}/(?P<route>safetensors-metadata){_PATH}",
    rf"/api/{_TYPE}/(?P<name>(?:[^/]+/)?[^/]+)(?P<route>)",
    rf"/api/(?P<route>resolve)-cache/{_TYPE}/{_NAME}/(?P<revision>[0-9a-f]{{40,64}}){_PATH}",
    rf"(?:/(?P<type>dataset|space)s|(?!/(?:api|buckets|datasets|kernels|spaces)/))"
    rf"/{_NAME}/(?P<route>resolve|raw)/{_REVISION}{_PATH}",
)
# Another endpoint may have a path of its own, which ends where one of the Hub's routes begins.
_OTHER_ENDPOINT = (
    rf"\w+://[^/]+(?:/.*?)??(?=/api/(?:{_TYPE}|resolve-cache)/"
    r"|/(?:buckets|datasets|kernels|spaces)/|/(?:[^/]+/)?[^/]+/resolve/)"
)
# The library asks for this list once a day, only to fill in its User-Agent header.
_TELEMETRY = "/api/agent-harnesses"


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes | Iterator[bytes] = b""


class ToHub(NamedTuple):
    """The answer to a request that the lock can't answer: send it, for the pinned commit."""

    commit: str


def responder_for(
    httpx: Any, client: Any, request: Any, current: CurrentAnswers, *, stream: bool
) -> Callable[[], Any] | None:
    """Return a function that gives the lock's response, or `None` if the request is not for us.

    The function, too, may return `None`, for a request that is to be sent after all.
    """
    url = _without_login(str(request.url)).partition("?")[0]
    is_ours = request.headers.get("user-agent", "").startswith("kernel-lock/")
    if is_ours or (endpoint := _endpoint_of(url, client, request)) is None:
        return None

    def respond() -> Any:
        if (reply := _reply(request, endpoint, url[len(endpoint) :], current)) is None:
            return None
        body: Any = reply.body
        if not isinstance(body, bytes):
            is_async = isinstance(client, httpx.AsyncClient)
            body = b"".join(body) if not stream else _as_async(body) if is_async else body
        return httpx.Response(reply.status, headers=reply.headers, content=body, request=request)

    return respond


async def _as_async(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk


def _reply(request: Any, endpoint: str, path: str, current: CurrentAnswers) -> Reply | None:
    if path == _TELEMETRY:
        return Reply(404, {}) if any_answers(current) else None
    found = next(filter(None, (re.fullmatch(route, path) for route in _ROUTES)), None)
    if not (found and (request.method in ("GET", "HEAD") or found["route"] == "paths-info")):
        return None
    parts = {key: unquote(value) for key, value in found.groupdict().items() if value is not None}
    repo_type = parts.pop("type", None)
    if not (answers := answers_for(current, repo_type, parts["name"], parts.get("revision"))):
        return None
    reply = reply_to(request, answers, _download(request, endpoint), **parts)
    if not isinstance(reply, ToHub):
        return reply
    pinned = f"{path}/revision/{reply.commit}"
    if "revision" in parts:
        pinned = path[: found.start("revision")] + reply.commit + path[found.end("revision") :]
    target = request.url.raw_path.decode().replace(path, pinned, 1)
    request.url = request.url.copy_with(raw_path=target.encode())
    return None


def _endpoint_of(url: str, client: Any, request: Any) -> str | None:
    """Return the part of a URL that is the address of a Hub, or `None` if it is for no Hub."""
    for endpoint in (constants.ENDPOINT, *_THE_HUB):
        base = _without_login(endpoint).rstrip("/")
        if url.lower().startswith(f"{base.lower()}/"):
            return base
    # Any other server is a Hub only if it is `huggingface_hub` that asks.
    modules = (str(getattr(hook, "__module__", "")) for hook in client.event_hooks["request"])
    is_library = any(module.startswith("huggingface_hub.") for module in modules)
    if is_library or "hf_hub/" in request.headers.get("user-agent", ""):
        return (found := re.match(_OTHER_ENDPOINT, url)) and found[0]
    return None


def _download(request: Any, endpoint: str) -> DownloadOptions:
    """Return the options that fetch a file with this request's login, from where it was sent."""
    login = {name: value for name, value in request.headers.items() if name == "authorization"}
    is_usual = endpoint == _without_login(constants.ENDPOINT).rstrip("/")
    # Code often spells out the Hub's address where only a mirror is in reach.
    use_usual = is_usual or (endpoint in _THE_HUB and not login)
    return DownloadOptions(endpoint=None if use_usual else endpoint, token=False, headers=login)


def _without_login(url: str) -> str:
    """Return a URL without its user, password and default port, so that two can be compared."""
    return re.sub(r"^(\w+://)(?:[^/]*@)?([^/]*?)(?::443|:80)?(?=/|$)", r"\1\2", url)


def reply_to(
    request: Any,
    answers: Answers,
    download: DownloadOptions,
    *,
    name: str,
    route: str,
    revision: str | None = None,
    path: str = "",
) -> Reply | ToHub | None:
    """Return the lock's reply, or `None` if the request is to go to the Hub as it is.

    A question about an unlocked repository goes there, as it loads nothing. A download is refused.
    """
    if route == "safetensors-metadata":
        return _shard_headers(answers, download, name, path)
    if route == "raw":  # The same as `resolve`, except that a large file gives its pointer.
        pin, route = answers.pin(name, revision), "resolve"
        if pin and (blob := pin.blob(path)) and not blob.in_git:
            return ToHub(pin.commit)
    if route == "resolve" and request.method == "GET":
        return _file(request, answers, download, name, revision, path)
    # An unnamed revision is `main`. Another pin may stand in only while `main` can't be loaded.
    is_exact = revision or answers.allows_unlocked(name)
    pin = answers.pin(name, revision) if is_exact else answers.any_pin(name)
    if pin is None:
        return None
    if route in ("", "revision", "auth-check"):
        return Reply(200, {}) if route == "auth-check" else _info(request, name, pin)
    path, is_recursive = path.strip("/"), request.url.params.get("recursive", "") == "true"
    paths = parse_qs(request.read().decode()).get("paths", []) if route == "paths-info" else [path]
    if route == "tree":
        globs = [posixpath.join(glob.escape(path), "**")]
    else:
        globs = [glob.escape(each) for each in paths if _entry(pin, each) is None]
    if not all(answers.lists_all(pin, each) for each in globs):
        if not download.reaches_hub:
            answers.pin_to_list(name, revision, globs)  # It says how to lock those.
        return ToHub(pin.commit)
    if route == "resolve":
        blob = pin.blob(path)
        return Reply(200, _file_headers(pin, blob)) if blob else _absent(pin)
    if route == "tree":
        return _tree(pin, path, is_recursive)
    return _json([entry for each in paths if (entry := _entry(pin, each))])


def file_entry(path: str, blob: Blob) -> dict[str, Any]:
    """Return a file's record as the Hub lists it. A large file's `oid` is its LFS pointer's."""
    entry = {"type": "file", "path": path, "size": blob.size, "oid": blob.digest}
    if blob.in_git:
        return entry
    if blob.is_xet:  # The text of its pointer is not known, so this `oid` only stands in.
        return {**entry, "xetHash": blob.digest}
    pointer = (
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{blob.digest}\nsize {blob.size}\n"
    )
    large = {"oid": blob.digest, "size": blob.size, "pointerSize": len(pointer)}
    return {**entry, "oid": Blob.of(pointer.encode(), "git-sha1").digest, "lfs": large}


def _entry(pin: FilesPin, path: str) -> dict[str, Any] | None:
    if blob := pin.blob(path):
        return file_entry(path, blob)
    is_folder = path and path in pin.folders
    return {"type": "directory", "path": path, "size": 0, "oid": ""} if is_folder else None


def _tree(pin: FilesPin, folder: str, is_recursive: bool) -> Reply:
    if folder not in pin.folders:
        return _absent(pin)
    paths = [*pin.folders[folder]]
    for path in paths if is_recursive else ():
        paths += pin.folders.get(path, ())
    return _json([_entry(pin, path) for path in sorted(paths)])


def _info(request: Any, name: str, pin: FilesPin) -> Reply | ToHub:
    params = request.url.params
    info: dict[str, Any] = {
        "id": name,
        "author": name.rpartition("/")[0] or None,
        "sha": pin.commit,
        "pipeline_tag": pin.pipeline_tag,
        "library_name": pin.library_name,
        "tags": pin.tags,
    }
    if pin.lists_whole_commit:  # Else the caller gets `None`, and no list that passes for whole.
        info["siblings"] = [_sibling(*each, "blobs" in params) for each in pin.all_files.items()]
    wanted = {*params.get_list("expand"), *(["siblings"] if "blobs" in params else [])}
    return ToHub(pin.commit) if "securityStatus" in params or wanted - info.keys() else _json(info)


def _sibling(path: str, blob: Blob, with_hashes: bool) -> dict[str, Any]:
    if not with_hashes:
        return {"rfilename": path}
    entry = file_entry(path, blob)
    large = {**entry["lfs"], "sha256": blob.digest} if "lfs" in entry else None
    return {"rfilename": path, "size": blob.size, "blobId": entry["oid"], "lfs": large}


def _file(
    request: Any,
    answers: Answers,
    download: DownloadOptions,
    name: str,
    revision: str | None,
    path: str,
) -> Reply | ToHub | None:
    pin = answers.pin(name, revision)
    if pin and answers.streams(pin, path) and not cached_files(pin, [path], download):
        return _stream(answers, pin, download)
    if (pin := answers.pin_to_read(name, revision, [path])) is None:
        return None
    if (blob := pin.blob(path)) is None:
        return _absent(pin)
    is_large = blob.size > limits.PREFETCH_BYTES
    if "range" in request.headers and is_large and not cached_files(pin, [path], download):
        warn_once(
            f"the job asks for a part of a file of {pin.spec}. Only a whole file can be checked "
            "against the lock, so each such file is fetched whole"
        )
    file = answers.folder(pin, [path], download) / path
    size, headers = blob.size, _file_headers(pin, blob)
    wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("range", ""))
    if not (wanted and any(wanted.groups())):
        return Reply(200, headers, _read(file, 0, size))
    if wanted[1]:
        start, end = int(wanted[1]), min(int(wanted[2] or size) + 1, size)
    else:
        start, end = max(size - int(wanted[2]), 0), size
    if start >= end:
        return Reply(416, {"Content-Range": f"bytes */{size}"})
    part = {"Content-Length": str(end - start), "Content-Range": f"bytes {start}-{end - 1}/{size}"}
    return Reply(206, headers | part, _read(file, start, end))


def _shard_headers(
    answers: Answers, download: DownloadOptions, name: str, index_path: str
) -> Reply | None:
    """Return an index and the header of each of its shards. The Hub would read those of `main`."""
    if (pin := answers.pin_to_read(name, None, [index_path])) is None:
        return None
    if pin.blob(index_path) is None:
        return _absent(pin)
    index = json.loads((answers.folder(pin, [index_path], download) / index_path).read_bytes())
    parent = posixpath.dirname(index_path)
    shards = {shard: posixpath.join(parent, shard) for shard in index["weight_map"].values()}
    if (pin := answers.pin_to_read(name, None, [*shards.values()])) is None:
        return None
    folder, headers = answers.folder(pin, shards.values(), download), {}
    for shard, path in shards.items():
        with (folder / path).open("rb") as file:
            headers[shard] = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return _json({"index": index, "headers": headers})


def _stream(answers: Answers, pin: FilesPin, download: DownloadOptions) -> ToHub:
    if not download.reaches_hub:
        answers.refuse(
            pin,
            f"{pin.spec.title} is streamed from the Hub, which this job may not reach",
            "run the job online; or delete `streaming` from its entry in pyproject.toml, "
            "run `kernel-lock lock`, and then `sync` or `bundle` again",
        )
    answers.note_read(pin)
    return ToHub(pin.commit)


def _read(path: Path, start: int, end: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        while chunk := file.read(min(CHUNK_BYTES, end - file.tell())):
            yield chunk


def _file_headers(pin: FilesPin, blob: Blob) -> dict[str, str]:
    return {
        "X-Repo-Commit": pin.commit,
        "ETag": f'"{blob.digest}"',
        "Content-Length": str(blob.size),
        "Accept-Ranges": "bytes",
    }


def _absent(pin: FilesPin) -> Reply:
    return Reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": pin.commit})


def _json(value: object) -> Reply:
    return Reply(200, {"Content-Type": "application/json"}, json.dumps(value).encode())
