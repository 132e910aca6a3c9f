"""Whether the cache holds what an offline job needs."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from kernel_lock.commands.counts import and_list, count_kinds
from kernel_lock.errors import Finding, KernelLockError, finding_of
from kernel_lock.lock.file_sets import FileSet, Snapshot
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.spec import Spec
from kernel_lock.store.bundles.location import shown
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.cache.layout import Layout
from kernel_lock.store.cache.pinned_folder import strays
from kernel_lock.store.snapshots import CARRIED_FILES, files_snapshot
from kernel_lock.store.sources import fetch_hint, local_bundles, named_sources, why_not_bundled
from kernel_lock.text import byte_size, short_list
from kernel_lock.util.fs import SET_ASIDE


def cache_finding(
    snapshot: Snapshot, files: FileSet, sync: str = "kernel-lock sync"
) -> Finding | None:
    """Report a set of files that is missing or damaged, or return `None` if it is intact.

    The finding is only a note if an offline job would copy the files from a local bundle. `sync` is
    the command that the hint suggests for missing files.
    """
    cache, subject, root = Cache(), snapshot.describe(files), snapshot.cache_root
    state = cache.state(snapshot, files)
    if state in ("absent", "partly"):
        code, command = "not-cached", sync
        how_much = "not" if state == "absent" else "only partly"
        fault = f"{subject} is {how_much} in the cache at {root}"
    elif damage := cache.damage(snapshot, files):
        code, command = "damaged", "kernel-lock verify --repair"
        fault = f"{subject} is damaged in the cache: {short_list(damage)}"
    else:
        return None

    hint, bundles = fetch_hint(command), local_bundles()
    remote = [shown(each) for each in named_sources() if each not in bundles]
    if bundles and not _is_writable(root):
        hint = f"as a user who can write to {root}, {hint}"
    elif bundles:
        error = why_not_bundled(snapshot, files, bundles)
        if error is None:
            message = f"{fault}; the job will copy it from {short_list(bundles)}"
            return Finding(code=code, severity="note", message=message, remedy=hint)
        fault, hint = f"{fault}, and {error.cause}", hint if remote else error.remedy
    if remote:
        fault += f"; doctor works offline, so it did not look in {short_list(remote)}"
    return Finding(code=code, message=fault, remedy=hint)


def examine_files(lock: Lock, failures: Mapping[Spec, str] | None) -> Iterator[Finding]:
    """Check each model, data set and metric. `failures` has those that a trial could not read."""
    ready = []
    for spec, pin in lock.file_pins.items():
        if finding := _why_not_cached(files_snapshot(lock.with_twins(pin))):
            yield finding
        elif failures and spec in failures:
            yield Finding(
                code="load-failed",
                message=f"cannot read {spec.title}: {failures[spec]}",
                remedy="upgrade kernel-lock in the job's environment, and make its cache writable",
            )
        else:
            ready.append(pin)
    if ready:
        size = byte_size(sum(pin.size for pin in ready))
        kinds = and_list(count_kinds(pin.spec.kind for pin in ready))
        message = f"{kinds} cached and intact ({size})"
        yield Finding(code="ready", severity="ok", message=message)


def stray_findings(lock: Lock) -> Iterator[Finding]:
    """Report the unlocked files in the folders that jobs get.

    Call this before any of them is read, because a read moves such files out of the folder.
    """
    for pin in lock.file_commits:
        snapshot = files_snapshot(pin)
        layout = Layout.of(snapshot)
        if unlocked := strays(layout, snapshot.sets[CARRIED_FILES]):
            yield Finding(
                code="stray-file",
                severity="note",
                message=f"{snapshot.name} had unlocked files in its folder: "
                f"{short_list(unlocked)}. "
                "A job, and doctor's own trial, moves them to "
                f"{layout.own / SET_ASIDE}/*",
                remedy=f"have the job write its own files outside the {pin.spec.kind}'s folder",
            )


def _is_writable(root: Path) -> bool:
    return os.access(next(filter(os.path.exists, [root, *root.parents])), os.W_OK)


def _why_not_cached(snapshot: Snapshot) -> Finding | None:
    """Return the finding for cached files that an offline job would reject, or `None`.

    Like a job, this restores lost links and records the verification.
    """
    files = snapshot.sets[CARRIED_FILES]
    try:
        Cache().ensure(snapshot, [files])
    except KernelLockError as error:
        return cache_finding(snapshot, files) or finding_of(error, "load-failed")
    return None
