"""An asker records who asks for which kernels, and on what hardware."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.condition import EVERYWHERE, Condition
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.table import Table

PROJECT = "project"
"""This is the asker's name for kernels that the project's own code loads."""
DECLARED = "declared"
"""This is the asker's name for declared kernels whose entry has no `asked-by`."""

AskerKind = Literal["model", "package", "caller"]
ASKER_KINDS: tuple[AskerKind, ...] = ("model", "package", "caller")

Options = tuple[tuple[str, str | bool], ...]
"""Options are the choices with which a model is loaded, sorted by name."""


class Need(NamedTuple):
    when: Condition = EVERYWHERE
    optional: bool = False
    """The code gets by without an optional kernel, so it may be absent or lack a build."""

    def __or__(self, other: "Need") -> "Need":
        return Need(self.when | other.when, self.optional and other.optional)


class Asker(NamedTuple):
    """An asker needs kernels. It is a declared model or package, or a kernel's `asked-by`."""

    kind: AskerKind
    name: str
    options: Options = ()
    needs: Mapping[Spec, Need] = {}
    configs: tuple[str, ...] = ()
    """These are a model's configurations as JSON, from which `check` finds its kernels offline."""
    estimated: bool = False
    """If this is set, the model could not be built, and `needs` is the most that it could need."""

    @property
    def key(self) -> tuple[int, str, str]:
        """Return the value that tells askers apart, and sorts them."""
        return ASKER_KINDS.index(self.kind), self.name, repr(self.options)


def read_asker(table: Table) -> Asker:
    kind = next((kind for kind in ASKER_KINDS if kind in table.values), ASKER_KINDS[0])
    kernels, options = table.table("kernels"), table.get("options", dict) or {}
    if not all(isinstance(value, str | bool) for value in options.values()):
        table.fail("options", "must hold only strings, `true` and `false`")
    return Asker(
        kind=kind,
        name=table.require(kind, str),
        options=tuple(sorted(options.items())),
        needs={kernels.spec(key, key): read_need(kernels.table(key)) for key in kernels.values},
        configs=table.strings("configs"),
        estimated=bool(table.get("estimated", bool)),
    )


def read_need(table: Table) -> Need:
    """Read the keys `when` and `optional`, of a lock or of a declaration."""
    text, optional = table.get("when", str), bool(table.get("optional", bool))
    try:
        return Need(EVERYWHERE if text is None else Condition.parse(text), optional)
    except KernelLockError as error:
        table.fail("when", f"is wrong: {error.cause}", error.remedy)
