import pytest

from kernel_lock.targets.ranking import supports_gpu


@pytest.mark.parametrize(
    ("archs", "gpu", "runs"),
    [
        (["8.0"], "8.9", True),
        (["8.0"], "9.0", False),
        (["8.0+PTX"], "9.0", True),
        (["9.0a"], "9.0", True),
        (["10.0a"], "10.3", False),
        (["10.0f"], "10.3", True),
        (["gfx942"], "gfx90a", False),
        ([], "9.0", True),
    ],
)
def test_gpu_architectures(archs, gpu, runs):
    assert supports_gpu(archs, gpu) is runs
