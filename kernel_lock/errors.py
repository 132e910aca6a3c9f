"""Expected failures, each with a cause and a remedy, and the findings of the checks."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from kernel_lock.text import plain

_OS_REMEDIES = {
    errno.ENOSPC: "free some space on that disk, then try again",
    errno.EDQUOT: "free some of your quota on that disk, then try again",
    errno.EFBIG: "raise the limit on file size (`ulimit -f`), then try again",
}


class _Explained(BaseException):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = plain(cause)
        self.remedy = plain(remedy)

    def __str__(self) -> str:
        return f"{self.cause}\nhint: {self.remedy}"


class KernelLockError(_Explained, Exception):
    """An expected failure or refusal, with its cause and a remedy.

    It is deliberately no `OSError`, `ValueError`, `ImportError` or `AssertionError`:
    callers of `get_kernel` swallow those and fall back to slow paths.
    """


class UnavailableError(KernelLockError):
    """A failure to reach a server. The same request may succeed later."""


class ForbiddenError(KernelLockError):
    """A commit that may not be locked. `update` catches it, and keeps the old pin if it can."""


class ModelFileError(_Explained):
    """A refusal of a file that a locked model, data set or metric does have.

    Libraries catch `Exception` around a download and go on without the file, with default settings
    or random weights. So, like `KeyboardInterrupt`, this is no `Exception`.
    """


@contextmanager
def file_errors(action: str, remedy: str = "check the path and its permissions") -> Iterator[None]:
    """Turn an `OSError` into "cannot <action>: <reason>"."""
    try:
        yield
    except OSError as error:
        raise KernelLockError(
            f"cannot {action}: {error.strerror or error}",
            _OS_REMEDIES.get(error.errno or 0, remedy),
        ) from error


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One line of a report. Only the severity `problem` makes the command fail."""

    code: str
    """A stable name for this kind of finding, such as `not-cached`."""
    message: str
    remedy: str | None = None
    severity: Literal["problem", "note", "ok"] = "problem"
    location: str | None = None
    """The file, or `file:line`, that the finding is about, if there is one."""


def problems(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "problem"]


def with_verdict(findings: list[Finding], code: str, message: str) -> list[Finding]:
    """Return the findings, followed by an `ok` with this message unless one is a problem."""
    verdict = Finding(code=code, severity="ok", message=message)
    return findings if problems(findings) else [*findings, verdict]


def finding_of(error: KernelLockError, code: str) -> Finding:
    return Finding(code=code, message=error.cause, remedy=error.remedy)
