"""The operations of `update`: moving pins forward, to a commit, or back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernel_lock import limits
from kernel_lock.errors import ForbiddenError, KernelLockError
from kernel_lock.lock.pins import KernelPin, Lock, Pin
from kernel_lock.lock.selection import MissingBuild, NotLocked, select
from kernel_lock.lock.spec import Kind, Revision, Spec, any_kind
from kernel_lock.lock.target import Target
from kernel_lock.project.git_locks import read_base
from kernel_lock.project.rules import refusals
from kernel_lock.remote.errors import RefusedError
from kernel_lock.remote.hub_api import Api, Commit
from kernel_lock.resolve.builds import stated_versions
from kernel_lock.resolve.catalog import Catalog
from kernel_lock.resolve.change.draft import Draft
from kernel_lock.resolve.change.operations import (
    specs_named,
    specs_of_kind_named,
    with_notes_on_denials,
)
from kernel_lock.resolve.change.start import for_overrides, take_pins, with_set_aside_pins
from kernel_lock.resolve.denials import with_denied_contents
from kernel_lock.resolve.history import refuse_if_too_new
from kernel_lock.resolve.locate import commit_of
from kernel_lock.resolve.request import Moves
from kernel_lock.text import command, short_list


def update(
    draft: Draft,
    names: Sequence[str] = (),
    *,
    names_by_kind: Mapping[Kind, Sequence[str]] | None = None,
    precise: str | None = None,
    base: str | None = None,
    deny: bool = False,
    allow_lost_targets: bool = False,
) -> Draft:
    """Move the named pins, or all pins if none is named.

    They move to the commit `precise`, to the pins of the lock at `base`, or else forward. With
    `deny`, the commits that they leave are added to the policy's `deny`.
    """
    known = _known_specs(draft)
    named = specs_named(names, known, any_kind(spec.kind for spec in known))
    for kind, each in (names_by_kind or {}).items():
        named |= specs_of_kind_named(kind, each, known)
    specs = frozenset(named or known)
    if named:
        declined = sorted(specs & draft.declarations.declined)
        notes = (f"{spec} stays as it is: an override declines it" for spec in declined)
        draft, specs = draft.with_messages(notes=notes), specs.difference(declined)
    if base is not None:
        draft = _take_from(draft, base, specs, is_by_name=bool(named))
    elif precise is not None:
        draft = draft.with_upgraded_lists(specs)
        draft = _move_to_commit(
            draft, _only_movable(draft, specs if named else frozenset()), precise
        )
    else:
        draft = _move_forward(draft.with_upgraded_lists(specs), specs, is_by_name=bool(named))
    targets = draft.declarations.targets
    if not allow_lost_targets and (lost := lost_targets(draft.old, draft.new, targets)):
        raise KernelLockError(
            f"this update would lose a declared target: {short_list(lost)}",
            "update the other kernels by name, drop the target from `targets`, "
            "or go ahead with `--allow-lost-targets`",
        )
    draft = replace(draft, allows_lost_targets=allow_lost_targets)
    return with_notes_on_denials(_deny_what_was_left(draft) if deny else draft)


def _known_specs(draft: Draft) -> set[Spec]:
    lock, declarations = draft.start.lock, draft.declarations
    models = filter(None, (each.spec for each in declarations.models))
    known = {*lock.pins, *lock.absent, *lock.skipped, *declarations.roots}
    return known | {*models, *declarations.file_choices}


def _move_forward(draft: Draft, specs: frozenset[Spec], is_by_name: bool) -> Draft:
    entries = draft.declarations.models_and_packages
    named = [each for each in draft.declarations.models if each.spec in specs]
    reread = named if is_by_name else entries
    return draft.resolve(Moves(to_head=specs), ask=entries, reread=reread, refresh_metadata=True)


def lost_targets(old: Lock, new: Lock, targets: Sequence[Target]) -> list[MissingBuild | NotLocked]:
    """Return the builds that `new` lacks for a target, and that `old` didn't lack.

    Only kernels that `old` pinned count, and their direct dependencies.
    """
    before = {(each.spec, each.target) for each in select(old, targets).missing}
    return [
        each
        for each in select(new, targets).missing
        if (each.spec, each.target) not in before and each.spec in new.kernels
        if any(spec in old.kernels for spec in (each.spec, *new.kernels[each.spec].required_by))
    ]


# `--precise`


def _only_movable(draft: Draft, specs: frozenset[Spec]) -> Spec:
    """Return the one spec that `--precise` is to move, or raise if there isn't exactly one."""
    if len(specs) != 1:
        is_shared_name = len({spec.kind for spec in specs}) > 1
        example = max(specs, key=lambda s: s.kind).arguments if is_shared_name else ["org/name@v1"]
        raise KernelLockError(
            f"`--precise` moves exactly one pin, and this names {len(specs) or 'none'}",
            f"name one spec, as in `{command('update', *example, '--precise', 'COMMIT')}`",
        )
    (spec,), declarations = specs, draft.declarations
    if spec.kind is Kind.MODEL and spec not in {*draft.old.pins, *declarations.file_choices}:
        raise KernelLockError(
            f"{spec} has no pin to move, as its files are not locked",
            f"run `{command('add', '--model', spec, '--files')}` first",
        )
    wanted = declarations.overrides.get(spec, spec)
    if draft.catalog(spec.kind).names_commit(wanted):
        raise KernelLockError(
            f"{wanted} names its commit itself", "change it in pyproject.toml instead"
        )
    return spec


def _move_to_commit(draft: Draft, spec: Spec, precise: str) -> Draft:
    commit = Revision(spec.repo, precise.strip().lower())
    if not commit.looks_like_commit:
        raise KernelLockError(f"`{commit.ref}` is not a commit", "give 7 or more of its hex digits")
    moves = Moves(to_head=frozenset([spec]), to_commit={spec: commit.ref})
    draft = draft.resolve(moves, ask=draft.declarations.models_and_packages, refresh_metadata=True)
    old, pin = draft.old.pins.get(spec), draft.new.pins.get(spec)
    if pin is None:
        return draft
    if draft.exclude_newer and not (old and old.commit == pin.commit):
        refuse_if_too_new(draft.api, pin.spec, commit_of(pin), draft.exclude_newer)
    return draft.with_messages(warnings=_precise_warnings(draft.catalog(spec.kind), pin))


def _precise_warnings(catalog: Catalog[Any], pin: Pin) -> Iterator[str]:
    """Yield a warning if a pin's commit is outside its ref's history, or of another version."""
    wanted, commit = pin.override or pin.spec, commit_of(pin)
    try:
        head = catalog.head(wanted)
        if head.repo != commit.repo:
            head = catalog.redirect(head) or head
        if where := _outside_history(catalog.api, head, commit):
            yield f"{pin.short_commit} is {where} of {wanted}"
    except RefusedError as error:
        yield f"cannot tell whether {pin.short_commit} is in the history of {wanted}: {error.cause}"
    if isinstance(pin, KernelPin):
        others = stated_versions(catalog.api, commit, pin.builds.values()) - {wanted.major}
        if wanted.major is not None and others:
            versions = short_list(sorted(others))
            yield f"{wanted} is pinned to {pin.short_commit}, whose builds state version {versions}"


def _outside_history(api: Api, head: Commit, commit: Commit) -> str | None:
    if head == commit:
        return None
    seen = 0
    for entry in api.history(head.repo, head.id):
        seen += 1
        if Commit(head.repo, entry.id) == commit:
            return None
    return (
        f"not among the last {seen:,} commits"
        if seen == limits.HISTORY_COMMITS
        else "not in the history"
    )


# `--to` and `--deny`


def _take_from(draft: Draft, base: str, specs: frozenset[Spec], is_by_name: bool) -> Draft:
    """Take these pins from the lock at `base`. Nothing here asks the Hub or the libraries."""
    earlier = read_base(base, draft.project.lock_path)
    if earlier is None:
        raise KernelLockError(
            f"{base} has no {draft.project.lock_path.name}",
            f"name a revision that has it: `git log -- {draft.project.lock_path.name}` lists them",
        )
    overrides = draft.declarations.overrides
    earlier = for_overrides(with_set_aside_pins(earlier), overrides)
    usable = {s: pin for s, pin in earlier.pins.items() if pin.override == overrides.get(s)}
    overridden = earlier.pins.keys() - usable.keys()
    earlier, notes = replace(earlier, pins=usable), []
    for spec in _lacking(draft.old, earlier, specs):
        fault = (
            f"pins {spec} with another override" if spec in overridden else f"has no pin of {spec}"
        )
        if is_by_name:
            remedy = "name another revision, or choose a commit with `--precise`"
            if spec in overridden:
                remedy = "restore the override in pyproject.toml as it was there"
            raise KernelLockError(f"{base} {fault}", remedy)
        notes.append(f"{base} {fault}, so it stays")
    start = replace(draft.start, lock=take_pins(draft.start.lock, earlier, specs))
    draft = replace(draft, start=start).with_messages(notes=notes).resolve()
    moved = _moved_part(draft.old, draft.new)
    for error in refusals(draft.declarations.policy.with_fingerprints(draft.new.denied), moved):
        remedy = "name another revision, or only other pins, or change the policy"
        raise ForbiddenError(f"cannot take the pins of {base}: {error.cause}", remedy)
    notes = [*_tuning_that_stays(base, earlier, draft.new, specs)]
    if draft.exclude_newer and moved.pins:
        notes.append("`exclude-newer` was not applied: a lock holds no dates")
    return draft.with_messages(
        notes=notes, warnings=_files_new_to_both(base, earlier, draft.old, moved)
    )


def _tuning_that_stays(
    base: str, earlier: Lock, new: Lock, specs: frozenset[Spec]
) -> Iterator[str]:
    for spec in sorted(specs & {*earlier.kernels} & {*new.kernels}):
        if setups := sorted(new.kernels[spec].tuning.keys() - earlier.kernels[spec].tuning.keys()):
            yield (
                f"{base} has no tuning of {spec} for {short_list(setups)}, so it stays; "
                f"`{command('tune', '--clear', spec)}` drops it"
            )


def _files_new_to_both(base: str, earlier: Lock, old: Lock, moved: Lock) -> Iterator[str]:
    """Yield a warning for each moved pin that carries a file which neither earlier lock held."""
    for spec, pin in moved.file_pins.items():
        pins = [lock.file_pins[spec] for lock in (earlier, old) if spec in lock.file_pins]
        held = {blob for each in pins for blob in each.files.values()}
        if paths := [path for path, blob in pin.files.items() if blob not in held]:
            yield (
                f"{spec} at {pin.short_commit} now has {short_list(paths)} locked, "
                f"which {base} didn't, "
                "so older caches and bundles may lack that: `sync` from the Hub, or `bundle` again"
            )


def _lacking(old: Lock, earlier: Lock, specs: frozenset[Spec]) -> list[Spec]:
    """Return those of the specs that `old` pins and `earlier` doesn't.

    A dependency is left out if every pin that requires it is among the specs too.
    """
    pins = (pin for spec, pin in old.pins.items() if spec in specs and spec not in earlier.pins)
    return sorted(p.spec for p in pins if not (p.required_by and specs.issuperset(p.required_by)))


def _moved_part(old: Lock, new: Lock) -> Lock:
    """Return a lock of those pins of `new` that `old` lacks, or has at another commit."""
    before = {(spec, pin.commit) for spec, pin in old.pins.items()}
    return Lock.of(pin for spec, pin in new.pins.items() if (spec, pin.commit) not in before)


def _deny_what_was_left(draft: Draft) -> Draft:
    """Add to `deny` each commit that a pin moved from, even a dependency's: it may be faulty."""
    old, new, policy = draft.old, draft.new, draft.declarations.policy
    left = [pin for pin in _moved_part(new, old).pins_by_kind if pin.spec in new.pins]
    fresh = [pin for pin in left if not policy.denies(pin.commit, pin.repo, pin.spec.repo)]
    declarations = draft.declarations.with_denials(Revision(pin.repo, pin.commit) for pin in fresh)
    outcome = replace(draft.outcome, new=with_denied_contents(declarations.policy, old, new))
    return replace(draft, declarations=declarations, outcome=outcome).with_messages(
        notes=(f"this adds {pin.repo}@{pin.short_commit} to `deny`" for pin in fresh),
        warnings=[] if left else ["no pin has moved, so nothing is denied"],
    )
