"""Finding a project: its `pyproject.toml` and its lock."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.lock.reader import is_upstream_lock
from kernel_lock.project.declarations import TABLE, Declarations, Pyproject, parse_pyproject
from kernel_lock.targets.target import Target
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
    pyproject: Pyproject

    @property
    def pyproject_path(self) -> Path:
        return self.folder / PYPROJECT

    def reread(self) -> "Project":
        """With the `pyproject.toml` that is there now."""
        if _pyproject_text(self.folder) == self.pyproject.text:
            return self
        return replace(self, pyproject=_read_pyproject(self.folder))

    def declarations(self) -> Declarations:
        declarations = self.pyproject.declarations
        if declarations is None:
            raise KernelLockError(
                f"{self.pyproject_path} has no `[tool.{TABLE}]` table",
                "run `kernel-lock add org/name` to declare a kernel",
            )
        return declarations

    @property
    def targets(self) -> tuple[Target, ...]:
        return self.pyproject.declarations.targets if self.pyproject.declarations else ()

    def usual_lock_path(self) -> Path | None:
        """The lock that the declarations name. `--lock` can name another."""
        return _lock_path(self.folder, self.pyproject) if self.pyproject.own else None

    @property
    def upstream_owns_lock_name(self) -> bool:
        return _upstream_owns_lock_name(self.folder, self.pyproject)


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
    candidates = []
    for folder in folders:
        pyproject = _read_pyproject(folder)
        candidates.append(Project(folder, _lock_path(folder, pyproject), pyproject))
        if pyproject.own is not None or _existing_lock(folder):
            return candidates[-1]
    if create:
        return next((each for each in candidates if each.pyproject_path.is_file()), candidates[0])
    has_upstream_lock = any(is_upstream_lock(folder / LOCK_NAME) for folder in folders)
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


def location_for_command(
    named: str | None, inherited: str | None
) -> tuple[str | None, Path | None]:
    """Where a command looks, and the lock for which it passes over the `inherited` one, if any.

    The project around us comes before KERNEL_LOCK, which is meant for jobs.
    """
    if named or not inherited:
        return named, None
    try:
        here = find_lock(None)
    except NoProjectError:
        return inherited, None
    except KernelLockError:
        return None, None  # The command will meet this too, and report it in its own way.
    with suppress(KernelLockError):
        if find_lock(inherited).resolve() == here.resolve():
            return None, None
    return None, here


def _absolute(location: Location) -> Path:
    with file_errors("find the working directory"):
        return Path(os.path.abspath(os.path.expanduser(location or os.curdir)))


def _is_folder(location: Location) -> bool:
    return os.path.isdir(_absolute(location)) or os.fspath(location or "").endswith(os.sep)


def _project_of_lock(path: Path) -> Project:
    candidates = []
    for folder in path.parents:
        candidates.append(project := Project(folder, path, _read_pyproject(folder)))
        if project.usual_lock_path() == path:
            return project
    return candidates[0]


def _lock_path(folder: Path, pyproject: Pyproject) -> Path:
    if pyproject.own and pyproject.own.lockfile:
        return Path(os.path.normpath(folder / pyproject.own.lockfile))
    name = LOCK_NAME_BESIDE_UPSTREAM if _upstream_owns_lock_name(folder, pyproject) else LOCK_NAME
    return _existing_lock(folder) or folder / name


def _existing_lock(folder: Path) -> Path | None:
    paths = (folder / LOCK_NAME_BESIDE_UPSTREAM, folder / LOCK_NAME)
    return next(
        (path for path in paths if os.path.isfile(path) and not is_upstream_lock(path)), None
    )


def _upstream_owns_lock_name(folder: Path, pyproject: Pyproject) -> bool:
    return pyproject.upstream_dependencies is not None or is_upstream_lock(folder / LOCK_NAME)


def _read_pyproject(folder: Path) -> Pyproject:
    return parse_pyproject(_pyproject_text(folder), folder / PYPROJECT)


def _pyproject_text(folder: Path) -> str:
    return read_text(folder / PYPROJECT) if os.path.isfile(folder / PYPROJECT) else ""
