import pytest

from kernel_lock.project.staleness import differences
from tests.unit.make import build, declarations, lock, pin

RELU, NEEDY = pin("relu"), pin("relu", build(depends="base"))
BASE = pin("base", required_by="relu")
DECLINE = "overrides = { 'org/base@v1' = false }"


@pytest.mark.parametrize(
    ("kernels", "settings", "locked", "found"),
    [
        ("relu", "", lock(NEEDY, BASE), []),
        ("relu", DECLINE, lock(NEEDY, declined="base"), []),
        ("relu", "", lock(), [("not-locked", "org/relu@v1 is declared but not locked")]),
        ("relu", "", lock(NEEDY), [("not-locked", "org/base@v1 is needed but not locked")]),
        ("", "", lock(RELU), [("not-declared", "org/relu@v1 is locked but not declared")]),
        ("relu base", "", lock(NEEDY, BASE), [("stale-lock", "org/base@v1 is now declared")]),
        ("relu", DECLINE, lock(NEEDY, BASE), [("stale-lock", "org/base@v1 is now declined")]),
        (
            "relu",
            "overrides = { 'org/relu@v1' = 'fork/relu@v1' }",
            lock(RELU),
            [("stale-lock", "the override of org/relu@v1 has changed since it was locked")],
        ),
    ],
)
def test_where_a_lock_differs_from_the_declarations(kernels, settings, locked, found):
    assert list(differences(declarations(kernels, settings), locked)) == found
