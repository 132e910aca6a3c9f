"""What the catalogs of models, data sets and metrics share."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar, cast

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.blob import Blob, is_safe_path
from kernel_lock.lock.pins import FilesPin
from kernel_lock.lock.spec import Spec
from kernel_lock.project.rules import Files
from kernel_lock.remote.hub import Repo
from kernel_lock.remote.hub_api import Api, Commit, RepoFacts
from kernel_lock.resolve.catalog import Catalog
from kernel_lock.resolve.locate import Locator, commit_of
from kernel_lock.resolve.request import Request
from kernel_lock.text import command
from kernel_lock.util.parallel import once_per_argument

FilesPinT = TypeVar("FilesPinT", bound=FilesPin)

_SHARD = re.compile(r"(?P<start>.*-)\d{1,6}-of-(?P<total>\d{1,6})(?P<end>\.\w+)")


class FilesCatalog(Catalog[FilesPinT]):
    """Repositories whose pin is a set of files at one commit."""

    def __init__(self, api: Api, locator: Locator, request: Request) -> None:
        super().__init__(api, locator, request)
        self._facts: dict[tuple[Spec, str], RepoFacts] = {}
        self._new_pins = once_per_argument(self._pin_of)

    @abstractmethod
    def _new_pin(self, spec: Spec, facts: RepoFacts) -> FilesPinT:
        """Return a pin that carries nothing yet."""

    def head(self, wanted: Spec) -> Commit:
        return self.commit(wanted, wanted.ref)

    def commit(self, wanted: Spec, revision: str) -> Commit:
        found = self._ask(wanted, revision).commit
        is_renamed = found.repo.id.lower() != wanted.repo_key
        # The pin spells the name as the project does.
        return found if is_renamed else Commit(Repo(found.repo.type, wanted.repo), found.id)

    def files(self, spec: Spec, old: FilesPinT | None, commit: Commit) -> Files:
        return self.pin_at(spec, commit).all_files

    def previous(self, spec: Spec) -> FilesPinT | None:
        """Return the previous pin or, for `NAME@COMMIT`, any previous pin at that commit."""
        lock = self.request.previous
        pin = lock.file_pins.get(spec)
        if pin is None and spec.looks_like_commit:
            same = (p for p in lock.pins_named(spec.repo, spec.kind) if spec.names(p.commit))
            pin = next(
                (replace(p, spec=spec) for p in same if p.spec.repo_key == spec.repo_key), None
            )
        return cast(FilesPinT | None, pin)

    def pin_at(self, spec: Spec, commit: Commit) -> FilesPinT:
        return self._new_pins((spec, commit.id))

    def refreshed(self, pin: FilesPinT) -> FilesPinT:
        return replace(pin, access=self._ask(pin.spec, pin.spec.ref).access)

    def how_to_keep(self, old: FilesPinT) -> str:
        return (
            f"to keep its pin, declare it as `{old.spec.repo}@{old.commit}`; "
            f"or name the others, as in `{command('update', 'NAME')}`"
        )

    def _pin_of(self, key: tuple[Spec, str]) -> FilesPinT:
        spec, commit = key
        return self._new_pin(spec, self._ask(spec, commit))

    def _as_before(self, pin: FilesPinT) -> FilesPinT:
        """Return the previous pin if it has this commit: the Hub's tags change over time."""
        old = self.previous(pin.spec)
        return replace(old, access=pin.access) if old and commit_of(old) == commit_of(pin) else pin

    def _ask(self, spec: Spec, revision: str) -> RepoFacts:
        """Ask the Hub about a revision, once. The answer for a ref also serves for its commit."""
        if (spec, revision) not in self._facts:
            facts = self.api.facts(Repo(spec.kind.repo_type, spec.repo), revision)
            self._facts[spec, revision] = self._facts[spec, facts.commit.id] = facts
        return self._facts[spec, revision]


def pin_fields(spec: Spec, facts: RepoFacts) -> dict[str, Any]:
    """Return the fields that every new pin of files starts with."""
    repo = facts.commit.repo.id
    return {
        "spec": spec,
        "commit": facts.commit.id,
        "files": {},
        "other_repo": None if repo.lower() == spec.repo_key else repo,
        "license": facts.license,
        "access": facts.access,
    }


def whole_listing(api: Api, spec: Spec, commit: Commit) -> dict[str, Blob]:
    listing = [*islice(api.files(commit.repo, commit.id), limits.FILES_PER_MODEL + 1)]
    if len(listing) > limits.FILES_PER_MODEL:
        raise KernelLockError(
            f"{spec} has more files than the limit of {limits.FILES_PER_MODEL:,}",
            f"leave its files unlocked, and name it in `unlocked-{spec.kind.value}s`",
        )
    # A job is told that the others are absent: no cache could hold them safely.
    return {path: blob for path, blob in listing if is_safe_path(path)}


def has_all_shards(paths: Collection[str]) -> bool:
    """Tell whether each file with a name like `-00001-of-00004` has all its siblings."""
    shards = filter(None, map(_SHARD.fullmatch, paths))
    found = Counter((shard["start"], shard["total"], shard["end"]) for shard in shards)
    return all(number >= int(total) for (_, total, _), number in found.items())
