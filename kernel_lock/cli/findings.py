"""Printing what `check`, `verify` and `doctor` found."""

from collections.abc import Sequence
from dataclasses import asdict

import click

from kernel_lock.cli import output
from kernel_lock.findings import Finding, problems

_FOUND_A_PROBLEM = 1
_COLOURS = {"problem": "red", "note": "yellow", "ok": "green"}


def report(findings: Sequence[Finding], as_json: bool) -> None:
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
        # Findings in a row that have one remedy share its line.
        if finding.remedy and (place or not following or following.remedy != finding.remedy):
            output.say("  hint:", finding.remedy, "cyan", err=False)
