"""A project's declarations and lock while a command changes them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernel_lock.lock.askers import Asker
from kernel_lock.lock.pins import FilesPin, KernelPin, Lock
from kernel_lock.lock.spec import FILE_KINDS, Kind, Spec
from kernel_lock.needs.libraries import Answer, Libraries
from kernel_lock.project.cutoff import Cutoff
from kernel_lock.project.declarations import Declarations
from kernel_lock.project.discovery import Project
from kernel_lock.project.entries import Model, Package
from kernel_lock.remote.hub import is_offline
from kernel_lock.remote.hub_api import Api
from kernel_lock.resolve.catalog import Catalog
from kernel_lock.resolve.change.start import Start, for_overrides, pins_to_set_aside
from kernel_lock.resolve.change.upgrade import upgrade, upgrade_recorded_lists
from kernel_lock.resolve.kernels import KernelCatalog
from kernel_lock.resolve.locate import Locator
from kernel_lock.resolve.request import NO_MOVES, Moves, Request
from kernel_lock.resolve.resolver import CATALOGS, Resolution, Resolver
from kernel_lock.resolve.unreachable import Unreachable, find_unreachable

Entries = Collection[Model | Package]


@dataclass(frozen=True)
class Outcome:
    """What a command did to the lock, and what it has to tell the user."""

    old: Lock
    new: Lock
    skipped: Mapping[str, str] = field(default_factory=dict)
    """The reason for each request that was left out."""
    kept: Mapping[Spec, str] = field(default_factory=dict)
    """The reason for each pin that was kept from moving."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    """The files that were written or, in a dry run, would be."""

    def kept_of(self, kind: Kind) -> dict[Spec, str]:
        return {spec: why for spec, why in sorted(self.kept.items()) if spec.kind is kind}


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A project's state during a command. Each step returns a new draft, and writes nothing."""

    project: Project
    api: Api
    locator: Locator
    libraries: Libraries
    exclude_newer: Cutoff | None
    """The cutoff for this run, which a flag can set without a change to the declarations."""
    declarations: Declarations
    start: Start
    outcome: Outcome
    answers: Mapping[object, Answer] = field(default_factory=dict)
    """What the libraries have answered during this command, by the key of each asker."""
    allows_lost_targets: bool = False

    @property
    def old(self) -> Lock:
        """The lock as it was before the command."""
        return self.outcome.old

    @property
    def new(self) -> Lock:
        """The result of the last `resolve`."""
        return self.outcome.new

    def with_declarations(self, declarations: Declarations) -> "Draft":
        return replace(self, declarations=declarations)

    def starting_from(self, lock: Lock) -> "Draft":
        """Make the next `resolve` keep the pins of `lock`, and forget any merge."""
        return replace(self, start=Start.of(lock))

    def resolve_and_continue(self) -> "Draft":
        """Resolve, and make the next `resolve` start from the result."""
        draft = self.resolve()
        return draft.starting_from(draft.new)

    def with_messages(
        self,
        *,
        notes: Iterable[str] = (),
        warnings: Iterable[str] = (),
        skipped: Mapping[str, str] | None = None,
    ) -> "Draft":
        """Add to what the user is told."""
        outcome = replace(
            self.outcome,
            notes=(*self.outcome.notes, *notes),
            warnings=(*self.outcome.warnings, *warnings),
            skipped={**self.outcome.skipped, **(skipped or {})},
        )
        return replace(self, outcome=outcome)

    def with_upgraded_lists(self, specs: Collection[Spec], *, kernels: bool = True) -> "Draft":
        """Rewrite any lists of files that an older release recorded for these models."""
        declarations, notes = upgrade_recorded_lists(
            self.declarations, self.start.lock, specs, kernels=kernels
        )
        return self.with_declarations(declarations).with_messages(notes=notes)

    def catalog(self, kind: Kind) -> Catalog[Any]:
        return CATALOGS[kind](self.api, self.locator, self._request(self.start.lock))

    def resolve(
        self,
        moves: Moves = NO_MOVES,
        *,
        ask: Entries = (),
        reread: Entries = (),
        refresh_metadata: bool = False,
    ) -> "Draft":
        """Return the draft whose `new` lock fits the declarations. Only pins in `moves` move.

        The libraries are asked again for the kernels of the declared models and packages in `ask`.
        For those in `reread`, and any that are new or have moved, the configuration is read again
        first. The others keep the kernels that the lock lists for them. With `refresh_metadata`,
        the Hub is asked for what the lock doesn't record yet, even of pins that stay.
        """
        declarations = self.declarations
        previous = for_overrides(self.start.lock, declarations.overrides)
        upgraded, failures = upgrade(self.api, previous) if refresh_metadata else (previous, {})
        request = replace(
            self._request(upgraded),
            moves=self.start.moves | moves,
            learns_all_denials=refresh_metadata,
        )

        # Models come first, as their configurations say which kernels they need.
        files = self._pin_files(request)
        askers, answers = self._askers(Lock(pins=files.pins), ask, reread)
        draft = self.with_messages(warnings=files.warnings)
        for answer in answers:
            draft = draft._with_answer(answer)
        kernels, unreachable = draft._pin_kernels(request, askers)

        tuned = map(self.start.with_tuning, kernels.pins.values())
        lock = Lock.of(tuned, declarations.declined).with_pins(files.pins.values())
        lock = replace(
            lock,
            set_aside=pins_to_set_aside(previous, lock),
            askers=(*askers, *declarations.callers(askers)),
            absent=frozenset(unreachable.absent),
            excluded=declarations.exclude,
            skipped=frozenset(unreachable.skipped),
            unlocked=declarations.unlocked,
            denied=request.denials.contents,
        )
        lacking = [spec for spec, pin in lock.kernels.items() if pin.lacks_origins]
        not_upgraded = [failures[spec] for spec in lacking if spec in failures]
        warnings = [*unreachable.warnings, *not_upgraded, *kernels.warnings]
        outcome = draft.with_messages(warnings=warnings, skipped=unreachable.reasons).outcome
        kept = {**kernels.kept, **files.kept}
        return replace(draft, outcome=replace(outcome, new=lock, kept=kept))

    def _request(self, previous: Lock) -> Request:
        policy = replace(self.declarations.policy, exclude_newer=self.exclude_newer)
        declarations = replace(self.declarations, policy=policy)
        return Request(
            declarations=declarations, project_folder=self.project.folder, previous=previous
        )

    def _pin_files(self, request: Request) -> Resolution[FilesPin]:
        declared = self.declarations.file_choices.items()
        parts = [
            Resolver(CATALOGS[kind](self.api, self.locator, request)).resolve(
                {spec: choices for spec, choices in declared if spec.kind is kind}
            )
            for kind in FILE_KINDS
        ]
        return Resolution(
            {spec: pin for part in parts for spec, pin in part.pins.items()},
            {spec: why for part in parts for spec, why in part.kept.items()},
            [warning for part in parts for warning in part.warnings],
        )

    def _askers(
        self, models: Lock, ask: Entries, reread: Entries
    ) -> tuple[list[Asker], list[Answer]]:
        """Return an asker for each declared model and package, and the libraries' new answers."""
        previous, entries = self.start.lock, self.declarations.models_and_packages
        askers = {asker.key: asker for asker in previous.askers}
        to_read = [
            each
            for each in entries
            if each in reread
            or each.asker.key not in askers
            or _commits(each, models) != _commits(each, previous)
        ]
        to_ask = [each for each in entries if each in ask and each not in to_read]
        answers: list[Answer] = []
        for group in filter(None, (to_read, to_ask)):
            answers += self.libraries.ask(
                group,
                previous.askers,
                self.api,
                reread=group is to_read,
                pins=lambda spec: models.model_for(spec.repo, spec.ref),
            )
        askers |= {answer.asker.key: answer.asker for answer in answers}
        return [askers[key] for key in sorted({each.asker.key for each in entries})], answers

    def _with_answer(self, answer: Answer) -> "Draft":
        name = answer.entry.name
        notes = [f"{name}: {note}" for note in answer.notes]
        if answer.why_kept:
            notes.append(f"{name} keeps its locked kernels: {answer.why_kept}")
        draft = replace(self, answers={**self.answers, answer.asker.key: answer})
        return draft.with_messages(notes=notes, skipped=answer.unknown)

    def _pin_kernels(
        self, request: Request, askers: list[Asker]
    ) -> tuple[Resolution[KernelPin], Unreachable]:
        declarations = self.declarations
        resolver = Resolver(KernelCatalog(self.api, self.locator, request))
        roots = {*declarations.roots, *declarations.wanted(askers)} - declarations.declined
        asked = () if is_offline() else self.answers.values()
        retried = {spec for answer in asked for spec in answer.asker.needs}
        unreachable = find_unreachable(roots, request, askers, resolver, retried)
        roots -= unreachable.absent | unreachable.skipped
        return resolver.resolve(dict.fromkeys(sorted(roots), ())), unreachable


def _commits(entry: Model | Package, lock: Lock) -> set[str]:
    """Return the pinned commits of a declared model and its dependencies. A package has none."""
    spec = entry.spec if isinstance(entry, Model) else None
    return {pin.commit for pin in lock.closure(spec)} if spec else set()
