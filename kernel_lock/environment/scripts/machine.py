"""The facts by which `kernels` chooses a build."""

import importlib.metadata
import importlib.util
import json
import platform
import sys
import sysconfig
from pathlib import Path
from typing import Any


def report(ask_gpu: bool) -> dict[str, Any]:
    system, cpu = platform.system().lower(), platform.machine()
    facts = {
        "cpu": {"arm64": "aarch64", "AMD64": "x86_64"}.get(cpu, cpu),
        "os": system,
        "python": platform.python_version(),
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "macos": platform.mac_ver()[0],
        "mlx": _importable("mlx"),
        "tvm_ffi": _version("apache-tvm-ffi"),
        "kernels": _version("kernels"),
        "transformers": _version("transformers"),
        "backend": "metal" if system == "darwin" and _importable("mlx") else "cpu",
        "executable": sys.executable,
    }
    if facts["transformers"]:
        facts["transformers_requires"] = importlib.metadata.requires("transformers")
    facts["python_depends"] = _missing_python_depends()
    return {**facts, **_torch_facts(facts["kernels"], ask_gpu)} if _importable("torch") else facts


def _torch_facts(kernels: Any, ask_gpu: bool) -> dict[str, Any]:
    import torch

    backend, version = _backend(torch, kernels)
    gpu = None
    if ask_gpu and backend in ("cuda", "rocm") and torch.cuda.is_available():
        device = torch.cuda.get_device_properties(0)
        is_cuda = backend == "cuda"
        gpu = f"{device.major}.{device.minor}" if is_cuda else device.gcnArchName.split(":")[0]
    return {
        "torch": str(torch.__version__),
        "cxx11": torch.compiled_with_cxx11_abi() if sys.platform == "linux" else None,
        "backend": backend,
        "backend_version": version,
        "gpu": gpu,
    }


def _backend(torch: Any, kernels: str | None) -> tuple[str, str | None]:
    accelerator = getattr(torch, "accelerator", None) and torch.accelerator.current_accelerator()
    if accelerator and accelerator.type == "tpu":
        return "tpu", None
    if hasattr(torch, "neuron"):
        return "neuron", None
    if torch.version.cuda:
        return "cuda", torch.version.cuda
    if torch.version.hip:
        goes_by_hip = (kernels or "").startswith(("0.12.", "0.13.", "0.14.", "0.15.", "0.16."))
        rocm = None if goes_by_hip else getattr(torch.version, "rocm", None)
        return "rocm", rocm or torch.version.hip
    if torch.backends.mps.is_available():
        return "metal", None
    if xpu := getattr(torch.version, "xpu", None):
        return "xpu", f"{xpu[:4]}.{xpu[5]}"
    if torch._C._get_privateuse1_backend_name() == "npu":
        from torch_npu.utils.collect_env import get_cann_version

        return "cann", get_cann_version()
    return "cpu", None


def _missing_python_depends() -> dict[str, list[str]]:
    """For each name that the installed `kernels` knows, the packages that are not installed."""
    try:
        files = importlib.metadata.files("kernels") or []
        path = next(file for file in files if file.name == "python_depends.json")
        table = json.loads(Path(str(path.locate())).read_text())
        return {
            name: [
                package["pkg"]
                for package in entry.get("python", [])
                if "import" in package and not _importable(package["import"])
            ]
            for group in [table["general"], *table["backends"].values()]
            for name, entry in group.items()
        }
    except (ImportError, StopIteration, OSError, LookupError, TypeError, ValueError):
        return {}


def _importable(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None
