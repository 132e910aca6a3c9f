"""Small helpers for the words in messages."""

import re
import shlex
from collections.abc import Iterable

# A password may hold a slash. After a plain `host[:port]/`, an `@` is part of the path.
_CREDENTIALS = r"(?<=://)(?![\w.-]+(?::\d+)?/)[^\s?]*@"
_QUERY = r"(://\S*?)\?(?!download=true(?!\S))\S*"


def plain(text: str) -> str:
    """Spell out control characters, so that no name from outside can steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def without_secrets(text: str) -> str:
    """Mask the credentials and the query of each URL in the text."""
    return re.sub(_QUERY, r"\1?***", re.sub(_CREDENTIALS, "***@", text))


def command(*arguments: object) -> str:
    """A `kernel-lock` command line that can be pasted into a shell."""
    return shlex.join(["kernel-lock", *map(str, arguments)])


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def some(items: Iterable[object], limit: int = 3) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    shown = ", ".join(names[:limit])
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def closest(word: str, choices: Iterable[object], cutoff: float = 0.7) -> str | None:
    """The choice that `word` most likely misspells."""
    import difflib

    by_folded = {str(choice).casefold(): str(choice) for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def closest_repo(name: str, choices: Iterable[str]) -> str | None:
    """Like `closest`, for `org/name`. A publisher that both share doesn't make them alike."""
    kernel = name.partition("/")[2]
    alike = (each for each in choices if closest(kernel, [each.partition("/")[2]], 0.8))
    return closest(name, set(alike) - {name}, 0.85)


def suggest(word: str, choices: Iterable[object], otherwise: str) -> str:
    """A remedy that offers the likely spelling, if there is one."""
    match = closest(word, choices)
    return f"did you mean `{match}`?" if match else otherwise
