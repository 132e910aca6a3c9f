"""Properties of specs, the lock's text, and the pack reader."""

import contextlib
import hashlib
import itertools
import zlib
from dataclasses import replace

import pytest
from dulwich.pack import create_delta
from hypothesis import given
from hypothesis import strategies as st

from dev.localhub.repository import Repository
from kernel_lock.errors import KernelLockError
from kernel_lock.hub.git_pack import BadPackError, fetch_request, read_pack, read_reply
from kernel_lock.lock.blob import Blob, is_bytecode, is_safe_path
from kernel_lock.lock.model import Build, Lock, Pin
from kernel_lock.lock.reader import parse_lock
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.writer import render_lock
from tests.environments import ROOT

names = st.from_regex(r"[A-Za-z0-9]{1,5}([-_.][a-z0-9]{1,3})?", fullmatch=True)
repos = st.builds("{}/{}".format, names, names)
refs = st.sampled_from(["v0", "v12", "main", "feature/x", "v0.1.0", "9590415", ">=0.1,<0.2"])
specs = st.builds(Spec, repos, refs)
words = st.text(st.characters(codec="utf-8"), min_size=1, max_size=12)
paths = words.filter(lambda path: is_safe_path(path) and not is_bytecode(path))
blobs = st.builds(
    Blob.of, st.binary(max_size=1), st.sampled_from(["git-sha1", "git-sha256", "sha256"])
)
builds = st.builds(
    Build,
    name=paths.filter(lambda name: "/" not in name),
    files=st.dictionaries(paths | st.just("__init__.py"), blobs, min_size=1, max_size=3),
    id=st.none() | words,
    depends=st.lists(specs, unique=True, max_size=2).map(tuple),
    archs=st.lists(words, max_size=2).map(tuple),
    signer=st.none() | words,
)
pins = st.builds(
    Pin,
    spec=specs,
    repo_type=st.sampled_from(["kernel", "model"]),
    commit=st.sampled_from(["a" * 40, "b" * 64]),
    trusted_publisher=st.booleans(),
    builds=st.lists(builds, min_size=1, max_size=3).map(lambda all: {b.name: b for b in all}),
    source=st.none() | repos,
    override=st.none() | specs,
)
locks = st.builds(
    Lock.of, st.lists(pins, max_size=3, unique_by=lambda pin: pin.spec), st.sets(specs, max_size=2)
)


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


@given(locks, st.booleans())
def test_a_lock_survives_its_text(lock, lazy):
    assert parse_lock(render_lock(lock), "lock", lazy=lazy) == lock


@given(locks, st.randoms())
def test_the_text_does_not_depend_on_order(lock, chance):
    def shuffled(mapping):
        return dict(chance.sample(list(mapping.items()), len(mapping)))

    def shuffled_pin(pin):
        builds = {name: replace(b, files=shuffled(b.files)) for name, b in pin.builds.items()}
        return replace(pin, builds=shuffled(builds))

    other = replace(lock, pins=shuffled({s: shuffled_pin(pin) for s, pin in lock.pins.items()}))
    assert render_lock(other) == render_lock(lock)


def test_no_cut_lock_opens():
    text = (ROOT / "kernels.lock.example").read_text()
    for length in range(len(text) - 1):
        with pytest.raises(KernelLockError):
            parse_lock(text[:length], "lock", lazy=True)


@given(st.data())
def test_an_edited_lock_is_refused_or_read_alike_by_both_readers(data):
    text = (ROOT / "kernels.lock.example").read_text()
    start = data.draw(st.integers(0, len(text)))
    insert = data.draw(
        st.sampled_from(["", "\n", "[", '"', "../", "1", "#", "\n[[kernel]]\n", " = 1\n"])
    )
    edited = text[:start] + insert + text[start + data.draw(st.integers(0, 60)) :]

    def read(lazy):
        with contextlib.suppress(KernelLockError):
            return render_lock(parse_lock(edited, "lock", lazy=lazy))

    assert read(lazy=True) == read(lazy=False)


def entry(kind, content, base=b"", size=None):
    size = len(content) if size is None else size
    header, size = [kind << 4 | size & 15], size >> 4
    while size:
        header[-1] |= 128
        header.append(size & 127)
        size >>= 7
    return bytes(header) + base + zlib.compress(content)


def pack(*entries):
    return b"PACK\0\0\0\2" + len(entries).to_bytes(4, "big") + b"".join(entries)


def wanted(*contents):
    return [Blob.of(content, "git-sha1") for content in contents]


def in_chunks(content, size):
    return [content[start : start + size] for start in range(0, len(content), size)]


@given(st.lists(st.binary(max_size=200), min_size=1, unique=True), st.integers(1, 50), st.randoms())
def test_a_pack_with_deltas_in_any_order_and_chunks(contents, chunk_size, chance):
    entries = [entry(3, contents[0])] + [
        entry(7, b"".join(create_delta(base, content)), bytes.fromhex(wanted(base)[0].digest))
        for base, content in itertools.pairwise(contents)
    ]
    chance.shuffle(entries)
    read = read_pack(in_chunks(pack(*entries), chunk_size), wanted(*contents), "git-sha1")
    assert sorted(read) == sorted(contents)


@pytest.fixture(scope="module")
def real_reply(tmp_path_factory):
    """From git itself, with files alike enough to be sent as deltas."""
    common = b"".join(hashlib.sha256(bytes([n])).hexdigest().encode() for n in range(40))
    contents = [common + bytes([number]) for number in range(8)]
    repo = Repository(tmp_path_factory.mktemp("pack") / "git", "a/b")
    repo.commit("main", {f"file{number}": content for number, content in enumerate(contents)})
    reply = b"".join(repo.upload_pack(fetch_request(wanted(*contents), "git-sha1")))
    assert len(reply) < 2 * len(common)
    return contents, reply


def test_a_pack_from_git(real_reply):
    contents, reply = real_reply
    assert sorted(read_reply([reply], wanted(*contents), "git-sha1")) == contents


@given(st.data())
def test_a_damaged_pack_is_bad_or_bounded(real_reply, data):
    contents, reply = real_reply
    start = data.draw(st.integers(0, len(reply)))
    damaged = (
        reply[:start]
        + data.draw(st.binary(max_size=4))
        + reply[start + data.draw(st.integers(0, 4)) :]
    )
    with contextlib.suppress(BadPackError):
        read = list(read_reply([damaged], wanted(*contents), "git-sha1"))
        assert sum(map(len, read)) <= 3 * sum(map(len, contents))


@pytest.mark.parametrize(
    "bomb",
    [
        lambda: [entry(3, bytes(20_000_000))],
        lambda: [entry(3, bytes(20_000_000), size=5)],
        lambda: [
            entry(3, b"small"),
            entry(6, b"\x05\x80\x80\x80\x80\x01", bytes([len(entry(3, b"small"))])),
        ],
    ],
    ids=["honest", "lying", "delta"],
)
def test_a_pack_cannot_expand_beyond_what_was_asked_for(bomb):
    with pytest.raises(BadPackError, match=r"expands to more|larger than it says"):
        list(read_pack([pack(*bomb())], wanted(b"small", b"other"), "git-sha1"))
