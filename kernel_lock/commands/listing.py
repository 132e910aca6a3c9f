"""What `list` shows of each pin, and which pins have newer commits."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import or_
from pathlib import Path
from typing import Any, Literal

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.askers import DECLARED, EVERYWHERE, PROJECT, Need
from kernel_lock.lock.pins import DatasetPin, FilesPin, KernelPin, Lock, MetricPin, Pin, stored_size
from kernel_lock.lock.selection import Selection, needs_of
from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.project.data_files import DEFAULT
from kernel_lock.project.data_usage import DataUsage
from kernel_lock.project.declarations import Declarations
from kernel_lock.project.discovery import Project
from kernel_lock.project.policy import Policy
from kernel_lock.project.rules import unverified_builds
from kernel_lock.remote.errors import BadTokenError, NotFoundError, RefusedError
from kernel_lock.remote.hub import Repo
from kernel_lock.remote.hub_api import Api
from kernel_lock.resolve.catalog import Catalog
from kernel_lock.resolve.locate import Locator
from kernel_lock.resolve.request import Request
from kernel_lock.resolve.resolver import CATALOGS
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.snapshots import build_files, files_snapshot, kernel_snapshot, pinned_folder
from kernel_lock.util.parallel import parallel_map

KernelState = Literal["yes", "no", "partly", "damaged", "no-build", "not-needed"]


@dataclass(frozen=True, kw_only=True)
class KernelRow:
    """One locked kernel. The fields are the keys of the JSON output."""

    spec: str
    commit: str
    source: str
    repo_type: str
    trusted_publisher: bool
    builds: list[str]
    selected: list[str]
    size: int
    cached: str
    signature: str
    required_by: list[str]
    asked_by: list[str]
    when: str | None
    left_out: dict[str, str]
    """The reason for each build of the commit that is not locked."""
    tuning: list[dict[str, object]]


@dataclass(frozen=True, kw_only=True)
class FilesRow:
    """One locked model, data set or metric. The fields are the keys of the JSON output."""

    spec: str
    commit: str
    source: str
    files: list[str]
    size: int
    cached: str
    license: str | None
    required_by: list[str]
    folder: str | None
    """The folder with all the locked files and no others, or `None` until `sync` makes it."""


@dataclass(frozen=True, kw_only=True)
class DatasetRow(FilesRow):
    default_config: str | None
    configs: list[str]
    """The configs that are carried."""
    streamed_configs: list[str]
    streamed_size: int


@dataclass(frozen=True, kw_only=True)
class MetricRow(FilesRow):
    external_imports: list[str]


def kernel_row(pin: KernelPin, selection: Selection, project: Project | None) -> KernelRow:
    selected = selection.builds_of(pin.spec)
    when = reduce(or_, needs_of(pin, selection.lock) or [Need()]).when
    return KernelRow(
        spec=str(pin.spec),
        commit=pin.commit,
        source=pin.repo,
        repo_type=pin.repo_type,
        trusted_publisher=pin.trusted_publisher,
        builds=list(pin.builds),
        selected=[build.name for build in selected],
        size=stored_size(selected),
        cached=kernel_state(Cache(), pin, selection),
        signature=_signature(pin, project),
        required_by=[str(spec) for spec in pin.required_by],
        asked_by=_askers(pin, selection.lock),
        when=str(when) if when != EVERYWHERE else None,
        left_out={name: why.reason for name, why in pin.left_out.items()},
        tuning=[
            {**setup._asdict(), "choices": len(each.choices), "binaries": bool(each.binaries)}
            for setup, each in sorted(pin.tuning.items())
        ],
    )


def files_row(pin: FilesPin, lock: Lock) -> FilesRow:
    snapshot = files_snapshot(pin)
    (files,) = snapshot.sets.values()
    state = Cache().state(snapshot, files)
    # Two pins of one commit share a folder, which holds the files of both.
    folder = pinned_folder(lock.with_twins(pin))
    is_whole = folder.is_dir() and all((folder / path).exists() for path in pin.files)
    row = FilesRow(
        spec=str(pin.spec),
        commit=pin.commit,
        source=pin.repo,
        files=list(pin.files),
        size=pin.size,
        cached={"cached": "yes", "absent": "no"}.get(state, state),
        license=pin.license,
        required_by=[str(spec) for spec in pin.required_by],
        folder=str(folder) if is_whole else None,
    )
    if isinstance(pin, DatasetPin):
        usage = DataUsage(pin)
        return DatasetRow(
            **vars(row),
            default_config=pin.default_config if pin.configs else DEFAULT,
            configs=usage.configs("carried"),
            streamed_configs=usage.configs("streamed"),
            streamed_size=usage.size("streamed"),
        )
    if isinstance(pin, MetricPin):
        return MetricRow(**vars(row), external_imports=[*pin.external_imports])
    return row


def _askers(pin: KernelPin, lock: Lock) -> list[str]:
    names = [PROJECT if each.name == DECLARED else each.name for each in lock.askers_of(pin.spec)]
    return list(dict.fromkeys(names)) or ([] if pin.required_by else [PROJECT])


def _signature(pin: KernelPin, project: Project | None) -> str:
    builds = pin.builds.values()
    signed = [build for build in builds if build.has_signature]
    if not signed:
        return "none"
    if len(signed) < len(builds):
        return "partly"
    with suppress(KernelLockError):  # A lock is enough to list, without what `extends` names.
        if project and unverified_builds(project.declarations(), pin, project.folder):
            return "unverified"
    return "verified" if all(build.signer for build in builds) else "unverified"


def unpinned_specs(lock: Lock) -> dict[str, list[str]]:
    """Group the kernels that the lock names but doesn't pin by the reason for that."""
    reasons = ("declined", "absent", "excluded", "skipped")
    return {why: [*map(str, sorted(getattr(lock, why)))] for why in reasons}


def kernel_state(cache: Cache, pin: KernelPin, selection: Selection) -> KernelState:
    """Tell whether a kernel's selected builds are cached, from files' names and sizes alone."""
    snapshot = kernel_snapshot(pin)
    states = {cache.state(snapshot, build_files(build)) for build in selection.builds_of(pin.spec)}
    if not states:
        return "no-build" if pin.spec in selection.needed else "not-needed"
    if "damaged" in states:
        return "damaged"
    if len(states) > 1:
        return "partly"
    return "yes" if "cached" in states else "no"


@dataclass(frozen=True)
class UpdateStatus:
    head: str | None
    """The commit that the spec's ref is at today, or `None` if the ref is gone."""
    newer_major: int | None = None


@dataclass
class Updates:
    """The pins that have an update, and the pins that could not be checked."""

    outdated: dict[Spec, UpdateStatus] = field(default_factory=dict)
    unlisted: list[Spec] = field(default_factory=list)
    """Kernels whose versions the server doesn't list."""
    denied: dict[Spec, str] = field(default_factory=dict)
    """Refs that have moved to a commit that `deny` rules out, which is no update."""
    refused: list[tuple[Spec, RefusedError]] = field(default_factory=list)
    """Pins for which the server refused to answer."""

    def of(self, kind: Kind) -> dict[Spec, UpdateStatus]:
        return {spec: each for spec, each in self.outdated.items() if spec.kind is kind}


def find_updates(lock: Lock, api: Api, policy: Policy | None = None) -> Updates:
    """Ask the Hub about each pin. A refusal is an error only if the Hub answers for no pin.

    Without the project's policy, the denials are those that the lock knows of.
    """
    declarations = Declarations(policy=policy or Policy(deny=frozenset(lock.denied)))
    request = Request(declarations=declarations, project_folder=Path(), previous=lock)
    locator, updates = Locator(api), Updates()
    catalogs = {kind: catalog(api, locator, request) for kind, catalog in CATALOGS.items()}

    def ask(pin: Pin) -> UpdateStatus | RefusedError:
        try:
            return _status(pin, catalogs[pin.spec.kind], updates)
        except BadTokenError:
            raise
        except RefusedError as error:
            return error

    # A held kernel can still be compared with the ref that its override holds it back from.
    pins = [pin for pin in lock.pins_by_kind if pin.spec.kind is Kind.KERNEL or not pin.is_held]
    for pin, answer in zip(
        pins, parallel_map(ask, pins, workers=limits.SPECS_AT_ONCE), strict=True
    ):
        if isinstance(answer, RefusedError):
            updates.refused.append((pin.spec, answer))
        elif answer != UpdateStatus(pin.commit):
            updates.outdated[pin.spec] = answer
    if updates.refused and len(updates.refused) == len(pins):
        raise updates.refused[0][1]
    updates.unlisted.sort()
    return updates


def _status(pin: Pin, catalog: Catalog[Any], updates: Updates) -> UpdateStatus:
    """Ask for the head of a pin's ref. A denied head goes to `updates`, and isn't offered."""
    wanted = pin.override if pin.override and pin.is_fork else pin.spec
    try:
        head = catalog.head(wanted)
        if head.id != pin.commit:
            head = catalog.redirect(head) or head
        major = _newer_major(pin, wanted, catalog, updates) if isinstance(pin, KernelPin) else None
    except NotFoundError:
        return UpdateStatus(None)
    if head.id != pin.commit:
        denials, list_files = catalog.request.denials, partial(catalog.files, pin.spec, pin)
        denials.learn(catalog.api, pin.spec, head.repo, list_files, pin)
        if denials.denies(pin.spec, head, list_files):
            updates.denied[pin.spec] = head.id
            return UpdateStatus(pin.commit, major)
    return UpdateStatus(head.id, major)


def _newer_major(
    pin: KernelPin, wanted: Spec, catalog: Catalog[Any], updates: Updates
) -> int | None:
    if wanted.major is None:
        return None
    newest = catalog.locator.newest_major(wanted.repo)
    if newest is None and not catalog.api.refs(Repo.of(pin)).is_listed:
        updates.unlisted.append(pin.spec)
    return newest if (newest or 0) > wanted.major else None
