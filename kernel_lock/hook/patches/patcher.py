"""Finding and replacing a library's functions, by name and never by version number."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from kernel_lock.errors import KernelLockError

if TYPE_CHECKING:
    from kernel_lock.hook.answers import Answers

Arguments = dict[str, Any]
Original = Callable[..., Any]
Replacement = Callable[[Original, Arguments], Any]
"""A function that gets the library's own function, and the arguments of a call by name."""

# Modules of these names use the Hub in their own ways, and no load goes through them.
_TOOLS = {"benchmark", "cli"}


class UnknownInternalsError(Exception):
    """Internals that differ from those of every release that we know."""


class Patcher:
    """The replacements of names in a module or a class, or in a package's imported modules."""

    def __init__(self, package: ModuleType) -> None:
        self._package = package
        self._modules = [
            module for module in self._loaded() if _TOOLS.isdisjoint(module.__name__.split("."))
        ]
        self._replacements: list[tuple[object, object]] = []

    def _loaded(self) -> list[ModuleType]:
        prefix = f"{self._package.__name__}."
        everything = list(sys.modules) if hasattr(self._package, "__path__") else []
        names = [name for name in everything if name.startswith(prefix)]
        return [self._package, *filter(None, map(sys.modules.get, names))]

    def globals(self) -> Iterator[tuple[str, object]]:
        for module in self._modules:
            yield from list(vars(module).items())

    def find(self, name: str) -> Any:
        """Return the global of this name, from whichever module has it, or `None`."""
        return next((vars(module)[name] for module in self._modules if name in vars(module)), None)

    def replace(self, original: object, replacement: object) -> None:
        """Rebind each global that is `original`, since modules import functions by name."""
        self._replacements.append((original, replacement))
        _rebind(self._modules, original, replacement)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Restore the originals inside the block, even in modules imported after the patch."""
        for original, replacement in reversed(self._replacements):
            _rebind(self._loaded(), replacement, original)
        try:
            yield
        finally:
            for original, replacement in self._replacements:
                _rebind(self._modules, original, replacement)

    def wrap(self, name: str, replacement: Replacement, *shapes: set[str]) -> bool:
        """Route the function `name` through `replacement`, and return whether it exists.

        If `shapes` are given, the function must have all the parameters of at least one of them, or
        `UnknownInternalsError` is raised.
        """
        original = self.find(name)
        if original is None:
            return False
        signature = inspect.signature(original)
        if shapes and not any(shape <= signature.parameters.keys() for shape in shapes):
            raise UnknownInternalsError(f"`{name}` takes other arguments")

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, arguments_by_name(signature, args, kwargs))

        self.replace(original, wrapper)
        return True

    def require(self, name: str, replacement: Replacement, *parameters: str) -> None:
        """Wrap a function that must exist, with these parameters."""
        if not self.wrap(name, replacement, {*parameters}):
            raise UnknownInternalsError(f"`{name}` is missing")


@contextmanager
def refusing_if_unknown(
    module: ModuleType, answers: Callable[[], "Answers | None"], *public_functions: str
) -> Iterator[None]:
    """If the block can't patch a library, make these functions refuse what the lock holds."""
    try:
        yield
    except UnknownInternalsError as error:
        detail = str(error)

        def refuse(original: Original, call: Arguments) -> Any:
            if held := answers():
                refuse_unknown(held, module.__name__.partition(".")[0], detail)
            return original(**call)

        for name in public_functions:
            Patcher(module).wrap(name, refuse)


def refuse_unknown(answers: "Answers", library: str, detail: str) -> NoReturn:
    with answers.reporter.refusals():
        raise KernelLockError(
            f"{library} has internals that kernel-lock doesn't recognise ({detail})",
            f"upgrade kernel-lock, or install a release of {library} that it supports",
        )


def arguments_by_name(
    signature: inspect.Signature, args: tuple[Any, ...], kwargs: Arguments
) -> Arguments:
    """Return a call's arguments as keywords, in the order of the parameters."""
    arguments = signature.bind(*args, **kwargs).arguments
    last = next(reversed(arguments), None)
    if last and signature.parameters[last].kind is inspect.Parameter.VAR_KEYWORD:
        arguments |= arguments.pop(last)
    return arguments


def replace_inside_decorator(function: Any, wrap: Callable[[Original], Original]) -> None:
    """Replace the function that a decorator calls by `wrap(function)`.

    The decorated function stays the same object, so this reaches every caller that has already
    imported it by name.
    """
    inner = getattr(function, "__wrapped__", None)
    for cell in getattr(function, "__closure__", None) or ():
        if inner is not None and cell.cell_contents is inner:
            cell.cell_contents = functools.wraps(inner)(wrap(inner))
            return
    raise UnknownInternalsError("no decorator")


def _rebind(modules: list[ModuleType], old: object, new: object) -> None:
    for module in modules:
        for name in [name for name, value in vars(module).items() if value is old]:
            setattr(module, name, new)
