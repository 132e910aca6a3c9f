"""The loggers that users can configure by name."""

import functools

from dev.localhub import faults, samples
from dev.localhub.signing import Authority
from tests.support import GELU, RELU, loading

SIGNER = "https://github.com/example/kernels/.github/workflows/build.yaml@refs/heads/main"


def listen(box, *names):
    """Give these loggers a handler in each later process. Returns a reader of what they got."""
    log = box.folder / "log"
    log.touch()
    box.prelude(f"""
        import logging
        for name in {names!r}:
            handler = logging.FileHandler({str(log)!r})
            handler.setFormatter(logging.Formatter(f"{{name}} %(levelname)s"))
            logging.getLogger(name).addHandler(handler)
            logging.getLogger(name).setLevel(logging.INFO)
    """)
    return lambda: set(log.read_text().splitlines())


def test_a_load_and_a_refusal(locked):
    heard = listen(locked, "kernel_lock", "kernel_lock.runtime", "kernel_lock.runtime.loads")
    locked.job(f"{loading(RELU)}; {loading(GELU)}", status=1)
    assert heard() >= {
        "kernel_lock INFO",
        "kernel_lock ERROR",
        "kernel_lock.runtime ERROR",
        "kernel_lock.runtime.loads INFO",
    }


def test_a_fetch_without_git_a_retry_and_a_repair(locked, hub):
    expected = {
        "kernel_lock.hub.files": "INFO",
        "kernel_lock.hub.patience": "WARNING",
        "kernel_lock.store.repair": "WARNING",
    }
    locked.cli("sync")
    for module in locked.cache.glob("*/snapshots/*/build/sdk/*.py"):
        module.write_text("damaged")
    hub.serves_git = False
    hub.fault(faults.status(503), "file", times=1)
    heard = listen(locked, *expected)
    assert locked.load() == "first"
    assert heard() >= {f"{name} {level}" for name, level in expected.items()}


def test_a_build_signed_under_another_name(box, hub):
    authority = Authority()
    (box.project / "root.json").write_text(authority.trusted_root())
    sign = functools.partial(authority.sign, identity=SIGNER)
    hub.publish(RELU, samples.tiny("gelu", variants=["sdk"], sign=sign))
    settings = f"""
        require-signatures = true
        sigstore-trust-root = "root.json"
        signers.kernels-community = [{{ identity = "{SIGNER}" }}]
    """
    box.declare(RELU, extra=settings)
    heard = listen(box, "kernel_lock.resolve.signatures")
    box.cli("lock")
    assert "kernel_lock.resolve.signatures WARNING" in heard()


def test_the_loggers_of_rare_events_exist_after_a_fetch(locked):
    """One speaks only after a long wait for another process, and one only under `kernels` 0.12."""
    job = locked.job(f"{loading()}; import logging; print(*logging.root.manager.loggerDict)")
    assert {"kernel_lock.turns", "kernel_lock.store.cache"} <= set(job.out.split())
