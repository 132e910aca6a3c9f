"""The JSON output of `diff` and `update`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

from kernel_lock.commands.review.details import ChangeDetails, detail_changes
from kernel_lock.commands.review.diff import ChangeDiff
from kernel_lock.commands.review.files import FileChange, FileVersion
from kernel_lock.lock.pins import Pin
from kernel_lock.lock.spec import FILE_KINDS, Kind
from kernel_lock.lock.target import Target
from kernel_lock.project.data_usage import Split
from kernel_lock.resolve.change.draft import Outcome

_Json = dict[str, object]


def outcome_json(outcome: Outcome, targets: Sequence[Target]) -> _Json:
    def kept(kind: Kind) -> dict[str, str]:
        return {str(spec): why for spec, why in outcome.kept_of(kind).items()}

    return {
        **details_json(detail_changes(outcome.old, outcome.new, targets)),
        "kept": kept(Kind.KERNEL),
        **{f"kept_{kind.value}s": kept(kind) for kind in FILE_KINDS},
        "skipped": outcome.skipped,
        "notes": outcome.notes,
        "warnings": outcome.warnings,
        "written": [*map(str, outcome.files)],
    }


def details_json(changes: Iterable[ChangeDetails]) -> dict[str, list[_Json]]:
    return _by_kind((details, _details(details)) for details in changes)


def diffs_json(diffs: Iterable[ChangeDiff]) -> dict[str, list[_Json]]:
    return _by_kind((diff.details, _diff(diff)) for diff in diffs)


def _by_kind(entries: Iterable[tuple[ChangeDetails, _Json]]) -> dict[str, list[_Json]]:
    lists: dict[str, list[_Json]] = {f"{kind.value}s": [] for kind in Kind}
    for details, entry in entries:
        lists[f"{details.summary.kind}s"].append(entry)
    return lists


def _details(details: ChangeDetails) -> _Json:
    summary = details.summary
    return {
        "spec": str(summary.spec),
        "change": summary.verb,
        "old": _pin(summary.old),
        "new": _pin(summary.new),
        **(_of_a_kernel(details) if summary.spec.kind is Kind.KERNEL else _of_a_commit(details)),
        **(_of_a_dataset(details) if summary.spec.kind is Kind.DATASET else {}),
        "facts": [asdict(fact) for fact in details.facts],
        "files": [*map(_file, details.files)],
        "warnings": list(summary.warnings()),
    }


def _of_a_kernel(details: ChangeDetails) -> _Json:
    return {
        "builds": [
            {"name": build.name, "status": build.status, "target": build.is_target}
            for build in details.builds
        ],
        "new_binaries": sorted({each.path for found in details.new_binaries for each in found}),
        "tuning": [
            {
                **each.setup._asdict(),
                "choice": each.case and each.case._asdict(),
                "status": each.status,
                "old": each.old,
                "new": each.new,
            }
            for each in details.tuning
        ],
    }


def _of_a_commit(details: ChangeDetails) -> _Json:
    arriving = [file for file in details.files if file.new]
    return {
        "remote_code": [file.path for file in arriving if file.is_remote_code],
        "pickles": [file.path for file in arriving if file.is_pickle],
    }


def _of_a_dataset(details: ChangeDetails) -> _Json:
    return {
        "splits": [
            {
                "config": each.config,
                "split": each.split,
                "status": each.status,
                "old": _split(each.old),
                "new": _split(each.new),
            }
            for each in details.splits
        ]
    }


def _split(split: Split | None) -> _Json | None:
    return {"files": len(split.files), "size": split.size, "use": split.use} if split else None


def _diff(diff: ChangeDiff) -> _Json:
    return {
        **_details(diff.details),
        "files": [
            {
                **_file(each.file),
                "diff": None if each.omitted else "".join(f"{line}\n" for line in each.lines),
                "omitted": each.omitted,
            }
            for each in diff.files
        ],
        "commits": [
            {"id": entry.id, "title": entry.title, "date": entry.date.isoformat()}
            for entry in diff.commits
        ],
        "rollback": diff.is_rollback,
        "not_shown": diff.gaps,
    }


def _pin(pin: Pin | None) -> _Json | None:
    if pin is None:
        return None
    return {"commit": pin.commit, "source": pin.repo, "repo_type": pin.repo_type}


def _file(file: FileChange) -> _Json:
    return {
        "path": file.path,
        "status": file.status,
        "builds": file.builds,
        "old": _version(file.old),
        "new": _version(file.new),
    }


def _version(version: FileVersion | None) -> _Json | None:
    if version is None:
        return None
    blob = version.blob
    return {"path": version.path, "hash": f"{blob.algorithm}:{blob.digest}", "size": blob.size}
