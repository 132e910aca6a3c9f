"""`sync --distributed`: one rank fetches each set of files, and sends it to the other caches."""

import hashlib
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import groupby
from operator import itemgetter, or_
from pathlib import Path

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.file_sets import FetchPlan, FileSet, Snapshot
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.selection import Selection
from kernel_lock.lock.writer import render_lock
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.cache.install import CacheSink, cache_write_errors
from kernel_lock.store.cache.layout import Layout
from kernel_lock.store.cache.verifier import FileVerifier
from kernel_lock.store.cache.writer import writing
from kernel_lock.store.process_group import Ranks, joined
from kernel_lock.store.sync import Synced, fetch_plans, missing_builds, with_bundled_binaries
from kernel_lock.text import short_list
from kernel_lock.util.fs import read_chunks, split_stream, unique_name
from kernel_lock.util.progress import Progress

SetKey = tuple[int, str]
"""A file set as all ranks know it: its snapshot's index in the plan, and its name."""
Mask = int
"""One bit for each blob of a set. Compact, because all ranks exchange their masks."""
Broadcast = Callable[[bytearray, int], None]


def sync_across_ranks(
    prepare: Callable[[], tuple[Cache, Sequence[Selection]]],
    *,
    strict: bool,
    with_files: bool = True,
) -> Synced:
    """Do what `sync_cache` does on every rank, for the cache and selections from `prepare`.

    `prepare` runs after the ranks have connected, so that a failure on one is raised on all.
    Whatever can fail on one rank alone belongs in it.
    """
    with joined() as ranks:
        cache, selections = ranks.run(prepare)
        missing = ranks.run(lambda: missing_builds(selections, strict=strict))
        # Every snapshot of the locks, in one order on all ranks, since a rank may fetch for others.
        wanted = ranks.run(lambda: fetch_plans(selections, with_files=with_files))
        _refuse_different_pins(ranks.step(lambda: _fingerprints(selections)))
        job_name = ranks.step(unique_name)[0]
        with cache.progress.with_listener(ranks.heartbeat):
            # Ranks can share the cache of one kind of snapshot and not that of another.
            for number, group in enumerate(_by_cache(ranks, wanted)):
                _share(ranks, cache, group, f"{job_name}-{number}")
            # A rank's view of a shared cache can lag, and its own check is what counts.
            ranks.run(lambda: cache.ensure_all(wanted))
    return with_bundled_binaries(Synced(selections, wanted, missing), cache)


def _by_cache(ranks: Ranks, wanted: list[FetchPlan]) -> list[list[FetchPlan]]:
    """Group the snapshots so that each group is in one cache on every rank."""
    roots = ranks.step(lambda: [each.snapshot.cache_root for each in wanted])
    groups: defaultdict[tuple[Path, ...], list[FetchPlan]] = defaultdict(list)
    for each, *on_every_rank in zip(wanted, *roots, strict=True):
        groups[tuple(on_every_rank)].append(each)
    return list(groups.values())


def _share(ranks: Ranks, cache: Cache, wanted: list[FetchPlan], job_name: str) -> None:
    snapshots = [each.snapshot for each in wanted]
    root = wanted[0].snapshot.cache_root
    own_needs = {(place, files.name) for place, each in enumerate(wanted) for files in each.sets}
    needs, writers = ranks.step(lambda: own_needs), _cache_writers(ranks, root, job_name)
    needs_of: defaultdict[int, set[SetKey]] = defaultdict(set)
    for writer, keys in zip(writers, needs, strict=True):
        needs_of[writer] |= keys
    _Exchange(ranks, cache, snapshots, dict(needs_of)).run(root)


def _fingerprints(selections: Sequence[Selection]) -> dict[str, str]:
    """Return a hash of each pin, by its name in messages."""
    fingerprints = {}
    for number, selection in enumerate(selections, 1):
        place = f" of lock {number}" if len(selections) > 1 else ""
        for spec, pin in selection.lock.pins.items():
            text = render_lock(Lock.of([pin]))
            fingerprints[spec.title + place] = hashlib.sha256(text.encode()).hexdigest()
    return fingerprints


def _refuse_different_pins(fingerprints: Iterable[dict[str, str]]) -> None:
    held = [frozenset(each.items()) for each in fingerprints]
    common, _ = Counter(held).most_common(1)[0]
    if odd := [rank for rank, pins in enumerate(held) if pins != common]:
        specs = sorted({spec for rank in odd for spec, _ in held[rank] ^ common})
        raise KernelLockError(
            f"the lock of rank {short_list(odd, limit=32)} differs from "
            f"the others' in {short_list(specs)}",
            "give every node the same lock",
        )


def _cache_writers(ranks: Ranks, root: Path, job_name: str) -> list[int]:
    """Return each rank's writer: the lowest rank that shares its cache.

    Neither host names nor paths tell whether a cache is shared, so each rank leaves a marker file.
    """
    marks = root / ".locks" / f"kernel-lock-{job_name}"

    def leave_mark() -> None:
        with suppress(OSError):
            marks.mkdir(parents=True, exist_ok=True)
            (marks / str(ranks.rank)).touch()

    def lowest_mark() -> int:
        with suppress(OSError, ValueError):
            return min(ranks.rank, *map(int, os.listdir(marks)))
        return ranks.rank

    try:
        ranks.run(leave_mark)
        return ranks.step(lowest_mark)
    finally:
        shutil.rmtree(marks, ignore_errors=True)


class _Exchange:
    """The filling of a job's caches. `needs` maps each cache's writing rank to its sets."""

    def __init__(
        self,
        ranks: Ranks,
        cache: Cache,
        snapshots: list[Snapshot],
        needs: dict[int, set[SetKey]],
    ) -> None:
        self._ranks = ranks
        self._cache = cache
        self._snapshots = snapshots
        self._needs = needs
        self._own_needs = needs.get(ranks.rank, set())

    def run(self, root: Path) -> None:
        intact = self._ranks.step(self._intact_sets)
        lacking = sorted({key for rank, keys in self._needs.items() for key in keys - intact[rank]})
        if not lacking:
            return
        # One rank fetches what nobody has, so only its node needs a way out to the source.
        writable = self._ranks.step(lambda: os.access(root, os.W_OK))
        fetcher = next((rank for rank in sorted(self._needs) if writable[rank]), 0)
        holders = {
            key: next((rank for rank in sorted(self._needs) if key in intact[rank]), fetcher)
            for key in lacking
        }
        held_here = {key for key in lacking if holders[key] == self._ranks.rank}
        self._ranks.run(lambda: self._cache.ensure_all(self._wanted(held_here)))

        wants = self._ranks.step(
            lambda: self._lacking_blobs(self._own_needs - intact[self._ranks.rank] - held_here)
        )
        with self._ranks.channel(sorted(self._needs)) as broadcast:
            failures = self._ranks.step(lambda: self._transfer(holders, wants, broadcast))
        if failure := next(filter(None, failures), None):
            raise failure
        self._ranks.run(lambda: self._cache.ensure_all(self._wanted(self._own_needs)))

    def _set(self, key: SetKey) -> tuple[Snapshot, FileSet]:
        snapshot = self._snapshots[key[0]]
        return snapshot, snapshot.sets[key[1]]

    def _wanted(self, keys: Iterable[SetKey]) -> list[FetchPlan]:
        return [
            FetchPlan(self._snapshots[place], [self._set(key)[1] for key in group])
            for place, group in groupby(sorted(keys), itemgetter(0))
        ]

    def _intact_sets(self) -> set[SetKey]:
        """Return the sets that this cache has intact, of those that any rank needs.

        A rank that is not its cache's writer returns an empty set.
        """
        needed = set().union(*self._needs.values()) if self._ranks.rank in self._needs else set()
        return {key for key in needed if not self._cache.damage(*self._set(key))}

    def _lacking_blobs(self, keys: set[SetKey]) -> dict[SetKey, Mask]:
        wants, asked = {}, set[str]()
        for key in sorted(keys):
            layout, blobs = Layout.of(self._set(key)[0]), self._blobs(key)
            intact = FileVerifier(layout, self._cache.progress).intact_blobs(blobs)
            wants[key] = sum(
                1 << index
                for index, blob in enumerate(blobs)
                if blob not in intact and layout.blob(blob) not in asked
            )
            asked.update(map(layout.blob, blobs))
        return wants

    def _blobs(self, key: SetKey, mask: Mask = -1) -> list[Blob]:
        blobs = sorted(set(self._set(key)[1].files.values()))
        return [blob for index, blob in enumerate(blobs) if mask >> index & 1]

    def _transfer(
        self, holders: dict[SetKey, int], wants: list[dict[SetKey, Mask]], broadcast: Broadcast
    ) -> KernelLockError | None:
        """Send and receive the blobs, and return this rank's error, or `None` on success.

        The error is not raised, because a rank that left early would block the others.
        """
        if self._ranks.rank not in self._needs:
            return None
        failure = None
        for key, holder in holders.items():
            blobs = self._blobs(key, reduce(or_, (each.get(key, 0) for each in wants)))
            size = sum(blob.size for blob in blobs)
            content = self._content(key, blobs) if holder == self._ranks.rank else ()
            frames = _broadcast_frames(content, size, holder, broadcast)
            try:
                if wanted := set(self._blobs(key, wants[self._ranks.rank].get(key, 0))):
                    contents = split_stream(frames, [blob.size for blob in blobs])
                    self._receive(key, wanted, zip(blobs, contents, strict=True), holder)
            except KernelLockError as error:
                failure = KernelLockError(f"rank {self._ranks.rank}: {error.cause}", error.remedy)
            for _ in frames:
                pass
        return failure

    def _content(self, key: SetKey, blobs: list[Blob]) -> Iterator[bytes]:
        snapshot, files = self._set(key)
        paths = {blob: path for path, blob in files.files.items()}
        with suppress(OSError):  # Zeros go out instead, and the receivers name the file.
            for blob in blobs:
                yield from read_chunks(Layout.of(snapshot).folder(files) / paths[blob])

    def _receive(
        self,
        key: SetKey,
        wanted: set[Blob],
        contents: Iterable[tuple[Blob, Iterator[bytes]]],
        holder: int,
    ) -> None:
        snapshot, file_set = self._set(key)
        layout = Layout.of(snapshot)
        files = {
            file_set.repo_path(path): blob
            for path, blob in file_set.files.items()
            if blob in wanted
        }
        with (
            cache_write_errors(f"write to the cache at {layout.root}"),
            writing(layout, FileVerifier(layout, self._cache.progress), files) as writer,
        ):
            sink = CacheSink(files, writer, Progress())
            for blob, content in contents:
                if blob in wanted:
                    remedy = "run `kernel-lock verify --repair` on that rank's node"
                    sink.receive(blob, content, f"rank {holder}", remedy)


def _broadcast_frames(
    content: Iterable[bytes], size: int, sender: int, broadcast: Broadcast
) -> Iterator[bytes]:
    """Yield the sender's `content` on every rank, a frame at a time."""
    sizes = [
        min(limits.BROADCAST_BYTES, size - start)
        for start in range(0, size, limits.BROADCAST_BYTES)
    ]
    for frame_size, pieces in zip(sizes, split_stream(content, sizes), strict=True):
        frame = bytearray().join(pieces).ljust(frame_size, b"\0")
        broadcast(frame, sender)
        yield bytes(frame)
