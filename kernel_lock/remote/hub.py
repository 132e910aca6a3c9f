"""The Hub's addresses, the user's token, and the client that sends it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

import huggingface_hub
from huggingface_hub import constants

from kernel_lock.errors import KernelLockError, UnavailableError, file_errors
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.file_sets import Snapshot
from kernel_lock.lock.pins import Pin
from kernel_lock.lock.spec import RepoType
from kernel_lock.remote.errors import (
    RefusedError,
    StorageRefusedError,
    TransientError,
    hub_refusal,
    mirror_refusal,
)
from kernel_lock.remote.http import Client, Response, RetryBudget, origin, public_part
from kernel_lock.settings import Settings
from kernel_lock.text import without_secrets
from kernel_lock.util.progress import Progress

_OWN_TOKEN = "set HF_TOKEN, or HF_HUB_DISABLE_IMPLICIT_TOKEN=1 to go without one"

# The Hub seldom keeps a larger file in git itself, or a binary one.
_PLAIN_FILE_BYTES = 10 << 20
_BINARY_SUFFIXES = (
    *(".bin", ".gguf", ".onnx", ".pt", ".pth", ".pyd", ".safetensors", ".so"),
    *(".arrow", ".parquet"),
)


def endpoint() -> str:
    return constants.ENDPOINT.rstrip("/")


def is_offline() -> bool:
    return bool(constants.HF_HUB_OFFLINE)


@dataclass(frozen=True)
class Repo:
    type: RepoType
    id: str
    other_endpoint: str | None = None
    """The Hub that a caller has named, in place of HF_ENDPOINT."""

    @classmethod
    def of(cls, pin: Pin | Snapshot) -> "Repo":
        return cls(pin.repo_type, pin.repo)

    def __str__(self) -> str:
        return self.id

    @property
    def endpoint(self) -> str:
        return self.other_endpoint or endpoint()

    @property
    def url(self) -> str:
        return f"{self.endpoint}/{'' if self.type == 'model' else f'{self.type}s/'}{self.id}"

    @property
    def api_url(self) -> str:
        return f"{self.endpoint}/api/{self.type}s/{self.id}"

    def file_url(self, revision: str, path: str) -> str:
        return f"{self.url}/resolve/{quote(revision, safe='')}/{quote(path)}"

    def cached_file_url(self, commit: str, path: str) -> str:
        """Return the URL to which the Hub redirects a request for a small public file."""
        folder = f"{self.endpoint}/api/resolve-cache/{self.type}s/{self.id}/{commit}"
        return f"{folder}/{quote(path, safe='')}"


class HubClient(Client):
    """Client that sends the user's token to the Hub alone, and obeys `HF_HUB_OFFLINE`.

    It uses the session of `huggingface_hub`, so that its proxies and client factory apply.
    """

    def __init__(
        self,
        budget: RetryBudget,
        progress: Progress | None = None,
        *,
        batch: bool = True,
        endpoint: str | None = None,
        token: str | bool | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Take `endpoint`, `token` and `headers` as `huggingface_hub` does."""
        super().__init__(budget, progress)
        self._given_endpoint = endpoint
        self._given_token = token
        self._given_headers = {name.title(): value for name, value in (headers or {}).items()}
        self.batch = batch
        """Whether small files are asked for together, in one git request."""

    @classmethod
    def for_command(cls, settings: Settings, progress: Progress | None = None) -> "HubClient":
        """Return a client that waits for a spent quota to refill, longer than a job could."""
        return cls(RetryBudget.for_command(), progress, batch=settings.batch)

    def _new_session(self) -> Any:
        if is_offline():
            raise UnavailableError(
                "this needs the Hub, and HF_HUB_OFFLINE is set",
                "unset HF_HUB_OFFLINE, on a machine that can reach the Hub",
            )
        # Don't keep the session: any thread may close it, and the library then makes another.
        return huggingface_hub.get_session()

    @cached_property
    def token(self) -> str | None:
        return hub_token(self._given_token)

    @property
    def endpoint(self) -> str:
        return (self._given_endpoint or endpoint()).rstrip("/")

    @property
    def login(self) -> dict[str, str]:
        """Return the headers that are for the endpoint alone."""
        bearer = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return bearer | self._given_headers

    def _headers(self, url: str) -> dict[str, str]:
        login = self.login if origin(url) == origin(self.endpoint) else {}
        return login | super()._headers(url)

    def _outage_remedy(self, failure: TransientError) -> str:
        return "check the network, any proxy and HF_ENDPOINT, then try again"

    def _refusal(self, response: Response, subject: str) -> Exception:
        status, url = response.status_code, str(response.url)
        message = response.headers.get("x-error-message", "")
        if token := self.login.get("Authorization", "").rpartition(" ")[2]:
            message = message.replace(token, "<token>")
        code = response.headers.get("x-error-code", "")
        if not (code or message):  # The Hub itself would have sent one of them.
            if status == 403 and origin(url) != origin(self.endpoint):
                return StorageRefusedError(f"{public_part(url)} refused it (HTTP 403)")
            path = urlsplit(url).path.removeprefix(urlsplit(self.endpoint).path)
            if refusal := mirror_refusal(status, path, subject, public_part(url)):
                return refusal
        return hub_refusal(status, code, message, subject, "Authorization" in self.login)


def hub_token(given: str | bool | None = None) -> str | None:
    """Return the token to send, for a `token` argument as `huggingface_hub` takes it."""
    if given is False or (given is None and constants.HF_HUB_DISABLE_IMPLICIT_TOKEN):
        return None
    token = given if isinstance(given, str) else _stored_token()
    if token and not (token.isascii() and token.isprintable()):
        raise KernelLockError(
            "your Hub token has characters that no token has",
            "run `hf auth login`, or set HF_TOKEN again",
        )
    return token


def _stored_token() -> str | None:
    # Not `build_hf_headers`: for its user agent it makes an API request of its own.
    with file_errors(f"read the token at {constants.HF_TOKEN_PATH}", _OWN_TOKEN):
        try:
            return huggingface_hub.get_token()
        except Exception as error:  # The exchange raises errors of several libraries.
            if not os.environ.get("HF_OIDC_RESOURCE"):
                raise
            reason = " ".join(without_secrets(str(error)).split())[:400]
            raise KernelLockError(
                f"cannot get a token for HF_OIDC_RESOURCE: {reason}",
                "set HF_OIDC_ID_TOKEN to a valid id token, or unset HF_OIDC_RESOURCE",
            ) from None


def is_pointer(client: HubClient, repo: Repo, commit: str, path: str, blob: Blob) -> bool:
    """Tell whether `blob` is the id of a large file's pointer, and not of its content.

    A Xet V2 repository's listing gives such an id to a reader that misses `xetHash`: one behind a
    mirror that drops the key, or kernel-lock 0.2. Only a file that is unusual for git costs a
    request.
    """
    if not blob.in_git or (blob.size <= _PLAIN_FILE_BYTES and not path.endswith(_BINARY_SUFFIXES)):
        return False
    url, subject = repo.file_url(commit, path), f"{path} of {repo}"

    def attempt() -> bool:
        with client.open(url, subject, method="HEAD", follow_redirects=False) as reply:
            linked = reply.headers.get("x-linked-etag", blob.digest)
            return "x-xet-hash" in reply.headers or blob.digest not in linked

    try:
        return client.retry(subject, attempt)
    except RefusedError:  # A gated repository lists its files to anyone.
        return False
