"""Other environments, made from this one's packages so that torch is installed once."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).parent.parent
_OURS = Path(sysconfig.get_path("purelib"))

NEWEST = "0.19"
# docs/compatibility.md is held to this table. The newest release is the one installed here.
RELEASES = {
    "0.12": ["kernels==0.12.3", "huggingface-hub==1.10.*", "transformers==5.12.1"],
    "0.13": ["kernels==0.13.0", "huggingface-hub==1.22.*"],
    "0.14": ["kernels==0.14.1", "huggingface-hub==1.10.*"],
    "0.15": ["kernels==0.15.2", "huggingface-hub==2.0.*"],
    "0.16": ["kernels==0.16.2", "huggingface-hub==1.33.*", "transformers==5.17.0"],
    "0.17": ["kernels==0.17.3", "huggingface-hub==2.8.*"],
    "0.18": ["kernels==0.18.3", "huggingface-hub==1.32.*"],
    NEWEST: [],
}
TRANSFORMERS = {
    "0.12": "5.12",
    "0.16": "5.17",
    NEWEST: ".".join(version("transformers").split(".")[:2]),
}
# The newest release is the one installed here.
DATASETS = {
    "3.6": ["datasets==3.6.0", "huggingface-hub==1.10.*"],
    "4.8": ["datasets==4.8.5", "huggingface-hub==1.33.*"],
    "5.2": [],
}
# Each has only what it imports on the way to a model's tensors. The rest needs a GPU.
SERVERS = {
    "vllm": """
        vllm==0.36.0 cachetools==8.0.5 cbor2==6.4.0 compressed-tensors==0.20.1 einops==0.8.2
        llguidance==1.7.6 loguru==0.8.0 msgspec==0.23.0 prometheus-client==0.27.0 py-cpuinfo==9.0.0
        pybase64==1.6.0 sentencepiece==0.2.3 uvloop==0.24.0
    """,
    "sglang": """
        sglang==1.0.1 apache-tvm-ffi==0.1.11 compressed-tensors==0.18.0 gguf==0.19.0 kernels==0.14.1
        kernels-data==0.16.2 loguru==0.8.0 meteorjson==3.13.0 mistral-common==1.13.1 msgspec==0.23.0
        pybase64==1.6.0 pycountry==26.2.16 pydantic-extra-types==2.11.1 sentencepiece==0.2.3
        tiktoken==0.14.0 transformers==5.19.0 zstandard==0.26.0
    """,
    "ray": "ray==2.61.0 grpcio==1.86.1 msgpack==1.2.4 protobuf==7.37.1",
}
NEWEST_FACTS = "newest.json"
"""A file that only the environment of `--newest` has, at its top."""


def newest_facts():
    """Return the newest `releases`, and the packages of those `servers` that have a newer one."""
    path = Path(sys.prefix, NEWEST_FACTS)
    return json.loads(path.read_text()) if path.exists() else {"releases": {}, "servers": {}}


def site_packages(python):
    return next(Path(python).parent.parent.glob("lib/python*/site-packages"))


def create(folder, with_pip=False):
    venv.create(folder, symlinks=True, clear=True, with_pip=with_pip)
    return str(folder / "bin" / "python")


def pip_install(python, *arguments):
    command = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@cache
def with_release(release):
    """Return a Python with this release of `kernels`, and this clone's kernel-lock."""
    return sys.executable if release == NEWEST else _with(release, RELEASES[release])


@cache
def with_datasets(release):
    """Return a Python with this release of `datasets`, and this clone's kernel-lock."""
    return _with(f"datasets-{release}", DATASETS[release]) if DATASETS[release] else sys.executable


@cache
def with_server(name):
    """Return a Python with one of `SERVERS`, and this clone's kernel-lock."""
    return _with(*_server(name))


def copy_of_server(name, folder, *, with_kernel_lock=True):
    """Return a Python with one of `SERVERS`, which the test may change."""
    return _link(_install(*_server(name)), folder, with_kernel_lock)


def _server(name):
    """Return the name of a server's folder, and pip's arguments."""
    newer = newest_facts()["servers"].get(name)
    arguments = ["--no-deps", "--no-compile", *(newer or SERVERS[name]).split()]
    return f"{name}-newest" if newer else name, arguments


def _with(name, arguments):
    installed = _install(name, arguments)
    folder = ROOT / ".cache" / "environments" / name
    with unless_built(folder, (installed, arguments, _OURS, ROOT)) as must_build:
        if must_build:
            _link(installed, folder)
    return str(folder / "bin" / "python")


def _link(installed, folder, with_kernel_lock=True):
    """Make an environment whose packages and scripts are those of the Python `installed`."""
    python = create(folder)
    site = site_packages(python)
    for entry in site_packages(installed).iterdir():
        if entry.name != "__pycache__":
            (site / entry.name).symlink_to(entry)
    if with_kernel_lock:
        (site / "_clone.pth").write_text(f"{ROOT}\n")
        (site / "kernel_lock.pth").symlink_to(ROOT / "startup" / "kernel_lock.pth")
    (site / "_shared.pth").unlink()  # It may name the packages of another clone.
    (site / "_shared.pth").write_text(f"{_OURS}\n")
    for script in Path(installed).parent.iterdir():
        if not (copy := folder / "bin" / script.name).exists():
            copy.write_text(script.read_text().replace(installed, python))
            copy.chmod(0o755)
    return python


def _install(name, arguments):
    """Install packages once, in `.cache` or in the folder that TEST_RELEASES names."""
    folder = Path(os.environ.get("TEST_RELEASES") or ROOT / ".cache" / "releases") / name
    with unless_built(folder, (arguments, sys.version)) as must_build:
        if must_build:
            python = create(folder)
            (site_packages(python) / "_shared.pth").write_text(f"{_OURS}\n")
            pip_install(python, *arguments)
    return str(folder / "bin" / "python")


@contextmanager
def unless_built(folder, inputs):
    """Lock `folder`, and yield whether it has yet to be built from these inputs."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    stamp = folder / "installed"
    with FileLock(f"{folder}.lock"):
        yield not stamp.exists() or stamp.read_text() != repr(inputs)
        stamp.write_text(repr(inputs))


def without(folder, *names):
    """Return a Python that has all that this one has, except these packages or files."""
    python = create(folder)
    site = site_packages(python)
    for entry in _OURS.iterdir():
        if entry.name.partition("-")[0] not in (*names, "__pycache__"):
            (site / entry.name).symlink_to(entry)
    return python


def path_of_a_copy(folder, *left_out):
    """Return a PATH with a `python` and a `kernel-lock` that `enable` may change."""
    python = without(folder, *left_out)
    program = Path(python).with_name("kernel-lock")
    program.write_text(f'#!/bin/sh\nexec {python} -m kernel_lock "$@"\n')
    program.chmod(0o755)
    return f"{program.parent}:{os.environ['PATH']}"


def pretend_h100(python):
    """Install a stand-in for torch that reports CUDA 12.8 and an H100."""
    torch = site_packages(python) / "torch"
    torch.mkdir()
    (torch / "version.py").write_text("__version__ = '2.9.1+cu128'; cuda = '12.8'; hip = None")
    (torch / "__init__.py").write_text(_TORCH_OF_AN_H100)


_TORCH_OF_AN_H100 = """
from types import SimpleNamespace as S
from . import version
__version__, compiled_with_cxx11_abi, GPU = version.__version__, lambda: True, (9, 0)
cuda = S(
    is_available=lambda: True,
    get_device_capability=lambda: GPU,
    get_device_properties=lambda _: S(major=GPU[0], minor=GPU[1]),
)
"""
