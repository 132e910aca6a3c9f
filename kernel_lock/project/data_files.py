"""Which files of a data set belong to a config or a split, and which are carried.

It follows the rules of `datasets`, without its filter by extension: a few more files cost only
bytes. In a job, `datasets` itself chooses. No Hub is needed.
"""

import glob
import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache

from kernel_lock.errors import ForbiddenError
from kernel_lock.lock.blob import is_bytecode
from kernel_lock.lock.pins import Config, DatasetPin
from kernel_lock.project.data_entries import Dataset
from kernel_lock.text import closest, short_list

CARD = "README.md"
CARD_OVERRIDES = ".huggingface.yaml"
DESCRIPTIONS = (CARD_OVERRIDES, CARD, "dataset_infos.json")
"""The files that `load_dataset` reads before any data."""
DEFAULT = "default"

_NOT_DATA = {*DESCRIPTIONS, "config.json", "dataset_info.json", "dataset_dict.json"}
_SHARD = re.compile(r"data/(?P<split>[^/]+)-\d{5}-of-\d{5}[^/]*\.[^/]*")
_SEPARATOR = "[-._ 0-9]"
_SPLIT_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
# Where the card names no files, the first of these that matches any gives the splits.
_SPLITS_BY_NAME = [
    {"logs": r"\.eval$"},
    {"test": r"(^|/)(task\.toml|instruction\.md)$"},
    *(
        {split: rf"(^|/|{_SEPARATOR})({words}){end}" for split, words in _SPLIT_WORDS.items()}
        for end in (rf"({_SEPARATOR}[^/]*)?/", rf"{_SEPARATOR}[^/]*$")
    ),
    {"train": ""},
]


# Configs and splits


def configs_of(pin: DatasetPin) -> Mapping[str, Config]:
    return pin.configs or {DEFAULT: ""}


def globs_of(config: Config) -> list[str]:
    """Return globs that match all that `datasets` looks at to load a config."""
    if isinstance(config, str):
        return [posixpath.join(config, "**")]
    return [each for globs in config.values() for each in globs]


def splits_of(pin: DatasetPin, config: Config) -> dict[str, list[str]]:
    """Return the listed files of each split."""
    paths = [*pin.all_files]
    if not isinstance(config, str):
        return {split: matching(paths, globs) for split, globs in config.items()}
    inside = {
        path: path[len(config) :].removeprefix("/")
        for path in matching(paths, globs_of(config))
        if is_data(path)
    }
    shards: dict[str, list[str]] = {}
    for path, name in inside.items():
        if shard := _SHARD.fullmatch(name):
            shards.setdefault(shard["split"], []).append(path)
    for rules in () if shards else _SPLITS_BY_NAME:
        splits = {
            split: [path for path, name in inside.items() if re.search(rule, name)]
            for split, rule in rules.items()
        }
        if any(splits.values()):
            return {split: files for split, files in splits.items() if files}
    return shards


def files_of(pin: DatasetPin, config: Config) -> set[str]:
    return {path for paths in splits_of(pin, config).values() for path in paths}


def is_data(path: str) -> bool:
    """Tell whether `datasets` takes a file that only a wildcard names."""
    *folders, name = path.split("/")
    is_hidden = name.startswith(".") or any(each.startswith((".", "__")) for each in folders)
    return not (is_hidden or name in _NOT_DATA)


def chosen_configs(pin: DatasetPin, entry: Dataset) -> list[str]:
    """Return the configs that a declaration names, or raise if the commit lacks one."""
    known, at = configs_of(pin), f"{pin.spec} at {pin.short_commit}"
    if entry.configs is None:
        if default := pin.default_config if pin.configs else DEFAULT:
            return [default]
        raise ForbiddenError(
            f"{at} has no default config",
            f"choose among {short_list(known, 10)} with `--config`; `--config '*'` takes all",
        )
    chosen = []
    for name in entry.configs:
        matches = [name] if name in known else [each for each in known if fnmatchcase(each, name)]
        if not matches:
            likely = closest(name, known)
            remedy = f"did you mean `{likely}`?" if likely else f"it has {short_list(known, 10)}"
            raise ForbiddenError(f"{at} has no config `{name}`", remedy)
        chosen += matches
    return list(dict.fromkeys(chosen))


# What a pin carries and lists


def script_of(pin: DatasetPin) -> str:
    """Return the path at which `datasets` looks for a loading script."""
    return f"{pin.spec.repo.rpartition('/')[2]}.py"


def script_refusal(pin: DatasetPin) -> tuple[str, str]:
    return (
        f"{pin.spec} has a loading script, {script_of(pin)}, whose downloads can't be locked",
        f"use its Parquet copy, as in `{pin.spec.repo}@refs/convert/parquet`, "
        "or name it in `unlocked-datasets`",
    )


def lance_refusal(pin: DatasetPin) -> tuple[str, str]:
    return (
        f"{pin.spec} is in the Lance format, whose reader writes into the locked files' folder",
        "use a copy in another format, or name it in `unlocked-datasets`",
    )


def described_by(pin: DatasetPin) -> tuple[str, ...]:
    """Return the paths that every load asks for, whether or not the commit has them."""
    return (*DESCRIPTIONS, script_of(pin))


def declared_globs(pin: DatasetPin, entries: Iterable[Dataset]) -> tuple[str, ...]:
    globs: set[str] = set()
    for entry in entries:
        configs = (configs_of(pin)[name] for name in chosen_configs(pin, entry))
        globs.update(entry.data_files, *map(globs_of, configs))
    return tuple(sorted(globs))


def declared_files(pin: DatasetPin, entry: Dataset) -> set[str]:
    configs = [configs_of(pin)[name] for name in chosen_configs(pin, entry)]
    named = matching([*pin.all_files], entry.data_files)
    return {*named, *(path for config in configs for path in files_of(pin, config))}


def with_data(pin: DatasetPin, entries: Sequence[Dataset]) -> DatasetPin:
    """Return the pin, set to carry, stream and list what the declarations ask for."""
    listing, listed = pin.all_files, None
    if not pin.lists_whole_commit:
        listed = (*described_by(pin), *declared_globs(pin, entries))
        kept = {*pin.samples, *matching([*listing], listed)}
        listing = {path: blob for path, blob in listing.items() if path in kept}
        pin = replace(pin, files={}, other_files=listing, listed=listed)
    carried = {*DESCRIPTIONS}
    streamed = {*declared_globs(pin, (entry for entry in entries if entry.streaming))}
    for entry in entries:
        archives = _archives_opened_first(pin) if entry.configs != () else []
        if entry.streaming:
            streamed.update(glob.escape(path) for path in archives if not matches(path, streamed))
        else:
            carried.update(declared_files(pin, entry), archives)
    carried = {path for path in carried if not is_bytecode(path)}
    return replace(
        pin,
        files={path: blob for path, blob in listing.items() if path in carried},
        other_files={path: blob for path, blob in listing.items() if path not in carried},
        streamed=tuple(sorted(streamed)),
    )


def first_config(pin: DatasetPin) -> Config:
    """Return the files from which `datasets` learns the format of every config."""
    first = next(iter(configs_of(pin).values()))
    return "" if isinstance(first, str) else first


def _archives_opened_first(pin: DatasetPin) -> list[str]:
    """Return the zip files in which `datasets` looks for the format, whichever config it loads."""
    return sorted(path for path in files_of(pin, first_config(pin)) if path.endswith(".zip"))


def provides(pin: DatasetPin, entry: Dataset) -> bool:
    """Tell whether the pin carries this data already or, if that will do, streams it."""
    try:
        globs, lacking = declared_globs(pin, [entry]), declared_files(pin, entry) - pin.files.keys()
    except ForbiddenError:
        return False
    is_listed = all(lists_all(pin, each) for each in globs)
    return is_listed and all(entry.streaming and is_streamed(pin, path) for path in lacking)


def is_streamed(pin: DatasetPin, path: str) -> bool:
    return path in pin.other_files and matches(path, pin.streamed)


def lists_file(pin: DatasetPin, path: str) -> bool:
    """Tell whether the lock knows if the commit has this file."""
    return pin.listed is None or pin.blob(path) is not None or matches(path, pin.listed)


def lists_all(pin: DatasetPin, pattern: str) -> bool:
    """Tell whether the lock lists every file of the commit that matches a glob."""
    if pin.listed is None or pattern in pin.listed:
        return True
    if not glob.has_magic(pattern):
        return lists_file(pin, pattern)
    for each in pin.listed:
        start = literal_start(each)
        wildcard, rest = each[len(start) :], pattern[len(start) :]
        is_within = wildcard == "**" or (wildcard == "*" and "/" not in rest and "**" not in rest)
        if pattern.startswith(start) and is_within:
            return True
    return False


# Globs, as fsspec reads them: only `**` crosses folders


def matches(path: str, globs: Iterable[str]) -> bool:
    return any(_compiled(each).match(path) for each in globs)


def matching(paths: Sequence[str], globs: Iterable[str]) -> list[str]:
    """Return those of the sorted `paths` that match any of the globs."""
    found: set[str] = set()
    for each in globs:
        start = literal_start(each)
        first, last = bisect_left(paths, start), bisect_left(paths, f"{start}\U0010ffff")
        found.update(filter(_compiled(each).match, paths[first:last]))
    return sorted(found)


def literal_start(pattern: str) -> str:
    return re.split(r"[*?\[]", pattern, maxsplit=1)[0]


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    from fsspec.utils import glob_translate  # Here, so that a lock with no data set spares it.

    # fsspec refuses `**` inside a name, as in `data/**.csv`. A job gets that error from it.
    return re.compile(glob_translate(re.sub(r"(?<=[^/])\*\*+|\*\*+(?=[^/])", "*", pattern)))
