"""Would each locked kernel load on this machine?"""

from collections.abc import Iterator
from pathlib import Path

from kernel_lock.cache.cache import Cache
from kernel_lock.checks.askers import assumptions
from kernel_lock.checks.check import missing_build_finding
from kernel_lock.environment.interpreter import ScriptError, run_script
from kernel_lock.environment.machine import Machine
from kernel_lock.findings import Finding, finding_of
from kernel_lock.lock.model import Build, Lock, Pin
from kernel_lock.targets.loadable import is_below_minver, why_unloadable
from kernel_lock.targets.selection import select_here
from kernel_lock.targets.target import NoTorchError
from kernel_lock.text import count, some


def examine_builds(lock: Lock, lock_path: Path, machine: Machine, *, load: bool) -> list[Finding]:
    try:
        selection = select_here(lock, machine.target)
    except NoTorchError as error:
        remedy = "install torch, or name the job's interpreter with `--python`"
        return [Finding(code="torch-missing", message=error.cause, remedy=remedy)]
    findings = [missing_build_finding(each) for each in selection.missing]
    findings += assumptions(lock, [machine.target])
    ready = []
    for pin, builds in selection:
        if pin.spec not in selection.needed:
            continue
        found = [
            finding
            for build in builds
            for finding in (*_in_the_cache(pin, build), *_requirements(pin, build, machine))
        ]
        if not found and not any(each.spec == pin.spec for each in selection.missing):
            ready.append(pin)
        findings += [*found, *_remarks(pin)]
    # A kernel can't be imported before what it depends on is in order.
    if load and machine.kernels and len(ready) == len(selection.needed):
        failures = {
            pin.spec: failure for pin in ready if (failure := _load(pin, lock_path, machine))
        }
        ready = [pin for pin in ready if pin.spec not in failures]
        return [
            *findings,
            *failures.values(),
            *_summary(ready, machine, "cached, intact and imported"),
        ]
    return [*findings, *_summary(ready, machine, "cached and intact")]


def _summary(ready: list[Pin], machine: Machine, state: str) -> Iterator[Finding]:
    if ready:
        message = f"{count(len(ready), 'kernel')} {state} for {machine.target.name}"
        yield Finding(code="ready", severity="ok", message=message)


def _in_the_cache(pin: Pin, build: Build) -> Iterator[Finding]:
    cache, subject = Cache(), f"{pin.spec} ({build.name})"
    if cache.state(pin, build) == "absent":
        yield Finding(
            code="not-cached",
            message=f"{subject} is not in the cache at {cache.layout(pin).root}",
            remedy="run `kernel-lock sync`",
        )
    elif damage := cache.damage(pin, build):
        yield Finding(
            code="damaged",
            message=f"{subject} is damaged in the cache: {some(damage)}",
            remedy="run `kernel-lock verify --repair`",
        )


def _requirements(pin: Pin, build: Build, machine: Machine) -> Iterator[Finding]:
    if machine.kernels is None:
        return
    if is_below_minver(build, machine.kernels):
        yield Finding(
            code="kernels-minver",
            message=f"{pin.spec} needs kernels {build.kernels_minver}, not {machine.kernels}",
            remedy=f"run `{machine.pip_install(f'kernels>={build.kernels_minver}')}`",
        )
    elif error := why_unloadable(pin, build, machine.kernels):
        yield finding_of(error, "unloadable")
    for name in build.python_depends:
        missing = machine.missing_packages.get(name)
        if missing:
            yield Finding(
                code="python-depends",
                message=f"{pin.spec} needs the Python package {some(missing)}",
                remedy=f"run `{machine.pip_install(*missing)}`",
            )
        elif missing is None and machine.missing_packages:
            yield Finding(
                code="python-depends",
                message=f"{pin.spec} needs `{name}`, which kernels {machine.kernels} doesn't allow",
                remedy="upgrade `kernels`, or hold an older commit of the kernel",
            )


def _remarks(pin: Pin) -> Iterator[Finding]:
    if not (pin.trusted_publisher or pin.is_fork):
        yield Finding(
            code="untrusted",
            severity="note",
            message=f"{pin.spec} loads only with `trust_remote_code`: its publisher is not trusted",
        )
    if pin.repo_type == "model":
        yield Finding(
            code="legacy-pin",
            severity="note",
            message=f"{pin.spec} is pinned in a model-type repository, which the Hub is removing",
            remedy="move to a version in its kernel-type repository, or keep a bundle",
        )


def _load(pin: Pin, lock_path: Path, machine: Machine) -> Finding | None:
    try:
        run_script(
            "load",
            [pin.spec.repo, pin.commit],
            purpose=f"import {pin.spec}",
            python=machine.python,
            environment={"KERNEL_LOCK": str(lock_path), "KERNEL_LOCK_FROM": ""},
        )
    except ScriptError as error:
        return Finding(
            code="load-failed",
            message=error.cause,
            remedy="check that torch is the build that this kernel was compiled for; if it is, "
            f"pin another commit with `kernel-lock update {pin.spec.repo} --precise COMMIT`",
        )
    return None
