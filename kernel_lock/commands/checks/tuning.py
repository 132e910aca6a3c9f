"""Whether a job here would use the lock's tuning. It runs either way."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache

from kernel_lock.errors import Finding
from kernel_lock.lock.pins import Build, KernelPin
from kernel_lock.lock.selection import Selection
from kernel_lock.lock.tuning import Setup, summary
from kernel_lock.needs.interpreter import ScriptError, run_script
from kernel_lock.needs.nvcc import nvcc_compiler
from kernel_lock.store.binaries import Binaries, binaries_of
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.cache.layout import Layout
from kernel_lock.store.snapshots import build_files, kernel_snapshot
from kernel_lock.text import short_list

_TUNE_HERE = "run `kernel-lock tune -- COMMAND` on a machine like this one"

Installations = Callable[[], Collection[str]]
"""A function that returns the names of the job's Triton in a list of binaries, if known."""


def examine_tuning(
    selection: Selection, *, triton: str | None, gpu: str | None, python: str | None = None
) -> list[Finding]:
    """Compare the tuning with the Triton of `python` and, if torch names it, with this GPU."""

    @cache
    def installations() -> Collection[str]:
        with suppress(ScriptError):
            return {*run_script("triton_installations", [], purpose="ask Triton", python=python)}
        return ()

    findings: list[Finding] = []
    for spec, pin in selection.lock.kernels.items():
        for build in selection.builds_of(spec) if pin.tuning else ():
            for kind in sorted({_kind(setup) for setup in pin.tuning}):
                here = nvcc_compiler() if kind == "nvcc" else triton and f"triton {triton}"
                findings += _examine(pin, build, kind, here, gpu, installations)
    return findings


def _kind(setup: Setup) -> str:
    return "nvcc" if setup.is_of_nvcc else "triton"


def _examine(
    pin: KernelPin,
    build: Build,
    kind: str,
    compiler: str | None,
    gpu: str | None,
    installations: Installations,
) -> Iterator[Finding]:
    offered = sorted(setup for setup in pin.tuning if _kind(setup) == kind)
    fitting = {s: pin.tuning[s] for s in offered if s.compiler == compiler and gpu in (None, s.gpu)}
    if not fitting:
        here = " with ".join(filter(None, [gpu, compiler or f"no {kind}"]))
        message = f"{pin.spec} is tuned for {short_list(offered)}, and this machine has {here}"
        yield Finding(code="untuned", severity="note", message=message, remedy=_TUNE_HERE)
        return
    saved = [*binaries_of([pin])]
    by_setup = ([each for each in saved if each.setup == setup] for setup in fitting)
    misses = [
        miss for each in by_setup if each and (miss := _why_not_used(each, build, installations))
    ]
    if not misses:
        message = f"{pin.spec} has {summary(fitting)} with {compiler}"
        yield Finding(code="tuned", severity="ok", message=message)
    yield from misses


def _why_not_used(
    saved: Sequence[Binaries], build: Build, installations: Installations
) -> Finding | None:
    """Return why a job would compile in spite of one setup's binaries, if it would."""
    binaries = saved[0]
    if absent := [each for each in saved if not each.is_cached(Cache())]:
        subject = str(binaries) if len(absent) == len(saved) else f"some of {binaries}"
        return Finding(
            code="binaries-not-cached",
            severity="note",
            message=f"{subject} are missing from the cache or damaged, so a job compiles them",
            remedy="run `kernel-lock sync --from BUNDLE`",
        )
    lists = [listed for each in saved if (listed := each.read_list())]
    folder = Layout.of(kernel_snapshot(binaries.pin)).folder(build_files(build))
    header_folders = sorted({each for listed in lists for each in listed.header_folders})
    if header_folders and str(folder) not in header_folders:
        return Finding(
            code="binaries-at-another-path",
            severity="note",
            message=f"{binaries} were compiled for the build at {short_list(header_folders)}, "
            f"and it is at {folder}, so a job compiles them",
            remedy=f"put the cache at the same path, or {_TUNE_HERE}",
        )
    if not all(listed.tritons for listed in lists):
        return None
    tritons = {each for listed in lists for each in listed.tritons}
    return _other_triton(binaries, tritons, installations())


def _other_triton(
    binaries: Binaries, tritons: Collection[str], here: Collection[str]
) -> Finding | None:
    if not here or not {*here}.isdisjoint(tritons):
        return None
    parts = (each.partition(" at ") for each in sorted(tritons))
    if folders := [folder for wheel, _, folder in parts if wheel in here]:
        return Finding(
            code="binaries-at-another-path",
            severity="note",
            message=f"{binaries} were compiled by the Triton at {short_list(folders)}, "
            "and on ROCm it "
            "ties them to its path, so a job compiles them",
            remedy=f"install Triton at the same path, or {_TUNE_HERE}",
        )
    return Finding(
        code="binaries-of-another-wheel",
        severity="note",
        message=f"{binaries} were compiled by another wheel of that Triton, as for another "
        "version of Python, so a job compiles them",
        remedy=f"install the same wheel, or {_TUNE_HERE}",
    )
