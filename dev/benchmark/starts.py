"""A job's start, stock and locked, and what it means for the Hub's quotas."""

from collections import Counter
from typing import NamedTuple

from dev.benchmark.measure import Bench, Run, emptied
from dev.benchmark.report import Table, duration, megabytes
from dev.localhub.hub import Quota
from dev.localhub.sandbox import Sandbox
from kernel_lock.text import count

DEEP_GEMM = "kernels-community/deep-gemm@v2"
LOAD = ("get_kernel", "kernels-community/deep-gemm", 2)
_RANKS_PER_NODE = 8


class Case(NamedTuple):
    required: int
    is_cold: bool
    ranks: int = 1
    has_git: bool = True
    is_offline: bool = False


CASES = {
    "cold, 1 rank": Case(17, is_cold=True),
    "cold, 8 ranks": Case(12, is_cold=True, ranks=_RANKS_PER_NODE),
    "cold, Hub refuses git": Case(3, is_cold=True, has_git=False),
    "warm, online": Case(8, is_cold=False),
    "warm, offline": Case(7, is_cold=False, is_offline=True),
}
Starts = dict[str, tuple[Run, Run]]


def measure_starts(bench: Bench) -> Starts:
    stock, locked = bench.project(), bench.project(DEEP_GEMM)
    locked.cli("lock")

    def measure(case: Case) -> tuple[Run, Run]:
        def start(box: Sandbox, lock: object) -> Run:
            variables = {"KERNEL_LOCK": lock, "HF_HUB_OFFLINE": int(case.is_offline)}
            return bench.once(
                emptied(box) if case.is_cold else box, *LOAD, ranks=case.ranks, **variables
            )

        bench.hub.serves_git = case.has_git
        return bench.paired(lambda: start(stock, ""), lambda: start(locked, locked.lock))

    return {title: measure(case) for title, case in CASES.items()}


def starts_table(starts: Starts) -> Table:
    columns = [
        "case",
        "stock",
        "locked",
        "faster",
        "required",
        "requests",
        "received",
        "added memory",
    ]
    table = Table("A job's start", columns)
    for title, (stock, ours) in starts.items():
        ratio, case = stock.seconds / ours.seconds, CASES[title]
        is_met = ratio >= case.required and (case.is_cold or not ours.requests)
        table.add(
            title,
            duration(stock.seconds),
            duration(ours.seconds),
            f"{ratio:.1f}x",
            table.require(is_met, f"{case.required}x"),
            f"{stock.requests.total():,} / {ours.requests.total():,}",
            f"{megabytes(stock.bytes_sent)} / {megabytes(ours.bytes_sent)}",
            f"{megabytes(stock.memory)} / {megabytes(ours.memory)}",
        )
    hook_seconds = starts["warm, offline"][1].hook_seconds
    table.add(
        "the hook's import, counted in each locked time", "", duration(hook_seconds), *[""] * 5
    )
    return table


def fleet_table(bench: Bench, starts: Starts) -> Table:
    box = bench.project(DEEP_GEMM)
    box.cli("lock")
    box.cli("bundle", "bundle")
    bench.hub.take_counts()
    emptied(box).cli("sync", "--from", "bundle")
    from_bundle = bench.hub.take_counts()
    sync = f'HF_HUB_CACHE={box.folder}/node$RANK exec "$0" -m kernel_lock sync --distributed'
    box.torchrun(4, "--no-python", "sh", "-c", sync, box.python).finish()
    distributed = bench.hub.take_counts()

    stock, ours = starts["cold, 8 ranks"]
    per_node = {
        "stock, cold": stock.requests,
        "stock, warm": Counter(
            {k: n * _RANKS_PER_NODE for k, n in starts["warm, online"][0].requests.items()}
        ),
        "locked, cold": ours.requests,
        "locked, cold, Hub refuses git": starts["cold, Hub refuses git"][1].requests,
        "locked, from a bundle": from_bundle,
        "locked, warm": starts["warm, online"][1].requests,
    }
    sizes = (1, 8, 64, 512)
    table = Table(
        "Hub requests of a fleet (calculated)",
        ["API / file requests", *(count(n, "node") for n in sizes)],
    )
    for title, requests in per_node.items():
        table.add(title, *(_against_quota(requests, nodes) for nodes in sizes))
    table.add("`sync --distributed`", *(_against_quota(distributed, 1) for _ in sizes))
    return table


def _against_quota(requests: Counter[str], times: int) -> str:
    def cell(number: int, quota: int) -> str:
        return f"**{number:,}**" if number > quota else f"{number:,}"

    files = (requests["file"] + requests["git"]) * times
    return f"{cell(requests['api'] * times, Quota.api)} / {cell(files, Quota.resolvers)}"
