"""What commands print: messages, tables, findings and progress."""

import json
import logging
import os
import re
import shlex
import sys
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace

import click
from rich import progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernel_lock.errors import Finding, KernelLockError, problems
from kernel_lock.log import PREFIX, logger
from kernel_lock.text import byte_size, count, filled_columns, plain
from kernel_lock.util.progress import LoggedProgress, Progress, Task

_CELL_COLOURS = {"yes": "green", "damaged": "red", "no-build": "yellow", "partly": "yellow"}
_NAME_COLUMNS = ("Kernel", "Model", "Data set", "Metric", "Name")

_EXIT_PROBLEM = 1
_HINTED_COMMAND = re.compile(r"kernel-lock (?P<name>[a-z]+)(?P<rest>[^`]*`)")
_SEVERITY_COLOURS = {"problem": "red", "note": "yellow", "ok": "green"}


def say(label: str, text: str = "", colour: str | None = "green", *, err: bool = True) -> None:
    line = f"{click.style(plain(label), fg=colour, bold=bool(colour))} {plain(text)}".rstrip()
    # A progress bar replaces `sys.stderr`, to print lines above itself. click would bypass that.
    stream = sys.stderr if err else None
    click.echo(line, stream, color=False if os.environ.get("NO_COLOR") else None)


def note(text: str) -> None:
    say("note:", text, "cyan")


def warn(text: str) -> None:
    say("warning:", text, "yellow")


def error(failure: KernelLockError) -> None:
    say("error:", failure.cause, "red")
    say("hint:", failure.remedy, "cyan")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def short(path: str | os.PathLike[str]) -> str:
    """Return a path as the user would type it in the working directory."""
    try:
        relative = os.path.relpath(path)
    except (OSError, ValueError):
        return os.fspath(path)
    return os.fspath(path) if relative.startswith(os.pardir) else relative


class _WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage().removeprefix(PREFIX))


def show_log_messages() -> None:
    logger.handlers[:] = [_WarningHandler(logging.WARNING)]
    logger.propagate = False


def print_table(rows: Sequence[Mapping[str, str]], numbers: Collection[str] = ()) -> None:
    """Print a table without its empty columns. Columns in `numbers` are aligned to the right."""
    titles = filled_columns(rows)
    table = Table(box=None, pad_edge=False)
    for title in titles:
        table.add_column(
            title,
            justify="right" if title in numbers else "left",
            overflow="fold",
            no_wrap=title in _NAME_COLUMNS,
        )
    for row in rows:
        cells = [plain(row.get(title, "")) for title in titles]
        table.add_row(*(Text(cell, _CELL_COLOURS.get(cell, "")) for cell in cells))
    # In a pipe, a row stays on one line however long it is.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def report(findings: Sequence[Finding], as_json: bool) -> None:
    """Print the findings, and exit with status 1 if any is a problem."""
    is_ok = not problems(findings)
    if as_json:
        print_json({"ok": is_ok, "findings": [asdict(finding) for finding in findings]})
    else:
        _print_findings(findings)
    if not is_ok:
        raise click.exceptions.Exit(_EXIT_PROBLEM)


def _print_findings(findings: Sequence[Finding]) -> None:
    for finding, following in zip(findings, [*findings[1:], None], strict=False):
        place = f"{finding.location}: " if finding.location else ""
        colour = _SEVERITY_COLOURS[finding.severity]
        say(f"{place}{finding.severity}:", finding.message, colour, err=False)
        # Findings in a row that have one remedy share its line.
        if finding.remedy and (place or not following or following.remedy != finding.remedy):
            say("  hint:", finding.remedy, "cyan", err=False)


def with_options_in_hints(findings: Sequence[Finding], **given: str | None) -> list[Finding]:
    """Repeat options such as `--lock` in each suggested command that takes them.

    Without them, a person who follows a hint would act on another project or environment.
    """
    options = {f"--{name}": value for name, value in given.items() if value}
    context = click.get_current_context().find_root()

    def completed(hint: re.Match[str]) -> str:
        assert isinstance(context.command, click.Group)
        command = context.command.get_command(context, hint["name"])
        taken = {flag for each in (command.params if command else ()) for flag in each.opts}
        added = (flag for flag in options if flag in taken and flag not in hint["rest"])
        words = [word for flag in added for word in (flag, options[flag])]
        return f"kernel-lock {shlex.join([hint['name'], *words])}{hint['rest']}"

    return [
        replace(each, remedy=_HINTED_COMMAND.sub(completed, each.remedy))
        if options and each.remedy
        else each
        for each in findings
    ]


def is_interactive() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


@contextmanager
def busy(text: str) -> Iterator[None]:
    """Show a spinner while the block runs, if stderr is a terminal."""
    if not is_interactive():
        yield
        return
    with Console(stderr=True).status(text):
        yield


class _ProgressBars(LoggedProgress):
    """Progress in a terminal, with a bar for each task."""

    def __init__(self) -> None:
        super().__init__(say=lambda _: None)
        self.display = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
        )
        self._bars: dict[Task, progress.TaskID] = {}
        self._starting = threading.Lock()

    def expect(self, files: int, size: int, task: Task = "Fetching") -> None:
        super().expect(files, size, task)
        with self._starting:
            if task not in self._bars:
                self._bars[task] = self.display.add_task(task)
                self.display.start()
        label = f"{task} {count(self.files[task], 'file')}"
        self.display.update(self._bars[task], description=label, total=self.total[task])

    def advance(self, size: int, task: Task = "Fetching") -> None:
        self.display.advance(self._bars[task], size)


@contextmanager
def fetch_progress() -> Iterator[Progress]:
    """Show the progress of the block's downloads, and then their total."""
    started = time.monotonic()
    tally = _ProgressBars() if is_interactive() else LoggedProgress(note)
    try:
        yield tally
    finally:
        if isinstance(tally, _ProgressBars) and tally.display.live.is_started:
            tally.display.stop()
    if files := tally.files["Fetching"]:
        amount = f"{count(files, 'file')} ({byte_size(tally.total['Fetching'])})"
        say("Fetched", f"{amount} in {time.monotonic() - started:.1f} s")
