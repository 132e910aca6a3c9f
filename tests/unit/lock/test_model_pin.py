from dataclasses import replace

import pytest

from kernel_lock.lock.reader import MergeConflictError, parse_lock
from kernel_lock.lock.spec import Kind
from kernel_lock.lock.writer import render_lock
from tests.unit.make import A, B, lock, model, pin, refusal

GPT2 = model("gpt2", "config.json a/b.bin", "README.md", other_repo="org/gpt2", license="mit")


@pytest.mark.parametrize("lazy", [False, True])
def test_models_survive_the_text(lazy):
    base = model("org/base@v2", required_by=(GPT2.spec,), tags=("a",), pipeline_tag="fill-mask")
    written = replace(lock(pin("relu"), GPT2, base), unlocked={Kind.MODEL: ("me/*",)})
    read = parse_lock(render_lock(written), "lock", lazy=lazy)
    assert read == written and not read.unknown_keys


def test_only_a_lock_with_models_is_of_version_2():
    assert "lock-version = 1\n" in render_lock(lock(pin("relu")))
    text = render_lock(lock(GPT2))
    assert "lock-version = 2\n" in text
    cause, _ = refusal(parse_lock, text.replace("version = 2", "version = 1"), "lock")
    assert "version 1 holds a model's files" in cause


@pytest.mark.parametrize(("old", "new"), [(A, B), ("a/b.bin", "a/c.bin"), ("README", "NOTES")])
def test_a_merge_can_not_give_a_commit_other_files(old, new):
    with pytest.raises(MergeConflictError, match="gpt2@main does not match its checksum"):
        parse_lock(render_lock(lock(GPT2)).replace(old, new), "lock")


def test_a_path_can_not_leave_the_snapshot():
    cause, _ = refusal(parse_lock, render_lock(lock(model(files="../x"))), "lock")
    assert "holds `../x`" in cause


@pytest.mark.parametrize(
    ("name", "revision", "commit"),
    [
        ("gpt2", None, A),
        ("Org/GPT2", "main", A),
        ("gpt2", A[:7], A),
        ("gpt2", "dev", None),
        ("gpt2", B, None),
        ("org/held", None, B),
        ("org/tagged", "v1.0", B),
        ("org/tagged", None, None),
        ("org/other", None, None),
    ],
)
def test_which_pin_answers_a_request(name, revision, commit):
    held, tagged = model(f"org/held@{B[:9]}", commit=B), model("org/tagged@v1.0", commit=B)
    found = lock(GPT2, held, tagged).model_for(name, revision)
    assert (found and found.commit) == commit


def test_two_pins_at_one_commit_answer_with_the_files_of_both():
    both = lock(model("org/m", "a", "b c"), model("org/m@v1", "b", "a c"))
    found = both.model_for("org/m", A)
    assert (set(found.files), set(found.other_files)) == ({"a", "b"}, {"c"})
