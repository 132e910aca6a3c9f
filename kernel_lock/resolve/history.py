"""Reading a ref's history, to find a commit that the policy admits."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from itertools import takewhile

from kernel_lock import limits
from kernel_lock.errors import ForbiddenError, KernelLockError, UnavailableError
from kernel_lock.lock.spec import Spec
from kernel_lock.project.cutoff import Cutoff
from kernel_lock.remote.errors import RefusedError
from kernel_lock.remote.hub_api import Api, Commit, LogEntry
from kernel_lock.resolve.denials import Denials, Lister
from kernel_lock.resolve.locate import Locator

_FOR_ONCE = "to take it all the same, pass `--exclude-newer '0 days'`"
_HISTORY_FOR_ONCE = "pass `--exclude-newer '0 days'` to take it all the same"
_OTHER_COMMIT = "name another commit as the ref, or take this one out of `deny`"


class History:
    """Searches of a ref's earlier commits, for when its head is denied or too new."""

    def __init__(self, api: Api, locator: Locator, denials: Denials) -> None:
        self._api = api
        self._locator = locator
        self._denials = denials
        self._policy = denials.policy

    def newest_admitted(
        self,
        wanted: Spec,
        head: Commit,
        pinned: Commit | None,
        is_complete: Callable[[Commit], bool],
        list_files: Lister,
    ) -> Commit:
        """Return the newest commit of the ref that is old enough, not denied, and complete.

        `pinned` is the locked commit, if the policy lets it stay. No older commit is taken. The pin
        also stays rather than move to an ancestor of a denied commit, which may have the same
        fault.
        """
        cutoff = self._policy.exclude_newer

        def is_denied(commit: str) -> bool:
            return pinned is None and self._denials.denies(
                wanted, Commit(head.repo, commit), list_files
            )

        if head == pinned or not (cutoff or is_denied(head.id)):
            return head
        first, tried = None, 0
        for entry in self._commits_of_ref(wanted, head, pinned):
            first = first or entry
            if pinned and self._policy.denies(entry.id, head.repo.id, wanted.repo):
                raise ForbiddenError(f"{wanted} at {entry.id[:7]} is in `deny`", _OTHER_COMMIT)
            is_too_new = cutoff and not cutoff.admits(entry.date)
            if is_too_new or self._policy.denies(entry.id, head.repo.id, wanted.repo):
                continue
            if not is_denied(entry.id) and is_complete(Commit(head.repo, entry.id)):
                return Commit(head.repo, entry.id)
            if (tried := tried + 1) == limits.COMMITS_TRIED:
                break
        why = "is in `deny`" if is_denied(head.id) else "is not complete"
        if is_denied(head.id) and not self._policy.denies(head.id, head.repo.id, wanted.repo):
            why = "differs only in documents from a commit in `deny`"
        if cutoff and first and not cutoff.admits(first.date):
            why = f"of {first.date:%Y-%m-%d} is too new for {cutoff}"
        others = ", and no earlier commit of it will do" if tried or pinned is None else ""
        raise ForbiddenError(f"{wanted} at {head.id[:7]} {why}{others}", self._remedy(wanted, head))

    def why_not_head(self, spec: Spec, taken: Commit, head: Commit, list_files: Lister) -> str:
        """Return the warning for a pin that took an earlier commit than its ref's head."""
        rule = "`deny`" if self._denials.denies(spec, head, list_files) else "`exclude-newer`"
        return f"{spec} takes {taken.id[:7]} rather than {head.id[:7]}, because of {rule}"

    def later_of(self, spec: Spec, ids: Collection[str], find: Callable[[str], Commit]) -> Commit:
        """Return the commit that has all the others in its history, to settle a merge."""
        try:
            for commit in map(find, sorted(ids)):
                others = {*ids} - {commit.id}
                for entry in self._api.history(commit.repo, commit.id):
                    if not (others := others - {entry.id}):
                        return commit
            why = "neither is in the history of the other"
        except (RefusedError, UnavailableError) as error:
            why = f"cannot tell which is later: {error.cause}"
        commits = " and ".join(sorted(each[:7] for each in ids))
        raise KernelLockError(
            f"the merged branches pin {spec} to {commits}, and {why}",
            "choose with `kernel-lock lock --ours` or `kernel-lock lock --theirs`",
        )

    def _commits_of_ref(
        self, wanted: Spec, head: Commit, pinned: Commit | None
    ) -> Iterator[LogEntry]:
        """Yield the commits of the ref's history that are newer than `pinned`, newest first."""
        log = self._log(wanted, head)
        yield next(log)
        is_main = wanted.ref == "main"
        if not (is_main or self._locator.is_branch(wanted, head)):
            return
        # A branch starts from `main`, whose commits were never that branch's code.
        inherited = cache(lambda: set() if is_main or pinned else self._of_main(wanted, head))
        yield from takewhile(
            lambda entry: Commit(head.repo, entry.id) != pinned and entry.id not in inherited(), log
        )

    def _of_main(self, wanted: Spec, head: Commit) -> set[str]:
        main = self._api.commit(head.repo, "main")
        is_redirected = head.repo.id.lower() != wanted.repo_key
        if main is None or (is_redirected and main.id == head.id):
            return set()
        return {entry.id for entry in self._log(wanted, main)}

    def _log(self, wanted: Spec, head: Commit) -> Iterator[LogEntry]:
        with suppress(RefusedError):
            yield from self._api.history(head.repo, head.id)
            return
        rule = self._policy.exclude_newer
        need = f"which {rule} needs" if rule else f"and {head.id[:7]} is in `deny`"
        raise ForbiddenError(
            f"the Hub gives no history of {wanted}, {need}", self._remedy(wanted, head)
        )

    def _remedy(self, wanted: Spec, head: Commit) -> str:
        is_denied = self._policy.denies(head.id, head.repo.id, wanted.repo)
        return _HISTORY_FOR_ONCE if self._policy.exclude_newer and not is_denied else _OTHER_COMMIT


def refuse_if_too_new(api: Api, spec: Spec, commit: Commit, cutoff: Cutoff) -> None:
    try:
        entry = next(api.history(commit.repo, commit.id))
    except RefusedError:
        cause = f"the Hub gives no history of {spec}, which {cutoff} needs"
        raise ForbiddenError(cause, _FOR_ONCE) from None
    if not cutoff.admits(entry.date):
        raise ForbiddenError(
            f"{spec} at {commit.id[:7]} of {entry.date:%Y-%m-%d} is too new for {cutoff}",
            _FOR_ONCE,
        )
