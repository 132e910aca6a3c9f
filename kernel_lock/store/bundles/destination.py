"""A bundle's destination: what it holds already, and what may be sent there."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.file_sets import FetchPlan, FileSet, Snapshot
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.reader import parse_lock
from kernel_lock.remote.errors import FileNotThereError, RefusedError, RevisionNotThereError
from kernel_lock.remote.http import Client, refuse_html
from kernel_lock.remote.hub import HubClient, Repo
from kernel_lock.remote.image_name import names_an_image
from kernel_lock.remote.registry import Registry
from kernel_lock.store.bundles.archive import (
    DamagedArchiveError,
    archive_paths,
    names_an_archive,
    refuse_unfit_path,
)
from kernel_lock.store.bundles.folder import folder_paths
from kernel_lock.store.bundles.format import (
    CONTENTS,
    files_for,
    is_lock_copy,
    is_our_listing,
    not_a_bundle,
)
from kernel_lock.store.bundles.image import destination
from kernel_lock.store.bundles.image_store import tagged_bundle
from kernel_lock.store.bundles.location import refuse_address_as_path
from kernel_lock.store.bundles.source import BundleSource
from kernel_lock.text import short_list
from kernel_lock.util.parallel import parallel_map

_NAMES_SHOWN = 1000  # In effect, all of them.
_FLAG = "pass `--allow-private` if all who can pull from there may have these files"


class OldBundle(NamedTuple):
    """The bundle that is already at a destination, and the paths of its files."""

    source: BundleSource
    paths: set[str]
    is_replaced: bool
    """False for a folder, which is only added to."""

    def holds(self, snapshot: Snapshot, sets: Sequence[FileSet]) -> bool:
        return all(file.path in self.paths for file in files_for(snapshot, sets))

    def locks(self) -> list[Lock]:
        """Read the copies of the locks that it was made for, and skip those that are damaged."""
        locks = []
        for path in sorted(filter(is_lock_copy, self.paths)):
            content = _document(self.source, path)
            with suppress(KernelLockError):
                locks.append(parse_lock(content.decode(errors="replace"), path))
        return locks


def old_bundle(location: str, client: Client) -> OldBundle | None:
    """Return the bundle at a destination, if any. Refuse one that holds anything else."""
    if names_an_image(location):
        registry = Registry(destination(location), client.budget, client.progress, push=True)
        if (paths := tagged_bundle(registry)) is None:
            return None
        return OldBundle(BundleSource(location, client), paths, is_replaced=True)
    refuse_address_as_path(location)
    refuse_unfit_path(location)
    if not os.path.exists(location):
        return None
    source = BundleSource(os.path.abspath(location), client)
    if not names_an_archive(location):
        return OldBundle(source, folder_paths(Path(location)), is_replaced=False)
    paths = archive_paths(Path(location))
    if CONTENTS in paths and not is_our_listing(_document(source, CONTENTS)):
        raise not_a_bundle(location)
    return OldBundle(source, paths, is_replaced=True)


def _document(source: BundleSource, path: str) -> bytes:
    with suppress(DamagedArchiveError):
        return source.document(path) or b""
    return b""


def noted_as_restricted(locks: Iterable[Lock], wanted: Sequence[FetchPlan]) -> list[str]:
    """Name the wanted repositories that the locks note as private or gated."""
    access: dict[Repo, str | None] = {}
    for lock in locks:
        access |= {Repo.of(pin): pin.access for pin in lock.pins.values() if pin.access}
    return [f"{repo} ({access[repo]})" for repo in _by_repo(wanted) if repo in access]


def refuse_restricted(
    locks: Iterable[Lock],
    wanted: Sequence[FetchPlan],
    place: str,
    old: OldBundle | None,
    anonymous: HubClient | None,
) -> None:
    """Refuse to push files to `place`, unless the Hub gives them to everyone.

    A lock that notes nothing may predate such notes, or the repository's change. So the Hub is
    asked by `anonymous`, a client with no token, which is `None` if the Hub is no allowed source.
    Without its answer, only what the `old` bundle at that place already has may be pushed.
    """
    if not (restricted := noted_as_restricted(locks, wanted)):
        try:
            restricted = _refused(anonymous, _by_repo(wanted))
        except KernelLockError as error:
            if new := _by_repo([each for each in wanted if not (old and old.holds(*each))]):
                raise KernelLockError(
                    f"cannot tell whether {short_list(new)} may be pushed to {place}, "
                    f"since a repository can be private or gated: {error.cause}",
                    f"{_FLAG}; or {error.remedy}",
                ) from None
    if restricted:
        raise KernelLockError(
            f"pushing to {place} would pass on {short_list(restricted, _NAMES_SHOWN)}, "
            "which the Hub doesn't give to everyone",
            f"{_FLAG}; or leave out models, data sets and metrics with `--no-files`",
        )


def _by_repo(wanted: Sequence[FetchPlan]) -> dict[Repo, FetchPlan]:
    with_files = (each for each in wanted if any(files.files for files in each.sets))
    return {Repo.of(each.snapshot): each for each in with_files}


def _refused(client: HubClient | None, repos: dict[Repo, FetchPlan]) -> list[str]:
    if client is None:
        raise KernelLockError("the Hub is not among the sources", "add `--from hub`")
    client.open_session()
    answers = parallel_map(
        lambda wanted: _is_public(client, wanted), repos.values(), workers=limits.REPOS_AT_ONCE
    )
    return [str(repo) for repo, is_public in zip(repos, answers, strict=True) if not is_public]


def _is_public(client: HubClient, wanted: FetchPlan) -> bool:
    """Ask for the largest file: a gated repository still shows everyone its card and licence."""
    repo = Repo.of(wanted.snapshot)
    _, path = max(
        (blob.size, files.repo_path(path))
        for files in wanted.sets
        for path, blob in files.files.items()
    )
    with suppress(RefusedError):
        try:
            _head(client, repo, wanted.snapshot.commit, path)
        except RevisionNotThereError:  # The Hub has lost the commit, which a bundle outlives.
            with suppress(FileNotThereError):  # Only those with access are told that.
                _head(client, repo, "main", path)
        return True
    return False


def _head(client: HubClient, repo: Repo, revision: str, path: str) -> None:
    """Raise unless the Hub offers this file."""
    subject = f"{path} of {repo}"

    def attempt() -> None:
        url = repo.file_url(revision, path)
        for _ in range(limits.REDIRECTS):
            with client.open(url, subject, method="HEAD", follow_redirects=False) as reply:
                if "x-repo-commit" in reply.headers:  # Any redirect is to the file's storage.
                    return None
                if reply.next_request is None:
                    return refuse_html(reply)  # It could be a page for signing in.
                url = str(reply.next_request.url)
        raise KernelLockError(f"{subject} is redirected too often", "check HF_ENDPOINT")

    client.retry(subject, attempt)
