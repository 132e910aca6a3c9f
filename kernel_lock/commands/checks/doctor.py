"""`doctor`: whether this environment is ready to run a job from the lock, offline."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from kernel_lock.commands.checks.askers import check_askers
from kernel_lock.commands.checks.builds import Failures, TrialLoad, examine_builds
from kernel_lock.commands.checks.cached import examine_files, stray_findings
from kernel_lock.commands.checks.check import check_declarations, check_upstream_lock
from kernel_lock.commands.checks.coverage import (
    coverage_findings,
    uncached_findings,
    unlocked_models,
)
from kernel_lock.commands.checks.environment import examine_activation, examine_variables
from kernel_lock.commands.checks.network import network_findings_here
from kernel_lock.errors import Finding, KernelLockError, finding_of
from kernel_lock.hook.enable import why_not_the_jobs_environment
from kernel_lock.lock import releases
from kernel_lock.lock.askers import PROJECT
from kernel_lock.lock.pins import KernelPin, Lock
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.releases import dotted
from kernel_lock.needs.libraries import Libraries
from kernel_lock.needs.machine import Machine, probe
from kernel_lock.needs.transformers import Transformers
from kernel_lock.project.declarations import Declarations
from kernel_lock.project.discovery import Project, find_project
from kernel_lock.text import short_list

_STILL_USES_KERNELS = "but still uses"


def examine(
    location: str | None,
    *,
    python: str | None = None,
    load: bool = False,
    require_lock: bool = False,
    with_files: bool = True,
) -> list[Finding]:
    """Return all that `doctor` finds. Without `with_files`, only the kernels are tried."""
    try:
        project = find_project(location)
        lock = read_lock(project.lock_path)
    except KernelLockError as error:
        return [
            _check_kernels_package(probe(python, gpu=False), Lock()),
            *examine_variables(),
            *examine_activation(python, None, required=require_lock),
            finding_of(error, "no-lock"),
        ]
    strays = list(stray_findings(lock)) if with_files else []
    trial = TrialLoad(lock, project.lock_path, python)
    with ThreadPoolExecutor() as pool:  # Each of these waits for another Python.
        loaded = None if load else pool.submit(trial.load_kernels)
        read = pool.submit(trial.read_files) if with_files else None
        activation = pool.submit(
            examine_activation, python, project.lock_path, required=require_lock
        )
        machine = probe(python)

    findings = [package := _check_kernels_package(machine, lock), *examine_variables()]
    findings += activation.result()
    if python is None and (mismatch := why_not_the_jobs_environment(project.folder)):
        finding = finding_of(mismatch, "other-environment")
        findings.append(finding if require_lock else replace(finding, severity="note"))
    declarations = None
    try:
        declarations = project.pyproject.declarations
        findings += check_declarations(project, lock)
    except KernelLockError as error:  # An image can lack the file that `extends` names.
        findings.append(replace(finding_of(error, "not-checked"), severity="note"))
    findings += check_upstream_lock(project, lock)
    if load:  # Asking the libraries takes seconds, so it goes with the slow check.
        lock, asked = check_askers(declarations, lock, Libraries(project.folder, python), machine)
        findings += asked
    findings += _not_covered(
        project, declarations, lock, asked_libraries=load, with_files=with_files
    )

    def try_loading(pins: list[KernelPin]) -> Failures | None:
        if package.severity == "problem":
            return None
        return loaded.result() if loaded else trial.import_kernels(pins)

    findings += examine_builds(lock, machine, try_loading, imports=load)
    return [*findings, *strays, *(examine_files(lock, read.result()) if read else ())]


def _not_covered(
    project: Project,
    declarations: Declarations | None,
    lock: Lock,
    *,
    asked_libraries: bool,
    with_files: bool,
) -> Iterator[Finding]:
    """Report what this run did not check, and what the lock itself does not cover."""
    has_askers = any(each.kind != "caller" for each in lock.askers)
    if has_askers and not (asked_libraries and declarations):
        yield Finding(
            code="not-checked",
            severity="note",
            message="the installed libraries were not asked which kernels "
            "the declared models and packages need",
            remedy="run `kernel-lock check` in the project",
        )
    if lock.file_pins and not with_files:
        message = f"the files of {short_list(lock.file_pins)} were not checked"
        yield Finding(code="not-checked", severity="note", message=message)
    unlocked = unlocked_models(declarations, lock, project.folder)
    yield from coverage_findings(lock, unlocked)
    yield from uncached_findings(lock, unlocked)
    yield from network_findings_here(lock)


def _check_kernels_package(machine: Machine, lock: Lock) -> Finding:
    remedy = f"run `{machine.install_command(machine.kernels_requirement)}`"
    if machine.kernels is None:
        return Finding(code="kernels-missing", message="`kernels` is not installed", remedy=remedy)
    if releases.release_of(machine.kernels) < releases.OLDEST:
        oldest = dotted(releases.OLDEST)
        message = f"kernels {machine.kernels} is older than {oldest}, which kernel-lock needs"
        return Finding(code="kernels-version", message=message, remedy=remedy)
    if machine.has_unaccepted_kernels:
        reaction = _reaction_of_transformers(machine)
        is_harmless = reaction == _STILL_USES_KERNELS or _only_the_project_asks(lock)
        return Finding(
            code="kernels-version",
            severity="note" if is_harmless else "problem",
            message=f"transformers {machine.transformers} needs {machine.kernels_requirement}, "
            f"{reaction} the installed {machine.kernels}",
            remedy=remedy,
        )
    beside = f", as transformers {machine.transformers} needs" if machine.kernels_accepted else ""
    return Finding(code="kernels", severity="ok", message=f"kernels {machine.kernels}{beside}")


def _only_the_project_asks(lock: Lock) -> bool:
    """Tell whether each locked kernel that is no dependency is asked for only by the project.

    The answer is false if a declared model or package asks for one, or if no asker is recorded.
    """
    roots = [spec for spec, pin in lock.kernels.items() if not pin.required_by]
    return all([each.name for each in lock.askers_of(spec)] == [PROJECT] for spec in roots)


def _reaction_of_transformers(machine: Machine) -> str:
    """Return the words for what transformers does with a release of `kernels` that it rejects."""
    try:
        return _STILL_USES_KERNELS if Transformers(machine.python).has_layers else "and ignores"
    except KernelLockError:
        return "and crashes with"
