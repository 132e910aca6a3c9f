"""Concurrency that Ctrl-C can always end."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def parallel_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int,
    ahead: int | None = None,
) -> Iterator[Result]:
    """Like `map`, on threads, holding at most `ahead` results that were not yet asked for.

    `ThreadPoolExecutor` joins its threads at exit, so one stalled socket would keep an
    interrupted job alive. These are daemons, and the first failure cancels what is queued.
    """
    todo = list(items)
    if len(todo) <= 1:
        yield from map(function, todo)
        return

    queue: SimpleQueue[tuple[Item, Future[Result]] | None] = SimpleQueue()
    failures: list[BaseException] = []

    def work() -> None:
        while job := queue.get():
            item, future = job
            if future.set_running_or_notify_cancel():
                try:
                    if failures:
                        raise failures[0]
                    future.set_result(function(item))
                except BaseException as error:
                    failures.append(error)
                    future.set_exception(error)
            del job, future  # An idle worker must not keep a result alive.

    def submit(item: Item) -> Future[Result]:
        future: Future[Result] = Future()
        queue.put((item, future))
        return future

    waiting = iter(todo)
    pending = deque(map(submit, islice(waiting, ahead)))
    threads = [threading.Thread(target=work, daemon=True) for _ in todo[:workers]]
    try:
        for thread in threads:
            thread.start()
        while pending:
            result = pending.popleft().result()
            pending.extend(map(submit, islice(waiting, 1)))
            yield result
    finally:
        for future in pending:
            future.cancel()
        for _ in threads:
            queue.put(None)


def once_per_argument(function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    """Like `functools.cache`, but threads that ask at the same time share one call."""
    outcomes: dict[Item, Future[Result]] = {}

    def call(item: Item) -> Result:
        ours: Future[Result] = Future()
        if outcomes.setdefault(item, ours) is ours:
            try:
                ours.set_result(function(item))
            except BaseException as error:
                ours.set_exception(error)
        return outcomes[item].result()

    return call


def parallel_each(action: Callable[[Item], object], items: Iterable[Item], *, workers: int) -> None:
    deque(parallel_map(action, items, workers=workers), maxlen=0)
