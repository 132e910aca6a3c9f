"""Metrics, as the resolver sees them: the Spaces from which `evaluate` takes its code."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version

from kernel_lock.errors import ForbiddenError
from kernel_lock.lock.blob import is_bytecode
from kernel_lock.lock.metrics import metric_repos
from kernel_lock.lock.pins import MetricPin
from kernel_lock.lock.spec import Kind, Spec
from kernel_lock.needs.places import Repository
from kernel_lock.project.staleness import Choices
from kernel_lock.remote.hub import Repo
from kernel_lock.remote.hub_api import Api, Commit, RepoFacts
from kernel_lock.resolve.files_catalog import FilesCatalog, pin_fields, whole_listing

_EXTERNAL_IMPORT = re.compile(rb"(?m)^(?:from|import)\s+\..*#\s+From:\s+(\w+://[!-~]+)")


class MetricCatalog(FilesCatalog[MetricPin]):
    def _new_pin(self, spec: Spec, facts: RepoFacts) -> MetricPin:
        listing = whole_listing(self.api, spec, facts.commit)
        return MetricPin(**pin_fields(spec, facts), other_files=listing)

    def is_complete(self, wanted: Spec, head: Commit, commit: Commit) -> bool:
        return self.pin_at(wanted, commit).blob(_script_of(wanted)) is not None

    def with_contents(
        self, pin: MetricPin, choices: Choices, instead_of: MetricPin | None = None
    ) -> MetricPin:
        """Return the pin with all its files carried, and with its imports from other hosts."""
        if (pin := self._as_before(pin)).files:
            return pin
        script = _script_of(pin.spec)
        if (code := Repository(pin.spec, self.api, pin).read(script)) is None:
            raise ForbiddenError(
                f"{pin.spec} at {pin.short_commit} has no {script}, so it is no metric",
                "give the name that your job passes to `evaluate.load`",
            )
        return replace(
            pin,
            is_shadowed=self._is_shadowed(pin.spec),
            files={path: blob for path, blob in pin.all_files.items() if not is_bytecode(path)},
            other_files={path: blob for path, blob in pin.all_files.items() if is_bytecode(path)},
            external_imports=tuple(
                sorted({url.decode() for url in _EXTERNAL_IMPORT.findall(code)})
            ),
        )

    def _is_shadowed(self, spec: Spec) -> bool:
        repos = metric_repos(spec.repo_key.partition("/")[2])
        earlier = repos[: repos.index(spec.repo_key)] if spec.repo_key in repos else []
        return _first_that_exists(self.api, earlier) is not None

    def warnings(self, pin: MetricPin, choices: Choices) -> Iterator[str]:
        old = self.previous(pin.spec)
        for url in pin.external_imports:
            if not (old and url in old.external_imports):
                yield (
                    f"{pin.spec.title} also runs code from {url}, which can't be locked or "
                    "bundled; an offline job needs the copy that one online run leaves in HF_HOME"
                )


def find_metric(api: Api, text: str) -> Spec:
    """Return the Space and ref that `evaluate.load(text)` takes.

    It tries each publisher of a bare name, and prefers the tag of its own version to `main`.
    """
    spec, name = Spec.of(Kind.METRIC, text), text.strip().partition("@")[0]
    repo = ("/" not in name and _first_that_exists(api, metric_repos(name))) or spec.repo
    with suppress(PackageNotFoundError):
        tag = f"v{version('evaluate')}"
        if "@" not in text and spec.ref == "main" and api.commit(Repo("space", repo), tag):
            return Spec(repo, tag, Kind.METRIC)
    return replace(spec, repo=repo)


def _first_that_exists(api: Api, repos: Iterable[str]) -> str | None:
    return next((repo for repo in repos if api.commit(Repo("space", repo), "main")), None)


def _script_of(spec: Spec) -> str:
    return f"{spec.repo.partition('/')[2]}.py"
