import json

import pytest
from huggingface_hub import constants

from kernel_lock.lock.blob import Blob
from kernel_lock.remote.errors import NotFoundError
from kernel_lock.remote.hub_api import Commit, RepoFacts


class FakeModels:
    """A stand-in for `Api`, with models that are dictionaries of files."""

    def __init__(self):
        self.commits, self.refs, self.downloads = {}, {}, []

    def publish(self, spec, files):
        name, _, ref = spec.partition("@")
        commit = self.refs[name, ref or "main"] = f"{len(self.commits) + 1:040x}"[::-1]
        self.commits[commit] = {
            path: each if isinstance(each, bytes) else json.dumps(each).encode()
            for path, each in files.items()
        }
        return commit

    def commit(self, repo, revision):
        found = revision if revision in self.commits else self.refs.get((repo.id, revision))
        return found and Commit(repo, found)

    def facts(self, repo, revision):
        if not (commit := self.commit(repo, revision)):
            raise NotFoundError(f"there is no {repo}@{revision}", "check it")
        return RepoFacts(commit, "mit", None, None, ())

    def files(self, repo, commit):
        return ((path, Blob.of(each, "git-sha1")) for path, each in self.commits[commit].items())

    def document(self, repo, revision, path):
        self.downloads.append(path)
        return self.commits[self.facts(repo, revision).commit.id].get(path)


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    return FakeModels()
