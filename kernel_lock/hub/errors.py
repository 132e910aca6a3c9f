"""What an unhappy HTTP reply means: try again, or stop and say why."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

from kernel_lock.errors import KernelLockError


class TransientError(Exception):
    """A failure that may pass. `delay` is how long the server asked us to stay away."""

    def __init__(
        self, reason: str, *, status: int = 0, delay: float | None = None, quota: bool = False
    ) -> None:
        super().__init__(reason)
        self.status = status
        self.delay = delay
        self.quota = quota


class StalledError(TransientError):
    """The server was silent, or as good as silent, for as long as we would wait."""


class StorageRefusedError(TransientError):
    """The CDN refused a signed URL. It may have expired, and the CDN has spurious refusals."""


class RefusedError(KernelLockError):
    """A final answer of the server."""


class BadTokenError(RefusedError):
    """No request will get through with this token."""


class NotFoundError(RefusedError):
    """No such thing, or none that we may see: the Hub doesn't tell them apart."""


class FileNotThereError(NotFoundError):
    """The repository and the commit exist, but not this path."""


_SIGN_IN = "run `hf auth login` or set HF_TOKEN"
_GONE = "run `kernel-lock update` to move the pin, or fetch from a bundle with `--from`"


def transient_failure(status: int, headers: Mapping[str, str]) -> TransientError | None:
    quota = parse_ratelimit_headers(headers) if status == 429 else None
    if quota and quota.remaining == 0:
        delay = quota.reset_in_seconds + 1
        return TransientError("the quota is spent (HTTP 429)", delay=delay, quota=True)
    if status in (408, 429) or status >= 500:
        wait = _retry_after(headers.get("retry-after"))
        return TransientError(f"HTTP {status}", status=status, delay=wait)
    return None


def _retry_after(value: str | None) -> float | None:
    if value is None:
        return None
    try:
        if value.strip().isdigit():
            return int(value)
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def hub_refusal(
    status: int, code: str, message: str, subject: str, signed_in: bool
) -> RefusedError:
    def cause(reason: str) -> str:
        return f"cannot get {subject}: {reason} (HTTP {status})"

    if code == "GatedRepo":
        return RefusedError(
            cause("the repository is gated"), f"accept its terms on the Hub, then {_SIGN_IN}"
        )
    if status == 401 and signed_in and code != "RepoNotFound":
        return BadTokenError(cause("the Hub rejected your token"), f"{_SIGN_IN} to a valid token")
    if status == 402:
        return RefusedError(
            cause("the account has reached its download limit"),
            "raise the limit in the Hub's billing settings, or fetch from a bundle with `--from`",
        )
    if status == 403:
        return RefusedError(
            cause("access is forbidden" + (f": {message[:200]}" if message else "")),
            "check that your token may read this repository, and that no proxy blocks it",
        )
    if code == "RevisionNotFound":
        return NotFoundError(cause("the Hub has no such commit or ref"), _GONE)
    if code == "EntryNotFound":
        return FileNotThereError(cause("the Hub has no such file"), _GONE)
    if status in (401, 404):
        return NotFoundError(
            cause("the repository does not exist, or is private"),
            "check its name, and that your token may read it"
            if signed_in
            else f"check its name; if it is private, {_SIGN_IN}",
        )
    return RefusedError(cause(message[:200] or "an unexpected reply"), "check HF_ENDPOINT")


def proxy_refusal(status: int, path: str, subject: str, server: str) -> RefusedError | None:
    """For a reply without the Hub's `X-Error-Code`: many proxies know only models' routes."""
    is_kernel = path.startswith(("/api/kernels/", "/kernels/"))
    is_publisher = path.startswith("/api/organizations/")  # There, 404 is a personal account.
    if not ((status == 400 and (is_kernel or is_publisher)) or (status == 404 and is_kernel)):
        return None
    return (NotFoundError if status == 404 else RefusedError)(
        f"cannot get {subject}: {server} does not serve kernel repositories (HTTP {status})",
        "have the proxy pass on /api/kernels, /api/organizations and /kernels; or lock and run "
        "`kernel-lock bundle DIR` where the Hub can be reached, and `sync --from DIR` here",
    )


def mirror_refusal(status: int, subject: str) -> RefusedError:
    kind = NotFoundError if status == 404 else RefusedError
    return kind(f"cannot get {subject}: HTTP {status}", "check the URL")
