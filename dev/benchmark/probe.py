"""One measured process. It prepares, waits for the word, does one thing, and reports."""

import json
import os
import sys
import time
from collections.abc import Callable


def get_kernel(repo: str, version: str) -> Callable[[], object]:
    # With this optional package installed, stock spends half a second more on importing it.
    sys.modules["sigstore"] = None
    import torch  # noqa: F401

    time_the_hook()
    import kernels

    return lambda: kernels.get_kernel(repo, version=int(version))


def time_the_hook() -> None:
    """It runs at the end of `import kernels`, which varies by more than the hook takes."""

    def timed(module: object) -> None:
        started = time.perf_counter()
        patch(module)
        report["hook_seconds"] = time.perf_counter() - started

    if os.environ.get("KERNEL_LOCK"):
        (hooks,) = (finder._hooks for finder in sys.meta_path if hasattr(finder, "_hooks"))
        patch, hooks["kernels"] = hooks["kernels"], timed


def plain_download(url: str, path: str) -> Callable[[], object]:
    import huggingface_hub
    import torch  # noqa: F401  # As in the process that it is compared with.

    os.makedirs(os.path.dirname(path))

    def download() -> None:
        with huggingface_hub.get_session().stream("GET", url) as reply, open(path, "wb") as file:
            file.writelines(reply.iter_bytes())

    return download


def command(*arguments: str) -> Callable[[], object]:
    from kernel_lock.cli.group import kernel_lock

    return lambda: kernel_lock(arguments, standalone_mode=False) and sys.exit(1)


def memory(field: str) -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))


def bytes_read() -> int:
    with open("/proc/self/io") as counters:
        return int(counters.readline().split()[1])


report: dict[str, float] = {}
work = globals()[sys.argv[1]](*sys.argv[2:])
print("ready", flush=True)
while not os.path.exists(os.environ["GO"]):
    time.sleep(0.005)

with open("/proc/self/clear_refs", "w") as counters:
    counters.write("5")  # Forgets the peak so far.
memory_before, read_before, started = memory("VmRSS"), bytes_read(), time.perf_counter()
work()
report["seconds"] = time.perf_counter() - started + report.get("hook_seconds", 0)
report["memory"] = memory("VmHWM") - memory_before
report["bytes_read"] = bytes_read() - read_before
print(json.dumps(report), flush=True)
# A rank that shut down now would take the cores from those still being timed.
while os.path.exists(os.environ["GO"]):
    time.sleep(0.05)
