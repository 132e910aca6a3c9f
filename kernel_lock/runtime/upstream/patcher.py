"""Finding and replacing things inside `kernels`, by what is there and not by version number."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

Arguments = dict[str, Any]
Original = Callable[..., Any]
Replacement = Callable[[Original, Arguments], Any]
"""Gets upstream's function, and the arguments of a call to it by name."""

# These use the Hub in their own ways, and no load goes through them.
_TOOLS = {"benchmark", "cli"}


class UnknownInternalsError(Exception):
    """Upstream is not built the way that any release we know of is."""


class Patcher:
    def __init__(self, package: ModuleType) -> None:
        self._modules = [package] + [
            module
            for name, module in list(sys.modules.items())
            if name.startswith(f"{package.__name__}.") and module is not None
            if _TOOLS.isdisjoint(name.split("."))
        ]

    def globals(self) -> Iterator[tuple[str, object]]:
        for module in self._modules:
            yield from list(vars(module).items())

    def find(self, name: str) -> Any:
        """The global of this name, in whichever module it lives, or `None`."""
        return next((vars(module)[name] for module in self._modules if name in vars(module)), None)

    def replace(self, original: object, replacement: object) -> None:
        """Rebind it everywhere, since modules import each other's functions by name."""
        for module in self._modules:
            for name in [name for name, value in vars(module).items() if value is original]:
                setattr(module, name, replacement)

    def wrap(self, name: str, replacement: Replacement, *shapes: set[str]) -> bool:
        """Route a function through `replacement`. It must take one of these sets of parameters."""
        original = self.find(name)
        if original is None:
            return False
        signature = inspect.signature(original)
        if shapes and not any(shape <= signature.parameters.keys() for shape in shapes):
            raise UnknownInternalsError(f"`{name}` takes other arguments")

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, dict(signature.bind(*args, **kwargs).arguments))

        self.replace(original, wrapper)
        return True
