import pytest

from kernel_lock.util.fs import read_text, replacing, split_stream
from tests.unit.make import refusal


def test_text_is_read_without_its_bom_and_carriage_returns(tmp_path):
    (tmp_path / "a").write_bytes(b"\xef\xbb\xbfone\r\ntwo\n")
    assert read_text(tmp_path / "a") == "one\ntwo\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"one\ncaf\xe9", ":2: not UTF-8 text"),
        (bytes(1_000_001), " is larger than the limit of 1 MB"),
    ],
    ids=["latin-1", "large"],
)
def test_what_is_not_read_as_text(tmp_path, content, cause):
    (tmp_path / "a").write_bytes(content)
    assert refusal(read_text, tmp_path / "a", 1_000_000)[0] == f"{tmp_path / 'a'}{cause}"


@pytest.mark.parametrize("chunks", [[b"abcdef"], [b"a", b"", b"bcd", b"ef"]])
def test_a_stream_is_cut_by_size_whatever_its_chunks(chunks):
    parts = split_stream(chunks, [2, 0, 3, 5])
    assert [b"".join(part) for part in parts] == [b"ab", b"", b"cde", b"f"]


def test_a_replaced_file_keeps_its_mode_and_links_to_it(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with replacing(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (
        True,
        b"new",
        0o600,
    )


def test_an_interrupted_replacement_changes_nothing(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
