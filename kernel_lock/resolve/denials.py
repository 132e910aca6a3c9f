"""What denied commits hold. The lock keeps it, so that a denial outlasts an edit of a README."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from kernel_lock.errors import KernelLockError, UnavailableError
from kernel_lock.lock.pins import Lock, Pin
from kernel_lock.lock.spec import Revision, Spec
from kernel_lock.project.policy import Policy
from kernel_lock.project.rules import COMMIT_ALONE, Files, fingerprint, fingerprint_of
from kernel_lock.remote.hub import Repo, is_offline
from kernel_lock.remote.hub_api import Api, Commit

Lister = Callable[[Commit], Files]


class Denials:
    """The policy's denials, with the fingerprint of each commit that a lock or the Hub gives."""

    def __init__(self, policy: Policy, lock: Lock) -> None:
        self._policy = policy
        self._asked: set[tuple[Revision, Repo]] = set()
        self._mutex = threading.Lock()
        self.contents = {spec: each for spec, each in lock.denied.items() if spec in policy.deny}
        for pin in lock.pins.values():
            for spec in _denials_of(policy, pin):
                self.contents.setdefault(spec, fingerprint_of(pin))

    @property
    def policy(self) -> Policy:
        return self._policy.with_fingerprints(self.contents)

    def learn(self, api: Api, spec: Spec, repo: Repo, list_files: Lister, pin: Pin | None) -> None:
        """Ask the Hub about the repository's denied commits, unless they are known.

        One that the Hub no longer has, or can't give now, is denied by its id alone.
        """
        for denial in self._policy.denials_in(repo.id, spec.repo):
            # Two specs can share a repository, and neither may go on before the answer is in.
            with self._mutex, suppress(KernelLockError):
                if denial in self.contents or (denial, repo) in self._asked or is_offline():
                    continue
                self._asked.add((denial, repo))
                if commit := api.commit(repo, denial.ref):
                    found = fingerprint(list_files(commit))
                    is_good = pin and _had_same_contents_before(api, pin, commit, found)
                    self.contents[denial] = COMMIT_ALONE if is_good else found

    def denies(self, spec: Spec, commit: Commit, list_files: Lister) -> bool:
        """Tell whether a commit is denied, or differs from a denied one only in documents."""
        policy, names = self.policy, (commit.repo.id, spec.repo)
        if policy.denies(commit.id, *names):
            return True
        try:
            denied = policy.denied_contents(*names)
            return bool(denied) and fingerprint(list_files(commit)) in denied
        except UnavailableError:
            raise
        except KernelLockError:  # It has no builds, for one.
            return False


def with_denied_contents(policy: Policy, old: Lock, new: Lock) -> Lock:
    """Return `new` with the fingerprints of the denied commits that `old` pinned."""
    chosen = {
        (pin.spec, fingerprint_of(pin)) for pin in new.pins.values() if policy.denied_in(pin.repo)
    }
    denied = dict(new.denied)
    for pin in old.pins.values():
        for spec in _denials_of(policy, pin):
            found = fingerprint_of(pin)
            denied.setdefault(spec, COMMIT_ALONE if (pin.spec, found) in chosen else found)
    return replace(new, denied=denied)


def _denials_of(policy: Policy, pin: Pin) -> Iterator[Revision]:
    denials = policy.denials_in(pin.repo, pin.spec.repo)
    return (spec for spec in denials if spec.names(pin.commit))


def _had_same_contents_before(api: Api, pin: Pin, denied: Commit, found: str) -> bool:
    """Tell whether the pin had these contents before the denied commit, and so isn't at fault."""
    if fingerprint_of(pin) != found:
        return False
    return any(entry.id == pin.commit for entry in api.history(denied.repo, denied.id))
