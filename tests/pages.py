"""The commands on the manual's pages. Tests run them from there, so that a stale one fails."""

import re
import shutil
import subprocess

from tests.environments import ROOT

PROJECT_URL = "https://git.example.com/kernel-lock.git"
"""The manual's placeholder for this repository's address."""


def shell_blocks(page):
    """Return the text of each block of shell commands, in order."""
    return re.findall(r"(?s)```sh\n(.*?)```", (ROOT / page).read_text())


def make_clone(folder):
    """Return a repository of this work tree, without what git ignores, to play `PROJECT_URL`."""
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".git", ".venv", ".*cache", "__pycache__")
    )
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return folder
