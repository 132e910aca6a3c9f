"""`list`."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import reduce
from operator import or_
from typing import Literal

from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernel_lock.cache.cache import Cache
from kernel_lock.cache.state import kernel_state
from kernel_lock.cli import output
from kernel_lock.cli.machines import chosen_builds
from kernel_lock.hub.api import Api
from kernel_lock.hub.client import HubClient
from kernel_lock.lock.asker import DECLARED, PROJECT, Need
from kernel_lock.lock.condition import EVERYWHERE
from kernel_lock.lock.model import Lock, Pin, stored_size
from kernel_lock.lock.reader import read_lock
from kernel_lock.project.discovery import find_lock
from kernel_lock.review.outdated import UpdateStatus, outdated_pins
from kernel_lock.settings import Settings
from kernel_lock.targets.selection import Selection, select_all
from kernel_lock.targets.target import NoTorchError
from kernel_lock.text import byte_size, plain, some

_STYLES = {"yes": "green", "damaged": "red", "no-build": "yellow", "partly": "yellow"}


@dataclass(frozen=True, kw_only=True)
class Row:
    """One kernel. These fields are the JSON output."""

    spec: str
    commit: str
    source: str
    repo_type: str
    trusted_publisher: bool
    builds: list[str]
    selected: list[str]
    size: int
    cached: str
    signature: str
    required_by: list[str]
    asked_by: list[str]
    when: str | None


def show(
    outdated: bool, targets: Sequence[str], python: str | None, as_json: bool, lock: str | None
) -> None:
    pins = read_lock(find_lock(lock))
    if outdated:
        _show_outdated(pins, as_json)
        return
    try:
        selection = chosen_builds(pins, targets, False, python)
    except NoTorchError:
        output.note("torch is not installed, so these figures cover all builds")
        selection = select_all(pins)
    rows = [_row(pin, selection) for pin in pins.pins.values()]
    unpinned = {
        why: [*map(str, sorted(getattr(pins, why)))]
        for why in ("declined", "absent", "excluded", "skipped")
    }
    if as_json:
        output.print_json({"kernels": [asdict(row) for row in rows], **unpinned})
    elif rows or any(unpinned.values()):
        others = ({"Kernel": spec, "Commit": why} for why in unpinned for spec in unpinned[why])
        _print_table([*map(_cells, rows), *others])
    else:
        output.say("Nothing is locked")


def _row(pin: Pin, selection: Selection) -> Row:
    selected = selection.builds_of(pin.spec)
    when = reduce(or_, selection.lock.needs_of(pin) or [Need()]).when
    return Row(
        spec=str(pin.spec),
        commit=pin.commit,
        source=pin.repo,
        repo_type=pin.repo_type,
        trusted_publisher=pin.trusted_publisher,
        builds=list(pin.builds),
        selected=[build.name for build in selected],
        size=stored_size(selected),
        cached=kernel_state(Cache(), pin, selection),
        signature=_signature(pin),
        required_by=[str(spec) for spec in pin.required_by],
        asked_by=_askers(pin, selection.lock),
        when=str(when) if when != EVERYWHERE else None,
    )


def _askers(pin: Pin, lock: Lock) -> list[str]:
    names = [PROJECT if each.name == DECLARED else each.name for each in lock.askers_of(pin.spec)]
    return list(dict.fromkeys(names)) or ([] if pin.required_by else [PROJECT])


def _signature(pin: Pin) -> str:
    builds = pin.builds.values()
    signed = [build for build in builds if build.has_signature]
    if not signed:
        return "none"
    if len(signed) < len(builds):
        return "partly"
    return "verified" if all(build.signer for build in builds) else "unverified"


def _cells(row: Row) -> dict[str, str]:
    is_elsewhere = not row.spec.lower().startswith(f"{row.source.lower()}@")
    return {
        "Kernel": row.spec,
        "Commit": f"{row.source}@{row.commit[:7]}" if is_elsewhere else row.commit[:7],
        "Builds": str(len(row.builds)),
        "Size": byte_size(row.size) if row.selected else "",
        "Cached": row.cached,
        "Signature": "" if row.signature == "none" else row.signature,
        "Needed by": some([*row.asked_by, *row.required_by], limit=2),
        "Only on": row.when or "",
    }


def _show_outdated(lock: Lock, as_json: bool) -> None:
    with output.busy("Asking the Hub"):
        news = [
            (lock.pins[spec], each)
            for spec, each in outdated_pins(
                lock, Api(HubClient.for_command(Settings.from_environment()))
            ).items()
        ]
    if as_json:
        kernels = [{"spec": str(pin.spec), "commit": pin.commit, **asdict(n)} for pin, n in news]
        output.print_json({"kernels": kernels})
    elif news:
        _print_table([_outdated_cells(pin, each) for pin, each in news])
    else:
        output.say("Everything is up to date")


def _outdated_cells(pin: Pin, news: UpdateStatus) -> dict[str, str]:
    return {
        "Kernel": str(pin.spec),
        "Locked": pin.short_commit + (" (held)" if pin.override and not pin.is_fork else ""),
        "Now": "gone"
        if news.head is None
        else "same"
        if news.head == pin.commit
        else news.head[:7],
        "Newer version": "" if news.newer_major is None else f"v{news.newer_major}",
    }


def _print_table(rows: list[dict[str, str]]) -> None:
    """Columns that no row fills are left out."""
    titles = [title for title in rows[0] if any(row.get(title) for row in rows)]
    table = Table(box=None, pad_edge=False)
    for title in titles:
        justify: Literal["left", "right"] = "right" if title in ("Builds", "Size") else "left"
        table.add_column(title, justify=justify, overflow="fold", no_wrap=title == "Kernel")
    for row in rows:
        cells = [plain(row.get(title, "")) for title in titles]
        table.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in cells))
    # In a pipe, a row stays on one line however long it is.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
