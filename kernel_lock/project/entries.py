"""The entries of the lists `kernels`, `models` and `packages` in `[tool.kernel-lock]`."""

import hashlib
import os
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from kernel_lock.lock.asker import Asker, Need, Options
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.table import Table
from kernel_lock.lock.writer import need_keys

_KERNEL_KEYS = ("spec", "when", "optional", "asked-by")
_MODEL_OPTIONS: dict[str, type[str] | type[bool]] = {
    "attention-backend": str,
    "attn-implementation": str,
    "continuous-batching": bool,
    "experts-implementation": str,
    "gguf-file": str,
    "quantization": str,
    "use-kernels": bool,
}


@dataclass(frozen=True)
class Kernel:
    spec: Spec
    need: Need = field(default_factory=Need)
    asked_by: str | None = None
    """`project`, or the package whose code makes the request."""

    @classmethod
    def read(cls, entry: Table) -> "Kernel":
        entry.refuse_unknown_keys(_KERNEL_KEYS)
        asked_by = (entry.get("asked-by", str) or "").strip()
        spec = entry.spec("spec", entry.require("spec", str))
        return cls(spec, entry.need(), canonicalize_name(asked_by) or None)

    def as_toml(self) -> str | dict[str, object]:
        keys = {**need_keys(self.need), **({"asked-by": self.asked_by} if self.asked_by else {})}
        return {"spec": str(self.spec), **keys} if keys else str(self.spec)


def read_kernels(table: Table, key: str) -> dict[Spec, Kernel]:
    """A spec that is listed twice is needed wherever either entry says."""
    kernels: dict[Spec, Kernel] = {}
    for new in map(Kernel.read, table.entries(key, "spec")):
        old = kernels.get(new.spec, new)
        kernels[new.spec] = Kernel(old.spec, old.need | new.need, old.asked_by or new.asked_by)
    return kernels


@dataclass(frozen=True)
class Model:
    name: str
    """Its id on the Hub, or a path from the project's folder."""
    options: Options = ()

    @classmethod
    def read(cls, entry: Table) -> "Model":
        entry.refuse_unknown_keys(("name", *_MODEL_OPTIONS))
        values = {key: entry.get(key, kind) for key, kind in _MODEL_OPTIONS.items()}
        return cls.of(entry.require("name", str).strip(), values)

    @classmethod
    def of(cls, name: str, options: dict[str, str | bool | None]) -> "Model":
        chosen = ((key, value) for key, value in options.items() if value is not None)
        return cls(_tidy(name), tuple(sorted(chosen)))

    @classmethod
    def typed(
        cls, text: str, options: dict[str, str | bool | None], project_folder: Path
    ) -> "Model":
        is_local = is_path(text) or os.path.exists(text) or text.endswith((".json", ".gguf"))
        return cls.of(_path_in_project(text, project_folder) if is_local else text.strip(), options)

    @property
    def asker(self) -> Asker:
        return Asker(kind="model", name=_name_in_lock(self.name), options=self.options)

    def as_toml(self) -> str | dict[str, object]:
        return {"name": self.name, **dict(self.options)} if self.options else self.name


@dataclass(frozen=True)
class Package:
    name: str
    """Of an installed distribution, or a path from the project's folder."""

    @classmethod
    def named(cls, text: str) -> "Package":
        name = text.strip()
        return cls(_tidy(name) if cls(name).is_folder else canonicalize_name(name))

    @classmethod
    def typed(cls, text: str, project_folder: Path) -> "Package":
        package = cls.named(text)
        return cls.named(_path_in_project(text, project_folder)) if package.is_folder else package

    @property
    def is_folder(self) -> bool:
        return is_path(self.name) or "/" in self.name or self.name.endswith(".py")

    @property
    def asker(self) -> Asker:
        return Asker(kind="package", name=_name_in_lock(self.name))

    def as_toml(self) -> str:
        return self.name


def typed_entries(
    models: Iterable[str],
    packages: Iterable[str],
    project_folder: Path,
    model_options: dict[str, str | bool | None],
) -> list[Model | Package]:
    """From names that were typed in the working directory."""
    return [
        *(Model.typed(text, model_options, project_folder) for text in models),
        *(Package.typed(text, project_folder) for text in packages),
    ]


def is_path(name: str) -> bool:
    return name.startswith((".", "/", "~"))


def _path_in_project(typed: str, project_folder: Path) -> str:
    """How a project names a path that was typed in the working directory."""
    path = os.path.expanduser(typed)
    relative = os.path.relpath(path, project_folder)
    if path.startswith("~") or (os.path.isabs(path) and relative.startswith(os.pardir)):
        return typed
    return relative if relative.partition("/")[0] in (os.curdir, os.pardir) else f"./{relative}"


def _tidy(name: str) -> str:
    return name.rstrip("/") or name


def _name_in_lock(name: str) -> str:
    """A lock holds no absolute path."""
    if not name.startswith(("/", "~")):
        return name
    return f"{posixpath.basename(name)}#{hashlib.sha256(name.encode()).hexdigest()[:8]}"
