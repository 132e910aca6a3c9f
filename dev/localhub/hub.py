"""The local Hub, with its repositories, quotas, log of requests and faults."""

import copy
import math
import re
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path
from urllib.parse import urlencode

from dev.localhub.mirrors import Habit
from dev.localhub.repository import DEFAULT_DATE, DEFAULT_TITLE, Files, Repository
from dev.localhub.routes import Routes, content, is_within_its_signature, redirect, refusal
from dev.localhub.server import Reply, Request, Server

TOKEN = "hf_localhubsecret"

# Old models have names with no publisher, such as `gpt2`.
_NAMES = (r"(?P<name>[^/]+/[^/]+?)", r"(?P<name>[^/]+?)")
_TYPES = "kernel|dataset|space"
_ROUTES = [
    (family, re.compile(pattern.replace("NAME", name)))
    for name in _NAMES
    for family, pattern in {
        "cached file": rf"/api/resolve-cache/(?P<type>model|{_TYPES})s/NAME/(?P<route>.+)",
        "api": rf"/api/(?P<type>model|{_TYPES})s/NAME(?P<route>/.*|)",
        "file": rf"(?:/(?P<type>{_TYPES})s)?/NAME/resolve/(?P<route>.+)",
        "git": rf"(?:/(?P<type>{_TYPES})s)?/NAME\.git/(?P<route>git-upload-pack)",
    }.items()
]
_OVERVIEW = re.compile(r"/api/organizations/([^/]+)/overview")


@dataclass
class Quota:
    """Limits on the requests in a fixed window. The defaults are those for anonymous users."""

    api: int = 500
    resolvers: int = 3000
    seconds: float = 300
    _spent: Counter[tuple[str, int]] = field(default_factory=Counter)
    _start: float | None = None

    def charge(self, kind: str) -> Reply | None:
        # Which quota a git request spends is not known. Here it is one of the resolvers'.
        bucket, limit = ("api", self.api) if kind == "api" else ("resolvers", self.resolvers)
        self._start = self._start or time.monotonic()
        window, elapsed = divmod(time.monotonic() - self._start, self.seconds)
        self._spent[bucket, int(window)] += 1
        if self._spent[bucket, int(window)] <= limit:
            return None
        reply = refusal(429, message="Too many requests")
        reply.headers |= {
            "RateLimit": f'"{bucket}";r=0;t={math.ceil(self.seconds - elapsed)}',
            "RateLimit-Policy": f'"fixed window";"{bucket}";q={limit};w={self.seconds:.0f}',
        }
        return reply


@dataclass
class Fault:
    effect: Callable[[Reply], Reply]
    kind: str | None
    path: str
    times: float
    hits: int = 0

    def claims(self, request: Request, reply: Reply) -> bool:
        is_meant = self.kind in (None, request.kind) and self.path in request.path
        return is_meant and self.hits < self.times and reply.status not in (302, 307)


class LocalHub:
    def __init__(
        self, folder: Path, *, latency: float = 0.0, tls: ssl.SSLContext | None = None
    ) -> None:
        self.latency = latency
        self.serves_git = True
        self.serves_kernels = True
        """False for a proxy that knows only the routes of models."""
        self.habit: Habit | None = None
        """One of `mirrors.HABITS`, to answer as such a mirror does."""
        self.quota: Quota | None = None
        self.organizations = {"kernels-community": True}
        """Whether each organisation is trusted. Any other name is a personal account."""
        self.requests: list[Request] = []
        self.faults: list[Fault] = []
        self._folder = folder
        self._numbers = count()
        self._repos: dict[tuple[str, str], Repository] = {}
        self._mutex = threading.Lock()
        self._servers = [Server(self._answer_as_hub, tls), Server(self._answer_as_cdn, tls)]
        self.url, self.cdn_url = (server.url for server in self._servers)

    def __enter__(self) -> "LocalHub":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        while self._servers:
            self._servers.pop().stop()

    def repo(self, name: str, kind: str = "kernel", algorithm: str = "sha1") -> Repository:
        """Return the repository of this name, and create it if need be."""
        if (kind, name.lower()) not in self._repos:
            folder = self._folder / f"{next(self._numbers)}.git"
            self._repos[kind, name.lower()] = Repository(folder, name, algorithm)
        return self._repos[kind, name.lower()]

    def publish(
        self,
        spec: str,
        files: Files,
        kind: str = "kernel",
        *,
        title: str = DEFAULT_TITLE,
        date: datetime = DEFAULT_DATE,
    ) -> str:
        """Commit `files` to `org/name@branch`. Returns the commit."""
        name, _, branch = spec.partition("@")
        return self.repo(name, kind).commit(branch, files, title, date)

    def rename(self, old: str, new: str, kind: str = "kernel") -> None:
        """Give a repository a new name. The old one redirects to it."""
        repo = self._repos[kind, new.lower()] = self.repo(old, kind)
        repo.name = new

    def mirror(self, name: str, other: str) -> None:
        """Serve a repository's content under another name too, as a repository of its own."""
        repo = self._repos["kernel", other.lower()] = copy.copy(self.repo(name))
        repo.name = other

    def fault(
        self,
        effect: Callable[[Reply], Reply],
        kind: str | None = None,
        path: str = "",
        times: float = math.inf,
    ) -> Fault:
        """Spoil the replies to requests of this kind whose path holds `path`."""
        self.faults.append(Fault(effect, kind, path, times))
        return self.faults[-1]

    def take_counts(self) -> Counter[str]:
        """Count the requests of each kind since the last call."""
        requests, self.requests = self.requests, []
        return Counter(request.kind for request in requests)

    def _answer_as_hub(self, request: Request) -> Reply:
        path = request.path
        is_api = path.startswith("/api/") and not path.startswith("/api/resolve-cache/")
        kind = "api" if is_api else "git" if path.endswith("git-upload-pack") else "file"
        route = partial(self.habit, self._route, self._large_file) if self.habit else self._route
        return self._answer(request, kind, route)

    def _answer_as_cdn(self, request: Request) -> Reply:
        return self._answer(request, "cdn", self._large_file)

    def _answer(self, request: Request, kind: str, route: Callable[[Request], Reply]) -> Reply:
        request.kind = kind
        with self._mutex:
            self.requests.append(request)
            spent = self.quota.charge(kind) if self.quota and kind != "cdn" else None
        time.sleep(self.latency)
        reply = spent or route(request)
        with self._mutex:
            fault = next((fault for fault in self.faults if fault.claims(request, reply)), None)
            if fault:
                fault.hits += 1
        return fault.effect(reply) if fault else reply

    def _route(self, request: Request) -> Reply:
        if not self.serves_kernels:
            if request.path.startswith(("/api/kernels/", "/api/organizations/")):
                return Reply.of(b"Bad Request", 400)
            if request.path.startswith("/kernels/"):
                return Reply.of(b"Not Found", 404)
        credentials = request.headers.get("Authorization")
        if credentials not in (None, f"Bearer {TOKEN}"):
            return refusal(401, message="Invalid credentials in Authorization header")
        if overview := _OVERVIEW.fullmatch(request.path):
            trusted = self.organizations.get(overview[1].lower())
            facts = {"name": overview[1], "trustedKernelPublisher": trusted}
            return refusal(404) if trusted is None else Reply.json(facts)
        family, match = self._match(request.path)
        if match is None or (family == "git" and not self.serves_git):
            return refusal(404)

        repo = self._repo_in(match)
        if repo is None or (repo.private and not credentials):
            return refusal(404, "RepoNotFound") if credentials else refusal(401)
        if repo.name != match["name"]:
            path = request.path.replace(match["name"], repo.name, 1)
            return redirect(307, f"{path}?{urlencode(request.query)}".rstrip("?"))
        routes = Routes(request, repo, match["type"] or "model", self.url, self.cdn_url)
        if family == "api":
            return routes.api(match["route"])
        if family == "git":
            return routes.git()
        return routes.file(match["route"], is_redirected=family == "cached file")

    def _match(self, path: str) -> tuple[str, re.Match[str] | None]:
        """Return the route that a path takes, preferring one whose repository exists."""
        found = [(family, match) for family, route in _ROUTES if (match := route.fullmatch(path))]
        return min(found, key=lambda each: not self._repo_in(each[1]), default=("", None))

    def _repo_in(self, match: re.Match[str]) -> Repository | None:
        return self._repos.get((match["type"] or "model", match["name"].lower()))

    def _large_file(self, request: Request) -> Reply:
        if not is_within_its_signature(request):
            return Reply.of(b"Forbidden", 403)
        for repo in self._repos.values():
            if file := repo.large_file(request.path[1:]):
                return content(request, file, {"ETag": f'"{file.sha256}"'})
        return refusal(404)
