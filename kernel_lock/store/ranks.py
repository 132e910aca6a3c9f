"""The ranks of a `torch.distributed` job, taking steps together so that none is left waiting."""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

from kernel_lock import limits
from kernel_lock.errors import KernelLockError
from kernel_lock.text import some

Result = TypeVar("Result")

_ROLL_CALL_SECONDS = 0.5


class Ranks:
    def __init__(self, distributed: Any, group: Any) -> None:
        self._distributed = distributed
        self._group = group
        self.rank: int = distributed.get_rank()
        self.size: int = distributed.get_world_size()

    def step(self, work: Callable[[], Result]) -> list[Result]:
        """Run `work` on every rank and return all results, or raise the first failure on all.

        The work runs on a thread while this one answers a roll call. So a long fetch
        never looks like a dead rank, and a dead rank is noticed during a long fetch.
        """
        outcome: Future[tuple[KernelLockError | None, Result | None]] = Future()

        def run() -> None:
            try:
                outcome.set_result((None, work()))
            except KernelLockError as error:
                outcome.set_result((KernelLockError(error.cause, error.remedy), None))
            except Exception as error:
                outcome.set_result((KernelLockError(repr(error), "see that rank's output"), None))

        threading.Thread(target=run, daemon=True).start()
        while True:
            wait([outcome], timeout=_ROLL_CALL_SECONDS)
            done = outcome.done()
            calls = self._gather(
                (done, outcome.result()[0] if done else None, socket.gethostname())
            )
            if failed := [rank for rank, (_, error, _) in enumerate(calls) if error]:
                _, error, host = calls[failed[0]]
                others = f"; also on rank {some(failed[1:])}" if failed[1:] else ""
                raise KernelLockError(
                    f"rank {failed[0]} on {host}: {error.cause}{others}", error.remedy
                )
            if all(done for done, _, _ in calls):
                return self._gather(outcome.result()[1])

    def _gather(self, value: object) -> list[Any]:
        values: list[Any] = [None] * self.size
        self._distributed.all_gather_object(values, value, group=self._group)
        return values

    @contextmanager
    def channel(self, members: list[int]) -> Iterator[Callable[[bytearray, int], None]]:
        """A way for some ranks to broadcast a buffer from one of them. All ranks must enter."""
        import torch

        group = _gloo_group(self._distributed, members)

        def broadcast(buffer: bytearray, sender: int) -> None:
            tensor = torch.frombuffer(buffer, dtype=torch.uint8)
            self._distributed.broadcast(tensor, src=sender, group=group)

        yield broadcast
        if self.rank in members:
            self._distributed.destroy_process_group(group)


@contextmanager
def joined() -> Iterator[Ranks]:
    """Join the job's ranks over gloo, beside whatever process group the job already has."""
    try:
        import torch.distributed as distributed
    except ImportError:
        raise KernelLockError("a distributed sync needs torch", "install torch") from None
    owns_default_group = not distributed.is_initialized()
    if owns_default_group and not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        raise KernelLockError(
            "a distributed sync must run on every node of a job, and this is not one",
            "start it with `torchrun --nnodes N ... -m kernel_lock sync --distributed`",
        )
    try:
        if owns_default_group:
            distributed.init_process_group("gloo", timeout=_timeout())
        group = _gloo_group(distributed, None)
        try:
            yield Ranks(distributed, group)
        finally:
            distributed.destroy_process_group(None if owns_default_group else group)
    except (RuntimeError, ValueError) as error:
        raise KernelLockError(
            f"lost touch with the other ranks: {str(error).strip().splitlines()[0][:300]}",
            "see the output of the rank that stopped; check GLOO_SOCKET_IFNAME if none did",
        ) from error


def _gloo_group(distributed: Any, members: list[int] | None) -> Any:
    return distributed.new_group(members, timeout=_timeout(), backend="gloo")


def _timeout() -> timedelta:
    return timedelta(seconds=limits.PEER_SECONDS)
