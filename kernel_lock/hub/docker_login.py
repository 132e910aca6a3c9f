"""Answering a registry's challenge with the login that Docker would use. This imports `oras`."""

import json
import os
from pathlib import Path
from typing import Any

import requests
from oras.auth.token import TokenAuth
from oras.auth.utils import get_basic_auth, parse_auth_header

from kernel_lock.errors import KernelLockError
from kernel_lock.hub.client import public_part, usual_timeout
from kernel_lock.hub.errors import TransientError, transient_failure
from kernel_lock.hub.image_name import DOCKER_HUB
from kernel_lock.hub.logins import PLAIN_HTTP, host_of, may_carry_secrets
from kernel_lock.util.fs import read_text

_DOCKER_HUB_KEY = "https://index.docker.io/v1/"


class DockerLogin(TokenAuth):  # type: ignore[misc]
    """A helper is asked anew by each instance, since its answers expire."""

    def __init__(self, host: str) -> None:
        super().__init__()
        self.session = _TokenSession()
        self._tls_verify = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR") or True
        key = _DOCKER_HUB_KEY if host == DOCKER_HUB else host
        path = Path(os.path.expanduser(os.environ.get("DOCKER_CONFIG") or "~/.docker"))
        path /= "config.json"
        try:
            self._auth_config = _config_for(key, path)
            self.is_known: bool = self._load_auth(key)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise KernelLockError(
                f"cannot read the login for {host} from {path}, or from its credential helper",
                f"repair the file, or run `docker login {host}` again",
            ) from None

    def answer(self, challenge: str, scope: str) -> str | None:
        """The `Authorization` to send, if there is one to be had."""
        if not challenge.lower().startswith("bearer"):
            return f"Basic {self._basic_auth}" if self.is_known else None
        wanted = parse_auth_header(challenge)
        wanted.scope = scope  # One token then serves all requests.
        try:
            if not wanted.realm or not may_carry_secrets(wanted.realm):
                raise KernelLockError(
                    f"the registry sends logins to {public_part(wanted.realm or 'no address')}, "
                    "which is not HTTPS",
                    f"if that is intended, add {host_of(wanted.realm or '')} to {PLAIN_HTTP}",
                )
            token = self.request_token(wanted)
        except (OSError, ValueError, AttributeError) as error:
            server = public_part(wanted.realm)
            raise TransientError(f"{server} gave no token ({type(error).__name__})") from None
        return f"Bearer {token}" if isinstance(token, str) and token.isprintable() else None


def _config_for(key: str, path: Path) -> dict[str, Any]:
    """`oras` ignores DOCKER_CONFIG, and knows neither keys that are URLs nor plain passwords."""
    config: dict[str, Any] = json.loads(read_text(path) or "{}") if path.exists() else {}
    auths = {}
    if key not in config.get("credHelpers", {}):  # A helper outranks a login that was left over.
        for name, entry in config.get("auths", {}).items():
            if _host_in(name) == _host_in(key):
                plain = "password" in entry and get_basic_auth(entry["username"], entry["password"])
                auths[key] = {"auth": entry.get("auth") or plain}
    return config | {"auths": auths}


def _host_in(key: str) -> str:
    host = key.split("://")[-1].partition("/")[0].lower()
    return DOCKER_HUB if host == f"index.{DOCKER_HUB}" else host


class _TokenSession(requests.Session):
    """Adds a timeout, and tells an outage from a refusal."""

    def get(self, url: Any, *arguments: Any, **options: Any) -> requests.Response:
        # Without an `auth`, `requests` would send a login from .netrc in place of Docker's.
        reply = super().get(url, timeout=usual_timeout(), auth=lambda request: request, **options)
        if failure := transient_failure(reply.status_code, reply.headers):
            raise failure
        return reply
