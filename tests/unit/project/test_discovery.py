import pytest

from kernel_lock.project.discovery import find_lock, find_project
from tests.unit.make import refusal

OURS = "[tool.kernel-lock]\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("files", "lock"),
    [
        ({"pyproject.toml": OURS}, "kernels.lock"),
        ({"kernels.lock": "lock-version = 1"}, "kernels.lock"),
        ({"pyproject.toml": f"{OURS}lockfile = 'locks/gpu.lock'"}, "locks/gpu.lock"),
        ({"pyproject.toml": OURS, "kernels.lock": "[]"}, "kernel-lock.toml"),
        ({"pyproject.toml": f"{OURS}[tool.kernels.dependencies]"}, "kernel-lock.toml"),
        ({"pyproject.toml": OURS, "a/pyproject.toml": "[project]"}, "kernels.lock"),
        ({"pyproject.toml": OURS, "a/pyproject.toml": OURS}, "a/kernels.lock"),
    ],
)
def test_the_lock_is_found_from_a_folder_below(tmp_path, files, lock):
    write(tmp_path, {**files, "a/b/job.py": ""})
    assert find_lock(tmp_path / "a" / "b") == tmp_path / lock


def test_a_named_lock_leads_to_the_project_that_declares_it(tmp_path):
    write(tmp_path, {"pyproject.toml": f"{OURS}lockfile = 'locks/gpu.lock'"})
    assert find_project(tmp_path / "locks" / "gpu.lock").folder == tmp_path


def test_a_new_project_starts_inside_its_own_repository(tmp_path):
    write(tmp_path, {"pyproject.toml": OURS, "clone/.git/HEAD": ""})
    assert find_project(tmp_path / "clone", create=True).folder == tmp_path / "clone"


def test_upstreams_lock_alone_is_no_project(tmp_path):
    write(tmp_path, {"kernels.lock": "[]"})
    assert refusal(find_project, tmp_path) == (
        f"there is no `[tool.kernel-lock]` table and no lock of ours in {tmp_path} or above it",
        "run `kernel-lock import` to convert the JSON kernels.lock of the `kernels` package",
    )
