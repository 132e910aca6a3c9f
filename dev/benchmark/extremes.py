"""Measurements of large files, updates, and our fixed costs."""

import random
import statistics
import sys
from pathlib import Path

from dev.benchmark.fetch import require_little_memory
from dev.benchmark.measure import Bench, Run, cpu_seconds, emptied, wall_seconds
from dev.benchmark.report import Table, duration, megabytes
from dev.benchmark.starts import DEEP_GEMM
from dev.localhub import samples
from dev.localhub.builder import this_variant
from dev.localhub.hub import Quota
from dev.localhub.sandbox import Sandbox
from kernel_lock.text import byte_size

_COLUMNS = ["measure", "result", "required"]
_DOCTOR_SECONDS = 2.6
_CHECK_CPU_SECONDS = 2.2


def large_files(bench: Bench) -> Table:
    table = Table("Large files", _COLUMNS)
    _large_file(bench, table, "800 MB", 800)
    with bench.throttled(100e6):
        _large_file(bench, table, "1 GB at 100 MB/s a connection", 1000)
    return table


def _large_file(bench: Bench, table: Table, label: str, millions: int) -> None:
    path, name = bench.folder / f"{millions}.bin", f"kernels-community/large-{millions}"
    with path.open("wb") as file:
        file.writelines(random.randbytes(1_000_000) for _ in range(millions))
    commit = bench.hub.publish(f"{name}@v1", samples.tiny("large", files={"large.bin": path}))
    url = f"{bench.hub.url}/kernels/{name}/resolve/{commit}/build/{this_variant()}/large.bin"
    box = bench.project(f"{name}@v1")
    box.cli("lock")

    def load(box: Sandbox) -> Run:
        return bench.once(box, "get_kernel", name, 1, KERNEL_LOCK=box.lock)

    plain, cold = bench.paired(
        lambda: bench.once(emptied(box), "hashing_download", url, box.cache / "plain/blobs/file"),
        lambda: load(emptied(box)),
    )
    warm, ratio = load(box), cold.seconds / plain.seconds
    table.add(
        f"{label}: cold load, against a download that hashes",
        f"{duration(cold.seconds)} against {duration(plain.seconds)}: {ratio:.2f}x",
        table.require(ratio <= 1.3, "1.3x"),
    )
    table.add(f"{label}: added memory", megabytes(cold.memory), require_little_memory(table, cold))
    table.add(
        f"{label}: warm load",
        f"{duration(warm.seconds)}, reading {byte_size(warm.bytes_read)}",
        table.require(warm.bytes_read < 10e6, "no rehash"),
    )
    emptied(box)


def updates(bench: Bench) -> Table:
    table, hub = Table("Updates", _COLUMNS), bench.hub
    small = [f"kernels-community/small-{number}@v1" for number in range(24)]
    for spec in small:
        hub.publish(spec, samples.tiny("small"))
    box = bench.project(DEEP_GEMM, *small)
    run = bench.once(box, "command", "update")
    api, files = run.requests["api"], run.hub_requests - run.requests["api"]
    table.add(
        "first `update` of 25 kernels, one of deep-gemm's size",
        f"{api} API and {files} file requests in {duration(run.seconds)}",
        table.require(api <= Quota.api and files <= Quota.resolvers, "one anonymous window"),
    )

    box.cli("sync")
    changed = hub.publish(
        "kernels-community/deep-gemm@next", samples.deep_gemm_with_three_changes()
    )
    box.cli("update", "deep-gemm", "--precise", changed)
    hub.take_counts()
    box.cli("sync", KERNEL_LOCK_BATCH=0)
    fetched = sum(request.status == 200 for request in hub.requests)
    table.add(
        "`sync` after an update that changes three files",
        f"{fetched} files fetched",
        table.require(fetched == 3, "3"),
    )
    return table


def overheads(bench: Bench) -> Table:
    table, box = Table("Start-up", _COLUMNS), bench.project(DEEP_GEMM)
    box.cli("lock")
    box.cli("sync")
    # An interpreter's start varies by more than the line costs, so the line is timed alone.
    line = (Path(__file__).parents[2] / "startup" / "kernel_lock.pth").read_text()
    timing = f"import timeit; print(timeit.timeit(lambda: exec({line!r}), number=1000) / 1000)"
    off = float(box.start(box.python, "-c", timing).finish().out)
    table.add(
        "the start-up line, switched off",
        f"{off * 1000:.2f} ms",
        table.require(off < 0.0005, "not measurable"),
    )
    bare, on = (
        wall_seconds(box, box.python, "-c", "", KERNEL_LOCK=lock) for lock in ("", box.lock)
    )
    table.add("`python -c ''`, switched off / on", f"{duration(bare)} / {duration(on)}", "")
    script = Path(sys.executable).with_name("kernel-lock")
    shown = wall_seconds(box, script, "--help")
    table.add("`kernel-lock --help`", duration(shown), table.require(shown < 0.15, "under 150 ms"))
    doctor = wall_seconds(box, script, "doctor", runs=bench.repeats)
    required = table.require(doctor <= _DOCTOR_SECONDS, duration(_DOCTOR_SECONDS))
    table.add("`kernel-lock doctor`, with no GPU", duration(doctor), required)

    def check_after_add() -> float:
        new = bench.project()  # A machine on which `check` has never run.
        new.cli("add", DEEP_GEMM)
        return cpu_seconds(new, script, "check")

    check = statistics.median(check_after_add() for _ in range(bench.repeats))
    required = table.require(check <= _CHECK_CPU_SECONDS, duration(_CHECK_CPU_SECONDS))
    table.add("the first `check` after a plain `add`, in CPU time", duration(check), required)
    return table
