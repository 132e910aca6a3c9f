"""The offline gate: does the lock still say what the project needs?"""

from kernel_lock.checks.askers import assumptions, check_askers
from kernel_lock.findings import Finding, with_verdict
from kernel_lock.lock.model import Lock
from kernel_lock.lock.reader import read_lock
from kernel_lock.needs.libraries import Libraries
from kernel_lock.project.declarations import Declarations
from kernel_lock.project.discovery import Project
from kernel_lock.project.staleness import differences
from kernel_lock.resolve.signatures import unverified_builds
from kernel_lock.targets.selection import MissingBuild, NotLocked, select
from kernel_lock.targets.target import Target
from kernel_lock.text import command, count, some


def check_project(project: Project, targets: list[Target], python: str | None) -> list[Finding]:
    """`targets` stand in for the declared ones. With them, a lock is enough."""
    declarations = project.pyproject.declarations if targets else project.declarations()
    if declarations and not project.lock_path.exists():
        message = f"there is no lock at {project.lock_path}"
        return [Finding(code="no-lock", message=message, remedy="run `kernel-lock lock`")]
    lock = read_lock(project.lock_path)
    targets = targets or list(project.targets)
    findings = check_declarations(declarations, lock) if declarations else []
    lock, of_askers = check_askers(declarations, lock, Libraries(project.folder, python))
    findings += map(missing_build_finding, select(lock, targets).missing)
    findings += [*assumptions(lock, targets), *of_askers]
    scope = f", with builds for {count(len(targets), 'target')}" if targets else ""
    message = f"{project.lock_path.name} is up to date: {count(len(lock.pins), 'kernel')}{scope}"
    return with_verdict(findings, "up-to-date", message)


def check_declarations(declarations: Declarations, lock: Lock) -> list[Finding]:
    found = list(differences(declarations, lock))
    for spec, pin in lock.pins.items():
        if names := some(build.name for build in unverified_builds(declarations, pin)):
            found.append(("unverified-signature", f"{spec} needs a verified signature for {names}"))
    remedy = "run `kernel-lock lock`"
    return [Finding(code=code, message=message, remedy=remedy) for code, message in found]


def missing_build_finding(missing: MissingBuild | NotLocked) -> Finding:
    spec = missing.spec
    if isinstance(missing, NotLocked):
        remedy = "if `targets` are declared, add this machine to them; then run `kernel-lock lock`"
        return Finding(code="not-locked", message=str(missing), remedy=remedy)
    return Finding(
        code="wrong-gpu" if missing.wrong_gpu else "no-build",
        message=str(missing),
        remedy=f"run `{command('update', spec)}` in case a build was added; "
        f'or decline it with the override "{spec}" = false',
    )
