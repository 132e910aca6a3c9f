"""`run --record` inside the job: noting the other hosts that it needs, which no lock covers.

HTTP clients are watched where they take a request, since the socket may lead to a proxy. Any other
client is watched at the socket. Each note is an empty file, named by the host and the caller, so
ranks need no lock, and a job that is killed loses nothing. No more of a URL than its host is kept.
"""

import functools
import ipaddress
import os
import re
import socket
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from kernel_lock.hook.report import warn_once
from kernel_lock.text import without_secrets

HOSTS_VARIABLE = "_KERNEL_LOCK_HOSTS"
"""Private. Set by `run --record` to the folder for its job's notes."""
MAX_HOSTS = 100
"""The most hosts that one process notes for one caller, which may be reading a list of URLs."""

_HUB_DOMAINS = ("huggingface.co", "hf.co")
_OUR_CLIENTS = ("kernel_lock.remote", "kernel_lock.store")
# The clients whose requests are watched, with the packages that make their connections.
_HTTP_CLIENTS = (
    *("urllib.request", "urllib3", "requests", "aiohttp", "aiohappyeyeballs"),
    *("httpx", "httpx2", "httpcore", "httpcore2", "anyio"),
)
_FORWARDERS = ("kernel_lock", "fsspec", *_HTTP_CLIENTS, *sys.stdlib_module_names)
_RENDEZVOUS = ("torch.distributed", "multiprocessing.connection", "ray")
_FSSPEC_WAIT = ("fsspec.asyn", "sync")

_noted: dict[str, set[str]] = defaultdict(set)
_names: dict[str, str] = {}
"""The name that each address was looked up by."""


class Contact(NamedTuple):
    host: str
    caller: str
    """The module that asked, or the file name of the job's script."""


def read_contacts(folder: Path) -> list[Contact]:
    notes = (path.name.partition(" ") for path in folder.glob("* *"))
    return sorted(Contact(host, caller) for host, _, caller in notes)


def is_within(module: str, packages: Iterable[str]) -> bool:
    return f"{module}.".startswith(tuple(f"{package}." for package in packages))


def host_watchers() -> dict[str, Callable[[ModuleType], None]]:
    """Return the function that watches each module, once that is imported."""
    return {
        "socket": _watch_sockets,
        "urllib.request": _watch_urllib,
        "urllib3.connectionpool": _watch_urllib3,
        "aiohttp.connector": _watch_aiohttp,
        **dict.fromkeys(["httpx", "httpx2"], _watch_httpx),
        # With a warm cache these make no request, but they would on another machine.
        "tiktoken.load": _watch_tiktoken,
        "torch.hub": _watch_torch_hub,
    }


def _before(owner: Any, name: str, listener: Callable[..., None]) -> None:
    """Pass each call of a function to `listener` first. No failure of that may harm the job."""
    if (original := getattr(owner, name, None)) is None:
        return

    @functools.wraps(original)
    def watched(*arguments: Any, **options: Any) -> Any:
        with suppress(Exception):
            listener(*arguments, **options)
        return original(*arguments, **options)

    setattr(owner, name, watched)


def _watch_urllib(module: ModuleType) -> None:
    def on_open(opener: Any, fullurl: Any, *_: Any, **__: Any) -> None:
        _note_url(getattr(fullurl, "full_url", fullurl))

    _before(module.OpenerDirector, "open", on_open)


def _watch_urllib3(module: ModuleType) -> None:
    def on_open(pool: Any, method: str, url: str, *_: Any, **__: Any) -> None:
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        _note_url(f"{pool.scheme}://{host}{url}" if url.startswith("/") else url)

    _before(module.HTTPConnectionPool, "urlopen", on_open)


def _watch_aiohttp(module: ModuleType) -> None:
    _before(module.BaseConnector, "connect", lambda _, req, *__, **___: _note_url(str(req.url)))


def _watch_httpx(module: ModuleType) -> None:
    def on_request(transport: Any, request: Any) -> None:
        if not is_the_hub(request.url.host) or is_within(_caller(), ["huggingface_hub.inference"]):
            _note(request.url.host)

    _before(getattr(module, "HTTPTransport", None), "handle_request", on_request)
    _before(getattr(module, "AsyncHTTPTransport", None), "handle_async_request", on_request)


def _watch_tiktoken(module: ModuleType) -> None:
    _before(module, "read_file_cached", lambda blobpath, *_, **__: _note_url(blobpath))


def _watch_torch_hub(module: ModuleType) -> None:
    _before(module, "load_state_dict_from_url", lambda url, *_, **__: _note_url(url, "torch.hub"))
    _before(module, "_get_cache_or_reload", lambda *_, **__: _note("github.com"))


def _watch_sockets(module: ModuleType) -> None:
    look_up = module.getaddrinfo

    @functools.wraps(look_up)
    def getaddrinfo(host: Any, port: Any, *arguments: Any, **options: Any) -> Any:
        name = os.fsdecode(host) if isinstance(host, bytes) else str(host or "")
        if port:  # Without one, a program only asks whose a name is.
            with suppress(Exception):
                _note_connection(name)
        found = look_up(host, port, *arguments, **options)
        for *_, address in found:
            _names.setdefault(address[0], name)
        return found

    def on_connect(connection: socket.socket, address: Any) -> None:
        # Programs learn their own address by connecting a UDP socket, which sends nothing.
        if connection.type == socket.SOCK_STREAM and isinstance(address, tuple):
            _note_connection(_names.get(address[0]) or address[0])

    vars(module)["getaddrinfo"] = getaddrinfo
    _before(module.socket, "connect", on_connect)


def _note_connection(host: str) -> None:
    """Note a host that a socket is for, unless it is a rank or its request was noted already."""
    modules = [*map(_module_of, _stack())]
    # An event loop looks names up on a thread that shows no caller.
    if _caller() and not any(is_within(each, _HTTP_CLIENTS) for each in modules):
        inner = next(each for each in modules if not is_within(each, ["kernel_lock", "socket"]))
        if not (is_within(inner, _RENDEZVOUS) or is_the_hub(host)):
            _note(host)


def _note_url(url: str, caller: str | None = None) -> None:
    """Note a request that the lock doesn't hear, as it hears only httpx."""
    parts = urlsplit(without_secrets(url))
    is_unlocked_file = "/resolve/" in parts.path and not is_within(_caller(), ["evaluate"])
    if parts.hostname and (is_unlocked_file or not is_the_hub(parts.hostname)):
        _note(parts.hostname, caller)


def _note(host: str, caller: str | None = None) -> None:
    host, caller = host.lower().rstrip("."), caller or _caller()
    noted = _noted[caller]
    if host in noted or len(noted) >= MAX_HOSTS or not _is_another_machine(host):
        return
    if _is_hub_traffic(caller):
        return
    noted.add(host)
    try:
        Path(os.environ[HOSTS_VARIABLE], f"{host} {caller}").touch()
    except OSError:  # The recording has ended, or this node can't reach its folder.
        warn_once(f"not locked: {caller or 'the job'} uses {host}")


def _is_hub_traffic(caller: str) -> bool:
    """Tell whether a request is for a mirror's CDN, a bundle, or the Hub's count of downloads."""
    if is_within(caller, ["huggingface_hub"]):
        return not is_within(caller, ["huggingface_hub.inference"])
    return any(
        is_within(_module_of(frame), _OUR_CLIENTS) or frame.f_code.co_name == "increase_load_count"
        for frame in _stack()
    )


def is_the_hub(host: str) -> bool:
    endpoint = urlsplit(os.environ.get("HF_ENDPOINT", "")).hostname
    return f".{host}".endswith(tuple(f".{each}" for each in (*_HUB_DOMAINS, endpoint) if each))


def _is_another_machine(host: str) -> bool:
    own = ("localhost", socket.gethostname(), os.environ.get("MASTER_ADDR", ""))
    if host in map(str.lower, own) or host.endswith(".localhost"):
        return False
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return bool(re.fullmatch(r"[\w.-]+", host))  # Anything else may hold a login.
    return not (address.is_loopback or address.is_unspecified)


def _caller() -> str:
    """Return the nearest module that does more than pass a request on, or else nothing."""
    for frame in _stack():
        if (module := _module_of(frame)) in ("__main__", "__mp_main__"):
            return os.path.basename(frame.f_code.co_filename)
        if not is_within(module, _FORWARDERS):
            return module
    return ""


def _stack() -> list[FrameType]:
    """Return this thread's frames, innermost first, and those of any thread that it works for."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    if threading.current_thread().name == "fsspecIO":
        for innermost in sys._current_frames().values():
            other = [frame for frame, _ in traceback.walk_stack(innermost)]
            if any((_module_of(each), each.f_code.co_name) == _FSSPEC_WAIT for each in other):
                frames += other
    return frames


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
