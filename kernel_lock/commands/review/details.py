"""Comparing the builds, splits, facts and tuning of two pins, from the locks alone."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kernel_lock.commands.review.data import SplitChange, data_file_changes, split_changes
from kernel_lock.commands.review.files import (
    ComparableBuilds,
    FileChange,
    FileVersion,
    commit_file_changes,
    kernel_file_changes,
    new_binaries,
)
from kernel_lock.commands.review.summary import (
    ChangeSummary,
    DatasetSummary,
    FilesSummary,
    summarize_changes,
)
from kernel_lock.lock.build_choice import choose
from kernel_lock.lock.metadata import source_page
from kernel_lock.lock.pins import Build, FilesPin, KernelPin, Lock
from kernel_lock.lock.target import Target
from kernel_lock.lock.tuning import Case, Setup, Tuning
from kernel_lock.project.data_usage import DataUsage
from kernel_lock.text import short_list

NOT_RECORDED = "not recorded"

Values = tuple[str, ...]

BuildStatus = Literal["lost", "gained", "changed", "unchanged"]
_ORDER: tuple[BuildStatus, ...] = ("lost", "gained", "changed", "unchanged")


@dataclass(frozen=True)
class FactChange:
    """A change of one fact, such as the licence, in each of `builds`. Only kernels have builds."""

    fact: str
    old: Values
    new: Values
    builds: tuple[str, ...] = ()
    link: str | None = None
    """The web page that compares the two commits of the source."""

    @property
    def gained(self) -> list[str]:
        return [value for value in self.new if value not in self.old]


class TuningChange(NamedTuple):
    """A change of one choice, or of the list of saved binaries, on one GPU and compiler."""

    setup: Setup
    case: Case | None
    """The function and key whose choice changed, or `None` for the binaries."""
    old: str | None
    new: str | None

    @property
    def status(self) -> str:
        return "changed" if self.old and self.new else "added" if self.new else "removed"


@dataclass(frozen=True)
class BuildChange:
    name: str
    status: BuildStatus
    is_target: bool
    """Whether a declared target loads the build, before the change or after it."""


@dataclass(frozen=True)
class ChangeDetails:
    """The builds, facts and files in which the two pins of a change differ."""

    summary: ChangeSummary
    builds: Sequence[BuildChange] = ()
    facts: Sequence[FactChange] = ()
    files: Sequence[FileChange] = ()
    tuning: Sequence[TuningChange] = ()
    new_binaries: Sequence[Sequence[FileVersion]] = ()
    """Each new binary of a kernel, as its copies in all the builds that have it."""
    splits: Sequence[SplitChange] = ()

    def where(self, names: Collection[str]) -> str:
        """Return `in BUILD and N more` for these builds, or "" if the kernel has no others."""
        present = [build.name for build in self.builds if build.status != "lost"]
        if len(names) == len(present):
            return ""
        return f"in {short_list((name for name in present if name in names), 1)}"


def detail_changes(old: Lock, new: Lock, targets: Sequence[Target] = ()) -> list[ChangeDetails]:
    return [_details(summary, targets) for summary in summarize_changes(old, new)]


def _details(summary: ChangeSummary, targets: Sequence[Target]) -> ChangeDetails:
    if summary.new is None:
        return ChangeDetails(summary)
    if isinstance(summary, DatasetSummary):
        before, after = DataUsage(summary.old) if summary.old else None, DataUsage(summary.new)
        return ChangeDetails(
            summary,
            facts=commit_fact_changes(summary.old, summary.new),
            files=data_file_changes(before, after),
            splits=split_changes(before, after),
        )
    if isinstance(summary, FilesSummary):
        return ChangeDetails(
            summary,
            facts=commit_fact_changes(summary.old, summary.new),
            files=commit_file_changes(summary.old, summary.new),
        )
    old, new = summary.old, summary.new
    return ChangeDetails(
        summary,
        builds=_build_changes(old, new, targets),
        facts=kernel_fact_changes(old, new),
        files=kernel_file_changes(old, new),
        tuning=list(tuning_changes(old, new)),
        new_binaries=list(new_binaries(old, new).values())
        if summary.is_update_or_dependency
        else [],
    )


def _build_changes(
    old: KernelPin | None, new: KernelPin, targets: Sequence[Target]
) -> list[BuildChange]:
    before, after = old.builds if old else {}, new.builds
    loaded = {name for each in targets for side in (before, after) for name in choose(side, each)}

    def status(name: str) -> BuildStatus:
        if name in before and name in after:
            return "unchanged" if before[name].files == after[name].files else "changed"
        return "lost" if name in before else "gained"

    builds = [BuildChange(name, status(name), name in loaded) for name in {*before, *after}]
    return sorted(builds, key=lambda b: (not b.is_target, _ORDER.index(b.status), b.name))


def tuning_changes(old: KernelPin | None, new: KernelPin) -> Iterator[TuningChange]:
    before = old.tuning if old else {}
    for setup in sorted({*before, *new.tuning}):
        was, now = before.get(setup, Tuning()), new.tuning.get(setup, Tuning())
        if was.lists != now.lists:
            hashes = (", ".join(map(str, each.lists)) or None for each in (was, now))
            yield TuningChange(setup, None, *hashes)
        for case in sorted({*was.choices, *now.choices}):
            if was.choices.get(case) != now.choices.get(case):
                yield TuningChange(setup, case, was.choices.get(case), now.choices.get(case))


def commit_fact_changes(old: FilesPin | None, new: FilesPin) -> list[FactChange]:
    def values(pin: FilesPin | None, fact: str) -> Values:
        value = getattr(pin, fact, None) or ()
        return (value,) if isinstance(value, str) else value

    facts = ("license", "library_name", "pipeline_tag", "default_config", "external_imports")
    changes = (FactChange(fact, values(old, fact), values(new, fact)) for fact in facts)
    return [change for change in changes if change.old != change.new]


def kernel_fact_changes(old: KernelPin | None, new: KernelPin) -> list[FactChange]:
    changes = [change for fact in _FACTS for change in _changes_of(fact, old, new)]
    if (old.trusted_publisher if old else True) != new.trusted_publisher:
        changes.append(FactChange("trust", _trust(old) if old else (), _trust(new), (*new.builds,)))
    return changes


def _trust(pin: KernelPin) -> Values:
    return ("trusted publisher" if pin.trusted_publisher else "needs trust_remote_code",)


def _changes_of(fact: str, old: KernelPin | None, new: KernelPin) -> Iterator[FactChange]:
    """Yield the changes of one fact, such as the licence, between two pins of a kernel.

    A new build counts only if no old build for the same backend had its value.
    """
    read, before = _FACTS[fact], old.builds if old else {}
    groups, peers = defaultdict(list), ComparableBuilds(old)
    for name, build in new.builds.items():
        base, now = before.get(name), read(build)
        is_filled_in = base and base.lacks_origin != build.lacks_origin
        if base and is_filled_in and fact in _ORIGIN and base.metadata == build.metadata:
            continue
        seen = {read(each) for each in peers.of(build)}
        anywhere = tuple(dict.fromkeys(value for values in sorted(seen) for value in values))
        was = read(base) if base else anywhere
        if was != now and (base or now not in seen) and (now or was != (NOT_RECORDED,)):
            is_linked = base and fact == "source_commit"
            link = _compare_link(old, new, name) if old and is_linked else None
            groups[was, now, link].append(name)
    for (was, now, link), names in groups.items():
        yield FactChange(fact, was, now, tuple(names), link)


def _compare_link(old: KernelPin, new: KernelPin, name: str) -> str | None:
    """Return the page that compares a build's two source commits on GitHub, GitLab or Gitea."""
    page = source_page(new, new.builds[name])
    if not page or source_page(old, old.builds[name]) not in (None, page):
        return None
    commits = old.builds[name].code_commit, new.builds[name].code_commit
    is_range = all(commits) and commits[0] != commits[1]
    return f"{page}/compare/{commits[0]}...{commits[1]}" if is_range else None


def _signer(build: Build) -> Values:
    return (build.signer or "not verified",) if build.has_signature else ()


def _recorded(build: Build, value: str | None) -> Values:
    return (NOT_RECORDED,) if build.lacks_origin else (value,) if value else ()


def _source_commit(build: Build) -> Values:
    commit = build.code_commit
    return _recorded(build, f"{commit}-dirty" if commit and build.code_is_dirty else commit)


# How each fact is read from a build. Older locks lack those in `_ORIGIN`.
_ORIGIN: dict[str, Callable[[Build], Values]] = {
    "license": lambda build: _recorded(build, build.license),
    "source": lambda build: _recorded(build, build.code_url),
    "source_commit": _source_commit,
}
_FACTS: dict[str, Callable[[Build], Values]] = {
    **_ORIGIN,
    "signer": _signer,
    "depends": lambda build: tuple(map(str, build.depends)),
    "python_depends": lambda build: build.python_depends,
    "archs": lambda build: build.archs,
    "kernels_minver": lambda build: (build.kernels_minver,) if build.kernels_minver else (),
}
