"""Fetching a commit's files: small ones in one git request, the rest singly or through Xet."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from huggingface_hub.utils import parse_xet_file_data_from_response  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import tqdm

from kernel_lock import limits
from kernel_lock.errors import UnavailableError
from kernel_lock.lock.blob import Blob
from kernel_lock.remote import git_pack
from kernel_lock.remote.connections import FileQueue
from kernel_lock.remote.download import GIT, SKIPPED_REDIRECT, FileDownload, retry_wrong_bytes
from kernel_lock.remote.errors import RefusedError, StalledError, TransientError, UnexplainedError
from kernel_lock.remote.http import Response, default_timeout, leaves_server
from kernel_lock.remote.hub import HubClient, Repo, is_pointer
from kernel_lock.remote.sink import BlobSink, HashedContent, WrongBytesError
from kernel_lock.text import byte_size, without_secrets
from kernel_lock.util.parallel import chain_ahead, in_batches, parallel_each

_STEP_BYTES = 1 << 20
_STEPS_AHEAD = 8
_CHECK_PROXY = (
    "check for a proxy or mirror that changes files; if the lock was edited by hand, restore it"
)


class FileFetch:
    """Delivery of all the files that a sink lacks, from one commit on the Hub."""

    def __init__(self, client: HubClient, repo: Repo, commit: str, sink: BlobSink) -> None:
        self._client = client
        self._repo = repo
        self._commit = commit
        self._sink = sink
        self._origin = f"{repo} on the Hub"
        self._is_redirected = False

    def run(self) -> None:
        self._client.open_session()
        missing = list(self._sink.missing)
        small = [blob for blob in missing if blob.in_git and blob.size <= limits.BATCH_BYTES]
        jobs: list[Callable[[], None]] = [partial(self._fetch_small, small)] if small else []
        # The largest go first, so that none is left to come alone at the end.
        large = sorted(set(missing) - set(small), key=lambda blob: (-blob.size, blob))
        # `hf_xet` takes much memory for each file that it fetches or hashes.
        queue = FileQueue(may_be_many=not any(blob.is_xet or needs_xet(blob) for blob in large))
        jobs += [partial(queue.run, partial(self._fetch_one, blob)) for blob in large]
        with closing(queue):
            parallel_each(lambda job: job(), jobs, workers=limits.CONNECTIONS)

    def _fetch_small(self, blobs: list[Blob]) -> None:
        self._try_git(blobs, is_last_try=False)
        # The first file goes alone, so that a redirect, a spent quota or a refusal is met once.
        if first := next((blob for blob in self._still_missing(blobs) if blob.size), None):
            self._fetch_one(first)
        self._try_git(blobs, is_last_try=True)
        rest = self._still_missing(blobs)
        parallel_each(self._fetch_one, rest, workers=limits.SMALL_FILES_AT_ONCE)

    def _still_missing(self, blobs: list[Blob]) -> list[Blob]:
        return [blob for blob in blobs if blob in self._sink.missing]

    def _try_git(self, blobs: list[Blob], *, is_last_try: bool) -> None:
        """Fetch small files in one git request. After a failure, the caller fetches them singly.

        Git is tried a second time only if its failure cost no time.
        """
        if not (self._client.batch and GIT.may_work(self._repo.endpoint, self._repo.url)):
            return
        try:
            for group in _batches(self._still_missing(blobs)):
                self._fetch_batch(group)
            if self._still_missing(blobs):
                raise git_pack.BadPackError("the pack lacks files")
        except (git_pack.BadPackError, RefusedError) as error:
            GIT.give_up(self._repo.url, error)
        except TransientError as failure:
            is_told_to_wait = failure.delay is not None and not failure.quota
            if is_last_try or is_told_to_wait or isinstance(failure, StalledError):
                GIT.give_up(self._repo.endpoint, failure)

    def _fetch_batch(self, wanted: list[Blob]) -> None:
        algorithm = wanted[0].algorithm

        def steps() -> Iterator[list[HashedContent]]:
            # The thread that reads the response also closes it, so it never reads a closed one.
            with self._client.open(
                f"{self._repo.url}.git/git-upload-pack",
                f"the files of {self._repo}",
                headers=git_pack.REQUEST_HEADERS,
                body=git_pack.fetch_request(wanted, algorithm),
                timeout=min(default_timeout(), limits.GIT_SECONDS),
            ) as response:
                reply = self._client.body(response, limits.GIT_SECONDS)
                for step in in_batches(git_pack.read_reply(reply, wanted, algorithm), _STEP_BYTES):
                    yield [HashedContent(content, algorithm) for content in step]

        for hashed in chain_ahead(steps(), ahead=_STEPS_AHEAD):
            self._sink.offer_hashed(hashed)

    def _fetch_one(self, blob: Blob) -> None:
        path = self._sink.missing[blob]
        try:
            self._download(blob)
        except WrongBytesError:
            if not is_pointer(self._client, self._repo, self._commit, path, blob):
                raise
            raise WrongBytesError(
                f"the lock has no hash of the content of {path} in {self._repo}, only a pointer's",
                "lock it anew, with `kernel-lock remove` and then `kernel-lock add`",
            ) from None

    def _download(self, blob: Blob) -> None:
        if not needs_xet(blob):
            return self._fetch_by_http(blob)
        download = partial(
            download_by_xet, self._client, self._repo, self._commit, self._sink.missing[blob]
        )
        with suppress(NoXetError):
            return self._sink.receive_file(blob, download, self._origin, _CHECK_PROXY)
        try:
            return self._fetch_by_http(blob)
        except (UnexplainedError, UnavailableError) as error:
            raise type(error)(
                f"{error.cause}; the Hub serves a file of {byte_size(blob.size)} only through Xet",
                f"install `hf_xet` and unset HF_HUB_DISABLE_XET; otherwise {error.remedy}",
            ) from None

    def _fetch_by_http(self, blob: Blob) -> None:
        path = self._sink.missing[blob]
        subject = f"{path} of {self._repo} at {self._commit[:7]}"
        cached_url = self._repo.cached_file_url(self._commit, path)

        def receive(url: str) -> None:
            download = FileDownload(self._client, url, blob.size, subject)
            self._sink.resume(blob, download.read, self._origin, _CHECK_PROXY)
            if unquote((download.final_url or "").partition("?")[0]) == unquote(cached_url):
                self._is_redirected = True

        # Once one file was redirected there, asking directly halves the requests.
        if self._is_redirected and blob.in_git and SKIPPED_REDIRECT.may_work(self._repo.url):
            try:
                return receive(cached_url)
            except WrongBytesError:
                pass  # Any reply can be damaged on its way, so this says nothing about the URL.
            except (RefusedError, UnavailableError) as error:
                SKIPPED_REDIRECT.give_up(self._repo.url, error)
        url = self._repo.file_url(self._commit, path)
        return retry_wrong_bytes(self._client, subject, partial(receive, url))


def _batches(blobs: list[Blob]) -> Iterator[list[Blob]]:
    group: list[Blob] = []
    size = 0
    for blob in blobs:
        if size + blob.size > limits.BATCH_BYTES or len(group) == limits.BATCH_FILES:
            yield group
            group, size = [], 0
        group.append(blob)
        size += blob.size
    if group:
        yield group


class NoXetError(Exception):
    """Xet can't be used: `hf_xet` is missing or switched off, or the server doesn't offer it."""


def needs_xet(blob: Blob) -> bool:
    return blob.size > constants.MAX_HTTP_DOWNLOAD_SIZE


def download_by_xet(client: HubClient, repo: Repo, commit: str, path: str, folder: Path) -> Path:
    """Download a file into an empty folder, and return its place there. It is not checked."""
    login, shown = _login_for(client, repo, commit, path), 0

    def report(arrived: int) -> None:
        nonlocal shown
        client.progress.advance(max(0, arrived - shown))
        client.progress.heartbeat()
        shown = max(shown, arrived)

    try:
        # With `local_dir`, no cache gets an unchecked file.
        return Path(
            huggingface_hub.hf_hub_download(
                repo.id,
                path,
                repo_type=repo.type,
                revision=commit,
                local_dir=folder,
                cache_dir=folder,
                endpoint=repo.endpoint,
                token=False,
                headers=login,
                tqdm_class=_bar(report),
                library_name="kernel-lock",
            )
        )
    except (ValueError, HfHubHTTPError, LocalEntryNotFoundError) as error:
        # A plain request may get the file from a mirror, and else explains a refusal as usual.
        raise NoXetError(str(error)) from None
    except Exception as error:  # `hf_xet` raises built-in errors of any kind.
        reason = " ".join(without_secrets(str(error)).split())[:400]
        raise UnavailableError(
            f"cannot get {path} of {repo} through Xet: {reason}",
            "check the free space, the network, and that no firewall blocks Xet's hosts",
        ) from None
    finally:
        client.progress.advance(-shown)  # The bytes are counted again as they are hashed.


def _login_for(client: HubClient, repo: Repo, commit: str, path: str) -> dict[str, str]:
    """Return the login for a download, or none if `huggingface_hub` would take it elsewhere.

    It sends the login to whichever host a reply names for Xet's own token, and along some
    redirects. Without one, a public file still comes through Xet.
    """
    url, subject = repo.file_url(commit, path), f"{path} of {repo}"

    def head() -> Response:
        with client.open(url, subject, method="HEAD", follow_redirects=False) as response:
            return response

    for _ in range(limits.REDIRECTS):
        if not client.login or leaves_server(repo.endpoint, url):
            break
        try:
            reply = client.retry(subject, head)
        except RefusedError as error:
            raise NoXetError(error.cause) from None
        if found := parse_xet_file_data_from_response(reply, repo.endpoint):
            is_safe = not leaves_server(repo.endpoint, found.refresh_route)
            # It keeps `authorization` from Xet's store, but may miss another spelling.
            return {name.lower(): value for name, value in client.login.items() if is_safe}
        if reply.next_request is None:
            break
        url = str(reply.next_request.url)
    return {}


def _bar(report: Callable[[int], None]) -> Any:
    """Return a class of progress bar that shows nothing, and gives its total so far to `report`."""

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(disable=True)  # type: ignore[no-untyped-call]
            self._arrived = 0

        def update(self, n: float | None = 1) -> None:
            self._arrived += int(n or 0)
            report(self._arrived)

    return Bar
