"""Noticing that we run in another environment than the job's, as under `uvx` or pipx."""

import os
import sys
from pathlib import Path

_TOOL_MARKERS = ("pipx_metadata.json", "uv-receipt.toml")


def other_environment(project_folder: Path) -> Path | None:
    """The active or the project's own, unless it is ours. It is only ever named, never run."""
    folders = [Path(os.environ.get("VIRTUAL_ENV") or sys.prefix), project_folder / ".venv"]
    return next((each for each in folders if each.is_dir() and not each.samefile(sys.prefix)), None)


def is_tool_environment() -> bool:
    """Whether ours was made for this program alone, so that no job runs in it."""
    prefix = Path(sys.prefix)
    is_uvx = prefix.resolve().parent.name.startswith("archive-v")
    return is_uvx or any((prefix / name).exists() for name in _TOOL_MARKERS)
