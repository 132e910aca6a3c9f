"""Data sets, as the resolver sees them."""

import posixpath
import re
from collections import defaultdict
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

_COMPRESSION = re.compile(r"\.(gz|bz2|xz|zst|zstd|lz4)$")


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
            for glob in entry.data_files:
                if (
                    instead_of
                    and not unmatched(instead_of, glob)
                    and (error := unmatched(pin, glob))
                ):
                    raise error
        return pin

    def warnings(self, pin: DatasetPin, choices: Choices) -> Iterator[str]:
        for entry in self.request.declarations.datasets_at(pin.spec):
            errors = (unmatched(pin, glob) for glob in entry.data_files)
            yield from (f"{error.cause}; {error.remedy}" for error in errors if error)

    def _described(self, pin: DatasetPin, listing: "_Listing") -> DatasetPin:
        """Return a new pin with its configs, and with its commit's files if they are few."""
        first = [*islice(listing.matching(["**"]), limits.WHOLE_DATASET_FILES + 1)]
        if len(first) <= limits.WHOLE_DATASET_FILES and all(is_safe_path(p) for p, _ in first):
            return with_configs(self.api, replace(_listing_too(pin, first), listed=None))
        paths = data_files.described_by(pin)
        pin = with_configs(self.api, _listing_too(pin, listing.matching(paths)))
        samples = _samples(pin, listing) if pin.configs else {}
        pin = _listing_too(pin, samples.items())
        return replace(pin, listed=paths, samples=tuple(sorted(samples)))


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

    def _list(self, folder: str, recursive: bool) -> Iterator[_File]:
        files = self._api.files(self._commit.repo, self._commit.id, folder, recursive=recursive)
        with suppress(FileNotThereError):  # No such folder. On a later page, that is a failure.
            yield from islice(files, 1)
        yield from files


def _samples(pin: DatasetPin, listing: _Listing) -> dict[str, Blob]:
    """Return a few files from which `datasets` infers the same format as from the first config.

    It takes the commonest format in each split, so the formats keep their order, and their ties.
    """
    config = data_files.first_config(pin)
    found = islice(listing.matching(data_files.globs_of(config)), limits.FILES_PER_DATASET)
    files = {path: blob for path, blob in found if is_safe_path(path) and data_files.is_data(path)}
    samples: dict[str, Blob] = {}
    for paths in data_files.splits_of(replace(pin, other_files=files), config).values():
        formats = defaultdict(list)
        for path in paths:
            formats[_format_of(path)].append(path)
        counts = sorted({*map(len, formats.values())})
        for each in formats.values():
            samples |= {path: files[path] for path in each[: counts.index(len(each)) + 1]}
    return samples


def _format_of(path: str) -> str:
    name = _COMPRESSION.sub("", posixpath.basename(path).lower())
    return name if name.startswith("metadata.") else posixpath.splitext(name)[1]


def _listing_too(pin: DatasetPin, files: Iterable[_File]) -> DatasetPin:
    listing = dict(pin.all_files)
    for path, blob in files:
        listing[path] = blob
        if not is_safe_path(path):
            raise ForbiddenError(
                f"{pin.spec} at {pin.short_commit} has the file {path!r}, which no cache can hold",
                "choose data without it, with `--config` or `--data-files`",
            )
        if len(listing) > limits.FILES_PER_DATASET:
            raise KernelLockError(
                f"the declared data of {pin.spec} has more files than the limit of "
                f"{limits.FILES_PER_DATASET:,}",
                "choose less with `--config` or `--data-files`, or name it in `unlocked-datasets`",
            )
    return replace(pin, files={}, other_files=listing)


def unmatched(pin: DatasetPin, glob: str) -> ForbiddenError | None:
    """Return the error for a declared glob that matches no file, or `None` if it matches one."""
    if data_files.matching(paths := [*pin.all_files], [glob]):
        return None
    likely = closest(glob, paths[: limits.WHOLE_DATASET_FILES])
    return ForbiddenError(
        f"`{glob}` matches no file of {pin.spec} at {pin.short_commit}",
        f"did you mean `{likely}`?"
        if likely
        else "give paths from its top, in which `*` stays in a folder and `**` crosses them",
    )


def _refuse_script(pin: DatasetPin, entries: Sequence[Dataset]) -> None:
    if pin.blob(data_files.script_of(pin)) and any(entry.configs != () for entry in entries):
        raise ForbiddenError(*data_files.script_refusal(pin))


def _refuse_unloadable(pin: DatasetPin, entry: Dataset) -> None:
    """Raise if a declared config has no file, or the data can't be held to the lock."""
    at = f"{pin.spec} at {pin.short_commit}"
    configs = data_files.configs_of(pin)
    chosen = data_files.chosen_configs(pin, entry)
    if empty := [name for name in chosen if not data_files.files_of(pin, configs[name])]:
        raise ForbiddenError(
            f"{at} has no data files in its config {short_list(empty)}",
            "name another config or commit",
        )
    if any(".lance/" in f"{path}/" for path in data_files.declared_files(pin, entry)):
        raise ForbiddenError(*data_files.lance_refusal(pin))
