"""The text that an audit reads: whole files, and the code cells of notebooks."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from kernel_lock import limits
from kernel_lock.findings import Finding

_WORTH_READING = re.compile(r"kernel|huggingface|hf\.co|hf://|download|repo.id", re.IGNORECASE)
_SNIFF_BYTES = 4096
_NOTEBOOK_MAGIC = re.compile(r"(?m)^([ \t]*)[!%].*$")


@dataclass(frozen=True)
class Document:
    path: Path
    text: str
    is_python: bool
    file_lines: Sequence[int] = ()
    """For a notebook's cell, the line of the file on which each of its lines stands."""

    @cached_property
    def tree(self) -> ast.AST | None:
        if not self.is_python:
            return None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Their escape sequences are not our business.
                return ast.parse(
                    _NOTEBOOK_MAGIC.sub(r"\1pass", self.text) if self.file_lines else self.text
                )
        except (SyntaxError, ValueError, RecursionError):
            return None

    def text_of(self, node: ast.expr) -> str:
        return "\n".join(self.text.split("\n")[node.lineno - 1 : node.end_lineno])

    def line_at(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def finding(
        self,
        line: int,
        code: str,
        message: str,
        remedy: str,
        severity: Literal["problem", "note"] = "problem",
    ) -> Finding:
        location = f"{self.path}:{self.file_lines[line - 1] if self.file_lines else line}"
        return Finding(
            code=code, message=message, remedy=remedy, severity=severity, location=location
        )


def read_documents(path: Path) -> list[Document]:
    with path.open("rb") as file:
        start = file.read(_SNIFF_BYTES)
    encoding = json.detect_encoding(start)  # PowerShell saves UTF-16.
    if "\0" in start.decode(encoding, "replace") or path.stat().st_size > limits.LOCK_BYTES:
        return []
    text = path.read_text(encoding, "replace")
    if not _WORTH_READING.search(text):
        return []
    if path.suffix.lower() == ".ipynb":
        try:
            return list(_cells(path, text))
        except (ValueError, LookupError, TypeError, RecursionError):
            pass  # A broken notebook is still text.
    return [
        Document(path, text, path.suffix.lower() == ".py" or bool(re.match(r"#!.*python", text)))
    ]


def _cells(path: Path, text: str) -> Iterator[Document]:
    documents = re.finditer(r'"source"\s*:\s*', text)
    for cell, start in zip(json.loads(text)["cells"], documents, strict=False):
        if cell["cell_type"] == "code":
            code = "".join(cell["source"])
            # Jupyter writes a list with one line of code on each line of the file.
            is_spread = text.startswith("[\n", start.end())
            first = text.count("\n", 0, start.end()) + 1 + is_spread
            lines = [first + number * is_spread for number in range(code.count("\n") + 1)]
            yield Document(path, code, is_python=True, file_lines=lines)
