"""Builds that are for this machine, but beyond the installed release of `kernels`."""

from packaging.version import InvalidVersion, Version

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.model import METADATA, Build, Pin
from kernel_lock.targets.variant import parse_release

UPGRADE_KERNELS = "upgrade `kernels`, and with it any library that pins it, or hold an older commit"


def why_unloadable(pin: Pin, build: Build, kernels_version: str) -> KernelLockError | None:
    """Old releases fail on these with errors that callers take for "no build"."""
    release = parse_release(kernels_version) or (0, 0)

    def refusal(reason: str, remedy: str = UPGRADE_KERNELS) -> KernelLockError:
        return KernelLockError(
            f"kernels {kernels_version} can't load {pin.spec} ({build.name}): {reason}", remedy
        )

    if build.layout != "files" and release < (0, 19):
        return refusal(f"the `{build.layout}` layout needs kernels 0.19")
    if build.depends and release < (0, 17):
        return refusal(f"its dependency on {build.depends[0]} needs kernels 0.17")
    if release < (0, 16) and is_below_minver(build, kernels_version):  # Later ones check this.
        return refusal(f"it needs kernels {build.kernels_minver}")
    if release >= (0, 14) and build.id is None:
        return refusal(
            f"it is an old build, without the {METADATA} that kernels 0.14 and later need",
            f"lock a newer version of {pin.spec.repo}",
        )
    package = pin.spec.repo.partition("/")[2].replace("-", "_")
    if release < (0, 14) and not {"__init__.py", f"{package}/__init__.py"} & build.files.keys():
        return refusal(f"it has neither `__init__.py` nor `{package}/__init__.py`")
    return None


def is_below_minver(build: Build, kernels_version: str) -> bool:
    try:
        installed = Version(Version(kernels_version).base_version)
        return installed < Version(build.kernels_minver or "0")
    except InvalidVersion:
        return False
