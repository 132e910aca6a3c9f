from dataclasses import replace

from kernel_lock.commands.bisect_trials import LockPair
from tests.unit.make import B, lock
from tests.unit.make_data import corpus, notes


def test_an_old_commit_streams_what_the_job_streams_today():
    good, bad = replace(notes(), streamed=()), notes(commit=B)
    trial = LockPair(lock(good), lock(bad)).with_good_paths(good.spec, ()).with_only([])
    assert trial.pins == {good.spec: notes()}


def test_a_good_lock_that_lists_less_of_a_huge_repository_is_noticed():
    bad = corpus("en fr", commit=B)
    assert LockPair(lock(corpus("en")), lock(bad)).short_of_listing() == [bad.spec]
    assert LockPair(lock(corpus("en fr")), lock(bad)).short_of_listing() == []
