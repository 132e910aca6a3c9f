"""The commands that report findings: `check`, `verify` and `doctor`."""

from collections.abc import Sequence
from dataclasses import asdict

import click

from kernel_lock.audit.audit import audit
from kernel_lock.checks.check import check_project
from kernel_lock.checks.doctor import examine
from kernel_lock.checks.verify import verify_cache
from kernel_lock.cli import output
from kernel_lock.cli.progress import fetch_progress
from kernel_lock.findings import Finding, problems
from kernel_lock.hub.client import HubClient
from kernel_lock.lock.reader import read_lock
from kernel_lock.project.discovery import find_lock, find_project
from kernel_lock.settings import Settings
from kernel_lock.targets.target import Target
from kernel_lock.transfer.fill import cache_for_command

_FOUND_A_PROBLEM = 1
_COLOURS = {"problem": "red", "note": "yellow", "ok": "green"}


def check(targets: Sequence[str], python: str | None, as_json: bool, lock: str | None) -> None:
    with output.busy("Checking"):
        findings = check_project(find_project(lock), [*map(Target.parse, targets)], python)
    _report(findings, as_json)


def verify(repair: bool, source: str | None, as_json: bool, lock: str | None) -> None:
    pins = read_lock(find_lock(lock))
    with fetch_progress() as progress:
        settings = Settings.from_environment()
        client = HubClient.for_command(settings, progress)
        cache = cache_for_command(client, source or settings.bundle)
        findings = list(verify_cache(cache, pins, repair=repair))
    _report(findings, as_json)


def doctor(
    paths: Sequence[str], load: bool, python: str | None, as_json: bool, lock: str | None
) -> None:
    with output.busy("Examining"):
        findings = audit(paths) if paths else examine(lock, python=python, load=load)
    _report(findings, as_json)


def _report(findings: Sequence[Finding], as_json: bool) -> None:
    is_ok = not problems(findings)
    if as_json:
        output.print_json({"ok": is_ok, "findings": [asdict(finding) for finding in findings]})
    else:
        _print(findings)
    if not is_ok:
        raise click.exceptions.Exit(_FOUND_A_PROBLEM)


def _print(findings: Sequence[Finding]) -> None:
    for finding, following in zip(findings, [*findings[1:], None], strict=False):
        place = f"{finding.location}: " if finding.location else ""
        colour = _COLOURS[finding.severity]
        output.say(f"{place}{finding.severity}:", finding.message, colour, err=False)
        # Findings in a row that one command mends share its line.
        if finding.remedy and (place or not following or following.remedy != finding.remedy):
            output.say("  hint:", finding.remedy, "cyan", err=False)
