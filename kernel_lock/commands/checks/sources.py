"""`verify --from`: whether bundles and other sources hold the locked files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from kernel_lock.commands.checks.network import network_findings
from kernel_lock.commands.checks.obstacles import missing_build_finding
from kernel_lock.errors import Finding, KernelLockError
from kernel_lock.lock.file_sets import FetchPlan, Role
from kernel_lock.lock.reader import parse_lock
from kernel_lock.lock.selection import Selection, select
from kernel_lock.lock.target import Target
from kernel_lock.lock.tuning import BinaryList
from kernel_lock.needs.machine import Machines
from kernel_lock.remote.sink import MemorySink, Source
from kernel_lock.store.binaries import Binaries, binaries_of
from kernel_lock.store.bundles.archive import COPY_AGAIN, DamagedArchiveError
from kernel_lock.store.bundles.format import CONTENTS, BundleEntry, lock_copy, parse_entries
from kernel_lock.store.bundles.inspection import Fault, find_faults
from kernel_lock.store.bundles.source import BundleSource
from kernel_lock.store.sync import fetch_plans
from kernel_lock.text import count, short_list
from kernel_lock.util.progress import Progress

_CHECK_THE_TARGET = (
    "compare the target with what `kernel-lock target` prints on the job's machine, and with the "
    "builds that `kernel-lock list` shows; then write the bundle again with `--target`"
)
_OTHER_TARGETS = (
    "write the bundle again with this lock and these targets; "
    "if it is meant for fewer targets, name them with `--target`"
)


class ProjectLock(NamedTuple):
    """A lock to check sources against, with the targets that its project declares."""

    name: str
    text: str
    targets: tuple[Target, ...] = ()


def verify_sources(
    sources: Sequence[Source],
    locks: Sequence[ProjectLock],
    named: Machines,
    progress: Progress,
    *,
    with_files: bool = True,
) -> Iterator[Finding]:
    """Hash what a `sync` from these sources would take, and report all that is wrong.

    The machines are those `named`, or else the declared targets and those that the bundles were
    made for, or else this one. With no `locks`, the bundles are checked against their own.
    """
    entries: list[BundleEntry] = []
    carried: dict[str, ProjectLock] = {}
    try:
        damage = [
            finding
            for bundle in _bundles(sources)
            for finding in _read_contents(bundle, entries, carried)
        ]
    except DamagedArchiveError as error:
        yield Finding(code="damaged", message=error.cause, remedy=error.remedy)
        return
    yield from damage
    if not locks:
        if damage and not carried:
            return
        if not (locks := list(carried.values())):
            raise KernelLockError(
                "there is no project here, and the source carries no lock to check it against",
                "go to the project's folder, or name its lock with `--lock`",
            )
        yield _note("own-lock", "there is no project here, so the bundle's own lock is used")
    for lock in locks:
        own = [each for each in entries if each.lock == lock_copy(lock.text).path]
        if entries and not own:
            yield _note("other-lock", f"the bundle was made for another lock than {lock.name}")
        machines = named if named != Machines() else _intended_machines(lock, own or entries)
        if damage and machines == Machines():  # This machine would only be a guess.
            yield _note(
                "not-checked", f"the files of {lock.name} are not checked: no target is known"
            )
        else:
            yield from _verify_lock(sources, lock, own or entries, machines, progress, with_files)


def _read_contents(
    bundle: BundleSource, entries: list[BundleEntry], carried: dict[str, ProjectLock]
) -> Iterator[Finding]:
    """Add what a bundle says of itself to `entries` and `carried`, and report damage to that."""
    content = bundle.document(CONTENTS)
    found = [] if content is None else parse_entries(content)
    damaged = {CONTENTS} if found is None else set()
    for entry in found or ():
        try:
            for target in entry.targets:
                Target.parse(target)
        except KernelLockError:
            damaged.add(CONTENTS)
            continue
        entries.append(entry)
        if entry.lock not in {*carried, *damaged}:
            text = (bundle.document(entry.lock) or b"").decode(errors="replace")
            if lock_copy(text).path == entry.lock:
                carried[entry.lock] = ProjectLock(f"the bundle's {entry.name}", text)
            else:
                damaged.add(entry.lock)
    for path in sorted(damaged):
        message = f"{path} is missing or damaged in {bundle.name}"
        yield Finding(code="damaged", message=message, remedy=COPY_AGAIN)


def _verify_lock(
    sources: Sequence[Source],
    lock: ProjectLock,
    entries: Sequence[BundleEntry],
    machines: Machines,
    progress: Progress,
    with_files: bool,
) -> Iterator[Finding]:
    selection = machines.builds(parse_lock(lock.text, lock.name))
    if selection.lock.kernels:
        targets = ", ".join(dict.fromkeys(target.name for target in selection.targets))
        yield _note("targets", f"checking the builds of {lock.name} for {targets or 'any machine'}")
    # A bundle of every build selects no target, and must still serve those that are declared.
    served = select(selection.lock, lock.targets) if machines.is_every_machine else selection
    yield from map(missing_build_finding, served.missing)
    is_made_without = bool(entries) and not any(each.model_files for each in entries)
    names = short_list(selection.lock.file_pins)
    if names and not with_files:
        yield _note("not-checked", f"the files of {names} are not checked, because of `--no-files`")
    elif names and is_made_without:
        yield _note(
            "not-checked",
            f"the bundle was made with `--no-files`, so it does not hold {names}: "
            "a job needs another source for those files",
        )
    with_files = with_files and not is_made_without
    lacks_hub = with_files and len(_bundles(sources)) == len(sources)
    yield from network_findings(selection.lock, "no bundle holds that" if lacks_hub else None)
    all_wanted = fetch_plans([selection], with_files=with_files)
    yield from _empty_checks(selection, all_wanted)
    for wanted in all_wanted:
        yield from _findings(wanted, find_faults(sources, wanted, progress))
    yield from _verify_binaries(_bundles(sources), selection, progress)


def _empty_checks(selection: Selection, wanted: Sequence[FetchPlan]) -> Iterator[Finding]:
    """Fail a check that would pass only because it finds nothing to hash."""
    unserved = [
        each.name
        for each in selection.targets
        if _has_no_needed_build(select(selection.lock, [each]))
    ]
    if unserved:
        message = (
            f"there is no build of any needed kernel for {short_list(dict.fromkeys(unserved))}"
        )
        yield Finding(code="nothing-checked", message=message, remedy=_CHECK_THE_TARGET)
    elif wanted and not any(each.sets for each in wanted):
        yield Finding(
            code="nothing-checked",
            message="no locked file was checked",
            remedy=_CHECK_THE_TARGET
            if selection.lock.kernels
            else "write and check the bundle without `--no-files`",
        )


def _has_no_needed_build(selection: Selection) -> bool:
    return bool(selection.missing) and selection.needed <= {each.spec for each in selection.missing}


def _intended_machines(lock: ProjectLock, entries: Sequence[BundleEntry]) -> Machines:
    if any(each.all_variants for each in entries):
        return Machines(is_every_machine=True)
    recorded = (Target.parse(target) for each in entries for target in each.targets)
    return Machines(tuple(dict.fromkeys([*lock.targets, *recorded])))


def _verify_binaries(
    bundles: Sequence[BundleSource], selection: Selection, progress: Progress
) -> Iterator[Finding]:
    """Check what `tune` saved. A job can compile that again, so only damage is a problem."""
    for binaries in binaries_of(pin for pin, _ in selection) if bundles else ():
        for wanted in _sets_of(binaries, bundles):
            faults = find_faults(bundles, wanted, progress)
            if faults and not any(fault.damaged_in for fault in faults):
                yield _note("not-in-source", f"{binaries} are missing; a job will compile them")
            else:
                yield from _findings(wanted, faults)


def _sets_of(binaries: Binaries, bundles: Sequence[BundleSource]) -> Iterator[FetchPlan]:
    """Yield the set of the binaries' list and, if a bundle has that intact, the set it names."""
    yield (listing := binaries.known_sets()[0])
    files = listing.sets[0]
    for bundle in bundles:
        sink = MemorySink({files.repo_path(path): blob for path, blob in files.files.items()})
        with suppress(KernelLockError):
            bundle.fetch(listing.snapshot, sink)
            if listed := BinaryList.parse(sink.contents[binaries.list_blob]):
                yield binaries.file_set(listed)
                return


def _findings(wanted: FetchPlan, faults: Sequence[Fault]) -> Iterator[Finding]:
    for files in wanted.sets:
        subject = wanted.snapshot.describe(files)
        paths: defaultdict[str | None, list[str]] = defaultdict(list)
        for fault in faults:
            if fault.set == files.name:
                paths[fault.damaged_in].append(fault.path)
        if not paths:
            amount = count(len(files.files), "file")
            yield Finding(code="intact", severity="ok", message=f"{subject}: {amount} intact")
        for place, bad in paths.items():
            amount = f"{count(len(bad), 'file')} {f'damaged in {place}' if place else 'missing'}"
            yield Finding(
                code="damaged" if place else "not-in-source",
                message=f"{subject}: {amount}: {short_list(sorted(bad))}",
                remedy=_OTHER_TARGETS if files.role is not Role.FILES and not place else COPY_AGAIN,
            )


def _bundles(sources: Sequence[Source]) -> list[BundleSource]:
    return [source for source in sources if isinstance(source, BundleSource)]


def _note(code: str, message: str) -> Finding:
    return Finding(code=code, severity="note", message=message)
