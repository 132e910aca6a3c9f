"""Whatever a parser of ours is given, it answers or raises `KernelLockError`.

TEST_FUZZ_ROUNDS sets the number of inputs for each parser. The first inputs are always the same.
"""

import json
import os
import random
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
import yaml

from dev.localhub.repository import Repository
from kernel_lock.commands.checks.audit import audit
from kernel_lock.errors import KernelLockError
from kernel_lock.lock import conflicts as merge
from kernel_lock.lock.askers import Condition
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.kernels_json import parse_upstream_lock
from kernel_lock.lock.location import locate_lock
from kernel_lock.lock.reader import parse_lock
from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.lock.target import Target, parse_variant
from kernel_lock.lock.tuning import BinaryList
from kernel_lock.lock.writer import render_lock
from kernel_lock.needs.calls import find_calls
from kernel_lock.needs.configs import ConfigReader
from kernel_lock.project import rules as licenses
from kernel_lock.project.cutoff import Cutoff, parse_duration
from kernel_lock.project.data_entries import Dataset
from kernel_lock.project.data_files import with_data
from kernel_lock.project.discovery import Project
from kernel_lock.project.entries import Model
from kernel_lock.project.pyproject import parse_pyproject
from kernel_lock.remote.git_pack import BadPackError, fetch_request, read_reply
from kernel_lock.remote.image_name import ImageName
from kernel_lock.resolve.change.recorded import read_requests
from kernel_lock.resolve.dataset_cards import with_card
from kernel_lock.store.source_names import split_sources
from kernel_lock.text import without_secrets
from tests.fuzz import mutations, samples
from tests.unit import make, make_data


@pytest.fixture
def fuzz(request):
    rounds = int(os.environ.get("TEST_FUZZ_ROUNDS", 1200 if request.config.option.full else 30))

    def fuzz(parse, valid_inputs, mutate=mutations.text):
        for valid in valid_inputs:
            parse(valid)  # Otherwise the fuzz could pass by being refused at the first line.
        for seed in range(rounds):
            chance = random.Random(seed)
            spoilt = mutate(chance, chance.choice(valid_inputs))
            try:
                parse(spoilt)
            except KernelLockError as error:
                assert error.cause and error.remedy
            except Exception as error:
                raise AssertionError(f"seed {seed} gave {spoilt!r:.3000}") from error

    return fuzz


def about_a_licence(text):
    allowed = licenses.is_allowed(text, ["MIT", "Apache-2.0"]), licenses.is_allowed("MIT", [text])
    return allowed, licenses.spdx_expression(text), licenses.likely_id(text)


WORDS = {
    "spec": (Spec.parse, ["org/relu@v2", "a/b@>=0.1,<0.2", "https://hf.co/kernels/a/b/tree/v1"]),
    "model": (Spec.of_model, ["gpt2", "org/model@refs/pr/1"]),
    "data set": (partial(Spec.of, Kind.DATASET), ["squad", "hf://datasets/a/b@refs/convert/x"]),
    "metric": (partial(Spec.of, Kind.METRIC), ["f1@v1", "https://hf.co/spaces/a/b/tree/v1?c"]),
    "condition": (Condition.parse, ["cuda and gpu >= 9.0 or rocm and gpu < 9.4 or cpu"]),
    "target": (Target.parse, [f"{make.CUDA},python=3.15t,gpu=sm_90,tvm-ffi=0.1,kernels=0.19"]),
    "variant": (parse_variant, [make.CUDA, "torch-universal", "tvm-ffi01-cu128-x86_64-linux"]),
    "duration": (parse_duration, ["3 days ago", "P1W2DT3H4.5M", "1 hr 30m", "-12:30:00"]),
    "cutoff": (Cutoff.parse, ["7 days", "2026-09-30", "2026-09-30T12:00:00+02:00"]),
    "image": (ImageName.parse, ["docker://a.io:50/b/c:1", f"docker://[::1]/b@sha256:{'0' * 64}"]),
    "sources": (split_sources, ["/mnt/a,docker://a.io/b:1,https://u:p@a.io:1/b,c,hub,~/d"]),
    "secrets": (without_secrets, ["https://user:secret@a.io/b?token=1#c and s3://d/e"]),
    "licence": (about_a_licence, ["(MIT OR GPL-2.0+ WITH Classpath-exception-2.0) AND Zlib"]),
}


@pytest.mark.parametrize("name", WORDS)
def test_a_word(fuzz, name):
    fuzz(*WORDS[name])


def test_the_lazy_and_the_whole_reader_agree_on_a_lock(fuzz):
    def read(text, lazy):
        with suppress(KernelLockError):
            return render_lock(parse_lock(text, "kernels.lock", lazy=lazy))

    def parse(text):
        whole, lazy = read(text, lazy=False), read(text, lazy=True)
        assert whole is None or lazy == whole
        # The lazy reader leaves some checks to the commands, but makes up no lock of its own.
        assert lazy is None or read(lazy, lazy=False) == lazy
        parse_lock(text, "kernels.lock")

    fuzz(parse, samples.LOCKS, mutations.toml)


def test_a_merge_conflict(fuzz):
    fuzz(lambda t: [*map(merge.Side.read, merge.marked_versions(t))], samples.CONFLICTS)


def test_a_json_lock_of_kernels(fuzz):
    fuzz(lambda t: parse_upstream_lock(t, Path("a.lock")), samples.UPSTREAM_LOCKS, mutations.json_)


def test_the_requests_that_a_job_recorded(fuzz, tmp_path):
    project = Project(tmp_path, tmp_path / "kernels.lock", parse_pyproject("", tmp_path))

    def read(text):
        (tmp_path / "wanted.jsonl").write_text(f"{text}\n")
        return read_requests([tmp_path / "wanted.jsonl"], project)

    fuzz(read, samples.RECORDED, mutations.json_)


def test_a_list_of_binaries(fuzz):
    valid = BinaryList({"key/kernel.cubin": make.EMPTY}, ("/cache",)).render().decode()
    fuzz(lambda text: BinaryList.parse(text.encode()), [valid], mutations.json_)


def test_a_pyproject(fuzz, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared" / "pyproject.toml").write_text(samples.PYPROJECTS[2])

    def parse(text):
        (tmp_path / "pyproject.toml").write_text(text)
        locate_lock(str(tmp_path))
        return parse_pyproject(text, tmp_path / "pyproject.toml").declarations

    fuzz(parse, samples.PYPROJECTS, mutations.toml)


@pytest.mark.parametrize(
    ("name", "valid", "mutate"),
    [
        ("job.py", samples.PYTHON, mutations.text),
        ("job.ipynb", samples.NOTEBOOK, mutations.json_),
        ("Dockerfile", samples.SHELL, mutations.text),
        ("kernels.lock", samples.UPSTREAM_LOCKS[2], mutations.json_),
    ],
    ids=["python", "notebook", "shell", "lock"],
)
def test_a_file_of_a_source_tree(fuzz, tmp_path, name, valid, mutate):
    def scan(text):
        (tmp_path / name).write_text(text)
        return find_calls(tmp_path, [name]), audit([str(tmp_path)])

    fuzz(scan, [valid], mutate)


@pytest.mark.parametrize("name", [*samples.CARRIED_FILES, "model.gguf"])
def test_a_file_of_a_model(fuzz, tmp_path, name):
    (tmp_path / "base").mkdir()
    (tmp_path / "base" / "config.json").write_text(json.dumps(samples.CONFIG))
    reader = ConfigReader(tmp_path, api=None, pins=lambda _: None)

    def read(content, location="./"):
        (tmp_path / name).write_bytes(content)
        return reader.read(Model(location))

    if name in samples.CARRIED_FILES:
        fuzz(lambda t: read(t.encode()), [json.dumps(samples.CARRIED_FILES[name])], mutations.json_)
    else:
        fuzz(lambda content: read(content, name), [samples.GGUF], mutations.binary)


@pytest.mark.parametrize("as_overrides", [False, True])
def test_the_card_of_a_data_set(fuzz, as_overrides):
    def lock(text):
        files = (b"", text.encode()) if as_overrides else (text.encode(),)
        pin = with_card(make_data.notes(), *files)
        pin = with_data(pin, [Dataset(pin.spec, ("*",))])
        assert parse_lock(render_lock(make.lock(pin)), "kernels.lock").pins == {pin.spec: pin}

    if as_overrides:  # JSON is YAML too, and its mutations put odd values in every place.
        header = yaml.safe_load(samples.CARD.split("---")[1])
        fuzz(lock, [json.dumps(header)], mutations.json_)
    else:
        fuzz(lock, [samples.CARD])


def test_a_pack_from_git(fuzz, tmp_path):
    contents = [random.Random(0).randbytes(300) + bytes([number]) for number in range(4)]
    wanted = [Blob.of(content, "git-sha1") for content in contents]
    repo = Repository(tmp_path / "git", "a/b")
    repo.commit("main", {f"file{number}": content for number, content in enumerate(contents)})
    valid = b"".join(repo.upload_pack(fetch_request(wanted, "git-sha1")))

    def read(reply):
        with suppress(BadPackError):  # The caller then fetches the files one by one.
            return list(read_reply([reply], wanted, "git-sha1"))

    assert sorted(read(valid)) == contents
    fuzz(read, [valid], mutations.binary)
