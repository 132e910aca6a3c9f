import os
from dataclasses import replace

import pytest

from kernel_lock.errors import ModelFileError
from kernel_lock.hook.job_lock import JobLock
from kernel_lock.hook.session import Session
from kernel_lock.lock.spec import Kind
from tests.unit.make import A, B, lock, model, refusal


@pytest.fixture
def answers(write):
    excluded = frozenset(["a[1].bin", "README.md"])
    main = model(other_files="a[1].bin c.bin README.md", excluded=excluded)
    pins = main, model("org/tagged@v2", commit=B)
    return Session(
        JobLock(write(replace(lock(*pins), unlocked={Kind.MODEL: ("mine/*",)})))
    ).answers()


def test_a_path_that_the_commit_lacks_is_left_for_the_caller_to_call_absent(answers):
    assert answers.pin_to_read("org/model", None, ["config.json", "none"]).commit == A


def test_a_ref_may_be_spelt_in_full(answers):
    assert answers.pin_to_read("org/model", "refs/heads/main").commit == A
    assert answers.pin_to_read("org/tagged", "refs/tags/v2").commit == B


def test_any_file_of_the_commit_may_be_read(answers):
    assert answers.pin_to_read("org/model", None, ["c.bin"]).commit == A


def test_an_excluded_file_is_refused_past_any_handler_with_a_hint_for_it_alone(answers):
    with pytest.raises(ModelFileError) as caught:
        answers.pin_to_read("org/model", A, ["config.json", "a[1].bin"])
    assert not isinstance(caught.value, Exception)
    assert str(caught.value) == (
        "org/model@main has a[1].bin, which the project excludes\n"
        "hint: run `kernel-lock add --model org/model --files --include 'a[[]1].bin'`"
    )


def test_a_file_that_is_added_meanwhile_needs_no_restart(answers, write):
    refusal(answers.pin_to_read, "org/model", None, ["README.md"])
    write(lock(model(files="config.json README.md")))
    assert "README.md" in answers.pin_to_read("org/model", None, ["README.md"]).files


def test_the_hint_for_a_picture_in_another_model_locks_no_weights(answers):
    _, remedy = refusal(answers.pin_to_read, "org/other", None, ["cat.png"])
    assert remedy.startswith("run `kernel-lock add --model org/other --only cat.png`")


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
