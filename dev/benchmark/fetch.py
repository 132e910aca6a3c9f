"""Measurements of `sync` beside `snapshot_download` and `aria2c`."""

import shutil
import ssl
from contextlib import nullcontext
from typing import NamedTuple

import httpx2

from dev.benchmark.measure import Bench, Run, emptied, median
from dev.benchmark.report import Table, duration, megabytes
from dev.localhub.sandbox import Sandbox

_MEMORY_ALLOWED = 250e6
_CONNECTION_BYTES_PER_SECOND = 25e6
# The most connections that it allows for a file, and as many files at once as stock takes.
_ARIA2C = "aria2c -x16 -s16 -k1M -j8 --file-allocation=none --quiet"
_COLUMNS = ["files", "`sync`", "stock", "faster", "`aria2c`", "faster", "added memory", "required"]


class Case(NamedTuple):
    files: int
    file_bytes: int
    required: dict[str, int]
    """The peers to run, each with the multiple of its speed that is required."""
    is_throttled: bool = True

    def __str__(self) -> str:
        limit = "" if self.is_throttled else ", no limit"
        return f"{self.files} of {megabytes(self.file_bytes)}{limit}"


_CASES = [
    Case(1, 500_000_000, {"stock": 2, "aria2c": 1}),
    Case(3, 500_000_000, {"stock": 2}),
    Case(4, 500_000_000, {"aria2c": 1}),
    Case(6, 500_000_000, {"stock": 2}),
    Case(200, 10_000_000, {"stock": 1}),
    Case(4, 500_000_000, {"stock": 1}, is_throttled=False),
]


def over_http(bench: Bench) -> Table:
    return _compare(bench, "Fetching at 25 MB/s a connection")


def over_tls(bench: Bench) -> Table:
    with bench.over_tls() as secure:
        return _compare(secure, "Fetching at 25 MB/s a connection, over TLS")


def require_little_memory(table: Table, run: Run) -> str:
    return table.require(run.memory <= _MEMORY_ALLOWED, megabytes(_MEMORY_ALLOWED))


def _compare(bench: Bench, title: str) -> Table:
    table = Table(title, _COLUMNS)
    if not shutil.which("aria2c"):
        table.note = "`aria2c` is not installed, so the comparisons with it were skipped."
    for case in _CASES:
        with bench.throttled(_CONNECTION_BYTES_PER_SECOND) if case.is_throttled else nullcontext():
            _add_row(table, case, _measure(bench, case))
    return table


def _measure(bench: Bench, case: Case) -> dict[str, Run]:
    """Run `sync` and the case's peers in turns, and return the median run of each."""
    name, box = bench.publish_sparse_model(case.files, case.file_bytes)
    probes = {"ours": ["command", "sync"]}
    if "stock" in case.required:
        probes["stock"] = ["snapshot_download", name]
    if "aria2c" in case.required and shutil.which("aria2c"):
        probes["aria2c"] = ["program", *_aria2c_command(bench, box, name)]
    runs: dict[str, list[Run]] = {who: [] for who in probes}
    for _ in range(bench.repeats):
        for who, probe in probes.items():
            # The throttle alone sets stock's time, which is long, so one run will do.
            if not (who == "stock" and case.is_throttled and runs[who]):
                runs[who].append(bench.once(emptied(box), *probe))
    emptied(box)
    return {who: median(each) for who, each in runs.items()}


def _aria2c_command(bench: Bench, box: Sandbox, name: str) -> list[str]:
    """Write a list of the shards with their checksums, and return the command that fetches it.

    The list has the CDN's URLs. From the Hub's, `aria2c` would get URLs that are signed for one
    range, use them for others, and lose most of its connections to the refusals.
    """
    certificate, listing = box.variables.get("SSL_CERT_FILE"), box.folder / "downloads.txt"
    files = bench.hub.repo(name, "model").head("main").files
    authorities = ssl.create_default_context(cafile=certificate)
    with httpx2.Client(verify=authorities, trust_env=False) as session, listing.open("w") as lines:
        for path, file in files.items():
            if file.is_large:
                reply = session.head(f"{bench.hub.url}/{name}/resolve/main/{path}")
                lines.write(f"{reply.headers['Location']}\n checksum=sha-256={file.sha256}\n")
    command = [*_ARIA2C.split(), f"--input-file={listing}", f"--dir={box.cache}/aria2c/blobs"]
    return [*command, f"--ca-certificate={certificate}"] if certificate else command


def _add_row(table: Table, case: Case, runs: dict[str, Run]) -> None:
    ours, cells, required = runs["ours"], [], []
    for peer in ("stock", "aria2c"):
        if peer not in runs:
            cells += ["", ""]
            continue
        times, least = runs[peer].seconds / ours.seconds, case.required[peer]
        cells += [duration(runs[peer].seconds), f"{times:.1f}x"]
        required.append(table.require(times >= least, f"{least}x {peer}"))
    required.append(require_little_memory(table, ours))
    table.add(case, duration(ours.seconds), *cells, megabytes(ours.memory), ", ".join(required))
