"""`evaluate.load` runs the locked code of a metric, and no other."""

from importlib.metadata import version

import pytest

from dev.localhub import data
from kernel_lock.lock.reader import read_lock
from tests.loopback import only_loopback  # noqa: F401

pytestmark = pytest.mark.full

SPACE = "evaluate-metric/matches"
SCORE = """
import evaluate
print(*evaluate.load("matches").compute(predictions=["a", "b"], references=["a", "c"]).values())
"""


def test_a_metric_keeps_its_code_when_the_space_and_the_copy_change(box, hub):
    hub.publish(f"{SPACE}@main", data.metric("matches"), "space")
    hub.publish("acme/other@main", data.metric("other"), "space")
    box.cli("run", "--record", "--files", box.python, "-c", SCORE)
    assert 'metrics = [\n    "evaluate-metric/matches",\n]' in box.pyproject.read_text()
    (copy,) = box.folder.glob(".cache/huggingface/modules/**/scoring.py")

    hub.publish(f"{SPACE}@main", data.metric("matches", bonus=1), "space")
    stock = box.start(box.python, "-c", f"{SCORE}evaluate.load('acme/other')").finish()
    assert stock.out == "1.5\n"
    copy.write_bytes(data.metric("matches", bonus=2)["scoring.py"])
    copy.with_name("__init__.py").write_text("print('planted')")
    hub.take_counts()
    job = box.job(f"{SCORE}evaluate.load('acme/other')", status=1)
    assert job.out == "0.5\n" and not hub.take_counts()
    assert "the metric acme/other@main is not in" in job.err
    assert "`kernel-lock add --metric acme/other`" in job.err


def test_a_bare_name_means_the_space_and_the_tag_that_evaluate_takes(box, hub):
    repo, tag = hub.repo("evaluate-measurement/matches", "space"), f"v{version('evaluate')}"
    repo.tags[tag] = repo.commit("main", data.metric("matches", bonus=3))
    repo.commit("main", data.metric("matches"))
    expected = box.start(box.python, "-c", SCORE).finish().out
    box.cli("add", "--metric", "matches")
    assert [*map(str, read_lock(box.lock).metrics)] == [f"evaluate-measurement/matches@{tag}"]
    box.cli("bundle", box.folder / "job.tar")
    hub.stop()
    node = box.elsewhere("node")
    node.cli("sync", "--from", box.folder / "job.tar")
    assert node.job(SCORE, HF_HUB_OFFLINE=1).out == expected == "3.5\n"


def test_a_bare_name_never_means_a_space_that_evaluate_would_pass_over(box, hub):
    for bonus, publisher in enumerate(("evaluate-metric", "evaluate-comparison", "acme")):
        hub.publish(f"{publisher}/matches@main", data.metric("matches", bonus), "space")
    box.cli("add", "--metric", "evaluate-comparison/matches", "--metric", "acme/matches")
    assert box.cli("run", "--record", box.python, "-c", SCORE).out == "0.5\n"
    assert len(read_lock(box.lock).metrics) == 3


def test_code_from_another_host_is_named_and_serves_offline_once_it_was_fetched(box, hub):
    files = data.metric("matches")
    hub.publish("acme/elsewhere@main", {"scoring.py": files.pop("scoring.py")}, "model")
    url = f"{hub.url}/acme/elsewhere/resolve/main/scoring.py"
    files["matches.py"] = files["matches.py"].replace(
        b"t score", f"t score  # From: {url}".encode()
    )
    hub.publish(f"{SPACE}@main", files, "space")
    assert f"also runs code from {url}" in box.cli("add", "--metric", "matches").err
    box.job(SCORE)
    hub.stop()
    code = f"{SCORE}evaluate.config.DOWNLOADED_EVALUATE_PATH = 'empty'{SCORE}"
    job = box.job(code, status=1, HF_HUB_OFFLINE=1)
    assert job.out == "0.5\n" and f"needs {url}, which is not in the lock" in job.err
