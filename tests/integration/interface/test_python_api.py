"""The names in `kernel_lock.__all__`, with their arguments and fields."""

import dataclasses
import pickle
import shutil

import pytest

import kernel_lock
from kernel_lock import Finding, KernelLockError
from tests.support import RELU, loading


def test_the_public_names():
    assert set(kernel_lock.__all__) - {"__version__"} == {
        "Finding",
        "KernelLockError",
        "LoadedKernel",
        "ModelFileError",
        "PinRead",
        "activate",
        "diagnose",
        "loaded",
        "pins_read",
        "sync",
    }
    assert set(kernel_lock.__all__) <= set(dir(kernel_lock))
    assert isinstance(kernel_lock.__version__, str)


def test_the_fields_of_a_finding():
    plain = Finding(code="mine", message="text")
    assert (plain.remedy, plain.severity, plain.location) == (None, "problem", None)
    assert len({plain, Finding(code="mine", message="text")}) == 1
    fields = {"code": "c", "message": "m", "remedy": "r", "severity": "note", "location": "a.py:1"}
    assert dataclasses.asdict(Finding(**fields)).items() >= fields.items()


def test_an_error_keeps_its_cause_and_remedy_between_processes():
    error = pickle.loads(pickle.dumps(KernelLockError(cause="why", remedy="how")))
    assert (error.cause, error.remedy) == ("why", "how")
    assert "why" in str(KernelLockError("why", "how"))
    assert isinstance(error, Exception)
    assert not isinstance(error, OSError | ValueError | ImportError | AssertionError)


@pytest.mark.full
def test_diagnose_and_sync_from_a_bundle(locked):
    locked.cli("bundle", bundle := locked.folder / "bundle")
    shutil.rmtree(locked.cache)
    job = f"""
        from pathlib import Path
        import pytest
        from kernel_lock import Finding, KernelLockError, diagnose, sync

        lock, bundle = Path("kernels.lock").absolute(), {str(bundle)!r}
        (finding,) = diagnose(path=lock)
        assert isinstance(finding, Finding) and finding.message and finding.remedy
        assert (finding.code, finding.severity, finding.location) == ("not-cached", "problem", None)
        with pytest.raises(KernelLockError) as refusal:
            sync()
        assert refusal.value.cause and refusal.value.remedy
        assert sync(path=lock, distributed=False, source=Path(bundle), strict=True) is None
        sync(".", source=bundle)
        assert diagnose(".", load=True) == []
    """
    locked.job(job, KERNEL_LOCK="", HF_HUB_OFFLINE=1)


@pytest.mark.full
def test_activate_and_loaded(locked):
    locked.cli("sync")
    job = f"""
        import dataclasses, os, subprocess, sys
        from pathlib import Path
        import kernels, pytest
        from kernel_lock import KernelLockError, LoadedKernel, activate, diagnose, loaded

        lock = Path("kernels.lock").absolute()
        with pytest.raises(KernelLockError):
            activate("missing.lock")
        assert activate() == activate(".") == activate(path=lock) == lock
        assert os.environ["KERNEL_LOCK"] == str(lock)
        assert loaded() == []
        {loading()}
        with pytest.raises(KernelLockError):
            kernels.get_kernel("kernels-community/relu", version=2)

        (kernel,) = loaded()
        fields = dict(
            spec={RELU!r},
            commit={locked.commit!r},
            variant="sdk",
            source="kernels-community/relu",
            path=Path({str(locked.build(variant="sdk"))!r}),
        )
        assert isinstance(kernel, LoadedKernel)
        for each in (kernel, LoadedKernel(**fields)):
            assert dataclasses.asdict(each).items() >= fields.items()

        # Children inherit the hook, and KERNEL_LOCK is the default path.
        os.chdir(lock.parent.parent)
        assert activate() == lock and diagnose() == []
        subprocess.run([sys.executable, "-c", {loading()!r}], check=True)
    """
    assert locked.job(job, KERNEL_LOCK="", HF_HUB_OFFLINE=1).out == "first\nfirst\n"
