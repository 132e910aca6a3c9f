"""The real vLLM and SGLang load the pin, from their arguments to the tensors, with `main` moved.

A server takes seconds to import, so each test gives it a repository for each state of the cache.
The commands for `MODEL` are those of the guide to serving.
"""

import json
import os
import shlex
import shutil
import sysconfig

import pytest

from dev.localhub import models
from tests import cluster, environments
from tests.integration.test_examples import commit_all, stand_in
from tests.loopback import only_loopback  # noqa: F401
from tests.pages import shell_blocks
from tests.pods import Pod
from tests.support import JOBS, contents

pytestmark = pytest.mark.full

OLDER, PINNED, NEWER = 1, 2, 3
SHARD = "model-00001-of-00002.safetensors"
# SGLang's wildcards match these, though it reads none of them.
SPARES = ("training_args.bin", "metal/model.bin", "original/consolidated.00.pt")
READ_ONLY = "SGLANG_HF_CACHE_READ_ONLY=1"
LOCK, SYNC, RUN, SYNC_TO, RUN_STOCK, LLAMA_CPP, UPDATE = shell_blocks("docs/guides/serve.md")
MODEL = "Qwen/Qwen3-0.6B"


@pytest.fixture(scope="module", params=["vllm", "sglang"])
def server(request):
    environments.with_server(request.param)  # Before the test loses its network.
    return request.param


@pytest.fixture
def box(box):
    box.variables["PATH"] = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    return box


def publish(hub, version, *names):
    for name in names:
        files = (
            models.mistral(version) if "mistral" in name else models.causal_lm(version, shards=2)
        )
        for path in files.keys() & {"config.json", "params.json"}:
            files[path] = json.dumps({**json.loads(files[path]), "version": version}).encode()
        if "spares" in name:
            files |= {path: f"{path} {version}".encode() for path in SPARES}
        hub.publish(f"{name}@main", files, "model")


def lock(box, *names):
    entries = []
    for name in names:
        exclude = ', exclude = ["consolidated*"]' if "excluded" in name else ""
        entries.append(f'{{ name = "{name}", kernels = false, files = true{exclude} }}')
    box.declare(extra=f"models = [{', '.join(entries)}]")
    box.cli("lock")


def lock_and_move(box, hub, *names):
    publish(hub, PINNED, *names)
    lock(box, *names)
    publish(hub, NEWER, *names)


def download(box, *names, **variables):
    """Fill the cache as a job does, which has no lock unless the variables give it one."""
    code = f"import huggingface_hub as hub; [hub.snapshot_download(name) for name in {names}]"
    box.start(box.python, "-c", code, **variables).finish()


def line(server, model, *, before="", after=""):
    return f"{before} {'--model' if server == 'vllm' else '--model-path'} {model} {after}"


def follow(box, commands):
    return box.start("sh", "-ec", moved(box, commands)).finish().out


def moved(box, text):
    return text.replace("/srv/locked", str(box.folder / "locked"))


def from_guide(box, server, commands):
    """Return the launcher and the arguments with which the guide starts the server."""
    (command,) = (each for each in commands.splitlines() if f"{server} serve " in each)
    before, arguments = moved(box, command).split(f"{server} serve ")
    return ["env", *shlex.split(before)], f"--model {arguments}" if server == "vllm" else arguments


def serve(box, server, lines, *, launcher=("kernel-lock", "run", "--"), python=None, **variables):
    """Start the server with each command line, and insist that each loads the pin, whole."""
    command = [python or environments.with_server(server), JOBS / "serve.py", server, *lines]
    results = json.loads(box.start(*launcher, *command, **variables).finish().out.splitlines()[-1])
    pin = {"config": PINNED, "tokenizer": PINNED, "weights": [PINNED]}
    wrong = [f"{each}: {got}" for each, got in zip(lines, results, strict=True) if got != pin]
    assert not wrong, "\n".join(wrong)


def test_a_server_gets_the_pin_whatever_the_cache_holds(box, hub, server):
    # This volume served an older pin, before `update` and `sync`.
    publish(hub, OLDER, MODEL)
    follow(box, LOCK)
    commit_all(box)
    download(box, MODEL)
    download(box, MODEL, KERNEL_LOCK=box.lock)
    publish(hub, PINNED, MODEL)
    assert "changed chat_template.jinja" in follow(box, UPDATE)
    follow(box, SYNC)

    cold = ["acme/cold", "acme/mistral", "acme/mistral-excluded", "acme/spares"]
    crowded, crowded_mistral, edited = "acme/crowded", "acme/crowded-mistral", "acme/edited"
    elsewhere = "acme/elsewhere"
    names = [MODEL, *cold, crowded, crowded_mistral, edited, elsewhere]
    publish(hub, OLDER, crowded, crowded_mistral)
    download(box, crowded, crowded_mistral)
    publish(hub, PINNED, *names[1:])
    download(box, edited)
    [shard] = box.cache.glob(f"models--acme--edited/snapshots/*/{SHARD}")
    shard.write_bytes(models.causal_lm(9, shards=2)[SHARD])
    lock(box, *names)
    publish(hub, NEWER, *names)
    download(box, crowded, crowded_mistral)
    download(box, elsewhere, HF_HUB_CACHE=box.folder / "downloads")

    hub.take_counts()
    launcher, arguments = from_guide(box, server, RUN)
    lines = [arguments, *(line(server, name) for name in names[1:] if name != elsewhere)]
    lines.append(line(server, elsewhere, after=f"--download-dir {box.folder / 'downloads'}"))
    serve(box, server, lines, launcher=launcher)
    assert "api" not in hub.take_counts()

    if server == "sglang":
        lines += [line(server, name, before=READ_ONLY) for name in (crowded, "acme/spares")]
    # With the variable alone, the job's cache is set up later than under `run`.
    serve(box, server, lines, launcher=(), KERNEL_LOCK=box.lock)
    assert not hub.take_counts()


def test_a_server_starts_offline_in_a_pod_that_mounts_a_bundle(box, hub, server):
    names = ["acme/tiny", "acme/mistral", "acme/spares"]
    lock_and_move(box, hub, *names, "acme/read-only")
    bundle = box.folder / "bundle"
    box.cli("bundle", bundle)
    assert not any(b"tok_embeddings" in each.read_bytes() for each in files_in(bundle))
    hub.take_counts()

    pod = Pod(box, "kubernetes-image-volume.yaml", image_volume=bundle)
    launcher = pod.main["command"][: pod.main["command"].index("python")]
    lines = [line(server, name) for name in names]
    if server == "sglang":
        lines.append(line(server, "acme/read-only", before=READ_ONLY))
    serve(box, server, lines, launcher=launcher, **pod.variables(pod.main))
    # Unless it is told that it is offline, vLLM chooses its weights from the Hub's listing.
    if server == "vllm":
        serve(box, server, lines, KERNEL_LOCK_FROM=bundle)
    assert not hub.take_counts()


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_server_without_kernel_lock_reads_what_an_init_container_wrote(box, hub, server):
    pod = Pod(box, "kubernetes-server.yaml")
    names = [pod.main["args"][-1], "acme/mistral", "acme/spares"]
    lock_and_move(box, hub, *names)
    pod.volumes["files"] = folder = box.folder / "locked"
    follow(box, SYNC_TO)
    written = contents(folder, "models/**/*")
    shutil.rmtree(folder)
    pod.initialize()
    assert contents(folder, "models/**/*") == written
    hub.take_counts()

    launcher, arguments = from_guide(box, server, RUN_STOCK)
    assert launcher[1:] == ["=".join(each) for each in pod.variables(pod.main).items()]
    volume = shlex.quote(str(folder))
    container = cluster.with_mounts(box, "server", f"mount --bind -o ro {volume} {volume}")
    python = environments.copy_of_server(server, box.folder / "image", with_kernel_lock=False)
    others = [*names[1:], *(folder / "models" / name for name in names)]
    lines = [arguments, *(line(server, model) for model in others)]
    serve(container, server, lines, launcher=launcher, python=python)
    assert not hub.take_counts()


def test_a_server_that_is_not_python_is_given_the_locked_file(box, hub):
    quantizations = {f"Qwen3-0.6B-{name}.gguf": name.encode() for name in ("Q4_K_M", "Q8_0")}
    hub.publish("unsloth/Qwen3-0.6B-GGUF@main", quantizations, "model")
    stand_in(box, "llama-server", '[ "$1" = --model ] && cat "$2"')
    box.variables["PATH"] = f"{box.folder / 'bin'}{os.pathsep}{box.variables['PATH']}"
    add, *rest = LLAMA_CPP.splitlines()
    follow(box, add)
    hub.publish("unsloth/Qwen3-0.6B-GGUF@main", dict.fromkeys(quantizations, b"moved"), "model")
    assert follow(box, "\n".join(rest)) == "Q8_0"
