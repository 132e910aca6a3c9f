"""The commits that a job started with, which its processes inherit in an environment variable.

The module runs at interpreter start, so it scans the lock's text for the commits and doesn't
parse it. Any that it misses are added when a process does parse the lock.
"""

from __future__ import annotations

import os

from kernel_lock import limits
from kernel_lock.lock.location import locate_lock

VARIABLE = "_KERNEL_LOCK_STARTED_WITH"
_COMMIT_DIGITS = 16
_MAX_CHARACTERS = 120_000  # Linux starts no process that has a variable of over 128 KiB.
_HEAD_BYTES = 4096
# The values of `Kind`, which name the tables of the lock.
_FILE_KINDS = ("model", "dataset", "metric")
_KINDS = ("kernel", *_FILE_KINDS)


def start_job(location: str) -> None:
    """Start a new job: replace the inherited commits with those that the lock holds now."""
    lock = locate_lock(location) or location
    os.environ[VARIABLE] = ",".join(sorted(_job_names(location, lock)))
    text = _read(lock, limits.LOCK_BYTES)
    remember({key: commit for kind in _KINDS for key, commit in _scan(text, kind).items()})


def join_job(location: str) -> None:
    """Start a job, unless this process already belongs to one with the same lock."""
    inherited = os.environ.get(VARIABLE, "").partition(" ")[0].split(",")
    if _job_names(location, locate_lock(location) or location).isdisjoint(inherited):
        start_job(location)


def remember(pins: dict[tuple[str, str], str]) -> None:
    """Add commits, by kind and spec, to the job's variable. Known specs keep their commit."""
    commits = {_key(kind, spec): commit for (kind, spec), commit in pins.items()}
    text = os.environ.get(VARIABLE, "")
    known = {entry.partition("=")[0] for entry in text.split(" ")[1:]}
    kinds = {kind for kind, _ in pins}
    text += "".join(f" {kind}s" for kind in _FILE_KINDS if kind in kinds and not has(kind))
    text += "".join(
        f" {key}={commit[:_COMMIT_DIGITS]}"
        for key, commit in commits.items()
        if commit.isalnum() and commit.isascii() and key not in known
    )
    if len(text) > _MAX_CHARACTERS:
        text = text[:_MAX_CHARACTERS].rpartition(" ")[0]
    os.environ[VARIABLE] = text


def commit_of(kind: str, spec: str) -> str | None:
    """Return a prefix of a spec's commit at the job's start, or `None` if it had none."""
    _, found, rest = os.environ.get(VARIABLE, "").partition(f" {_key(kind, spec)}=")
    return rest.partition(" ")[0] if found else None


def has(*kinds: str) -> bool:
    """Tell whether the lock has held a pin of any of these kinds since the job started."""
    words = os.environ.get(VARIABLE, "").split(" ")
    return any(f"{kind}s" in words for kind in kinds)


def has_files() -> bool:
    return has(*_FILE_KINDS)


def may_hold_files(location: str) -> bool:
    """Tell whether the lock may hold more than kernels, or has done so since the job started.

    The answer is true for a lock that can't be read.
    """
    return has_files() or lock_version(locate_lock(location) or location) != b"1"


def lock_version(lock: str) -> bytes | None:
    """Return the text of a lock's version, or `None` if it can't be read."""
    lines = _read(lock, _HEAD_BYTES, whole=False).splitlines()
    pairs = (line.partition(b"#")[0].partition(b"=") for line in lines)
    return next((value.strip() for key, _, value in pairs if key.strip() == b"lock-version"), None)


def _job_names(location: str, lock: str) -> set[str]:
    """Return the ids of a job with this lock: a hash of each form of the lock's path.

    There are several because a symbolic link to the lock may move while the job runs.
    """
    # A Jupyter server runs for weeks, and each kernel that it starts is a job of its own.
    server = os.environ.get("JPY_PARENT_PID")
    return {_digest(f"{path} {server}") for path in (location, lock, os.path.realpath(lock))}


def _key(kind: str, spec: str) -> str:
    repo, _, ref = spec.partition("@")
    prefix = "" if kind == "kernel" else f"{kind} "
    return _digest(f"{prefix}{repo.lower()}@{ref}")


def _digest(text: str) -> str:
    """Return a short hash, without the time that importing `hashlib` takes."""
    return f"{int.from_bytes(text.encode(errors='surrogatepass'), 'big') % (2**64 - 59):x}"


def _read(path: str, limit: int, *, whole: bool = True) -> bytes:
    """Return up to `limit` bytes of a local file, or no bytes if the file can't be read.

    With `whole`, a larger file gives no bytes too. No error is raised at start-up, because the
    job's first request for a kernel or model reads the file again and reports it.
    """
    try:
        if not os.path.isfile(path) or (whole and os.path.getsize(path) > limit):
            return b""
        with open(path, "rb") as file:
            return file.read(limit)
    except OSError:
        return b""


def _scan(text: bytes, kind: str) -> dict[tuple[str, str], str]:
    """Return the commits of one kind in a lock's text, by kind and spec."""
    commits, start = {}, 0
    for _ in range(limits.KERNELS_PER_LOCK):
        if not (start := text.find(b"\n[[%b]]" % kind.encode(), start) + 1):
            break
        table = text[start : start + _HEAD_BYTES]
        commits[kind, _value(table, b"spec")] = _value(table, b"commit")
    return commits


def _value(table: bytes, key: bytes) -> str:
    _, found, rest = table.partition(b'\n%b = "' % key)
    return rest.partition(b'"')[0].decode(errors="replace") if found else ""
