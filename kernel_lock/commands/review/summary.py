"""Finding the pins that differ between two locks, and describing each in one line."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from kernel_lock.lock import releases, tuning
from kernel_lock.lock.pins import DatasetPin, FilesPin, KernelPin, Lock, Pin
from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.project.data_usage import DataUsage, Use
from kernel_lock.text import byte_size, count, short_list

_AnyPin = TypeVar("_AnyPin", bound=Pin)
_AnyFilesPin = TypeVar("_AnyFilesPin", bound=FilesPin)

_DATA_VERBS: dict[Use, str] = {"carried": "carries", "streamed": "streams"}


@dataclass(frozen=True)
class _Summary(Generic[_AnyPin]):
    """What happened to the pin of one spec. Each kind adds its own words and warnings."""

    verb: Literal["add", "update", "remove", "decline"]
    spec: Spec
    old: _AnyPin | None = None
    new: _AnyPin | None = None

    @property
    def kind(self) -> str:
        """Return the word for the pin's kind, as options and JSON spell it."""
        return self.spec.kind.value

    @property
    def is_update_or_dependency(self) -> bool:
        """Tell whether the change is an update or a new dependency, and not the user's `add`."""
        return bool(self.old or (self.new and self.new.required_by))

    @property
    def commits(self) -> str:
        """Return `old -> new`, or a single commit if the pin did not move."""
        return " -> ".join(dict.fromkeys(_commit_label(pin) for pin in (self.old, self.new) if pin))

    @property
    def description(self) -> str:
        """Describe the change by its commits or, if the commit stayed, by what else differs."""
        old, new = self.old, self.new
        if new is None or (old and _commit_label(old) != _commit_label(new)):
            return self.commits
        if old:
            differences = [*_common_differences(old, new), *self._differences(old, new)]
            return f"{self.commits} ({', '.join(differences) or 'its entry differs'})"
        reason = f", required by {short_list(new.required_by)}" if new.required_by else ""
        return f"{self.commits} ({self._contents(new)}{reason})"

    def _contents(self, pin: _AnyPin) -> str:
        raise NotImplementedError

    def _differences(self, old: _AnyPin, new: _AnyPin) -> Iterator[str]:
        raise NotImplementedError


class KernelSummary(_Summary[KernelPin]):
    """The addition, update, removal or declining of a kernel."""

    @property
    def title(self) -> str:
        return str(self.spec)

    @property
    def gained(self) -> list[str]:
        return sorted(_build_names(self.new) - _build_names(self.old))

    @property
    def lost(self) -> list[str]:
        return sorted(_build_names(self.old) - _build_names(self.new))

    def warnings(self) -> Iterator[str]:
        old, new = self.old, self.new
        if new is None:
            return
        if new.repo_type == "model":
            yield f"{new.spec} is only in a legacy model-type repository, which the Hub is removing"
        if not (new.trusted_publisher or new.is_fork) and (old is None or old.trusted_publisher):
            yield f"{new.spec} needs `trust_remote_code`: its publisher is not a trusted one"
        if new.other_repo and not new.is_fork and (old is None or old.other_repo != new.other_repo):
            yield f"{new.spec} has moved to {new.other_repo}, by a redirect or a rename"
        if old and (unsigned := _lost_signatures(old, new)):
            yield f"{new.spec} is no longer signed: {short_list(unsigned)}"
        left_out = sorted(new.left_out.keys() - (old.left_out if old else {}).keys())
        if taken := [name for name in left_out if name in _build_names(old)]:
            why = short_list(map(new.why_left_out, taken))
            yield f"{new.spec} loses {count(len(taken), 'build')} that it had: {why}"
        if others := [name for name in left_out if name not in taken]:
            why = short_list(map(new.why_left_out, others))
            yield f"{new.spec} is locked without {count(len(others), 'build')}: {why}"
        bare = [name for name, build in new.builds.items() if build.metadata is None]
        if bare and (old is None or old.commit != new.commit):
            yield (
                f"{new.spec} has builds without metadata, "
                f"which only kernels {releases.METADATA_IS_OPTIONAL} load: {short_list(bare)}"
            )

    def _contents(self, pin: KernelPin) -> str:
        return count(len(pin.builds), "build")

    def _differences(self, old: KernelPin, new: KernelPin) -> Iterator[str]:
        if old.trusted_publisher != new.trusted_publisher:
            yield "now trusted" if new.trusted_publisher else "no longer trusted"
        if old.override != new.override:
            yield f"overridden with {new.override}" if new.override else "no longer overridden"
        if old.repo_type != new.repo_type:
            yield f"now from a {new.repo_type}-type repository"
        if old.lacks_origins != new.lacks_origins:
            yield f"licence and source {'not ' if new.lacks_origins else ''}recorded"
        if old.left_out != new.left_out:
            yield f"{count(len(new.left_out), 'build')} left out"
        if old.tuning != new.tuning:
            yield f"tuning: {tuning.summary(new.tuning)}" if new.tuning else "tuning cleared"
        shared = old.builds.keys() & new.builds.keys()
        if any(old.builds[name].signer != new.builds[name].signer for name in shared):
            is_verified = any(build.signer for build in new.builds.values())
            yield "signatures verified" if is_verified else "signatures no longer required"


class _CommitSummary(_Summary[_AnyFilesPin]):
    """What the summaries of models, data sets and metrics share."""

    @property
    def title(self) -> str:
        return f"{self.spec.kind} {self.spec}"

    def warnings(self) -> Iterator[str]:
        if self.old and self.new and self.old.repo.lower() != self.new.repo.lower():
            yield f"{self.spec.title} has moved to {self.new.repo}, by a redirect or a rename"


class FilesSummary(_CommitSummary[FilesPin]):
    """The addition, update or removal of a model or metric."""

    def _contents(self, pin: FilesPin) -> str:
        return files_and_size(len(pin.files), pin.size)

    def _differences(self, old: FilesPin, new: FilesPin) -> Iterator[str]:
        yield from _gained_and_lost("carries", old.files, new.files)
        yield from _gained_and_lost("excludes", old.excluded, new.excluded)


class DatasetSummary(_CommitSummary[DatasetPin]):
    """The addition, update or removal of a data set."""

    def _contents(self, pin: DatasetPin) -> str:
        usage = DataUsage(pin)
        amounts = (_amount(usage, use) for use in _DATA_VERBS)
        return "; ".join(filter(None, amounts)) or "no data"

    def _differences(self, old: DatasetPin, new: DatasetPin) -> Iterator[str]:
        before, after = DataUsage(old), DataUsage(new)
        for use, verb in _DATA_VERBS.items():
            if (was := _amount(before, use)) != (now := _amount(after, use)):
                yield f"now {now}" if now else f"no longer {was}"
            elif before.files(use) != after.files(use):
                yield from _gained_and_lost(verb, before.files(use), after.files(use))


ChangeSummary = KernelSummary | FilesSummary | DatasetSummary
_SUMMARY_OF: dict[Kind, Callable[..., ChangeSummary]] = {
    Kind.KERNEL: KernelSummary,
    Kind.MODEL: FilesSummary,
    Kind.DATASET: DatasetSummary,
    Kind.METRIC: FilesSummary,
}


def summarize_changes(old: Lock, new: Lock) -> list[ChangeSummary]:
    """List the pins that differ between two locks, kind by kind."""
    specs = {*new.pins, *new.declined} | {*old.pins, *old.declined}
    summaries = []
    for spec in sorted(specs, key=lambda spec: (spec.kind, spec)):
        summary, before, after = _SUMMARY_OF[spec.kind], old.pins.get(spec), new.pins.get(spec)
        if after and before != after:
            summaries.append(summary("update" if before else "add", after.spec, before, after))
        elif spec in new.declined and spec not in old.declined:
            summaries.append(summary("decline", spec, before))
        elif not after and spec not in new.declined:
            summaries.append(summary("remove", spec, before))
    return summaries


def files_and_size(files: int, size: int) -> str:
    return f"{count(files, 'file')}, {byte_size(size)}"


def _amount(usage: DataUsage, use: Use) -> str:
    """Say how much data is carried or streamed, as in `carries config en: 4 files, 2.0 MB`."""
    if not (files := usage.files(use)):
        return ""
    words = [_DATA_VERBS[use]]
    if configs := usage.configs(use):
        words.append(f"{'configs' if configs[1:] else 'config'} {short_list(configs)}:")
    return " ".join([*words, files_and_size(len(files), usage.size(use))])


def _gained_and_lost(verb: str, old: Collection[str], new: Collection[str]) -> Iterator[str]:
    if gained := sorted({*new} - {*old}):
        yield f"now {verb} {short_list(gained)}"
    if lost := sorted({*old} - {*new}):
        yield f"no longer {verb} {short_list(lost)}"


def _build_names(pin: KernelPin | None) -> set[str]:
    return set(pin.builds) if pin else set()


def _commit_label(pin: Pin) -> str:
    return f"{pin.other_repo}@{pin.short_commit}" if pin.other_repo else pin.short_commit


def _common_differences(old: Pin, new: Pin) -> Iterator[str]:
    if old.required_by != new.required_by:
        yield f"required by {short_list(new.required_by)}" if new.required_by else "now declared"
    if old.access != new.access:
        yield f"now {new.access}" if new.access else f"no longer {old.access}"


def _lost_signatures(old: KernelPin, new: KernelPin) -> list[str]:
    signed = {name for name, build in old.builds.items() if build.has_signature}
    return [
        name
        for name, build in new.builds.items()
        if not build.has_signature and (name in signed or (signed and name not in old.builds))
    ]
