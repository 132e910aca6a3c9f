"""What a locked job still takes from the network: streamed data, and code that a metric imports."""

import os
from collections.abc import Iterable, Iterator

from kernel_lock.errors import Finding, KernelLockError
from kernel_lock.hook.checked_folders import cached_files
from kernel_lock.hook.fetching import DownloadOptions
from kernel_lock.lock.pins import DatasetPin, Lock
from kernel_lock.project.data_coverage import streamed_files
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.snapshots import files_snapshot, other_files
from kernel_lock.store.sync import names_the_hub
from kernel_lock.text import byte_size, count, short_list

_CARRY_IT = (
    "delete `streaming` from its entry in pyproject.toml, run `kernel-lock lock`, "
    "and then `sync` or `bundle` again"
)


def network_findings(lock: Lock, no_hub: str | None = None) -> Iterator[Finding]:
    """Name what needs the network. `no_hub` says why a job can't reach the Hub, if it can't."""
    for pin, paths in _streams(lock):
        yield _streamed(pin, paths, no_hub)
    yield from _external_code(lock)


def network_findings_here(lock: Lock) -> Iterator[Finding]:
    """Name what needs the network, for a job with this environment and this cache."""
    for pin, paths in _streams(lock):
        # A job reads a file from the cache if it is there, as after a load without streaming.
        cached = cached_files(pin, paths, DownloadOptions())
        if rest := sorted({*paths} - {*cached}):
            yield _streamed(pin, rest, _why_no_hub())
        elif _why_no_hub():
            yield from _unless_intact(pin, cached)
    yield from _external_code(lock)


def sync_warnings(locks: Iterable[Lock], *, strict: bool) -> list[str]:
    """Return what a sync has left to the network. With `strict`, raise if a job here would fail."""
    findings = dict.fromkeys(each for lock in locks for each in network_findings_here(lock))
    for finding in findings if strict else ():
        if finding.severity == "problem":
            raise KernelLockError(finding.message, finding.remedy or _CARRY_IT)
    return [finding.message for finding in findings]


def _streams(lock: Lock) -> Iterator[tuple[DatasetPin, list[str]]]:
    for pin in lock.file_commits:
        if isinstance(pin, DatasetPin) and pin.streamed and (paths := streamed_files(pin)):
            yield pin, paths


def _streamed(pin: DatasetPin, paths: list[str], no_hub: str | None) -> Finding:
    size = byte_size(sum(pin.other_files[path].size for path in paths))
    fact = f"{pin.spec.title} is streamed from the Hub ({count(len(paths), 'file')}, {size})"
    if no_hub:
        remedy = f"let the job reach the Hub; or {_CARRY_IT}"
        return Finding(code="streamed", message=f"{fact}, and {no_hub}", remedy=remedy)
    return Finding(
        code="streamed",
        severity="note",
        message=f"{fact}, so a job needs the Hub, and what it streams is not hashed",
        remedy=f"to carry it, {_CARRY_IT}",
    )


def _unless_intact(pin: DatasetPin, paths: list[str]) -> Iterator[Finding]:
    try:
        Cache().ensure(files_snapshot(pin), [other_files(pin, paths)])
    except KernelLockError as error:
        yield Finding(code="damaged", message=error.cause, remedy=_CARRY_IT)


def _why_no_hub() -> str | None:
    if DownloadOptions().is_offline:
        return "HF_HUB_OFFLINE is set"
    if not names_the_hub(os.environ.get("KERNEL_LOCK_FROM", "").strip()):
        return "KERNEL_LOCK_FROM doesn't name `hub`"
    return None


def _external_code(lock: Lock) -> Iterator[Finding]:
    for pin in lock.metrics.values():
        if pin.external_imports:
            yield Finding(
                code="external-code",
                severity="note",
                message=f"{pin.spec.title} also runs code from {short_list(pin.external_imports)}, "
                "which the lock does not cover, and which a job with no network can't fetch",
                remedy="copy the metric and that code into the project, and load it by its path",
            )
