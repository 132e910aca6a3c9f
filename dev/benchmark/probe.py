"""One measured process, which prepares, waits for a signal, does one thing, and reports.

The first argument names a function here, which prepares and returns the work. With FORKS set to
a pipe, each number read from it makes that many forks do the work, so that a series of runs pays
once for the imports.
"""

import gc
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Work = Callable[[], object]

stages: dict[str, float] = {}
hook_calls: list[tuple[float, int]] = []
"""The seconds that each call of the hook took during imports, and the bytes that it read."""


def get_kernel(repo: str, version: str) -> Work:
    import torch  # noqa: F401, I001

    import kernels

    return lambda: kernels.get_kernel(repo, version=int(version))


def from_pretrained(name: str) -> Work:
    import transformers

    transformers.Qwen3ForCausalLM, transformers.PreTrainedTokenizerFast  # noqa: B018  # Imports.
    tokenizers, models = transformers.AutoTokenizer, transformers.AutoModelForCausalLM

    def load() -> tuple[object, object]:
        with stage("tokenizer"):
            tokenizer = tokenizers.from_pretrained(name)
        with stage("model"):
            return tokenizer, models.from_pretrained(name)

    return load


def first_token(name: str) -> Work:
    """Load a model and two kernels, launch the one that tunes, and generate a token."""
    load = from_pretrained(name)
    import kernels
    import torch

    sys.path.append(os.path.join(os.path.dirname(__file__), "..", "tuning"))
    from gpu import Gpu

    matrix = torch.zeros(1, dtype=torch.float16)

    def start() -> None:
        tokenizer, model = load()
        with stage("kernels"):
            kernels.get_kernel("kernels-community/deep-gemm", version=2)
            functions = kernels.get_kernel("kernels-community/tuned", version=1).functions
        with stage("first call"):
            Gpu().install()
            functions.matmul[(1,)](matrix, matrix, matrix, 4096, BLOCK=128)
        with stage("first token"):
            model.generate(tokenizer("w1 w2 w3", return_tensors="pt").input_ids, max_new_tokens=1)

    return start


def load_dataset(name: str, *configs: str) -> Work:
    import datasets

    datasets.config.USE_PARQUET_EXPORT = False  # Stock would also ask the viewer, on another host.
    return lambda: [datasets.load_dataset(name, config) for config in configs]


def snapshot_download(name: str) -> Work:
    from huggingface_hub import snapshot_download

    return lambda: snapshot_download(name)


def hashing_download(url: str, path: str) -> Work:
    import hashlib

    import huggingface_hub
    import torch  # noqa: F401  # As in the process that it is compared with.

    os.makedirs(os.path.dirname(path))

    def download() -> str:
        hasher = hashlib.sha256()
        with huggingface_hub.get_session().stream("GET", url) as reply, open(path, "wb") as file:
            for chunk in reply.iter_bytes():
                hasher.update(chunk)
                file.write(chunk)
        return hasher.hexdigest()

    return download


def program(*arguments: str) -> Work:
    import subprocess

    return lambda: subprocess.run(arguments, stdout=sys.stderr, check=True)


def command(*arguments: str) -> Work:
    from kernel_lock.commands.cli.group import kernel_lock

    return lambda: kernel_lock(arguments, standalone_mode=False) and sys.exit(1)


@contextmanager
def stage(name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    stages[name] = time.perf_counter() - started


def time_the_hook() -> None:
    """Time our patches alone. They run inside imports, which vary by more than they take."""

    def timed(patch: Callable[[object], None]) -> Callable[[object], None]:
        def run(module: object) -> None:
            outer, read_before, started = len(hook_calls), bytes_read(), time.perf_counter()
            patch(module)
            # This includes any inner calls.
            hook_calls[outer:] = [(time.perf_counter() - started, bytes_read() - read_before)]

        return run

    if os.environ.get("KERNEL_LOCK", "") not in ("", "off"):
        from kernel_lock.hook.finder import hooks

        hooks.update({name: timed(patch) for name, patch in hooks.items()})


def memory(field: str) -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))


def bytes_read() -> int:
    with open("/proc/self/io") as counters:
        return int(counters.readline().split()[1])


def measure(work: Work) -> None:
    hook_seconds = sum(seconds for seconds, _ in hook_calls)
    hook_bytes = sum(size for _, size in hook_calls)
    with open("/proc/self/clear_refs", "w") as counters:
        counters.write("5")  # This forgets the peak so far.
    memory_before, read_before, started = memory("VmRSS"), bytes_read(), time.perf_counter()
    work()
    report = {
        "seconds": time.perf_counter() - started + hook_seconds,
        "hook_seconds": hook_seconds,
        "stages": stages,
        "memory": memory("VmHWM") - memory_before,
        "bytes_read": bytes_read() - read_before + hook_bytes,
    }
    os.write(1, f"{json.dumps(report)}\n".encode())  # In one piece, as forks share the pipe.


def measure_when_told(work: Work, go: str) -> None:
    while not os.path.exists(go):
        time.sleep(0.005)
    measure(work)
    # A rank that shut down now would take the cores from those still being timed.
    while os.path.exists(go):
        time.sleep(0.05)


def measure_in_forks(work: Work, pipe: str) -> None:
    def fork() -> int:
        if child := os.fork():
            return child
        try:
            measure(work)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    with open(pipe) as orders:
        for ranks in orders:
            children = [fork() for _ in range(int(ranks))]
            if any([os.waitpid(child, 0)[1] for child in children]):  # noqa: C419  # Wait for all.
                sys.exit(1)


if __name__ == "__main__":
    # With this optional package installed, stock spends half a second more on importing it.
    sys.modules["sigstore"] = None
    time_the_hook()
    prepared = globals()[sys.argv[1]](*sys.argv[2:])
    gc.collect()  # Else a full collection, a quarter second with torch, hits one side by chance.
    if os.environ.get("ONCE"):
        sys.exit(measure(prepared))
    print("ready", flush=True)
    if pipe := os.environ.get("FORKS"):
        measure_in_forks(prepared, pipe)
    else:
        measure_when_told(prepared, os.environ["GO"])
