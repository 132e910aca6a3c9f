"""Paths of a repository and a snapshot in the standard Hugging Face cache."""

import os
import re
from pathlib import Path
from typing import cast

from kernel_lock.lock.blob import Blob
from kernel_lock.lock.file_sets import FileSet, Snapshot
from kernel_lock.lock.spec import RepoType
from kernel_lock.store.cache.location import shared_cache

_SNAPSHOT_PATH = re.compile(r"/(?:kernel|model)s--([^/]+)/snapshots/([0-9a-f]{40,64})/")


def absolute_root(root: str | os.PathLike[str]) -> Path:
    """Return the absolute path of the cache that holds the files: never a job's own."""
    return Path(shared_cache(os.path.abspath(os.path.expanduser(root))))


def repo_folder(repo_type: str, repo: str) -> str:
    return f"{repo_type}s--{repo.replace('/', '--')}"


def repo_name(folder: str) -> str:
    """Return the name of the repository that has this folder in a cache."""
    return folder.partition("--")[2].replace("--", "/")


def repo_type(folder: str) -> RepoType:
    """Return the type of the repository that has this folder in a cache."""
    return cast(RepoType, folder.partition("s--")[0])


def snapshot_containing(path: Path) -> tuple[str, str] | None:
    """Return the repository, in lower case, and the commit that a path in a cache belongs to."""
    found = _SNAPSHOT_PATH.search(f"{path}/")
    return found and (found[1].replace("--", "/").lower(), found[2])


def relative_blobs_path(repo_path: str) -> str:
    """Return the relative path to `blobs` from the folder that holds this file of a snapshot."""
    return f"{'../' * (repo_path.count('/') + 2)}blobs"


class RepoLayout:
    """The paths of one repository's folders in a cache."""

    def __init__(self, root: Path, name: str) -> None:
        self.root = root
        self.name = name
        self.repo = root / name
        self.blobs = self.repo / "blobs"
        self.snapshots = self.repo / "snapshots"
        self.locks = root / ".locks" / name
        # Without a ref, `hf cache prune` deletes a snapshot. A `refs/vN` would not do:
        # other programs would take our pin for the branch's head.
        self.refs = self.repo / "refs" / "kernel-lock"
        # Inside the repository's folder, `hf cache` ignores these, and removes them with it.
        self.own = self.repo / ".kernel-lock"
        self.receipts = self.own / "verified"
        self.staging = self.own / "staging"
        self.records = self.own / "fetched"
        self.users = self.own / "users"
        self.views = self.own / "views"  # Users have saved paths that 0.2 handed out in here.
        self.removals = self.own / "pruning"

    def blob(self, blob: Blob) -> str:
        return f"{self.blobs}/{blob.digest}"

    def at(self, commit: str) -> "Layout":
        return Layout(self.root, self.name, commit)


class Layout(RepoLayout):
    """The paths of one commit of a repository in a cache."""

    def __init__(self, root: Path, name: str, commit: str) -> None:
        super().__init__(root, name)
        self.commit = commit
        self.snapshot = self.snapshots / commit
        self.ref = self.refs / commit

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Layout":
        name = repo_folder(snapshot.repo_type, snapshot.repo)
        return cls(snapshot.cache_root, name, snapshot.commit)

    def folder(self, files: FileSet) -> Path:
        return self.snapshot / files.folder

    def blobs_seen_from(self, files: FileSet) -> str:
        """Return the path by which the links of a set of files reach the `blobs` folder."""
        return f"{self.folder(files)}/{relative_blobs_path(files.repo_path(''))}"

    def record(self, files: FileSet) -> Path:
        return self.records / self.commit / files.name
