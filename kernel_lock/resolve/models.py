"""Models, as the resolver sees them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from kernel_lock import limits
from kernel_lock.errors import ForbiddenError, KernelLockError, UnavailableError
from kernel_lock.lock.pins import FileChoice, FilesPin
from kernel_lock.lock.spec import Spec
from kernel_lock.project.default_files import Indexes, is_weights
from kernel_lock.project.model_files import choice_warnings, lost_weights, with_files
from kernel_lock.project.rules import why_denied, without_documents
from kernel_lock.project.staleness import Choices
from kernel_lock.remote.errors import RefusedError
from kernel_lock.remote.hub_api import Api, Commit, RepoFacts
from kernel_lock.resolve.files_catalog import FilesCatalog, has_all_shards
from kernel_lock.resolve.locate import Locator, commit_of
from kernel_lock.resolve.model_pins import files_with_links, further_models, pin_model, with_indexes
from kernel_lock.resolve.request import Request
from kernel_lock.text import command, count, short_list


class ModelCatalog(FilesCatalog[FilesPin]):
    def __init__(self, api: Api, locator: Locator, request: Request) -> None:
        super().__init__(api, locator, request)
        self._indexes: dict[Commit, Indexes] = {}
        self._latest: dict[Spec, FilesPin] = {}
        """The pin that each spec got in the resolver's last round."""
        self._unread_links: dict[Spec, str] = {}

    def _new_pin(self, spec: Spec, facts: RepoFacts) -> FilesPin:
        return pin_model(self.api, spec, (), facts)

    def is_complete(self, wanted: Spec, head: Commit, commit: Commit) -> bool:
        """Tell whether a commit has all its shards, and has weights if `head` has any."""
        if commit == head:
            return True
        weights = list(filter(is_weights, self.pin_at(wanted, commit).all_files))
        if not weights:
            return not any(map(is_weights, self.pin_at(wanted, head).all_files))
        return has_all_shards(weights)

    def with_contents(
        self, pin: FilesPin, choices: Choices, instead_of: FilesPin | None = None
    ) -> FilesPin:
        """Return the pin with the files to carry, and with the models that those refer to."""
        pin = self._with_files(self._as_before(pin), choices)
        if instead_of and (loss := _loss_of_weights(instead_of, pin, choices)):
            anyway = command("update", pin.spec, "--precise", pin.short_commit)
            remedy = f"to take it and then choose its files, run `{anyway}`"
            raise ForbiddenError(f"{loss}; {remedy}", remedy)  # "Kept" shows only the cause.
        pin = replace(pin, depends=self._links(pin) if _wants_default_files(choices) else None)
        self._latest[pin.spec] = pin
        return pin

    def warnings(self, pin: FilesPin, choices: Choices) -> Iterator[str]:
        old = self.previous(pin.spec)
        has_moved = old is None or old.commit != pin.commit
        if old and has_moved and (loss := _loss_of_weights(old, pin, choices)):
            yield f"{loss}; choose its files with `--include`"
        if pin.spec in self._unread_links:
            yield f"cannot tell what else {pin.spec} leads to: {self._unread_links[pin.spec]}"
        for choice in self.request.declarations.file_choices.get(pin.spec, ()):
            yield from choice_warnings(pin, choice)
        if has_moved:
            yield from self._lingering_files(old, pin)

    def check_limits(self, total: int, unpinned: Sequence[Spec], depth: int) -> None:
        if depth > limits.DEPENDENCY_DEPTH:
            raise KernelLockError(
                f"the models lead to others past the limit of {limits.DEPENDENCY_DEPTH} levels",
                "list the files of the one that starts the chain, as in `files = [...]`",
            )

    def _with_files(self, pin: FilesPin, choices: Choices) -> FilesPin:
        """Choose the files to carry. The indexes are read only if the pin changes or may move."""
        chosen = with_files(pin, choices)
        is_unchanged = chosen.files == pin.files and pin.spec not in self.request.moves
        if is_unchanged or not _wants_default_files(choices):
            return chosen
        commit, old = commit_of(pin), self.previous(pin.spec)
        if commit not in self._indexes:
            try:
                self._indexes[commit] = with_indexes(self.api, pin).indexes
            except (UnavailableError, RefusedError):
                if not (old and old.commit == pin.commit):
                    raise
                self._indexes[commit] = pin.indexes  # To change the choice needs no Hub.
        return with_files(replace(pin, indexes=self._indexes[commit]), choices)

    def _links(self, pin: FilesPin) -> Mapping[Spec, FileChoice] | None:
        """Return the other models that a pinned model refers to, with the files it needs of each.

        The model's configurations are read again only if they have changed.
        """
        latest, old = self._latest.get(pin.spec), self.previous(pin.spec)
        known = [each for each in (latest, old) if each and each.commit == pin.commit]
        for each in known:
            if _configs(each) == _configs(pin) and (each.depends is not None or each is latest):
                return each.depends
        try:
            return further_models(self.api, pin)
        except UnavailableError as error:
            if not known:
                raise
            if old and _configs(pin) - _configs(old):
                self._unread_links[pin.spec] = error.cause
            return known[0].depends

    def _lingering_files(self, old: FilesPin | None, pin: FilesPin) -> Iterator[str]:
        """Yield a warning for each denied commit whose files a moved pin still has."""
        good = old.all_files if old and not why_denied(self.policy, old) else None
        files = without_documents(pin.readable_files).items()
        # With no good commit to compare with, a shared tokenizer says nothing.
        suspects = {
            path: blob
            for path, blob in files
            if (good.get(path) != blob if good else is_weights(path) or path.endswith(".py"))
        }
        for commit in self.policy.denied_in(pin.repo, pin.spec.repo):
            with suppress(KernelLockError):  # The Hub may no longer have it.
                denied = self.pin_at(pin.spec, self.commit(pin.spec, commit))
                if same := sorted(path for path, _ in suspects.items() & denied.all_files.items()):
                    yield (
                        f"{pin.spec} at {pin.short_commit} still has {count(len(same), 'file')} "
                        f"of the denied {denied.short_commit}: {short_list(same)}"
                    )


def _wants_default_files(choices: Choices) -> bool:
    """Tell whether any choice is more than a list of paths.

    Only then are indexes read, and the models that this one refers to locked too.
    """
    return any(choice.files is None for choice in choices)


def _loss_of_weights(old: FilesPin, new: FilesPin, choices: Choices) -> str | None:
    """Describe the loss, if a move would leave an offline job with no weights."""
    if lost := lost_weights(with_files(old, choices), new):
        names = short_list(lost)
        return f"{new.spec} at {new.short_commit} would carry no weights in place of {names}"
    return None


def _configs(pin: FilesPin) -> set[str]:
    return set(files_with_links(pin))
