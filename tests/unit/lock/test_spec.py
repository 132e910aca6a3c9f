import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.spec import Kind, Spec
from tests.unit.lock.strategies import repos, specs
from tests.unit.make import refusal


@given(specs, st.sampled_from(["", " ", "\t", "\u00a0"]))
def test_a_spec_reads_as_it_prints_whatever_the_spacing_and_case(spec, gap):
    assert Spec.parse(str(spec)) == spec
    assert Spec.parse(f"{gap}{spec.repo.upper()}{gap}@{gap}{spec.ref}{gap}") == spec


@given(st.text() | st.builds("{}@{}".format, repos, st.text()))
def test_any_text_is_a_spec_or_a_clear_refusal(text):
    try:
        spec = Spec.parse(text)
    except KernelLockError as error:
        assert error.cause.isprintable() and error.remedy
    else:
        assert Spec.parse(str(spec)) == spec and ".." not in spec.repo


@pytest.mark.parametrize(
    "url",
    [
        "https://huggingface.co/kernels/org/name/tree/v2",
        "https://huggingface.co/org/name/blob/v2/build/x.py?download=true",
        "hf.co/kernels/org/name@v2",
        "hf://kernels/org/name@v2",
    ],
)
def test_a_pasted_url_is_a_spec(url):
    assert str(Spec.parse(url)) == "org/name@v2"


@pytest.mark.parametrize(
    ("revision", "version", "ref"),
    [
        (None, 2, "v2"),
        (None, 0, "v0"),
        ("v2", None, "v2"),
        (None, None, "main"),
        ("Feature/X", None, "Feature/X"),
        ("ABCDEF0", None, "ABCDEF0"),
        ("ABCDEF01" * 5, None, "abcdef01" * 5),
        ("V1", None, "V1"),
        ("Main", None, "Main"),
        (None, "<0.2, >= 0.1", ">=0.1,<0.2"),
    ],
)
def test_the_spec_that_answers_a_request(revision, version, ref):
    assert str(Spec.of_request("org/relu", revision, version)) == f"org/relu@{ref}"


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("relu@v1", "name the publisher too, as in `kernels-community/relu`"),
        ("org/relu==2", "did you mean `org/relu@v2`?"),
        ("org/a--b@v1", "write it as `org/name@ref`, such as `kernels-community/activation@v1`"),
    ],
)
def test_what_is_no_spec_is_explained(text, remedy):
    assert refusal(Spec.parse, text) == (f"`{text}` is not a kernel spec", remedy)


@pytest.mark.parametrize(
    ("kind", "text", "spec"),
    [
        (Kind.DATASET, "https://huggingface.co/datasets/org/name", "org/name@main"),
        (Kind.DATASET, "https://huggingface.co/datasets/org/name/tree/v2/data", "org/name@v2"),
        (Kind.DATASET, "https://huggingface.co/datasets/squad/tree/v2", "squad@v2"),
        (Kind.DATASET, "hf://datasets/org/name@refs%2Fpr%2F3", "org/name@refs/pr/3"),
        (Kind.DATASET, "org/name@~parquet", "org/name@refs/convert/parquet"),
        (Kind.METRIC, "https://huggingface.co/spaces/org/name", "org/name@main"),
        (Kind.METRIC, "accuracy", "evaluate-metric/accuracy@main"),
    ],
)
def test_data_sets_and_metrics_are_named_as_on_the_hub(kind, text, spec):
    assert str(Spec.of(kind, text)) == spec


@pytest.mark.parametrize(
    ("kind", "text", "remedy"),
    [
        (Kind.MODEL, "https://huggingface.co/datasets/org/name", "give it with `--dataset`"),
        (Kind.DATASET, "https://huggingface.co/spaces/org/name", "give it with `--metric`"),
        (
            Kind.DATASET,
            "hf://datasets/org/name/data/train.parquet",
            "name it as `org/name`, and choose with `--config` or `--data-files`",
        ),
    ],
)
def test_the_address_of_something_else_is_explained(kind, text, remedy):
    assert refusal(Spec.of, kind, text)[1] == remedy
