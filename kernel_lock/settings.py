"""The `KERNEL_LOCK_*` environment variables."""

import os
from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

from kernel_lock.errors import KernelLockError

# Private. Set by `run --record` for its job, to `files` if it also records the kinds that the lock
# has no pin of.
RECORD_VARIABLE = "_KERNEL_LOCK_RECORD"
# Private. Set by `tune` to the folder for its job's records.
TUNE_VARIABLE = "_KERNEL_LOCK_TUNE"

Verification = Literal["hash", "size", "synced"]
_Value = TypeVar("_Value", bound=str)


@dataclass(frozen=True, kw_only=True)
class Settings:
    sources: str | None = None
    allow_unlocked: bool = False
    verification: Verification = "hash"
    batch: bool = True
    record: bool = False
    record_files: bool = False

    @classmethod
    def from_environment(cls) -> "Settings":
        aborts_on_error()  # Only read after a failure, so a misspelling must be caught here.
        return cls(
            sources=os.environ.get("KERNEL_LOCK_FROM", "").strip() or None,
            allow_unlocked=_choice("KERNEL_LOCK_UNLOCKED", "error", "allow") == "allow",
            verification=_choice("KERNEL_LOCK_VERIFY", *get_args(Verification)),
            batch=_choice("KERNEL_LOCK_BATCH", "1", "0") == "1",
            record=RECORD_VARIABLE in os.environ,
            record_files=os.environ.get(RECORD_VARIABLE) == "files",
        )


def aborts_on_error() -> bool:
    return _choice("KERNEL_LOCK_ON_ERROR", "raise", "abort") == "abort"


def _choice(variable: str, default: _Value, *others: _Value) -> _Value:
    text = os.environ.get(variable, "").strip().lower() or default
    for value in (default, *others):
        if value == text:
            return value
    raise KernelLockError(
        f"{variable} is `{os.environ[variable]}`, which means nothing to kernel-lock",
        f"set it to {' or '.join(f'`{each}`' for each in others)}, or unset it for `{default}`",
    )
