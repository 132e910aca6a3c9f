"""The command line: arguments, tables, progress and exit codes, with no logic of its own."""

import sys

_INTERRUPTED = 130


def main() -> None:
    try:
        from kernel_lock.cli.commands import kernel_lock

        kernel_lock(prog_name="kernel-lock")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
