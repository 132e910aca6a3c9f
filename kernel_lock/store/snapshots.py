"""Pins as the sets of files that the cache works with, and the extra checks of a build."""

import glob
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path

from huggingface_hub import constants

from kernel_lock import limits
from kernel_lock.lock import releases
from kernel_lock.lock.file_sets import (
    ExtraChecks,
    Files,
    FileSet,
    LockedNames,
    Role,
    Snapshot,
    folders_above,
)
from kernel_lock.lock.metadata import Digest, parse_metadata
from kernel_lock.lock.pins import METADATA, Build, FilesPin, KernelPin
from kernel_lock.lock.table import Document
from kernel_lock.store.cache.layout import Layout, absolute_root
from kernel_lock.store.cache.pinned_folder import folder_of
from kernel_lock.store.cache.scan import stamp
from kernel_lock.util.fs import unique_name

_MODULE_FILE = re.compile(r"((?:.*/)?[^./]+)(?:\.pyc?|(?:\.[^./]+)?\.so)")

CARRIED_FILES = "files"
"""The name of the set that `sync` and `bundle` carry."""
OTHER_FILES = "other-files"
"""The name of the set of further files that jobs have asked for."""


def kernel_snapshot(pin: KernelPin) -> Snapshot:
    """Return the pin's snapshot, which has a set for each build, under the build's name."""
    sets = {name: build_files(build) for name, build in pin.builds.items()}
    return Snapshot(str(pin.spec), pin.repo_type, pin.repo, pin.commit, sets, cache_root())


def files_snapshot(pin: FilesPin, cache_dir: str | os.PathLike[str] | None = None) -> Snapshot:
    root = absolute_root(cache_dir) if cache_dir else hub_cache_root()
    rules = ExtraChecks()
    if pin.excluded:
        rules.fingerprint = hashlib.sha256("\n".join(sorted(pin.excluded)).encode()).hexdigest()[:8]
    sets = {CARRIED_FILES: FileSet(Role.FILES, CARRIED_FILES, "", pin.files, rules)}
    return Snapshot(pin.spec.title, pin.repo_type, pin.repo, pin.commit, sets, root)


def build_files(build: Build) -> FileSet:
    rules = BuildChecks(build.metadata)
    return FileSet(Role.BUILD, build.name, f"build/{build.name}", build.files, rules)


def other_files(pin: FilesPin, paths: Iterable[str]) -> FileSet:
    """Return the set of those of these files that the commit has, and `sync` doesn't carry."""
    every = FileSet(Role.FILES, OTHER_FILES, "", pin.other_files)
    return every.only(pin.other_files.keys() & paths)


def pinned_folder(pin: FilesPin) -> Path:
    """Return the folder in which jobs get the model, after a `sync`."""
    snapshot = files_snapshot(pin)
    return folder_of(Layout.of(snapshot), snapshot.sets[CARRIED_FILES])


def cache_root() -> Path:
    """Return the cache folder that the installed `kernels` uses. Models may use another."""
    root = os.environ.get("KERNELS_CACHE") or constants.HF_HUB_CACHE
    if legacy := os.environ.get("HF_KERNELS_CACHE"):
        installed = next((found.version for found in distributions(name="kernels")), None)
        if releases.release_of(installed) in releases.HEEDS_HF_KERNELS_CACHE:
            root = legacy
    return absolute_root(root)


def hub_cache_root() -> Path:
    """Return the shared cache, also in a job that has a cache of its own."""
    return absolute_root(constants.HF_HUB_CACHE)


def has_metadata(layout: Layout, build: FileSet) -> bool:
    """Tell whether the cached `metadata.json` matches the lock."""
    path = layout.folder(build) / METADATA
    with suppress(OSError):
        if (found := stamp(path)) and found.size <= limits.DOCUMENT_BYTES:
            return hashlib.sha256(path.read_bytes()).hexdigest() == build.rules.fingerprint
    return False


class BuildChecks(ExtraChecks):
    """A build's extra checks: for shadowed modules, and against the digest in its metadata."""

    early_file = METADATA  # `kernels` reads it before it decides to load.
    reference = f"the lock or from the digest in its {METADATA}"
    why_changed = "A kernel that writes to its own files can cause this"

    def __init__(self, metadata_sha256: str | None) -> None:
        self.fingerprint = metadata_sha256

    def locked_names(self, files: Files) -> LockedNames:
        return LockedModules(files)

    def rejected(
        self, folder: Path, files: Files, hash_of: Callable[[str, str], bytes]
    ) -> Iterator[str]:
        """Yield the files that don't match the digest in the build's `metadata.json`.

        That digest is what a publisher signs, and is stronger than git's SHA-1.
        """
        if self.fingerprint is None:
            return
        content = (folder / METADATA).read_bytes()
        if hashlib.sha256(content).hexdigest() != self.fingerprint:
            yield METADATA
            return
        # The lock has vouched for this very metadata, so it parses.
        document = Document(folder / METADATA, "", "run `kernel-lock update`")
        digest = Digest.of(parse_metadata(content, document))
        if digest and digest.algorithm in hashlib.algorithms_available:
            for path in digest.files_to_read(files):
                if not digest.accepts(path, hash_of(path, digest.algorithm)):
                    yield path

    def before_repair(self, file: Path, is_unchanged: Callable[[], bool]) -> None:
        drop_bytecode(file, is_unchanged)


class LockedModules(LockedNames):
    """A build's paths as Python modules, to find the files that would shadow them.

    Other unlocked files don't count as damage: a kernel may compile into its own folder, and macOS
    leaves `._` files.
    """

    @cached_property
    def _importable(self) -> set[str]:
        """Return the modules without their suffix, and the folders that import as packages."""
        modules = {found[1] for found in map(_MODULE_FILE.fullmatch, self._paths) if found}
        return modules | folders_above(modules)

    def must_scan(self, folder: str) -> bool:
        return folder in self.folders or folder in self._importable

    def are_shadowed_by(self, path: str) -> bool:
        if not (found := _MODULE_FILE.fullmatch(path)):
            return False
        package, _, name = found[1].rpartition("/")
        if name == "__init__":
            return not package or package in self._importable
        return found[1] in self._importable


def drop_bytecode(source: Path, is_unchanged: Callable[[], bool]) -> None:
    """Remove the bytecode of `source`, but stop if another process has repaired that file."""
    if source.suffix != ".py":
        return
    folder = source.with_name("__pycache__")
    if folder.is_symlink():  # No removal may follow it out of the cache.
        folder.unlink(missing_ok=True)
    for compiled in list(folder.glob(f"{glob.escape(source.stem)}.*.pyc")):
        if not is_unchanged():
            return
        try:
            compiled.unlink(missing_ok=True)
        except PermissionError:
            # Another user's job made the folder. Renaming it takes only the right to its parent.
            with suppress(FileNotFoundError):
                folder.rename(folder.with_name(f"__pycache__.{unique_name()}"))
