"""Files and specs as people save, type and merge them."""

import codecs
import hashlib
import random
import re
import subprocess

import pytest

from kernel_lock.lock.blob import Blob
from kernel_lock.lock.conflicts import Side, marked_versions
from kernel_lock.lock.pins import Build, KernelPin, Lock
from kernel_lock.lock.reader import MergeConflictError, parse_lock
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.writer import render_lock
from tests.support import GELU, RELU, loading, publish

COMMENTED = f"""\
[project]
name = "trainer"  # ours

[tool.kernel-lock]
# What the job loads.
kernels = [
    "{RELU}",  # tested on the cluster
]

[tool.other]
key = 1
"""


@pytest.mark.parametrize("bom", [b"", codecs.BOM_UTF8], ids=["plain", "bom"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_edits_keep_comments_and_line_ends(box, hub, bom, line_end):
    def saved(text):
        return bom + text.replace("\n", line_end).encode()

    for spec in (RELU, GELU):
        publish(hub, spec)
    box.pyproject.write_bytes(saved(COMMENTED))
    box.cli("add", GELU)
    assert box.pyproject.read_bytes() == saved(COMMENTED.replace("\n]", f'\n    "{GELU}",\n]'))
    box.lock.write_bytes(saved(box.lock.read_text()))
    assert box.cli("update").err == "Nothing to change\n"
    box.cli("remove", GELU)
    assert box.pyproject.read_bytes() == saved(COMMENTED)


def test_untidy_specs_give_the_tidy_lock(box, hub):
    publish(hub)
    box.cli("add", RELU)
    tidy = box.lock.read_text()
    box.lock.unlink()
    box.declare(
        " Kernels-Community/ReLU @ v1 ",
        RELU,
        "https://huggingface.co/kernels/kernels-community/relu/tree/v1",
    )
    box.cli("lock")
    assert box.lock.read_text() == tidy


@pytest.mark.parametrize(
    ("text", "cause", "remedy"),
    [
        ("[tool.kernel-lock]\nkernals = []", ":2: `tool.kernel-lock.kernals` is not", "`kernels`?"),
        ("[tool.kernel_lock]\nkernels = []", ":1: `tool.kernel_lock`", "`[tool.kernel-lock]`"),
        ('[tool.kernel-lock]\nkernels = "a/b@v1"', ":2: ", "correct pyproject.toml"),
        ('[tool.kernel-lock]\nkernels = [\n"a/b"]', ":3: ", "write `a/b@v1`"),
        ('[tool.kernel-lock]\nkernels = ["a/b==2"]', ":2: ", "did you mean `a/b@v2`?"),
        ('[tool.kernel-lock]\ntargets = ["h100"]', "`h100` is not a target", "kernel-lock target"),
        ("[tool.kernel-lock]\n<<<<<<< HEAD\n", ":2: a merge conflict", "resolve it"),
        ("[tool.kernel-lock]\nkernels = [", "not valid TOML", "correct pyproject.toml"),
    ],
)
def test_a_mistake_in_the_declarations_is_named(box, text, cause, remedy):
    box.pyproject.write_text(text)
    error, hint = box.refused("lock").splitlines()
    assert cause in error and remedy in hint
    assert box.files() == {box.pyproject: text.encode()}


def test_a_misspelt_repository_is_named_with_the_likely_spelling(locked):
    assert "did you mean `kernels-community/relu`?" in locked.refused(
        "add", "kernel-community/relu@v1"
    )
    assert "did you mean `kernels-community/relu`?" in locked.refused(
        "add", "kernels-community/rellu@v1"
    )


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text.removesuffix("[end]\n"), ":21: the lock is cut short"),
        (lambda text: text[:-40], ":21: not valid TOML"),
        (lambda text: "", "not a lock of kernel-lock"),
        (lambda text: text.replace("lock-version = 1", "lock-version = 5"), "upgrade kernel-lock"),
        (lambda text: text.replace('"helpers.py"', '"../helpers.py"'), ":20: "),
        (lambda text: text.replace("git-sha1:", "md5:", 1), ":19: "),
        (lambda text: text.replace('commit = "', 'commit = "../'), ":7: "),
        (lambda text: '[{"repo_id": "a/b"}]', "kernel-lock import"),
    ],
    ids=["no-end", "cut", "empty", "newer", "path", "hash", "commit", "upstream"],
)
def test_a_broken_lock_is_named_and_left_untouched(locked, spoil, cause):
    locked.lock.write_text(spoil(locked.lock.read_text()))
    before = locked.files()
    assert cause in locked.refused("sync", "--lock", locked.lock)
    locked.refused("update", "--lock", locked.lock)
    assert locked.files() == before


def test_a_job_hears_of_a_broken_lock_with_its_line(locked):
    locked.lock.write_text(locked.lock.read_text().replace('"helpers.py"', '"/helpers.py"'))
    assert f"kernel-lock: {locked.lock}:20: " in locked.job(loading(), status=1).err


def test_unknown_keys_are_read_past_but_never_dropped(locked):
    text = locked.lock.read_text().replace("trusted-publisher", "colour = 1\ntrusted-publisher")
    locked.lock.write_text(text)
    locked.cli("sync")
    assert "would drop kernel[0].colour" in locked.refused("update")
    assert locked.lock.read_text() == text


def test_lock_rebuilds_after_a_merge_conflict_and_keeps_agreed_pins(locked, hub):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, *arguments]
        return subprocess.run(
            command, cwd=locked.project, env=locked.variables, capture_output=True
        )

    agreed = locked.pin().commit
    publish(hub, GELU)
    locked.cli("add", GELU)
    git("init", "--initial-branch=base")
    git("add", ".")
    git("commit", "-m", "base")
    for branch in ("ours", "theirs"):
        git("checkout", "-b", branch, "base")
        publish(hub, GELU, branch)
        locked.cli("update", "gelu")
        git("commit", "-am", branch)
    assert git("merge", "ours").returncode == 1
    later = hub.repo("kernels-community/gelu").branches["v1"]
    publish(hub, GELU, "unreviewed")

    assert "merge conflict\nhint: run `kernel-lock lock`" in locked.refused("sync")
    assert locked.cli("lock").err == "Wrote kernels.lock\n"
    assert locked.commits() == {RELU: agreed, GELU: later}


@pytest.mark.full
def test_a_commit_with_the_files_of_another_never_loads_and_is_rebuilt(locked, hub):
    moved = hub.repo("kernels-community/relu").branches["v1"]
    locked.lock.write_text(re.sub("commit = .*", f'commit = "{moved}"', locked.lock.read_text()))
    publish(hub, mark="newest")
    assert "does not match its checksum" in locked.refused("run", "true")
    alone = locked.elsewhere("alone")
    alone.pyproject.unlink()
    assert "does not match its checksum" in alone.refused("add", RELU)
    assert f":5: {RELU} does not match its checksum" in locked.refused("sync")
    assert "does not match its checksum" in locked.job(loading(), status=1).err
    assert not locked.cache.exists()
    locked.cli("lock")
    assert locked.load() == "moved"


@pytest.mark.full
def test_no_merge_gives_a_spec_a_commit_or_files_that_neither_side_had(tmp_path):
    def pin(name, commit):
        files = {"__init__.py": Blob.of(f"{name}{commit}".encode(), "git-sha1")}
        files["shared.py"] = Blob.of(b"", "git-sha1")
        return KernelPin(
            spec=Spec(f"org/{name}", "v1"),
            repo_type="kernel",
            commit=hashlib.sha1(f"{name}{commit}".encode()).hexdigest(),
            trusted_publisher=True,
            builds={"sdk": Build(name="sdk", files=files)},
        )

    chance, rebuilt = random.Random(0), 0
    for _ in range(300):
        base = {name: 0 for name in "abcd" if chance.random() < 0.6}
        sides = [{n: chance.choice([base.get(n)] * 3 + [None, 1, 2]) for n in "abcd"} for _ in "12"]
        locks = [
            Lock.of(pin(name, commit) for name, commit in side.items() if commit is not None)
            for side in (sides[0], base, sides[1])
        ]
        for number, lock in enumerate(locks):
            (tmp_path / str(number)).write_text(render_lock(lock))
        style = chance.choice([[], ["--diff3"]])
        command = ["git", "merge-file", "-p", *style, "0", "1", "2"]
        text = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
        real = [each for lock in locks for each in lock.kernels.values()]
        try:
            assert all(each in real for each in parse_lock(text, "lock").kernels.values())
        except MergeConflictError:
            rebuilt += 1
            read = [Side.read(each) for each in marked_versions(text)[1:]]
            assert all(each in real for side in read for each in side.lock.kernels.values())
            found = [pair for side in read for pair in side.kernel_commits.items()]
            kept = {(spec, commit) for spec, commits in found for commit in commits}
            assert kept <= {(each.spec, each.commit) for each in real}
            ours, theirs = ({(p.spec, p.commit) for p in locks[i].kernels.values()} for i in (0, 2))
            assert ours & theirs <= kept
    assert rebuilt > 30


def test_add_explains_a_pyproject_that_it_cannot_extend(box, hub):
    publish(hub)
    box.pyproject.write_text("tool = { ruff = { line-length = 100 } }")
    assert "written inline" in box.refused("add", RELU)
    box.pyproject.write_text("tool = { ruff = {}, kernel-lock = { kernels = [] } }")
    box.cli("add", RELU)
    assert box.cli("lock").err == "Nothing to change\n"


def test_a_conflict_in_a_newer_lock_is_not_rebuilt_as_an_older_one(locked):
    text = locked.lock.read_text().replace("lock-version = 1", "lock-version = 5") + "<<<<<<< HEAD"
    locked.lock.write_text(text)
    assert "upgrade kernel-lock" in locked.refused("lock")
    assert locked.lock.read_text() == text


def test_a_mistyped_command_does_not_print_a_password(box):
    refused = box.cli("sync", "https://me:secret@mirror.invalid/job", status=2)
    assert "mirror.invalid" in refused.err and "secret" not in refused.err
