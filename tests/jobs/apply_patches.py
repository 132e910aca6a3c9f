"""A job that patches a library, and prints what each patch looked for and did not find.

In a real job such a patch does nothing, since older releases lack some of the functions.
"""

import json
import sys
from importlib import import_module
from unittest.mock import patch

import serve

from kernel_lock.hook import activation
from kernel_lock.hook.patches.patcher import Patcher


def missing_from(module):
    missing, before, wrap = [], dict(vars(module)), Patcher.wrap

    def checked_wrap(patcher, name, *arguments):
        if not (is_found := wrap(patcher, name, *arguments)):
            missing.append(name)
        return is_found

    with patch.object(Patcher, "wrap", checked_wrap):
        activation._find_patch(module.__name__)(module, lambda *_: None)
    changed = {name for name, value in vars(module).items() if before.get(name) is not value}
    return [*missing, *(changed - before.keys())] or ([] if changed else ["anything to replace"])


if __name__ == "__main__":
    library = sys.argv[1]
    if import_server := getattr(serve, f"import_{library}", None):
        import_server()
    names = [name for name in activation._LIBRARY_PATCHES if name.startswith(f"{library}.")]
    print(json.dumps({name: missing_from(import_module(name)) for name in names}))
