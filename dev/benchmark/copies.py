"""Measurements of `sync --to` from a warm cache on the same disk, against `cp`."""

import os
import shutil
import statistics
import sys
from pathlib import Path

from dev.benchmark.measure import Bench, wall_seconds
from dev.benchmark.report import Table, duration, megabytes
from dev.localhub.sandbox import Sandbox

_MODEL_BYTES = 4_000_000_000
_BLOCK_BYTES = 1_000_000
# In a virtual machine, fresh pages for the page cache can double the time of either copy.
_RUNS_PER_REPEAT = 3


def copies(bench: Bench) -> Table:
    table = Table(
        "`sync --to` from a warm cache on the same disk",
        ["model", "`cp -rL`", "`sync --to`", "faster", "disk space that it takes", "required"],
        note="Each time is the fastest run, and the median is in brackets.",
    )
    for shards in (1, 8, 80):
        box = _warm_cache(bench, shards)
        (snapshot,) = box.cache.glob("*/snapshots/*")
        out = box.folder / "out"
        ours = (sys.executable, "-m", "kernel_lock", "sync", "--to", out)
        runs = [
            (*_measure(box, out, "cp", "-rL", snapshot, out), *_measure(box, out, *ours))
            for _ in range(_RUNS_PER_REPEAT * bench.repeats)
        ]
        cp_times, _, times, spaces = zip(*runs, strict=True)
        table.add(
            f"4 GB in {shards} {'shard' if shards == 1 else 'shards'}",
            *(f"{duration(min(t))} ({duration(statistics.median(t))})" for t in (cp_times, times)),
            f"{min(cp_times) / min(times):.1f}x",
            megabytes(max(statistics.median(spaces), 0)),
            table.require(min(times) <= min(cp_times), "1x"),
        )
        shutil.rmtree(box.folder)
    return table


def _warm_cache(bench: Bench, shards: int) -> Sandbox:
    """Return a machine that has synced a model. Its bytes are random, since `cp` skips holes."""
    name, folder = f"benchmark/copies-{shards}", bench.folder / f"copies-{shards}"
    folder.mkdir()
    files = {f"{number}.safetensors": folder / str(number) for number in range(shards)}
    for path in files.values():
        with path.open("wb") as file:
            file.writelines([os.urandom(_BLOCK_BYTES)] * (_MODEL_BYTES // shards // _BLOCK_BYTES))
    bench.hub.publish(f"{name}@main", {"config.json": b'{"model_type": "qwen3"}', **files}, "model")
    box = bench.project(models=[name])
    box.cli("lock")
    box.cli("sync")
    shutil.rmtree(folder)
    return box


def _measure(box: Sandbox, out: Path, *command: object) -> tuple[float, int]:
    """Return the time of a command that writes `out`, and the disk space that it used up."""
    os.sync()  # Else this run pays for writing out the one before.
    free = shutil.disk_usage(box.folder).free
    seconds = wall_seconds(box, *command, runs=1, HF_HUB_OFFLINE=1)
    space = free - shutil.disk_usage(box.folder).free
    shutil.rmtree(out)
    return seconds, space
