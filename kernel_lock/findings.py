"""What `check`, `verify` and `doctor` report."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from kernel_lock.errors import KernelLockError


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One observation. Only the severity `problem` makes a check fail."""

    code: str
    """A stable name for this kind of finding, such as `not-cached`."""
    message: str
    remedy: str | None = None
    severity: Literal["problem", "note", "ok"] = "problem"
    location: str | None = None
    """`file:line`, for findings about a file."""


def problems(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "problem"]


def with_verdict(findings: list[Finding], code: str, message: str) -> list[Finding]:
    """The findings and, unless one is a problem, a last line which says that all is well."""
    verdict = Finding(code=code, severity="ok", message=message)
    return findings if problems(findings) else [*findings, verdict]


def finding_of(error: KernelLockError, code: str) -> Finding:
    return Finding(code=code, message=error.cause, remedy=error.remedy)
