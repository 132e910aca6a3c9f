"""`check`: whether the lock still holds what the project needs, without the Hub."""

from collections.abc import Iterator
from dataclasses import replace

from kernel_lock.commands.checks.askers import check_askers, skipped_kernels
from kernel_lock.commands.checks.coverage import (
    coverage_findings,
    recorded_list_findings,
    unlocked_models,
)
from kernel_lock.commands.checks.network import network_findings
from kernel_lock.commands.checks.obstacles import missing_build_finding, obstacles
from kernel_lock.commands.counts import and_list, count_kinds
from kernel_lock.errors import Finding, finding_of, with_verdict
from kernel_lock.lock.kernels_json import read_upstream_lock
from kernel_lock.lock.location import LOCK_NAME
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.reader import no_lock_at, read_lock
from kernel_lock.lock.releases import NEWEST, dotted, release_of
from kernel_lock.lock.selection import select
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.target import Target
from kernel_lock.needs.interpreter import other_environment
from kernel_lock.needs.libraries import Libraries
from kernel_lock.needs.machine import Machine, probe
from kernel_lock.project.discovery import Project
from kernel_lock.project.rules import builds_without_a_rule, policy_findings, unverified_builds
from kernel_lock.project.staleness import differences, narrow_pins
from kernel_lock.text import command, count, short_list


def check_project(project: Project, targets: list[Target], python: str | None) -> list[Finding]:
    """Return all that `check` finds. Any `targets` replace the declared ones."""
    declarations = project.pyproject.declarations if targets else project.declarations()
    if declarations and not project.lock_path.exists():
        return [finding_of(no_lock_at(project.lock_path, "run `kernel-lock lock`"), "no-lock")]
    lock = read_lock(project.lock_path)
    targets = targets or list(project.targets)
    findings = check_declarations(project, lock)
    machine = probe(python, gpu=False)
    lock, of_askers = check_askers(declarations, lock, Libraries(project.folder, python), machine)
    findings += check_upstream_lock(project, lock)
    findings += dict.fromkeys(
        f for each in targets for f in _on_target(lock, each, machine.kernels)
    )
    findings += [*skipped_kernels(lock, targets), *of_askers]
    findings += coverage_findings(lock, unlocked_models(declarations, lock, project.folder))
    findings += network_findings(lock)
    findings += recorded_list_findings(declarations)
    findings += () if python else _note_other_environment(project, machine)
    message = f"{project.lock_path.name} is up to date: {_what_was_checked(lock, targets)}"
    return with_verdict(findings, "up-to-date", message)


def _what_was_checked(lock: Lock, targets: list[Target]) -> str:
    files = count_kinds(spec.kind for spec in lock.file_pins)
    pins = and_list([*files, count(len(lock.kernels), "kernel")])
    if targets:
        return f"{pins}, with builds for {count(len(targets), 'target')}"
    return f"{pins}; with no `targets`, builds were not checked" if lock.kernels else pins


def check_declarations(project: Project, lock: Lock) -> list[Finding]:
    """Report where the lock falls short of the declarations, the signers or the policy."""
    if (declarations := project.pyproject.declarations) is None:
        return []
    found = list(differences(declarations, lock))
    for spec, pin in lock.kernels.items():
        if names := short_list(
            each.name for each in unverified_builds(declarations, pin, project.folder)
        ):
            found.append(("unverified-signature", f"{spec} needs a verified signature for {names}"))
    remedy = "run `kernel-lock lock`"
    findings = [Finding(code=code, message=message, remedy=remedy) for code, message in found]
    findings += (
        Finding(code="carries-less", severity="note", message=message, remedy=remedy)
        for message in narrow_pins(declarations, lock)
    )
    findings += policy_findings(declarations.policy, lock)
    if older := [spec for spec, pin in lock.kernels.items() if builds_without_a_rule(pin)]:
        message = (
            f"the lock doesn't say by which settings the signer of {short_list(older)} was verified"
        )
        findings.append(
            Finding(code="not-checked", severity="note", message=message, remedy=remedy)
        )
    return findings


def check_upstream_lock(project: Project, lock: Lock) -> list[Finding]:
    """Report the commits that upstream's JSON lock has and ours lacks. `load_kernel` needs them."""
    path = project.folder / LOCK_NAME
    return [
        Finding(
            code="upstream-lock",
            message=f"{path.name} of the `kernels` package pins {pin.repo} at {pin.commit[:7]}, "
            f"which {project.lock_path.name} lacks, so `load_kernel` would be refused",
            remedy=f"run `kernel-lock import` to follow it, or `{command('export', path.name)}` "
            "to make it follow; delete it if no code reads it",
        )
        for pin in read_upstream_lock(path)
        if not lock.covers(Spec(pin.repo, pin.commit))
        and not any(spec.repo_key == pin.repo.lower() for spec in lock.declined)
    ]


def _on_target(lock: Lock, target: Target, installed: str | None) -> Iterator[Finding]:
    """Check a target's builds under its release of `kernels`, or else the installed release."""
    if target.kernels and target.kernels != release_of(installed):
        installed = dotted(target.kernels)
    selection = select(
        lock, [replace(target, kernels=release_of(installed)) if installed else target]
    )
    yield from map(missing_build_finding, selection.missing)
    for pin, builds in selection:
        for build in builds if pin.spec in selection.needed else ():
            yield from obstacles(pin, build, lock, installed or dotted(NEWEST))


def _note_other_environment(project: Project, machine: Machine) -> Iterator[Finding]:
    """Yield a note if the libraries that were checked are not the job's, as under `uvx` or pipx."""
    other = other_environment(project.folder)
    if other or not machine.target.has_framework:
        yield Finding(
            code="other-environment",
            severity="note",
            message=f"the libraries of {other} were not checked, only those of {machine.python}"
            if other
            else f"{machine.python} has no torch, so the job's libraries were not checked",
            remedy=f"run `{command('check', '--python', other or 'PATH')}`",
        )
