"""Answering the HTTP requests that `huggingface_hub` makes about a locked model.

Many of its functions, `HfFileSystem` and transformers itself build such requests. Answering them
where they are sent covers all of these, and leaves their logic as it is.
"""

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
from kernel_lock.hook.patches.hub_callers import CurrentAnswers, answers_for
from kernel_lock.hook.report import warn_once
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.pins import FilesPin
from kernel_lock.util.fs import CHUNK_BYTES

_THE_HUB = ("https://huggingface.co", "https://hf.co")
_NAME = r"(?P<name>(?:[^/]+/)??[^/]+)"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+)"
_ROUTES = (
    rf"/api/models/{_NAME}/(?P<route>revision|tree|paths-info)/{_REVISION}(?:/(?P<path>.*))?",
    rf"/api/models/{_NAME}/(?P<route>auth-check)",
    r"/api/models/(?P<name>(?:[^/]+/)?[^/]+)(?P<route>)",
    rf"/api/(?P<route>resolve)-cache/models/{_NAME}/(?P<revision>[0-9a-f]{{40,64}})/(?P<path>.+)",
    rf"/(?!(?:api|buckets|datasets|kernels|spaces)/){_NAME}/(?P<route>resolve)/{_REVISION}/(?P<path>.+)",
)
# Another endpoint may have a path of its own, which ends where one of the Hub's routes begins.
_OTHER_ENDPOINT = (
    r"\w+://[^/]+(?:/.*?)??(?=/api/(?:models|resolve-cache)/"
    r"|/(?:buckets|datasets|kernels|spaces)/|/(?:[^/]+/)?[^/]+/resolve/)"
)
# The library asks for this list once a day, only to fill in its User-Agent header.
_TELEMETRY = "/api/agent-harnesses"


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes | Iterator[bytes] = b""


def responder_for(
    httpx: Any, client: Any, request: Any, models: CurrentAnswers, *, stream: bool
) -> Callable[[], Any] | None:
    """Return a function that gives the lock's response, or `None` if the request is not for us.

    The function, too, may return `None`, for a request that is to be sent after all.
    """
    url = _without_login(str(request.url)).partition("?")[0]
    is_ours = request.headers.get("user-agent", "").startswith("kernel-lock/")
    if is_ours or (endpoint := _endpoint_of(url, client, request)) is None:
        return None

    def respond() -> Any:
        if (reply := _reply(request, endpoint, url[len(endpoint) :], models)) is None:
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


def _reply(request: Any, endpoint: str, path: str, models: CurrentAnswers) -> Reply | None:
    if path == _TELEMETRY:
        return Reply(404, {}) if answers_for(models, "") else None
    found = next(filter(None, (re.fullmatch(route, path) for route in _ROUTES)), None)
    if not (found and (request.method in ("GET", "HEAD") or found["route"] == "paths-info")):
        return None
    parts = {key: unquote(value) for key, value in found.groupdict().items() if value is not None}
    if not (answers := answers_for(models, parts["name"], parts.get("revision"))):
        return None
    return reply_to(request, answers, _download(request, endpoint), **parts)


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
) -> Reply | None:
    """Return the lock's reply, or `None` if the request is to go to the Hub.

    A question about an unlocked model goes there, since it loads nothing. A download is refused.
    """
    if route == "resolve" and request.method == "GET":
        return _file(request, answers, download, name, revision, path)
    # An unnamed revision is `main`. Another pin may stand in only while `main` can't be loaded.
    is_exact = revision or answers.allows_unlocked(name)
    pin = answers.pin(name, revision) if is_exact else answers.any_pin(name)
    if pin is None:
        return None
    if route == "resolve":
        blob = pin.blob(path)
        return Reply(200, _file_headers(pin, blob)) if blob else _absent(pin)
    if route == "tree":
        return _tree(pin, path.strip("/"), request.url.params.get("recursive", "") == "true")
    if route == "paths-info":
        entries, wanted = _entries(pin), parse_qs(request.read().decode()).get("paths", [])
        return _json([entries[each] for each in wanted if each in entries])
    return Reply(200, {}) if route == "auth-check" else _model_info(request, name, pin)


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


def _entries(pin: FilesPin) -> dict[str, dict[str, Any]]:
    entries = {path: file_entry(path, blob) for path, blob in pin.all_files.items()}
    for path in list(entries):
        while (path := posixpath.dirname(path)) and path not in entries:
            entries[path] = {"type": "directory", "path": path, "size": 0, "oid": ""}
    return dict(sorted(entries.items()))


def _tree(pin: FilesPin, folder: str, is_recursive: bool) -> Reply:
    prefix = f"{folder}/" if folder else ""
    listing = [
        entry
        for path, entry in _entries(pin).items()
        if path.startswith(prefix) and (is_recursive or posixpath.dirname(path) == folder)
    ]
    return _json(listing) if listing or not folder else _absent(pin)


def _model_info(request: Any, name: str, pin: FilesPin) -> Reply | None:
    params = request.url.params
    info = {
        "id": name,
        "author": name.rpartition("/")[0] or None,
        "sha": pin.commit,
        "pipeline_tag": pin.pipeline_tag,
        "library_name": pin.library_name,
        "tags": pin.tags,
        "siblings": [_sibling(*each, "blobs" in params) for each in pin.all_files.items()],
    }
    asks_for_more = "securityStatus" in params or set(params.get_list("expand")) - info.keys()
    if not asks_for_more:
        return _json(info)
    # The lock doesn't hold these facts, so the Hub is asked for those of the pinned commit.
    before, found, _ = request.url.path.partition(f"/api/models/{name}")
    request.url = request.url.copy_with(path=f"{before}{found}/revision/{pin.commit}")
    return None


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
) -> Reply | None:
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
