"""Whether each locked kernel would load on this machine.

A trial load in the job's own Python decides. The lock and the cache then explain any failure.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_lock.commands.checks.askers import skipped_kernels
from kernel_lock.commands.checks.cached import cache_finding
from kernel_lock.commands.checks.obstacles import (
    assumes_trust_remote_code,
    missing_build_finding,
    obstacles,
)
from kernel_lock.commands.checks.tuning import examine_tuning
from kernel_lock.errors import Finding
from kernel_lock.lock.pins import Build, DatasetPin, FilesPin, KernelPin, Lock
from kernel_lock.lock.selection import Selection, select
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.target import no_torch
from kernel_lock.needs.interpreter import ScriptError, run_script
from kernel_lock.needs.machine import Machine
from kernel_lock.needs.transformers import HARDWARE
from kernel_lock.project.data_coverage import carried_configs
from kernel_lock.store.snapshots import build_files, kernel_snapshot
from kernel_lock.text import command, count, short_list

Failures = dict[Spec, str]
"""Why each pin could not be loaded."""


def examine_builds(
    lock: Lock,
    machine: Machine,
    try_loading: Callable[[list[KernelPin]], Failures | None],
    *,
    imports: bool,
) -> list[Finding]:
    """Check the kernels that this machine needs.

    `try_loading` loads them, and also runs their code if `imports` is set. If it returns `None`, it
    could not try, and the lock and the cache alone decide.
    """
    selection = select(lock, [machine.target])
    needs_torch = selection.missing or any(b.name.startswith("torch") for b in selection.builds)
    if needs_torch and not machine.target.has_framework and lock.has_torch_builds:
        remedy = "install torch, or name the job's interpreter with `--python`"
        return [Finding(code="torch-missing", message=no_torch().cause, remedy=remedy)]
    needed = [pin for spec, pin in lock.kernels.items() if spec in selection.needed]
    roots = [pin for pin in needed if not pin.required_by]
    failures = try_loading(roots)

    # Old releases load a build for the wrong GPU, which then fails at its first call.
    findings = [*map(missing_build_finding, selection.missing)]
    ready: set[Spec] = set()
    for root in roots:
        pins = lock.with_dependencies(root, selection.builds_of)
        is_missing = any(each.spec == pin.spec for each in selection.missing for pin in pins)
        if failures is None or root.spec in failures:
            causes = [each for pin in pins for each in _failure_causes(pin, selection, machine)]
            if failures and not (causes or is_missing):
                causes = [_load_failure(root, failures[root.spec], imports)]
            findings += causes
            is_missing |= bool(causes)
        if not is_missing:
            ready.update(pin.spec for pin in pins)
    findings += skipped_kernels(lock, [machine.target])
    findings += [finding for pin in needed for finding in _notes_on(pin, machine)]
    findings += examine_tuning(
        selection, triton=machine.triton, gpu=machine.gpu_name, python=machine.python
    )
    if ready:
        was_imported = imports and failures is not None
        state = "cached, intact and imported" if was_imported else "cached and intact"
        message = f"{count(len(ready), 'kernel')} {state} for {machine.target.name}"
        findings.append(Finding(code="ready", severity="ok", message=message))
    return list(dict.fromkeys(findings))


@dataclass(frozen=True)
class TrialLoad:
    """A load of what is locked in a child process, as an offline job would do it.

    Each method returns what failed, or `None` if `python` has no kernel-lock.
    """

    lock: Lock
    lock_path: Path
    python: str | None

    def load_kernels(self) -> Failures | None:
        """Load every declared kernel, but stop short of running its own code."""
        return self._try_kernels([pin for pin in self.lock.kernels.values() if not pin.required_by])

    def import_kernels(self, pins: Sequence[KernelPin]) -> Failures | None:
        """Load and import these kernels, each in a process of its own, since it may crash."""
        failures: Failures = {}
        for pin in pins:
            if (failure := self._try_kernels([pin], run_code=True)) is None:
                return None
            failures |= failure
        return failures

    def read_files(self) -> Failures | None:
        """Read the smallest file of each of `file_pins`, which shows that the hook answers."""
        requests: dict[Spec, list[object]] = {
            spec: [pin.repo_type, spec.repo, spec.ref, _smallest_file(pin), _config_to_try(pin)]
            for spec, pin in self.lock.file_pins.items()
            if pin.files
        }
        return self._failures_of_load_script([*requests], [], [*requests.values()], False)

    def _try_kernels(self, pins: Sequence[KernelPin], run_code: bool = False) -> Failures | None:
        requests = [
            [
                pin.spec.repo,
                pin.commit if pin.spec.is_range else pin.spec.ref,
                assumes_trust_remote_code(pin, self.lock),
            ]
            for pin in pins
        ]
        return self._failures_of_load_script([pin.spec for pin in pins], requests, [], run_code)

    def _failures_of_load_script(self, specs: list[Spec], *arguments: object) -> Failures | None:
        if not specs:
            return {}
        # Settings that would fetch, let a request through, or write to the job's report.
        environment = {name: "" for name in os.environ if name.startswith("KERNEL_LOCK_")}
        try:
            reasons = run_script(
                "load",
                [str(self.lock_path), *arguments],
                purpose="load",
                python=self.python,
                environment=environment,
            )
        except ScriptError as error:
            return dict.fromkeys(specs, error.reason)
        if reasons is None:
            return None
        return {spec: why for spec, why in zip(specs, reasons, strict=True) if why}


def _smallest_file(pin: FilesPin) -> str:
    return min(pin.files, key=lambda path: pin.files[path].size)


def _config_to_try(pin: FilesPin) -> str | None:
    configs = carried_configs(pin) if isinstance(pin, DatasetPin) else {}
    return next((name for name, is_whole in configs.items() if is_whole), None)


def _failure_causes(pin: KernelPin, selection: Selection, machine: Machine) -> Iterator[Finding]:
    """Yield what the lock and the cache show to be wrong with a kernel that failed to load."""
    # Without torch, `sync` refuses to guess which of a lock's builds this machine needs.
    needs_a_target = selection.lock.has_torch_builds and not machine.target.has_framework
    sync = command("sync", *(["--target", machine.target.name] if needs_a_target else []))
    for build in selection.builds_of(pin.spec):
        if finding := cache_finding(kernel_snapshot(pin), build_files(build), sync):
            yield finding
        if machine.kernels:
            upgrade = f"run `{machine.install_command('kernels>={}')}`"
            yield from obstacles(pin, build, selection.lock, machine.kernels, upgrade)
            yield from _python_depends(pin, build, machine)


def _load_failure(pin: KernelPin, reason: str, was_imported: bool) -> Finding:
    return Finding(
        code="load-failed",
        message=f"cannot {'import' if was_imported else 'load'} {pin.spec}: {reason}",
        remedy="install what it imports, and the torch that it was compiled for; or "
        f"pin another commit with `kernel-lock update {pin.spec.repo} --precise COMMIT`",
    )


def _python_depends(pin: KernelPin, build: Build, machine: Machine) -> Iterator[Finding]:
    for name in build.python_depends:
        missing = machine.missing_packages.get(name)
        if missing:
            yield Finding(
                code="python-depends",
                message=f"{pin.spec} needs the Python package {short_list(missing)}",
                remedy=f"run `{machine.install_command(*missing)}`",
            )
        elif missing is None and machine.missing_packages:
            yield Finding(
                code="python-depends",
                message=f"{pin.spec} needs `{name}`, which kernels {machine.kernels} doesn't allow",
                remedy="upgrade `kernels`, or hold an older commit of the kernel",
            )


def _notes_on(pin: KernelPin, machine: Machine) -> Iterator[Finding]:
    if not (pin.trusted_publisher or pin.is_fork):
        yield Finding(
            code="untrusted",
            severity="note",
            message=f"{pin.spec} loads only with `trust_remote_code`: its publisher is not trusted",
        )
    if pin.repo_type == "model":
        yield Finding(
            code="legacy-pin",
            severity="note",
            message=f"{pin.spec} is pinned in a model-type repository, which the Hub is removing",
            remedy="move to a version in its kernel-type repository, or keep a bundle",
        )
    target = machine.target
    runs_deep_gemm = target.gpu and target.meets(HARDWARE["deep-gemm"]) and machine.transformers
    if pin.spec.repo_key.endswith("/deep-gemm") and runs_deep_gemm and not machine.has_nvcc:
        yield Finding(
            code="no-nvcc",
            severity="note",
            message=f"{pin.spec} compiles with nvcc, and there is none: "
            "transformers will use the slower Triton kernel",
            remedy="install the CUDA toolkit, and set CUDA_HOME",
        )
