"""What protects cached files from pruning: records of fetches, of users and of the last use.

A fetch record lists what we fetched, and its mtime is the set's last use. It is a line of JSON.
A job can fetch thousands of a commit's files one by one, so each later fetch appends a line.

A job marks a set as used, and then waits while a removal is announced. `prune` announces one, and
then looks at the set's last use. So either `prune` sees the use and touches nothing, or the job
waits, and finds the set gone.
"""

import hashlib
import json
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from kernel_lock import limits
from kernel_lock.lock.blob import Blob, is_safe_path
from kernel_lock.lock.file_sets import ExtraChecks, FileSet, Role, Snapshot, file_texts
from kernel_lock.store.cache.layout import Layout, RepoLayout
from kernel_lock.store.cache.scan import Scan
from kernel_lock.util.fs import files_below, put_text, unique_name

# "metadata" is the format's word for a set's early file.
Placed = Literal["nothing", "metadata", "all"]
BUILDS_FOLDER = "build"
"""The folder that holds a kernel's builds."""


@dataclass(frozen=True)
class FetchRecord:
    """The files of a set that we put into the cache."""

    files: FileSet
    """The set, cut down to the files that we fetched ourselves."""
    placed: Placed
    """How much of the set we wrote. After a failed fetch, other programs may add to it."""
    is_addition: bool = False
    """Whether these files come on top of those that the set's record has already."""

    @classmethod
    def read(cls, path: Path) -> "FetchRecord | None":
        """Return the record, or `None` if it is gone or we understand none of its lines."""
        with suppress(OSError):
            lines = path.read_bytes().splitlines()
            if parts := [part for line in lines if (part := cls._parse(line, path.name))]:
                files = {name: blob for part in parts for name, blob in part.files.files.items()}
                return cls(replace(parts[-1].files, files=files), parts[-1].placed)
        return None

    @classmethod
    def _parse(cls, line: bytes, set_name: str) -> "FetchRecord | None":
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            fields = json.loads(line)
            # Up to 0.2, the record of a build had `files`, and named no folder.
            folder = fields.get("folder", f"{BUILDS_FOLDER}/{set_name}")
            texts = fields["paths" if "folder" in fields else "files"]
            parsed = {name: Blob.parse(text) for name, text in texts.items()}
            files = {name: blob for name, blob in parsed.items() if blob and is_safe_path(name)}
            is_inside = folder == "" or is_safe_path(folder)
            if files == parsed and is_inside and fields["placed"] in get_args(Placed):
                rules = ExtraChecks()
                rules.fingerprint = fields["metadata"]
                fetched = FileSet(_role_of(folder), set_name, folder, files, rules)
                return cls(fetched, fields["placed"])
        return None

    def write(self, place: Path, *, temporary: Path) -> None:
        if not self.is_addition:
            return put_text(place, self.text(), temporary=temporary)
        with place.open("a") as file:
            file.write(f"\n{self.text()}")  # Also after a line that a kill has cut short.

    def text(self) -> str:
        fields = {
            "placed": self.placed,
            "metadata": self.files.rules.fingerprint,
            "folder": self.files.folder,
            "paths": file_texts(self.files.files),
        }
        return json.dumps(fields)

    def places(self, layout: Layout) -> list[Path]:
        """Return the paths that pruning the set removes: its folder, or the files we fetched."""
        folder = layout.folder(self.files)
        if self.files.role is Role.FILES:
            return [folder / path for path in self.files.files]
        return [folder]


def records_of_fetch(scan: Scan, paths: Collection[str]) -> tuple[FetchRecord, FetchRecord] | None:
    """Return the fetch records to write before and after these files are fetched.

    A repair gives `None`, because it doesn't change who fetched the set.
    """
    place = scan.layout.record(scan.set)
    if scan.set.role is Role.FILES:
        new = {path: scan.files[path] for path in paths if path not in scan.stamps}
        fetch = FetchRecord(replace(scan.set, files=new), "nothing", place.exists())
        return (fetch, replace(fetch, placed="all")) if new else None
    record = FetchRecord.read(place)
    before: Placed = "nothing"
    if os.path.lexists(scan.folder):
        if not (scan.is_absent and record and record.placed == "metadata"):
            return None
        before, paths = "metadata", {*paths, *record.files.files}
    files = {path: blob for path, blob in scan.files.items() if path in paths}
    after: Placed = "all" if files == scan.files else "metadata"
    fetched = replace(scan.set, files=files)
    return FetchRecord(fetched, before), FetchRecord(fetched, after)


class CacheUser(NamedTuple):
    commit: str
    host: str
    lock: Path
    name: str

    def is_at(self, lock: Path) -> bool:
        """Tell whether this is that lock's note. Another container can have one at its path."""
        is_same_path = os.path.realpath(self.lock) == os.path.realpath(lock)
        is_here = self.host == os.uname().nodename or self.name == _user_name(self.lock)
        return is_same_path and is_here


def _user_name(lock: Path) -> str:
    """Return a name for a project that is the same on every node that mounts its folder."""
    inode = 0
    with suppress(OSError):
        inode = lock.parent.stat().st_ino
    return hashlib.sha256(b"%d %b" % (inode, os.fsencode(lock))).hexdigest()[:16]


def note_user(snapshot: Snapshot, lock: Path) -> None:
    """Note that this lock uses the snapshot, if we fetched any of it and may write to the cache."""
    layout, path = Layout.of(snapshot), os.fsencode(lock)
    place = layout.users / layout.commit / _user_name(lock)
    with suppress(OSError):
        if not place.exists() and (layout.records / layout.commit).exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(b"%b\n%b" % (os.fsencode(os.uname().nodename), path))


def users_of(repo: RepoLayout) -> list[CacheUser]:
    users = []
    for place in files_below(repo.users):
        host = lock = ""  # A note that we can't read stands for a user that we don't know.
        with suppress(OSError):
            host, _, lock = os.fsdecode(place.read_bytes()).partition("\n")
        users.append(CacheUser(place.parent.name, host, Path(lock), place.name))
    return users


def _role_of(folder: str) -> Role:
    if not folder:
        return Role.FILES
    return Role.BUILD if folder.startswith(f"{BUILDS_FOLDER}/") else Role.BINARIES


def restore_ref(layout: Layout) -> None:
    """Write the ref that keeps a snapshot from `hf cache prune`, if it is missing."""
    if not os.path.exists(layout.ref):
        with suppress(OSError):  # The cache may be read-only.
            layout.staging.mkdir(parents=True, exist_ok=True)
            write_ref(layout, temporary=layout.staging / f"ref.{unique_name()}")


def write_ref(layout: Layout, *, temporary: Path) -> None:
    # No newline: `huggingface_hub` would keep it.
    put_text(layout.ref, layout.commit, temporary=temporary)


def mark_used(layout: Layout, files: FileSet) -> None:
    """Mark a set of files as in use, so that `prune` spares it. Wait for a running removal."""
    try:
        os.utime(layout.record(files))
    except OSError:  # The set isn't ours, so it is never pruned, or the cache is read-only.
        return
    with suppress(OSError):
        for entry in list(os.scandir(layout.removals)):
            _wait_until_gone(entry.path)


@contextmanager
def announced_removal(layout: RepoLayout) -> Iterator[None]:
    """Make starting jobs wait while the `with` block chooses files and removes them."""
    layout.removals.mkdir(exist_ok=True)
    notice = layout.removals / unique_name()
    notice.touch()
    try:
        yield
    finally:
        notice.unlink(missing_ok=True)


def _wait_until_gone(notice: str) -> None:
    deadline = time.monotonic() + limits.STALL_SECONDS
    with suppress(OSError):
        while time.time() - os.stat(notice).st_mtime < limits.STALL_SECONDS:
            if time.monotonic() > deadline:  # The file server's clock is ahead of ours.
                break
            time.sleep(0.01)
        os.unlink(notice)  # Its `prune` was killed.
