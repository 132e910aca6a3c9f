"""The checksums that tie a pin's commit to its files.

Git merges a lock line by line, and can give one commit the files of another. Each file would still
match its hash, and the wrong code would load under the right name.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

# Fixed for version 1 of the lock, so that a reader can ignore keys that it doesn't know.
_PIN_KEYS = ("spec", "repo-type", "commit", "trusted-publisher", "source", "override")
_DATA_KEYS = ("listed", "configs")


def checksum(kernel: Mapping[str, Any]) -> str:
    """Return the checksum of a `[[kernel]]` table whose types have been checked."""
    covered = [
        [kernel.get(key) for key in _PIN_KEYS],
        {name: facts.get("metadata") for name, facts in kernel.get("variants", {}).items()},
        [[group.get("variants"), group["paths"]] for group in kernel.get("files", [])],
    ]
    return _hash(covered)


def files_checksum(table: Mapping[str, Any]) -> str:
    """Return the checksum of the table of a pin of files, once its types have been checked."""
    pin = [table.get(key) for key in ("spec", "commit", "source")]
    # A list of files that passed for whole, or for another config's, would give a job other rows.
    of_data = [table[key] for key in _DATA_KEYS if table.get(key)]
    return _hash([pin, table.get("files", {}), table.get("other-files", {}), *of_data])


def _hash(covered: object) -> str:
    text = json.dumps(covered, sort_keys=True, separators=(",", ":"))
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
