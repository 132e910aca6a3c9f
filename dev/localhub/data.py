"""Data sets and metrics to publish, laid out as real ones are."""

import io
import json
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import yaml

Rows = Sequence[Mapping[str, Any]]

_METRIC = """\
import datasets
import evaluate

from .scoring import score


class Metric(evaluate.Metric):
    def _info(self):
        text = datasets.Value("string")
        features = datasets.Features({"predictions": text, "references": text})
        return evaluate.MetricInfo("", "", features=features)

    def _compute(self, predictions, references):
        return {NAME: score(predictions, references)}
"""
_SCORING = """\
def score(predictions, references):
    return BONUS + sum(a == b for a, b in zip(predictions, references)) / len(references)
"""


def rows(mark: str, count: int = 3) -> Rows:
    return [{"text": f"{mark} {number}"} for number in range(count)]


def json_lines(content: Rows) -> bytes:
    return "".join(f"{json.dumps(row)}\n" for row in content).encode()


def parquet(content: Rows) -> bytes:
    import pyarrow.parquet  # Slow, and most users of the local Hub publish no data.

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), buffer := io.BytesIO())
    return buffer.getvalue()


def picture(shade: int) -> bytes:
    import PIL.Image

    PIL.Image.new("L", (1, 1), shade).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def zipped(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def card(*configs: Mapping[str, Any], **facts: Any) -> bytes:
    header = {"license": "mit", **({"configs": list(configs)} if configs else {}), **facts}
    return f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n# A data set\n".encode()


def pushed(
    configs: Mapping[str, Mapping[str, Rows]], *, shards: int = 1, default: str | None = None
) -> dict[str, bytes]:
    """Return the rows of each config and split, in the files that `push_to_hub` writes."""
    files, declared, described = {}, [], []
    for name, splits in configs.items():
        folder = "data" if name == "default" else name
        for split, content in splits.items():
            for shard in range(shards):
                path = f"{folder}/{split}-{shard:05}-of-{shards:05}.parquet"
                files[path] = parquet(content[shard::shards])
        paths = [{"split": split, "path": f"{folder}/{split}-*"} for split in splits]
        is_default = {"default": True} if name == default else {}
        declared.append({"config_name": name, "data_files": paths, **is_default})
        described.append({"config_name": name, **_described(splits)})
    return {"README.md": card(*declared, dataset_info=described), **files}


def _described(splits: Mapping[str, Rows]) -> dict[str, Any]:
    row = next(iter(splits.values()))[0]
    types = {str: {"dtype": "string"}, int: {"dtype": "int64"}, list: {"sequence": "string"}}
    return {
        "features": [{"name": name, **types[type(value)]} for name, value in row.items()],
        "splits": [
            {"name": split, "num_bytes": len(json_lines(content)), "num_examples": len(content)}
            for split, content in splits.items()
        ],
    }


def exam(subjects: Iterable[str], mark: str = "") -> dict[str, bytes]:
    """Return multiple-choice questions with a config for each subject, as MMLU has."""

    def questions(subject: str, split: str) -> Rows:
        choices = ["one", "two", "three", "four"]
        asked = (f"{mark} {subject} {split} {number}?" for number in range(2))
        return [
            {"question": text, "subject": subject, "choices": choices, "answer": len(text) % 4}
            for text in asked
        ]

    splits = ("test", "validation", "dev")
    return pushed({name: {split: questions(name, split) for split in splits} for name in subjects})


def metric(name: str, bonus: float = 0) -> dict[str, bytes]:
    """Return a Space whose metric is the share of exact matches, plus `bonus`."""
    return {
        "README.md": card(sdk="gradio"),
        f"{name}.py": _METRIC.replace("NAME", repr(name)).encode(),
        "scoring.py": _SCORING.replace("BONUS", repr(bonus)).encode(),
    }
