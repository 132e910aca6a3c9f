import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.spec import Spec
from tests.unit.lock.strategies import repos, specs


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
