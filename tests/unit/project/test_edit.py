import pytest

from kernel_lock.project.edit import edit_declarations
from tests.unit.make import specs

TABLE = "[tool.kernel-lock]\n"
RELU = f'{TABLE}kernels = [\n    "org/relu@v1",\n]\n'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", RELU),
        ("[tool.a]\n[project]  # ours", f"[tool.a]\n[project]  # ours\n\n{RELU}"),
        (f'{TABLE}kernels = ["a/b@v1"]\n', f'{TABLE}kernels = ["a/b@v1", "org/relu@v1"]\n'),
        (f"{TABLE}kernels = ['Org/ReLU @ v1']", f"{TABLE}kernels = ['Org/ReLU @ v1']"),
    ],
)
def test_adding_keeps_the_rest_as_it_was_written(before, after):
    assert edit_declarations(before, add=specs("relu")) == after


def test_removing_takes_the_override_too():
    text = f"""{TABLE}kernels = [
        "org/relu@v1",  # stays
        "Org/GELU@v1",
    ]
    [tool.kernel-lock.overrides]
    "org/gelu@v1" = false\n"""
    kept = [line for line in text.splitlines() if "gelu" not in line.lower()]
    assert edit_declarations(text, remove=specs("gelu")).splitlines() == kept
