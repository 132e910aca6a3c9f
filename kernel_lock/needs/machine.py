"""The local machine as a target, seen by our Python or by another one."""

import shlex
from dataclasses import dataclass, replace
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from kernel_lock.lock.pins import Lock
from kernel_lock.lock.releases import (
    OLDEST,
    ROCM_VERSION_IS_HIPS,
    Release,
    dotted,
    parse_release,
    release_of,
)
from kernel_lock.lock.selection import Selection, select, select_all, select_here
from kernel_lock.lock.target import Target, no_torch
from kernel_lock.needs.interpreter import run_script
from kernel_lock.needs.scripts import machine as machine_script


@dataclass(frozen=True, kw_only=True)
class Machine:
    """A target, with the packages and tools that one Python has on it."""

    python: str
    target: Target
    kernels: str | None
    transformers: str | None
    kernels_accepted: SpecifierSet | None
    """The releases of `kernels` that the installed transformers says it works with."""
    missing_packages: dict[str, list[str]]
    """The missing packages, for each name that a build can list in `python-depends`."""
    is_made_by_uv: bool
    """Whether uv made the environment, which then has no pip."""
    has_nvcc: bool
    triton: str | None = None
    gpu_name: str | None = None
    """torch's name for the GPU, such as `NVIDIA H100 80GB HBM3`."""

    @property
    def kernels_requirement(self) -> str:
        """Return the requirement on `kernels` that suits the installed transformers, if any."""
        bounds = sorted(map(str, self.kernels_accepted or ()), reverse=True)
        return f"kernels{','.join(bounds) or f'>={dotted(OLDEST)}'}"

    @property
    def has_unaccepted_kernels(self) -> bool:
        """Tell whether the installed `kernels` is outside the range that transformers states."""
        accepted, installed = self.kernels_accepted, self.kernels
        return bool(accepted and installed and not accepted.contains(installed, prereleases=True))

    def target_to_declare(self) -> Target:
        """Return the target without its release of `kernels`, so that it outlasts an upgrade."""
        if not self.target.has_framework:
            raise no_torch()
        return replace(self.target, kernels=None)

    def install_command(self, *requirements: str) -> str:
        if self.is_made_by_uv:
            return shlex.join(["uv", "pip", "install", "--python", self.python, *requirements])
        return shlex.join([self.python, "-m", "pip", "install", *requirements])


@dataclass(frozen=True)
class Machines:
    """The machines that a command's options name. With none, this machine is meant."""

    targets: tuple[Target, ...] = ()
    python: str | None = None
    """An interpreter whose view of this machine counts as one more target."""
    is_every_machine: bool = False

    def or_else(self, targets: tuple[Target, ...]) -> "Machines":
        """Return the machines that were named or, if none were, these targets."""
        return replace(self, targets=targets) if self == Machines() else self

    def builds(self, lock: Lock, *, gpu: bool = False) -> Selection:
        """Select the builds that the machines need. `gpu` also detects the GPU, which is slow."""
        if self.is_every_machine:
            return select_all(lock)
        if not self.targets:
            return select_here(lock, probe(self.python, gpu=gpu).target)
        probed = [probe(self.python, gpu=gpu).target] if self.python else []
        return select(lock, [*self.targets, *probed])


def probe(python: str | None = None, *, gpu: bool = True) -> Machine:
    """Inspect the machine in a child process, so that no torch or GPU context stays in this one."""
    return _machine(run_script("machine", [gpu], purpose="inspect the machine", python=python))


def probe_here() -> Machine:
    """Inspect the machine from inside the job's own process, without touching the GPU."""
    return _machine(machine_script.report(ask_gpu=False))


def _machine(facts: dict[str, Any]) -> Machine:
    def release(key: str) -> Release | None:
        return parse_release(facts.get(key) or "")

    goes_by_hip = facts.get("hip") and release_of(facts["kernels"]) in ROCM_VERSION_IS_HIPS
    return Machine(
        python=facts["executable"],
        target=Target(
            torch=release("torch"),
            cxx11=facts.get("cxx11"),
            backend=facts["backend"],
            backend_version=release("hip" if goes_by_hip else "backend_version"),
            cpu=facts["cpu"],
            os=facts["os"],
            python=release("python"),
            free_threaded=facts["free_threaded"],
            gpu=facts.get("gpu"),
            tvm_ffi=release("tvm_ffi"),
            macos=release("macos"),
            mlx=facts["mlx"],
            kernels=release("kernels"),
        ),
        kernels=facts["kernels"],
        transformers=facts["transformers"],
        kernels_accepted=_accepted_kernels(facts.get("transformers_requires") or []),
        missing_packages=facts["python_depends"],
        is_made_by_uv=facts["is_made_by_uv"],
        has_nvcc=facts["has_nvcc"],
        triton=facts["triton"],
        gpu_name=facts.get("gpu_name"),
    )


def _accepted_kernels(requirements: list[str]) -> SpecifierSet | None:
    for text in requirements:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if requirement.name == "kernels":
            return requirement.specifier
    return None
