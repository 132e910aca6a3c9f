"""A model's small files, in a folder or on the Hub, and the other models that they point to."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import huggingface_hub

from kernel_lock import limits
from kernel_lock.errors import KernelLockError, UnavailableError, file_errors
from kernel_lock.lock.blob import is_safe_path
from kernel_lock.lock.pins import FilesPin
from kernel_lock.lock.spec import Spec
from kernel_lock.project.default_files import PIPELINE_INDEXES
from kernel_lock.remote.hub import Repo, is_offline
from kernel_lock.remote.hub_api import Api

HEADER_BYTES = 4096
ADAPTER = "adapter_config.json"

LinkKind = Literal["base", "component", "code"]


class InvalidJsonError(KernelLockError):
    """A file is not JSON, or is nested too deeply to be a configuration."""


@dataclass(frozen=True)
class Folder:
    """A model's folder on disk."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def below(self, name: str) -> "Folder":
        return Folder(self.path / name)

    def read(self, name: str) -> bytes | None:
        """Return a small file's content, or `None` if there is no such file."""
        return _read(self.path / name) if os.path.lexists(self.path / name) else None

    def header(self, name: str) -> bytes:
        """Return the first bytes of a file of any size."""
        return _read(self.path / name, HEADER_BYTES)


@dataclass(frozen=True)
class Repository:
    """A folder of a repository. Offline, its files are read from the cache."""

    spec: Spec
    api: Api | None
    pin: FilesPin | None = None
    """The pin whose commit is read, and whose hashes the files must match."""
    prefix: str = ""

    def __str__(self) -> str:
        return f"{self.spec.repo}/{self.prefix}".rstrip("/")

    def below(self, name: str) -> "Repository":
        return replace(self, prefix=f"{self.prefix}{name}/")

    def read(self, name: str) -> bytes | None:
        """Return a small file's content, or `None` if there is no such file."""
        path = self.prefix + name
        if self.pin:
            return self._read_pinned(self.pin, path)
        if is_offline():
            return _read(cached) if (cached := self._in_cache(path)) else None
        return self._hub().document(self._repo, self._revision, path)

    def header(self, name: str) -> bytes:
        """Return the first bytes of a file of any size."""
        path, subject = self.prefix + name, f"{name} of {self}"
        if (self.pin or is_offline()) and (cached := self._in_cache(path)):
            return _read(cached, HEADER_BYTES)
        client, url = self._hub().client, self._repo.file_url(self._revision, path)

        def attempt() -> bytes:
            headers = {"Range": f"bytes=0-{HEADER_BYTES - 1}"}
            with client.open(url, subject, headers=headers) as response:
                return next(response.iter_bytes(HEADER_BYTES), b"")

        return client.retry(subject, attempt)

    def refuse_if_missing(self) -> None:
        """Raise if the repository or ref is missing, which `read` can't tell behind a mirror."""
        self._hub().facts(self._repo, self._revision)

    def exists(self) -> bool:
        return self._hub().commit(self._repo, self._revision) is not None

    def _read_pinned(self, pin: FilesPin, path: str) -> bytes | None:
        if (blob := pin.files.get(path) or pin.other_files.get(path)) is None:
            return None
        if (cached := self._in_cache(path)) and blob.matches([content := _read(cached)]):
            return content
        fetched = self._hub().document(self._repo, pin.commit, path)
        if fetched is None or not blob.matches([fetched]):
            raise KernelLockError(
                f"the Hub's {path} of {self.spec} is not the file that {pin.short_commit} lists",
                "check HF_ENDPOINT and any proxy, then try again",
            )
        return fetched

    @property
    def _repo(self) -> Repo:
        return Repo(self.spec.kind.repo_type, self.pin.repo if self.pin else self.spec.repo)

    @property
    def _revision(self) -> str:
        return self.pin.commit if self.pin else self.spec.ref

    def _in_cache(self, path: str) -> Path | None:
        found = huggingface_hub.try_to_load_from_cache(
            self._repo.id, path, revision=self._revision, repo_type=self._repo.type
        )
        return Path(found) if isinstance(found, str) else None

    def _hub(self) -> Api:
        if self.api is None or is_offline():
            raise UnavailableError(
                f"the files of {self} are not in the cache, so this needs the Hub",
                "unset HF_HUB_OFFLINE, on a machine that can reach the Hub",
            )
        return self.api


Place = Folder | Repository


def read_json(place: Place, name: str) -> Any:
    """Return the value of a JSON file, or `None` if there is no such file."""
    content = place.read(name)
    return None if content is None else parse_json(content, f"the {name} of {place}")


def parse_json(content: str | bytes, subject: str, remedy: str = "correct it") -> Any:
    too_deep = InvalidJsonError(
        f"{subject} is nested more than {limits.JSON_DEPTH} levels deep", remedy
    )
    try:
        value = json.loads(content)
    except ValueError as error:
        raise InvalidJsonError(f"{subject} is not JSON: {error}", remedy) from None
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(limits.JSON_DEPTH):
        level = [child for parent in level for child in children(parent)]
    if level:
        raise too_deep
    return value


def children(value: Any) -> list[Any]:
    """Return the values in a JSON object or list. Anything else has none."""
    return (
        [*value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
    )


def _read(path: Path, size: int | None = None) -> bytes:
    with file_errors(f"read {path}"), path.open("rb") as file:
        content = file.read(size or limits.DOCUMENT_BYTES + 1)
    if len(content) > limits.DOCUMENT_BYTES:
        raise KernelLockError(
            f"{path} is larger than the limit of {limits.DOCUMENT_BYTES // 1_000_000} MB",
            "check that this is the right file",
        )
    return content


class Link(NamedTuple):
    """A reference to a model's id or path or, with no name, to a folder of the same model."""

    name: str | None
    revision: str | None = None
    subfolder: str = ""
    variant: str | None = None


def links_in(file_name: str, content: Any) -> Iterator[tuple[LinkKind, Link]]:
    """Yield each link to another model or repository that one of a model's JSON files holds."""
    if file_name == ADAPTER and (base := base_model(content)):
        yield "base", base
    if file_name in PIPELINE_INDEXES:
        yield from (("component", link) for link in components(content) if link.name)
    yield from (("code", Link(repo)) for repo in _code_repositories(content))


def base_model(adapter: Any) -> Link | None:
    """Return the base model that a PEFT adapter's configuration names."""
    name = _text(adapter, "base_model_name_or_path")
    return Link(name, _text(adapter, "revision")) if name else None


def components(index: Any) -> Iterator[Link]:
    """Yield the components that the index of a diffusers pipeline lists."""
    for name, entry in index.items() if isinstance(index, dict) else ():
        if name.startswith("_") or not (isinstance(entry, list) and any(entry)):
            continue
        # A modular pipeline says where each component lives.
        where = entry[-1] if isinstance(entry[-1], dict) else {"subfolder": name}
        repo = _text(where, "pretrained_model_name_or_path") or _text(where, "repo")
        subfolder = (_text(where, "subfolder") or "").strip("/")
        if is_safe_path(subfolder) if subfolder else repo:
            yield Link(repo, _text(where, "revision"), subfolder, _text(where, "variant"))


def shard_names(index: Any) -> set[str]:
    """Return the files that an index of shards names, relative to its folder."""
    shards = index.get("weight_map") if isinstance(index, dict) else None
    return {name for name in children(shards) if isinstance(name, str)}


def module_folders(modules: Any) -> list[str]:
    """Return the subfolders that the `modules.json` of sentence-transformers lists."""
    paths = (_text(module, "path") for module in children(modules))
    return [path for path in paths if path and is_safe_path(path)]


def route_folders(router: Any) -> list[str]:
    """Return the subfolders of a sentence-transformers router, which has one for each module."""
    types = router.get("types") if isinstance(router, dict) else None
    return [*filter(is_safe_path, types)] if isinstance(types, dict) else []


def _code_repositories(value: Any, is_class: bool = False) -> Iterator[str]:
    """Yield the repository of each class that a configuration names as `org/name--module.Class`."""
    if isinstance(value, str) and is_class and "--" in value:
        yield value.partition("--")[0]
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _code_repositories(each, is_class or key in ("auto_map", "impl", "type"))
    else:
        for each in children(value):
            yield from _code_repositories(each, is_class)


def _text(table: Any, key: str) -> str | None:
    value = table.get(key) if isinstance(table, dict) else None
    return value or None if isinstance(value, str) else None
