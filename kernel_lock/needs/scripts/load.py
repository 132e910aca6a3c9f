"""Loading kernels and reading files from a lock, offline, by the same calls as a job."""

import inspect
import re
import zipimport
from collections.abc import Callable
from contextlib import ExitStack
from importlib.machinery import SourceFileLoader
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch


def report(
    lock: str, kernels: list[list[Any]], files: list[list[Any]], run_code: bool
) -> list[str | None] | None:
    """Return why each kernel and then each file fails, with `None` for one that loads.

    The arguments are those of `_load_kernel` and `_read_file`. If this Python has no kernel-lock,
    the whole result is `None`.
    """
    try:
        activate = __import__("kernel_lock").activate
    except (ImportError, AttributeError):
        return None
    activate(lock)
    with ExitStack() as patches:
        for loader in () if run_code else (SourceFileLoader, zipimport.zipimporter):
            patches.enter_context(patch.object(loader, "exec_module", _skipping_builds(loader)))
        return [
            *(_failure(_load_kernel, request) for request in kernels),
            *(_failure(_read_file, request) for request in files),
        ]


def _skipping_builds(loader: Any) -> Any:
    """Return the loader's `exec_module`, changed to run every module but a kernel's own."""
    exec_module = loader.exec_module

    def unless_a_build(self: Any, module: Any) -> None:
        if not re.search("s--[^/]+/snapshots/", str(module.__spec__.origin)):
            exec_module(self, module)

    return unless_a_build


def _load_kernel(repo: str, revision: str, trust_remote_code: bool) -> None:
    import kernels

    options: dict[str, Any] = {"revision": revision}
    if "trust_remote_code" in inspect.signature(kernels.get_kernel).parameters:
        options["trust_remote_code"] = trust_remote_code
    kernels.get_kernel(repo, **options)


def _read_file(repo_type: str, repo: str, revision: str, path: str, config: str | None) -> None:
    from huggingface_hub import hf_hub_download

    hf_hub_download(repo, path, repo_type=repo_type, revision=revision)
    if config:
        _find_rows(repo, revision, config)


def _find_rows(repo: str, revision: str, config: str) -> None:
    """Raise if the hook refuses `datasets` this config. No rows are prepared."""
    refusal = __import__("kernel_lock").KernelLockError
    with TemporaryDirectory() as folder:
        try:
            datasets = __import__("datasets")
            datasets.load_dataset_builder(repo, config, revision=revision, cache_dir=folder)
        except Exception as error:
            # Any other failure is stock's too, and the job may read the files in another way.
            if isinstance(error, refusal):
                raise


def _failure(load: Callable[..., None], arguments: list[Any]) -> str | None:
    try:
        load(*arguments)
    except BaseException as error:  # A model's missing file is no `Exception`.
        return " ".join(f"{type(error).__name__}: {error}".split())[:400]
    return None
