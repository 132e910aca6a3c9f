import functools

import pytest

from dev.localhub.signing import Authority
from tests.integration.signing import REQUIRED, WORKFLOW
from tests.support import RELU


@pytest.fixture
def authority(box):
    authority = Authority()
    (box.project / "root.json").write_text(authority.trusted_root())
    box.declare(RELU, extra=REQUIRED)
    return authority


@pytest.fixture
def sign(authority):
    return functools.partial(authority.sign, identity=WORKFLOW)
