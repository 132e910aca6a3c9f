"""How each command, and each way of reading, grows at ten times the work."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from dev.benchmark.measure import Bench, Run
from dev.benchmark.report import Table, duration, megabytes
from dev.benchmark.starts import DEEP_GEMM
from dev.localhub import data, samples
from dev.localhub.sandbox import Sandbox

_READS = Path(__file__).with_name("reads.py")
# Timings on a shared machine are noisy, so "no faster than the work" gets this much slack.
_GROWTH_ALLOWED = 12
_SHORTEST_SECONDS = 0.05
"""A step that is quicker counts as taking this long, since its ratio would be mostly noise."""
_REQUIREMENT = "about 10x or less"
_CONFIG = {"config.json": b'{"model_type": "qwen3"}'}

_Steps = Iterator[tuple[str, float]]
"""The name of each step, and its processor time."""


def kernels(bench: Bench) -> Table:
    table = Table("Ten times the work", ["step", "1x", "10x", "time", "memory", "required"])
    bench.publish("kernels-community/deep-gemm-10x@v2", samples.deep_gemm(scale=10))
    files = [
        _kernel_steps(bench, [DEEP_GEMM]),
        _kernel_steps(bench, ["kernels-community/deep-gemm-10x@v2"]),
    ]
    for number in range(50):
        bench.hub.mirror("kernels-community/deep-gemm", f"kernels-community/copy-{number}")
    kernels = [
        _kernel_steps(bench, [f"kernels-community/copy-{number}@v2" for number in range(size)])
        for size in (5, 50)
    ]
    for label, (small, large) in {
        "1,447 to 13,831 files": files,
        "5 to 50 such kernels": kernels,
    }.items():
        for step in small:
            before, after = small[step], large[step]
            time, memory = after.seconds / before.seconds, after.memory / max(before.memory, 1e6)
            table.add(
                f"{label}: {step}",
                *(f"{duration(run.seconds)}, {megabytes(run.memory)}" for run in (before, after)),
                f"{time:.1f}x",
                f"{memory:.1f}x",
                table.require(max(time, memory) <= _GROWTH_ALLOWED, _REQUIREMENT),
            )
    return table


def _kernel_steps(bench: Bench, specs: list[str]) -> dict[str, Run]:
    box = bench.project(*specs)
    load = ("get_kernel", specs[-1].partition("@")[0], 2)
    return {
        "`update`": bench.once(box, "command", "update"),
        "`sync`": bench.once(box, "command", "sync"),
        "warm load of one": bench.repeated(lambda: bench.once(box, *load, KERNEL_LOCK=box.lock)),
    }


def models_and_data(bench: Bench) -> Table:
    table = Table(
        "Ten times the models and data, in CPU time", ["step", "1x", "10x", "time", "required"]
    )
    latency, bench.hub.latency = bench.hub.latency, 0  # Waiting takes no processor time.
    for unit, (size, steps) in _CASES.items():
        small, large = (dict(steps(bench, each)) for each in (size, 10 * size))
        for step in small:
            ratio = large[step] / max(small[step], _SHORTEST_SECONDS)
            table.add(
                f"{size:,} to {10 * size:,} {unit}: {step}",
                duration(small[step]),
                duration(large[step]),
                f"{ratio:.1f}x",
                table.require(ratio <= _GROWTH_ALLOWED, _REQUIREMENT),
            )
    bench.hub.latency = latency
    return table


def _shards(bench: Bench, count: int) -> _Steps:
    name = f"growth/shards-{count}"
    box = _project_of_models(bench, [name])
    paths = [f"model-{number:05}-of-{count:05}.safetensors" for number in range(count)]

    def publish(mark: str) -> None:
        shards = {path: f"{mark} {path}".encode() for path in paths}
        bench.hub.publish(f"{name}@main", {**_CONFIG, **shards}, "model")

    yield from _commands(box, publish)
    yield "`hf_hub_download` of each", _read(box, "each_file", "model", name)
    yield "the same with `cache_dir`", _read(box, "each_file", "model", name, "cache_dir")
    yield "the same with `local_dir`", _read(box, "each_file", "model", name, "local_dir")
    yield "`snapshot_download` with `local_dir`", _read(box, "snapshot", "model", name, "local_dir")


def _images(bench: Bench, count: int) -> _Steps:
    name = f"growth/images-{count}"
    box = _project(bench, f'datasets = ["{name}"]')
    paths = [f"train/class-{number // 10}/{number}.jpg" for number in range(count)]

    def publish(mark: str) -> None:
        images = {path: f"{mark} {path}".encode() for path in paths}
        bench.hub.publish(f"{name}@main", {"README.md": data.card(), **images}, "dataset")

    yield from _commands(box, publish)
    yield "a spawned worker's start", _read(box, "worker")
    yield "`hf_hub_download` of each", _read(box, "each_file", "dataset", name)
    yield "`get_paths_info` of each", _read(box, "each_info", "dataset", name)
    yield "`HfFileSystem.walk`", _read(box, "walk", "dataset", name)
    yield "`HfFileSystem.open` of each", _read(box, "open_each", "dataset", name)


def _streamed_shards(bench: Bench, count: int) -> _Steps:
    name = _publish_rows(bench, "streamed", count)
    box = _project(bench, f'datasets = [{{ name = "{name}", streaming = true }}]')
    box.cli("lock")
    box.cli("sync")
    yield "`load_dataset`, to the last row", _read(box, "stream", name)
    yield "`hf_hub_download` of each", _read(box, "each_file", "dataset", name)


def _configs(bench: Bench, count: int) -> _Steps:
    name, subjects = f"growth/configs-{count}", [f"subject_{number}" for number in range(count)]
    box = _project(bench, f'datasets = [{{ name = "{name}", configs = ["*"] }}]')
    yield from _commands(
        box, lambda mark: bench.hub.publish(f"{name}@main", data.exam(subjects, mark), "dataset")
    )


def _pins(bench: Bench, count: int) -> _Steps:
    names = [f"growth/model-{number}-of-{count}" for number in range(count)]
    box = _project_of_models(bench, names)

    def publish(mark: str) -> None:
        for name in names:
            files = {**_CONFIG, "model.safetensors": mark.encode()}
            bench.hub.publish(f"{name}@main", files, "model")

    yield from _commands(box, publish)
    yield "a spawned worker's start", _read(box, "worker")
    shutil.rmtree(box.cache)
    yield "a cold `snapshot_download` of each", _read(box, "each_model", *names)


def _recorded_files(bench: Bench, count: int) -> _Steps:
    name, box = _publish_rows(bench, "recorded", count), bench.project()
    job = (box.python, _READS, "each_file", "dataset", name)
    yield (
        "`hf_hub_download` of each",
        _printed(box.cli("run", "--record", "--files", "--", *job).out),
    )


_CASES = {
    "shards": (100, _shards),
    "images": (150, _images),  # From 2,000 files on, `HfFileSystem` asks about each by name.
    "streamed shards": (50, _streamed_shards),
    "configs": (20, _configs),
    "pins": (10, _pins),
    "recorded files": (2, _recorded_files),
}


def _publish_rows(bench: Bench, stem: str, count: int) -> str:
    paths = (f"data/train-{number:05}-of-{count:05}.jsonl" for number in range(count))
    shards = {path: data.json_lines(data.rows(path)) for path in paths}
    name = f"growth/{stem}-{count}"
    bench.hub.publish(f"{name}@main", {"README.md": data.card(), **shards}, "dataset")
    return name


def _project(bench: Bench, settings: str) -> Sandbox:
    box = bench.project()
    box.pyproject.write_text(f"[tool.kernel-lock]\n{settings}\n")
    return box


def _project_of_models(bench: Bench, names: list[str]) -> Sandbox:
    entries = (f'{{ name = "{name}", files = true, kernels = false }}' for name in names)
    return _project(bench, f"models = [{', '.join(entries)}]")


def _commands(box: Sandbox, publish: Callable[[str], object]) -> _Steps:
    """Time each command over an update of every file, and leave the new commit synced."""

    def run(line: str) -> tuple[str, float]:
        return f"`{line}`", _time(box, "command", *line.split())

    publish("old")
    yield from map(run, ("lock", "sync"))
    shutil.copy(box.lock, box.project / "old.lock")
    publish("new")
    yield from map(run, ("update", "diff old.lock", "bundle job.tar", "prune --unused-for 0s"))
    shutil.rmtree(box.cache)
    yield from map(run, ("sync --from job.tar", "sync --to job", "list", "check", "doctor"))
    yield run("verify")


def _read(box: Sandbox, *arguments: str) -> float:
    return _time(box, *arguments, KERNEL_LOCK=box.lock)


def _time(box: Sandbox, *arguments: str, **variables: object) -> float:
    return _printed(box.start(box.python, _READS, *arguments, **variables).finish().out)


def _printed(output: str) -> float:
    return float(output.split()[-1])
