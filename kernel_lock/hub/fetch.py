"""Fetching files of a known commit: the small ones in one git request, the rest one by one."""

import logging
from collections.abc import Callable, Iterator
from functools import partial

from kernel_lock import limits
from kernel_lock.errors import UnavailableError
from kernel_lock.hub import git_pack
from kernel_lock.hub.client import HubClient
from kernel_lock.hub.download import Download, until_intact
from kernel_lock.hub.errors import RefusedError
from kernel_lock.hub.repo import Repo
from kernel_lock.hub.sink import BlobSink, WrongBytesError
from kernel_lock.lock.blob import Blob
from kernel_lock.util.parallel import parallel_each

logger = logging.getLogger("kernel_lock.hub.files")


class FileFetch:
    """Fills one sink from one commit."""

    def __init__(self, client: HubClient, repo: Repo, commit: str, sink: BlobSink) -> None:
        self._client = client
        self._repo = repo
        self._commit = commit
        self._sink = sink
        self._skip_redirect = False

    def run(self) -> None:
        missing = list(self._sink.missing)
        small = [blob for blob in missing if blob.in_git and blob.size <= limits.BATCH_BYTES]
        jobs: list[Callable[[], None]] = [partial(self._fetch_small, small)] if small else []
        jobs += [partial(self._fetch_one, blob) for blob in sorted(set(missing) - set(small))]
        parallel_each(lambda job: job(), jobs, workers=limits.LARGE_FILES_AT_ONCE)

    def _fetch_small(self, blobs: list[Blob]) -> None:
        if self._client.batch:
            try:
                for group in _batches(blobs):
                    self._client.retry(
                        f"the files of {self._repo}",
                        partial(self._fetch_batch, group),
                        limits.BATCH_ATTEMPTS,
                    )
            except (git_pack.BadPackError, RefusedError, UnavailableError) as error:
                reason = getattr(error, "cause", error)
                logger.info("%s: no batch fetch (%s); fetching file by file", self._repo, reason)
        rest = self._still_missing(blobs)
        # The first goes alone. It shows where the others are, or fails once for them all.
        parallel_each(self._fetch_one, rest[:1], workers=1)
        parallel_each(self._fetch_one, rest[1:], workers=limits.SMALL_FILES_AT_ONCE)

    def _still_missing(self, blobs: list[Blob]) -> list[Blob]:
        return [blob for blob in blobs if blob in self._sink.missing]

    def _fetch_batch(self, group: list[Blob]) -> None:
        if not (wanted := self._still_missing(group)):
            return
        algorithm = wanted[0].algorithm
        with self._client.open(
            f"{self._repo.url}.git/git-upload-pack",
            f"the files of {self._repo}",
            headers=git_pack.REQUEST_HEADERS,
            body=git_pack.fetch_request(wanted, algorithm),
            slow_start=True,
        ) as response:
            for content in git_pack.read_reply(response.iter_bytes(), wanted, algorithm):
                self._sink.offer(content, algorithm)

    def _fetch_one(self, blob: Blob) -> None:
        path = self._sink.missing[blob]
        subject = f"{path} of {self._repo} at {self._commit[:7]}"
        cached_url = self._repo.cached_file_url(self._commit, path)

        def receive(url: str) -> None:
            self._sink.receive(
                blob,
                Download(self._client, url, blob.size, subject, note_arrival),
                origin=f"{self._repo} on the Hub",
                remedy="check for a proxy or mirror that changes files; "
                "if the lock was edited by hand, restore it",
            )

        def note_arrival(url: str) -> None:
            if url.partition("?")[0] == cached_url:
                self._skip_redirect = True

        # Once one file was redirected there, asking directly halves the requests.
        if self._skip_redirect and blob.in_git:
            try:
                return receive(cached_url)
            except (RefusedError, WrongBytesError):
                self._skip_redirect = False
        url = self._repo.file_url(self._commit, path)
        return until_intact(self._client, subject, partial(receive, url))


def _batches(blobs: list[Blob]) -> Iterator[list[Blob]]:
    group: list[Blob] = []
    size = 0
    for blob in blobs:
        if size + blob.size > limits.BATCH_BYTES or len(group) == limits.BATCH_FILES:
            yield group
            group, size = [], 0
        group.append(blob)
        size += blob.size
    yield group
