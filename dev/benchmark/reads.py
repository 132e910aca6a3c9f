"""One way of reading a repository, or one command, which prints the processor time that it took.

The arguments are a function here, and its own arguments. It prepares, and returns the work.
"""

import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Callable
from functools import partial

Work = Callable[[], object]


def command(*arguments: str) -> Work:
    from kernel_lock.commands.cli.group import kernel_lock

    return lambda: kernel_lock(arguments, standalone_mode=False) and sys.exit(1)


def worker() -> Work:
    """Start a worker, which imports `huggingface_hub` and so verifies and prepares all pins."""

    def spawn() -> None:
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=__import__, args=["huggingface_hub.constants"])
        process.start()
        process.join()
        assert process.exitcode == 0

    return spawn


def snapshot(kind: str, name: str, folder_option: str = "") -> Work:
    from huggingface_hub import snapshot_download

    return partial(snapshot_download, name, repo_type=kind, **_new_folder(folder_option))


def each_file(kind: str, name: str, folder_option: str = "") -> Work:
    from huggingface_hub import hf_hub_download, list_repo_files

    download = partial(hf_hub_download, name, repo_type=kind, **_new_folder(folder_option))
    return lambda: [*map(download, list_repo_files(name, repo_type=kind))]


def each_model(*names: str) -> Work:
    from huggingface_hub import snapshot_download

    return lambda: [*map(snapshot_download, names)]


def each_info(kind: str, name: str) -> Work:
    from huggingface_hub import get_paths_info, list_repo_files

    info = partial(get_paths_info, name, repo_type=kind)
    return lambda: [*map(info, list_repo_files(name, repo_type=kind))]


def walk(kind: str, name: str) -> Work:
    from huggingface_hub import HfFileSystem

    return lambda: [*HfFileSystem().walk(f"{kind}s/{name}".removeprefix("models/"))]


def open_each(kind: str, name: str) -> Work:
    from huggingface_hub import HfFileSystem

    system = HfFileSystem()
    top = f"{kind}s/{name}".removeprefix("models/")
    return lambda: [*map(system.read_bytes, system.find(top))]


def stream(name: str) -> Work:
    from datasets import load_dataset

    return lambda: [*load_dataset(name, split="train", streaming=True)]


def _new_folder(option: str) -> dict[str, str]:
    return {option: tempfile.mkdtemp()} if option else {}


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


if __name__ == "__main__":
    work = globals()[sys.argv[1]](*sys.argv[2:])
    started = cpu_seconds()
    work()
    print(f"\n{cpu_seconds() - started}")
