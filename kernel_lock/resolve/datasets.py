"""Data sets, as the resolver sees them."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import islice, tee

from kernel_lock import limits
from kernel_lock.errors import ForbiddenError, KernelLockError
from kernel_lock.lock.blob import Blob, is_safe_path
from kernel_lock.lock.pins import DatasetPin
from kernel_lock.lock.spec import Spec
from kernel_lock.project import data_files
from kernel_lock.project.data_entries import Dataset
from kernel_lock.project.rules import Files
from kernel_lock.project.staleness import Choices
from kernel_lock.remote.errors import FileNotThereError
from kernel_lock.remote.hub_api import Api, Commit, RepoFacts
from kernel_lock.resolve.dataset_cards import with_configs
from kernel_lock.resolve.files_catalog import FilesCatalog, has_all_shards, pin_fields
from kernel_lock.resolve.locate import commit_of
from kernel_lock.text import closest, short_list

_File = tuple[str, Blob]


class DatasetCatalog(FilesCatalog[DatasetPin]):
    def _new_pin(self, spec: Spec, facts: RepoFacts) -> DatasetPin:
        return DatasetPin(**pin_fields(spec, facts), listed=())

    def files(self, spec: Spec, old: DatasetPin | None, commit: Commit) -> Files:
        return {}  # See `fingerprint_of`.

    def is_complete(self, wanted: Spec, head: Commit, commit: Commit) -> bool:
        """Tell whether a commit has the declared data, with all its shards."""
        with suppress(ForbiddenError):
            return commit == head or has_all_shards(
                self.with_contents(self.pin_at(wanted, commit), ()).all_files
            )
        return False

    def with_contents(
        self, pin: DatasetPin, choices: Choices, instead_of: DatasetPin | None = None
    ) -> DatasetPin:
        """Return the pin with the declared data. The Hub is asked only for what isn't listed."""
        entries = self.request.declarations.datasets_at(pin.spec)
        pin, listing = self._as_before(pin), _Listing(self.api, commit_of(pin))
        if pin.listed == ():
            pin = self._described(pin, listing)
        _refuse_script(pin, entries)
        wanted = data_files.declared_globs(pin, entries)
        unlisted = [glob for glob in wanted if not data_files.lists_all(pin, glob)]
        pin = data_files.with_data(_listing_too(pin, listing.matching(unlisted)), entries)
        for entry in entries:
            _refuse_unloadable(pin, entry)
        return pin

    def _described(self, pin: DatasetPin, listing: "_Listing") -> DatasetPin:
        """Return a new pin with its configs, and with its commit's files if they are few."""
        first = [*islice(listing.matching(["**"]), limits.WHOLE_DATASET_FILES + 1)]
        if len(first) <= limits.WHOLE_DATASET_FILES:
            return with_configs(self.api, replace(_listing_too(pin, first), listed=None))
        paths = data_files.described_by(pin)
        pin = with_configs(self.api, _listing_too(pin, listing.matching(paths)))
        # Whichever config is loaded, `datasets` looks at the first, and in each one's folder.
        folders = (each for each in pin.configs.values() if isinstance(each, str))
        configs = [data_files.first_config(pin), *folders]
        globs = dict.fromkeys(glob for config in configs for glob in data_files.globs_of(config))
        samples = dict(filter(None, map(listing.sample, globs)))
        return replace(
            _listing_too(pin, samples.items()), listed=paths, samples=(*sorted(samples),)
        )


class _Listing:
    """A commit's files on the Hub. Only the pages that are needed are asked for, each once."""

    def __init__(self, api: Api, commit: Commit) -> None:
        self._api = api
        self._commit = commit
        self._folders: dict[tuple[str, bool], Iterator[_File]] = {}

    def matching(self, globs: Iterable[str]) -> Iterator[_File]:
        for glob in globs:
            start = data_files.literal_start(glob)
            is_deep = "/" in (rest := glob[len(start) :]) or "**" in rest
            key = posixpath.dirname(start), is_deep
            if key not in self._folders:
                (self._folders[key],) = tee(self._list(*key), 1)
            yield from (f for f in copy(self._folders[key]) if data_files.matches(f[0], [glob]))

    def sample(self, glob: str) -> _File | None:
        """Return a file of the most common format among the first that match."""
        data = (file for file in self.matching([glob]) if data_files.is_data(file[0]))
        files = [*islice(data, limits.FILES_SAMPLED)]
        formats = Counter(posixpath.splitext(path)[1] for path, _ in files)
        return max(files, key=lambda f: formats[posixpath.splitext(f[0])[1]], default=None)

    def _list(self, folder: str, recursive: bool) -> Iterator[_File]:
        with suppress(FileNotThereError):
            yield from self._api.files(
                self._commit.repo, self._commit.id, folder, recursive=recursive
            )


def _listing_too(pin: DatasetPin, files: Iterable[_File]) -> DatasetPin:
    more = dict(islice(files, limits.FILES_PER_DATASET + 1))
    listing = {**pin.all_files, **{path: more[path] for path in more if is_safe_path(path)}}
    if max(len(more), len(listing)) > limits.FILES_PER_DATASET:
        raise KernelLockError(
            f"the declared data of {pin.spec} has more files than the limit of "
            f"{limits.FILES_PER_DATASET:,}",
            "choose less with `--config` or `--data-files`, or name it in `unlocked-datasets`",
        )
    return replace(pin, files={}, other_files=listing)


def _refuse_script(pin: DatasetPin, entries: Sequence[Dataset]) -> None:
    if pin.blob(data_files.script_of(pin)) and any(entry.configs != () for entry in entries):
        raise ForbiddenError(*data_files.script_refusal(pin))


def _refuse_unloadable(pin: DatasetPin, entry: Dataset) -> None:
    """Raise if a declaration names no file, or data that can't be held to the lock."""
    at, paths = f"{pin.spec} at {pin.short_commit}", [*pin.all_files]
    for glob in entry.data_files:
        if not data_files.matching(paths, [glob]):
            likely = closest(glob, paths[: limits.WHOLE_DATASET_FILES])
            remedy = "give paths from its top, in which `*` stays in a folder and `**` crosses them"
            raise ForbiddenError(
                f"`{glob}` matches no file of {at}",
                f"did you mean `{likely}`?" if likely else remedy,
            )
    configs = data_files.configs_of(pin)
    chosen = data_files.chosen_configs(pin, entry)
    if empty := [name for name in chosen if not data_files.files_of(pin, configs[name])]:
        raise ForbiddenError(
            f"{at} has no data files in its config {short_list(empty)}",
            "name another config or commit",
        )
    if any(".lance/" in f"{path}/" for path in data_files.declared_files(pin, entry)):
        raise ForbiddenError(*data_files.lance_refusal(pin))
