"""One bad build doesn't block a kernel, and can never load."""

import functools

import pytest

from dev.localhub import samples
from dev.localhub.samples import OLDER, OLDEST, WINDOWS
from tests import environments
from tests.integration.signing import OTHER, REQUIRED
from tests.support import CUDA, HERE, RELU, loading, publish

REPO = "kernels-community/relu"


def left_out(box):
    return {name: why.reason for name, why in box.pin().left_out.items()}


def publish_with_a_hole(hub, variant):
    files = dict(samples.tiny("relu", "holed", [HERE, CUDA]))
    del files[f"build/{variant}/helpers.py"]
    hub.publish(RELU, files)


@pytest.mark.full
def test_unsigned_builds_stay_out_for_as_long_as_signatures_are_required(box, hub, sign):
    commit = samples.mixed_branch(hub.repo(REPO), sign=sign)
    said = box.cli("lock").err
    assert f"{RELU} is locked without 2 builds" in said and f"no signature for {WINDOWS}" in said
    assert set(box.pin().builds) == {HERE, OLDER}
    assert left_out(box) == {WINDOWS: "unsigned", OLDEST: "unsigned"}
    box.cli("check")
    assert box.load() == "first"
    assert box.cli("lock", HF_HUB_OFFLINE=1).err == "Nothing to change\n"
    assert "without" not in box.cli("update").err

    publish(hub, mark="moved")
    box.declare(RELU)
    box.cli("lock")
    assert len(box.pin().builds) == 4 and not left_out(box) and box.commits() == {RELU: commit}


@pytest.mark.full
def test_a_build_that_a_declared_target_needs_is_not_left_out(box, hub, sign):
    samples.mixed_branch(hub.repo(REPO), sign=sign)
    box.declare(RELU, extra=f'{REQUIRED}targets = ["{OLDEST}"]')
    assert f"left out: the commit has no signature for {OLDEST}" in box.refused("lock")
    assert not box.lock.exists()


@pytest.mark.full
def test_a_build_of_another_signer_comes_back_once_that_signer_is_named(box, hub, authority, sign):
    others = functools.partial(authority.sign, identity=OTHER)
    files = {**samples.tiny("relu", sign=sign), **samples.tiny("relu", "x", [CUDA], sign=others)}
    hub.publish(RELU, files)
    assert f"the signature of {CUDA} is bad" in box.cli("lock").err
    assert left_out(box) == {CUDA: "bad-signature"}
    box.declare(RELU, extra=f'{REQUIRED}signers.kernels-community.identity = "{OTHER}"')
    assert "loses 1 build that it had" in box.cli("lock").err
    assert set(box.pin().builds) == {CUDA} and left_out(box) == {HERE: "bad-signature"}


@pytest.mark.full
def test_update_says_which_build_it_takes_away_and_keeps_it_for_a_target(box, hub):
    publish(hub, variants=[HERE, CUDA])
    box.declare(RELU, extra=f'targets = ["{CUDA}"]')
    box.cli("lock")
    publish_with_a_hole(hub, CUDA)
    why = f"{CUDA} disagrees with its own digest: helpers.py is missing"
    assert why in box.refused("update") and CUDA in box.pin().builds
    assert f"loses 1 build that it had: {why}" in box.cli("update", "--allow-lost-targets").err
    assert f"left out: {CUDA} (digest-mismatch)" in box.cli("check", status=1).out


def test_a_build_whose_metadata_cannot_be_read_is_left_out(box, hub):
    files = {**samples.tiny("relu", variants=[HERE, CUDA]), f"build/{CUDA}/metadata.json": b"{"}
    hub.publish(RELU, files)
    assert "metadata.json: not a JSON object" in box.cli("add", RELU).err
    assert left_out(box) == {CUDA: "bad-metadata"}


@pytest.mark.full
@pytest.mark.parametrize("release", ["0.12", "0.16", environments.NEWEST])
def test_a_left_out_build_never_loads_and_is_not_taken_from_stock(box, hub, release):
    box.python = environments.with_release(release)
    files = dict(samples.tiny("relu", variants=[HERE, CUDA]))
    files[f"build/{HERE}/extra.txt"] = b"not in the digest"
    hub.publish(RELU, files, "model" if release == "0.12" else "kernel")
    box.cli("add", RELU)
    box.job(loading(), status=None, KERNEL_LOCK="")
    assert (box.build() / "__init__.py").exists()
    job = box.job(loading(), status=1)
    assert ("the lock leaves it out" if release == "0.12" else "FileNotFoundError") in job.err
    assert (box.build() / "__init__.py").exists()
