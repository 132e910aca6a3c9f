"""The `KERNEL_LOCK*` environment variables."""

import os
from dataclasses import dataclass

from kernel_lock.errors import KernelLockError

# Set by `run --record` for its job. Not part of the interface.
RECORD_VARIABLE = "_KERNEL_LOCK_RECORD"


@dataclass(frozen=True, kw_only=True)
class Settings:
    bundle: str | None = None
    allow_unlocked: bool = False
    verify_size_only: bool = False
    batch: bool = True
    record: bool = False

    @classmethod
    def from_environment(cls) -> "Settings":
        aborts_on_error()  # Only read after a failure, so a misspelling must be caught here.
        return cls(
            bundle=os.environ.get("KERNEL_LOCK_FROM", "").strip() or None,
            allow_unlocked=_choice("KERNEL_LOCK_UNLOCKED", "error", "allow") == "allow",
            verify_size_only=_choice("KERNEL_LOCK_VERIFY", "hash", "size") == "size",
            batch=_choice("KERNEL_LOCK_BATCH", "1", "0") == "1",
            record=RECORD_VARIABLE in os.environ,
        )


def aborts_on_error() -> bool:
    return _choice("KERNEL_LOCK_ON_ERROR", "raise", "abort") == "abort"


def _choice(variable: str, default: str, other: str) -> str:
    value = os.environ.get(variable, "").strip().lower() or default
    if value not in (default, other):
        raise KernelLockError(
            f"{variable} is `{os.environ[variable]}`, which means nothing to kernel-lock",
            f"set it to `{default}` (the default) or `{other}`",
        )
    return value
