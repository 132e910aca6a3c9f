import os

import pytest

from kernel_lock.runtime.job_lock import JobLock
from kernel_lock.runtime.session import Session
from tests.unit.make import A, B, lock, model, refusal


@pytest.fixture
def answers(write):
    pins = model(other_files="a[1].bin b.bin"), model("org/tagged@v2", commit=B)
    return Session(JobLock(write(lock(*pins)._replace(unlocked_models=("mine/*",))))).models


def test_a_path_that_the_commit_lacks_is_left_for_the_caller_to_call_absent(answers):
    assert answers.pin_to_read("org/model", None, ["config.json", "none"]).commit == A


def test_a_ref_may_be_spelt_in_full(answers):
    assert answers.pin_to_read("org/model", "refs/heads/main").commit == A
    assert answers.pin_to_read("org/tagged", "refs/tags/v2").commit == B


def test_the_hint_for_unlocked_files_matches_them_alone(answers):
    cause, remedy = refusal(answers.pin_to_read, "org/model", A, ["config.json", "a[1].bin"])
    assert cause.startswith("org/model@main has a[1].bin, which ")
    assert remedy == "run `kernel-lock add --model org/model --files --include 'a[[]1].bin'`"


def test_a_file_that_is_added_meanwhile_needs_no_restart(answers, write):
    refusal(answers.pin_to_read, "org/model", None, ["b.bin"])
    write(lock(model(files="config.json b.bin")))
    assert "b.bin" in answers.pin_to_read("org/model", None, ["b.bin"]).files


def test_another_revision_is_refused_but_still_describes_the_repository(answers):
    assert refusal(answers.pin_to_read, "org/tagged", None)[0].endswith("has org/tagged@v2")
    assert answers.pin("org/tagged", None) is None
    assert answers.any_pin("org/tagged").commit == B


def test_an_allowed_model_is_warned_of_once_and_a_listed_one_never(answers, capsys):
    assert answers.pin_to_read("Mine/x", None) is None
    os.environ["KERNEL_LOCK_UNLOCKED"] = "allow"
    assert [answers.pin_to_read("org/other", each) for each in (None, B)] == [None, None]
    (line,) = capsys.readouterr().err.splitlines()
    assert "org/other@main is not in" in line
