import hashlib

import pytest

from kernel_lock.lock.checksum import checksum

KERNEL = {
    "spec": "org/relu@v1",
    "repo-type": "kernel",
    "commit": "abc",
    "trusted-publisher": True,
    "variants": {"y": {}, "x": {"metadata": "m"}},
    "files": [{"variants": ["x", "y"], "paths": {"é": "2", "a": "1"}}],
}
# As docs/formats.md lays it out.
COVERED = (
    rb'[["org/relu@v1","kernel","abc",true,null,null],'
    rb'{"x":"m","y":null},'
    rb'[[["x","y"],{"a":"1","\u00e9":"2"}]]]'
)


@pytest.mark.parametrize("more", [{}, {"required-by": ["org/gelu@v1"]}, {"newer-key": 1}])
def test_it_covers_the_documented_values_and_no_others(more):
    assert checksum(KERNEL | more) == f"sha256:{hashlib.sha256(COVERED).hexdigest()}"
