"""The end of a recording: the other hosts that its job needs, and how to do without each."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from kernel_lock.commands.cli import output
from kernel_lock.errors import file_errors
from kernel_lock.hook.hosts import MAX_HOSTS, Contact, is_the_hub, is_within

_REMEDIES = {
    "tiktoken": "set TIKTOKEN_CACHE_DIR to a folder, run the job online once, "
    "and take that folder and the variable along",
    "torch.hub": "set TORCH_HOME to a folder, run the job online once, "
    "and take that folder and the variable along",
    "nltk": "run `python -m nltk.downloader -d FOLDER NAME` for each package, "
    "take that folder along, and set NLTK_DATA to it",
    # Its cache would not do: that is keyed by an ETag, which it can't learn offline.
    "evaluate": "copy the metric's script and the code that it imports into your project, "
    "put that code's path after `# From:` in the script, and load the script by its path",
}
_PAST_THE_LOCK = "get those files with `hf_hub_download`, which the lock covers, and record again"
_UNSEEN = (
    "a recording can't see clients in Rust or C, programs such as curl and git, "
    "or most downloads that a cache saved. To be sure, run the job once with no network."
)


@contextmanager
def contacts_folder(lock_path: Path) -> Iterator[Path]:
    """Make a folder for a job's notes. It lies beside the lock, where every node can reach it."""
    parent = lock_path.parent if os.access(lock_path.parent, os.W_OK) else None
    with file_errors("make a folder for the recording"):
        folder = TemporaryDirectory(".tmp", ".kernel-lock-", parent, ignore_cleanup_errors=True)
    with folder:
        yield Path(folder.name).absolute()


def report_contacts(contacts: list[Contact]) -> None:
    """Name the hosts of each library, with its remedy, and say what may be missing."""
    hosts_of: dict[str, list[str]] = defaultdict(list)
    for host, library in sorted({(host, _library_of(caller)) for host, caller in contacts}):
        hosts_of[library].append(host)
    for library, hosts in sorted(hosts_of.items()):
        names = ", ".join(hosts[:MAX_HOSTS]) + (" and maybe more" * (len(hosts) >= MAX_HOSTS))
        output.warn(f"not locked: {library} uses {names}")
        reads_hub = library != "huggingface_hub" and any(map(is_the_hub, hosts))
        if remedy := _REMEDIES.get(library, _PAST_THE_LOCK if reads_hub else None):
            output.say("  hint:", remedy, "cyan")
    output.note(_UNSEEN if contacts else f"saw no host but the Hub; {_UNSEEN}")


def _library_of(caller: str) -> str:
    if known := [library for library in _REMEDIES if is_within(caller, [library])]:
        return known[0]
    if not caller or caller.startswith("<"):  # Such as `<string>`, for `python -c`.
        return "the job"
    return caller if caller.endswith(".py") else caller.partition(".")[0]
