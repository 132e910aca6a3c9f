"""Helpers for wording messages."""

import difflib
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

# Both patterns consume all that they scan, so that their time is linear in the text.
_AFTER_SCHEME = re.compile(r"(?<=://)\S+")
# A password may hold a slash. After a plain `host[:port]/`, an `@` is part of the path.
_MAY_HOLD_CREDENTIALS = re.compile(r"(?<=://)(?![\w.-]+(?::\d+)?/)[^\s?]+")


def plain(text: str) -> str:
    """Spell out control characters, so that no name from outside can steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def without_secrets(text: str) -> str:
    """Mask the credentials and the query of each URL in the text."""
    text = _MAY_HOLD_CREDENTIALS.sub(_mask_credentials, text)
    return _AFTER_SCHEME.sub(_mask_query, text)


def _mask_credentials(url: re.Match[str]) -> str:
    _, at, address = url[0].rpartition("@")
    return f"***@{address}" if at else address


def _mask_query(url: re.Match[str]) -> str:
    address, mark, query = url[0].partition("?")
    return f"{address}?***" if mark and query != "download=true" else url[0]


def command(*arguments: object) -> str:
    """Return a `kernel-lock` command line that can be pasted into a shell."""
    return shlex.join(["kernel-lock", *map(str, arguments)])


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def short_list(items: Iterable[object], limit: int = 3) -> str:
    """Join the first `limit` items with commas, and say how many more there are."""
    names = [str(item) for item in items]
    shown = ", ".join(names[:limit])
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def filled_columns(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """Return the titles of a table's first row, without the columns that are empty in every row."""
    return [title for title in rows[0] if any(row.get(title) for row in rows)]


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def closest(word: str, choices: Iterable[object], cutoff: float = 0.7) -> str | None:
    """Return the choice that `word` most likely misspells, or `None` if none is close."""
    by_folded = {str(choice).casefold(): str(choice) for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def closest_repo(name: str, choices: Iterable[str]) -> str | None:
    """Return the repository that `name` most likely misspells. A shared publisher is not enough."""
    kernel = name.partition("/")[2]
    alike = (each for each in choices if closest(kernel, [each.partition("/")[2]], 0.8))
    return closest(name, set(alike) - {name}, 0.85)


def suggest(word: str, choices: Iterable[object], otherwise: str) -> str:
    """Return a hint that offers the choice closest to `word`, or `otherwise` if none is close."""
    match = closest(word, choices)
    return f"did you mean `{match}`?" if match else otherwise
