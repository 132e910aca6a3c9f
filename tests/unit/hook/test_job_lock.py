from kernel_lock.hook import started_with
from kernel_lock.hook.job_lock import JobLock
from kernel_lock.lock.spec import Spec
from tests.unit.make import A, B, lock, model, pin, refusal, spec

MODEL = Spec.of_model("org/model")


def test_a_reread_gains_specs_and_files_and_moves_no_pin(write):
    job = JobLock(write(lock(pin("x"), pin("dropped"), model(), model("org/moved"))))
    assert job.pin_for(spec("new")) is None
    more = model(files="config.json more"), model("org/moved", commit=B)
    write(lock(pin("x", commit=B), pin("new", commit=B), *more))
    job.reread()
    assert [job.pin_for(spec(name)).commit for name in ("x", "dropped", "new")] == [A, A, B]
    assert "more" in job.files_for(MODEL).files
    assert job.files_for(Spec.of_model("org/moved")).commit == A


def test_a_model_that_is_now_held_at_another_commit_is_refused(write):
    started_with.start_job(write(lock(model())))
    job = JobLock(write(lock(model(f"org/model@{B}", commit=B))))
    cause, _ = refusal(job.files_for, MODEL)
    assert cause.endswith("org/model@main was at aaaaaaa, and is now at bbbbbbb")


def test_the_hint_names_the_lock_unless_a_command_here_would_find_it(write, monkeypatch):
    job = JobLock(path := write(lock()))
    assert job.how_to_add("org/x@v1") == "run `kernel-lock add org/x@v1`"
    monkeypatch.chdir("/")
    assert job.how_to_add("org/x@v1") == f"run `kernel-lock add org/x@v1 --lock {path}`"
