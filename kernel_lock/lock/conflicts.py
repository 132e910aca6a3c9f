"""Reading what can be read of a lock that a merge has mixed up."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.pins import LOCK_VERSION_WITH_DATA, Lock
from kernel_lock.lock.reader import parse_lock
from kernel_lock.lock.spec import FILE_KINDS, Kind, Spec
from kernel_lock.lock.table import Table
from kernel_lock.lock.tuning import (
    TUNING_HEADER,
    Setup,
    Tuning,
    Tunings,
    parse_tuning_tables,
    tunings_by_commit,
)

_CONFLICT = re.compile(
    r"(?ms)^<{7}[^\n]*\n(?P<ours>.*?)(?:^\|{7}[^\n]*\n(?P<base>.*?))?"
    r"^={7}\n(?P<theirs>.*?)^>{7}[^\n]*\n?"
)
_TABLE_NAMES = "|".join(["asker", r"set-aside\.kernel", *(kind.value for kind in Kind)])
_TOP_TABLE = re.compile(rf"(?m)^(?=\[\[(?:{_TABLE_NAMES})\]\]$)|^\[end\]$")
_COMMIT = r'commit = "(?P<commit>[0-9a-f]{40,64})"'
_SPEC = r'spec = "(?P<spec>\S+)"\n'
_NOT_OF_FILES = "".join(rf"(?<!\[\[{kind.value}\]\]\n)" for kind in FILE_KINDS)
# A commit's line names its spec in a comment. One without that was written by hand, under its spec.
_COMMIT_LINES = [
    (re.compile(pattern, re.MULTILINE), partial(Spec.of, kind))
    for pattern, kind in [
        (rf"^{_COMMIT} +# (?P<spec>\S+)$", Kind.KERNEL),
        (rf"{_NOT_OF_FILES}^{_SPEC}(?:repo-type = .*\n)?{_COMMIT} *$", Kind.KERNEL),
        *((rf"^{_COMMIT} +# {kind.value} (?P<spec>\S+)$", kind) for kind in FILE_KINDS),
        *((rf"^\[\[{kind.value}\]\]\n{_SPEC}{_COMMIT} *$", kind) for kind in FILE_KINDS),
    ]
]
_END_OF_TUNING = re.compile(r"(?m)^\[(?!kernel\.tuning\.)")
_TUNING_IDENTITY = re.compile(r"(?m)^(?:gpu|compiler|for-commit) = .*$")

Commits = Mapping[Spec, set[str]]


@dataclass(frozen=True)
class Side:
    """What one version of a lock's text says, even if that text is damaged.

    Git merges line by line, so a table can be a mix that never existed. Such a table fails its
    checksum and is not in `lock`, but its commit is still known.
    """

    lock: Lock
    commits: Commits
    tunings: Mapping[str, Tunings]
    """The tuning tables, by the commit that each names."""
    has_unreadable_tuning: bool = False

    @classmethod
    def read(cls, text: str) -> "Side":
        return replace(cls.of(_sound_tables(text), text), commits=_commits(text))

    @classmethod
    def of(cls, lock: Lock, text: str = "") -> "Side":
        """Return the side of a lock that has been read. Its `text` may hold more tuning."""
        tunings, is_whole = salvage_tunings(text)
        for pin in (*lock.kernels.values(), *lock.set_aside.values()):
            for setup, tuning in pin.tuning.items():
                known = tunings.setdefault(pin.commit, {})
                known[setup] = known.get(setup, Tuning()).plus(tuning)
        commits = {spec: {pin.commit} for spec, pin in lock.pins.items()}
        return cls(lock, commits, tunings, not is_whole)

    @property
    def kernel_commits(self) -> Commits:
        return {spec: each for spec, each in self.commits.items() if spec.kind is Kind.KERNEL}

    @property
    def stray_tunings(self) -> dict[str, Tunings]:
        """The tuning of the commits that no pin has.

        Git leaves such tables, with no conflict, if one branch tuned a kernel and one updated it.
        """
        pinned = {pin.commit for pin in self.lock.set_aside.values()}
        pinned = pinned.union(*self.kernel_commits.values())
        return {commit: each for commit, each in self.tunings.items() if commit not in pinned}


def marked_versions(text: str) -> tuple[str, str, str]:
    """Return the ancestor's text, ours and theirs, as far as git's conflict markers give them.

    The ancestor's is empty unless the markers are in the `diff3` style.
    """
    base, ours, theirs = (
        _CONFLICT.sub(rf"\g<{side}>", text) for side in ("base", "ours", "theirs")
    )
    has_base = any(found["base"] is not None for found in _CONFLICT.finditer(text))
    return base if has_base else "", ours, theirs


def _commits(text: str) -> Commits:
    commits: defaultdict[Spec, set[str]] = defaultdict(set)
    for pattern, parse in _COMMIT_LINES:
        for found in pattern.finditer(text):
            with suppress(KernelLockError):
                commits[parse(found["spec"])].add(found["commit"])
    return dict(commits)


def _sound_tables(text: str) -> Lock:
    """Return a lock made of the top-level tables of `text` that are valid on their own."""
    preamble, *tables = _TOP_TABLE.split(text)
    pieces = [preamble, *(f"lock-version = {LOCK_VERSION_WITH_DATA}\n{each}" for each in tables)]
    locks = []
    for piece in pieces:
        with suppress(KernelLockError):
            locks.append(parse_lock(f"{piece}\n[end]\n", ""))
    return replace(
        locks[0] if locks else Lock(),
        pins={spec: pin for lock in locks for spec, pin in lock.pins.items()},
        set_aside={spec: pin for lock in locks for spec, pin in lock.set_aside.items()},
        askers=tuple(asker for lock in locks for asker in lock.askers),
        unknown_keys=tuple(dict.fromkeys(key for lock in locks for key in lock.unknown_keys)),
    )


def salvage_tunings(text: str) -> tuple[dict[str, dict[Setup, Tuning]], bool]:
    """Return the tuning in a damaged lock by commit, and whether every table could be read."""
    kernels, is_whole = [], True
    for piece in text.split(TUNING_HEADER)[1:]:
        table = _END_OF_TUNING.split(piece)[0]
        readable = _if_readable([table]) or _if_readable(_line_by_line(table))
        kernels += readable
        is_whole &= bool(readable)
    return tunings_by_commit(kernels), is_whole


def _if_readable(tables: Iterable[str]) -> list[Table]:
    try:
        kernels = [parse_tuning_tables(TUNING_HEADER + table) for table in tables]
        tunings_by_commit(kernels)
    except KernelLockError:
        return []
    return kernels


def _line_by_line(table: str) -> Iterator[str]:
    """Yield a table for each hash and choice, as keeping both sides of a conflict repeats keys."""
    identity, function = "\n".join(dict.fromkeys(_TUNING_IDENTITY.findall(table))), ""
    for line in table.splitlines():
        if line.startswith("["):
            function = line
        elif function and line.startswith('"'):
            yield f"{identity}\n{function}\n{line}"
        elif found := re.search(r'"sha256:\w+( \d+)?"', line):
            yield f"{identity}\n{'more-binaries' if found[1] else 'for-builds'} = [{found[0]}]"
