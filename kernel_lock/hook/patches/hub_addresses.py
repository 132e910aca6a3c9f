"""The addresses by which `datasets` is given files on the Hub."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from huggingface_hub import constants

_TYPE = r"(?:(?P<type>dataset|model|space|bucket)s/)?"
_NAME = r"(?P<name>[^/@:]+/[^/@:]+|[^/@:]+(?=@))"  # An old name, such as `imdb`, is one word.
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[^/:]+|[^/:]+)"
_PATH = r"(?:/(?P<path>.*?))?"
_QUERY = r"(?:\?download=true)?"
_INSIDE = r"(?P<inside>.*::)?"


class Address(NamedTuple):
    repo_type: str
    name: str
    revision: str | None
    path: str
    inside: str
    """The hops into an archive, as in `zip://*.csv::`."""

    @classmethod
    def parse(cls, url: str) -> "Address | None":
        """Parse an `hf://` path or a download URL, or return `None` for anything else."""
        hubs = f"{re.escape(constants.ENDPOINT.rstrip('/'))}|https://(?:huggingface|hf)\\.co"
        download = rf"(?:{hubs})/{_TYPE}{_NAME}/(?:resolve|raw)/{_REVISION}{_PATH}{_QUERY}"
        if found := re.fullmatch(rf"{_INSIDE}hf://{_TYPE}{_NAME}(?:@{_REVISION})?{_PATH}", url):
            path = found["path"] or ""
        elif found := re.fullmatch(_INSIDE + download, url):
            path = unquote(found["path"] or "")
        else:
            return None
        revision = found["revision"] and unquote(found["revision"])
        return cls(found["type"] or "model", found["name"], revision, path, found["inside"] or "")

    def at(self, commit: str) -> str:
        folder = "" if self.repo_type == "model" else f"{self.repo_type}s/"
        return f"{self.inside}hf://{folder}{self.name}@{commit}/{self.path}"


def patterns_in(files: Any) -> Iterator[str]:
    """Yield the globs in a `data_files` argument, whichever shape it has."""
    if isinstance(files, str | os.PathLike):
        yield str(files)
    elif isinstance(files, Mapping):
        yield from patterns_in(
            files["path"] if files.keys() == {"split", "path"} else files.values()
        )
    elif isinstance(files, Collection):  # An iterator must reach the library unspent.
        for each in files:
            yield from patterns_in(each)
