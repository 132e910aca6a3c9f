from kernel_lock.lock.merge import commits_by_spec
from tests.unit.make import A, B, C, spec

CONFLICT = f"""\
spec = "org/by-hand@v1"
commit = "{C}"
spec = "org/parted@v1"
commit = "{A}"  # org/agreed@v1
<<<<<<< ours
commit = "{A}"  # org/relu@v1
||||||| base
commit = "{C}"  # org/relu@v1
=======
commit = "{B}"  # org/relu@v1
>>>>>>> theirs
"""


def test_a_commit_goes_with_the_spec_on_its_own_line_and_the_ancestor_is_left_out():
    expected = {spec("by-hand"): {C}, spec("agreed"): {A}, spec("relu"): {A, B}}
    assert commits_by_spec(CONFLICT) == expected
