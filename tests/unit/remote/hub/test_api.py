import pytest

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.blob import Blob
from kernel_lock.remote.hub import Repo
from kernel_lock.remote.hub_api import Api
from tests.unit.make import refusal
from tests.unit.remote.http.fake import COMMIT, FakeClient, in_order, reply

REPO = Repo("kernel", "org/op")


def api(*replies):
    return Api(FakeClient(in_order(*replies)))


def file(path, **facts):
    return {"type": "file", "path": path, "size": 3, "oid": "a" * 40, **facts}


def test_a_listing_follows_its_pages_and_knows_large_files_by_content():
    first = reply([file("a"), {"type": "directory", "path": "d"}], Link='<?page=2>; rel="next"')
    second = reply([file("b", lfs={"oid": "b" * 64, "size": 9})])
    assert dict(api(first, second).files(REPO, COMMIT)) == {
        "a": Blob("git-sha1", "a" * 40, 3),
        "b": Blob("sha256", "b" * 64, 9),
    }


def test_a_masked_hash_means_a_gated_repository():
    with pytest.raises(KernelLockError, match="is gated"):
        list(api(reply([file("b", lfs={"oid": "*" * 64, "size": 9})])).files(REPO, COMMIT))


def test_refs_carry_the_name_that_a_rename_leads_to():
    moved = reply(status=307, Location="/api/kernels/org/new/refs")
    refs = api(moved, reply({"branches": [{"name": "v1", "targetCommit": COMMIT}]})).refs(REPO)
    assert (refs.repo.id, refs.branches, refs.tags) == ("org/new", {"v1": COMMIT}, {})


@pytest.mark.parametrize(
    "body", [[], {"branches": 3}, {"branches": [{"name": "v1", "targetCommit": "x"}]}]
)
def test_refs_of_another_shape_are_refused(body):
    with pytest.raises(KernelLockError, match="not what the Hub sends"):
        api(reply(body)).refs(REPO)


def test_a_personal_account_is_untrusted():
    assert api(reply(status=404)).is_trusted("someone") is False
    assert api(reply({"trustedKernelPublisher": True})).is_trusted("org") is True


def test_a_file_that_the_commit_lacks_is_none():
    absent = reply(status=404, X_Error_Code="EntryNotFound")
    assert api(absent).document(REPO, COMMIT, "x") is None


def test_a_bare_404_of_a_mirror_is_an_absent_file():
    assert api(reply(status=404)).document(Repo("model", "org/m"), "main", "x") is None
    assert api(reply(status=404)).document(REPO, COMMIT, "kernel-status.toml") is None


def test_a_missing_revision_is_named_with_a_ref_to_try():
    absent = reply(status=404, X_Error_Code="RevisionNotFound")
    assert refusal(api(absent).facts, Repo("model", "org/m"), "nope") == (
        "org/m has no branch, tag or commit `nope`",
        "name one that it has, as in `org/m@main`",
    )


@pytest.mark.parametrize(
    ("facts", "license"),
    [
        ({"cardData": {"license": "mit"}, "tags": ["license:other"]}, "mit"),
        ({"cardData": {"license": ["mit", "cc-by-4.0"]}}, "mit AND cc-by-4.0"),
        ({"tags": ["license:apache-2.0", 3, "a\nb"]}, "apache-2.0"),
        ({"cardData": 3, "tags": None, "pipeline_tag": {}}, None),
    ],
)
def test_a_model_has_the_licence_of_its_card_or_else_of_its_tags(facts, license):
    found = api(reply({"id": "org/gpt2", "sha": COMMIT, **facts})).facts(
        Repo("model", "gpt2"), "main"
    )
    assert (found.commit.repo.id, found.commit.id, found.license) == ("org/gpt2", COMMIT, license)


def test_a_mirror_that_hides_publishers_leaves_them_untrusted_aloud(caplog):
    assert api(reply(status=403)).is_trusted("org") is False
    assert "will need `trust_remote_code`" in caplog.text
