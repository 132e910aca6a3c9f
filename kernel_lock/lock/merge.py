"""What can be kept of a lock that a merge has mixed up."""

import re
from collections import defaultdict
from contextlib import suppress

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.spec import Spec

_COMMON_ANCESTOR = re.compile(r"(?ms)^\|{7}.*?^={7}$")
_PIN = re.compile(r'(?m)^commit = "([0-9a-f]{40,64})" +# (\S+)$')


def commits_by_spec(text: str) -> dict[Spec, set[str]]:
    """The commits to which the two sides pin each spec.

    Only these are taken. Git merges line by line, so even outside the markers a kernel's
    table can be a mix that never existed.
    """
    commits: defaultdict[Spec, set[str]] = defaultdict(set)
    for commit, spec in _PIN.findall(_COMMON_ANCESTOR.sub("", text)):
        with suppress(KernelLockError):
            commits[Spec.parse(spec)].add(commit)
    return dict(commits)
