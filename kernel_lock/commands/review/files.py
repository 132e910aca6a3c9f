"""Finding the files that differ between two pins, from their hashes alone."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kernel_lock import limits
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.pins import METADATA, SIGNATURE, Build, FilesPin, KernelPin
from kernel_lock.lock.target import parse_variant
from kernel_lock.project.default_files import is_weights

_COMPILED_CODE = re.compile(
    r"\.(so(\.\d+)*|pyd|pyc|dll|dylib|exe|cubin|fatbin|hsaco|metallib|spv|whl)$"
)
_BINARY = re.compile(rf"{_COMPILED_CODE.pattern}|\.(a|o|lib|co|zip|bin)$")
# Loading a pickle can run code. OpenVINO's `.bin` files are plain numbers.
_PICKLE = re.compile(r"(?!openvino_.*\.bin$).*\.(bin|pt|pth|ckpt|pkl|pickle|joblib)")
# Files whose text is reviewed even if the repository stores them as large files.
_TEXT_SUFFIXES = (".py",)
_COMMIT_TEXT_SUFFIXES = (*_TEXT_SUFFIXES, ".json", ".jinja", ".txt", ".yaml", ".yml", ".md")
_BUILD_HASH = re.compile(r"_[0-9a-f]{7,40}(_dirty)?(?=\.)")


class FileVersion(NamedTuple):
    """One file as it was before a change, or as it is after."""

    path: str
    blob: Blob
    build: Build | None = None
    """One of the builds that have the file. `None` unless it is a kernel's."""

    @property
    def repo_path(self) -> str:
        return self.build.repo_path(self.path) if self.build else self.path


@dataclass(frozen=True)
class FileChange:
    """A file that was added, removed or changed, in the same way in each of `builds`."""

    old: FileVersion | None
    new: FileVersion | None
    builds: tuple[str, ...] = ()
    """Names of a kernel's builds. Empty for any other file."""
    is_data: bool = False
    """Whether it is a data set's data, which a review never downloads."""

    @property
    def versions(self) -> list[FileVersion]:
        return [each for each in (self.old, self.new) if each]

    @property
    def path(self) -> str:
        return self.versions[-1].path

    @property
    def status(self) -> Literal["added", "removed", "changed"]:
        return "changed" if self.old and self.new else "added" if self.new else "removed"

    @property
    def is_binary(self) -> bool:
        text_suffixes = _TEXT_SUFFIXES if self.builds else _COMMIT_TEXT_SUFFIXES
        blob = self.versions[-1].blob
        return self.is_weights or self.is_pickle or _is_binary(self.path, blob, text_suffixes)

    @property
    def is_metadata(self) -> bool:
        return bool(self.builds) and self.path == METADATA

    @property
    def is_signature(self) -> bool:
        return bool(self.builds) and self.path == SIGNATURE

    @property
    def is_weights(self) -> bool:
        return not (self.builds or self.is_data) and is_weights(self.path)

    @property
    def is_remote_code(self) -> bool:
        return not self.builds and self.path.endswith(".py")

    @property
    def is_compiled_code(self) -> bool:
        """Whether this is a library or a program, outside a kernel."""
        return not self.builds and bool(_COMPILED_CODE.search(self.path))

    @property
    def is_pickle(self) -> bool:
        if self.is_data and self.path.endswith(".bin"):  # Tokens, as a rule.
            return False
        return not self.builds and bool(_PICKLE.fullmatch(posixpath.basename(self.path)))


def _is_binary(path: str, blob: Blob, text_suffixes: tuple[str, ...]) -> bool:
    return bool(_BINARY.search(path)) or not (blob.in_git or path.endswith(text_suffixes))


class ComparableBuilds:
    """The old builds to compare a new build with: those for its backend, or else all."""

    def __init__(self, old: KernelPin | None) -> None:
        self._all = list(old.builds.values()) if old else []
        self._by_backend: dict[str | None, list[Build]] = {}
        for build in self._all:
            self._by_backend.setdefault(_backend(build), []).append(build)

    def of(self, build: Build) -> list[Build]:
        return self._by_backend.get(_backend(build), self._all)[: limits.DIFF_OLD_BUILDS]


def _backend(build: Build) -> str | None:
    return variant.backend if (variant := parse_variant(build.name)) else None


def commit_file_changes(old: FilesPin | None, new: FilesPin) -> list[FileChange]:
    """List the changes among the files that a job may read, whether or not they are carried."""
    before = (
        {path: FileVersion(path, blob) for path, blob in old.readable_files.items()} if old else {}
    )
    after = {path: FileVersion(path, blob) for path, blob in new.readable_files.items()}
    pairs = ((before.get(path), after.get(path)) for path in sorted({*before, *after}))
    return [FileChange(was, now) for was, now in pairs if was != now]


def kernel_file_changes(old: KernelPin | None, new: KernelPin) -> list[FileChange]:
    """List each change of a kernel's file once, however many builds share it.

    A new build is compared with the most similar old one. Files that its peers had are skipped.
    """
    before, peers = old.builds if old else {}, ComparableBuilds(old)
    groups: defaultdict[object, list[tuple[FileVersion | None, FileVersion | None, str]]]
    groups = defaultdict(list)
    for name, build in new.builds.items():
        others = [] if name in before else peers.of(build)
        known = {file for each in others for file in each.files.items()}
        base = before.get(name) or _most_similar(build, others)
        for was, now in _pairs(base, build):
            if name in before or (now and (now.path, now.blob) not in known):
                groups[was and was[:2], now and now[:2]].append((was, now, name))
    changes = [
        FileChange(*group[0][:2], tuple(name for *_, name in group)) for group in groups.values()
    ]
    return sorted(changes, key=lambda change: (change.path, change.builds))


def new_binaries(old: KernelPin | None, new: KernelPin) -> dict[str, list[FileVersion]]:
    """Find the binaries that are not rebuilds of old ones, grouped by name without build ids."""
    found: defaultdict[str, list[FileVersion]] = defaultdict(list)
    peers = ComparableBuilds(old)
    for build in new.builds.values():
        bases = [old.builds[build.name]] if old and build.name in old.builds else peers.of(build)
        before = [*map(_binaries, bases)]
        for name, paths in _binaries(build).items():
            had = max((each.get(name, []) for each in before), key=len, default=[])
            if len(paths) > len(had):
                found[name] += [
                    FileVersion(path, build.files[path], build) for path in paths if path not in had
                ]
    return found


def _binaries(build: Build) -> dict[str, list[str]]:
    paths = defaultdict(list)
    for path, blob in build.files.items():
        if _is_binary(path, blob, _TEXT_SUFFIXES):
            paths[_path_without_id(build, path)].append(path)
    return paths


def _path_without_id(build: Build, path: str) -> str:
    """Return a library's path with `*` in place of the build's id, which each rebuild changes."""
    if build.id and f"{build.id}." in path:
        return path.replace(f"{build.id}.", "*.")
    return _BUILD_HASH.sub("_*", path)


def _most_similar(build: Build, others: list[Build]) -> Build | None:
    def likeness(other: Build) -> tuple[int, int]:
        words = set(other.name.split("-")) & set(build.name.split("-"))
        return len(other.files.items() & build.files.items()), len(words)

    return max(others, key=likeness, default=None)


def _pairs(
    old: Build | None, new: Build
) -> Iterator[tuple[FileVersion | None, FileVersion | None]]:
    before = {path: FileVersion(path, b, old) for path, b in old.files.items()} if old else {}
    gone = before.keys() - new.files.keys()
    renamed = {_path_without_id(old, path): path for path in sorted(gone)} if old else {}
    for path, blob in new.files.items():
        was = before.pop(path, None) or before.pop(
            renamed.pop(_path_without_id(new, path), ""), None
        )
        if was is None or (was.path, was.blob) != (path, blob):
            yield was, FileVersion(path, blob, new)
    yield from ((was, None) for was in before.values())
