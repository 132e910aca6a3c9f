"""Running probes, and counting what they ask of the Hub."""

import json
import os
import resource
import shutil
import ssl
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from dev.localhub import faults
from dev.localhub.hub import LocalHub
from dev.localhub.repository import Files
from dev.localhub.sandbox import Sandbox

PROBE = Path(__file__).with_name("probe.py")
_SAVE_MODEL = Path(__file__).with_name("save_model.py")
_CONFIG = b'{"model_type": "qwen3"}'
_MAKE_CERTIFICATE = (
    "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
)


@dataclass(frozen=True)
class Run:
    """The slowest rank's times, the largest rank's memory, and sums of the rest."""

    seconds: float
    memory: int
    bytes_read: int
    requests: Counter[str]
    bytes_sent: int
    hook_seconds: float = 0.0
    """The part of `seconds` that the hook adds to the imports of libraries."""
    stages: Mapping[str, float] = field(default_factory=dict)
    file_operations: int = 0

    @property
    def hub_requests(self) -> int:
        return self.requests.total() - self.requests["cdn"]


def median(runs: Iterable[Run]) -> Run:
    ordered = sorted(runs, key=lambda run: run.seconds)
    return ordered[len(ordered) // 2]


class Bench:
    def __init__(self, hub: LocalHub, folder: Path, repeats: int) -> None:
        self.hub = hub
        self.folder = folder
        self.repeats = repeats
        self.variables: dict[str, str] = {}
        """Added to the environment of each machine."""
        self._numbers = count()

    @contextmanager
    def over_tls(self) -> Iterator["Bench"]:
        """Yield a bench with a new Hub that speaks TLS, and whose machines trust that Hub."""
        box = self.project()
        key, certificate = box.folder / "key.pem", box.folder / "certificate.pem"
        box.start(*_MAKE_CERTIFICATE.split(), "-keyout", key, "-out", certificate).finish()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        with LocalHub(box.folder / "hub", latency=self.hub.latency, tls=tls) as hub:
            bench = Bench(hub, box.folder, self.repeats)
            bench.variables["SSL_CERT_FILE"] = str(certificate)
            yield bench

    @contextmanager
    def throttled(self, bytes_per_second: float) -> Iterator[None]:
        """Limit the speed of each connection to the CDN."""
        fault = self.hub.fault(faults.throttled(bytes_per_second), "cdn")
        yield
        self.hub.faults.remove(fault)

    def publish(self, spec: str, files: Files) -> None:
        self.hub.publish(spec, files)
        self.hub.repo(spec.partition("@")[0]).repack()

    def publish_model(self, name: str, *, width: int, layers: int, shards: int) -> None:
        box = self.project()
        box.start(box.python, _SAVE_MODEL, box.folder / "model", width, layers, shards).finish()
        files = {
            path.name: path if path.suffix == ".safetensors" else path.read_bytes()
            for path in (box.folder / "model").iterdir()
        }
        self.hub.publish(f"{name}@main", files, "model")

    def publish_sparse_model(self, shards: int, shard_bytes: int) -> tuple[str, Sandbox]:
        """Publish a model whose shards are nearly all zeros. Return its name and a project."""
        folder = self.folder / f"shards{next(self._numbers)}"
        folder.mkdir()
        files = {f"{number}.safetensors": folder / str(number) for number in range(shards)}
        for shard, path in files.items():
            with path.open("wb") as file:
                file.write(shard.encode())
                file.truncate(shard_bytes)
        name = f"benchmark/{folder.name}"
        self.hub.publish(f"{name}@main", {"config.json": _CONFIG, **files}, "model")
        box = self.project(models=[name])
        box.cli("lock")
        return name, box

    def project(self, *specs: str, models: Sequence[str] = ()) -> Sandbox:
        """Return a new machine whose project declares these kernels, and these models' files."""
        box = Sandbox(self.folder / f"box{next(self._numbers)}", self.hub.url)
        box.variables |= self.variables
        entries = ", ".join(f'{{ name = "{name}", files = true }}' for name in models)
        settings = f"kernels = {json.dumps(specs)}\nmodels = [{entries}]"
        box.pyproject.write_text(f"[tool.kernel-lock]\n{settings}\n")
        return box

    def once(self, box: Sandbox, *probe: object, ranks: int = 1, **variables: object) -> Run:
        """Measure a probe in fresh processes that start their work together."""
        go = box.folder / "go"
        processes = [box.start(box.python, PROBE, *probe, GO=go, **variables) for _ in range(ranks)]
        try:
            for process in processes:
                process.stdout.readline()
            self._settle()
            go.touch()
            lines = [process.stdout.readline() for process in processes]
        finally:
            go.unlink(missing_ok=True)
            for process in processes:
                process.finish()
        return self._run(lines)

    @contextmanager
    def forking(
        self, box: Sandbox, *probe: object, **variables: object
    ) -> Iterator[Callable[[int], Run]]:
        """Yield a function that measures a probe in this many forks of one prepared process."""
        pipe = box.folder / f"forks{next(self._numbers)}"
        os.mkfifo(pipe)
        # Nobody reads its stderr until it ends, and a full pipe would block it.
        log = box.folder / f"{pipe.name}.log"
        quietly = ("sh", "-c", f'exec "$@" 2>{log}', "sh")
        parent = box.start(*quietly, box.python, PROBE, *probe, FORKS=pipe, **variables)

        def read_line() -> str:
            if not (line := parent.stdout.readline()):
                raise RuntimeError(f"the probe failed:\n{log.read_text()}")
            return line

        def measure(ranks: int) -> Run:
            self._settle()
            print(ranks, file=orders, flush=True)
            return self._run([read_line() for _ in range(ranks)])

        read_line()
        with pipe.open("w") as orders:
            yield measure
        parent.finish()

    def _settle(self) -> None:
        os.sync()  # Else this run pays for writing out the one before.
        self.hub.take_counts()

    def _run(self, lines: Iterable[str]) -> Run:
        reports = [json.loads(line) for line in lines]
        slowest = max(reports, key=lambda report: report["seconds"])
        return Run(
            **{key: slowest[key] for key in ("seconds", "hook_seconds", "stages")},
            memory=max(report["memory"] for report in reports),
            bytes_read=sum(report["bytes_read"] for report in reports),
            bytes_sent=sum(request.bytes_sent for request in self.hub.requests),
            requests=self.hub.take_counts(),
        )

    def repeated(self, measure: Callable[[], Run]) -> Run:
        return median(measure() for _ in range(self.repeats))

    def paired(
        self,
        first: Callable[[], Run],
        second: Callable[[], Run],
        *,
        more_of_second: int = 1,
        more_of_both: int = 1,
    ) -> tuple[Run, Run]:
        """Measure two things in turns, so that a drift of the machine's speed meets both alike."""
        firsts, seconds = [], []
        for _ in range(self.repeats * more_of_both):
            firsts.append(first())
            seconds += [second() for _ in range(more_of_second)]
        return median(firsts), median(seconds)


def emptied(box: Sandbox) -> Sandbox:
    """Leave the machine with no cache and nothing compiled."""
    if box.cache.exists():  # Some file systems are slow to reuse what was just deleted.
        box.cache.rename(box.folder / f"old-{time.monotonic_ns()}")
    for large in box.folder.glob("old-*/*/blobs/*"):
        if large.is_file() and large.stat().st_size > 5_000_000:
            large.unlink()
    forget_compiled(box)
    return box


def forget_compiled(box: Sandbox) -> None:
    for folder in [*box.folder.glob(".triton"), *box.folder.glob("tmp/*/triton")]:
        shutil.rmtree(folder)


def cpu_seconds(box: Sandbox, *command: object) -> float:
    """Return the processor time of a command and all its children."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    box.start(*command).finish()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def wall_seconds(box: Sandbox, *command: object, runs: int = 41, **variables: object) -> float:
    def once() -> float:
        started = time.perf_counter()
        box.start(*command, **variables).finish()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(runs))
