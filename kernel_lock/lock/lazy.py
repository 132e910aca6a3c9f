"""These functions cut a lock's text into pieces, so that a job parses only those that it uses.

Without multi-line strings, a line that looks like a table's header is one, so the text can be
cut there. Text that isn't laid out as we write it gives `None`, and is left to the whole parse.
"""

import re

TUNING_HEADER = "\n[[kernel.tuning]]\n"
_KERNEL = "\n[[kernel]]\n"
_SET_ASIDE = "\n[[set-aside.kernel]]\n"
_PATHS = "\n[kernel.files.paths]\n"
_END = "\n[end]"
# Under a kernel, a lazy read would overlook any other table, such as an `[[asker]]`.
_NOT_A_KERNELS_TABLE = re.compile(r"\n(?:[ \t]+\[|\[(?!\[?kernel\.(?:variants|files|tuning)\b))")
_NOT_SET_ASIDE = r"\n[ \t]*\[(?!\[?set-aside\.)"


def cut_out_kernels(text: str) -> tuple[str, list[str]] | None:
    """Return the lock with only the first lines of each kernel, and each kernel's whole text."""
    body, end, rest = text.rpartition(_END)
    if rest.strip() or '"""' in body or "'''" in body:
        return None
    body, _, set_aside = body.partition(_SET_ASIDE)
    if set_aside and re.search(_NOT_SET_ASIDE, f"\n{set_aside}"):
        return None
    preamble, *kernels = body.split(_KERNEL)
    # A pin ends at its kernel's first table. With none, it is left empty, and so refused.
    pins = [kernel[: max(kernel.find("\n["), 0)] for kernel in kernels]
    if not all(pins) or any(_NOT_A_KERNELS_TABLE.search(f"\n{kernel}") for kernel in kernels):
        return None
    return _KERNEL.join([preamble, *pins]) + end, kernels


def cut_out_paths(kernel: str) -> tuple[str, list[dict[str, str]]] | None:
    """Return a kernel's text with its lists of files cut out, and the text of each list."""
    start, *pieces = kernel.split(_PATHS)
    kept, tables = [start], []
    for piece in pieces:
        lines, _, rest = piece.partition("\n\n")
        strings = lines.split('"')  # Four for each line of `"path" = "text"`.
        paths = dict(zip(strings[1::4], strings[3::4], strict=False))
        as_written = "\n".join([f'"{path}" = "{text}"' for path, text in paths.items()])
        if as_written != lines.rstrip("\n") or "\\" in lines:
            return None
        kept.append(rest)
        tables.append(paths)
    return _PATHS.join(kept), tables
