"""This module reads and writes `[[kernel.tuning]]`: a kernel's tuned choices and its binaries."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from kernel_lock.errors import KernelLockError
from kernel_lock.files.blob import Blob
from kernel_lock.lock.lazy import TUNING_HEADER
from kernel_lock.lock.table import Document, Table
from kernel_lock.text import count

_OTHER_HEADER = r"(?m)^\[(?!kernel\.tuning\.)"
_REMEDY = "restore the lock from version control, or delete that `[[kernel.tuning]]` table"


class Setup(NamedTuple):
    """A setup is the GPU and the compiler that a tuning is valid for."""

    gpu: str
    compiler: str
    """This is a name and a version: `triton 3.7.1`, or `nvcc 12.9` for deep-gemm."""

    def __str__(self) -> str:
        return f"{self.gpu} with {self.compiler}"

    @property
    def is_of_nvcc(self) -> bool:
        return self.compiler.startswith("nvcc ")


class Case(NamedTuple):
    """A case is a function and one value of its tuning key. A tuner makes one choice for each."""

    function: str
    key: str

    def __str__(self) -> str:
        return f"{self.function}({self.key})"


class Tuning(NamedTuple):
    """A tuning is what `kernel-lock tune` recorded for one commit of a kernel on one setup."""

    choices: Mapping[Case, str] = {}
    """Each value is a configuration, such as `BLOCK=64, num_warps=4`."""
    binaries: Blob | None = None
    """This is the hash of the list of saved binaries. `binary_list.py` has the list's format."""


Tunings = Mapping[Setup, Tuning]


def summary(tunings: Tunings) -> str:
    """Describe a kernel's tuning in a few words, such as `12 choices and binaries for 2 GPUs`."""
    choices = sum(len(tuning.choices) for tuning in tunings.values())
    parts = [count(choices, "choice")] if choices else []
    parts += ["binaries"] if any(tuning.binaries for tuning in tunings.values()) else []
    return f"{' and '.join(parts)} for {count(len({setup.gpu for setup in tunings}), 'GPU')}"


def tuning_lines(tunings: Tunings, commit: str) -> Iterator[str]:
    """Yield the lines of the tables. Each choice has its own line, so that a diff shows it."""
    for setup, tuning in sorted(tunings.items()):
        yield TUNING_HEADER.rstrip()
        yield f"gpu = {_quoted(setup.gpu)}"
        yield f"compiler = {_quoted(setup.compiler)}"
        yield f'for-commit = "{commit}"'
        if tuning.binaries:
            yield f'binaries = "{tuning.binaries}"'
        for function, cases in groupby(sorted(tuning.choices), lambda case: case.function):
            yield f"[kernel.tuning.choices.{_quoted(function)}]"
            yield from (f"{_quoted(case.key)} = {_quoted(tuning.choices[case])}" for case in cases)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # For printable text, this is valid TOML too.


def read_tunings(kernel: Table, commit: str) -> dict[Setup, Tuning]:
    """Read a kernel's tables, and skip any that a merge has brought from another commit."""
    return _by_commit(kernel).get(commit, {})


class LazyTunings(Mapping[Setup, Tuning]):
    """This mapping parses a kernel's tables when it is first used, and may raise then."""

    def __init__(self, tables: str, commit: str) -> None:
        self._tables = tables
        self._commit = commit

    @cached_property
    def _parsed(self) -> Tunings:
        return read_tunings(_parse(self._tables), self._commit)

    def __bool__(self) -> bool:
        return True  # A job asks this of every pin, and the answer must not cost a parse.

    def __getitem__(self, setup: Setup) -> Tuning:
        return self._parsed[setup]

    def __iter__(self) -> Iterator[Setup]:
        return iter(self._parsed)

    def __len__(self) -> int:
        return len(self._parsed)


def salvage_tunings(text: str) -> dict[str, dict[Setup, Tuning]]:
    """Return, by commit, the readable tables in the text of a lock that may be broken."""
    found: defaultdict[str, dict[Setup, Tuning]] = defaultdict(dict)
    for piece in text.split(TUNING_HEADER)[1:]:
        with suppress(KernelLockError):
            kernel = _parse(TUNING_HEADER + re.split(_OTHER_HEADER, piece)[0])
            for commit, tunings in _by_commit(kernel).items():
                found[commit] |= tunings
    return dict(found)


def _parse(tables: str) -> Table:
    return Document("the lock's tuning", tables, _REMEDY).parse_toml().table("kernel")


def _by_commit(kernel: Table) -> dict[str, dict[Setup, Tuning]]:
    found: defaultdict[str, dict[Setup, Tuning]] = defaultdict(dict)
    for table in kernel.tables("tuning"):
        setup = Setup(_text(table, "gpu"), _text(table, "compiler"))
        tunings = found[_text(table, "for-commit")]
        # A merge of two branches that tuned the same setup can leave two tables for it.
        earlier = tunings.get(setup, Tuning())
        choices, binaries = {**_choices(table), **earlier.choices}, _binaries(table)
        if choices or binaries:
            tunings[setup] = Tuning(choices, earlier.binaries or binaries)
    return found


def _choices(tuning: Table) -> dict[Case, str]:
    functions, choices = tuning.table("choices"), {}
    for function in functions.values:
        cases = functions.table(function)
        for key in cases.values:
            if not (function + key).isprintable():
                cases.fail(key, "must have a printable name", _REMEDY)
            choices[Case(function, key)] = _text(cases, key)
    return choices


def _binaries(tuning: Table) -> Blob | None:
    if (text := tuning.get("binaries", str)) is None:
        return None
    if (blob := Blob.parse(text)) is None or blob.in_git:
        tuning.fail("binaries", "must be `sha256:HASH SIZE`", _REMEDY)
    return blob


def _text(table: Table, key: str) -> str:
    if not (text := table.require(key, str)).isprintable():
        table.fail(key, "must be printable text", _REMEDY)
    return text
