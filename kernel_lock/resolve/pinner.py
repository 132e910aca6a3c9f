"""Deciding whether a pin stays or moves, and to which commit."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Generic

from kernel_lock.errors import ForbiddenError
from kernel_lock.lock.spec import Spec
from kernel_lock.project.rules import refusal
from kernel_lock.project.staleness import Choices
from kernel_lock.remote.errors import NotFoundError
from kernel_lock.remote.hub import Repo
from kernel_lock.remote.hub_api import Commit
from kernel_lock.resolve.catalog import Catalog, PinT
from kernel_lock.resolve.denials import Lister
from kernel_lock.resolve.history import History, refuse_if_too_new
from kernel_lock.resolve.locate import commit_of
from kernel_lock.util.parallel import once_per_argument


class Pinner(Generic[PinT]):
    """The choice of a pin for each spec of one kind, within the policy.

    A previous pin stays unless the request moves it. It also stays, with a reason, if the policy
    forbids the new commit and allows the old one.
    """

    def __init__(self, catalog: Catalog[PinT]) -> None:
        self.kept: dict[Spec, str] = {}
        """The reason for each pin that was kept from moving."""
        self._catalog = catalog
        self._request = request = catalog.request
        self._moves = request.moves
        self._declared = {*request.declarations.roots, *request.declarations.file_choices}
        self._history = History(catalog.api, catalog.locator, request.denials)
        self._why_not_head: defaultdict[Spec, list[str]] = defaultdict(list)
        self._staying = once_per_argument(self._stay)
        self._moved = once_per_argument(self._move)
        self._new_pin = once_per_argument(self._make_new_pin)

    def pin(self, spec: Spec, choices: Choices) -> PinT:
        """Return the spec's pin, or raise `ForbiddenError` if the policy allows it none."""
        old = self._catalog.previous(spec)
        if old is None or (spec in self._moves and spec not in self.kept):
            try:
                return self._moved((spec, choices))
            except ForbiddenError as error:
                if self._fallback(spec) is None:
                    raise
                self.kept[spec] = error.cause
        return self._staying((spec, choices))

    def try_keep_previous(self, pin: PinT, reason: str) -> bool:
        """Keep a spec at its previous commit in place of `pin`, and tell whether it may stay."""
        old = self._fallback(pin.spec)
        if old is None or old.commit == pin.commit:
            return False
        self.kept[pin.spec] = reason
        return True

    def warnings(self, pin: PinT, choices: Choices) -> Iterator[str]:
        if pin.spec not in self.kept:
            yield from self._why_not_head[pin.spec]
        yield from self._catalog.warnings(pin, choices)

    def _fallback(self, spec: Spec) -> PinT | None:
        """Return the previous pin, if the policy allows it and the request names no other."""
        old = self._catalog.previous(spec)
        if old is None or self._moves.names_commit_of(spec):
            return None
        return None if refusal(self._catalog.policy, old) else old

    def _stay(self, key: tuple[Spec, Choices]) -> PinT:
        spec, choices = key
        pin = self._catalog.previous(spec)
        assert pin is not None
        if self._request.learns_all_denials:
            self._learn_denials(spec, commit_of(pin).repo)
        if spec in self.kept:
            pin = self._catalog.refreshed(pin)
        return self._catalog.with_contents(pin, choices)

    def _move(self, key: tuple[Spec, Choices]) -> PinT:
        spec, choices = key
        pin, old = self._new_pin(spec), self._fallback(spec)
        instead_of = old if old and old.commit != pin.commit else None
        return self._allowed(self._catalog.with_contents(pin, choices, instead_of))

    def _make_new_pin(self, spec: Spec) -> PinT:
        commit = self._commit(spec, self._request.declarations.overrides.get(spec, spec))
        self._learn_denials(spec, commit.repo)
        return self._allowed(self._catalog.pin_at(spec, commit))

    def _allowed(self, pin: PinT) -> PinT:
        if error := refusal(self._catalog.policy, pin):
            raise error
        return pin

    def _commit(self, spec: Spec, wanted: Spec) -> Commit:
        """Return the commit that a spec moves to. `wanted` is its override, or the spec itself."""
        catalog = self._catalog
        # A spec or override that names a commit outranks what an import or a merge brings.
        if self._moves.names_commit_of(spec) and not catalog.names_commit(wanted):
            commit = self._named_commit(spec, wanted)
            return catalog.redirect(commit) or commit
        old, head = catalog.previous(spec), self._head(spec, wanted)
        # `exclude-newer` spares a commit that the project names, but not one that others name.
        cutoff = catalog.policy.exclude_newer
        if cutoff and not old and spec not in self._declared and catalog.names_commit(wanted):
            refuse_if_too_new(catalog.api, spec, head, cutoff)
        destination = catalog.redirect(head)
        # Check the redirecting commit too, unless the old pin is in the destination already.
        if not (old and destination and destination.repo == commit_of(old).repo):
            commit = self._newest_admitted(spec, wanted, head)
            destination = destination if commit == head else catalog.redirect(commit)
            if destination is None:
                return commit
            self._refuse_denied_redirect(wanted, commit)
        return self._newest_admitted(spec, wanted, destination)

    def _named_commit(self, spec: Spec, wanted: Spec) -> Commit:
        find = partial(self._catalog.commit, wanted)
        if spec in self._moves.to_commit:
            return find(self._moves.to_commit[spec])
        return self._history.later_of(spec, self._moves.to_later_of[spec], find)

    def _head(self, spec: Spec, wanted: Spec) -> Commit:
        try:
            return self._catalog.head(wanted)
        except NotFoundError as error:
            if (old := self._catalog.previous(spec)) is None:
                raise
            cause = f"cannot update {spec}: {error.cause}"
            raise NotFoundError(cause, self._catalog.how_to_keep(old)) from None

    def _newest_admitted(self, spec: Spec, wanted: Spec, head: Commit) -> Commit:
        if self._catalog.names_commit(wanted):
            return head
        self._learn_denials(spec, head.repo)
        old, list_files = self._fallback(spec), self._lister(spec)
        pinned = commit_of(old) if old else None
        is_complete = partial(self._catalog.is_complete, wanted, head)
        commit = self._history.newest_admitted(wanted, head, pinned, is_complete, list_files)
        if commit != head:
            why = self._history.why_not_head(spec, commit, head, list_files)
            self._why_not_head[spec].append(why)
        return commit

    def _refuse_denied_redirect(self, wanted: Spec, commit: Commit) -> None:
        if self._catalog.policy.denies(commit.id, commit.repo.id, wanted.repo):
            cause = f"{wanted} at {commit.id[:7]}, a redirect, is in `deny`"
            raise ForbiddenError(cause, "name another commit as the ref, or in an override")

    def _learn_denials(self, spec: Spec, repo: Repo) -> None:
        old = self._catalog.previous(spec)
        self._request.denials.learn(self._catalog.api, spec, repo, self._lister(spec), old)

    def _lister(self, spec: Spec) -> Lister:
        return partial(self._catalog.files, spec, self._catalog.previous(spec))
