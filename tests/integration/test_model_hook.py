"""The hook answers huggingface_hub from the lock. Stock, at the pinned commit, is the reference."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

from dev.localhub import models
from dev.localhub.hub import TOKEN
from tests import environments
from tests.support import JOBS, RELU, publish

NAME, TEMPLATE, EXPORT = "acme/tiny", "chat_template.jinja", "onnx/model.onnx"
READ = "import huggingface_hub as h; print(open(h.hf_hub_download({!r}, {!r}{})).read())"


def reading(name=NAME, path=TEMPLATE, arguments=""):
    return READ.format(name, path, arguments and f", {arguments}")


def tiny(version):
    return {**models.causal_lm(version), "extra/notes.txt": b"the version is %d" % version}


def declare(box, extra="", **options):
    """Lock the model's files, but for its second format, without looking for its kernels."""
    files = sorted(tiny(1).keys() - {EXPORT})
    entry = f'{{ name = "{NAME}", kernels = false, files = {json.dumps(files)} }}'
    box.declare(extra=f"models = [{entry}]\n{extra}")
    box.cli("lock", **options)


@pytest.fixture
def unmoved(box, hub):
    hub.publish(f"{NAME}@main", tiny(1), "model")
    hub.publish(f"{NAME}@dev", tiny(7), "model")
    hub.publish("other/tiny@main", {TEMPLATE: b"7"}, "model")
    declare(box)
    return box


@pytest.fixture
def pinned(unmoved, hub):
    """The model is locked at version 1, `main` has moved to 2, and the cache is empty."""
    hub.publish(f"{NAME}@main", tiny(2), "model")
    hub.take_counts()
    return unmoved


def by_each_route(box, *routes, **variables):
    variables = {"KERNEL_LOCK": box.lock, **variables}
    job = box.start(box.python, JOBS / "read_model.py", *routes, **variables).finish()
    return json.loads(job.out), job.err


def follow_hint(box, said, **variables):
    box.cli(*shlex.split(said.rpartition("`kernel-lock ")[2].partition("`")[0]), **variables)


@pytest.mark.parametrize(
    "release",
    [environments.NEWEST, *(pytest.param(r, marks=pytest.mark.full) for r in ("0.12", "0.16"))],
)
def test_every_route_gives_what_stock_gave_or_is_refused(unmoved, hub, release):
    unmoved.python = environments.with_release(release)
    # huggingface_hub 1.33 takes a CDN that has the Hub's host name for the Hub itself.
    by_name = {"HF_ENDPOINT": hub.url.replace("127.0.0.1", "localhost")}
    stock, _ = by_each_route(unmoved.elsewhere("stock"), KERNEL_LOCK="off", **by_name)
    assert stock["download"] == "1" and stock["unlocked model"] == "7"
    expected = stock | {name: "KernelLockError" for name in stock if name.startswith("unlocked")}
    hub.publish(f"{NAME}@main", tiny(2), "model")
    hub.take_counts()
    cold, said = by_each_route(unmoved)
    assert cold == expected and "api" not in hub.take_counts()
    assert said.count("so an offline run would lack that") == 1 and EXPORT in said
    assert by_each_route(unmoved)[0] == expected and not hub.take_counts()

    node = unmoved.elsewhere("node")
    node.cli("sync")
    hub.stop()
    assert by_each_route(node, HF_HUB_OFFLINE=1)[0] == {
        **expected,
        **{name: "ModelFileError" for name in stock if name.startswith("other")},
        "whole snapshot": [path for path in stock["whole snapshot"] if path != EXPORT],
    }


@pytest.mark.full
def test_a_job_without_the_lock_shares_the_cache_and_neither_notices(pinned):
    stock = f"import huggingface_hub as h; h.snapshot_download({NAME!r}); {reading()}"
    assert pinned.job(stock, KERNEL_LOCK="").out == "2\n"
    resolving = f"import huggingface_hub as h; h.resolve_revision({NAME!r}); {reading()}"
    assert pinned.job(resolving).out == "1\n"
    assert pinned.job(reading(), KERNEL_LOCK="", HF_HUB_OFFLINE=1).out == "2\n"


@pytest.mark.full
def test_the_hints_for_a_file_and_a_model_work_when_followed(pinned):
    for code, offline in ((reading(path=EXPORT), 1), (reading("other/tiny"), 0)):
        said = pinned.job(code, status=1, HF_HUB_OFFLINE=offline).err
        follow_hint(pinned, said, HF_HUB_OFFLINE=offline)
    pinned.cli("sync")
    assert pinned.job(reading(path=EXPORT), HF_HUB_OFFLINE=1).out.endswith("version 1\n")
    assert pinned.job(reading("other/tiny"), HF_HUB_OFFLINE=1).out == "7\n"


@pytest.mark.full
def test_unlocked_models_can_be_allowed(pinned):
    routes = ("unlocked model", "other file", "unlocked revision", "download")
    read, said = by_each_route(pinned, *routes, KERNEL_LOCK_UNLOCKED="allow")
    assert [read[route][-1] for route in routes] == ["7", "1", "7", "1"]
    assert said.count("so it comes from the Hub") == 2

    declare(pinned, 'unlocked-models = ["Other/*"]')
    read, said = by_each_route(pinned, *routes)
    assert read.pop("other file").endswith("version 1")
    assert [*read.values()] == ["7", "KernelLockError", "1"]
    assert "other/tiny" not in said


@pytest.mark.parametrize("allowed_by", ["variable", "setting"])
def test_an_allowed_main_is_the_hub_s_and_not_another_locked_revision(unmoved, allowed_by):
    entry = f'{{ name = "{NAME}@dev", kernels = false, files = true }}'
    setting = 'unlocked-models = ["acme/*"]' * (allowed_by == "setting")
    unmoved.declare(extra=f"models = [{entry}]\n{setting}")
    unmoved.cli("lock")
    variables = {"KERNEL_LOCK_UNLOCKED": "allow"} if allowed_by == "variable" else {}
    as_transformers = reading(arguments=f"revision=h.resolve_revision({NAME!r})")
    assert unmoved.job(as_transformers, **variables).out == "1\n"
    assert unmoved.job(reading(), KERNEL_LOCK="", HF_HUB_OFFLINE=1).out == "1\n"


@pytest.mark.full
def test_a_damaged_file_is_never_handed_out(pinned):
    where = f"import huggingface_hub as h; print(h.hf_hub_download({NAME!r}, {TEMPLATE!r}))"
    file = Path(pinned.job(where).out.strip()).resolve()
    file.chmod(0o644)
    file.write_text("9")
    beside = (
        f"import huggingface_hub as h, pathlib; config = h.hf_hub_download({NAME!r}, 'config.json')"
        f"\nprint(pathlib.Path(config).with_name({TEMPLATE!r}).read_text())"
    )
    for code in (reading(), beside):
        assert TEMPLATE in pinned.job(code, status=1, HF_HUB_OFFLINE=1).err
    assert pinned.job(beside).out == "1\n"


def test_a_stale_copy_in_local_dir_is_replaced_and_stock_replaces_ours(pinned):
    code = reading(arguments="local_dir='copy'")
    outputs = [pinned.job(code, KERNEL_LOCK=lock).out for lock in ("", pinned.lock, "")]
    assert outputs == ["2\n", "1\n", "2\n"]


@pytest.mark.full
def test_an_update_reaches_local_dir_though_sizes_and_times_are_alike(pinned, hub):
    def load():
        pinned.cli("sync")
        for path in pinned.cache.rglob("*"):  # As in a reproducible image.
            os.utime(path, (0, 0))
        download = f"import huggingface_hub as h; h.snapshot_download({NAME!r}, local_dir='w')"
        return pinned.job(f"{download}; print(open('w/{TEMPLATE}').read())")

    assert load().out == "1\n"
    pinned.cli("update")
    assert load().out == "2\n"

    hub.publish(f"{NAME}@main", models.causal_lm(3, shards=2), "model")
    pinned.declare(extra=f'models = [{{ name = "{NAME}", kernels = false, files = true }}]')
    pinned.cli("update")
    assert load().out == "3\n" and not (pinned.project / "w" / "model.safetensors").exists()


def test_a_gated_model_needs_its_token_only_to_fetch(pinned, hub):
    hub.repo(NAME, "model").gated = True
    assert "the repository is gated" in pinned.job(reading(), status=1).err
    assert pinned.job(reading(arguments=f"token={TOKEN!r}")).out == "1\n"
    assert pinned.job(reading()).out == "1\n"


def test_activate_reaches_functions_that_were_imported_before_it(pinned):
    job = pinned.job(
        f"""
        from huggingface_hub import hf_hub_download, model_info, snapshot_download
        before = model_info({NAME!r}).sha
        import kernel_lock
        kernel_lock.activate()
        print(open(hf_hub_download({NAME!r}, {TEMPLATE!r})).read())
        print(model_info({NAME!r}).sha != before)
        """,
        KERNEL_LOCK="",
    )
    assert job.out == "1\nTrue\n"


def test_a_lock_without_models_leaves_huggingface_hub_alone(box, hub):
    hub.publish(f"{NAME}@main", tiny(2), "model")
    publish(hub)
    box.cli("add", RELU)
    job = box.job(f"{reading()}; import sys; print(*sys.modules)", KERNEL_LOCK=box.lock)
    assert job.out.startswith("2\n") and "kernel_lock.hook.answers" not in job.out


def test_a_warm_read_imports_nothing_that_fetches(pinned):
    pinned.cli("sync")
    job = pinned.job(f"{reading()}; import sys; print(*sys.modules)", KERNEL_LOCK=pinned.lock)
    folders = {name.split(".")[1] for name in job.out.split() if name.startswith("kernel_lock.")}
    assert "store" in folders and not folders & {"remote", "resolve", "commands"}


@pytest.mark.parametrize("change", ["update", "no models", "gone"])
def test_a_lock_that_changes_under_a_job_unlocks_no_model(pinned, change):
    newer = pinned.elsewhere("newer")
    if change == "no models":
        newer.declare()
    newer.cli("update")
    step = "os.remove(lock)" if change == "gone" else f"shutil.copy({str(newer.lock)!r}, lock)"
    job = pinned.job(
        f"""
        import os, shutil, subprocess, sys
        lock = {str(pinned.lock)!r}
        {step}
        sys.exit(subprocess.run([sys.executable, "-c", {reading()!r}]).returncode)
        """,
        status=1,
    )
    assert ("there is no lock" if change == "gone" else "the lock changed after") in job.err


def test_the_report_has_each_model_once_and_each_refusal(pinned):
    by_each_route(pinned, "download", "card", "unlocked model", KERNEL_LOCK_REPORT="report")
    events = [json.loads(line) for line in (pinned.project / "report").read_text().splitlines()]
    assert [(each["event"], each["spec"]) for each in events] == [
        ("model", f"{NAME}@main"),
        ("refusal", "other/tiny@main"),
    ]
    assert events[0]["commit"] in pinned.lock.read_text()


def test_data_sets_are_left_alone(pinned, hub):
    job = pinned.job(reading(arguments="repo_type='dataset'"), status=1)
    assert "kernel-lock:" not in job.err and hub.requests[-1].path.startswith("/datasets/")


def test_an_upload_sees_the_repository_as_it_is_today(pinned, hub):
    card = b"---\nlicense: mit\n---\n"
    for name in (NAME, "other/tiny"):
        hub.publish(f"{name}@main", {**tiny(3), "README.md": card}, "model")
    job = pinned.job(
        f"""
        import huggingface_hub as h
        h.ModelCard.push_to_hub = lambda card, *_, **__: print(card.data.license)
        for name in ({NAME!r}, "other/tiny"):
            h.metadata_update(name, {{"language": "en"}})
        """
    )
    assert job.out == "mit\nmit\n" and "kernel-lock" not in job.err


@pytest.mark.full
def test_a_recording_declares_the_files_that_were_read(box, hub):
    for name in (NAME, "other/tiny"):
        hub.publish(f"{name}@main", tiny(1), "model")
    assert "--files goes with --record" in box.cli("run", "--files", "true", status=2).err
    job = [box.python, JOBS / "read_model.py", "absent", "download", "subfolder"]
    recording = box.cli("run", "--record", "--files", *job)
    recorded, (summary,) = recording.out, re.findall(r"(?:Added|Updated) model .*", recording.err)
    assert NAME in summary and "(7 files" in summary
    assert "files = true, weights = false, kernels = false }" in box.pyproject.read_text()
    box.cli("run", "--record", box.python, "-c", reading("other/tiny"))
    assert "other/tiny" in box.pyproject.read_text()

    node = box.elsewhere("node")
    node.cli("sync")
    hub.stop()
    assert node.cli("run", *job, HF_HUB_OFFLINE=1).out == recorded


@pytest.mark.full
def test_a_python_without_kernel_lock_below_run_reads_no_model(pinned, tmp_path):
    ours = ("kernel_lock", "kernel_lock.pth", "_editable_impl_kernel_lock.pth")
    command = ["run", "sh", "-c", '"$0" "$@"', environments.without(tmp_path / "env", *ours), "-c"]
    job = pinned.spawn(*command, reading()).finish(1)
    assert f"lacks kernel-lock, so {NAME} would load unlocked" in job.err
    assert pinned.cli(*command, reading(), KERNEL_LOCK_UNLOCKED="allow").out == "2\n"
