"""`verify`: hashing the cached files again, even those that were verified before."""

import os
from collections.abc import Iterable, Iterator, Sequence

from kernel_lock.commands.checks.network import network_findings
from kernel_lock.errors import Finding, KernelLockError, finding_of
from kernel_lock.lock.file_sets import FileSet, Role, Snapshot
from kernel_lock.lock.pins import Lock
from kernel_lock.store.binaries import binaries_of
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.cache.layout import Layout
from kernel_lock.store.cache.pinned_folder import linked_files, prepare_folder, strays
from kernel_lock.store.cache.scan import Damage
from kernel_lock.store.cache.verifier import FileVerifier
from kernel_lock.store.sources import fetch_hint
from kernel_lock.store.sync import cache_for_binaries, snapshots_of
from kernel_lock.text import count, short_list

_FROM_A_BUNDLE = "run `kernel-lock verify --repair --from BUNDLE`, or `kernel-lock tune` again"


def verify_cache(cache: Cache, locks: Sequence[Lock], *, repair: bool) -> Iterator[Finding]:
    remedy = fetch_hint("kernel-lock verify --repair")
    yield from _verify(cache, snapshots_of(locks), remedy, repair=repair)
    yield from (finding for lock in locks for finding in network_findings(lock))
    bundles = cache_for_binaries(cache)
    can_repair = repair and bundles.source is not None
    for binaries in binaries_of(pin for lock in locks for pin in lock.kernels.values()):
        # The list comes first, since only an intact one names the files.
        for part in (slice(1), slice(1, None)):
            snapshots = [each.snapshot for each in binaries.known_sets()[part]]
            yield from _verify(bundles, snapshots, _FROM_A_BUNDLE, repair=can_repair)


def _verify(
    cache: Cache, snapshots: Iterable[Snapshot], remedy: str, *, repair: bool
) -> Iterator[Finding]:
    """Report damage with this remedy, unless it is to be repaired and that succeeds."""
    for snapshot in snapshots:
        verifier = FileVerifier(Layout.of(snapshot), cache.progress, rehash=True)
        fetched = [_fetched_part(cache, snapshot, files) for files in snapshot.sets.values()]
        for files in fetched:
            if files.files:
                yield from _verify_set(cache, snapshot, files, verifier, remedy, repair)
                if rest := sorted(snapshot.sets[files.name].files.keys() - files.files.keys()):
                    yield _not_cached(f"{snapshot.name} is cached without {short_list(rest)}")
        is_empty = not any(files.files for files in snapshot.sets.values())
        if not (is_empty or any(files.files for files in fetched)):
            yield _not_cached(f"{snapshot.name} is not cached")


def _fetched_part(cache: Cache, snapshot: Snapshot, files: FileSet) -> FileSet:
    """Return the set without the files that were never fetched, whose absence is no damage."""
    if files.role is not Role.FILES:
        return files.only(()) if cache.state(snapshot, files) == "absent" else files
    layout = Layout.of(snapshot)
    there = {path for path in files.files if os.path.lexists(layout.folder(files) / path)}
    return files.only(there and there | (linked_files(layout, files) & files.files.keys()))


def _verify_set(
    cache: Cache,
    snapshot: Snapshot,
    files: FileSet,
    verifier: FileVerifier,
    remedy: str,
    repair: bool,
) -> Iterator[Finding]:
    subject, layout = snapshot.describe(files), Layout.of(snapshot)
    whole = snapshot.sets[files.name]
    damage = cache.damage(snapshot, files, verifier)
    if files.role is Role.FILES:
        damage += [Damage(path, "stray") for path in strays(layout, whole)]
    if not damage:
        amount = count(len(files.files), "file")
        yield Finding(code="intact", severity="ok", message=f"{subject}: {amount} intact")
        return
    if repair:
        try:
            cache.ensure(snapshot, [files], verifier)
            if files.role is Role.FILES:
                prepare_folder(layout, whole, files.files)
        except KernelLockError as error:
            yield finding_of(error, "not-repaired")
        else:
            yield Finding(
                code="repaired", severity="ok", message=f"{subject}: repaired {short_list(damage)}"
            )
            return
    for path, kind in damage:
        yield Finding(
            code="damaged",
            message=f"{subject}: {path} is {kind}",
            remedy=remedy,
        )


def _not_cached(message: str) -> Finding:
    return Finding(code="not-cached", severity="note", message=message)
