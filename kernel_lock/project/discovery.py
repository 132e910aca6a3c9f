"""Finding a project: its `pyproject.toml` and its lock."""

import os
from dataclasses import dataclass
from pathlib import Path

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.lock.reader import is_upstream_format
from kernel_lock.project.declarations import TABLE, Declarations, Pyproject, parse_pyproject
from kernel_lock.util.fs import read_text

LOCK_NAME = "kernels.lock"
LOCK_NAME_BESIDE_UPSTREAM = "kernel-lock.toml"
PYPROJECT = "pyproject.toml"

Location = str | os.PathLike[str] | None


class NoProjectError(KernelLockError):
    """There is neither a table of ours nor a lock, here or above."""


@dataclass(frozen=True)
class Project:
    """Either file may not exist yet, or not on this machine: a lock is enough to run."""

    folder: Path
    lock_path: Path

    @property
    def pyproject_path(self) -> Path:
        return self.folder / PYPROJECT

    def pyproject(self) -> Pyproject:
        return _read_pyproject(self.folder)

    def declarations(self) -> Declarations:
        declarations = self.pyproject().declarations
        if declarations is None:
            raise KernelLockError(
                f"{self.pyproject_path} has no `[tool.{TABLE}]` table",
                "run `kernel-lock add org/name` to declare a kernel",
            )
        return declarations

    def usual_lock_path(self) -> Path | None:
        """The lock that the declarations name. `--lock` can name another."""
        pyproject = self.pyproject()
        return _lock_path(self.folder, pyproject) if pyproject.declarations else None

    @property
    def upstream_owns_lock_name(self) -> bool:
        return _upstream_owns_lock_name(self.folder, self.pyproject())


def find_project(location: Location = None, *, create: bool = False) -> Project:
    """The project of a lock, or the nearest one at or above a folder, by default this one."""
    start = _absolute(location)
    if start.name == PYPROJECT:
        start = start.parent
    elif not _is_folder(location):
        return _project_of_lock(start)
    if not (create or start.is_dir()):
        raise KernelLockError(f"there is no folder {start}", "check the path")
    folders = [start, *start.parents] if start.is_dir() else [start]
    if create:  # What is added in one repository must not land in another around it.
        top = next((each for each in folders if os.path.exists(each / ".git")), folders[-1])
        folders = folders[: folders.index(top) + 1]
    for folder in folders:
        if project := _project_in(folder):
            return project
    if create:
        folder = next((each for each in folders if (each / PYPROJECT).is_file()), start)
        return Project(folder, _lock_path(folder, _read_pyproject(folder)))
    has_upstream_lock = any(_is_upstream_lock(folder / LOCK_NAME) for folder in folders)
    raise NoProjectError(
        f"there is no `[tool.{TABLE}]` table and no lock of ours in {start} or above it",
        f"run `kernel-lock import` to convert the JSON {LOCK_NAME} of the `kernels` package"
        if has_upstream_lock
        else "run `kernel-lock add org/name` to start one, or name a lock with `--lock`",
    )


def find_lock(location: Location) -> Path:
    """Like `find_project`, but a lock that is named needs no `pyproject.toml` to be read."""
    if _is_folder(location) or _absolute(location).name == PYPROJECT:
        return find_project(location).lock_path
    return _absolute(location)


def _absolute(location: Location) -> Path:
    with file_errors("find the working directory"):
        return Path(os.path.abspath(os.path.expanduser(location or os.curdir)))


def _is_folder(location: Location) -> bool:
    return os.path.isdir(_absolute(location)) or os.fspath(location or "").endswith(os.sep)


def _project_in(folder: Path) -> Project | None:
    pyproject = _read_pyproject(folder)
    is_project = pyproject.declarations is not None or _existing_lock(folder)
    return Project(folder, _lock_path(folder, pyproject)) if is_project else None


def _project_of_lock(path: Path) -> Project:
    for folder in path.parents:
        pyproject = _read_pyproject(folder)
        if pyproject.declarations is not None and _lock_path(folder, pyproject) == path:
            return Project(folder, path)
    return Project(path.parent, path)


def _lock_path(folder: Path, pyproject: Pyproject) -> Path:
    if pyproject.declarations and pyproject.declarations.lockfile:
        return Path(os.path.normpath(folder / pyproject.declarations.lockfile))
    name = LOCK_NAME_BESIDE_UPSTREAM if _upstream_owns_lock_name(folder, pyproject) else LOCK_NAME
    return _existing_lock(folder) or folder / name


def _existing_lock(folder: Path) -> Path | None:
    paths = (folder / LOCK_NAME_BESIDE_UPSTREAM, folder / LOCK_NAME)
    return next(
        (path for path in paths if os.path.isfile(path) and not _is_upstream_lock(path)), None
    )


def _upstream_owns_lock_name(folder: Path, pyproject: Pyproject) -> bool:
    return pyproject.upstream_dependencies is not None or _is_upstream_lock(folder / LOCK_NAME)


def _read_pyproject(folder: Path) -> Pyproject:
    path = folder / PYPROJECT
    return parse_pyproject(read_text(path) if os.path.isfile(path) else "", path)


def _is_upstream_lock(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return is_upstream_format(file.read(256))
    except OSError:
        return False
