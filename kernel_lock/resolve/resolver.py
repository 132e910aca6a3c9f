"""Pinning specs, and all that they depend on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

from kernel_lock import limits
from kernel_lock.errors import ForbiddenError
from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.project.staleness import Choices, Roots, WantedPin, wanted_pins
from kernel_lock.remote.errors import NotFoundError
from kernel_lock.resolve.catalog import Catalog, PinT
from kernel_lock.resolve.datasets import DatasetCatalog
from kernel_lock.resolve.kernels import KernelCatalog
from kernel_lock.resolve.metrics import MetricCatalog
from kernel_lock.resolve.models import ModelCatalog
from kernel_lock.resolve.pinner import Pinner
from kernel_lock.text import short_list
from kernel_lock.util.parallel import parallel_map

CATALOGS: Mapping[Kind, type[Catalog[Any]]] = {
    Kind.KERNEL: KernelCatalog,
    Kind.MODEL: ModelCatalog,
    Kind.DATASET: DatasetCatalog,
    Kind.METRIC: MetricCatalog,
}

_Wanted = Mapping[Spec, WantedPin]


@dataclass(frozen=True)
class Resolution(Generic[PinT]):
    pins: Mapping[Spec, PinT]
    kept: Mapping[Spec, str]
    """The reason for each pin that was kept from moving."""
    warnings: list[str]


class Resolver(Generic[PinT]):
    """The search through dependencies, for the specs of one kind. Calls share their answers."""

    def __init__(self, catalog: Catalog[PinT]) -> None:
        self._catalog = catalog
        self._pinner = Pinner(catalog)
        self._declined = catalog.request.declarations.declined

    def resolve(self, roots: Roots) -> Resolution[PinT]:
        """Pin the roots and their dependencies, and gather what the user should be told."""
        pins = self.pins(roots)
        wanted = self._wanted(roots, pins)
        kept = {spec: why for spec, why in self._pinner.kept.items() if spec in pins}
        warnings = (self._pinner.warnings(pin, wanted[spec].choices) for spec, pin in pins.items())
        return Resolution(pins, kept, [text for each in warnings for text in each])

    def pins(self, roots: Roots) -> dict[Spec, PinT]:
        """Pin the roots, then their dependencies, in rounds until nothing more is wanted.

        Each round covers every spec, as a later pin can ask for more files of an earlier one.
        """
        pins: dict[Spec, PinT] = {}
        settled: dict[Spec, Choices] = {}
        depth = 0
        while _choices(wanted := self._wanted(roots, pins)) != settled:
            self._catalog.check_limits(len(wanted), sorted(wanted.keys() - pins.keys()), depth)
            found = parallel_map(partial(self._pin, wanted), wanted, workers=limits.SPECS_AT_ONCE)
            new_pins = {}
            for spec, pin in list(zip(wanted, found, strict=True)):
                if isinstance(pin, ForbiddenError):
                    self._keep_dependents(spec, pin, wanted, pins)
                    return self.pins(roots)
                new_pins[pin.spec] = pin
            pins, settled, depth = new_pins, _choices(wanted), depth + 1
        self._catalog.check_dependencies(wanted)
        return {s: replace(pin, required_by=wanted[s].required_by) for s, pin in pins.items()}

    def _wanted(self, roots: Roots, pins: Mapping[Spec, PinT]) -> _Wanted:
        roots = {spec: choices for spec, choices in roots.items() if spec not in self._declined}
        return dict(sorted(wanted_pins(roots, pins, self._declined).items()))

    def _pin(self, wanted: _Wanted, spec: Spec) -> PinT | ForbiddenError:
        try:
            return self._pinner.pin(spec, wanted[spec].choices)
        except ForbiddenError as error:
            return error
        except NotFoundError as error:
            if wanted[spec].is_root or self._catalog.previous(spec):
                raise
            cause = f"{short_list(wanted[spec].required_by)} needs {spec}: {error.cause}"
            raise type(error)(cause, error.remedy) from None

    def _keep_dependents(
        self, spec: Spec, error: ForbiddenError, wanted: _Wanted, pins: Mapping[Spec, PinT]
    ) -> None:
        """Keep the previous pins of those whose update brought a forbidden dependency, or raise."""
        if wanted[spec].is_root:
            raise error
        users = list(wanted[spec].required_by)
        cause, is_any_kept = f"{short_list(users)} needs {spec}, and {error.cause}", False
        for user in users:  # The list grows by the users of each pin that can't stay.
            if self._pinner.try_keep_previous(pins[user], cause):
                is_any_kept = True
            else:
                users += sorted(set(wanted[user].users).difference(users))
        if not is_any_kept:
            raise ForbiddenError(cause, error.remedy)


def _choices(wanted: _Wanted) -> dict[Spec, Choices]:
    return {spec: each.choices for spec, each in wanted.items()}
