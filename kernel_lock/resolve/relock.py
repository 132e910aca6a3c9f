"""The one path by which a project's declarations and lock change."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from kernel_lock import limits
from kernel_lock.errors import KernelLockError, UnavailableError
from kernel_lock.files import read_text
from kernel_lock.hub.api import Api
from kernel_lock.hub.client import HubClient
from kernel_lock.hub.failures import BadTokenError
from kernel_lock.hub.patience import Patience
from kernel_lock.lock.declarations import Declarations
from kernel_lock.lock.editing import edit_declarations
from kernel_lock.lock.merge import commits_by_spec
from kernel_lock.lock.model import Lock
from kernel_lock.lock.project import LOCK_NAME, LOCK_NAME_BESIDE_UPSTREAM, Project
from kernel_lock.lock.reader import MergeConflictError, read_lock
from kernel_lock.lock.saving import ChangedMeanwhileError, Transaction, transaction
from kernel_lock.lock.selection import select
from kernel_lock.lock.spec import Spec, parse_name
from kernel_lock.lock.writer import render_lock
from kernel_lock.parallel import parallel_map
from kernel_lock.resolve.changes import Change, changes_between, lost_targets
from kernel_lock.resolve.locate import Locator
from kernel_lock.resolve.names import specs_named, specs_to_remove
from kernel_lock.resolve.resolver import SPECS_AT_ONCE, Resolver
from kernel_lock.text import some


@dataclass(frozen=True, kw_only=True)
class Request:
    """With no field set, the lock is made to match the declarations."""

    add: Sequence[str] = ()
    """Specs, or bare names that stand for their newest version."""
    add_if_possible: Sequence[Spec] = ()
    only_if_no_dependency: Collection[Spec] = ()
    """Those of `add` that stay undeclared if another kernel brings them in."""
    remove: Sequence[str] = ()
    update: Sequence[str] | None = None
    """The names whose pins move. Empty means all."""
    precise: str | None = None
    commits: Mapping[Spec, str] = field(default_factory=dict)
    accept: Callable[[Lock], None] | None = None
    """A last check of the new lock, which refuses it by raising."""
    create: bool = False
    allow_lost_targets: bool = False
    dry_run: bool = False


@dataclass
class Outcome:
    changes: list[Change] = field(default_factory=list)
    skipped: dict[Spec, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    """Those that were written or, in a dry run, would be."""


def relock(project: Project, request: Request) -> Outcome:
    for _ in range(limits.ATTEMPTS - 1):
        with suppress(ChangedMeanwhileError), transaction(project) as files:
            return _Relock(project, request, files).run()
    with transaction(project) as files:
        return _Relock(project, request, files).run()


class _Relock:
    def __init__(self, project: Project, request: Request, files: Transaction) -> None:
        _refuse_upstreams_name(project)
        self._project = project
        self._request = request
        self._files = files
        self._outcome = Outcome()

    def run(self) -> Outcome:
        project, request = self._project, self._request
        declared = project.pyproject().declarations if request.create else project.declarations()
        previous, commits = self._previous_lock()
        old = previous or Lock()
        declarations = declared or _declarations_of(old, project)
        removed = specs_to_remove(request.remove, declarations, old)
        declarations = declarations.without(removed)
        moving = self._moving(declarations, old)
        commits |= {**request.commits, **self._precise(moving, declarations)}

        api = Api(HubClient(Patience.for_command(), self._files.pulse))
        locator = Locator(api, familiar=old.pins)
        resolver = Resolver(api, locator, declarations, project.folder, old, moving, commits)
        added = [_spec_to_add(text, locator) for text in request.add]
        added += self._possible(resolver, declarations)
        new = resolver.resolve([*declarations.roots, *added])
        dependencies = {spec for pin in new.pins.values() for spec in pin.depends}
        if brought_in := dependencies.intersection(request.only_if_no_dependency):
            added = [spec for spec in added if spec not in brought_in]
            new = resolver.resolve([*declarations.roots, *added])

        self._judge(declarations, old, new, added)
        if declared is None:
            added = [*declarations.kernels, *added]
        as_the_hub_spells = [new.pins[spec].spec if spec in new.pins else spec for spec in added]
        self._save(previous, new, as_the_hub_spells, removed)
        return self._outcome

    def _previous_lock(self) -> tuple[Lock | None, dict[Spec, str]]:
        """The lock as it is or, after a merge conflict, the commits to rebuild it from."""
        path = self._project.lock_path
        try:
            return read_lock(path) if path.exists() else None, {}
        except MergeConflictError:
            # Only the declarations can say which kernels the rebuilt lock must hold.
            if self._request.update is not None or not self._project.pyproject().declarations:
                raise
            sides = commits_by_spec(read_text(path, limits.LOCK_BYTES))
        self._outcome.warnings += [
            f"the merged branches pin {spec} to {' and '.join(sorted(c[:7] for c in commits))}, "
            "so it takes the commit that its ref has now"
            for spec, commits in sorted(sides.items())
            if len(commits) > 1
        ]
        return None, {spec: commits.pop() for spec, commits in sides.items() if len(commits) == 1}

    def _moving(self, declarations: Declarations, old: Lock) -> set[Spec]:
        known = {*old.pins, *declarations.roots}
        if self._request.update is None:
            return set()
        return specs_named(self._request.update, known) if self._request.update else known

    def _precise(self, moving: set[Spec], declarations: Declarations) -> dict[Spec, str]:
        if self._request.precise is None:
            return {}
        if not self._request.update or len(moving) != 1:
            raise KernelLockError(
                f"`--precise` moves exactly one pin, and this names {len(moving)}",
                "name one spec, as in `kernel-lock update org/name@v1 --precise COMMIT`",
            )
        (spec,) = moving
        commit = Spec(spec.repo, self._request.precise.strip().lower())
        if not commit.looks_like_commit:
            raise KernelLockError(
                f"`{commit.ref}` is not a commit", "give 7 or more of its hex digits"
            )
        if (held := declarations.overrides.get(spec, spec)).looks_like_commit:
            raise KernelLockError(
                f"{held} names its commit itself", "change it in pyproject.toml instead"
            )
        return {spec: commit.ref}

    def _possible(self, resolver: Resolver, declarations: Declarations) -> list[Spec]:
        def obstacle(spec: Spec) -> str | None:
            try:
                resolver.resolve([spec])
            except (UnavailableError, BadTokenError):
                raise
            except KernelLockError as error:
                return error.cause
            return "an override declines it" if spec in declarations.declined else None

        specs = self._request.add_if_possible
        obstacles = zip(specs, parallel_map(obstacle, specs, workers=SPECS_AT_ONCE), strict=True)
        self._outcome.skipped = {spec: why for spec, why in obstacles if why}
        return [spec for spec in specs if spec not in self._outcome.skipped]

    def _judge(self, declarations: Declarations, old: Lock, new: Lock, added: list[Spec]) -> None:
        request, outcome = self._request, self._outcome
        lost = lost_targets(old, new, declarations.targets)
        if lost and request.update is not None and not request.allow_lost_targets:
            raise KernelLockError(
                f"this update would lose a declared target: {some(lost)}",
                "update the other kernels by name, drop the target from `targets`, "
                "or go ahead with `--allow-lost-targets`",
            )
        if request.accept:
            request.accept(new)
        outcome.changes = changes_between(old, new)
        changed = {change.spec for change in outcome.changes}
        outcome.warnings += [warning for change in outcome.changes for warning in change.warnings()]
        outcome.warnings += [
            str(g) for g in select(new, declarations.targets).gaps if g.pin.spec in changed
        ]
        outcome.warnings += [
            f"an override declines {spec}" for spec in added if spec in new.declined
        ]
        outcome.warnings += declarations.doubtful_overrides()

    def _save(self, old: Lock | None, new: Lock, added: list[Spec], removed: set[Spec]) -> None:
        project, texts = self._project, {}
        if new != old:
            if old and old.unknown_keys:
                raise KernelLockError(
                    f"a rewrite of {project.lock_path} would drop {some(old.unknown_keys)}",
                    "upgrade kernel-lock, or delete those keys if they are misspelt",
                )
            texts[project.lock_path] = _render_within_limit(new)
        if added or removed or self._request.create:
            before = read_text(project.pyproject_path) if project.pyproject_path.exists() else ""
            name = Path(os.path.relpath(project.lock_path, project.folder)).as_posix()
            is_new_name = name != LOCK_NAME and (
                name == LOCK_NAME_BESIDE_UPSTREAM or not project.pyproject().declarations
            )
            after = edit_declarations(
                before, add=added, remove=removed, lockfile=name if is_new_name else None
            )
            if after != before:
                texts[project.pyproject_path] = after
                if (usual := project.usual_lock_path()) not in (None, project.lock_path):
                    self._outcome.warnings.append(
                        f"{usual} shares these declarations, and is now stale"
                    )
        self._outcome.files = list(texts)
        if not self._request.dry_run:
            self._files.commit(texts)


def _spec_to_add(text: str, locator: Locator) -> Spec:
    repo, ref = parse_name(text)
    return Spec(repo, ref) if ref else locator.newest_version(repo)


def _declarations_of(lock: Lock, project: Project) -> Declarations:
    """A lock that came without its declarations still says what they were, if they were plain."""
    pins = lock.pins.values()
    signers = (build.signer for pin in pins for build in pin.builds.values())
    if lock.declined or any(pin.override for pin in pins) or any(signers):
        raise KernelLockError(
            f"{project.lock_path} came from overrides or signature settings that are not here",
            "change it in its own project, beside its pyproject.toml",
        )
    return Declarations(kernels=tuple(pin.spec for pin in pins if not pin.required_by))


def _refuse_upstreams_name(project: Project) -> None:
    if project.lock_path == project.folder / LOCK_NAME and project.upstream_owns_lock_name:
        raise KernelLockError(
            f"in this project, {LOCK_NAME} is the name of the `kernels` package's own lock",
            f'set `lockfile = "{LOCK_NAME_BESIDE_UPSTREAM}"`, and give any lock of ours that name; '
            "`kernel-lock import` converts theirs",
        )


def _render_within_limit(lock: Lock) -> str:
    text = render_lock(lock)
    if len(text.encode()) > limits.LOCK_BYTES:
        raise KernelLockError(
            f"the lock would be larger than the limit of {limits.LOCK_BYTES // 1_000_000} MB",
            "split the kernels between projects",
        )
    return text
