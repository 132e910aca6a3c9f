"""Specs, written `org/name@ref`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal
from urllib.parse import unquote

from kernel_lock.errors import KernelLockError
from kernel_lock.text import command

_NAME = r"(?a:\b[\w.-]{1,96}\b)"
# `--` separates the parts of a cache folder's name, so the Hub forbids it, like `..`.
_REPO = re.compile(rf"(?!.*(?:--|\.\.)){_NAME}/{_NAME}")
_REF = re.compile(r"(?![-./])(?!.*(?:\.\.|//))[^\s~^:?*\[\\@]{1,255}(?<![./])")
_CLAUSE = re.compile(r"(?:===?|~=|!=|<=?|>=?)[A-Za-z0-9.*+!-]+")
_HEX = re.compile(r"[0-9a-f]{7,64}")
_MAJOR = re.compile(r"v(0|[1-9][0-9]{0,8})")
_ALIASES = {"~parquet": "refs/convert/parquet"}  # The Hub's own.
_HUB = r"(?:https?://[^/]+/|hf://|(?:www\.)?(?:huggingface|hf)\.co/)"
_PAGE = r"(?:tree|blob|resolve|commits?)/"
_REF_IN_URL = rf"(?:\.git)?(?:@(?P<at>.+)|/{_PAGE}(?P<ref>[^/]+)(?:/.*)?)?/?"
# Not compiled here, since every rank imports this and few see an address.
_URL = rf"(?i){_HUB}(?:kernels/|models/)?(?P<repo>[^/@]+/[^/@]+?){_REF_IN_URL}"
_DATA_URL = (
    rf"(?i){_HUB}?(?P<type>dataset|space)s/(?P<repo>(?:[^/@]+/(?!{_PAGE}))?[^/@]+?)"
    rf"(?:{_REF_IN_URL}|(?P<rest>/.+))"
)


RepoType = Literal["kernel", "model", "dataset", "space"]
"""The Hub's word for a repository, in its addresses and in the folders of a cache."""


class Kind(Enum):
    """What a job takes a repository for. The value names its option, and its table in a lock."""

    KERNEL = "kernel"
    MODEL = "model"
    DATASET = "dataset"
    METRIC = "metric"

    def __str__(self) -> str:
        return "data set" if self is Kind.DATASET else self.value

    def __lt__(self, other: "Kind") -> bool:
        return [*Kind].index(self) < [*Kind].index(other)

    @property
    def repo_type(self) -> RepoType:
        """The usual type of its repository. An old kernel can live in one of type `model`."""
        return "space" if self is Kind.METRIC else self.value


FILE_KINDS = (Kind.MODEL, Kind.DATASET, Kind.METRIC)
"""The kinds whose pin is a plain set of files."""
KIND_OF_FILES: Mapping[str, Kind] = {kind.repo_type: kind for kind in FILE_KINDS}
METRIC_PUBLISHERS = ("evaluate-metric", "evaluate-comparison", "evaluate-measurement")
"""Where `evaluate` looks for a name with no publisher, in order."""


@dataclass(frozen=True, order=True)
class Revision:
    """A repository and a ref. As on the Hub, the repository's case doesn't matter."""

    repo: str = field(compare=False)
    repo_key: str = field(init=False, repr=False)
    ref: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "repo_key", self.repo.lower())

    def __str__(self) -> str:
        return f"{self.repo}@{self.ref}"

    @property
    def publisher(self) -> str:
        return self.repo_key.partition("/")[0]

    @property
    def looks_like_commit(self) -> bool:
        return _HEX.fullmatch(self.ref.lower()) is not None

    def names(self, commit: str) -> bool:
        """Tell whether the ref is this commit's id, whole or abbreviated."""
        return self.looks_like_commit and commit.startswith(self.ref.lower())


@dataclass(frozen=True, order=True)
class Spec(Revision):
    """A request for a repository, as the calling code makes it."""

    kind: Kind = Kind.KERNEL

    @classmethod
    def parse(cls, text: str) -> "Spec":
        repo, ref = parse_name(text)
        if ref is None:
            raise KernelLockError(
                f"`{repo}` names no ref",
                f'write `{repo}@v1` for `version=1` or `{repo}@main` for `revision="main"`; '
                f"`{command('add', repo)}` writes the newest version",
            )
        return cls(repo, ref)

    @classmethod
    def of(cls, kind: Kind, text: str) -> "Spec":
        """Parse `name[@ref]`, or an address on the Hub. Only a kernel's ref has no default.

        An old name, such as `gpt2`, has no publisher.
        """
        if kind is Kind.KERNEL:
            return cls.parse(text)
        text = text.strip()
        if text.partition("@")[0].count("/") > 1:
            _refuse_bucket(text)
            text = _without_address(kind, text)
        name, at, ref = text.partition("@")
        if is_repo(f"any/{name}"):
            name = f"{METRIC_PUBLISHERS[0]}/{name}" if kind is Kind.METRIC else name
            return cls(name, _clean_ref(name, ref.strip()) if at else "main", kind)
        repo, given = parse_name(text, f"a {kind}'s name")
        return cls(repo, given or "main", kind)

    @classmethod
    def of_model(cls, text: str) -> "Spec":
        return cls.of(Kind.MODEL, text)

    @classmethod
    def of_download(cls, kind: Kind, name: str, revision: str | None) -> "Spec":
        """Return the spec that answers `hf_hub_download(name, revision=revision)`."""
        ref = (revision or "main").removeprefix("refs/heads/").removeprefix("refs/tags/")
        return cls(name, _ALIASES.get(ref, ref), kind)

    @classmethod
    def of_request(cls, repo: str, revision: str | None, version: int | str | None) -> "Spec":
        """Return the spec that answers `get_kernel(repo, revision=..., version=...)`."""
        if isinstance(version, int):
            return cls.parse(f"{repo}@v{version}")
        return cls.parse(f"{repo}@{version or revision or 'main'}")

    @property
    def title(self) -> str:
        """The spec in a sentence, which says its kind unless that is a kernel."""
        return str(self) if self.kind is Kind.KERNEL else f"the {self.kind} {self}"

    @property
    def arguments(self) -> tuple[str, ...]:
        """The words that name it to `update`. A model and a data set can have the same name."""
        return (str(self),) if self.kind is Kind.KERNEL else (f"--{self.kind.value}", str(self))

    @property
    def short(self) -> str:
        """The spec of a set of files as people write it, without the default ref."""
        return self.repo if self.ref == "main" else str(self)

    @property
    def major(self) -> int | None:
        return major_version(self.ref)

    @property
    def is_range(self) -> bool:
        """Whether the ref is an old-style range over tags, such as `>=0.1,<0.2`."""
        return _CLAUSE.match(self.ref) is not None


def any_kind(kinds: Iterable[Kind]) -> str:
    """Name kernels and these kinds, as in `kernel, model or data set`."""
    *others, last = map(str, sorted({Kind.KERNEL, *kinds}))
    return f"{', '.join(others)} or {last}" if others else last


def parse_revision(text: str) -> Revision:
    """Parse `name@commit` where the kind of the repository is not known, as in `deny`."""
    spec = Spec.of_model(text)  # A model's name has the fewest rules.
    return Revision(spec.repo, spec.ref.lower())


def parse_name(text: str, subject: str = "a kernel spec") -> tuple[str, str | None]:
    """Return the repository and the ref, if there is one, of a spec or a pasted Hub URL."""
    text = text.strip()
    if text.count("/") > 1 and (url := re.fullmatch(_URL, re.split(r"[?#]", text)[0])):
        repo, ref = url["repo"], url["at"] or url["ref"]
        ref = ref and unquote(ref)
    else:
        repo, at, ref = text.partition("@")
        repo, ref = "/".join(map(str.strip, repo.split("/"))), ref.strip() if at else None
    if not is_repo(repo):
        raise KernelLockError(f"`{text}` is not {subject}", _spelling_hint(repo))
    return repo, None if ref is None else _clean_ref(repo, ref)


def is_repo(text: str) -> bool:
    return _REPO.fullmatch(text) is not None


def is_commit(text: str) -> bool:
    return len(text) in (40, 64) and _HEX.fullmatch(text) is not None


def major_version(ref: str) -> int | None:
    match = _MAJOR.fullmatch(ref)
    return int(match[1]) if match else None


def _refuse_bucket(text: str) -> None:
    if re.match(rf"(?i){_HUB}?buckets/[^/@]+/", text):
        raise KernelLockError(
            f"`{text}` is a bucket, which has no commits, so it can't be locked",
            "upload its files to a data set's repository, and lock that",
        )


def _without_address(kind: Kind, text: str) -> str:
    """Turn the address of a data set or Space into `name[@ref]`, and leave other text as it is."""
    url = re.fullmatch(_DATA_URL, re.split(r"[?#]", text)[0])
    if url is None:
        return text
    if (actual := KIND_OF_FILES[url["type"].lower()]) is not kind:
        raise KernelLockError(
            f"`{text}` is the address of a {actual}, not of a {kind}",
            f"give it with `--{actual.value}`",
        )
    if url["rest"]:
        choice = ", and choose with `--config` or `--data-files`" if kind is Kind.DATASET else ""
        raise KernelLockError(
            f"`{text}` is a part of a {kind}, not its name", f"name it as `{url['repo']}`{choice}"
        )
    ref = url["at"] or url["ref"]
    return f"{url['repo']}@{unquote(ref)}" if ref else url["repo"]


def _clean_ref(repo: str, ref: str) -> str:
    ref = _ALIASES.get(ref, ref)
    if is_commit(ref.lower()):  # Anything shorter can be a branch or tag, whose case matters.
        return ref.lower()
    clauses = {"".join(clause.split()) for clause in ref.split(",")} - {""}
    if clauses and all(_CLAUSE.fullmatch(clause) for clause in clauses):
        return ",".join(sorted(clauses, key=lambda clause: (clause[0] in "<!", clause)))
    if _REF.fullmatch(ref) and ref.isprintable() and ref[0] not in "<>=!":
        return ref
    raise KernelLockError(
        f"`{ref}` in `{repo}@{ref}` is not a version, branch, tag or commit",
        'give a condition as `{ spec = "...", when = "cuda" }`, or with `add --when`'
        if ";" in ref
        else f"write it like `{repo}@v1`, `{repo}@main` or `{repo}@>=0.1,<0.2`",
    )


def _spelling_hint(repo: str) -> str:
    if url := re.fullmatch(_DATA_URL, repo):
        return f"give it with `--{KIND_OF_FILES[url['type'].lower()].value}`"
    if re.fullmatch(_NAME, repo):
        return f"name the publisher too, as in `kernels-community/{repo}`"
    if (match := re.fullmatch(r"(.+?)\s*(?:==|:|=| )\s*v?(\d+)", repo)) and is_repo(match[1]):
        return f"did you mean `{match[1]}@v{match[2]}`?"
    return "write it as `org/name@ref`, such as `kernels-community/activation@v1`"
