"""Writing a project's two files so that both change, or neither."""

import codecs
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernel_lock.errors import KernelLockError, file_errors
from kernel_lock.project.discovery import Project
from kernel_lock.util.fs import leftovers, private_folder, replacing
from kernel_lock.util.process_lock import ProcessLock
from kernel_lock.util.progress import Progress


class ChangedMeanwhileError(KernelLockError):
    """Something else wrote one of the files after we had read it."""


class Transaction:
    def __init__(self, project: Project) -> None:
        self._before = {path: _read(path) for path in (project.lock_path, project.pyproject_path)}

    def commit(self, texts: dict[Path, str]) -> None:
        # The process lock covers one user on one machine. This catches editors and other machines.
        for path, content in self._before.items():
            if _read(path) != content:
                raise ChangedMeanwhileError(f"{path} changed meanwhile", "run the command again")
        touched = []
        try:
            for path, text in texts.items():
                touched.append(path)
                _write(path, _in_the_style_of(self._before[path] or b"", text))
        except BaseException:
            for path in touched:
                if _read(path) != self._before[path]:
                    _write(path, self._before[path])
            raise


@contextmanager
def transaction(project: Project, progress: Progress) -> Iterator[Transaction]:
    """Other commands on the project wait for as long as `progress` has a heartbeat."""
    name = hashlib.sha256(os.fsencode(os.path.realpath(project.folder))).hexdigest()[:16]
    with ProcessLock(private_folder(), f"project-{name}", str(project.lock_path), progress).held():
        yield Transaction(project)


def _read(path: Path) -> bytes | None:
    with file_errors(f"read {path}"):
        return path.read_bytes() if path.exists() else None


def _write(path: Path, content: bytes | None) -> None:
    with file_errors(f"write {path}"):
        if content is None:
            path.unlink()
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        for leftover in leftovers(path):
            leftover.unlink(missing_ok=True)
        with replacing(path) as file:
            file.write(content)


def _in_the_style_of(before: bytes, text: str) -> bytes:
    """Encode `text` with the BOM and the prevailing line ends that the file had."""
    if 2 * before.count(b"\r\n") > before.count(b"\n"):
        text = text.replace("\n", "\r\n")
    return text.encode("utf-8-sig" if before.startswith(codecs.BOM_UTF8) else "utf-8")
