"""How this Python starts: with the hook or not, and from which folder of `.pth` files."""

import os
import site
import sys
from typing import Any


def report() -> dict[str, Any]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), *sys.path]
    homes = (each for each in folders if os.path.exists(os.path.join(each, "kernel_lock.pth")))
    activation = sys.modules.get("kernel_lock.runtime.activation")
    home = next(homes, None) if activation else None
    is_virtual = sys.prefix != sys.base_prefix
    return {
        "executable": sys.executable,
        "site": home,
        "is_inherited": is_virtual and not str(home).startswith(os.path.join(sys.prefix, "")),
        "enabled": getattr(getattr(activation, "hook", None), "enabled_lock", None),
    }
