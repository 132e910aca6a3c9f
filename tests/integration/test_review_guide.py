"""The guide to reviewing an update in CI, with that page's commands."""

import os
import sysconfig

import pytest

from dev.localhub import data
from tests.integration.test_examples import commit_all
from tests.pages import shell_blocks
from tests.support import RELU, publish

MODEL, TEXTS = "Qwen/Qwen3-0.6B", "acme/texts"
TEST = f"""
from pathlib import Path

from huggingface_hub import hf_hub_download


def test_the_weights():
    assert Path(hf_hub_download("{MODEL}", "model.safetensors")).read_text() == "good"
"""


@pytest.mark.full
def test_a_bad_update_is_read_found_and_taken_back(box, hub):
    check, propose, read, bisect, take_back = shell_blocks("docs/guides/review-updates.md")
    box.variables["PATH"] = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.defpath}"
    box.variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # They take seconds to import.
    (box.folder / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid")

    def follow(commands, status=0):
        return box.start("sh", "-ec", commands).finish(status).out

    def publish_all(mark, weights):
        hub.publish(f"{MODEL}@main", {"model.safetensors": weights}, "model")
        hub.publish(f"{TEXTS}@main", {"train.jsonl": data.json_lines(data.rows(mark))}, "dataset")
        return publish(hub, mark=mark, variants=["sdk"])

    publish_all("first", b"good")
    box.declare(RELU, extra=f'models = [{{ name = "{MODEL}", files = true, kernels = false }}]')
    box.cli("add", "--dataset", TEXTS)
    (box.project / "test_job.py").write_text(TEST)
    commit_all(box)
    moved = publish_all("moved", b"bad")
    assert "1 passed" in follow(check)

    follow(propose)
    for review in ((box.project / "changes.md").read_text(), follow(read)):
        assert all(each in review for each in (MODEL, TEXTS, "+MARK = 'moved'"))
    assert "1 failed" in follow(check, status=1)

    answer = follow(bisect).rpartition(" passed")[2].rpartition(" failed")[2]
    assert MODEL in answer and TEXTS not in answer and RELU not in answer
    follow(take_back)
    follow(propose)
    assert not (box.project / "changes.md").read_text().count("Updated")
    assert "1 passed" in follow(check)
    assert box.commits() == {RELU: moved}
