"""A real container registry on loopback, and the tools that copy and unpack its images."""

import base64
import datetime
import http.server
import ipaddress
import json
import re
import shutil
import subprocess
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import wait_until

USER, PASSWORD = "builder", "open-sesame"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
_BCRYPT = "$2b$04$NxjHBSwnqBIPRabzFm91pOg4zvN/ZWZSW1gpEf6pTiN9DIqGHpel."


def program(name):
    return shutil.which(name) or pytest.skip(f"needs Debian's {name}")


@contextmanager
def serving(handler):
    """An HTTP server on loopback."""
    quiet = type("Quiet", (handler,), {"log_message": lambda *_: None})
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), quiet) as server:
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Registry(ExitStack):
    """`login` is `None`, `basic` or `bearer`. With `bearer`, anyone may pull from `public/`."""

    def __init__(self, folder, login=None, tls=False):
        super().__init__()
        self.folder, self._login, self._tls = folder, login, tls
        self.certificate = folder / "certificate.pem"
        self.tokens = []

    def __enter__(self):
        binary = program("docker-registry")
        self.folder.mkdir()
        self._make_certificate()
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "data")}},
            "http": {"addr": "127.0.0.1:0"},
        }
        if self._tls:
            key = str(self.folder / "key.pem")
            config["http"]["tls"] = {"certificate": str(self.certificate), "key": key}
        if self._login:
            config["auth"] = self._basic() if self._login == "basic" else self._bearer()
        (self.folder / "config.yml").write_text(json.dumps(config))
        self._log = self.folder / "log"
        log = self.enter_context(self._log.open("w"))
        command = [binary, "serve", self.folder / "config.yml"]
        process = self.enter_context(subprocess.Popen(command, stdout=log, stderr=log, env={}))
        self.callback(process.kill)
        address = re.compile(r"listening on (127\.0\.0\.1:\d+)")
        wait_until(lambda: address.search(self._log.read_text()) or process.poll() is not None)
        self.host = address.search(self._log.read_text())[1]
        return self

    def image(self, name="ml/kernels:1"):
        return f"docker://{self.host}/{name}"

    def blobs(self):
        return set(self.folder.glob("data/docker/registry/v2/blobs/sha256/*/*/data"))

    def bytes_served(self):
        """Of blobs, by the registry's own log."""
        line = r'"GET /v2/\S+/blobs/\S+ HTTP/[\d.]+" 20[06] (\d+)'
        return sum(map(int, re.findall(line, self._log.read_text())))

    def _basic(self):
        (self.folder / "htpasswd").write_text(f"{USER}:{_BCRYPT}\n")
        return {"htpasswd": {"realm": "tests", "path": str(self.folder / "htpasswd")}}

    def _bearer(self):
        registry = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                login = self.headers["Authorization"]
                [scope] = parse_qs(urlsplit(self.path).query)["scope"]
                self.send_response(200 if login in (None, f"Basic {BASIC}") else 401)
                self.end_headers()
                self.wfile.write(json.dumps({"token": registry._token(scope, login)}).encode())

        realm = f"http://{self.enter_context(serving(Handler)).host}/token"
        names = {"service": "tests", "issuer": "tests"}
        return {"token": {"realm": realm, "rootcertbundle": str(self.certificate), **names}}

    def _token(self, scope, login):
        kind, name, actions = scope.split(":")
        allowed = actions.split(",") if login else ["pull"] * name.startswith("public/")
        now = int(time.time())
        claims = {"iss": "tests", "aud": "tests", "sub": USER, "jti": str(uuid.uuid4())}
        claims |= {"nbf": now, "exp": now + 300}
        claims["access"] = [{"type": kind, "name": name, "actions": allowed}]
        self.tokens.append(jwt.encode(claims, self._key, "ES256", {"x5c": [self._chain]}))
        return self.tokens[-1]

    def _make_certificate(self):
        self._key = key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name.from_rfc4514_string("CN=tests")
        now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(1)
        loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
            .add_extension(x509.SubjectAlternativeName([loopback]), critical=False)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .sign(key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        self.certificate.write_bytes(certificate.public_bytes(pem))
        unlocked = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        (self.folder / "key.pem").write_bytes(key.private_bytes(pem, *unlocked))
        der = certificate.public_bytes(serialization.Encoding.DER)
        self._chain = base64.b64encode(der).decode()


def docker_config(box, config, folder=".docker"):
    (box.folder / folder).mkdir(exist_ok=True)
    (box.folder / folder / "config.json").write_text(json.dumps(config))


def log_in(box, registry):
    """As `docker login` does."""
    docker_config(box, {"auths": {registry.host: {"auth": BASIC}}})


def skopeo_copy(box, source, destination, *options):
    """With an empty list of mirrors, so that it contacts only the registry that is named."""
    (mirrors := box.folder / "registries.conf").touch()
    plain = ["--src-tls-verify=false", "--dest-tls-verify=false"]
    command = [program("skopeo"), "--insecure-policy", "copy", *plain, *options]
    box.start(*command, source, destination, CONTAINERS_REGISTRIES_CONF=mirrors).finish()


def unpack(box, image, *options):
    """The image's files, as a container runtime would mount them."""
    layout, unpacked = f"{box.folder / 'oci'}:copy", box.folder / "unpacked"
    skopeo_copy(box, image, f"oci:{layout}", *options)
    box.start(program("umoci"), "unpack", "--rootless", "--image", layout, unpacked).finish()
    return unpacked / "rootfs"
