"""Who asks for which kernels, and on what hardware."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from kernel_lock.lock.condition import EVERYWHERE, Condition
from kernel_lock.lock.spec import Spec

PROJECT = "project"
"""The caller that stands for the project's own code."""
DECLARED = "declared"
"""The caller of a declared kernel whose entry doesn't say who asks for it."""

AskerKind = Literal["model", "package", "caller"]
ASKER_KINDS: tuple[AskerKind, ...] = ("model", "package", "caller")

Options = tuple[tuple[str, str | bool], ...]
"""The choices with which a model is loaded, sorted by name."""


class Need(NamedTuple):
    when: Condition = EVERYWHERE
    optional: bool = False
    """The code gets by without it: it may be absent, or not built for some hardware at all."""

    def __or__(self, other: "Need") -> "Need":
        return Need(self.when | other.when, self.optional and other.optional)


class Asker(NamedTuple):
    """A declared model or package, or the caller behind some of the declared kernels."""

    kind: AskerKind
    name: str
    options: Options = ()
    needs: Mapping[Spec, Need] = {}
    configs: tuple[str, ...] = ()
    """A model's configurations as JSON, from which `check` works its needs out again, offline."""
    estimated: bool = False
    """The model could not be built, so these are the most that it could need."""

    @property
    def key(self) -> tuple[int, str, str]:
        """Tells askers apart, and sorts them."""
        return ASKER_KINDS.index(self.kind), self.name, repr(self.options)
