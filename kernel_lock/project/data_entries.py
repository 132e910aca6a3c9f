"""The entries of `datasets` and `metrics` in `[tool.kernel-lock]`."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.lock.table import Table

_KEYS = ("name", "configs", "data-files", "streaming")


@dataclass(frozen=True)
class Dataset:
    """An entry of `datasets`."""

    spec: Spec
    configs: tuple[str, ...] | None = None
    """Names or globs. `None` stands for the config that `load_dataset(NAME)` takes."""
    data_files: tuple[str, ...] = ()
    """Globs, as `load_dataset` takes them."""
    streaming: bool = False
    """Whether jobs read this data from the Hub, so that none of it is carried."""

    @classmethod
    def of(
        cls,
        spec: Spec,
        configs: Iterable[str] | None = None,
        data_files: Iterable[str] = (),
        streaming: bool = False,
    ) -> "Dataset":
        """Return an entry. With `data_files` alone, it has no config."""
        globs = tuple(dict.fromkeys(map(normal_glob, data_files)))
        names = None if configs is None and not globs else tuple(dict.fromkeys(configs or ()))
        return cls(spec, names, globs, streaming)

    @classmethod
    def read(cls, entry: Table) -> "Dataset":
        entry.refuse_unknown_keys(_KEYS)
        return cls.of(
            entry.spec("name", entry.require("name", str), partial(Spec.of, Kind.DATASET)),
            entry.strings("configs") if "configs" in entry.values else None,
            entry.strings("data-files"),
            bool(entry.get("streaming", bool)),
        )

    @property
    def identity(self) -> tuple[Spec, bool]:
        """Return what tells entries apart. One part can be carried, and another streamed."""
        return self.spec, self.streaming

    @property
    def is_empty(self) -> bool:
        return self.configs == () and not self.data_files

    def plus(self, other: "Dataset", default: Iterable[str]) -> "Dataset":
        """Return an entry for the data of both. `default` has the default config, if any."""
        if self.is_empty or self == other:
            return replace(other, spec=self.spec)
        if other.is_empty:
            return self
        configs = (default if each is None else each for each in (self.configs, other.configs))
        names = (name for each in configs for name in each)
        return self.of(self.spec, names, (*self.data_files, *other.data_files), self.streaming)

    def as_toml(self) -> str | dict[str, object]:
        keys: dict[str, object] = {}
        if self.configs or self.is_empty:
            keys["configs"] = [*(self.configs or ())]
        if self.data_files:
            keys["data-files"] = [*self.data_files]
        if self.streaming:
            keys["streaming"] = True
        return {"name": self.spec.short, **keys} if keys else self.spec.short


def read_datasets(table: Table, key: str) -> tuple[Dataset, ...]:
    datasets: dict[object, Dataset] = {}
    for entry in map(Dataset.read, table.entries(key, "name")):
        if datasets.setdefault(entry.identity, entry) != entry:
            problem = f"lists `{entry.spec.short}` twice, with different data"
            table.fail(key, problem, "merge the two entries", near=entry.spec.short)
    return tuple(datasets.values())


def read_metrics(table: Table, key: str) -> tuple[Spec, ...]:
    specs = (table.spec(key, text, partial(Spec.of, Kind.METRIC)) for text in table.strings(key))
    return tuple(dict.fromkeys(specs))


def normal_glob(text: str) -> str:
    """Return a glob from the repository's top. `name/` stands for a whole folder."""
    return posixpath.normpath(f"{text}**" if text.endswith("/") else text).lstrip("/")
