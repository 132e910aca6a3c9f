"""Finding and replacing things inside `kernels`, by what is there and not by version number."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
        self._package = package
        self._modules = [
            module for module in self._loaded() if _TOOLS.isdisjoint(module.__name__.split("."))
        ]
        self._replacements: list[tuple[object, object]] = []

    def _loaded(self) -> list[ModuleType]:
        prefix = f"{self._package.__name__}."
        modules = list(sys.modules.items())
        return [
            self._package,
            *(each for name, each in modules if name.startswith(prefix) and each),
        ]

    def globals(self) -> Iterator[tuple[str, object]]:
        for module in self._modules:
            yield from list(vars(module).items())

    def find(self, name: str) -> Any:
        """The global of this name, in whichever module it lives, or `None`."""
        return next((vars(module)[name] for module in self._modules if name in vars(module)), None)

    def replace(self, original: object, replacement: object) -> None:
        """Rebind it everywhere, since modules import each other's functions by name."""
        self._replacements.append((original, replacement))
        _rebind(self._modules, original, replacement)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Put the originals back for a while, in the tools too, which have bound ours since."""
        for original, replacement in reversed(self._replacements):
            _rebind(self._loaded(), replacement, original)
        try:
            yield
        finally:
            for original, replacement in self._replacements:
                _rebind(self._modules, original, replacement)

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


def _rebind(modules: list[ModuleType], old: object, new: object) -> None:
    for module in modules:
        for name in [name for name, value in vars(module).items() if value is old]:
            setattr(module, name, new)
