"""A recording names the other hosts that its job needs. None of them can be reached from here."""

import hashlib
import re
import subprocess
import textwrap

import pytest

from dev.localhub import data
from tests import environments
from tests.loopback import only_loopback  # noqa: F401
from tests.support import contents, loading

pytestmark = pytest.mark.full

OWN_ADDRESS = "192.0.2.1"
"""An address that the test gives to its own namespace, since loopback is never named."""
ATTEMPT = """
def attempt(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception:
        pass
"""


def record(box, code, python=None, **variables):
    """Return what a recording says, and the hosts that it names for each library."""
    (box.project / "job.py").write_text(ATTEMPT + textwrap.dedent(code))
    said = box.cli("run", "--record", python or box.python, "job.py", **variables).err
    assert not [*box.project.glob(".kernel-lock-*")]
    named = re.findall(r"(?m)^warning: not locked: (.+) uses (.+)$", said)
    return said, {library: hosts.split(", ") for library, hosts in named}


@pytest.fixture(scope="module")
def with_tiktoken():
    return environments.with_server("sglang")


def test_real_libraries_are_named_with_their_remedies(with_tiktoken, box, hub):
    files = data.metric("matches")
    source = b"  # From: https://github.com/acme/scores/blob/main/scoring.py"
    files["matches.py"] = re.sub(rb"from \.scoring .*", rb"\g<0>" + source, files["matches.py"])
    hub.publish("evaluate-metric/matches@main", files, "space")
    code = """
        import evaluate, nltk, tiktoken, torch
        attempt(tiktoken.get_encoding, "cl100k_base")
        attempt(torch.hub.load, "acme/vision", "resnet", trust_repo=True)
        attempt(nltk.download, "punkt_tab")
        attempt(evaluate.load, "matches")
    """
    said, hosts = record(box, code, python=with_tiktoken)
    assert hosts == {
        "evaluate": ["github.com"],
        "nltk": ["raw.githubusercontent.com"],
        "tiktoken": ["openaipublic.blob.core.windows.net"],
        "torch.hub": ["github.com"],
    }
    assert all(word in said for word in ("TIKTOKEN_CACHE_DIR", "TORCH_HOME", "NLTK_DATA", "Rust"))

    # The remedies work, and a cache that is warm doesn't hide a host.
    vocabulary = "https://vocabulary.invalid/tiny.tiktoken"
    carried = {
        f"tiktoken/{hashlib.sha1(vocabulary.encode()).hexdigest()}": b"YQ== 0\n",
        "torch/hub/acme_vision_main/hubconf.py": b"def resnet(): pass",
        "nltk/corpora/tiny/words.txt": b"",
        "matches.py": files["matches.py"].replace(source, b"  # From: vendored/scoring.py"),
        "vendored/scoring.py": files["scoring.py"],
    }
    for name, content in carried.items():
        (box.project / name).parent.mkdir(parents=True, exist_ok=True)
        (box.project / name).write_bytes(content)
    code = f"""
        import evaluate, nltk, tiktoken.load, torch
        assert tiktoken.load.load_tiktoken_bpe({vocabulary!r}) == {{b"a": 0}}
        torch.hub.load("acme/vision:main", "resnet", trust_repo=True)
        nltk.data.find("corpora/tiny")
        evaluate.load("matches.py")
    """
    folders = {"TIKTOKEN_CACHE_DIR": "tiktoken", "TORCH_HOME": "torch", "NLTK_DATA": "nltk"}
    variables = {name: box.project / folder for name, folder in folders.items()}
    _, hosts = record(box, code, python=with_tiktoken, **variables)
    assert hosts == {"tiktoken": ["vocabulary.invalid"], "torch.hub": ["github.com"]}


def test_each_client_is_heard_behind_a_proxy_in_any_process_and_before_a_crash(box):
    code = """
        import asyncio, os, socket, subprocess, sys, urllib.request
        import fsspec, httpx2, requests

        def url(name, scheme="https"):
            return f"{scheme}://me:SECRET@{name}.invalid/SECRET?key=SECRET"

        attempt(urllib.request.urlopen, url("urllib"))
        attempt(requests.get, url("requests"))
        attempt(requests.get, url("plain", "http"))
        attempt(requests.get, "https://huggingface.co/acme/tiny/resolve/main/config.json")
        attempt(httpx2.get, url("httpx"))
        attempt(asyncio.run, httpx2.AsyncClient().get(url("async")))
        attempt(fsspec.filesystem("http").cat, url("aiohttp"))
        attempt(socket.create_connection, ("socket.invalid", 5432))
        attempt(socket.create_connection, ("me:SECRET@socket.invalid", 5432))
        child = "import ftplib; ftplib.FTP('child.invalid')"
        subprocess.run([sys.executable, "-c", child], stderr=subprocess.DEVNULL)
        os.environ["_KERNEL_LOCK_HOSTS"] += "/not-mounted"
        attempt(requests.get, url("other-node"))
        os.kill(os.getpid(), 9)
    """
    proxy = "http://me:SECRET@proxy.invalid:3128"
    said, hosts = record(box, code, status=137, http_proxy=proxy, https_proxy=proxy)
    names = ("aiohttp", "async", "httpx", "plain", "requests", "socket", "urllib")
    assert hosts == {
        "job.py": sorted([*(f"{name}.invalid" for name in names), "huggingface.co"]),
        "the job": ["child.invalid"],
    }
    assert "kernel-lock: not locked: job.py uses other-node.invalid" in said
    assert "`hf_hub_download`" in said and "secret" not in said.lower()


def test_the_hub_a_bundle_and_other_ranks_are_not_named(locked, hub):
    import boto3
    from moto.server import ThreadedMotoServer

    hub.publish("acme/notes@main", data.pushed({"default": {"train": data.rows("a")}}), "dataset")
    locked.cli("bundle", locked.folder / "bundle")
    subprocess.run(["ip", "address", "add", OWN_ADDRESS, "dev", "lo"], check=True)
    server = ThreadedMotoServer(OWN_ADDRESS, 0, verbose=False)
    server.start()
    try:
        url = "http://{}:{}".format(*server.get_host_and_port())
        login = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        s3 = boto3.client("s3", "us-east-1", endpoint_url=url, **login)
        s3.create_bucket(Bucket="bundles")
        for name, content in contents(locked.folder / "bundle").items():
            s3.put_object(Bucket="bundles", Key=name, Body=content)
        code = f"""
            {loading()}
            import datasets, socket
            datasets.load_dataset("acme/notes")
            attempt(socket.create_connection, ("first-rank.invalid", 29500))
            socket.socket(type=socket.SOCK_DGRAM).connect(({OWN_ADDRESS!r}, 80))
        """
        locked.variables |= {name.upper(): value for name, value in login.items()}
        locked.variables |= {"AWS_ENDPOINT_URL": url, "KERNEL_LOCK_FROM": "s3://bundles"}
        said, hosts = record(locked, code, MASTER_ADDR="first-rank.invalid")
        assert hosts == {} and "saw no host but the Hub" in said

        _, hosts = record(locked, "import fsspec; fsspec.filesystem('s3').ls('bundles')")
        assert [*hosts.values()] == [[OWN_ADDRESS]]
    finally:
        server.stop()
