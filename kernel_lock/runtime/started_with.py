"""The pins that a job started with, handed down to its processes in their environment.

This runs at interpreter start, so it imports nothing, and takes the commits from the lock's
text without parsing it. What it misses is added when a process does parse the lock.
"""

from __future__ import annotations

import os

VARIABLE = "_KERNEL_LOCK_STARTED_WITH"
_COMMIT_DIGITS = 16


def start_job(location: str) -> None:
    os.environ[VARIABLE] = _job(location)
    try:
        with open(_likely_lock(location), "rb") as file:
            kernels = file.read().split(b"\n[[kernel]]")[1:]
    except OSError:
        return  # The first request will say so.
    remember({_value(kernel, b"spec"): _value(kernel, b"commit") for kernel in kernels})


def join_job(location: str) -> None:
    """Start one, unless this process belongs to a job with the same lock."""
    if os.environ.get(VARIABLE, "").partition(" ")[0] != _job(location):
        start_job(location)


def remember(commits: dict[str, str]) -> None:
    """A spec that the job already has keeps its commit."""
    known = _commits()
    new = (
        f" {_key(spec)}={commit[:_COMMIT_DIGITS]}"
        for spec, commit in commits.items()
        if commit.isalnum() and _key(spec) not in known
    )
    os.environ[VARIABLE] = os.environ.get(VARIABLE, "") + "".join(new)


def commit_of(spec: str) -> str | None:
    """Its first digits."""
    return _commits().get(_key(spec))


def _commits() -> dict[str, str]:
    entries = os.environ.get(VARIABLE, "").split(" ")[1:]
    return {key: commit for key, _, commit in (entry.partition("=") for entry in entries)}


def _job(location: str) -> str:
    # A Jupyter server runs for weeks, and each kernel that it starts is a job of its own.
    return _digest(f"{location} {os.environ.get('JPY_PARENT_PID')}")


def _key(spec: str) -> str:
    repo, _, ref = spec.partition("@")
    return _digest(f"{repo.lower()}@{ref}")


def _digest(text: str) -> str:
    """Short, so that the most kernels that a lock may hold fit in one variable."""
    return f"{int.from_bytes(os.fsencode(text), 'big') % (2**64 - 59):x}"


def _value(table: bytes, key: bytes) -> str:
    _, found, rest = table[:4096].partition(b'\n%b = "' % key)
    return rest.partition(b'"')[0].decode(errors="replace") if found else ""


def _likely_lock(location: str) -> str:
    """As `find_lock` would find it, but for a `lockfile` setting, which needs a parser."""
    folder = location.removesuffix(f"{os.sep}pyproject.toml")
    while os.path.isdir(folder):
        if os.path.isfile(pyproject := os.path.join(folder, "pyproject.toml")):
            with open(pyproject, "rb") as file:
                settings = file.read()
        else:
            settings = b""
        if b"lockfile =" in settings.replace(b'lockfile = "kernel-lock.toml"', b""):
            break
        for name in ("kernel-lock.toml", "kernels.lock"):
            if os.path.isfile(path := os.path.join(folder, name)):
                return path
        if b"tool.kernel-lock" in settings or folder == os.path.dirname(folder):
            break
        folder = os.path.dirname(folder)
    return folder
