"""The command line: a module for each command, holding its arguments and its printing alone."""

import sys

_INTERRUPTED = 130


def main() -> None:
    try:
        from kernel_lock.cli.group import kernel_lock

        kernel_lock(prog_name="kernel-lock")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
