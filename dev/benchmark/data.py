"""Measurements of data sets: many configs, and one config of a huge repository."""

from dev.benchmark.measure import Bench, Run
from dev.benchmark.report import Table, duration
from dev.localhub import data

_CONFIGS = 57  # MMLU's.
_FILES = 100_000
_SPEED_UP_REQUIRED = 3
_LOCK_BYTES_ALLOWED = 1_000_000
_SECONDS_ALLOWED = 1.0


def data_sets(bench: Bench) -> Table:
    table = Table("Data sets", ["a warm start", "stock, online", "locked", "required"])
    _many_configs(bench, table)
    _huge_repository(bench, table)
    return table


def _many_configs(bench: Bench, table: Table) -> None:
    subjects = [f"subject_{number}" for number in range(_CONFIGS)]
    bench.hub.publish("benchmark/exam@main", data.exam(subjects), "dataset")
    stock, locked, _ = _warm_starts(bench, "benchmark/exam", subjects)
    ratio = stock.seconds / locked.seconds
    table.add(
        f"{_CONFIGS} configs",
        _cell(stock),
        f"{_cell(locked)}: {ratio:.1f}x",
        table.require(ratio >= _SPEED_UP_REQUIRED, f"{_SPEED_UP_REQUIRED}x"),
    )


def _huge_repository(bench: Bench, table: Table) -> None:
    counts = {"first": _FILES, "second": 4}
    paths = (f"{name}/{number}.jsonl" for name, count in counts.items() for number in range(count))
    card = data.card(*({"config_name": name, "data_files": f"{name}/*"} for name in counts))
    files = {"README.md": card, **dict.fromkeys(paths, data.json_lines(data.rows("row")))}
    bench.hub.publish("benchmark/corpus@main", files, "dataset")
    stock, locked, size = _warm_starts(bench, "benchmark/corpus", ["second"])
    holds = locked.seconds <= _SECONDS_ALLOWED and size < _LOCK_BYTES_ALLOWED
    table.add(
        f"4 files of a repository with {_FILES:,}",
        _cell(stock),
        f"{_cell(locked)}; the lock has {size / 1000:.1f} kB",
        table.require(holds, "1 s; 1 MB"),
    )


def _warm_starts(bench: Bench, name: str, configs: list[str]) -> tuple[Run, Run, int]:
    """Return stock's start and a locked one, with prepared rows, and the lock's size."""
    box = bench.project()
    box.cli("add", "--dataset", name, *(f"--config={config}" for config in configs))

    def start(lock: object) -> Run:
        # Stock would also count each load on another host.
        variables = {"KERNEL_LOCK": lock, "HF_UPDATE_DOWNLOAD_COUNTS": 0}
        return bench.once(box, "load_dataset", name, *configs, **variables)

    start("off"), start(box.lock)
    return *bench.paired(lambda: start("off"), lambda: start(box.lock)), box.lock.stat().st_size


def _cell(run: Run) -> str:
    return f"{duration(run.seconds)}, {run.hub_requests} requests"
