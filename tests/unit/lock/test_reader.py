import contextlib
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.reader import parse_lock
from kernel_lock.lock.writer import render_lock
from tests.environments import ROOT
from tests.unit.make import lock, pin, refusal


def test_no_cut_lock_opens():
    text = (ROOT / "kernels.lock.example").read_text()
    for length in range(len(text) - 1):
        with pytest.raises(KernelLockError):
            parse_lock(text[:length], "lock", lazy=True)


@given(st.data())
def test_an_edited_lock_is_refused_or_read_alike_by_both_readers(data):
    text = (ROOT / "kernels.lock.example").read_text()
    start = data.draw(st.integers(0, len(text)))
    insert = data.draw(
        st.sampled_from(["", "\n", "[", '"', "../", "1", "#", "\n[[kernel]]\n", " = 1\n"])
    )
    edited = text[:start] + insert + text[start + data.draw(st.integers(0, 60)) :]

    def read(lazy):
        with contextlib.suppress(KernelLockError):
            return render_lock(parse_lock(edited, "lock", lazy=lazy))

    assert read(lazy=True) == read(lazy=False)


TEXT = render_lock(lock(pin("relu")))
RESTORE = "restore it from version control, or delete it and run `kernel-lock lock`"
REBUILD = "run `kernel-lock lock` to rebuild it from its commits"


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "cause", "remedy"),
    [
        (
            "version = 1",
            "version = 5",
            "2: this is a lock of version 5, and this release reads up to 4",
            "upgrade kernel-lock",
        ),
        ('"kernel"', '"space"', "6: `kernel[0].repo-type` must be `kernel` or `model`", RESTORE),
        ("a" * 40, "a" * 7, "7: `kernel[0].commit` must be a whole commit id", RESTORE),
        ("= true", "= 1", "8: `kernel[0].trusted-publisher` must be true or false", RESTORE),
        ("[[kernel]]", "<<<<<<< HEAD", "4: the lock has a merge conflict", REBUILD),
        (
            "= true",
            "= false",
            "5: org/relu@v1 does not match its checksum, as after a merge or an edit",
            REBUILD,
        ),
    ],
)
def test_a_spoilt_lock_is_refused_with_its_line(old, new, cause, remedy, lazy):
    def read():
        return render_lock(parse_lock(TEXT.replace(old, new), "lock", lazy=lazy))

    assert refusal(read) == (f"lock:{cause}", remedy)


def test_a_key_of_a_newer_release_is_ignored_and_remembered():
    read = parse_lock(TEXT.replace("checksum", "colour = 1\nchecksum"), "lock")
    assert read == replace(lock(pin("relu")), unknown_keys=("kernel[0].colour",))


@pytest.mark.parametrize(
    "line", ["other = " + "9" * 5000, "[[asker]]\noptions.a = 0x" + "f" * 5000]
)
def test_an_integer_of_thousands_of_digits_is_refused(line):
    cause, _ = refusal(parse_lock, f"lock-version = 1\n{line}\n[end]", "lock")
    assert "a number is too long" in cause or "must hold only strings" in cause
