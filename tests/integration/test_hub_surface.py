"""Each public function of `huggingface_hub` has been read, and classed in `hub_surface.toml`."""

import dataclasses
import inspect
import json
import typing
from collections import Counter
from pathlib import Path

import huggingface_hub.utils
import pytest
import tomli

from dev.localhub import data, faults, models
from tests.support import JOBS

TABLE = Path(__file__).with_name("hub_surface.toml")


def public_names():
    """Yield the functions and methods that the package and its `utils` export."""
    for package, prefix in ((huggingface_hub, ""), (huggingface_hub.utils, "utils.")):
        for name in package.__all__:
            value = getattr(package, name)
            if name.startswith("_") or (prefix and name in huggingface_hub.__all__):
                continue
            if inspect.isclass(value):
                yield from methods_of(value)
            elif inspect.ismethod(value):  # Of the package's own `HfApi()`.
                yield f"{type(value.__self__).__name__}.{name}"
            elif callable(value) and not typing.get_origin(value):  # Not the alias of a type.
                yield prefix + name


def methods_of(public_class):
    """Yield public methods, by the class that defines them, and constructors that may do work."""
    for owner in public_class.__mro__:
        is_plain_data = dataclasses.is_dataclass(owner) or issubclass(owner, BaseException)
        for name, value in vars(owner).items():
            is_public = not name.startswith("_") or (name == "__init__" and not is_plain_data)
            if is_public and inspect.isroutine(value) and "huggingface_hub" in owner.__module__:
                yield f"{owner.__name__}.{name}"


def classed(*verdicts):
    """Yield the full names under these headings of the table."""
    table = tomli.loads(TABLE.read_text())
    for group in (group for verdict in verdicts for group in table.get(verdict, ())):
        for owner, names in group.items():
            if owner != "why":
                prefix = "" if owner == "functions" else f"{owner}."
                yield from (prefix + name for name in names.split())


def test_each_public_function_is_classed_once():
    public, known = set(public_names()), Counter(classed("answered", "refused", "harmless"))
    assert sorted(public - known.keys()) == [], f"read these, and class them in {TABLE.name}"
    assert sorted(known.keys() - public) == [], "these are gone: see that no patch relies on them"
    assert [name for name, times in known.items() if times > 1] == []


def publish(hub, version):
    files = {
        "README.md": data.card(license=f"v{version}"),
        "config.json": json.dumps({"version": version}).encode(),
        f"only-in-{version}.txt": b"",
    }
    for kind in ("dataset", "space"):
        rows = {"train.jsonl": data.json_lines(data.rows(str(version)))}
        hub.publish("acme/tiny@main", data.metric("tiny", version) | files | rows, kind)
    weights = models.causal_lm(version, shards=version + 1)
    hub.publish("acme/tiny@main", weights | files, "model")
    hub.publish("acme/mixin@main", models.causal_lm(version) | files, "model")

    # The local Hub lacks these two routes, which serve the head of `main`.
    index = json.loads(weights["model.safetensors.index.json"])
    shards = {name: weights[name] for name in index["weight_map"].values()}
    headers = {
        name: json.loads(shard[8 : 8 + int.from_bytes(shard[:8], "little")])
        for name, shard in shards.items()
    }
    hub.faults.clear()
    parsed = json.dumps({"index": index, "headers": headers}).encode()
    hub.fault(faults.body(parsed), path="/safetensors-metadata/")
    hub.fault(faults.body(files["config.json"]), path="/raw/main/config.json")


@pytest.mark.full
def test_each_answered_function_gives_what_stock_gave_at_the_pin(box, hub):
    def results(sandbox, **variables):
        job = sandbox.start(box.python, JOBS / "answered_calls.py", **variables)
        return json.loads(job.finish().out)

    publish(hub, 1)
    box.declare(
        extra="""
        models = [
            { name = "acme/tiny", kernels = false, files = true },
            { name = "acme/mixin", kernels = false, files = true },
        ]
        datasets = [{ name = "acme/tiny", data-files = ["**"] }]
        metrics = ["acme/tiny"]
        """
    )
    box.cli("lock")
    stock = results(box.elsewhere("before"))
    assert {call.split()[0] for call in stock} == set(classed("answered"))

    publish(hub, 2)
    moved = results(box.elsewhere("after"))
    assert [call for call in stock if moved[call] == stock[call]] == [], "these can't tell a pin"
    assert results(box, KERNEL_LOCK=box.lock) == stock


@pytest.mark.full
def test_a_summary_writer_adds_its_tag_to_the_card_of_today(box, hub):
    publish(hub, 1)
    box.declare(extra='models = [{ name = "acme/tiny", kernels = false, files = true }]')
    box.cli("lock")
    publish(hub, 2)
    code = """
        from types import SimpleNamespace as Stub
        from huggingface_hub import ModelCard, _tensorboard_logger as logger

        logger._load_summary_writer = lambda: Stub
        logger.CommitScheduler = Stub
        ModelCard.push_to_hub = lambda card, **_: print(card.data.license)
        for name in ("acme/tiny", "acme/mixin"):
            logger.HFSummaryWriter(name, logdir="runs")
    """
    assert box.job(code).out == box.job(code, KERNEL_LOCK="off").out == "v2\nv2\n"
