"""Filling the cache ahead of a job, and checking it afterwards."""

from collections import defaultdict
from collections.abc import Iterator

from kernel_lock.errors import KernelLockError, UnavailableError
from kernel_lock.findings import Finding, finding_of
from kernel_lock.lock.model import Build, Lock, Pin
from kernel_lock.lock.selection import Selection
from kernel_lock.parallel import parallel_each
from kernel_lock.store.cache import Cache
from kernel_lock.store.survey import Inspector
from kernel_lock.text import count, some

_REPOS_AT_ONCE = 4


def sync_selection(cache: Cache, selection: Selection) -> None:
    by_repo: defaultdict[str, list[tuple[Pin, list[Build]]]] = defaultdict(list)
    for pin, builds in selection:
        by_repo[pin.repo].append((pin, builds))

    def sync_repo(kernels: list[tuple[Pin, list[Build]]]) -> None:
        for pin, builds in kernels:
            cache.ensure(pin, builds)

    parallel_each(sync_repo, by_repo.values(), workers=_REPOS_AT_ONCE)


def refuse_gaps(selection: Selection) -> None:
    if selection.gaps:
        raise MissingBuildError(
            some(selection.gaps, limit=10),
            "use a torch that has a build, or decline the kernel in `[tool.kernel-lock.overrides]`",
        )


class MissingBuildError(KernelLockError):
    """A strict sync met a kernel with no build for the machine."""


def verify_cache(cache: Cache, lock: Lock, *, repair: bool) -> Iterator[Finding]:
    """Hash every build that is in the cache, whatever the receipts say."""
    inspector = Inspector()
    for pin in lock.pins.values():
        for build in pin.builds.values():
            if cache.state(pin, build) != "absent":
                yield from _verify_build(cache, pin, build, inspector, repair)


def _verify_build(
    cache: Cache, pin: Pin, build: Build, inspector: Inspector, repair: bool
) -> Iterator[Finding]:
    subject = f"{pin.spec} ({build.name})"
    damage = cache.damage(pin, build, inspector)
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
            yield Finding(code="repaired", severity="ok", message=f"{subject}: mended {some(damage)}")
            return
    for path, kind in damage:
        yield Finding(
            code="damaged",
            message=f"{subject}: {path} is {kind}",
            remedy=None if repair else "run `kernel-lock verify --repair`",
        )
