import hashlib
import json
from pathlib import Path

import pytest

from kernel_lock.lock.kernels_json import parse_upstream_lock, third_generation_entry, variant_hash
from tests.unit.make import A, B, pin, refusal

OLD = {"repo_id": "org/relu", "sha": A}


def parse(entry):
    return parse_upstream_lock(json.dumps([entry]), Path("kernels.lock"))


def test_the_first_generation_has_an_id_for_each_file():
    (read,) = parse(OLD | {"files": [{"filename": "build/x/a.py", "blob_id": B}]})
    assert (read.repo, read.commit, read.file_ids) == ("org/relu", A, {"build/x/a.py": B})


def test_the_second_has_a_hash_for_each_build():
    (read,) = parse(OLD | {"variants": {"x": {"hash": "sha256-0", "hash_type": "git_lfs_concat"}}})
    assert (read.ref, read.commit, read.variant_hashes) == (None, A, {"x": "sha256-0"})


@pytest.mark.parametrize(
    ("ref", "request_"), [("v2", {"version": 2}), ("v0", {"version": 0}), ("x", {"revision": "x"})]
)
def test_the_third_says_what_was_asked_for(ref, request_):
    entry = {"dependency": {"repo-id": "org/relu", **request_}, "lock": {"commit": A}}
    assert third_generation_entry(pin(f"relu@{ref}")) == entry
    assert [(read.repo, read.ref, read.commit) for read in parse(entry)] == [("org/relu", ref, A)]


def test_a_builds_hash_covers_each_path_and_raw_id_in_the_order_of_their_bytes():
    expected = hashlib.sha256(b"Z.py\x01_.py\x02a.py\x03").hexdigest()
    assert variant_hash({"a.py": "03", "Z.py": "01", "_.py": "02"}) == f"sha256-{expected}"


def test_a_branch_is_no_commit():
    assert refusal(parse, OLD | {"sha": "main"}) == (
        "kernels.lock:1: `entries[0].sha` must be a whole commit id",
        "name a lock that `kernels lock` wrote",
    )
