"""Pinning what is declared, and all that it depends on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.hub.api import Api, Commit
from kernel_lock.hub.errors import NotFoundError
from kernel_lock.hub.repo import Repo
from kernel_lock.lock.model import Lock, Pin
from kernel_lock.lock.spec import Spec
from kernel_lock.project.declarations import Declarations
from kernel_lock.resolve.builds import Listing, list_builds
from kernel_lock.resolve.locate import Locator
from kernel_lock.resolve.signatures import SignatureCheck
from kernel_lock.text import command
from kernel_lock.util.parallel import once_per_argument, parallel_map


class Resolver:
    """A `previous` pin stays, unless it is `moving`, in `commits`, or newly overridden."""

    def __init__(
        self,
        api: Api,
        locator: Locator,
        declarations: Declarations,
        project_folder: Path,
        previous: Lock,
        moving: Collection[Spec],
        commits: Mapping[Spec, str],
    ) -> None:
        self._api = api
        self._locator = locator
        self._declarations = declarations
        self._previous = previous
        self._moving = moving
        self._commits = commits
        self._signatures = SignatureCheck(api, declarations, project_folder)
        self._known = {
            Commit(Repo.of(pin), pin.commit): Listing(pin.builds, pin.left_out)
            for pin in previous.pins.values()
        }
        self._pin = once_per_argument(self._make_pin)
        self._builds = once_per_argument(self._list_builds)
        self._is_trusted = once_per_argument(api.is_trusted)

    def resolve(self, roots: Iterable[Spec]) -> Lock:
        declined = self._declarations.declined
        declared = set(roots) - declined
        if len(declared) > limits.KERNELS_PER_LOCK:
            raise KernelLockError(
                f"{len(declared):,} kernels are declared, "
                f"and the limit is {limits.KERNELS_PER_LOCK:,}",
                "split the kernels between projects",
            )
        pins: dict[Spec, Pin] = {}
        needed_by: defaultdict[Spec, set[Spec]] = defaultdict(set)
        level, depth = sorted(declared), 0
        while level:
            if depth > limits.DEPENDENCY_DEPTH or len(pins) + len(level) > limits.KERNELS_PER_LOCK:
                raise KernelLockError(
                    f"the dependencies that lead to {level[0]} pass the limit of "
                    f"{limits.DEPENDENCY_DEPTH} levels or {limits.KERNELS_PER_LOCK:,} kernels",
                    "tell their publisher, or decline one of them with an override",
                )
            for pin in parallel_map(self._pin, level, workers=limits.SPECS_AT_ONCE):
                pins[pin.spec] = pin
                for dependency in pin.depends:
                    needed_by[dependency].add(pin.spec)
            level, depth = sorted(needed_by.keys() - pins.keys() - declined), depth + 1
        _refuse_cycle(needed_by)
        return Lock.of(
            (
                replace(pin, required_by=() if spec in declared else tuple(sorted(needed_by[spec])))
                for spec, pin in pins.items()
            ),
            declined,
        )

    def _make_pin(self, spec: Spec) -> Pin:
        override = self._declarations.overrides.get(spec)
        old = self._previous.pins.get(spec)
        if (
            old
            and old.override == override
            and spec not in self._moving
            and spec not in self._commits
        ):
            return self._signatures.apply(old)
        commit = self._commit(spec, override or spec, old)
        is_same_repo = commit.repo.id.lower() == spec.repo_key
        listing = self._builds(commit)
        pin = Pin(
            spec=Spec(commit.repo.id, spec.ref) if is_same_repo else spec,  # As the Hub spells it.
            repo_type=commit.repo.type,
            commit=commit.id,
            trusted_publisher=self._is_trusted(spec.publisher),
            source=None if is_same_repo else commit.repo.id,
            override=override,
            builds=listing.builds,
            left_out=listing.left_out,
        )
        return self._signatures.apply(pin)

    def _commit(self, spec: Spec, wanted: Spec, old: Pin | None) -> Commit:
        # What an override holds stays held, whatever an import or a merge brings.
        if spec in self._commits and not wanted.looks_like_commit:
            commit = self._given_commit(wanted, self._commits[spec])
        else:
            try:
                commit = self._locator.locate(wanted)
            except NotFoundError as error:
                if old is None or old.override != self._declarations.overrides.get(spec):
                    raise
                raise NotFoundError(
                    f"cannot update {spec}: {error.cause}",
                    f'to keep its pin, add the override "{spec}" = "{old.repo}@{old.commit}"; '
                    f"to drop it, run `{command('remove', spec)}`",
                ) from None
        return commit if commit in self._known else self._locator.redirect(commit) or commit

    def _given_commit(self, wanted: Spec, revision: str) -> Commit:
        try:
            return self._locator.commit(wanted.repo, revision)
        except NotFoundError:
            with suppress(NotFoundError):
                if destination := self._locator.redirect(self._locator.locate(wanted)):
                    return self._locator.commit(destination.repo.id, revision)
            raise

    def _list_builds(self, commit: Commit) -> Listing:
        return self._known.get(commit) or list_builds(self._api, commit)


def _refuse_cycle(needed_by: Mapping[Spec, set[Spec]]) -> None:
    try:
        TopologicalSorter(needed_by).prepare()
    except CycleError as error:
        raise KernelLockError(
            f"kernels depend on each other in a circle: {' -> '.join(map(str, error.args[1]))}",
            "tell their publisher, or hold one of them at another commit with an override",
        ) from None
