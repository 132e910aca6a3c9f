"""Loading kernels from a lock, offline, by the same calls as a job."""

import inspect
import re
import zipimport
from contextlib import ExitStack
from importlib.machinery import SourceFileLoader
from typing import Any
from unittest.mock import patch


def report(lock: str, requests: list[list[Any]], run_code: bool) -> list[str | None] | None:
    """For each `[repo, revision, trust_remote_code]`, why it fails. `None` without kernel-lock."""
    try:
        activate = __import__("kernel_lock").activate
    except (ImportError, AttributeError):
        return None
    activate(lock)
    import kernels

    with ExitStack() as patches:
        for loader in () if run_code else (SourceFileLoader, zipimport.zipimporter):
            patches.enter_context(patch.object(loader, "exec_module", _sparing_builds(loader)))
        return [_failure(kernels, *request) for request in requests]


def _sparing_builds(loader: Any) -> Any:
    """All else happens as in a job, up to the first line of a kernel's own code."""
    exec_module = loader.exec_module

    def unless_a_build(self: Any, module: Any) -> None:
        if not re.search("s--[^/]+/snapshots/", str(module.__spec__.origin)):
            exec_module(self, module)

    return unless_a_build


def _failure(kernels: Any, repo: str, revision: str, trust_remote_code: bool) -> str | None:
    options: dict[str, Any] = {"revision": revision}
    if "trust_remote_code" in inspect.signature(kernels.get_kernel).parameters:
        options["trust_remote_code"] = trust_remote_code
    try:
        kernels.get_kernel(repo, **options)
    except Exception as error:
        return " ".join(f"{type(error).__name__}: {error}".split())[:400]
    return None
