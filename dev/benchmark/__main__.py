import os
import platform
import re
import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import click

from dev import tuning
from dev.benchmark import (
    copies,
    data,
    extremes,
    fetch,
    first_call,
    growth,
    models,
    network,
    starts,
    whole_start,
)
from dev.benchmark.measure import Bench
from dev.benchmark.report import Table, draw_chart
from dev.localhub import samples
from dev.localhub.hub import LocalHub

DOCS = Path(__file__).parents[2] / "docs"
RESULTS_HEADING = "## Results\n"
TABLES = {
    "first-call": first_call.first_call,
    "fetch": fetch.over_http,
    "fetch-tls": fetch.over_tls,
    "models": models.model_files,
    "data": data.data_sets,
    "copies": copies.copies,
    "network": network.network_file_system,
    "large": extremes.large_files,
    "updates": extremes.updates,
    "overheads": extremes.overheads,
    "growth": growth.kernels,
    "growth-files": growth.models_and_data,
}
PARTS = ["whole", "starts", *TABLES]
WITHOUT_THE_LARGE_KERNEL = {
    "fetch",
    "fetch-tls",
    "models",
    "data",
    "copies",
    "large",
    "growth-files",
}


def measure(bench: Bench, parts: Sequence[str], write: bool) -> Iterator[Table]:
    if not WITHOUT_THE_LARGE_KERNEL.issuperset(parts):
        bench.publish(starts.DEEP_GEMM, samples.deep_gemm())
    if "whole" in parts:
        whole = whole_start.measure_whole_starts(bench)
        yield whole_start.whole_start_table(whole)
        yield whole_start.fleet_table(whole)
    if "starts" in parts:
        measured = starts.measure_starts(bench)
        yield starts.starts_table(measured)
        if write:
            draw_chart(measured, DOCS / "benchmark.svg")
    yield from (part(bench) for name, part in TABLES.items() if name in parts)


def setting(repeats: int) -> str:
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("kernels", "huggingface_hub", "torch")
    )
    machine = f"{len(os.sched_getaffinity(0))} {platform.machine()} cores"
    software = f"Python {platform.python_version()}, {packages}, Triton {tuning.NEWEST}"
    return f"{machine}, {software}; medians of at least {repeats} runs.\n"


def write_results(table: Table, setting: str) -> None:
    """Replace this table in the manual, and keep the others."""
    page = DOCS / "benchmark.md"
    method, _, results = page.read_text().partition(RESULTS_HEADING)
    _, *old = re.split(r"\n(?=### )", results)
    sections = {section.partition("\n")[0].removeprefix("### "): section for section in old}
    sections[table.title] = str(table)
    page.write_text("\n".join([method + RESULTS_HEADING, setting, *sections.values()]))


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--repeats", default=3, show_default=True, type=click.IntRange(1))
@click.option("--write", is_flag=True, help="Put the results and the chart into docs/.")
def main(parts: Sequence[str], repeats: int, write: bool) -> None:
    """Measure all parts, or those named. Exits 1 if a requirement is missed. Needs Linux."""
    tables = []
    click.echo(setting(repeats))
    with (
        tempfile.TemporaryDirectory() as name,
        LocalHub(Path(name, "hub"), latency=0.02) as hub,
    ):
        for table in measure(Bench(hub, Path(name), repeats), parts or PARTS, write):
            click.echo(table)
            tables.append(table)
            if write:  # At once, so that a later part's failure loses nothing.
                write_results(table, setting(repeats))
    if misses := [miss for table in tables for miss in table.misses]:
        raise click.ClickException(f"missed: {'; '.join(misses)}")


main()
