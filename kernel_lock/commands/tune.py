"""`tune`: running a warm-up job, counting its ranks' choices, and saving them with its binaries."""

import fcntl
import shutil
import socket
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kernel_lock import limits
from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.hook.run import job_environment, run_as_child
from kernel_lock.hook.tuning.fetching import fetch_from_bundles
from kernel_lock.hook.tuning.records import Choice, Record, deep_gemm_folder, read_records
from kernel_lock.hook.tuning.saved_binaries import SavedBinaries
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.conflicts import Side
from kernel_lock.lock.pins import KernelPin, Lock, build_hashes
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.tuning import BinaryList, Case, Setup, Tuning
from kernel_lock.project.discovery import Project
from kernel_lock.project.transaction import Texts, transact
from kernel_lock.resolve.change.operations import specs_named
from kernel_lock.resolve.change.relock import lock_text
from kernel_lock.resolve.change.tuning_merge import stray_warnings
from kernel_lock.settings import TUNE_VARIABLE, Settings
from kernel_lock.store.binaries import Binaries, LocalFiles, binaries_of
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.snapshots import cache_root
from kernel_lock.text import short_list
from kernel_lock.util.fs import read_text, unique_name
from kernel_lock.util.progress import Progress

_DEEP_GEMM_FILES = ("kernel.cu", "kernel.cubin")  # It refuses an entry that lacks either.
_PREFIX = ".kernel-lock-tune-"
_OWNER = "owner"
"""A file with the name of the host on which `tune` runs. `tune` holds a lock on it."""

Entry = Mapping[str, Path]
"""The files of one compilation, by their paths in a list of binaries."""


class Tally(NamedTuple):
    """The winning choices and their binaries, for one commit, GPU and compiler."""

    choices: Mapping[Case, str]
    disputed: int
    """The number of choices on which the ranks disagreed."""
    entries: Mapping[str, Entry]
    header_folders: frozenset[str]
    tritons: frozenset[str]
    builds: frozenset[str]


class Saved(NamedTuple):
    """The list of the binaries that a warm-up job added, with their number and size."""

    list_blob: Blob | None = None
    added: int = 0
    size: int = 0


class Tuned(NamedTuple):
    """What one warm-up job added for one kernel, on one GPU and compiler."""

    spec: Spec
    setup: Setup
    tally: Tally
    saved: Saved
    earlier: Mapping[Case, str]
    """The choices that the lock held already, and which stay."""

    @property
    def new_cases(self) -> list[Case]:
        return sorted(self.tally.choices.keys() - self.earlier.keys())

    @property
    def overruled_cases(self) -> list[Case]:
        """The cases for which the job's choice differs from the one that the lock keeps."""
        chosen = self.tally.choices
        return sorted(case for case, old in self.earlier.items() if chosen.get(case, old) != old)


@dataclass(frozen=True)
class TuneResult:
    tuned: Sequence[Tuned] = ()
    moved: Sequence[Spec] = ()
    """Kernels that changed or went while the job ran, and whose results are discarded."""
    cleared: Sequence[KernelPin] = ()
    warnings: Sequence[str] = ()
    is_written: bool = False


def tune(project: Project, command: Sequence[str], note: Callable[[str], None]) -> TuneResult:
    """Run a warm-up job, and add what it chose and compiled to the lock and the cache."""
    before = read_lock(project.lock_path)
    # Fail before the job if the lock can't be rewritten.
    lock_text(project, before, before, always=True)
    refuse_read_only_cache()
    if lacking := fetch_earlier_binaries(before):
        note(
            f"this cache lacks {short_list(dict.fromkeys(map(str, lacking)))}, "
            "which the lock will keep; "
            "to pack them again, and to save no second copy, run `kernel-lock sync --from BUNDLE` "
            "first"
        )
    with records_folder(project.lock_path) as folder:
        run_warm_up(command, project.lock_path, folder)
        plan = partial(_plan_tuning, project, before, tally_records(folder), folder)
        return transact(project, Progress(), plan)


def _plan_tuning(
    project: Project, before: Lock, tallies: Mapping[str, Mapping[Setup, Tally]], scratch: Path
) -> tuple[TuneResult, Texts]:
    """Add the tallies to the lock as it is now, which may differ from the one `before` the job."""
    old = read_lock(project.lock_path)
    tuned, pins = [], []
    for pin in old.kernels.values():
        of_pin = _save(pin, _tallies_for(pin, tallies), scratch)
        tuned += of_pin
        pins.append(_with_tuning(pin, of_pin))
    saved = [each.tally for each in tuned]
    moved = [
        spec
        for spec, pin in before.kernels.items()
        if any(tally not in saved for tally in tallies.get(pin.commit, {}).values())
    ]
    return _with_texts(TuneResult(tuned, moved), project, old, old.with_pins(pins))


def _tallies_for(
    pin: KernelPin, tallies: Mapping[str, Mapping[Setup, Tally]]
) -> dict[Setup, Tally]:
    """Return the tallies of a pin's commit, or of its bytes if it moved while the job ran."""
    hashes = build_hashes(pin)
    moved = {s: t for each in tallies.values() for s, t in each.items() if t.builds & hashes}
    return {**moved, **tallies.get(pin.commit, {})}


def _save(pin: KernelPin, tallies: Mapping[Setup, Tally], scratch: Path) -> list[Tuned]:
    return [
        Tuned(
            pin.spec,
            setup,
            tally,
            save_binaries(pin, setup, tally, scratch),
            pin.tuning.get(setup, Tuning()).choices,
        )
        for setup, tally in tallies.items()
    ]


def _with_tuning(pin: KernelPin, tuned: Sequence[Tuned]) -> KernelPin:
    tunings = dict(pin.tuning)
    for _, setup, tally, saved, _ in tuned:
        new = Tuning(tally.choices, saved.list_blob, builds=tally.builds)
        tunings[setup] = tunings.get(setup, Tuning()).plus(new)
    return replace(pin, tuning=tunings)


def clear(project: Project, names: Sequence[str]) -> TuneResult:
    """Drop the tuning of the named kernels, or of all."""
    return transact(project, Progress(), partial(_plan_clearing, project, names))


def _plan_clearing(project: Project, names: Sequence[str]) -> tuple[TuneResult, Texts]:
    old = read_lock(project.lock_path)
    specs = specs_named(names, old.kernels) if names else old.kernels.keys()
    commits = {old.kernels[spec].commit for spec in specs}  # Pins at one commit share tuning.
    cleared = [pin for pin in old.kernels.values() if pin.commit in commits and pin.tuning]
    new = old.with_pins(replace(pin, tuning={}) for pin in cleared)
    return _with_texts(TuneResult(cleared=cleared), project, old, new)


def _with_texts(
    result: TuneResult, project: Project, old: Lock, new: Lock
) -> tuple[TuneResult, Texts]:
    """Return the lock's new text, and warn of the stray tuning that writing it drops."""
    if not (texts := lock_text(project, old, new)):
        return result, texts
    side = Side.of(old, read_text(project.lock_path, limits.LOCK_BYTES))
    return replace(result, warnings=[*stray_warnings(side, old)], is_written=True), texts


# Running the job


@contextmanager
def records_folder(lock_path: Path) -> Iterator[Path]:
    """Yield a temporary folder for records, beside the lock so that every node can reach it."""
    for leftover in lock_path.parent.glob(f"{_PREFIX}*"):
        if _is_abandoned(leftover):
            shutil.rmtree(leftover, ignore_errors=True)
    with file_errors(f"write to {lock_path.parent}"):
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=lock_path.parent)).absolute()
    try:
        (folder / ".gitignore").write_text("*\n")
        with (folder / _OWNER).open("w") as owner:
            with suppress(OSError):  # Without a lock, only the folder's age shows that we are gone.
                fcntl.flock(owner, fcntl.LOCK_EX)
                print(socket.gethostname(), end="", file=owner, flush=True)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _is_abandoned(folder: Path) -> bool:
    """Tell whether the `tune` that made a folder was killed. A lock may hold on one node only."""
    try:
        with (folder / _OWNER).open("r+") as owner:
            if owner.read() == socket.gethostname():
                fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
    except BlockingIOError:
        return False
    except OSError:
        pass
    with suppress(OSError):
        newest = max(path.lstat().st_mtime for path in (folder, *folder.iterdir()))
        return time.time() - newest > limits.ABANDONED_SECONDS
    return False


def run_warm_up(command: Sequence[str], lock_path: Path, folder: Path) -> None:
    """Run the command under the lock, with its records going to `folder`."""
    variables = {**job_environment(lock_path), TUNE_VARIABLE: str(folder)}
    if status := run_as_child(command, variables, ends_us_too=True):
        raise KernelLockError(
            f"the warm-up job ended with exit status {status}, so the lock was not changed",
            "fix what it reported, and run this again",
        )


# Counting the ranks' choices


def tally_records(folder: Path) -> dict[str, dict[Setup, Tally]]:
    """Return the tallies by commit and setup, leaving out any with no choice and no binary."""
    groups: defaultdict[tuple[str, Setup], list[Record]] = defaultdict(list)
    for record in read_records(folder):
        groups[record.commit, record.setup].append(record)
    tallies: dict[str, dict[Setup, Tally]] = {}
    for (commit, setup), records in sorted(groups.items()):
        tally = _tally(records, folder)
        if tally.choices or tally.entries:
            tallies.setdefault(commit, {})[setup] = tally
    return tallies


def _tally(records: Sequence[Record], folder: Path) -> Tally:
    votes: defaultdict[Case, Counter[str]] = defaultdict(Counter)
    for record in records:
        if record.choice and not record.files:
            votes[record.choice.case][record.choice.config] += 1
    # Sorting first settles a tie the same way, whichever rank came first.
    choices = {case: max(sorted(counts), key=counts.__getitem__) for case, counts in votes.items()}

    entries = _deep_gemm_entries(deep_gemm_folder(folder, records[0].commit, records[0].setup))
    for record in records:
        if record.files and not _has_lost(record.choice, choices):
            name = next(iter(record.files)).partition("/")[0]
            entries.setdefault(name, {path: folder / file for path, file in record.files.items()})
    return Tally(
        choices,
        disputed=sum(len(counts) > 1 for counts in votes.values()),
        entries=entries,
        header_folders=frozenset(filter(None, (record.header_folder for record in records))),
        tritons=frozenset(filter(None, (record.triton for record in records))),
        builds=frozenset(filter(None, (record.build for record in records))),
    )


def _has_lost(choice: Choice | None, winners: Mapping[Case, str]) -> bool:
    """Tell whether `choice` lost the vote for its case. With no vote, it came from the lock."""
    return choice is not None and winners.get(choice.case, choice.config) != choice.config


def _deep_gemm_entries(folder: Path) -> dict[str, Entry]:
    return {
        entry.name: {f"{entry.name}/{name}": entry / name for name in _DEEP_GEMM_FILES}
        for entry in folder.glob("cache/kernel.*")
        if all((entry / name).is_file() for name in _DEEP_GEMM_FILES)
    }


# Saving binaries


def refuse_read_only_cache() -> None:
    root = cache_root()
    with file_errors(f"save binaries in {root}", "run `tune` with a cache that it can write to"):
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()


def fetch_earlier_binaries(lock: Lock) -> list[Binaries]:
    """Fetch the lock's binaries from KERNEL_LOCK_FROM, and return those that the cache lacks."""
    lacking = [each for each in binaries_of(lock.kernels.values()) if not each.is_cached(Cache())]
    if sources := Settings.from_environment().sources:
        for binaries in lacking:
            with suppress(KernelLockError):
                fetch_from_bundles(binaries, sources)
    return [each for each in lacking if not each.is_cached(Cache())]


def save_binaries(pin: KernelPin, setup: Setup, tally: Tally, scratch: Path) -> Saved:
    """Put those of a tally's binaries that the cache lacks there, under a list of their own."""
    tuning = pin.tuning.get(setup, Tuning())
    earlier = SavedBinaries(pin, setup, tuning, sources=None)  # The job has tried those already.
    entries = [entry for name, entry in tally.entries.items() if not earlier.verified(name)]
    if not entries:
        return Saved()
    places = {path: place for entry in entries for path, place in entry.items()}
    files = {path: Blob.of(place.read_bytes(), "sha256") for path, place in places.items()}
    content = BinaryList(files, tuple(tally.header_folders), tuple(tally.tritons)).render()
    list_blob, list_path = Blob.of(content, "sha256"), scratch / unique_name()
    list_path.write_bytes(content)
    source = LocalFiles({list_blob: list_path, **{files[path]: places[path] for path in files}})
    Binaries(pin, setup, list_blob).fetch(Cache(source))
    return Saved(list_blob, len(entries), sum(blob.size for blob in files.values()))
