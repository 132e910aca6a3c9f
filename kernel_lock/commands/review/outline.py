"""What a review says of each change, as lines that any renderer can print."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kernel_lock.commands.review.data import SplitChange
from kernel_lock.commands.review.details import NOT_RECORDED, ChangeDetails, FactChange
from kernel_lock.commands.review.diff import ChangeDiff, FileDiff, FileGroup, merge_same_edits
from kernel_lock.commands.review.files import FileChange, FileVersion
from kernel_lock.commands.review.summary import ChangeSummary, FilesSummary, files_and_size
from kernel_lock.lock import tuning
from kernel_lock.lock.pins import FilesPin, KernelPin, stored_size
from kernel_lock.project.default_files import LARGE_BYTES
from kernel_lock.text import byte_size, command, count, short_list

COMMITS_SHOWN = 10
BUILDS_SHOWN = 4
CHOICES_SHOWN = 20
DATA_LINES_SHOWN = 20
DIFF_LINES_SHOWN = 200

VERBS = {"add": "Added", "update": "Updated", "remove": "Removed", "decline": "Declined"}
_LABELS = {
    "license": "licence",
    "source_commit": "source commit",
    "depends": "dependencies",
    "python_depends": "Python needs",
    "archs": "GPUs",
    "kernels_minver": "kernels from",
    "library_name": "library",
    "pipeline_tag": "task",
    "default_config": "default config",
    "external_imports": "external code",
}
_OMISSIONS = {
    "binary": "binary",
    "too-large": "too large",
    "unavailable": "not fetched",
    "signature": "signature",
}
_SHARD_NUMBER = re.compile(r"\d{1,9}-of-\d{1,9}")


@dataclass(frozen=True)
class Line:
    """One statement about a change. All fields but `label` can hold any text from the Hub."""

    label: str
    text: str
    aside: str = ""
    link: str | None = None
    is_notable: bool = False


@dataclass(frozen=True)
class Section:
    """The diff of one file, under a title."""

    title: Line
    lines: Sequence[str]
    rest: Line | None = None
    """How to see the part of the diff that was cut."""

    @property
    def is_python(self) -> bool:
        return self.title.text.endswith(".py")


def summary_lines(diff: ChangeDiff, base: str, full: bool) -> Iterator[Line]:
    """Yield the lines that stand between a change's heading and the diffs of its files."""
    details = diff.details
    yield from notable_lines(details)
    for each in diff.files if details.summary.is_update_or_dependency else ():
        # The name of such a file looked like text. Its content showed that it is not.
        if each.omitted == "binary" and not (each.file.is_binary or each.file.old):
            yield Line("new binary", each.file.path, is_notable=True)
    yield from (Line("warning", text, is_notable=True) for text in details.summary.warnings())
    yield from (Line("not shown", gap, is_notable=True) for gap in diff.gaps)
    yield from _commit_lines(diff, full)
    yield from (line for line in _fact_lines(details) if not line.is_notable)
    yield from _build_lines(details, full)
    yield from _tuning_lines(details, full)
    yield from _weight_lines(diff, full)
    yield from split_lines(details.splits, full)
    yield from _data_file_lines(diff, full)
    yield from _omitted_lines(diff, base)
    if not full and (paths := sorted({each.file.path for each in diff.files if each.is_id_only})):
        yield Line("new id only", short_list(paths))
    for bulk in diff.bulk:
        yield from _bulk_lines(bulk, details, base)


def notable_lines(details: ChangeDetails) -> list[Line]:
    """Return what a reviewer must not miss, as far as the two locks show it."""
    lines = [line for line in _fact_lines(details) if line.is_notable]
    old, new = details.summary.old, details.summary.new
    if old and new and old.repo.lower() != new.repo.lower():
        lines.append(Line("repository", f"{old.repo} -> {new.repo}", is_notable=True))
    for each in details.tuning:
        if each.case is None and each.new:  # No hash ties them to the kernel's source.
            lines.append(Line("saved binaries", each.status, str(each.setup), is_notable=True))
    return [*lines, *_notable_file_lines(details), *_not_carried_lines(details.summary)]


def split_lines(changes: Sequence[SplitChange], full: bool = False) -> Iterator[Line]:
    shown = changes if full else changes[:DATA_LINES_SHOWN]
    for each in shown:
        amounts = (files_and_size(len(split.files), split.size) for split in each.versions)
        text = f"{each.config}/{each.split} ({each.status}, {' -> '.join(amounts)})"
        yield Line("split", text, each.use)
    if rest := len(changes) - len(shown):
        yield Line("split", f"and {rest:,} more")


def sections(diff: ChangeDiff, base: str, full: bool) -> Iterator[Section]:
    """Yield the diffs of a change's files: new Python first, and a build's metadata last."""
    shown = [
        each
        for each in merge_same_edits(diff.files)
        if not each.omitted and (each.lines or not each.file.is_metadata)
        if full or not each.is_id_only
    ]
    for each in sorted(shown, key=_rank):
        file, lines = each.file, each.lines if full else each.lines[:DIFF_LINES_SHOWN]
        name = " -> ".join(_distinct_paths(file.versions))
        rest = None
        if cut := len(each.lines) - len(lines):
            to_see = _command_to_see(file.path, diff.details.summary, base)
            rest = Line(count(cut, "more line"), to_see)
        yield Section(Line(file.status, name, diff.details.where(file.builds)), lines, rest)


def stat_row(details: ChangeDetails) -> dict[str, str]:
    """Return the cells of one change by their column's title."""
    summary = details.summary
    builds = (build.status for build in details.builds if build.status != "unchanged")
    sizes = (byte_size(_size(pin)) for pin in (summary.old, summary.new) if pin)
    notable = [line.label for line in notable_lines(details)]
    return {
        "Change": VERBS[summary.verb],
        "Name": summary.title,
        "Commit": summary.commits,
        "Builds": _tally(builds),
        "Splits": _tally(each.status for each in details.splits),
        "Files": _statuses(details.files),
        "Tuning": count(len(details.tuning), "change") if details.tuning else "",
        "Size": " -> ".join(dict.fromkeys(sizes)),
        "Notable": ", ".join(dict.fromkeys([*notable, *("warning" for _ in summary.warnings())])),
    }


def _rank(diff: FileDiff) -> tuple[bool, bool, bool, str]:
    file = diff.file
    return not file.path.endswith(".py"), file.is_metadata, file.status != "added", file.path


def _size(pin: KernelPin | FilesPin) -> int:
    return pin.size if isinstance(pin, FilesPin) else stored_size(pin.builds.values())


def _fact_lines(details: ChangeDetails) -> Iterator[Line]:
    is_new = details.summary.old is None
    for fact in details.facts:
        old, new = (_values(fact, each) for each in (fact.old, fact.new))
        yield Line(
            _LABELS.get(fact.fact, fact.fact),
            new if is_new else f"{old} -> {new}",
            details.where(fact.builds),
            fact.link,
            is_notable=details.summary.is_update_or_dependency and _is_notable(fact),
        )


def _is_notable(fact: FactChange) -> bool:
    if fact.fact in ("depends", "python_depends"):
        return bool(fact.gained)
    if fact.fact in ("source", "signer"):
        return bool(fact.old and fact.new) and fact.old != (NOT_RECORDED,)
    if fact.fact == "archs":  # With none stated, a build is taken to run on any.
        return bool(fact.new and (not fact.old or set(fact.old).difference(fact.new)))
    return fact.fact in ("license", "default_config", "external_imports")


def _values(fact: FactChange, values: Sequence[str]) -> str:
    if fact.fact == "source_commit":
        values = [re.sub(r"(?<=^[0-9a-f]{7})[0-9a-f]+", "", value) for value in values]
    return ", ".join(values) or "none"


def _commit_lines(diff: ChangeDiff, full: bool) -> Iterator[Line]:
    label = "takes back" if diff.is_rollback else "commit"
    shown = diff.commits if full else diff.commits[:COMMITS_SHOWN]
    for entry in shown:
        yield Line(label, f"{entry.id[:7]} {entry.date:%Y-%m-%d} {entry.title}")
    if rest := len(diff.commits) - len(shown):
        yield Line(label, f"and {rest:,} more")


def _build_lines(details: ChangeDetails, full: bool) -> Iterator[Line]:
    """Name the changed builds, and a target's unchanged build, which a fix may have missed."""
    if all(build.status == "unchanged" for build in details.builds):
        return
    others = defaultdict(list)
    for build in details.builds:
        if build.is_target:
            yield Line(f"build {build.status}", build.name, "declared target")
        else:
            others[build.status].append(build.name)
    for status, names in others.items():
        yield Line(f"build {status}", short_list(names, len(names) if full else BUILDS_SHOWN))


def _tuning_lines(details: ChangeDetails, full: bool) -> Iterator[Line]:
    old, new = details.summary.old, details.summary.new
    if (
        isinstance(old, KernelPin)
        and isinstance(new, KernelPin)
        and old.tuning
        and not (new.tuning or full)
    ):
        yield Line("tuning dropped", tuning.summary(old.tuning))
        return
    changes = [each for each in details.tuning if each.case or not each.new]
    shown = changes if full else changes[:CHOICES_SHOWN]
    for each in shown:
        if each.case:
            choices = " -> ".join(filter(None, [each.old, each.new]))
            yield Line(f"choice {each.status}", f"{each.case}: {choices}", str(each.setup))
        else:
            yield Line("saved binaries", each.status, str(each.setup))
    if rest := len(changes) - len(shown):
        yield Line("choices", f"and {rest:,} more")


def _command_to_see(path: str, summary: ChangeSummary, base: str) -> str:
    """Return the command that shows the whole diff of this path or glob."""
    return command("diff", base, f"--{summary.kind}", summary.spec, "--path", path)


def _notable_file_lines(details: ChangeDetails) -> Iterator[Line]:
    """Name the files that bring code: a kernel's new binaries, and others' code and pickles."""
    for versions in details.new_binaries:
        text = f"{short_list(_distinct_paths(versions), 2)} ({_sizes(versions)})"
        where = details.where({each.build.name for each in versions if each.build})
        yield Line("new binary", text, where, is_notable=True)
    paths = defaultdict(list)
    for file in details.files:
        if file.new and (file.is_remote_code or file.is_pickle or file.is_compiled_code):
            kind = "pickle" if file.is_pickle else "code" if file.is_remote_code else "binary"
            paths[f"{'changed' if file.old else 'new'} {kind}"].append(file.path)
    yield from (Line(label, short_list(paths[label]), is_notable=True) for label in sorted(paths))


def _not_carried_lines(summary: ChangeSummary) -> Iterator[Line]:
    """Name each large or formerly carried file that is newly left out. Shards share one line."""
    if not (isinstance(summary, FilesSummary) and summary.new):
        return
    known = {*summary.new.excluded, *(summary.old.other_files if summary.old else ())}
    groups: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for path, blob in sorted(summary.new.other_files.items()):
        if path not in known:
            groups[_SHARD_NUMBER.sub("*", path)][path] = blob.size
    for pattern, sizes in groups.items():
        was_carried = summary.old and not summary.old.files.keys().isdisjoint(sizes)
        if (size := sum(sizes.values())) >= LARGE_BYTES or was_carried:
            name = pattern if len(sizes) > 1 else min(sizes)
            yield Line("not carried", f"{name} ({byte_size(size)})", is_notable=True)


def _omitted_lines(diff: ChangeDiff, base: str) -> Iterator[Line]:
    """Give one line to each file with no diff, however many builds have it.

    Weights, data, and the binaries that are reported as new, have their own lines.
    """
    reported = {
        (v.path, v.build.name) for each in diff.details.new_binaries for v in each if v.build
    }
    groups = defaultdict(list)
    for file_diff in diff.files:
        file = file_diff.file
        is_reported = file.builds and all((file.path, name) in reported for name in file.builds)
        if file_diff.omitted and not (is_reported or file.is_weights or file.is_data):
            groups[file_diff.omitted, file.status, file.path].append(file)
    for (reason, status, path), files in groups.items():
        if reason == "signature" and status == "changed":
            continue  # It changes with each build. A change of signer is a fact of its own.
        sides = _sides(files)
        names = " -> ".join(dict.fromkeys(short_list(_distinct_paths(side), 1) for side in sides))
        where = diff.details.where({name for file in files for name in file.builds})
        yield Line(
            _OMISSIONS[reason], f"{names} ({status}, {' -> '.join(map(_sizes, sides))})", where
        )
        if reason == "too-large":
            yield Line("to see it", _command_to_see(path, diff.details.summary, base))


def _weight_lines(diff: ChangeDiff, full: bool) -> Iterator[Line]:
    """Name a model's changed weights and their size. Unless `full`, shards share one line."""
    groups = defaultdict(list)
    for file in (each.file for each in diff.files if each.file.is_weights):
        groups[file.path if full else _SHARD_NUMBER.sub("*", file.path)].append(file)
    yield from (_group_line("weights", pattern, files) for pattern, files in groups.items())


def _data_file_lines(diff: ChangeDiff, full: bool) -> Iterator[Line]:
    """Name the changed data that no split accounts for, by folder. With `full`, name every file."""
    splits = (split for change in diff.details.splits for split in change.versions)
    in_splits = {path for split in splits for path in split.files}
    groups = defaultdict(list)
    for file in (each.file for each in diff.files if each.file.is_data):
        if full:
            groups[file.path].append(file)
        elif file.path not in in_splits:
            folder, suffix = posixpath.dirname(file.path), posixpath.splitext(file.path)[1]
            groups[posixpath.join(folder, f"*{suffix}")].append(file)
    shown = [*groups] if full else [*groups][:DATA_LINES_SHOWN]
    yield from (_group_line("data", pattern, groups.pop(pattern)) for pattern in shown)
    if rest := sum(map(len, groups.values())):
        yield Line("data", f"and {count(rest, 'more file')}")


def _group_line(label: str, pattern: str, files: Sequence[FileChange]) -> Line:
    totals = (sum(each.blob.size for each in side) for side in _sides(files))
    name, status = (pattern, _statuses(files)) if files[1:] else (files[0].path, files[0].status)
    return Line(label, f"{name} ({status}, {' -> '.join(map(byte_size, totals))})")


def _bulk_lines(bulk: FileGroup, details: ChangeDetails, base: str) -> Iterator[Line]:
    where = details.where({name for file in bulk.files for name in file.builds})
    yield Line("many files", f"{bulk.pattern} ({_statuses(bulk.files)})", where)
    yield Line("to see them", _command_to_see(bulk.pattern, details.summary, base))


def _statuses(files: Sequence[FileChange]) -> str:
    """Count the paths by what happened to them, as in `2 added, 3 changed`."""
    return _tally(status for _, status in {(file.path, file.status) for file in files})


def _tally(statuses: Iterable[str]) -> str:
    return ", ".join(f"{number:,} {status}" for status, number in sorted(Counter(statuses).items()))


def _distinct_paths(versions: Sequence[FileVersion]) -> list[str]:
    return list(dict.fromkeys(each.path for each in versions))


def _sides(files: Sequence[FileChange]) -> list[list[FileVersion]]:
    """Return the old versions of the files and the new ones, without a side that is empty."""
    sides = [file.old for file in files if file.old], [file.new for file in files if file.new]
    return [side for side in sides if side]


def _sizes(versions: Sequence[FileVersion]) -> str:
    largest = byte_size(max(each.blob.size for each in versions))
    is_uniform = all(byte_size(each.blob.size) == largest for each in versions)
    return largest if is_uniform else f"up to {largest}"
