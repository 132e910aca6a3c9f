"""A job gets its pinned commit however it reads the cache, and whatever starts it."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from dev.localhub.hub import TOKEN, LocalHub
from tests import environments
from tests.support import RELU, publish

NAME, REPO = "acme/tiny", "models--acme--tiny"
READ = (
    f"import huggingface_hub as h; print(open(h.hf_hub_download({NAME!r}, 'config.json')).read())"
)
# As SGLang, llama.cpp and others do it: no function of the library is called.
BY_REF = f"""
from pathlib import Path
from huggingface_hub import constants
repo = Path(constants.HF_HUB_CACHE, {REPO!r})
ref = repo / "refs" / "main"
print(ref.exists() and (repo / "snapshots" / ref.read_text() / "model.safetensors").read_text())
"""
IN_SHELL = f'cd "$HF_HUB_CACHE/{REPO}" && cat "snapshots/$(cat refs/main)/model.safetensors"'
QUIET = {"HF_HUB_DISABLE_UPDATE_CHECK": 1, "HF_HUB_DISABLE_TELEMETRY": 1}


def files(mark):
    weights = {"model.safetensors": mark, "pytorch_model.bin": f"{mark} as a pickle"}
    return {path: text.encode() for path, text in {"config.json": mark, **weights}.items()}


def declare(box, extra=""):
    box.declare(extra=f'models = [{{ name = "{NAME}", files = true, kernels = false }}]\n{extra}')
    box.cli("lock")


def stock_download(box, name=NAME):
    box.job(f"import huggingface_hub as h; h.snapshot_download({name!r})", KERNEL_LOCK="off")


@pytest.fixture
def box(box, hub, python_without_torch):
    """The model is locked at `old`, `main` has moved to `new`, and the cache is empty."""
    box.python = python_without_torch
    hub.publish(f"{NAME}@main", files("old"), "model")
    hub.publish("other/tiny@main", files("other"), "model")
    declare(box)
    hub.publish(f"{NAME}@main", files("new"), "model")
    return box


def test_a_reader_of_the_folders_finds_the_pin_or_nothing(box):
    stock_download(box)
    assert box.job(BY_REF).out == "False\n"
    assert box.job(f"{READ}\n{BY_REF}").out == "old\nold\n"
    assert box.job(BY_REF, HF_HUB_OFFLINE=1).out == "old\n"
    assert box.cli("run", "sh", "-c", IN_SHELL).out == "old"
    assert box.job(BY_REF, KERNEL_LOCK="off").out == "new\n"


def test_the_python_api_can_be_imported_first_in_a_job(box):
    code = f"from kernel_lock import sync; sync()\n{BY_REF}"
    assert box.job(code, fresh=True).out == "old\n"


@pytest.mark.full
def test_jobs_with_other_locks_share_the_cache(box):
    box.cli("sync")
    newer = box.elsewhere("newer")
    newer.variables = box.variables
    newer.cli("update")
    newer.cli("sync")
    jobs = [each.start_job(BY_REF) for each in (box, newer) * 3]
    assert [job.finish().out for job in jobs] == ["old\n", "new\n"] * 3


def test_an_edited_file_is_withheld_until_it_is_repaired(box):
    box.cli("sync")
    assert box.job(BY_REF).out == "old\n"
    next(box.cache.glob(f"{REPO}/snapshots/*/model.safetensors")).write_text("odd")
    assert box.job(BY_REF).out == "False\n"
    assert box.job(f"{READ}\n{BY_REF}").out == "old\nold\n"


@pytest.mark.full
def test_what_another_program_changed_in_the_job_s_cache_is_put_right(box):
    box.cli("sync")
    download = f'rm ../.locks/{REPO} && KERNEL_LOCK= PYTHONPATH= {box.python} -c "{READ}"'
    meddle = f'cd "$HF_HUB_CACHE/{REPO}" && {download} && ls snapshots'
    assert len(box.cli("run", "sh", "-c", meddle).out.split()) == 3  # `new`, and both commits.
    scan = """
import huggingface_hub
cache = huggingface_hub.scan_cache_dir()
print(cache.warnings, [(r.repo_id, [*r.refs], len(r.revisions)) for r in cache.repos])
"""
    assert box.job(BY_REF + scan).out == f"old\n[] [('{NAME}', ['main'], 1)]\n"


def test_what_the_lock_does_not_cover_goes_to_the_shared_cache(box):
    declare(box, 'unlocked-models = ["other/*"]')
    fetch = "import huggingface_hub as h; print(h.snapshot_download('other/tiny'))"
    assert Path(box.job(fetch).out).is_relative_to(box.cache)
    assert box.cli("run", "sh", "-c", IN_SHELL.replace("acme", "other")).out == "other"


@pytest.mark.full
def test_commands_below_a_job_find_the_shared_cache(box):
    below = ["run", box.python, "-m", "kernel_lock"]
    assert box.cli(*below, "sync").err.endswith(f" in {box.cache}\n")
    (row,) = json.loads(box.cli(*below, "list", "--json").out)["models"]
    assert row["cached"] == "yes" and Path(row["folder"]).is_relative_to(box.cache)
    unlocked = ["run", "env", "KERNEL_LOCK=off", box.python, "-c"]
    assert (
        box.cli(*unlocked, "import os; print(os.environ['HF_HUB_CACHE'])").out == f"{box.cache}\n"
    )


def test_a_script_that_sets_hf_home_gets_its_cache_there(box):
    del box.variables["HF_HUB_CACHE"]
    script = f"import os; os.environ['HF_HOME'] = {str(box.folder / 'home')!r}; {READ}\n{BY_REF}"
    assert box.cli("run", box.python, "-c", script).out == "old\nold\n"
    assert (box.folder / "home" / "hub" / REPO).is_dir() and not (box.folder / ".cache").exists()


def test_asking_where_the_model_is_fills_its_folder_from_a_bundle(box):
    where = f"""
        import os, huggingface_hub as h
        print(*sorted(os.listdir(h.snapshot_download({NAME!r}, ignore_patterns="*", local_files_only=True))))
    """  # noqa: E501
    box.cli("bundle", "job.tar", HF_HUB_CACHE=box.folder / "elsewhere")
    assert "kernel-lock sync" in box.job(where, status=1, HF_HUB_OFFLINE=1).err
    job = box.job(where, HF_HUB_OFFLINE=1, KERNEL_LOCK_FROM="job.tar")
    assert job.out == "config.json model.safetensors\n"


@pytest.mark.full
def test_a_wildcard_does_without_a_copy_but_not_without_its_only_weights(box):
    box.cli("sync")
    code = (
        f"import os, huggingface_hub as h; print(*sorted(os.listdir(h.snapshot_download({NAME!r}, "
    )
    both = box.job(f"{code}allow_patterns=['*.safetensors', '*.bin']))))", HF_HUB_OFFLINE=1)
    assert (both.out, both.err) == ("config.json model.safetensors\n", "")
    pickles = f"{code}allow_patterns=['*.json', '*.bin']))))"
    assert "--include pytorch_model.bin" in box.job(pickles, status=1, HF_HUB_OFFLINE=1).err
    assert "pytorch_model.bin" in box.job(pickles).out


@pytest.mark.parametrize("where", ["main process", "pool"])
def test_no_handler_swallows_the_lack_of_a_file_but_a_server_survives_another_model(box, where):
    call = "multiprocessing.get_context('fork').Pool(1).apply(load, [name])"
    code = f"""
        import multiprocessing, huggingface_hub
        def load(name):
            try:
                return huggingface_hub.hf_hub_download(name, "pytorch_model.bin")
            except Exception:
                return "random weights"
        for name in ("other/tiny", {NAME!r}):
            print({call if where == "pool" else "load(name)"}, flush=True)
    """
    job = box.job(code, status=1, HF_HUB_OFFLINE=1)
    assert job.out == "random weights\n" and "ModelFileError" in job.err


def test_a_process_that_started_before_the_first_model_was_locked_gets_its_pin(box, hub):
    with_model = shutil.copy(box.lock, box.folder / "with-model.lock")
    publish(hub)
    box.declare(RELU)
    box.cli("lock")
    add = f"import shutil; shutil.copy({str(with_model)!r}, {str(box.lock)!r})"
    assert box.job(f"{READ}; {add}; {READ}\n{BY_REF}").out == "new\nold\nold\n"


@pytest.mark.full
def test_a_token_goes_to_the_endpoint_that_its_caller_named(box, hub, tmp_path):
    def logins(server):
        return {each.headers.get("authorization") for each in server.requests if each.kind != "cdn"}

    with LocalHub(tmp_path / "second") as second:
        second.publish(f"{NAME}@main", files("old"), "model")
        for number, (arguments, sent) in enumerate(
            [
                (f"token={TOKEN!r}", f"Bearer {TOKEN}"),
                (f"headers={{'authorization': 'Bearer {TOKEN}'}}, token=False", f"Bearer {TOKEN}"),
                ("token=False", None),
            ]
        ):
            hub.requests.clear()
            second.requests.clear()
            code = READ.replace(
                "'config.json'", f"'config.json', endpoint={second.url!r}, {arguments}"
            )
            job = box.job(code, HF_TOKEN="hf_stored", HF_HUB_CACHE=tmp_path / f"cache{number}")
            assert job.out == "old\n" and not hub.requests and logins(second) == {sent}
        system = f"h.HfFileSystem(endpoint={second.url!r}).read_text('{NAME}/config.json')"
        assert box.job(f"import huggingface_hub as h; print({system})").out == "old\n"


@pytest.mark.full
@pytest.mark.parametrize("launch", ["run", "variable"])
def test_pytest_gets_the_pin(box, launch):
    (box.project / "test_model.py").write_text(f"def test_it():\n    {READ}\n{BY_REF}")
    box.cli("sync")
    command = ["-m", "pytest", "-s", "-p", "no:cacheprovider"]
    if launch == "run":
        job = box.cli("run", box.python, *command)
    else:
        job = box.start(box.python, *command, KERNEL_LOCK=box.lock).finish()
    assert "huggingface_hub" in job.out and job.out.count("old\n") == 2 and "new" not in job.out


@pytest.mark.full
def test_hf_download_gets_the_pin_and_the_rest_of_hf_is_left_alone(box):
    hf = Path(sys.executable).with_name("hf")
    script = f"{hf} download {NAME} >&2 && {hf} download other/tiny >&2 && ({IN_SHELL})"
    job = box.cli("run", "sh", "-c", f"{script} && echo && {hf} cache ls --quiet", **QUIET)
    assert job.out.split() == ["old", f"model/{NAME}", "model/other/tiny"]


@pytest.mark.full
def test_a_program_is_not_left_alone_for_its_name(box):
    (box.project / "kernels").mkdir()
    (box.project / "kernels" / "__init__.py").touch()
    for path in ("kernels/client.py", "kernels/cli.py", "hf"):
        (box.project / path).write_text(READ)
    for arguments in (["-m", "kernels.client"], ["-m", "kernels.cli"], ["hf"]):
        assert box.cli("run", box.python, *arguments).out == "old\n"


@pytest.mark.full
def test_a_huggingface_hub_whose_modules_have_moved_is_refused(box, tmp_path):
    box.python = environments.without(tmp_path / "env", "huggingface_hub", "torch")
    site = environments.site_packages(box.python)
    for entry in environments.site_packages(sys.executable).glob("huggingface_hub*"):
        shutil.copytree(entry, site / entry.name, ignore=shutil.ignore_patterns("__pycache__"))
    package = site / "huggingface_hub"
    (package / "file_download.py").rename(package / "file_fetch.py")
    for path in package.rglob("*.py"):
        text = path.read_text().replace(".file_download", ".file_fetch")
        path.write_text(text.replace('"file_download"', '"file_fetch"'))
    assert box.job(READ, KERNEL_LOCK="off").out == "new\n"
    assert "doesn't recognise" in box.job(READ, status=1).err


def test_a_copied_cache_keeps_its_intact_file_over_a_link_to_a_damaged_one(box):
    box.cli("sync")
    copy = shutil.copytree(box.cache, box.folder / "copy", ignore=shutil.ignore_patterns("blobs"))
    next(copy.glob(f"{REPO}/snapshots/*/model.safetensors")).write_text("ol")
    folder = f"h.snapshot_download({NAME!r}, allow_patterns='*.json')"
    read = f"import huggingface_hub as h; print(open({folder} + '/model.safetensors').read())"
    assert box.job(read, HF_HUB_CACHE=copy, HF_HUB_OFFLINE=1).out == "old\n"


def test_a_wildcard_does_not_do_without_the_quantization_that_it_asks_for(box, hub):
    names = ["m-Q4_K_M.gguf", "m-Q8_0.gguf", "mmproj-F16.gguf"]
    hub.publish("acme/gguf@main", {name: name.encode() for name in names}, "model")
    box.cli("add", "--model", "acme/gguf", "--files", "--no-use-kernels", "--include", names[0])
    box.cli("sync")
    download = "import huggingface_hub as h; h.snapshot_download('acme/gguf', allow_patterns={})"
    box.job(download.format(["*Q4*", "*mmproj*"]), HF_HUB_OFFLINE=1)
    refused = box.job(download.format(["*Q8*", "*mmproj*"]), HF_HUB_OFFLINE=1, status=1)
    assert "m-Q8_0.gguf" in refused.err


def test_a_ref_that_is_moved_under_a_running_job_is_put_back(box):
    move = f"open(f'{{h.constants.HF_HUB_CACHE}}/{REPO}/refs/main', 'w').write('0' * 40)"
    assert box.job(f"{READ}\n{move}\n{READ}\n{BY_REF}").out == "old\nold\nold\n"


def test_a_file_that_is_not_carried_joins_the_job_s_cache_once_it_is_read(box):
    box.cli("sync")
    read = READ.replace("config.json", "pytorch_model.bin")
    by_ref = BY_REF.replace("model.safetensors", "pytorch_model.bin")
    assert box.job(read + by_ref).out == "old as a pickle\n" * 2


def test_a_worker_of_an_older_job_leaves_the_cache_of_a_newer_one_alone(box):
    inherited = box.job(f"{READ}; import os, json; print(json.dumps(dict(os.environ)))")
    box.cli("update")
    box.cli("sync")
    variables = inherited.out.splitlines()[1]
    worker = "[sys.executable, '-c', 'import huggingface_hub.constants']"
    start = f"import subprocess, sys; subprocess.run({worker}, env={variables}, check=True)"
    assert box.job(f"{READ}\n{start}\n{BY_REF}").out == "new\nnew\n"


def test_a_script_that_assigns_the_cache_s_constant_gets_a_job_s_cache_there(box):
    elsewhere = box.folder / "elsewhere"
    download = f"import huggingface_hub as h; h.snapshot_download({NAME!r})"
    box.job(download, KERNEL_LOCK="off", HF_HUB_CACHE=elsewhere)
    assign = f"from huggingface_hub import constants; constants.HF_HUB_CACHE = '{elsewhere}'"
    assert box.job(f"{assign}\n{download}\n{BY_REF}").out == "old\n"


def test_a_file_that_is_set_aside_outlives_the_node(box):
    box.cli("sync")
    box.cli("run", "sh", "-c", f'cd "$HF_HUB_CACHE"/{REPO}/snapshots/* && printf work > mine')
    box.cli("run", "true")
    assert [path.read_text() for path in box.cache.rglob("mine")] == ["work"]


def test_a_folder_of_the_user_s_in_the_shared_cache_is_reached_through_the_job_s(box):
    box.cli("sync")
    (box.cache / "tuned").mkdir()
    box.cli("run", "sh", "-c", 'printf work > "$HF_HUB_CACHE/tuned/weights"')
    assert (box.cache / "tuned" / "weights").read_text() == "work"


def test_a_child_without_the_hook_adds_no_commit_to_the_job_s_cache(box):
    box.cli("sync")
    stock_download(box)
    download = f"import huggingface_hub as h; h.snapshot_download({NAME!r})"
    unhooked = ["env", "-u", "KERNEL_LOCK", "-u", "PYTHONPATH", box.python, "-c", download]
    every_snapshot = (
        f'"$@" 2>&1 | tail -1 >&2; cat "$HF_HUB_CACHE"/{REPO}/snapshots/*/*.safetensors'
    )
    job = box.cli("run", "sh", "-c", every_snapshot, "-", *unhooked)
    assert job.out == "old" and f".locks/{REPO}" in job.err


def test_a_child_that_is_switched_off_follows_the_hub_in_the_shared_cache(box):
    assert box.cli("run", "env", "-u", "KERNEL_LOCK", box.python, "-c", READ).out == "new\n"
    assert (box.cache / REPO / "refs" / "main").exists()


def test_run_keeps_llama_cpp_to_the_job_s_cache(box):
    show = 'echo "$LLAMA_OFFLINE"; test "$LLAMA_CACHE" = "$HF_HUB_CACHE"'
    assert box.cli("run", "sh", "-c", show, LLAMA_CACHE=box.cache).out == "1\n"
