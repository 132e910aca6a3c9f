"""Which CUDA compiler deep-gemm would use on this machine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from kernel_lock import limits


def nvcc_compiler() -> str | None:
    """Return the installed nvcc's release as `nvcc MAJOR.MINOR`, or `None` if there is none."""
    try:
        answer = subprocess.run(
            [_nvcc_path(), "--version"], capture_output=True, timeout=limits.SCRIPT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    release = re.search(rb"release (\d+\.\d+)", answer.stdout)
    return release and f"nvcc {release[1].decode()}"


def _nvcc_path() -> str:
    if named := os.environ.get("DG_JIT_NVCC_COMPILER"):
        return named
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return str(Path(home, "bin", "nvcc"))
    return shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
