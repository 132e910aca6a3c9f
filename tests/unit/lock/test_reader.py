import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.reader import parse_lock
from kernel_lock.lock.writer import render_lock
from tests.environments import ROOT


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
