"""The operations of `add`, `remove` and `lock`, and the names that people type for them."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.askers import Need
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.spec import Kind, Spec, parse_name
from kernel_lock.needs.libraries import Answer
from kernel_lock.project.declarations import Declarations
from kernel_lock.project.entries import Kernel, Model, Package
from kernel_lock.project.rules import refusals, unused_denials
from kernel_lock.remote.hub import is_offline
from kernel_lock.resolve.change.draft import Draft
from kernel_lock.resolve.change.model_entries import is_about_files_alone, merged_entry
from kernel_lock.resolve.request import Moves
from kernel_lock.text import command, short_list, suggest

Name = tuple[str, str | None]
"""A repository and a ref. With no ref, the newest version is meant."""


def add(
    draft: Draft,
    names: Sequence[Name] = (),
    entries: Sequence[Model | Package] = (),
    need: Need | None = None,
    asked_by: str | None = None,
) -> Draft:
    """Declare kernels, models and packages, and lock them."""
    specs = [Spec(repo, ref) if ref else draft.locator.newest_version(repo) for repo, ref in names]
    kernels = (Kernel(spec, need or Need(), asked_by) for spec in specs)
    draft = draft.with_declarations(draft.declarations.with_kernels(kernels))
    asked = []
    for typed in entries:
        draft, entry = _declare(draft, typed)
        asked += [entry] if entry else []
    # To add a model or package again brings back the kernels that were removed from it.
    keys, previous = {entry.asker.key for entry in asked}, draft.start.lock
    needs = {spec for asker in previous.askers if asker.key in keys for spec in asker.needs}
    draft = draft.with_declarations(
        replace(draft.declarations, exclude=draft.declarations.exclude - needs)
    )
    retried = frozenset() if is_offline() else previous.absent & {*specs, *needs}
    draft = draft.resolve(Moves(to_head=retried), reread=asked)
    for entry in asked:
        draft = _account_for(draft, draft.answers[entry.asker.key])
    declined = (spec for spec in specs if spec in draft.new.declined)
    return draft.with_messages(warnings=(f"an override declines {spec}" for spec in declined))


def _declare(draft: Draft, typed: Model | Package) -> tuple[Draft, Model | Package | None]:
    """Declare a model or package, and return the entry whose kernels are to be asked for.

    There is none if only the files of a pinned model change.
    """
    if isinstance(typed, Package):
        return draft.with_declarations(draft.declarations.with_entries([typed])), typed
    # To carry more files needs no Hub, and to lock a model's kernels does.
    with_kernels = not (typed.options or is_offline())
    draft = draft.with_upgraded_lists([typed.spec] if typed.spec else [], kernels=with_kernels)
    entry = merged_entry(typed, draft.declarations, draft.start.lock)
    draft = draft.with_declarations(draft.declarations.with_model(entry))
    return draft, None if is_about_files_alone(typed, draft.start.lock) else entry


def _account_for(draft: Draft, answer: Answer) -> Draft:
    """Add notes on what was and wasn't locked for a newly added model or package.

    Raise if it wants kernels, and all of them are skipped or absent.
    """
    entry, asker, new = answer.entry, answer.asker, draft.new
    wanted = draft.declarations.wanted([asker])
    if wanted and wanted <= new.skipped | new.absent:
        spec, further_remedy = min(wanted), "then check the names and versions in its code"
        if isinstance(entry, Model) and "gguf-file" in dict(entry.options):
            further_remedy = "unless transformers loads that file, give it to `--include` instead"
        elif isinstance(entry, Model) and dict(entry.options).get("use-kernels") is not False:
            further_remedy = "if the job doesn't pass `use_kernels=True`, add `--no-use-kernels`"
        elif isinstance(entry, Model):
            further_remedy = (
                "if the job needs none of them, as in vLLM, declare the model in pyproject.toml "
                "with `kernels = false`, and run `kernel-lock lock`"
            )
        raise KernelLockError(
            f"none of the kernels of {entry.name} could be locked, such as {spec}: "
            f"{draft.outcome.skipped.get(str(spec))}",
            f"check HF_ENDPOINT and your token; {further_remedy}",
        )
    notes, skipped = [], {}
    if not (asker.needs or answer.unknown or answer.notes or answer.why_kept):
        notes.append(f"{entry.name} asks for no kernel")
    for spec in sorted(asker.needs.keys() - wanted - new.kernels.keys()):
        skipped[str(spec)] = f"no declared target is `{asker.needs[spec].when}`"
    for spec in wanted & new.declined:
        skipped[str(spec)] = "an override declines it"
    model = entry.spec if isinstance(entry, Model) else None
    if model and not new.model_for(model.repo, model.ref):
        how = command("add", "--model", entry.name, "--files")
        notes.append(f"the files of {entry.name} are not locked; `{how}` locks them too")
    return draft.with_messages(notes=notes, skipped=skipped)


def remove(draft: Draft, names: Sequence[str], entries: Sequence[Model | Package] = ()) -> Draft:
    """Remove kernels, models and packages from the declarations.

    A kernel that a remaining model or package asks for is excluded, or `lock` would bring it back.
    """
    declarations = draft.declarations.without_entries(entries_named(entries, draft.declarations))
    removed = specs_to_remove(names, declarations, draft.start.lock)
    staying = {entry.asker.key for entry in declarations.models_and_packages}
    askers = [asker for asker in draft.start.lock.askers if asker.key in staying]
    still_asked = {spec for asker in askers for spec in asker.needs}
    # Removing an override gives a kernel back to whoever asks for it.
    overridden = {*(declarations.overrides.keys() - declarations.inherited), *declarations.declined}
    excluded = (removed & still_asked) - overridden
    warnings = [
        f"{short_list(each.name for each in askers if spec in each.needs)} "
        f"can still ask for {spec}, "
        f'and would be refused; the override "{spec}" = false makes it fall back'
        for spec in sorted(excluded)
    ]
    exclude = declarations.exclude | excluded
    declarations = replace(
        declarations.without(removed), exclude=exclude & still_asked if entries else exclude
    )
    return draft.with_declarations(declarations).with_messages(warnings=warnings).resolve()


def lock(draft: Draft) -> Draft:
    """Bring the lock in line with the declarations and the installed libraries."""
    draft = draft.resolve(ask=draft.declarations.models_and_packages, refresh_metadata=True)
    return _within_policy(with_notes_on_denials(draft))


def settle_merge(draft: Draft) -> Draft:
    """Resolve the lock after a merge. Unlike `lock`, ask neither the libraries nor the Hub."""
    return _within_policy(draft.resolve())


def with_notes_on_denials(draft: Draft) -> Draft:
    notes = unused_denials(draft.declarations.policy, draft.new)
    return draft.with_messages(notes=(f"{note.message}; {note.remedy}" for note in notes))


def _within_policy(draft: Draft) -> Draft:
    """Return the draft, or raise if the policy forbids one of its pins."""
    for error in refusals(draft.declarations.policy, draft.new):
        raise error
    return draft


# Names as people type them


def specs_named(names: Iterable[str], known: Collection[Spec], what: str = "kernel") -> set[Spec]:
    """Return the known specs that the names match. A name may omit the publisher or the ref."""
    return {spec for name in names for spec in _matches(name, known, what)}


def specs_of_kind_named(kind: Kind, names: Iterable[str], known: Iterable[Spec]) -> set[Spec]:
    """Return the known specs of one kind that the names, or pasted addresses, match."""
    names = (
        Spec.of(kind, name).short if name.partition("@")[0].count("/") > 1 else name
        for name in names
    )
    return specs_named(names, [spec for spec in known if spec.kind is kind], str(kind))


def specs_to_remove(names: Iterable[str], declarations: Declarations, lock: Lock) -> set[Spec]:
    removed = set()
    for name in names:
        kernels = {*declarations.named, *lock.kernels}
        is_kernel = any(_is_spelt(name, spec) for spec in kernels)
        if not is_kernel and (kind := _other_kind_of(name, declarations)):
            remedy = f"run `{command('remove', f'--{kind.value}', name)}`"
            raise KernelLockError(f"`{name}` is a {kind}, not a kernel", remedy)
        matches = _matches(name, kernels)
        declared = [spec for spec in matches if spec in declarations.named]
        if not declared and (users := lock.kernels[matches[0]].required_by):
            raise KernelLockError(
                f"{matches[0]} is not declared: it is a dependency of {short_list(users)}",
                "remove those, or decline it in `[tool.kernel-lock.overrides]`",
            )
        removed.update(declared or matches)
    return removed


def _other_kind_of(name: str, declarations: Declarations) -> Kind | None:
    if any(_is_named(model, Model(name.strip())) for model in declarations.models):
        return Kind.MODEL
    return next((spec.kind for spec in declarations.file_choices if _is_spelt(name, spec)), None)


def _is_spelt(name: str, spec: Spec) -> bool:
    """Tell whether `name` is the spec's repository, with or without its publisher."""
    return f"/{spec.repo_key}".endswith(f"/{name.strip().partition('@')[0].lower()}")


def entries_named(
    entries: Iterable[Model | Package], declarations: Declarations
) -> list[Model | Package]:
    """Return the declared models and packages with these names, whatever their options."""
    found: list[Model | Package] = []
    for entry in entries:
        alike = declarations.models if isinstance(entry, Model) else declarations.packages
        found += (matches := [each for each in alike if _is_named(each, entry)])
        if not matches:
            raise KernelLockError(
                f"`{entry.name}` is not a {entry.asker.kind} of this project",
                suggest(entry.name, [each.name for each in alike], "see pyproject.toml for those"),
            )
    return found


def _is_named(entry: Model | Package, typed: Model | Package) -> bool:
    """Tell whether `typed` names this declared model or package. No ref means any ref."""
    if isinstance(entry, Model) and isinstance(typed, Model) and entry.spec and typed.spec:
        is_any_ref = "@" not in typed.name and entry.spec.repo_key == typed.spec.repo_key
        return is_any_ref or entry.spec == typed.spec
    return os.path.normpath(entry.name).lower() == os.path.normpath(typed.name).lower()


def _matches(name: str, known: Collection[Spec], what: str = "kernel") -> list[Spec]:
    is_short = "/" not in name.partition("@")[0]
    repo, ref = parse_name(f"any/{name.strip()}" if is_short else name)
    suffix = repo.lower().removeprefix("any") if is_short else None
    matches = sorted(
        spec
        for spec in known
        if (f"/{spec.repo_key}".endswith(suffix) if suffix else spec.repo_key == repo.lower())
        and ref in (None, spec.ref)
    )
    # A model's old name, such as `gpt2`, is whole as it stands.
    matches = [spec for spec in matches if "/" not in spec.repo] or matches
    if len({spec.repo_key for spec in matches}) > 1:
        raise KernelLockError(f"`{name}` could be {short_list(matches)}", "name the publisher too")
    if not matches:
        spellings = [str(spec) if ref else spec.repo for spec in known]
        if is_short:
            spellings = [spelling.split("/", 1)[-1] for spelling in spellings]
        raise KernelLockError(
            f"`{name}` is not a {what} of this project",
            suggest(name, spellings, "run `kernel-lock list` to see them"),
        )
    return matches
