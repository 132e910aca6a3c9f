import pytest

from kernel_lock.lock.table import Document
from tests.unit.make import refusal


def table(text):
    return Document("a.toml", text, "correct it").parse_toml()


@pytest.mark.parametrize(
    ("text", "read", "cause"),
    [
        ("\nn = true", lambda t: t.get("n", int), "a.toml:2: `n` must be an integer"),
        ("", lambda t: t.require("n", int), "a.toml: `n` is missing"),
        ("n = ['a', 1]", lambda t: t.strings("n"), "a.toml:1: `n` must be a list of strings"),
        ("n = [1]", lambda t: [*t.tables("n")], "a.toml:1: `n` must be a list of tables"),
        ("[a]\nn = 1", lambda t: t.table("a").get("n", str), "a.toml:2: `a.n` must be a string"),
        ("a = 1\nb = ?\n", lambda t: t, "a.toml:2: not valid TOML (Invalid value)"),
    ],
)
def test_a_wrong_value_is_named_by_its_key_and_line(text, read, cause):
    assert refusal(lambda: read(table(text))) == (cause, "correct it")
