"""What the resolver needs of a kind of repository."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from kernel_lock.lock.pins import Pin
from kernel_lock.lock.spec import Spec, is_commit
from kernel_lock.project.policy import Policy
from kernel_lock.project.rules import Files
from kernel_lock.project.staleness import Choices, WantedPin
from kernel_lock.remote.hub_api import Api, Commit
from kernel_lock.resolve.locate import Locator
from kernel_lock.resolve.request import Request

PinT = TypeVar("PinT", bound=Pin)


class Catalog(ABC, Generic[PinT]):
    """The Hub's repositories of one kind, as commits and as pins.

    A catalog never decides whether a pin moves. It is called from several threads, and lives for
    one request. `wanted` is a spec's override if it has one, else the spec itself.
    """

    def __init__(self, api: Api, locator: Locator, request: Request) -> None:
        self.api = api
        self.locator = locator
        self.request = request

    @property
    def policy(self) -> Policy:
        return self.request.denials.policy

    # Commits

    @abstractmethod
    def head(self, wanted: Spec) -> Commit:
        """Return the commit that the ref is at today, or raise `NotFoundError`."""

    @abstractmethod
    def commit(self, wanted: Spec, revision: str) -> Commit:
        """Return the commit with this id, whole or abbreviated, or raise `NotFoundError`."""

    @abstractmethod
    def is_complete(self, wanted: Spec, head: Commit, commit: Commit) -> bool:
        """Tell whether a commit in the history of `head` holds a finished upload."""

    @abstractmethod
    def files(self, spec: Spec, old: PinT | None, commit: Commit) -> Files:
        """Return the files that would be locked at a commit, to compare them with a denied one."""

    def redirect(self, commit: Commit) -> Commit | None:
        """Return the commit that this one tells its users to take instead, if any."""
        return None

    def names_commit(self, wanted: Spec) -> bool:
        """Tell whether the ref is a commit, and not a branch or tag with a name like `20261229`."""
        if is_commit(wanted.ref) or not wanted.looks_like_commit:
            return is_commit(wanted.ref)
        return wanted.names(self.head(wanted).id)

    # Pins

    @abstractmethod
    def previous(self, spec: Spec) -> PinT | None:
        """Return the pin of the previous lock that can still answer the spec."""

    @abstractmethod
    def pin_at(self, spec: Spec, commit: Commit) -> PinT:
        """Return a new pin without downloading a file, so that the policy can refuse it first."""

    @abstractmethod
    def with_contents(self, pin: PinT, choices: Choices, instead_of: PinT | None = None) -> PinT:
        """Return a new or previous pin with the contents that today's declarations ask for.

        Raise `ForbiddenError` if it would lose something of `instead_of`, a pin that could stay.
        """

    @abstractmethod
    def refreshed(self, pin: PinT) -> PinT:
        """Update the facts that can change without a commit, such as who may read the files."""

    # Messages and limits

    def warnings(self, pin: PinT, choices: Choices) -> Iterable[str]:
        """Return the warnings about a pin that goes into the new lock."""
        return ()

    @abstractmethod
    def how_to_keep(self, old: PinT) -> str:
        """Return the remedy for a pin whose ref is gone."""

    def check_limits(self, total: int, unpinned: Sequence[Spec], depth: int) -> None:
        """Raise if there are too many specs, or if dependencies go on for too many levels."""
        return

    def check_dependencies(self, wanted: Mapping[Spec, WantedPin]) -> None:
        """Raise if a job could not load pins that depend on each other in this way."""
        return
