"""What a data set's pin carries and streams, by config and split. The lock alone tells."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from kernel_lock.lock.blob import Blob
from kernel_lock.lock.pins import DatasetPin
from kernel_lock.project import data_files

Use = Literal["carried", "streamed", "unused"]


@dataclass(frozen=True)
class Split:
    files: Mapping[str, Blob]
    use: Use
    """How jobs get its config. `datasets` loads a config whole, so a part is of no use."""

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.files.values())


@dataclass(frozen=True)
class DataUsage:
    pin: DatasetPin

    @cached_property
    def splits(self) -> dict[str, dict[str, Split]]:
        """The splits of each config whose files the lock lists in full."""
        return {
            name: self._splits(data_files.splits_of(self.pin, config))
            for name, config in data_files.configs_of(self.pin).items()
            if all(data_files.lists_all(self.pin, glob) for glob in data_files.globs_of(config))
        }

    def configs(self, use: Use) -> list[str]:
        splits = self.splits.items()
        return [name for name, each in splits if any(split.use == use for split in each.values())]

    def files(self, use: Use) -> dict[str, Blob]:
        """Return the listed data files that jobs get in this way. The card is not among them."""
        return {
            path: blob
            for path, blob in self.pin.all_files.items()
            if self.use_of(path) == use and path not in data_files.DESCRIPTIONS
        }

    def size(self, use: Use) -> int:
        return sum(blob.size for blob in self.files(use).values())

    def lacks_listing_of(self, config: str) -> bool:
        """Tell whether the commit has this config, and the lock doesn't know its files."""
        return config in data_files.configs_of(self.pin) and config not in self.splits

    def use_of(self, path: str) -> Use:
        if path in self.pin.files:
            return "carried"
        return "streamed" if path in self._streamed else "unused"

    @cached_property
    def _streamed(self) -> set[str]:
        return {*data_files.matching([*self.pin.all_files], self.pin.streamed)}

    def _splits(self, paths: Mapping[str, list[str]]) -> dict[str, Split]:
        uses = {self.use_of(path) for each in paths.values() for path in each}
        use: Use = "unused" if "unused" in uses else "streamed" if "streamed" in uses else "carried"
        return {
            name: Split({path: self.pin.all_files[path] for path in each}, use)
            for name, each in paths.items()
            if each
        }
