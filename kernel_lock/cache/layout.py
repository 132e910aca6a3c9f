"""Where a pin's files are in the standard Hugging Face cache."""

import os
import re
from pathlib import Path

from huggingface_hub import constants

from kernel_lock.lock.blob import Blob
from kernel_lock.lock.model import Build, Pin
from kernel_lock.targets import releases


def cache_root() -> Path:
    root = os.environ.get("KERNELS_CACHE") or constants.HF_HUB_CACHE
    if legacy := os.environ.get("HF_KERNELS_CACHE"):
        from importlib.metadata import distributions

        installed = next((found.version for found in distributions(name="kernels")), None)
        if releases.release_of(installed) in releases.HEEDS_HF_KERNELS_CACHE:
            root = legacy
    return Path(os.path.abspath(os.path.expanduser(root)))


def snapshot_around(path: Path) -> tuple[str, str] | None:
    """The repository, in lower case, and the commit of a path in a cache."""
    found = re.search(r"/(?:kernel|model)s--([^/]+)/snapshots/([0-9a-f]{40,64})/", f"{path}/")
    return found and (found[1].replace("--", "/").lower(), found[2])


class Layout:
    def __init__(self, root: Path, pin: Pin) -> None:
        self.root = root
        self.name = f"{pin.repo_type}s--{pin.repo.replace('/', '--')}"
        self.repo = root / self.name
        self.blobs = self.repo / "blobs"
        self.snapshot = self.repo / "snapshots" / pin.commit
        self.locks = root / ".locks" / self.name
        # Without a ref, `hf cache prune` deletes the snapshot. A `refs/vN` would not do:
        # other programs would take our pin for the branch's head.
        self.ref = self.repo / "refs" / "kernel-lock" / pin.commit
        # Inside the repository's folder, `hf cache` ignores these, and removes them with it.
        self.receipts = self.repo / ".kernel-lock" / "verified"
        self.staging = self.repo / ".kernel-lock" / "staging"

    def blob(self, blob: Blob) -> str:
        return f"{self.blobs}/{blob.digest}"

    def build(self, build: Build) -> Path:
        return self.snapshot / "build" / build.name
