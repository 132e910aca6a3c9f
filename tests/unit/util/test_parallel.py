import threading
from itertools import count

import pytest

from kernel_lock.util.parallel import in_background, once_per_argument, parallel_map, read_ahead


def test_calls_run_together_and_results_keep_their_order():
    second_is_done = threading.Event()

    def call(name):
        if name == "first":
            assert second_is_done.wait(10)
        second_is_done.set()
        return name

    assert list(parallel_map(call, ["first", "second"], workers=2)) == ["first", "second"]


def test_a_failure_is_raised_and_stops_what_is_queued():
    called = []

    def call(number):
        called.append(number)
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        list(parallel_map(call, [1, 0, 2, 3], workers=1))
    assert called == [1, 0]


def test_work_stays_only_so_far_ahead_of_its_reader():
    numbers = count()
    assert next(parallel_map(str, numbers, workers=2, ahead=3)) == "0"
    assert next(numbers) == 4


def test_threads_share_one_call_for_each_argument():
    called = []
    upper = once_per_argument(lambda word: called.append(word) or word.upper())
    assert "".join(parallel_map(upper, "abab" * 10, workers=8)) == "ABAB" * 10
    assert sorted(called) == ["a", "b"]


@pytest.mark.parametrize("granted", [0, 1])
def test_threads_that_are_refused_change_no_result(monkeypatch, granted):
    left, start = iter(range(granted)), threading.Thread.start

    def limited(thread):
        if next(left, None) is None:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", limited)
    assert list(parallel_map(str, range(9), workers=4, ahead=2)) == list("012345678")
    assert in_background(lambda: "done").result() == "done"


def test_reading_ahead_loses_nothing_that_came_before_a_failure():
    def chunks():
        yield b"first"
        raise ConnectionError

    read = read_ahead(chunks())
    assert next(read) == b"first"
    with pytest.raises(ConnectionError):
        next(read)
