"""Is this environment ready to run a job from the lock?"""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from kernel_lock.checks.askers import check_askers
from kernel_lock.checks.builds import examine_builds
from kernel_lock.checks.check import check_declarations
from kernel_lock.checks.variables import examine_variables
from kernel_lock.environment.interpreter import has_hook
from kernel_lock.environment.machine import Machine, probe
from kernel_lock.errors import KernelLockError
from kernel_lock.findings import Finding, finding_of
from kernel_lock.lock.reader import read_lock
from kernel_lock.needs.libraries import Libraries
from kernel_lock.project.discovery import Project, find_lock, find_project
from kernel_lock.runtime.activation import hook
from kernel_lock.targets import releases
from kernel_lock.targets.variant import dotted


def examine(
    location: str | None, *, python: str | None = None, load: bool = False
) -> list[Finding]:
    machine = probe(python)
    findings = [*_packages(machine), *examine_variables()]
    try:
        project = find_project(location)
        lock, declarations = read_lock(project.lock_path), project.pyproject.declarations
    except KernelLockError as error:
        return [*findings, *_hook(machine, python, None), finding_of(error, "no-lock")]
    findings += _hook(machine, python, project)
    if declarations:
        findings += check_declarations(declarations, lock)
    findings += examine_builds(lock, project.lock_path, machine, load=load)
    if load:  # Importing the libraries takes seconds, so it goes with the slow check.
        try:
            findings += check_askers(declarations, lock, Libraries(project.folder, python))[1]
        except KernelLockError as error:
            findings.append(finding_of(error, "library-broken"))
    return findings


def _packages(machine: Machine) -> Iterator[Finding]:
    oldest = dotted(releases.OLDEST)
    accepted = machine.kernels_accepted
    wanted = ",".join(sorted(map(str, accepted), reverse=True)) if accepted else f">={oldest}"
    remedy = f"run `{machine.pip_install(f'kernels{wanted}')}`"
    if machine.kernels is None:
        yield Finding(code="kernels-missing", message="`kernels` is not installed", remedy=remedy)
    elif accepted and not accepted.contains(machine.kernels, prereleases=True):
        yield Finding(
            code="kernels-version",
            message=f"transformers {machine.transformers} needs kernels{wanted}, "
            f"and ignores the installed {machine.kernels}",
            remedy=remedy,
        )
    elif releases.release_of(machine.kernels) < releases.OLDEST:
        message = f"kernels {machine.kernels} is older than {oldest}, which kernel-lock needs"
        yield Finding(code="kernels-version", message=message, remedy=remedy)
    else:
        beside = f", as transformers {machine.transformers} needs" if accepted else ""
        yield Finding(code="kernels", severity="ok", message=f"kernels {machine.kernels}{beside}")


def _hook(machine: Machine, python: str | None, project: Project | None) -> Iterator[Finding]:
    location = os.environ.get("KERNEL_LOCK")
    if not has_hook([machine.python]):
        # After `activate()`, this process is locked all the same. Its children are not.
        is_active = python is None and hook.location is not None
        yield Finding(
            code="hook-missing",
            severity="note" if is_active else "problem",
            message=f"{machine.python} lacks the start-up hook, so it ignores KERNEL_LOCK",
            remedy="install kernel-lock in that Python's own environment, "
            "not with `--target`, pipx or uvx",
        )
    elif project and not location:
        yield Finding(
            code="hook-off",
            severity="note",
            message="the hook is installed, and switched off in this shell",
            remedy="start the job with `kernel-lock run --`, or "
            f"`export KERNEL_LOCK={shlex.quote(str(project.lock_path))}`",
        )
    elif project and location and not _leads_to(location, project.lock_path):
        yield Finding(
            code="other-lock",
            message=f"KERNEL_LOCK is {location}, so a job would not use {project.lock_path}",
            remedy=f"run `export KERNEL_LOCK={shlex.quote(str(project.lock_path))}`",
        )
    elif project:
        yield Finding(
            code="hook", severity="ok", message=f"the hook is on, for {project.lock_path}"
        )


def _leads_to(location: str, lock_path: Path) -> bool:
    try:
        return find_lock(location).samefile(lock_path)
    except (KernelLockError, OSError):
        return False
