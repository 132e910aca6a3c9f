"""Measurements of a model's fetch, the hashing of a copied cache, and a warm start."""

import shutil
import statistics

from dev.benchmark.fetch import require_little_memory
from dev.benchmark.measure import Bench, Run, emptied, median
from dev.benchmark.report import Table, duration, megabytes
from dev.benchmark.starts import RANKS_PER_NODE
from dev.localhub.sandbox import Sandbox

_MODEL_BYTES = 4_000_000_000
_WARM_SECONDS_ALLOWED = 0.1
# Forks share their parent's one timing of the hook's import, so a steady figure takes many parents.
_WARM_PARENTS_PER_REPEAT = 3
_WARM_PAIRS_PER_PARENT = 9


def model_files(bench: Bench) -> Table:
    table = Table("A model's files", ["measure", "result", "required"])
    _eight_shards(bench, table)
    name, box = bench.publish_sparse_model(80, _MODEL_BYTES // 80)
    _add_memory(table, "4 GB in 80 shards", _download(bench, emptied(box), name, box.lock))
    emptied(box)
    _many_shards(bench, table)
    return table


def _download(bench: Bench, box: Sandbox, name: str, lock: object, ranks: int = 1) -> Run:
    return bench.once(box, "snapshot_download", name, ranks=ranks, KERNEL_LOCK=lock)


def _eight_shards(bench: Bench, table: Table) -> None:
    name, box = bench.publish_sparse_model(8, _MODEL_BYTES // 8)

    def compare(label: str, allowed: float) -> None:
        ours, stock = bench.paired(
            lambda: _download(bench, emptied(box), name, box.lock),
            lambda: _download(bench, emptied(box), name, "off"),
        )
        ratio = ours.seconds / stock.seconds
        table.add(
            f"{label}: hashed, against `snapshot_download`",
            f"{duration(ours.seconds)} against {duration(stock.seconds)}: {ratio:.2f}x",
            table.require(ratio <= allowed, f"{allowed}x"),
        )
        _add_memory(table, label, ours)

    compare("4 GB in 8 shards", 1.3)
    with bench.throttled(100e6):
        compare("The same at 100 MB/s a connection", 1.0)

    # Stock filled the cache last, so it has no receipts, as after a copy.
    for receipts in box.folder.glob("tmp/*"):
        shutil.rmtree(receipts)
    times = _download(bench, box, name, box.lock, RANKS_PER_NODE).bytes_read / _MODEL_BYTES
    table.add(
        "A copied cache: what eight ranks read, over the model's size",
        f"{times:.2f}",
        table.require(round(times) == 1, "once"),
    )
    emptied(box)


def _add_memory(table: Table, label: str, run: Run) -> None:
    table.add(f"{label}: added memory", megabytes(run.memory), require_little_memory(table, run))


def _many_shards(bench: Bench, table: Table) -> None:
    name = "benchmark/many-shards"
    bench.publish_model(name, width=32, layers=16, shards=160)
    stock_box, box = bench.project(), bench.project(models=[name])
    bench.once(stock_box, "snapshot_download", name)
    box.cli("lock")
    box.cli("sync")
    pairs = []
    for _ in range(bench.repeats * _WARM_PARENTS_PER_REPEAT):
        with (
            bench.forking(stock_box, "from_pretrained", name, HF_HUB_OFFLINE=1) as start_stock,
            bench.forking(box, "from_pretrained", name, KERNEL_LOCK=box.lock) as start_locked,
        ):
            pairs += [(start_stock(1), start_locked(1)) for _ in range(_WARM_PAIRS_PER_PARENT)]
    stock, ours = map(median, zip(*pairs, strict=True))
    more = statistics.median(locked.seconds - plain.seconds for plain, locked in pairs)
    table.add(
        "160 shards: a warm, online load, against stock's offline one",
        f"{duration(ours.seconds)} against {duration(stock.seconds)}; "
        f"within a pair, {more * 1000:+.0f} ms",
        table.require(more <= _WARM_SECONDS_ALLOWED, f"{duration(_WARM_SECONDS_ALLOWED)} more"),
    )
