"""Load the tests' data sets in each way that is named, and print the rows and fingerprints.

With COMMIT set, `hf://` paths name that commit, as the reference for a locked job's fingerprints.
"""

import json
import os
import sys

import datasets
import huggingface_hub
from datasets import load_dataset

NAME = "acme/notes"
COMMIT = os.environ.get("COMMIT")
FOLDER = f"hf://datasets/{NAME}{f'@{COMMIT}' if COMMIT else ''}"
URL = f"{os.environ['HF_ENDPOINT']}/datasets/{NAME}/resolve/{COMMIT or 'main'}"
ARCHIVE = f"{FOLDER}/extra/more.zip"
SHARD = "en/train-00000-of-00002.parquet"
MAJOR = int(datasets.__version__.partition(".")[0])
# Before 5, stock holds any `data_files` to the splits of the card's default config.
OTHER_SPLITS = {"verification_mode": "no_checks"} if MAJOR < 5 else {}


def shown(loaded):
    if isinstance(loaded, dict):
        return {split: shown(each) for split, each in loaded.items()}
    is_prepared = isinstance(loaded, datasets.Dataset)
    return {"rows": list(loaded), "fingerprint": loaded._fingerprint if is_prepared else None}


def in_workers(context):
    from torch.utils.data import DataLoader

    stream = load_dataset(NAME, split="train", streaming=True)
    return DataLoader(stream, batch_size=None, num_workers=2, multiprocessing_context=context)


def with_pandas(path):
    import pandas

    return pandas.read_parquet(f"{FOLDER}/{path}").to_dict("records")


def downloaded():
    folder = huggingface_hub.snapshot_download(NAME, repo_type="dataset", allow_patterns="en/*")
    return load_dataset("parquet", data_files=f"{folder}/en/train-*", split="train").to_list()


def shouted(row):
    return {"text": row["text"].upper()}


WAYS = {
    "name": lambda: load_dataset(NAME),
    "config": lambda: load_dataset(NAME, "fr", split="test"),
    "commit": lambda: load_dataset(NAME, revision=os.environ["PINNED"]),
    "slice": lambda: load_dataset(NAME, split="train[1:3]"),
    "map": lambda: load_dataset(NAME, split="train").map(shouted),
    "data_files": lambda: load_dataset(NAME, data_files={"x": "extra/*.jsonl"}, **OTHER_SPLITS),
    "data_dir": lambda: load_dataset(NAME, data_dir="fr"),
    "hf path": lambda: load_dataset("json", data_files=f"{FOLDER}/extra/*.jsonl"),
    "url": lambda: load_dataset("parquet", data_files=f"{URL}/{SHARD}"),
    "in archive": lambda: load_dataset("json", data_files=f"zip://*.jsonl::{ARCHIVE}"),
    "hf_hub_url": lambda: [
        huggingface_hub.hf_hub_url(NAME, SHARD, repo_type="dataset", revision=COMMIT)
    ],
    "from_parquet": lambda: datasets.Dataset.from_parquet(f"{FOLDER}/{SHARD}"),
    "pandas": lambda: with_pandas(SHARD),
    "pandas folder": lambda: with_pandas("fr"),
    "snapshot": downloaded,
    "streaming": lambda: load_dataset(NAME, streaming=True),
    "streaming path": lambda: load_dataset(
        "json", data_files=f"{FOLDER}/extra/?.*", streaming=True
    ),
    "num_proc": lambda: load_dataset(NAME, "fr", num_proc=2, download_mode="force_redownload"),
    "forked workers": lambda: in_workers("fork"),
    "spawned workers": lambda: in_workers("spawn"),
    "config names": lambda: datasets.get_dataset_config_names(NAME),
    "no card": lambda: load_dataset("acme/bare"),
    "zip": lambda: load_dataset("acme/zipped", "second"),
}
if MAJOR < 4:
    del WAYS["in archive"]  # Stock finds no rows there.

if __name__ == "__main__":
    print(json.dumps({way: shown(WAYS[way]()) for way in sys.argv[1:] or WAYS}))
