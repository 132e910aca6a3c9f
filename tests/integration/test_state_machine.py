"""Any sequence of publishing, locking, fetching and damage loads the locked code or nothing."""

import shutil
import tempfile
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from dev.localhub.hub import LocalHub
from tests.support import GELU, RELU, Box, loading, publish

specs = st.sampled_from([RELU, GELU])
VARIANT = "sdk"  # Loads without torch, so that a step takes a fraction of a second.


class Project(RuleBasedStateMachine):
    def __init__(self, python):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.hub = LocalHub(self.folder / "hub")
        self.box = Box(self.folder / "box", self.hub.url, python)
        self.marks = (f"mark-{number:03}" for number in count())
        self.heads, self.locked, self.intact = {}, {}, set()

    def teardown(self):
        self.hub.stop()
        shutil.rmtree(self.folder)

    @initialize()
    def start(self):
        for spec in (RELU, GELU):
            self.move(spec)
        self.add(RELU)
        self.sync()

    @rule(spec=specs)
    def move(self, spec):
        mark = next(self.marks)
        self.heads[spec] = mark, publish(self.hub, spec, mark, [VARIANT])

    @rule(spec=specs)
    def add(self, spec):
        self.box.cli("add", spec)
        self.locked.setdefault(spec, self.heads[spec])

    @rule()
    def update(self):
        self.box.cli("update")
        self.locked = {spec: self.heads[spec] for spec in self.locked}

    @rule()
    def sync(self):
        self.box.cli("sync")
        self.intact |= set(self.locked.values())

    @rule(spec=specs, how=st.sampled_from(["edit", "truncate", "delete"]))
    def damage(self, spec, how):
        if self.locked.get(spec) in self.intact:
            path = (self.box.build(spec, VARIANT) / "__init__.py").resolve()
            if how == "delete":
                path.unlink()
            else:
                path.write_text(path.read_text().replace("mark", "evil") if how == "edit" else "")
            self.intact.remove(self.locked[spec])

    @rule(spec=specs, offline=st.booleans())
    def load(self, spec, offline):
        self.hub.take_counts()
        job = self.box.job(loading(spec), status=None, HF_HUB_OFFLINE=int(offline))
        was_intact = self.locked.get(spec) in self.intact
        if spec in self.locked and (was_intact or not offline):
            assert job.out.strip() == self.locked[spec][0], job.err
            self.intact.add(self.locked[spec])
        else:
            assert job.out == "" and "KernelLockError" in job.err
        requests = self.hub.take_counts()
        assert "api" not in requests and not (requests and (offline or was_intact))

    @invariant()
    def the_lock_holds_the_expected_commits(self):
        if self.locked:
            assert self.box.commits() == {spec: commit for spec, (_, commit) in self.locked.items()}


@pytest.mark.parametrize("examples", [2, pytest.param(12, marks=pytest.mark.full)])
def test_the_locked_code_or_nothing(python_without_torch, examples):
    run_state_machine_as_test(
        lambda: Project(python_without_torch),
        settings=settings(max_examples=examples, stateful_step_count=16),
    )
