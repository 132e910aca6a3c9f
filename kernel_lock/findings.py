"""What `check`, `verify` and `doctor` report."""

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


def finding_of(error: KernelLockError, code: str) -> Finding:
    return Finding(code=code, message=error.cause, remedy=error.remedy)
