import pytest

from tests.unit.make import EMPTY, A, B, build, lock, pin, spec

TWIN = "b" * 7 + "c" * 33
LOCK = lock(pin("relu"), pin("relu@v2", commit=B), pin("relu@v3", commit=TWIN), declined="gelu")


@pytest.mark.parametrize(
    ("asked", "commit"),
    [
        ("ORG/ReLU@v2", B),
        (f"relu@{B}", B),
        ("relu@aaaaaaa", A),
        ("relu@bbbbbbb", None),  # Two commits start like this.
        ("relu@main", None),
        (f"other@{A}", None),
    ],
)
def test_a_request_is_answered_by_its_spec_or_by_any_pin_at_its_commit(asked, commit):
    answer = LOCK.answer(spec(asked))
    assert (answer and answer.commit) == commit


def test_a_declined_request_is_covered_but_has_no_answer():
    assert LOCK.covers(spec("gelu")) and LOCK.answer(spec("gelu")) is None


def test_files_are_grouped_under_exactly_the_builds_that_share_them():
    groups = pin("relu", build("y", "all.h y.so"), build("x", "all.h")).file_groups()
    assert list(groups.items()) == [(("x", "y"), {"all.h": EMPTY}), (("y",), {"y.so": EMPTY})]
