"""Comparing the data of two pins of a data set, from their hashes alone.

The lock may list only part of a huge repository, so a file that one pin lacks may still be there.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from kernel_lock.commands.review.files import FileChange, commit_file_changes
from kernel_lock.project.data_files import DESCRIPTIONS, lists_file
from kernel_lock.project.data_usage import DataUsage, Split, Use


@dataclass(frozen=True)
class SplitChange:
    config: str
    split: str
    status: Literal["added", "removed", "changed", "not-compared"]
    """`not-compared` if the old pin doesn't list the config's files."""
    old: Split | None
    new: Split | None

    @property
    def versions(self) -> list[Split]:
        return [each for each in (self.old, self.new) if each]

    @property
    def use(self) -> Use:
        return self.versions[-1].use


def split_changes(old: DataUsage | None, new: DataUsage) -> list[SplitChange]:
    """List the splits whose files differ, those in use first. A new pin has only those in use."""
    if old and old.pin.commit == new.pin.commit:
        return []
    configs = {**new.splits, **(old.splits if old else {})}
    changes = [change for config in configs for change in _changes_in(config, old, new)]
    return sorted(changes, key=lambda change: change.use == "unused")


def _changes_in(config: str, old: DataUsage | None, new: DataUsage) -> Iterator[SplitChange]:
    if new.lacks_listing_of(config):
        return
    before, after = old.splits.get(config, {}) if old else {}, new.splits.get(config, {})
    for name in {**after, **before}:
        was, now = before.get(name), after.get(name)
        if old is None or old.lacks_listing_of(config):
            if now and now.use != "unused":
                yield SplitChange(config, name, "not-compared" if old else "added", None, now)
        elif not (was and now):
            yield SplitChange(config, name, "added" if now else "removed", was, now)
        elif was.files != now.files:
            yield SplitChange(config, name, "changed", was, now)


def data_file_changes(old: DataUsage | None, new: DataUsage) -> list[FileChange]:
    """List the changes of the files that both pins know about, or the files that a new pin uses."""

    def is_known(path: str) -> bool:
        if old is None:
            return new.use_of(path) != "unused"
        return lists_file(old.pin, path) and lists_file(new.pin, path)

    return [
        replace(file, is_data=not (file.path in DESCRIPTIONS or file.is_remote_code))
        for file in commit_file_changes(old.pin if old else None, new.pin)
        if is_known(file.path)
    ]
