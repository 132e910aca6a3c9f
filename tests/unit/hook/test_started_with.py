import os

import pytest

from kernel_lock.hook import started_with
from tests.unit.make import A, B, lock, model, pin


def test_a_kernel_and_a_model_of_one_name_keep_their_own_commits(write):
    started_with.start_job(write(lock(pin("x@main"), model("org/x", commit=B))))
    assert A.startswith(started_with.commit_of("kernel", "ORG/x@main"))
    assert B.startswith(started_with.commit_of("model", "org/x@main"))
    assert started_with.commit_of("kernel", "org/x@v1") is None


@pytest.mark.parametrize(("spelling", "commit"), [(".", A), ("link", A), ("other.lock", B)])
def test_a_process_joins_the_job_of_the_same_lock_alone(write, tmp_path, spelling, commit):
    started_with.start_job(path := write(lock(pin("x"))))
    write(lock(pin("x", commit=B)))
    (tmp_path / "link").symlink_to(path)
    (tmp_path / "other.lock").write_bytes((tmp_path / "link").read_bytes())
    started_with.join_job(os.path.abspath(spelling))
    assert commit.startswith(started_with.commit_of("kernel", "org/x@v1"))


def test_a_link_that_moves_does_not_start_another_job(write, tmp_path):
    (link := tmp_path / "link").symlink_to(write(lock(pin("x"))))
    started_with.start_job(str(link))
    link.unlink()
    link.write_text((tmp_path / "kernels.lock").read_text().replace(A, B))
    started_with.join_job(str(link))
    assert A.startswith(started_with.commit_of("kernel", "org/x@v1"))


def test_the_variable_stays_small_enough_to_start_a_process():
    kernels = {("kernel", f"org/k{number}@v1"): A for number in range(5000)}
    started_with.remember({**kernels, ("model", "org/m@main"): A})
    assert len(os.environ[started_with.VARIABLE]) < 128 << 10 and started_with.has("model")


def test_only_a_readable_lock_of_version_1_leaves_models_alone(write, tmp_path):
    assert not started_with.may_hold_files(write(lock(pin("x"))))
    assert started_with.may_hold_files(write(lock(model())))
    assert started_with.may_hold_files(str(tmp_path / "gone.lock"))
