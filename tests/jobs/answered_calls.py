"""A job that calls each function of huggingface_hub that the lock answers, and prints the results.

Each result tells the first commit of `acme/tiny` from a later one.
"""

import asyncio
import json
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import huggingface_hub as hub
import torch
from huggingface_hub import fastai_utils, utils

NAME, CONFIG, MARKER = "acme/tiny", "config.json", "only-in-1.txt"
URL = hub.hf_hub_url(NAME, CONFIG)
api = hub.HfApi()


def text(*path):
    return Path(*path).read_text()


def fs():
    return hub.HfFileSystem(skip_instance_cache=True)


def copied():
    fs().get_file(f"{NAME}/{CONFIG}", "copy.json")
    return text("copy.json")


def streamed():
    with utils.http_stream_backoff("GET", URL) as response:
        return response.read()


async def get_async():
    async with hub.get_async_session() as session:
        return (await session.get(URL)).text


def tensors(metadata):
    return sorted(metadata.weight_map.items()), metadata.parameter_count


def fastai_model():
    """Run the function with a stand-in for fastai, which reads the file beside the model's."""
    learner = SimpleNamespace(load_learner=lambda path: text(Path(path).with_name(CONFIG)))
    checks = ("_check_fastai_fastcore_versions", "_check_fastai_fastcore_pyproject_versions")
    with (
        patch.dict(sys.modules, {"fastai.learner": learner}),
        patch.multiple(fastai_utils, **dict.fromkeys(checks, lambda *_: None)),
    ):
        return hub.from_pretrained_fastai(NAME)


class Model(torch.nn.Module, hub.PyTorchModelHubMixin):
    def __init__(self, version):
        super().__init__()
        self.version = version


def of_any_type(kind):
    """Return the calls that take a type of repository."""
    of = {"repo_type": kind}
    folder = NAME if kind == "model" else f"{kind}s/{NAME}"
    url = hub.hf_hub_url(NAME, CONFIG, **of)
    return {
        "hf_hub_download": lambda: text(hub.hf_hub_download(NAME, CONFIG, **of)),
        "snapshot_download": lambda: text(hub.snapshot_download(NAME, **of), CONFIG),
        "try_to_load_from_cache": lambda: text(hub.try_to_load_from_cache(NAME, CONFIG, **of)),
        "get_cached_repo_tree": lambda: sorted(
            e.path for e in hub.get_cached_repo_tree(NAME, **of)
        ),
        "get_hf_file_metadata": lambda: hub.get_hf_file_metadata(url).commit_hash,
        "get_session": lambda: hub.get_session().get(url).text,
        "get_session by /raw/": lambda: (
            hub.get_session().get(url.replace("/resolve/", "/raw/")).text
        ),
        "HfApi.hf_hub_download": lambda: text(api.hf_hub_download(NAME, CONFIG, **of)),
        "HfApi.snapshot_download": lambda: text(api.snapshot_download(NAME, **of), CONFIG),
        "HfApi.get_hf_file_metadata": lambda: api.get_hf_file_metadata(url=url).etag,
        "HfApi.file_exists": lambda: api.file_exists(NAME, MARKER, **of),
        "HfApi.repo_info": lambda: api.repo_info(NAME, **of).sha,
        f"HfApi.{kind}_info": lambda: getattr(api, f"{kind}_info")(NAME).sha,
        "HfApi.resolve_revision": lambda: api.resolve_revision(NAME, **of).resolved,
        "HfApi.list_repo_files": lambda: sorted(api.list_repo_files(NAME, **of)),
        "HfApi.list_repo_tree": lambda: sorted(e.path for e in api.list_repo_tree(NAME, **of)),
        "HfApi.get_paths_info": lambda: api.get_paths_info(NAME, CONFIG, **of)[0].blob_id,
        "HfFileSystem.exists": lambda: fs().exists(f"{folder}/{MARKER}"),
        "HfFileSystem.isfile": lambda: fs().isfile(f"{folder}/{MARKER}"),
        "HfFileSystem.info": lambda: fs().info(f"{folder}/{CONFIG}")["blob_id"],
        "HfFileSystem.ls": lambda: sorted(fs().ls(folder, detail=False)),
        "HfFileSystem.find": lambda: fs().find(folder),
        "HfFileSystem.glob": lambda: fs().glob(f"{folder}/*.txt"),
        "HfFileSystem.walk": lambda: sorted(next(fs().walk(folder))[2]),
        "HfFileSystemFile.read": lambda: fs().open(f"{folder}/{CONFIG}").read(),
        "HfFileSystemStreamFile.read": lambda: fs().open(f"{folder}/{CONFIG}", block_size=0).read(),
        "RepoCard.load": lambda: hub.RepoCard.load(NAME, **of).content,
    }


def header():
    (shard, *_) = sorted(each for each in api.list_repo_files(NAME) if "-of-" in each)
    return shard, sorted(api.parse_safetensors_file_metadata(NAME, shard).tensors)


CALLS = {
    **{
        f"{name} of a {kind}": call
        for kind in ("model", "dataset", "space")
        for name, call in of_any_type(kind).items()
    },
    "get_async_session": lambda: asyncio.run(get_async()),
    "from_pretrained_fastai": fastai_model,
    "utils.http_backoff": lambda: utils.http_backoff("GET", URL).text,
    "utils.http_stream_backoff": streamed,
    "utils.paginate": lambda: sorted(
        each["path"]
        for each in utils.paginate(f"{api.endpoint}/api/models/{NAME}/tree/main", {}, {})
    ),
    "HfApi.get_safetensors_metadata": lambda: tensors(api.get_safetensors_metadata(NAME)),
    "HfApi.get_sharded_safetensors_metadata": lambda: tensors(
        api.get_sharded_safetensors_metadata(NAME)
    ),
    "HfApi.parse_safetensors_file_metadata": header,
    "HfApi.verify_repo_checksums": lambda: api.verify_repo_checksums(NAME).revision,
    "HfFileSystem.get_file": copied,
    "ModelHubMixin.from_pretrained": lambda: Model.from_pretrained("acme/mixin").version,
}

if __name__ == "__main__":
    print(json.dumps({name: call() for name, call in CALLS.items()}, default=bytes.decode))
