"""This module detects unfinished and partial uploads of a kernel's builds.

An upload can span several commits, and can replace only some of the builds.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, takewhile

from kernel_lock.errors import KernelLockError, UnavailableError
from kernel_lock.http.errors import RefusedError
from kernel_lock.hub.api import Api, Commit
from kernel_lock.hub.repo import Repo
from kernel_lock.lock.left_out import DIGEST_MISMATCH
from kernel_lock.lock.model import Build, Pin
from kernel_lock.lock.spec import Spec
from kernel_lock.project.policy import Policy
from kernel_lock.resolve.builds import Listing, stated_versions
from kernel_lock.resolve.locate import Locator
from kernel_lock.text import count, some


class Uploads:
    def __init__(self, api: Api, locator: Locator, listing: Callable[[Commit], Listing]) -> None:
        self._api = api
        self._locator = locator
        self._listing = listing

    def is_complete(self, wanted: Spec, head: Commit, commit: Commit) -> bool:
        """Tell whether a commit holds a finished upload of the wanted version."""
        listing = self._listing_if_any(commit)
        if listing is None:
            return self._locator.redirect(commit) is not None
        if commit == head:
            return True
        if damaged := {n for n, why in listing.left_out.items() if why.reason == DIGEST_MISMATCH}:
            # A mismatch that the newest commit also has is not an unfinished upload.
            at_head = self._listing_if_any(head)
            if at_head is None or damaged - at_head.left_out.keys():
                return False
        # A version's branch can begin with the builds of the one before.
        versions = stated_versions(self._api, commit, listing.builds.values())
        return wanted.major is None or not versions or wanted.major in versions

    def lingering_builds(self, policy: Policy, old: Pin | None, new: Pin) -> Iterator[str]:
        """Yield a warning for each denied commit whose builds the new pin still has."""
        repo, names = Repo.of(new), (new.repo, new.spec.repo)
        old = old if old and Repo.of(old) == repo else None
        floor = [old.commit] if old else []
        if new.commit in floor or not policy.denied_in(*names):
            return
        with suppress(KernelLockError):  # This is advice, and no reason to fail.
            passed = (entry.id for entry in self._api.history(repo, new.commit))
            for commit in chain(takewhile(lambda each: each not in floor, passed), floor):
                if policy.denies(commit, *names):
                    denied = self._listing(Commit(repo, commit)).builds
                    good = old.builds if old and commit != old.commit else {}
                    if same := sorted(_same(new.builds, denied) - _same(new.builds, good)):
                        yield (
                            f"{new.spec} at {new.short_commit} still has "
                            f"{count(len(same), 'build')} of the denied {commit[:7]}: {some(same)}"
                        )

    def _listing_if_any(self, commit: Commit) -> Listing | None:
        try:
            return self._listing(commit)
        except (UnavailableError, RefusedError):
            raise
        except KernelLockError:
            return None


def _same(builds: Mapping[str, Build], others: Mapping[str, Build]) -> set[str]:
    return {n for n in builds.keys() & others.keys() if builds[n].files == others[n].files}
