import logging
from pathlib import Path

from kernel_lock.hook import report
from tests.unit.make import A, model, pin


def test_each_load_is_logged_once_with_one_prefix(caplog, monkeypatch):
    monkeypatch.setattr(report, "imported", {})
    monkeypatch.setattr(report, "_read", {})
    with caplog.at_level(logging.INFO, "kernel_lock"):
        for _ in range(2):
            report.report_load(pin("relu"), Path("build/sdk"))
            report.report_read(model("org/model"))
    assert caplog.messages == [
        f"kernel-lock: loaded org/relu@v1 at {A} (sdk)",
        f"kernel-lock: read the model org/model@main at {A}",
    ]
