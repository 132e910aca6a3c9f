"""Adding the commits and the files' text to a change, from the cache or the Hub."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import Match, SequenceMatcher
from fnmatch import fnmatchcase
from itertools import accumulate, takewhile
from typing import Literal

from kernel_lock import limits
from kernel_lock.commands.review.details import ChangeDetails
from kernel_lock.commands.review.files import FileChange, FileVersion
from kernel_lock.errors import KernelLockError, UnavailableError
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.file_sets import Snapshot
from kernel_lock.lock.pins import FilesPin, KernelPin, Pin
from kernel_lock.remote.hub import Repo, is_offline
from kernel_lock.remote.hub_api import Api, LogEntry
from kernel_lock.remote.sink import MemorySink, Source
from kernel_lock.store.cache.layout import Layout
from kernel_lock.store.snapshots import files_snapshot, kernel_snapshot
from kernel_lock.text import byte_size

# A folder with more changed files of one kind is summarised. Python gets more room, as it runs.
FILES_OF_A_KIND = 20
PYTHON_FILES = 100
# Indenting JSON that is nested deeply would multiply its size.
_METADATA_BRACKETS = 100

_BUILD_ID = re.compile(r"(_\w+_)[0-9a-z]{7,40}(?:_dirty)?", re.ASCII)
# A chat template is one JSON string. It is shown with a line for each tag and each `\n`.
_TEMPLATE_KEYS = ('"chat_template"', '"template"')
_TEMPLATE_BREAK = re.compile(r"(?<=\\n)|(?<=%})(?!\\n)")

Omission = Literal["binary", "data", "signature", "too-large", "unavailable"]


@dataclass(frozen=True)
class FileDiff:
    """The lines that changed in one file, or the reason why they are not shown."""

    file: FileChange
    lines: Sequence[str] = ()
    """The hunks of a unified diff, without line ends."""
    omitted: Omission | None = None
    is_id_only: bool = False
    """Whether only the build's id changed, as in a rebuilt `_ops.py`."""


@dataclass(frozen=True)
class FileGroup:
    """Many changed files of one kind in one folder, such as vendored headers."""

    pattern: str
    files: Sequence[FileChange]


@dataclass
class ChangeDiff:
    """A change's details, with the commits between its pins and the diffs of its files."""

    details: ChangeDetails
    commits: list[LogEntry] = field(default_factory=list)
    """Newest first."""
    is_rollback: bool = False
    """Whether the new pin is the older one, so that the commits are taken back."""
    files: list[FileDiff] = field(default_factory=list)
    bulk: list[FileGroup] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """Each thing that could not be shown, and why."""


class Differ:
    """A fetcher of the commits and file contents that a review shows.

    With `paths` or `full`, large files and large groups of files are shown too.
    """

    def __init__(
        self, api: Api, source: Source | None, *, paths: Sequence[str] = (), full: bool = False
    ) -> None:
        self._api = api
        self._source = source
        self._paths = paths
        self._full = full or bool(paths)
        self._max_bytes = limits.DOCUMENT_BYTES if self._full else limits.DIFF_FILE_BYTES
        self._outage: UnavailableError | None = None

    def diff(self, details: ChangeDetails) -> ChangeDiff:
        diff = ChangeDiff(details)
        old, new = (pin and _snapshot(pin) for pin in (details.summary.old, details.summary.new))
        files = [file for file in details.files if self._is_chosen(file)]
        if not self._full:
            files, diff.bulk = split_off_bulk(files)
        texts = [file for file in files if not omission(file, self._max_bytes)]
        contents: dict[Blob, bytes] = {}
        if new:
            contents |= self._contents(new, (file.new for file in texts), diff.gaps)
        if old:
            contents |= self._contents(old, (file.old for file in texts), diff.gaps)
        diff.files = [diff_file(file, contents, self._max_bytes) for file in files]
        if _is_listed_in_part(details.summary.old, details.summary.new):
            diff.gaps.append("files outside the declared data: the lock doesn't list them")
        if old and new and old.commit != new.commit and Repo.of(old) == Repo.of(new):
            try:
                self._add_commits(diff, old, new)
            except KernelLockError as error:
                diff.gaps.append(f"the commits in between: {error.cause}")
        return diff

    def _is_chosen(self, file: FileChange) -> bool:
        return not self._paths or any(path_matches(file.path, each) for each in self._paths)

    def _add_commits(self, diff: ChangeDiff, old: Snapshot, new: Snapshot) -> None:
        if is_offline() or self._outage:
            reason = self._outage.cause if self._outage else "HF_HUB_OFFLINE is set"
            diff.gaps.append(f"the commits in between: {reason}")
        elif commits := self._since(old, new):
            diff.commits = commits
        elif commits := self._since(new, old):
            diff.commits, diff.is_rollback = commits, True
        else:
            diff.gaps.append("the commits in between: neither pin is in the other's recent history")

    def _since(self, start: Snapshot, end: Snapshot) -> list[LogEntry] | None:
        commits: list[LogEntry] = []
        for entry in self._api.history(Repo.of(end), end.commit):
            if entry.id == start.commit:
                return commits
            commits.append(entry)
        return None

    def _contents(
        self, snapshot: Snapshot, versions: Iterable[FileVersion | None], gaps: list[str]
    ) -> dict[Blob, bytes]:
        """Read these files from the cache, or fetch them. Drop any that don't match the lock."""
        wanted = [each for each in versions if each and each.blob.size]
        sink = MemorySink({each.repo_path: each.blob for each in wanted})
        subject = f"the text of files at {snapshot.commit[:7]}"
        if sum(blob.size for blob in sink.missing) > limits.DIFF_TEXT_BYTES:
            gaps.append(
                f"{subject}: it is over {byte_size(limits.DIFF_TEXT_BYTES)}; choose with `--path`"
            )
            return {}
        layout = Layout.of(snapshot)
        for blob, path in list(sink.missing.items()):
            with suppress(OSError), (layout.snapshot / path).open("rb") as file:
                sink.offer(file.read(blob.size + 1), blob.algorithm)
        try:
            self._fetch(snapshot, sink)
        except KernelLockError as error:
            gaps.append(f"{subject}: {error.cause}")
        return sink.contents

    def _fetch(self, snapshot: Snapshot, sink: MemorySink) -> None:
        if not sink.missing:
            return
        if self._source is None:
            raise UnavailableError("it is not all cached, and HF_HUB_OFFLINE is set", "")
        if self._outage:  # Each file would sit through the same retries.
            raise self._outage
        try:
            self._source.fetch(snapshot, sink)
        except UnavailableError as error:
            self._outage = UnavailableError(f"{self._source.name} is out of reach", error.remedy)
            raise


def _snapshot(pin: KernelPin | FilesPin) -> Snapshot:
    return files_snapshot(pin) if isinstance(pin, FilesPin) else kernel_snapshot(pin)


def _is_listed_in_part(old: Pin | None, new: Pin | None) -> bool:
    if isinstance(old, FilesPin) and isinstance(new, FilesPin) and old.commit != new.commit:
        return not (old.lists_whole_commit and new.lists_whole_commit)
    return False


def path_matches(path: str, pattern: str) -> bool:
    """Tell whether `pattern` is this path, a folder above it, or a glob that matches it."""
    name = posixpath.normpath(pattern)
    return name in (path, ".") or fnmatchcase(path, name) or path.startswith(f"{name}/")


def split_off_bulk(files: Iterable[FileChange]) -> tuple[list[FileChange], list[FileGroup]]:
    """Return the files to show one by one, and the groups that are too large for that."""
    kinds = defaultdict(list)
    for file in files:
        folder, slash, _ = file.path.partition("/")
        kinds[folder if slash else "", posixpath.splitext(file.path)[1]].append(file)
    single, bulk = [], []
    for (folder, suffix), group in kinds.items():
        paths = {file.path for file in group}
        most = PYTHON_FILES if suffix == ".py" else FILES_OF_A_KIND
        if folder and len(paths) > most and not (group[0].is_weights or group[0].is_data):
            bulk.append(FileGroup(f"{posixpath.commonpath(list(paths))}/*{suffix}", group))
        else:
            single += group
    return single, bulk


def omission(file: FileChange, max_bytes: int) -> Omission | None:
    """Return the reason why a file's text is not worth fetching, or `None` if it is."""
    if file.is_data:
        return "data"
    if file.is_binary or file.is_signature:
        return "binary" if file.is_binary else "signature"
    return "too-large" if any(each.blob.size > max_bytes for each in file.versions) else None


def diff_file(file: FileChange, contents: Mapping[Blob, bytes], max_bytes: int) -> FileDiff:
    if reason := omission(file, max_bytes):
        return FileDiff(file, omitted=reason)
    if any(each.blob.size and each.blob not in contents for each in file.versions):
        return FileDiff(file, omitted="unavailable")
    if not (_is_text(contents.get(file.versions[-1].blob, b"")) or file.path.endswith(".py")):
        return FileDiff(file, omitted="binary")
    old, new = (_lines(file, each, contents) for each in (file.old, file.new))
    context = 1 if file.is_metadata else 3
    lines = list(unified_diff(old, new, context))
    return FileDiff(file, lines, is_id_only=_is_id_only(file, old, new))


def merge_same_edits(diffs: Iterable[FileDiff]) -> list[FileDiff]:
    """Merge the diffs that make the same edit in several builds, even if their context differs."""
    groups: dict[object, FileDiff] = {}
    for diff in diffs:
        edit = tuple(line for line in diff.lines if not line.startswith(" "))
        key = diff.file.path, diff.file.status, diff.omitted, diff.is_id_only, edit
        first = groups.get(key)
        if first:
            builds = tuple(sorted(first.file.builds + diff.file.builds))
            diff = replace(first, file=replace(first.file, builds=builds))
        groups[key] = diff
    return list(groups.values())


def _is_text(content: bytes) -> bool:
    """Tell text from binary data. A few NULs are allowed, or one would hide a file from review."""
    return content.count(b"\0") * 100 <= len(content) + 100


def _is_id_only(file: FileChange, old: list[str], new: list[str]) -> bool:
    """Tell whether the new text is the old one with the new build's id in place of the old id."""
    ids = [each.build.id or "" for each in file.versions if each.build]
    # A publisher writes the id. Unless it is the same name with another hash, it could be code.
    stems = {match and match[1] for match in map(_BUILD_ID.fullmatch, ids)}
    if len(set(ids)) != 2 or len(stems) != 1 or None in stems or file.is_metadata:
        return False
    return old != new and [line.replace(ids[0], ids[1]) for line in old] == new


def _lines(
    file: FileChange, version: FileVersion | None, contents: Mapping[Blob, bytes]
) -> list[str]:
    if version is None or not version.blob.size:
        return []
    text = contents[version.blob].decode(errors="backslashreplace")
    if file.is_metadata:
        text = _without_hashes(text)
    lines = text.removesuffix("\n").split("\n")
    if not file.builds and file.path.endswith(".json"):
        return [piece for line in lines for piece in _split_template(line)]
    return lines


def _split_template(line: str) -> list[str]:
    is_template = any(key in line for key in _TEMPLATE_KEYS)
    return _TEMPLATE_BREAK.split(line) if is_template else [line]


def _without_hashes(metadata: str) -> str:
    """Drop the id and the file hashes from a build's metadata. They differ in every build."""
    if metadata.count("[") + metadata.count("{") > _METADATA_BRACKETS:
        return metadata
    with suppress(ValueError, AttributeError):
        facts = json.loads(metadata)
        if isinstance(digest := facts.get("digest"), dict):
            digest.pop("files", None)
        facts.pop("id", None)
        return json.dumps(facts, indent=2)
    return metadata


def unified_diff(old: Sequence[str], new: Sequence[str], context: int) -> Iterator[str]:
    """Yield the hunks that turn `old` into `new`, with no file names and no line ends.

    The diff is always correct. Lines that would take too long to align are shown as replaced.
    """
    for hunk in _BoundedMatcher(old, new).get_grouped_opcodes(context):
        first, last = hunk[0], hunk[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@"
        for tag, old_start, old_end, new_start, new_end in hunk:
            if tag == "equal":
                yield from (f" {line}" for line in old[old_start:old_end])
            else:
                yield from (f"-{line}" for line in old[old_start:old_end])
                yield from (f"+{line}" for line in new[new_start:new_end])


def _span(start: int, end: int) -> str:
    length = end - start
    return str(end) if length == 1 else f"{start + 1 if length else start},{length}"


class _BoundedMatcher(SequenceMatcher[str]):
    """A matcher that stops searching when its steps are spent, and then matches only the ends.

    `difflib` alone takes minutes over a large table in which every other line has changed.
    """

    b2j: dict[str, list[int]]

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__(None, old, new)
        self._old, self._new = old, new
        self._steps_before = [0, *accumulate(1 + len(self.b2j.get(line, ())) for line in old)]
        self._steps_left = min(
            limits.DIFF_STEPS_PER_LINE * (len(old) + len(new)), limits.DIFF_STEPS_PER_FILE
        )

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        ahi, bhi = len(self._old) if ahi is None else ahi, len(self._new) if bhi is None else bhi
        steps = self._steps_before[ahi] - self._steps_before[alo]
        if steps <= self._steps_left:
            self._steps_left -= steps
            return super().find_longest_match(alo, ahi, blo, bhi)
        old, new = self._old[alo:ahi], self._new[blo:bhi]
        if size := _common_start(old, new):
            return Match(alo, blo, size)
        size = _common_start(reversed(old), reversed(new))
        return Match(ahi - size, bhi - size, size)


def _common_start(old: Iterable[str], new: Iterable[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))
