"""Counts of several kinds in one phrase, as in "2 models, 1 data set and 3 kernels"."""

from collections import Counter
from collections.abc import Iterable, Sequence

from kernel_lock.lock.spec import Kind
from kernel_lock.text import count


def count_kinds(kinds: Iterable[Kind]) -> list[str]:
    return [count(number, str(kind)) for kind, number in sorted(Counter(kinds).items())]


def and_list(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
