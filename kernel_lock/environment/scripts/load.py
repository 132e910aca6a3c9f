"""Importing one locked kernel, as a job would."""

import inspect
from typing import Any


def report(repo: str, commit: str) -> None:
    import kernels

    options: dict[str, Any] = {"revision": commit}
    if "trust_remote_code" in inspect.signature(kernels.get_kernel).parameters:
        options["trust_remote_code"] = True  # Whether the job must pass this is a separate finding.
    kernels.get_kernel(repo, **options)
