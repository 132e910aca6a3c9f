# /// script
# dependencies = ["kernel-lock", "kernels", "torch"]
#
# [tool.uv.sources]
# kernel-lock = { git = "https://git.example.com/kernel-lock.git" }
# ///
"""A script with inline metadata, which uses the `kernels.lock` beside it. From its folder:

    uvx --from git+https://git.example.com/kernel-lock.git kernel-lock add --from uv_script.py
    uv run uv_script.py

uv makes the script's environment and may discard it, so `enable` has nowhere to write.
"""

from pathlib import Path

from kernels import get_kernel

import kernel_lock

kernel_lock.activate(Path(__file__).parent)

activation = get_kernel("kernels-community/activation", version=1)
for kernel in kernel_lock.loaded():
    print(kernel.spec, kernel.commit)
