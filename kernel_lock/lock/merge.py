"""What can be kept of a lock with a merge conflict."""

import re
from collections import defaultdict

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.spec import Spec

_CONFLICT = re.compile(
    r"^<{7}.*?\n(?P<ours>.*?)(?:^\|{7}.*?)?^={7}\n(?P<theirs>.*?)^>{7}.*?$\n?", re.M | re.S
)
_PIN = re.compile(r'^spec = "([^"\n]+)"\n(?:[^\[\n].*\n)*?commit = "([0-9a-f]{40,64})"$', re.M)


def commits_by_spec(text: str) -> dict[Spec, set[str]]:
    """The commits to which the two sides pin each spec.

    Only these are taken. Git merges line by line, so outside the markers a kernel's
    files can be a mix of both sides that never existed.
    """
    commits: defaultdict[Spec, set[str]] = defaultdict(set)
    for side in ("ours", "theirs"):
        for spec, commit in _PIN.findall(_CONFLICT.sub(rf"\g<{side}>", text)):
            try:
                commits[Spec.parse(spec)].add(commit)
            except KernelLockError:
                continue
    return dict(commits)
