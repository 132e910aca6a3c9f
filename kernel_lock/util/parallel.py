"""Running work on threads, in a way that Ctrl-C can always end."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, count, islice, takewhile
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCH_BYTES = 4 << 20


def parallel_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int,
    ahead: int | None = None,
) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, computed on up to `workers` threads.

    At most `ahead` results are computed before they are asked for, and the first failure cancels
    what is queued. The threads are daemons: `ThreadPoolExecutor` joins its threads at exit, so one
    stalled socket would keep an interrupted job alive. Where the system grants fewer threads, or
    none, the work is only slower.
    """
    rest = iter(items)
    first = list(islice(rest, max(workers, 2)))
    if len(first) <= 1:
        yield from map(function, first)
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

    waiting = chain(first, rest)
    threads = list(takewhile(bool, (start_thread(work) for _ in first[:workers])))
    if not threads:
        yield from map(function, waiting)
        return
    pending: deque[Future[Result]] = deque()
    try:
        pending.extend(map(submit, islice(waiting, ahead)))
        while pending:
            result = pending.popleft().result()
            pending.extend(map(submit, islice(waiting, 1)))
            yield result
    finally:
        for future in pending:
            future.cancel()
        for _ in threads:
            queue.put(None)


def start_thread(work: Callable[[], None]) -> bool:
    """Run `work` on a daemon thread. Return false if a limit such as `ulimit -u` forbids it."""
    try:
        threading.Thread(target=work, daemon=True).start()
    except RuntimeError:
        return False
    return True


def in_background(function: Callable[[], Result]) -> Future[Result]:
    """Call `function` on a daemon thread, or on this one if the system grants no other."""
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    if not start_thread(work):
        work()
    return future


def in_batches(chunks: Iterable[bytes], batch_bytes: int = _BATCH_BYTES) -> Iterator[list[bytes]]:
    """Group chunks into lists of about `batch_bytes`, to save writes and thread switches."""
    batch, size = [], 0
    try:
        for chunk in chunks:
            batch.append(chunk)
            if (size := size + len(chunk)) >= batch_bytes:
                yield batch
                batch, size = [], 0
    except Exception:
        if batch:
            yield batch  # What came before a failure need not come again.
        raise
    if batch:
        yield batch


def read_ahead(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Return the same chunks, read on a thread while the caller works on earlier ones."""
    return chain_ahead(in_batches(chunks), ahead=2)


def chain_ahead(batches: Iterator[list[Item]], *, ahead: int) -> Iterator[Item]:
    """Return the items of these non-empty lists, of which a thread computes `ahead` in advance."""
    read = parallel_map(lambda _: next(batches, []), count(), workers=1, ahead=ahead)
    return chain.from_iterable(takewhile(bool, read))


def once_per_argument(function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    """Cache a function's results, so that even threads that ask at once share one call."""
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
