"""The Hub's API. Only commands that change or review a lock may use it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice
from typing import Any, NoReturn, cast
from urllib.parse import quote, unquote, urljoin, urlsplit

from kernel_lock import limits
from kernel_lock.errors import KernelLockError, UnavailableError
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.spec import is_commit, is_repo
from kernel_lock.log import logger
from kernel_lock.project.cutoff import parse_time
from kernel_lock.remote.errors import (
    FileNotThereError,
    NotFoundError,
    RefusedError,
    RevisionNotThereError,
    TransientError,
    UnexplainedError,
    UnexplainedNotFoundError,
)
from kernel_lock.remote.http import Response, default_timeout, public_part
from kernel_lock.remote.hub import HubClient, Repo, endpoint, is_pointer

_PAGE_SIZE = 1000  # The Hub's, for a listing without `expand`.

_Entry = dict[str, Any]

_COMMITS_PAGE_SIZE = 50  # The Hub's.


@dataclass(frozen=True)
class Refs:
    repo: Repo
    """The repository's current name, which after a rename is not the one that was asked for."""
    branches: dict[str, str]
    tags: dict[str, str]
    is_listed: bool = True
    """False if a mirror doesn't list refs. `Api.commit` still resolves each by name."""


@dataclass(frozen=True)
class Commit:
    repo: Repo
    id: str


@dataclass(frozen=True)
class LogEntry:
    id: str
    title: str
    date: datetime


@dataclass(frozen=True)
class RepoFacts:
    """What the Hub says about a repository at one revision."""

    commit: Commit
    license: str | None
    pipeline_tag: str | None
    library_name: str | None
    tags: tuple[str, ...]
    access: str | None = None


class Api:
    def __init__(self, client: HubClient) -> None:
        self.client = client

    def refs(self, repo: Repo) -> Refs:
        subject = f"the refs of {repo}"
        try:
            reply, response = get_json(self.client, f"{repo.api_url}/refs", subject, dict)
        except UnexplainedError:  # This route tells whether it is the repository that is missing.
            facts, _ = get_json(self.client, repo.api_url, str(repo), dict)
            return Refs(_renamed(repo, str(facts.get("id"))), {}, {}, is_listed=False)
        try:
            branches, tags = (
                {str(ref["name"]): ref["targetCommit"] for ref in reply.get(kind, [])}
                for kind in ("branches", "tags")
            )
            if not all(map(is_commit, [*branches.values(), *tags.values()])):
                unreadable(subject)
        except (KeyError, TypeError):
            unreadable(subject)
        name = "/".join(unquote(urlsplit(str(response.url)).path).split("/")[-3:-1])
        return Refs(_renamed(repo, name) if response.history else repo, branches, tags)

    def commit(self, repo: Repo, revision: str) -> Commit | None:
        """Return the commit that a revision names, or `None` if it or the repository is missing."""
        try:
            return self._revision(repo, revision)[0]
        except NotFoundError:
            return None

    def facts(self, repo: Repo, revision: str) -> RepoFacts:
        """Describe a repository. Raises `NotFoundError` if it or the revision is missing."""
        commit, reply = self._revision(repo, revision)
        card = reply["cardData"] if isinstance(reply.get("cardData"), dict) else {}
        tags = _words(reply.get("tags"))
        tagged = [tag.removeprefix("license:") for tag in tags if tag.startswith("license:")]
        return RepoFacts(
            commit,
            license=" AND ".join(_words(card.get("license")) or tagged) or None,
            pipeline_tag=min(_words(reply.get("pipeline_tag")), default=None),
            library_name=min(_words(reply.get("library_name")), default=None),
            tags=tuple(tags),
            access=_access(reply),
        )

    def access(self, repo: Repo) -> str | None:
        """Return `private` or `gated`, or `None` if anyone may read the repository."""
        return _access(get_json(self.client, repo.api_url, str(repo), dict)[0])

    def commit_title(self, repo: Repo, commit: str) -> str:
        """Return the first line of a commit's message, or "" if the server won't give it."""
        url = f"{repo.api_url}/commits/{commit}?limit=1"
        try:
            reply, _ = get_json(self.client, url, f"the history of {repo}", list, attempts=1)
            return str(reply[0]["title"])
        except (RefusedError, UnavailableError, LookupError, TypeError):
            return ""

    def history(self, repo: Repo, commit: str) -> Iterator[LogEntry]:
        """Yield a commit and its ancestors, newest first.

        Raises `RefusedError` if the server doesn't serve histories, as many mirrors don't.
        """
        return islice(self._log(repo, commit), limits.HISTORY_COMMITS)

    def files(
        self, repo: Repo, commit: str, folder: str = "", *, recursive: bool = True
    ) -> Iterator[tuple[str, Blob]]:
        """Yield each file below `folder`, with its path in the repository. Paths are unchecked."""
        return Tree(self.client, repo, commit).files(folder, recursive)

    def is_trusted(self, publisher: str) -> bool:
        url = f"{endpoint()}/api/organizations/{publisher}/overview"
        try:
            reply, _ = get_json(self.client, url, f"the trust status of {publisher}", dict)
        except NotFoundError:  # A personal account, which is never a trusted publisher.
            return False
        except UnexplainedError as error:  # `kernels` doesn't trust it behind this mirror either.
            logger.warning("%s; its kernels will need `trust_remote_code`", error.cause)
            return False
        return reply.get("trustedKernelPublisher") is True

    def document(self, repo: Repo, revision: str, path: str) -> bytes | None:
        """Return the content of a small file, or `None` if the revision lacks it.

        Behind a mirror that gives no error codes, a missing repository or revision is `None` too.
        """
        subject = f"{path} of {repo}"

        def attempt() -> bytes:
            with self.client.open(repo.file_url(revision, path), subject) as response:
                return self.client.document(response, subject)

        try:
            return self.client.retry(subject, attempt)
        except (FileNotThereError, UnexplainedNotFoundError):
            return None
        except RevisionNotThereError:
            raise _no_revision(repo, revision) from None

    def _revision(self, repo: Repo, revision: str) -> tuple[Commit, dict[str, Any]]:
        url, subject = f"{repo.api_url}/revision/{quote(revision, safe='')}", f"{repo}@{revision}"
        try:
            reply, _ = get_json(self.client, url, subject, dict)
        except RevisionNotThereError:
            raise _no_revision(repo, revision) from None
        if not is_commit(commit := str(reply.get("sha"))):
            unreadable(subject)
        return Commit(_renamed(repo, str(reply.get("id"))), commit), reply

    def _log(self, repo: Repo, commit: str) -> Iterator[LogEntry]:
        subject, already_given = f"the history of {repo}", 0
        while True:
            for page, _ in pages(self.client, f"{repo.api_url}/commits/{commit}", subject):
                # An empty list is no answer: a history holds at least its own commit.
                entries = [_log_entry(entry, subject) for entry in page or [None]]
                yield from entries[already_given:]
                already_given = 0
            if len(entries) != _COMMITS_PAGE_SIZE:
                return
            # After a full page a mirror may have dropped the link, so ask again from its end.
            commit, already_given = entries[-1].id, 1


class Tree:
    """The files of one commit, listed through the Hub's `tree` route."""

    def __init__(self, client: HubClient, repo: Repo, commit: str) -> None:
        self._client = client
        self._repo = repo
        self._commit = commit
        self._subject = f"the file list of {repo} at {commit[:7]}"
        self._drops_links = False

    def files(self, folder: str, recursive: bool = True) -> Iterator[tuple[str, Blob]]:
        for entry in self._below(folder) if recursive else self._children(folder):
            if entry.get("type") == "file":
                yield entry["path"], self._blob(entry)
            elif entry.get("type") != "directory" and entry.get("size"):  # A submodule has none.
                self._refuse(entry, "is neither a file nor a folder")

    def _below(self, folder: str) -> Iterator[_Entry]:
        waiting = [folder]
        for each in waiting:  # Grows when a listing may have been cut short.
            if len(waiting) > limits.LISTING_PAGES:
                raise self._cut_short()
            if entries := self._entries(each, recursive=True):
                yield from entries
            else:
                children = self._children(each)
                waiting += [child["path"] for child in children if child.get("type") == "directory"]
                yield from children

    def _children(self, folder: str) -> list[_Entry]:
        if (entries := self._entries(folder, recursive=False)) is None:
            raise self._cut_short()
        return list(entries)

    def _entries(self, folder: str, *, recursive: bool) -> Iterator[_Entry] | None:
        """Return the entries of a listing, or `None` if it may lack its later pages."""
        url = f"{self._url(folder)}?recursive={str(recursive).lower()}&expand=false"
        rest = pages(self._client, url, self._subject)
        first, has_next = next(rest)
        if len(first) == _PAGE_SIZE and not has_next and not self._passes_links(folder):
            return None
        return map(self._checked, chain(first, (entry for page, _ in rest for entry in page)))

    def _passes_links(self, folder: str) -> bool:
        """Tell whether the server sends the header that links a long listing to its next page."""
        if self._drops_links:
            return False
        url = f"{self._url(folder)}?recursive=true&expand=true"  # These pages are much smaller.
        _, has_next = next(pages(self._client, url, self._subject))
        self._drops_links = not has_next
        return has_next

    def _url(self, folder: str) -> str:
        return f"{self._repo.api_url}/tree/{self._commit}/{quote(folder, safe='')}".rstrip("/")

    def _checked(self, entry: object) -> _Entry:
        is_entry = isinstance(entry, dict) and isinstance(entry.get("path"), str)
        return cast(_Entry, entry) if is_entry else unreadable(self._subject)

    def _blob(self, entry: _Entry) -> Blob:
        algorithm, digest, size = self._listed_hash(entry)
        if re.fullmatch(r"\*+", str(digest)):
            raise RefusedError(
                f"the Hub hides the hash of {entry['path']} in {self._repo}: "
                "the repository is gated",
                "accept its terms on the Hub, then run `hf auth login` or set HF_TOKEN",
            )
        blob = Blob.parse(f"{algorithm}:{digest} {size}".lower())
        if blob is None:
            unreadable(f"the hash of {entry['path']} in {self._repo}")
        if is_pointer(self._client, self._repo, self._commit, entry["path"], blob):
            self._refuse(entry, "is a large file, listed with neither a SHA-256 nor a Xet hash")
        # Xet's clients and servers have not always agreed on the hash of no bytes.
        return Blob.of(b"", "sha256") if blob.is_xet and not blob.size else blob

    def _listed_hash(self, entry: _Entry) -> tuple[str, object, object]:
        """Return the algorithm, digest and size of an entry's content, all unchecked."""
        large, xet_hash = entry.get("lfs"), entry.get("xetHash")
        facts = large if isinstance(large, dict) else {}
        if xet_hash is not None and facts.get("oid") in (None, xet_hash):
            return "xet", xet_hash, facts.get("size", entry.get("size"))
        if large is not None:
            return "sha256", facts.get("oid"), facts.get("size")
        # In a SHA-256 repository, a plain file's id is as long as a large file's.
        algorithm = "git-sha256" if len(self._commit) == 64 else "git-sha1"
        return algorithm, entry.get("oid"), entry.get("size")

    def _refuse(self, entry: _Entry, reason: str) -> NoReturn:
        raise KernelLockError(
            f"cannot lock {entry['path']} of {self._repo}: it {reason}, so it can't be checked",
            "if HF_ENDPOINT names a mirror, lock where the Hub can be reached; "
            "else upgrade kernel-lock",
        )

    def _cut_short(self) -> KernelLockError:
        return KernelLockError(
            f"cannot get {self._subject}: {public_part(endpoint())} sends only the first "
            f"{_PAGE_SIZE:,} entries of a list",
            "have that mirror pass on the `Link` header, or lock where the Hub can be reached",
        )


def get_json(
    client: HubClient, url: str, subject: str, kind: type, attempts: int = 0
) -> tuple[Any, Response]:
    """Return the decoded reply, which must be of this `kind`, and the response that carried it."""
    timeout = default_timeout() * limits.SLOW_START_FACTOR

    def attempt() -> tuple[Any, Response]:
        with client.open(url, subject, timeout=timeout) as response:
            content = client.document(response, subject)
        try:
            return json.loads(content), response
        except (ValueError, RecursionError):
            raise TransientError("the reply is not JSON") from None

    reply, response = client.retry(subject, attempt, attempts)
    return (reply, response) if isinstance(reply, kind) else unreadable(subject)


def pages(client: HubClient, url: str, subject: str) -> Iterator[tuple[list[Any], bool]]:
    """Yield the entries of each page of a list, and whether that page links to another."""
    seen: set[str] = set()
    while len(seen) < limits.LISTING_PAGES and url not in seen:
        seen.add(url)
        entries, response = get_json(client, url, subject, list)
        yield entries, "next" in response.links
        if "next" not in response.links:
            return
        url = _next_page(url, response, subject)
    raise KernelLockError(
        f"{subject} does not end within the limit of {limits.LISTING_PAGES} pages",
        "check HF_ENDPOINT and the repository's name",
    )


def _next_page(url: str, response: Response, subject: str) -> str:
    try:
        link = urljoin(str(response.url), response.links["next"]["url"])
    except ValueError:
        unreadable(subject)
    if link.startswith(f"{endpoint()}/"):
        return link
    # Some mirrors leave their upstream's address in the link. Only its cursor is of use.
    return f"{url.partition('?')[0]}?{urlsplit(link).query}"


def unreadable(subject: str) -> NoReturn:
    raise KernelLockError(
        f"cannot read {subject}: the reply is not what the Hub sends",
        "check HF_ENDPOINT; if it is right, upgrade kernel-lock",
    ) from None


def _no_revision(repo: Repo, revision: str) -> RevisionNotThereError:
    return RevisionNotThereError(
        f"{repo} has no branch, tag or commit `{revision}`",
        f"name one that it has, as in `{repo}@main`",
    )


def _access(info: dict[str, Any]) -> str | None:
    # `gated` is false, "auto" or "manual".
    return next((key for key in ("private", "gated") if info.get(key)), None)


def _words(value: object) -> list[str]:
    """Return the printable strings of a field that a model card may give as one or as a list."""
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, str) and each and each.isprintable()]


def _renamed(repo: Repo, name: str) -> Repo:
    return Repo(repo.type, name) if is_repo(name) else repo


def _log_entry(entry: Any, subject: str) -> LogEntry:
    with suppress(LookupError, TypeError, ValueError):
        if is_commit(entry["id"]):
            return LogEntry(entry["id"], str(entry["title"]), parse_time(str(entry["date"])))
    raise RefusedError(
        f"cannot read {subject}: the reply is not what the Hub sends", "check HF_ENDPOINT"
    )
