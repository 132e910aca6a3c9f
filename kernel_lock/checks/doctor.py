"""Is this environment ready to run a job from the lock?"""

from contextlib import suppress
from dataclasses import replace

from kernel_lock.checks.activation import examine_activation
from kernel_lock.checks.askers import check_askers
from kernel_lock.checks.builds import examine_builds
from kernel_lock.checks.check import check_declarations, check_upstream_lock
from kernel_lock.checks.variables import examine_variables
from kernel_lock.environment.machine import Machine, probe
from kernel_lock.errors import KernelLockError
from kernel_lock.findings import Finding, finding_of
from kernel_lock.launch.enable import why_not_the_jobs_environment
from kernel_lock.lock.asker import PROJECT
from kernel_lock.lock.model import Lock
from kernel_lock.lock.reader import read_lock
from kernel_lock.needs.libraries import Libraries
from kernel_lock.needs.transformers import Transformers
from kernel_lock.project.discovery import find_project
from kernel_lock.targets import releases
from kernel_lock.targets.releases import dotted


def examine(
    location: str | None,
    *,
    python: str | None = None,
    load: bool = False,
    require_lock: bool = False,
) -> list[Finding]:
    machine = probe(python)
    try:
        project = find_project(location)
        lock = read_lock(project.lock_path)
    except KernelLockError as error:
        return [
            _kernels_package(machine, Lock()),
            *examine_variables(),
            *examine_activation(python, None, required=require_lock),
            finding_of(error, "no-lock"),
        ]
    findings = [package := _kernels_package(machine, lock), *examine_variables()]
    findings += examine_activation(python, project.lock_path, required=require_lock)
    if python is None and (doubt := why_not_the_jobs_environment(project.folder)):
        finding = finding_of(doubt, "other-environment")
        findings.append(finding if require_lock else replace(finding, severity="note"))
    declarations = None
    try:
        declarations = project.pyproject.declarations
        findings += check_declarations(project, lock)
    except KernelLockError as error:  # An image can lack the file that `extends` names.
        findings.append(replace(finding_of(error, "not-checked"), severity="note"))
    findings += check_upstream_lock(project, lock)
    if load:  # Asking the libraries takes seconds, so it goes with the slow check.
        lock, of_askers = check_askers(declarations, lock, Libraries(project.folder, python))
        findings += of_askers
    if any(each.kind != "caller" for each in lock.askers) and not (load and declarations):
        findings.append(
            Finding(
                code="not-checked",
                severity="note",
                message="models and packages were not held to the installed libraries",
                remedy="run `kernel-lock check` in the project",
            )
        )
    can_load = package.severity != "problem"
    return findings + examine_builds(lock, project.lock_path, machine, can_load=can_load, load=load)


def _kernels_package(machine: Machine, lock: Lock) -> Finding:
    oldest = dotted(releases.OLDEST)
    accepted = machine.kernels_accepted
    wanted = ",".join(sorted(map(str, accepted), reverse=True)) if accepted else f">={oldest}"
    remedy = f"run `{machine.install_command(f'kernels{wanted}')}`"
    if machine.kernels is None:
        return Finding(code="kernels-missing", message="`kernels` is not installed", remedy=remedy)
    if releases.release_of(machine.kernels) < releases.OLDEST:
        message = f"kernels {machine.kernels} is older than {oldest}, which kernel-lock needs"
        return Finding(code="kernels-version", message=message, remedy=remedy)
    if accepted and not accepted.contains(machine.kernels, prereleases=True):
        is_used = _transformers_uses_kernels(machine)
        return Finding(
            code="kernels-version",
            severity="note" if is_used or _is_all_the_projects_own(lock) else "problem",
            message=f"transformers {machine.transformers} needs kernels{wanted}, "
            f"{'but still uses' if is_used else 'and ignores'} the installed {machine.kernels}",
            remedy=remedy,
        )
    beside = f", as transformers {machine.transformers} needs" if accepted else ""
    return Finding(code="kernels", severity="ok", message=f"kernels {machine.kernels}{beside}")


def _is_all_the_projects_own(lock: Lock) -> bool:
    roots = [spec for spec, pin in lock.pins.items() if not pin.required_by]
    return {tuple(each.name for each in lock.askers_of(spec)) for spec in roots} == {(PROJECT,)}


def _transformers_uses_kernels(machine: Machine) -> bool:
    """Older releases state a range, and take whatever they can import."""
    with suppress(KernelLockError):
        return Transformers(machine.python).has_layers
    return False
