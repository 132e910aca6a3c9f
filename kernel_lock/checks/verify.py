"""Hashing the cache again, whatever its receipts say."""

from collections.abc import Iterator

from kernel_lock.cache.cache import Cache
from kernel_lock.cache.damage import FileVerifier
from kernel_lock.errors import KernelLockError
from kernel_lock.findings import Finding, finding_of
from kernel_lock.lock.model import Build, Lock, Pin
from kernel_lock.text import count, some


def verify_cache(cache: Cache, lock: Lock, *, repair: bool) -> Iterator[Finding]:
    verifier = FileVerifier()
    for pin in lock.pins.values():
        present = [build for build in pin.builds.values() if cache.state(pin, build) != "absent"]
        for build in present:
            yield from _verify_build(cache, pin, build, verifier, repair)
        if not present:
            yield Finding(code="not-cached", severity="note", message=f"{pin.spec} is not cached")


def _verify_build(
    cache: Cache, pin: Pin, build: Build, verifier: FileVerifier, repair: bool
) -> Iterator[Finding]:
    subject = f"{pin.spec} ({build.name})"
    damage = cache.damage(pin, build, verifier)
    if not damage:
        files = count(len(build.files), "file")
        yield Finding(code="intact", severity="ok", message=f"{subject}: {files} intact")
        return
    if repair:
        try:
            cache.ensure(pin, [build], rehash=True)
        except KernelLockError as error:
            yield finding_of(error, "not-repaired")
        else:
            yield Finding(
                code="repaired", severity="ok", message=f"{subject}: repaired {some(damage)}"
            )
            return
    for path, kind in damage:
        yield Finding(
            code="damaged",
            message=f"{subject}: {path} is {kind}",
            remedy=None if repair else "run `kernel-lock verify --repair`",
        )
