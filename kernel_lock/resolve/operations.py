"""What `add`, `remove`, `lock`, `update` and `run --record` each do to a draft."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from kernel_lock.environment.machine import probe
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.asker import PROJECT, Asker, Need
from kernel_lock.lock.model import Lock
from kernel_lock.lock.spec import Spec
from kernel_lock.project.entries import Kernel, Model, Package
from kernel_lock.resolve.draft import Draft
from kernel_lock.resolve.locate import NoSuchRefError
from kernel_lock.resolve.names import askers_named, specs_named, specs_to_remove
from kernel_lock.resolve.precise import doubts, refuse_if_too_new
from kernel_lock.resolve.rules import refusal
from kernel_lock.targets.selection import MissingBuild, NotLocked, select
from kernel_lock.targets.target import Target
from kernel_lock.text import some

Name = tuple[str, str | None]
"""A repository and a ref. With no ref, its newest version."""


def add(
    draft: Draft,
    names: Sequence[Name] = (),
    entries: Sequence[Model | Package] = (),
    need: Need | None = None,
    asked_by: str | None = None,
) -> Lock:
    specs = [Spec(repo, ref) if ref else draft.locator.newest_version(repo) for repo, ref in names]
    askers = draft.ask(entries, reread=True)
    # To add one again brings back what was removed from it.
    again = {asker.key for asker in draft.old.askers}
    asked = {spec for asker in askers if asker.key in again for spec in asker.needs}
    declarations = draft.declarations.with_kernels(
        Kernel(s, need or Need(), asked_by) for s in specs
    )
    draft.declarations = replace(
        declarations.with_askers(entries), exclude=declarations.exclude - asked
    )
    draft.moving |= draft.old.absent & {*specs, *asked}
    new = draft.resolve()
    for entry, asker in zip(entries, askers, strict=True):
        _account_for(draft, entry.name, asker, new)
    draft.outcome.warnings += [f"an override declines {s}" for s in specs if s in new.declined]
    return new


def _account_for(draft: Draft, name: str, asker: Asker, new: Lock) -> None:
    wanted = draft.declarations.wanted([asker])
    if wanted and wanted <= new.skipped | new.absent:
        spec = min(wanted)
        raise KernelLockError(
            f"none of the kernels of {name} could be locked, such as {spec}: "
            f"{draft.outcome.skipped.get(str(spec))}",
            "check the names and versions in its code, HF_ENDPOINT and your token",
        )
    if not asker.needs:
        draft.outcome.notes.append(f"{name} asks for no kernel")
    for spec in sorted(asker.needs.keys() - wanted - new.pins.keys()):
        draft.outcome.skipped[str(spec)] = f"no declared target is `{asker.needs[spec].when}`"
    for spec in wanted & new.declined:
        draft.outcome.skipped[str(spec)] = "an override declines it"


def remove(draft: Draft, names: Sequence[str], entries: Sequence[Model | Package] = ()) -> Lock:
    """What a model or package asks for is excluded, or the next `lock` would bring it back."""
    declarations = draft.declarations.without_askers(askers_named(entries, draft.declarations))
    removed = specs_to_remove(names, declarations, draft.old)
    staying = {entry.asker.key for entry in declarations.askers}
    askers = [asker for asker in draft.old.askers if asker.key in staying]
    still_asked = {spec for asker in askers for spec in asker.needs}
    # Removing an override gives a kernel back to whoever asks for it.
    overridden = {*(declarations.overrides.keys() - declarations.inherited), *declarations.declined}
    excluded = (removed & still_asked) - overridden
    for spec in sorted(excluded):
        draft.outcome.warnings.append(
            f"{some(each.name for each in askers if spec in each.needs)} can still ask for {spec}, "
            f'and would be refused; the override "{spec}" = false makes it fall back'
        )
    exclude = declarations.exclude | excluded
    draft.declarations = replace(
        declarations.without(removed), exclude=exclude & still_asked if entries else exclude
    )
    return draft.resolve()


def lock(draft: Draft) -> Lock:
    draft.fills_in = True
    draft.ask(draft.declarations.askers)
    new = draft.resolve()
    for pin in new.pins.values():
        if error := refusal(draft.declarations.policy, pin):
            raise error
    return new


def update(
    draft: Draft, names: Sequence[str], precise: str | None = None, allow_lost_targets: bool = False
) -> Lock:
    """With no names, every pin moves, and models on the Hub are read again."""
    known = {*draft.old.pins, *draft.old.absent, *draft.old.skipped, *draft.declarations.roots}
    draft.moving = specs_named(names, known) if names else known
    draft.allows_lost_targets = allow_lost_targets
    if precise is not None:
        draft.commits |= _precise(draft, precise, is_named=bool(names))
    draft.fills_in = True
    draft.ask(draft.declarations.askers, reread=not names)
    new = draft.resolve()
    for spec in draft.commits.keys() & new.pins.keys():
        pin, old = new.pins[spec], draft.old.pins.get(spec)
        if draft.exclude_newer and not (old and old.commit == pin.commit):
            refuse_if_too_new(draft.api, pin, draft.exclude_newer)
        draft.outcome.warnings += doubts(draft.api, draft.locator, pin)
    if not allow_lost_targets and (
        lost := lost_targets(draft.old, new, draft.declarations.targets)
    ):
        raise KernelLockError(
            f"this update would lose a declared target: {some(lost)}",
            "update the other kernels by name, drop the target from `targets`, "
            "or go ahead with `--allow-lost-targets`",
        )
    return new


def _precise(draft: Draft, precise: str, is_named: bool) -> dict[Spec, str]:
    if not is_named or len(draft.moving) != 1:
        raise KernelLockError(
            f"`--precise` moves exactly one pin, and this names {len(draft.moving)}",
            "name one spec, as in `kernel-lock update org/name@v1 --precise COMMIT`",
        )
    (spec,) = draft.moving
    commit = Spec(spec.repo, precise.strip().lower())
    if not commit.looks_like_commit:
        raise KernelLockError(f"`{commit.ref}` is not a commit", "give 7 or more of its hex digits")
    if (held := draft.declarations.overrides.get(spec, spec)).looks_like_commit:
        raise KernelLockError(
            f"{held} names its commit itself", "change it in pyproject.toml instead"
        )
    return {spec: commit.ref}


def lost_targets(old: Lock, new: Lock, targets: Sequence[Target]) -> list[MissingBuild | NotLocked]:
    """Builds that moving pins has taken away, even by way of a new dependency."""
    before = {(each.spec, each.target) for each in select(old, targets).missing}
    return [
        each
        for each in select(new, targets).missing
        if (each.spec, each.target) not in before and each.spec in new.pins
        if any(spec in old.pins for spec in (each.spec, *new.pins[each.spec].required_by))
    ]


def record(draft: Draft, spec: Spec, package: Package | None) -> Lock:
    """Declare a request that a job has made, from its own code or from a package's."""
    if spec not in draft.declarations.named:  # Else another rank was first.
        entry = (package and _as_asked_by(package, spec, draft)) or Kernel(spec, Need(), PROJECT)
        try:
            draft.locator.locate(spec)
        except NoSuchRefError:  # The job goes on to its fallback, as it would unlocked.
            entry = replace(entry, need=replace(entry.need, optional=True))
        draft.declarations = draft.declarations.with_kernels([entry])
    return draft.resolve()


def _as_asked_by(package: Package, spec: Spec, draft: Draft) -> Kernel | None:
    """`None` if its code doesn't name the kernel: then it only passed on the project's choice."""
    with suppress(KernelLockError):
        if need := draft.libraries.package(package)[1].needs.get(spec):
            holds_here = probe(gpu=False).target.meets(need.when)
            return Kernel(spec, Need(need.when) if holds_here else Need(), package.name)
    return None
