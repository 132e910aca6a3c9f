"""How work tells that it is moving: to the user, and to the processes that wait for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """One for a command, shared by all that work for it. It may be called from any thread.

    A subclass that shows a bar overrides `expect` and `advance`.
    """

    def __init__(self) -> None:
        self._listeners: list[Callable[[], None]] = []

    def expect(self, files: int, size: int) -> None:
        """These files are about to be fetched."""

    def advance(self, size: int) -> None:
        """This many more bytes have arrived. A negative size takes back those that were wrong."""

    def heartbeat(self) -> None:
        """The work is moving, or is in a wait that was announced and will end."""
        for listener in self._listeners.copy():
            listener()

    @contextmanager
    def heard_by(self, listener: Callable[[], None]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)
