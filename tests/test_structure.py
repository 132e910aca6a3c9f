"""The direction of imports between the rooms, and what each may know."""

import ast

import pytest

import kernel_lock
from tests.environments import ROOT

PACKAGE = ROOT / "kernel_lock"
# Each may import those before it. Modules at the top of the package serve all.
ROOMS = [
    "lock",
    "hub",
    "store",
    "environment",
    "needs",
    "resolve",
    "runtime",
    "doctor",
    "api",
    "cli",
]
FORBIDDEN = {
    "lock": ("huggingface_hub", "httpx", "kernels", "torch"),
    "hub": ("kernels", "torch"),
    "store": ("kernels", "kernel_lock.hub.api"),
    "resolve": ("kernels", "torch"),
    "runtime": ("kernel_lock.hub.api", "kernel_lock.resolve", "torch"),
    "doctor": ("kernels", "torch", "kernel_lock.hub"),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("room", ["", *ROOMS])
def test_imports_point_one_way(room):
    if room:
        paths = [*PACKAGE.glob(f"{room}/**/*.py"), *PACKAGE.glob(f"{room}.py")]
    else:
        paths = [path for path in PACKAGE.glob("[a-z]*.py") if path.stem not in ROOMS]
    later = ROOMS[ROOMS.index(room) + 1 :] if room else ROOMS
    banned = [*(f"kernel_lock.{each}" for each in later), *FORBIDDEN.get(room, ()), "localhub"]
    prefixes = tuple(f"{name}." for name in banned)
    wrong = [
        (path.name, name)
        for path in paths
        for name in imports(path)
        if f"{name}.".startswith(prefixes)
    ]
    assert paths and wrong == []


def test_every_folder_is_a_room():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(ROOMS) - {"api"}


def test_the_public_names_exist_and_are_documented():
    reference = (ROOT / "docs" / "python-api.md").read_text()
    for name in kernel_lock.__all__:
        assert getattr(kernel_lock, name).__name__ == name and f"`{name}" in reference


def test_help_imports_nothing_heavy(box):
    shown = box.start(box.python, "-X", "importtime", "-m", "kernel_lock", "--help").finish()
    imported = {line.rpartition("|")[2].strip() for line in shown.err.splitlines()}
    assert "click" in imported and not imported & {"huggingface_hub", "rich", "tomli", "kernels"}
