"""The results as Markdown tables and a chart."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dev.benchmark.measure import Run


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[object]] = field(default_factory=list)
    misses: list[str] = field(default_factory=list)
    note: str = ""

    def add(self, *cells: object) -> None:
        self.rows.append(list(cells))

    def require(self, holds: bool, requirement: str) -> str:
        """Return the text of a cell that states a requirement, and record a miss."""
        if not holds:
            self.misses.append(f"{self.title}: {requirement}")
        return requirement if holds else f"**missed:** {requirement}"

    def __str__(self) -> str:
        rows = [self.columns, ["---"] * len(self.columns), *self.rows]
        lines = [f"| {' | '.join(map(_cell, row))} |" for row in rows]
        note = [self.note, ""] if self.note else []
        return "\n".join([f"### {self.title}", "", *lines, "", *note])


def _cell(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value)


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def megabytes(size: float) -> str:
    return f"{size / 1e6:.0f} MB"


def draw_chart(starts: Mapping[str, tuple[Run, Run]], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart"})
    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    for axes, (title, pair) in zip(figure.subplots(len(starts)), starts.items(), strict=True):
        bars = axes.barh([1, 0], [run.seconds for run in pair], color=["#a8adb5", "#1a6fd4"])
        labels = [
            f"{name} {duration(run.seconds)}"
            for name, run in zip(("stock", "kernel-lock"), pair, strict=True)
        ]
        axes.bar_label(bars, labels, padding=4, fontsize=9)
        axes.set(xlim=(0, pair[0].seconds * 1.25), xticks=[], yticks=[0.5], yticklabels=[title])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.suptitle("Time to load a kernel of 1,447 files (each row to its own scale)", size=10)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
