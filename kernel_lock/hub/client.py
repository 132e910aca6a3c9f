"""Requests, with retries, to the Hub or to a static mirror."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from typing import Any, TypeVar
from urllib.parse import urlsplit

import huggingface_hub
from huggingface_hub import constants

from kernel_lock import limits
from kernel_lock.errors import KernelLockError, UnavailableError, file_errors
from kernel_lock.hub.errors import (
    RefusedError,
    TransientError,
    hub_refusal,
    mirror_refusal,
    transient_failure,
)
from kernel_lock.hub.repo import endpoint, is_offline
from kernel_lock.hub.retry import RetryBudget
from kernel_lock.settings import Settings
from kernel_lock.text import without_secrets
from kernel_lock.util.progress import Progress
from kernel_lock.version import __version__

Result = TypeVar("Result")
Response = Any  # Of `httpx` or `httpx2`, whichever `huggingface_hub` uses.

_OWN_TOKEN = "set HF_TOKEN, or HF_HUB_DISABLE_IMPLICIT_TOKEN=1 to go without one"


class Client:
    """Sends no credentials and ignores `HF_HUB_OFFLINE`, as suits a mirror.

    Nothing is read, imported or connected before the first request.
    """

    outage_remedy = "check the network, any proxy, and that the server is up"

    def __init__(self, budget: RetryBudget, progress: Progress | None = None) -> None:
        self.budget = budget
        self.progress = progress or Progress()

    @cached_property
    def _httpx(self) -> Any:
        is_hub_1 = huggingface_hub.__version__.startswith("1.")
        return importlib.import_module("httpx" if is_hub_1 else "httpx2")

    @cached_property
    def _session(self) -> Any:
        try:
            return self._new_session()
        except (OSError, ImportError, ValueError) as error:
            raise KernelLockError(
                f"cannot set up HTTP: {without_secrets(str(error))}",
                "check the proxy variables, SSL_CERT_FILE and SSL_CERT_DIR",
            ) from None

    def _new_session(self) -> Any:
        return self._httpx.Client()

    def _headers(self, url: str) -> dict[str, str]:
        return {"User-Agent": f"kernel-lock/{__version__}"}

    def _refusal(self, response: Response, subject: str) -> RefusedError:
        return mirror_refusal(response.status_code, subject)

    @contextmanager
    def open(
        self,
        url: str,
        subject: str,
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        slow_start: bool = False,
    ) -> Iterator[Response]:
        """One attempt. A failure that may pass, even in mid-reply, is a `TransientError`."""
        self.budget.wait_until_allowed(self.progress)
        try:
            # httpx drops the Authorization header when a redirect leaves the origin.
            with self._session.stream(
                "GET" if body is None else "POST",
                url,
                headers={**self._headers(url), **(headers or {})},
                content=body,
                timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
                * (limits.SLOW_START_FACTOR if slow_start else 1),
                follow_redirects=True,
            ) as response:
                self.progress.heartbeat()
                if not response.is_success:
                    failure = transient_failure(response.status_code, response.headers)
                    raise failure or self._refusal(response, subject)
                yield response
        except (self._httpx.InvalidURL, self._httpx.UnsupportedProtocol):
            raise KernelLockError(
                f"cannot get {subject}: {public_part(url)} is not a valid URL",
                "check HF_ENDPOINT, or the bundle's address",
            ) from None
        except self._httpx.TimeoutException:
            raise TransientError(f"{public_part(url)} stopped answering") from None
        except self._httpx.HTTPError as error:
            raise TransientError(f"the connection to {public_part(url)} failed ({error})") from None

    def retry(self, subject: str, attempt: Callable[[], Result], attempts: int = 0) -> Result:
        for number in count(1):
            try:
                return attempt()
            except TransientError as failure:
                self.recover(subject, failure, number, attempts)
        raise AssertionError("unreachable")

    def recover(
        self, subject: str, failure: TransientError, number: int, attempts: int = 0
    ) -> None:
        """Wait before the next attempt, or give up. Waits for quota have their own budget."""
        if number >= (attempts or limits.ATTEMPTS) and not failure.quota:
            raise UnavailableError(
                f"cannot get {subject}: {failure}, {number} times in a row", self.outage_remedy
            ) from None
        self.budget.back_off(subject, failure, number, self.progress)


class HubClient(Client):
    """Uses the session of `huggingface_hub`, so that its proxies and client factory apply."""

    outage_remedy = "check the network, any proxy and HF_ENDPOINT, then try again"

    def __init__(
        self, budget: RetryBudget, progress: Progress | None = None, *, batch: bool = True
    ) -> None:
        super().__init__(budget, progress)
        self.batch = batch
        """Whether to ask for small files together, in one git request."""

    @classmethod
    def for_command(cls, settings: Settings, progress: Progress | None = None) -> "HubClient":
        """Unlike a job's, it waits out a spent quota."""
        return cls(RetryBudget.for_command(), progress, batch=settings.batch)

    def _new_session(self) -> Any:
        if is_offline():
            raise UnavailableError(
                "this needs the Hub, and HF_HUB_OFFLINE is set",
                "unset HF_HUB_OFFLINE, on a machine that can reach the Hub",
            )
        return huggingface_hub.get_session()

    @cached_property
    def _token(self) -> str | None:
        # Not `build_hf_headers`: for its user agent it makes an API request of its own.
        if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN:
            return None
        with file_errors(f"read the token at {constants.HF_TOKEN_PATH}", _OWN_TOKEN):
            token = huggingface_hub.get_token()
        if token and not (token.isascii() and token.isprintable()):
            raise KernelLockError(
                "your Hub token has characters that no token has",
                "run `hf auth login`, or set HF_TOKEN again",
            )
        return token

    def _headers(self, url: str) -> dict[str, str]:
        headers = super()._headers(url)
        if self._token and urlsplit(url)[:2] == urlsplit(endpoint())[:2]:
            headers["Authorization"] = f"Bearer {self._token}"
        return headers

    def _refusal(self, response: Response, subject: str) -> RefusedError:
        message = response.headers.get("x-error-message", "")
        if self._token:
            message = message.replace(self._token, "<token>")
        code = response.headers.get("x-error-code", "")
        return hub_refusal(response.status_code, code, message, subject, bool(self._token))


def public_part(url: str) -> str:
    """Scheme, host and port. The rest of a URL can hold a password or a signature."""
    try:
        parts = urlsplit(without_secrets(url))
    except ValueError:
        return "the address"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if parts.scheme else parts.path


def read_document(response: Response, subject: str) -> bytes:
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) > limits.DOCUMENT_BYTES:
            raise KernelLockError(
                f"{subject} is larger than the limit of {limits.DOCUMENT_BYTES // 1_000_000} MB",
                "check HF_ENDPOINT and the repository's name",
            )
    return bytes(content)


def refuse_html(response: Response) -> None:
    """Proxies and captive portals answer anything with a page, and status 200."""
    if response.headers.get("content-type", "").startswith("text/html"):
        raise TransientError(f"{public_part(str(response.url))} sent an HTML page instead")
