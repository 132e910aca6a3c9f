"""Saved binaries for deep-gemm.

Its compiler is C++, reads its cache by itself, and crashes on a miss in a read-only folder. So the
binaries are checked and copied to a writable folder before the kernel is imported.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from kernel_lock.errors import file_errors
from kernel_lock.hook.tuning.tuned_kernel import TunedKernel, gpu_name
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.tuning import Setup
from kernel_lock.needs.nvcc import nvcc_compiler
from kernel_lock.text import short_list
from kernel_lock.util.fs import private_folder, replacing, unique_name

_VARIABLE = "DG_JIT_CACHE_DIR"
_HEADERS = ("include/deep_gemm", "deep_gemm/include/deep_gemm")  # It looks in both places.

Entries = dict[str, Mapping[str, Path]]


def prepare(kernel: TunedKernel) -> None:
    """Point deep-gemm at a folder with its saved binaries. Do nothing for other kernels."""
    if kernel.records:
        is_deep_gemm = any((kernel.folder / headers).is_dir() for headers in _HEADERS)
        if is_deep_gemm and (compiler := nvcc_compiler()):
            setup = Setup(gpu_name() or "an unnamed GPU", compiler)
            _install_entries(
                kernel.records.deep_gemm(setup, kernel.folder), _entries(kernel, [setup])
            )
        return
    # Asking for the GPU's name would start CUDA, and break a later fork. deep-gemm's own keys
    # tell GPUs and compilers apart, so it gets the binaries of all.
    setups = [setup for setup in kernel.tunings if setup.is_of_nvcc]
    folders = {folder for setup in setups for folder in kernel.binaries(setup).header_folders}
    if folders and str(kernel.folder) not in folders:
        kernel.report_untuned(
            f"its binaries were compiled for the build at {short_list(sorted(folders))}",
            "give the job a cache at that path, or run `kernel-lock tune -- COMMAND` with this one",
        )
        entries = {}
    else:
        entries = _entries(kernel, setups)
    if setups and (folder := _writable_folder(entries)):
        _install_entries(folder, entries)


def _entries(kernel: TunedKernel, setups: list[Setup]) -> Entries:
    return {
        name: files
        for saved in map(kernel.binaries, setups)
        for name in saved.entry_names
        if (files := saved.verified(name))
    }


def _writable_folder(entries: Entries) -> Path | None:
    """Return DG_JIT_CACHE_DIR if it is set, or else a private folder for these binaries.

    The result is `None` if the variable is not set and this machine has no private folder.
    """
    if chosen := os.environ.get(_VARIABLE):
        return Path(chosen)
    sources = sorted(str(path) for files in entries.values() for path in files.values())
    name = Blob.of(os.fsencode(" ".join(sources)), "sha256").digest[:16]
    return (folder := private_folder()) and folder / "deep-gemm" / name


def _install_entries(folder: Path, entries: Entries) -> None:
    with file_errors(f"copy its binaries to {folder}", f"set {_VARIABLE} to a writable folder"):
        for name, files in entries.items():
            _copy_entry(files, folder / "cache" / name)
    os.environ[_VARIABLE] = str(folder)


def _copy_entry(files: Mapping[str, Path], entry: Path) -> None:
    """Copy one compilation's files to the folder `entry`, and repair copies that differ.

    A new folder appears all at once, because deep-gemm aborts if it finds only some of the files.
    """
    if not entry.exists():
        temporary = entry.with_name(f".{unique_name()}")
        temporary.mkdir(parents=True)
        try:
            for name, source in files.items():
                shutil.copyfile(source, temporary / name)
            temporary.rename(entry)
        except OSError:
            shutil.rmtree(temporary)
            if not entry.exists():  # If it does, another rank was first.
                raise
    for name, source in files.items():
        content, copy = source.read_bytes(), entry / name
        if not copy.exists() or copy.read_bytes() != content:
            with replacing(copy) as file:
                file.write(content)
