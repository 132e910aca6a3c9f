"""The data sets and the metric in `released-0.3.0/` open whole."""

import shutil
from pathlib import Path

import pytest

from tests.loopback import only_loopback  # noqa: F401
from tests.promises.support import restore
from tests.support import Box

pytestmark = pytest.mark.full

STORED = Path(__file__).with_name("released-0.3.0")
JOB = """
    import evaluate
    from datasets import load_dataset

    print(load_dataset("acme/notes")["test"][0]["text"])
    print(load_dataset("acme/notes", data_files="extra/*.jsonl")["train"][1]["text"])
    print(load_dataset("acme/corpus", "small")["train"][2]["text"])
    print(*evaluate.load("exact").compute(predictions=["a"], references=["a"]).values())
"""
READ = ["en test 0", "more 1", "small 2", "11.0"]


@pytest.fixture
def stored(tmp_path, hub):
    return restore(Box(tmp_path / "box", hub.url), STORED)


def test_lock_changes_nothing_and_a_job_reads_the_cache(stored):
    stored.cli("lock")
    assert stored.lock.read_text() == (STORED / "project/kernels.lock").read_text()
    assert stored.job(JOB).out.splitlines() == READ


def test_the_bundle_fills_an_empty_cache(stored):
    shutil.rmtree(stored.cache)
    stored.cli("sync", "--from", STORED / "job.tar")
    assert stored.job(JOB).out.splitlines() == READ
