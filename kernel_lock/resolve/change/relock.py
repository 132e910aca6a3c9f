"""`relock`, through which every command changes declarations or moves pins."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.conflicts import marked_versions
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.reader import MergeConflictError, parse_lock
from kernel_lock.lock.selection import MissingBuild, select
from kernel_lock.lock.writer import render_lock
from kernel_lock.needs.libraries import Libraries
from kernel_lock.project.cutoff import Cutoff
from kernel_lock.project.declarations import Declarations
from kernel_lock.project.discovery import LOCK_NAME, LOCK_NAME_BESIDE_UPSTREAM, Project
from kernel_lock.project.edit import edit_declarations
from kernel_lock.project.entries import Kernel
from kernel_lock.project.git_locks import unmerged_versions
from kernel_lock.project.rules import refusals
from kernel_lock.project.transaction import Texts, transact
from kernel_lock.remote.hub_api import Api
from kernel_lock.resolve.change.draft import Draft, Outcome
from kernel_lock.resolve.change.merge import Preference, settle
from kernel_lock.resolve.change.start import Start
from kernel_lock.resolve.locate import Locator
from kernel_lock.text import command, short_list
from kernel_lock.util.fs import read_text

Operation = Callable[[Draft], Draft]
"""A command's change: it edits the draft's declarations or moves pins, and resolves."""


def relock(
    project: Project,
    api: Api,
    operation: Operation,
    *,
    python: str | None = None,
    create: bool = False,
    rebuild: bool = True,
    dry_run: bool = False,
    exclude_newer: Cutoff | None = None,
    prefer: Preference | None = None,
) -> Outcome:
    """Run an operation on the project's draft, and write the lock and pyproject.toml if changed.

    `create` starts a project where there is none. `rebuild` accepts a lock with a merge conflict,
    and `prefer` says which side of it wins.
    """
    libraries = Libraries(project.folder, python)

    def plan() -> tuple[Outcome, Texts]:
        current = project.reread()  # Another command may have come first.
        _refuse_upstreams_name(current)
        declared = current.pyproject.declarations if create else current.declarations()
        on_disk, start = _start(current, declared if rebuild else None, prefer)
        declarations = declared or _declarations_of(start.old, current)
        cutoff = exclude_newer or declarations.policy.exclude_newer
        draft = Draft(
            project=current,
            api=api,
            locator=Locator(api, familiar=start.lock.kernels),
            libraries=libraries,
            exclude_newer=cutoff if cutoff and cutoff.limit else None,  # Zero needs no history.
            declarations=declarations,
            start=start,
            outcome=Outcome(start.old, start.old, warnings=start.warnings),
        )
        return _finish(operation(draft), start, on_disk, create)

    return transact(project, api.client.progress, plan, dry_run=dry_run)


def _finish(
    draft: Draft, start: Start, on_disk: Lock | None, create: bool
) -> tuple[Outcome, Texts]:
    """Check an operation's result, and return its outcome with the texts to write."""
    project = draft.project
    if not draft.allows_lost_targets:
        _refuse_to_leave_out_a_needed_build(draft.declarations, draft.old, draft.new)
    if start.sides:
        _refuse_to_drop_unknown_keys(project, start.lock)
    texts = lock_text(project, on_disk, draft.new, always=start.has_stray_tuning)
    texts |= _pyproject_text(draft, create)
    warnings = [
        *draft.outcome.warnings,
        *_warnings(draft.declarations, draft.old, draft.new),
        *start.tuning_warnings(draft.new),
        *_refused_models(draft),
        *(_pyproject_warnings(project) if project.pyproject_path in texts else ()),
    ]
    outcome = replace(draft.outcome, warnings=tuple(dict.fromkeys(warnings)), files=tuple(texts))
    return outcome, texts


def _start(
    project: Project, declarations: Declarations | None, prefer: Preference | None
) -> tuple[Lock | None, Start]:
    """Return the lock on disk (`None` if missing or conflicted), and the pins to start from.

    A merge conflict is settled by `declarations`. If they are `None`, it raises an error.
    """
    path = project.lock_path
    if not path.exists():
        lock, text = None, ""
    else:
        try:
            lock = parse_lock(text := read_text(path, limits.LOCK_BYTES), path)
        except MergeConflictError:
            if declarations is None:
                raise
            versions = unmerged_versions(path) or marked_versions(text)
            return None, settle(versions, declarations, prefer)
    start = Start.of(lock or Lock(), text)
    if not (prefer and declarations):
        return lock, start
    # Until the lock is staged, git keeps both sides, and the user can choose again.
    if unmerged := unmerged_versions(path):
        return lock, settle(unmerged, declarations, prefer)
    warning = f"{path.name} has no merge conflict, so `--{prefer}` has no effect"
    return lock, replace(start, warnings=(warning,))


def _refuse_to_leave_out_a_needed_build(declarations: Declarations, old: Lock, new: Lock) -> None:
    for missing in select(new, declarations.targets).missing:
        known = old.kernels[missing.spec].left_out if missing.spec in old.kernels else {}
        if isinstance(missing, MissingBuild) and set(missing.left_out) - known.keys():
            raise KernelLockError(
                str(missing),
                "tell its publisher; until then, pin another commit with an override, "
                "or drop the target from `targets`",
            )


def _warnings(declarations: Declarations, old: Lock, new: Lock) -> list[str]:
    missing = select(new, declarations.targets).missing
    return [
        *(str(each) for each in missing if old.pins.get(each.spec) != new.pins.get(each.spec)),
        *(error.cause for error in refusals(declarations.policy, new)),
        *declarations.misspelt_override_warnings(new.kernels),
    ]


def _refused_models(draft: Draft) -> Iterator[str]:
    """Yield a warning for each declared model that jobs would be refused for not being locked."""
    new = draft.new
    for model in draft.declarations.models:
        spec = None if (draft.project.folder / model.name).exists() else model.spec
        if spec and not (new.model_for(spec.repo, spec.ref) or new.leaves_unlocked(spec.repo)):
            add = command("add", "--model", model.name, "--files")
            yield (
                f"a job will be refused {model.name}, as only other models' files are locked; "
                f"run `{add}`, or list it in `unlocked-models` and lock again"
            )


def lock_text(
    project: Project, old: Lock | None, new: Lock, *, always: bool = False
) -> dict[Path, str]:
    """Return `{lock path: new text}`. Unless `always`, an unchanged lock gives no entry."""
    # A new lock never has the unknown keys, and that alone is no change.
    if old and replace(new, unknown_keys=old.unknown_keys) == old and not always:
        return {}
    if old:
        _refuse_to_drop_unknown_keys(project, old)
    text = render_lock(new)
    if len(text.encode()) > limits.LOCK_BYTES:
        raise KernelLockError(
            f"the lock would be larger than the limit of {limits.LOCK_BYTES // 1_000_000} MB",
            "lock less data, or split the kernels between projects",
        )
    try:
        parse_lock(text, "the new lock")
    except KernelLockError as error:
        raise KernelLockError(
            f"nothing was written, as the new lock could not be read back: {error.cause}",
            "upgrade kernel-lock; if that doesn't help, report this as a bug",
        ) from None
    return {project.lock_path: text}


def _refuse_to_drop_unknown_keys(project: Project, old: Lock) -> None:
    if old.unknown_keys:
        raise KernelLockError(
            f"a rewrite of {project.lock_path} would drop {short_list(old.unknown_keys)}",
            "upgrade kernel-lock, or delete those keys if they are misspelt",
        )


def _pyproject_text(draft: Draft, create: bool) -> dict[Path, str]:
    project, declared = draft.project, draft.project.pyproject.declarations
    before = declared or Declarations()
    after = _as_the_hub_spells(draft.declarations, before, draft.new)
    if after == before and not create:
        return {}
    name = Path(os.path.relpath(project.lock_path, project.folder)).as_posix()
    if name == LOCK_NAME_BESIDE_UPSTREAM or (name != LOCK_NAME and not declared):
        after = replace(after, lockfile=after.lockfile or name)
    text = edit_declarations(project.pyproject.text, before, after)
    return {} if text == project.pyproject.text else {project.pyproject_path: text}


def _pyproject_warnings(project: Project) -> Iterator[str]:
    """Yield a warning for each side effect of writing `pyproject.toml`."""
    path = project.pyproject_path
    if (usual := project.usual_lock_path()) not in (None, project.lock_path):
        yield f"{usual} shares these declarations, and is now stale"
    if not path.exists() and (project.folder / "setup.py").exists():
        yield (
            f"with a {path.name} beside it, pip runs setup.py in an isolated environment; "
            "if it imports torch or the like, list those in `[build-system] requires`, "
            "or install with `--no-build-isolation`"
        )


def _as_the_hub_spells(after: Declarations, before: Declarations, lock: Lock) -> Declarations:
    """Return the declarations with each new kernel's name in the case that the Hub gives it."""
    kernels = {
        spec: replace(entry, spec=lock.kernels[spec].spec)
        if spec in lock.kernels and spec not in before.kernels
        else entry
        for spec, entry in after.kernels.items()
    }
    return replace(after, kernels=kernels)


def _declarations_of(lock: Lock, project: Project) -> Declarations:
    """Return declarations for a lock that has none, or raise if it holds more than plain pins."""
    pins = lock.kernels.values()
    signers = (build.signer for pin in pins for build in pin.builds.values())
    has_models = lock.askers or lock.file_pins or lock.unlocked
    if has_models or lock.declined or any(pin.override for pin in pins) or any(signers):
        raise KernelLockError(
            f"{project.lock_path} came from models, packages, overrides or signature settings "
            "that are not here",
            "change it in its own project, beside its pyproject.toml",
        )
    return Declarations().with_kernels(Kernel(pin.spec) for pin in pins if not pin.required_by)


def _refuse_upstreams_name(project: Project) -> None:
    if project.lock_path == project.folder / LOCK_NAME and project.upstream_owns_lock_name:
        raise KernelLockError(
            f"in this project, {LOCK_NAME} is the name of the `kernels` package's own lock",
            f'set `lockfile = "{LOCK_NAME_BESIDE_UPSTREAM}"`, and give any lock of ours that name; '
            "`kernel-lock import` converts theirs",
        )
