"""`export`: a lock as an SBOM, or as the JSON lock of the `kernels` package."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from kernel_lock import limits
from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.lock import releases
from kernel_lock.lock.kernels_json import (
    parse_upstream_lock,
    read_upstream_lock,
    second_generation_entry,
    third_generation_entry,
)
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.releases import Release, dotted
from kernel_lock.lock.spec import Kind
from kernel_lock.text import short_list
from kernel_lock.util.fs import read_text, replacing


def export_lock(lock: Lock, release: Release) -> str:
    """Return the kernels' pins as a JSON lock, in the format that `release` of `kernels` reads."""
    is_third = release in releases.THIRD_GENERATION_LOCK
    entry = third_generation_entry if is_third else second_generation_entry
    # Upstream takes a repository's first entry, which should be one that somebody declared.
    pins = sorted(lock.kernels.values(), key=lambda pin: bool(pin.required_by))
    return json.dumps([entry(pin) for pin in pins], indent=2) + "\n"


def export_sbom(lock: Lock, name: str) -> str:
    try:
        from kernel_lock.commands.cyclonedx import render_sbom
    except ImportError:
        raise KernelLockError(
            "`--format cyclonedx` needs the `cyclonedx-python-lib` package, 11 or later",
            "install kernel-lock with its `cyclonedx` extra",
        ) from None
    return render_sbom(lock, name)


def write_sbom(path: Path, text: str) -> None:
    """Write an SBOM, but refuse to overwrite a file that is not one."""
    old = read_text(path, limits.LOCK_BYTES) if path.exists() else ""
    if old and not re.search(r'"bomFormat"\s*:\s*"CycloneDX"', old):
        raise KernelLockError(
            f"{path} is not a CycloneDX SBOM, so it stays as it is", "export to another file"
        )
    _write(path, text)


def write_export(path: Path, text: str) -> None:
    """Write a JSON lock, but refuse to overwrite a file that is not one."""
    if path.exists() and (old := read_text(path, limits.LOCK_BYTES)):
        try:
            parse_upstream_lock(old, path)
        except KernelLockError:
            raise KernelLockError(
                f"{path} is not a JSON lock of the `kernels` package, so it stays as it is",
                "export to another file",
            ) from None
    _write(path, text)


def _write(path: Path, text: str) -> None:
    with file_errors(f"write {path}"), replacing(path) as file:
        file.write(text.encode())


def dropped_hashes(upstream_locks: Iterable[Path]) -> list[str]:
    """Return a warning for each `lock.hash` in these JSON locks, since an export writes none."""
    repos: set[str] = set()
    for path in upstream_locks:
        with suppress(KernelLockError):  # Then it is no lock, and `write_export` leaves it alone.
            repos.update(pin.repo for pin in read_upstream_lock(path) if pin.has_hash)
    return [f"the `lock.hash` of {repo} is left out" for repo in sorted(repos)]


def export_warnings(lock: Lock, release: Release) -> Iterator[str]:
    readable = "kernel" if release in releases.READS_KERNEL_REPOS else "model"
    for spec, pin in lock.kernels.items():
        if pin.repo_type != readable:
            yield (
                f"kernels {dotted(release)} can't reach {spec}: it reads only {readable}-type "
                f"repositories, and this pin is in a {pin.repo_type}-type one"
            )
        if pin.other_repo:
            yield f"{spec} is exported as {pin.other_repo}, so code must ask for that name"
    for repo, times in Counter(pin.repo for pin in lock.kernels.values()).items():
        if times > 1:
            yield f"{repo} is locked {times} times, and `kernels` loads the first of them by name"
    for spec in sorted(lock.declined):
        yield f"{spec} is declined, which the exported lock can't say"
    for kind in sorted(lock.kinds - {Kind.KERNEL}):
        specs = short_list(spec for spec in lock.pins if spec.kind is kind)
        yield f"the exported lock has no place for {kind}s, so it leaves out {specs}"
    if tuned := [spec for spec, pin in lock.kernels.items() if pin.tuning]:
        yield f"the exported lock has no place for the tuning of {short_list(tuned)}"
