import pytest

from tests.unit.make import A, B, C, refusal, spec


@pytest.fixture(autouse=True)
def published(api):
    for ref, commit in {"v2": A, "v10": B, "ccccccc": A}.items():
        api.publish(f"relu@{ref}", commit)
    for ref, commit in {"v2": C, "v0.1.9": A, "v0.1.10": B, "v0.2.0": C}.items():
        api.publish(f"relu@{ref}", commit, tag=True)
    for ref in ("v2", "main"):
        api.publish(f"relu@{ref}", C, kind="model")


@pytest.mark.parametrize(
    ("ref", "kind", "commit"),
    [
        ("v2", "kernel", A),  # A branch comes before a tag, and before the model-type repository.
        ("v0.2.0", "kernel", C),
        (B, "kernel", B),
        ("bbbbbbb", "kernel", B),
        ("ccccccc", "kernel", A),  # A branch that looks like a commit.
        (">=0.1,<0.2", "kernel", B),
        ("main", "model", C),
    ],
)
def test_what_a_ref_means(locator, ref, kind, commit):
    found = locator.locate(spec(f"relu@{ref}"))
    assert (found.repo.type, found.id) == (kind, commit)


def test_the_newest_version_is_the_highest_number(locator):
    assert locator.newest_version("org/relu") == spec("relu@v10")


def test_a_missing_ref_is_refused_with_those_that_exist(api, locator):
    api.publish("gelu@v1", A)
    assert refusal(locator.locate, spec("gelu@1")) == (
        "org/gelu has no branch, tag or commit `1`; it has v1",
        "did you mean `org/gelu@v1`?",
    )
