"""Finding the commit that a kernel's spec stands for today."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from kernel_lock.errors import KernelLockError
from kernel_lock.lock.pins import Pin
from kernel_lock.lock.spec import Spec, is_commit, major_version
from kernel_lock.lock.table import Document
from kernel_lock.remote.errors import NotFoundError
from kernel_lock.remote.hub import Repo
from kernel_lock.remote.hub_api import Api, Commit, Refs
from kernel_lock.text import closest, closest_repo, command, short_list
from kernel_lock.util.parallel import once_per_argument

_STATUS_FILE = "kernel-status.toml"
_MAIN_PUBLISHER = "kernels-community"


class NoSuchRefError(NotFoundError):
    """The repository is there, and has no such version, branch or tag."""


class Locator:
    """Look-ups of a kernel, in its repository of type `kernel` and then in the legacy `model`."""

    def __init__(self, api: Api, familiar: Collection[Spec] = ()) -> None:
        self._api = api
        self._familiar = familiar
        self._refs = once_per_argument(api.refs)

    def locate(self, spec: Spec) -> Commit:
        if is_commit(spec.ref):
            return self.commit(spec.repo, spec.ref)
        seen = []
        for refs in self._each_refs(spec.repo):
            seen.append(refs)
            if commit := _by_name(refs, spec):
                return Commit(refs.repo, commit)
            is_unlisted = spec.ref.startswith("refs/") or not (refs.is_listed or spec.is_range)
            is_revision = spec.looks_like_commit or is_unlisted
            revision = spec.ref if is_unlisted else spec.ref.lower()
            if is_revision and (found := self._api.commit(refs.repo, revision)):
                return found
        raise _no_such_ref(spec, seen)

    def commit(self, name: str, revision: str) -> Commit:
        for repo in _repos(name):
            if found := self._api.commit(repo, revision):
                return found
        raise NotFoundError(
            f"{name} has no commit {revision}, or the repository is private or missing",
            "check the commit and the name; for a private repository, run `hf auth login`",
        )

    def redirect(self, commit: Commit) -> Commit | None:
        """Return the commit that this one's `kernel-status.toml` redirects to, if it has one.

        Like `kernels`, this follows only one redirect.
        """
        content = self._api.document(commit.repo, commit.id, _STATUS_FILE)
        if content is None:
            return None
        name, remedy = f"{_STATUS_FILE} of {commit.repo}", "tell its publisher, or lock another ref"
        status = Document(name, content.decode(errors="replace"), remedy).parse_toml()
        if status.require("kind", str) != "redirect":
            status.fail("kind", "is not `redirect`")
        text = f"{status.require('destination', str)}@{status.get('revision', str) or 'main'}"
        return self.locate(status.spec("destination", text))

    def is_branch(self, spec: Spec, commit: Commit) -> bool:
        """Tell whether the spec reaches this commit by a branch, and not by a tag."""
        refs = self._refs(commit.repo)
        if not refs.is_listed:
            return not spec.is_range
        return commit.id in refs.branches.values() and not (spec.is_range or spec.ref in refs.tags)

    def newest_version(self, name: str) -> Spec:
        seen = []
        for refs in self._each_refs(name):
            seen.append(refs)
            if majors := _majors(refs):
                return Spec(name, f"v{max(majors)}")
        if not seen[0].is_listed:
            raise NotFoundError(
                f"the server at HF_ENDPOINT does not list the versions of {name}",
                f"name one, as in `{command('add', f'{name}@v1')}`",
            )
        branch = "main" if "main" in seen[0].branches else min(seen[0].branches, default="main")
        raise NotFoundError(
            f"{name} has no version branch such as `v1`",
            f"name a ref, as in `{command('add', f'{name}@{branch}')}`"
            + "; if it is a model, pass it with `--model`" * (seen[0].repo.type == "model"),
        )

    def newest_major(self, name: str) -> int | None:
        return max(_majors(next(self._each_refs(name))), default=None)

    def _each_refs(self, name: str) -> Iterator[Refs]:
        failures = []
        for repo in _repos(name):
            try:
                refs = self._refs(repo)
            except NotFoundError as error:
                failures.append(error)
            else:
                yield refs
        if len(failures) == len(_repos(name)):
            raise self._with_likely_spelling(name, failures[0])

    def _with_likely_spelling(self, name: str, error: NotFoundError) -> NotFoundError:
        publisher, _, kernel = name.partition("/")
        names = {spec.repo for spec in self._familiar}
        if closest(publisher, [_MAIN_PUBLISHER], 0.85):
            names.add(f"{_MAIN_PUBLISHER}/{kernel}")
        likely = closest_repo(name, names)
        if likely:
            return NotFoundError(error.cause, f"did you mean `{likely}`? If not, {error.remedy}")
        return NotFoundError(error.cause, f"{error.remedy}; for a data set, use `--dataset`")


def commit_of(pin: Pin) -> Commit:
    return Commit(Repo(pin.repo_type, pin.repo), pin.commit)


def _repos(name: str) -> list[Repo]:
    return [Repo("kernel", name), Repo("model", name)]


def _majors(refs: Refs) -> list[int]:
    return [major for name in refs.branches if (major := major_version(name)) is not None]


def _by_name(refs: Refs, spec: Spec) -> str | None:
    if not spec.is_range:
        return refs.branches.get(spec.ref) or refs.tags.get(spec.ref)
    try:
        wanted = SpecifierSet(spec.ref)
    except InvalidSpecifier:
        raise KernelLockError(
            f"`{spec.ref}` in {spec} is not a range of versions", "write it like `>=0.1,<0.2`"
        ) from None
    releases = {}
    for tag, commit in refs.tags.items():
        with suppress(InvalidVersion):
            if tag.startswith("v"):
                releases[Version(tag[1:])] = commit
    best = max(wanted.filter(releases), default=None)
    return None if best is None else releases[best]


def _no_such_ref(spec: Spec, seen: list[Refs]) -> NoSuchRefError:
    names = sorted({name for refs in seen for name in (*refs.branches, *refs.tags)})
    likely = f"v{spec.ref}" if f"v{spec.ref}" in names else closest(spec.ref, names)
    what = "tag that matches" if spec.is_range else "branch, tag or commit"
    others = f"; it has {short_list(names, limit=8) or 'no refs'}" if seen[0].is_listed else ""
    return NoSuchRefError(
        f"{spec.repo} has no {what} `{spec.ref}`{others}",
        f"did you mean `{spec.repo}@{likely}`?"
        if likely
        else "use another ref or, if your code only tries this one, add it with `--optional`",
    )
