"""What a lock says, apart from how it is written."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property

from kernel_lock.lock.askers import Asker
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.file_sets import file_groups, file_texts
from kernel_lock.lock.spec import Kind, RepoType, Revision, Spec
from kernel_lock.lock.tuning import Setup, Tuning

LOCK_VERSION = 1
LOCK_VERSION_WITH_MODELS = 2
"""The version with models, so that older releases refuse the lock and don't ignore them."""
LOCK_VERSION_WITH_XET = 3
"""The version with Xet hashes.

Older releases would take one for damage, and advise a rebuild that could never sync.
"""
LOCK_VERSION_WITH_DATA = 4
"""The version with data sets or metrics, which older releases would leave unlocked."""
METADATA = "metadata.json"
SIGNATURE = "metadata.json.sigstore"

# Why a build is left out.
UNSIGNED = "unsigned"
BAD_SIGNATURE = "bad-signature"
DIGEST_MISMATCH = "digest-mismatch"
BAD_METADATA = "bad-metadata"
LICENSE = "license:"
"""The prefix of a reason that names the licence, so that a new policy can restore the build."""


@dataclass(frozen=True, kw_only=True)
class Pin(ABC):
    """The commit that answers one spec."""

    spec: Spec
    repo_type: RepoType
    commit: str
    other_repo: str | None = None
    """Where the commit is, if an override, a redirect or a rename leads elsewhere."""
    override: Spec | None = None
    required_by: tuple[Spec, ...] = ()
    """The pins that need this one. Empty if the project asks for it itself."""
    access: str | None = None
    """`private` or `gated`, if the Hub doesn't give the files to everyone."""

    @property
    def repo(self) -> str:
        """The repository that holds the files."""
        return self.other_repo or self.spec.repo

    @property
    def is_held(self) -> bool:
        """Whether the spec or its override names the commit itself, so that it can't move."""
        return (self.override or self.spec).names(self.commit)

    @property
    def is_fork(self) -> bool:
        return self.override is not None and self.override.repo_key != self.spec.repo_key

    @property
    def short_commit(self) -> str:
        return self.commit[:7]

    @property
    @abstractmethod
    def all_files(self) -> dict[str, Blob]:
        """Every file that the lock lists for the commit, by its path in the repository."""

    @property
    @abstractmethod
    def dependencies(self) -> list[Spec]:
        """The specs that a job needs along with this one."""

    @property
    @abstractmethod
    def licenses(self) -> set[str]:
        """The recorded licences. An empty string stands for files that state none."""


@dataclass(frozen=True)
class LeftOut:
    """Why a build of the commit is not locked, and so can never load."""

    reason: str
    """One of the constants above, or a reason that a newer release wrote."""
    detail: str = field(default="", compare=False)
    """More words for the command that left the build out. The lock doesn't hold them."""


@dataclass(frozen=True)
class Build:
    """One variant of a kernel: the folder `build/<name>` of its repository."""

    name: str
    files: Mapping[str, Blob]
    metadata: str | None = None
    """The SHA-256 of `metadata.json`, from which the fields below come."""
    id: str | None = None
    depends: tuple[Spec, ...] = ()
    python_depends: tuple[str, ...] = ()
    kernels_minver: str | None = None
    archs: tuple[str, ...] = ()
    layout: str = "files"
    signer: str | None = None
    """The identity that signed the metadata, set only once the signature has been verified."""
    signer_rule: str | None = None
    """A hash of the settings that verified the signature, so that a change shows."""
    license: str | None = None
    """The licence: empty if the metadata states none, and `None` if it was not recorded."""
    code_url: str | None = None
    """The git repository that the build was made from."""
    code_commit: str | None = None
    code_is_dirty: bool = False
    """Whether the build was made with changes that `code_commit` lacks."""

    @property
    def lacks_origin(self) -> bool:
        """Whether the build was locked by a release that recorded no licence and source."""
        return self.metadata is not None and self.license is None

    @property
    def has_signature(self) -> bool:
        return SIGNATURE in self.files

    def repo_path(self, path: str) -> str:
        return f"build/{self.name}/{path}"


@dataclass(frozen=True, kw_only=True)
class KernelPin(Pin):
    """A pin of a kernel, with the builds that may load."""

    trusted_publisher: bool
    builds: Mapping[str, Build]
    left_out: Mapping[str, LeftOut] = field(default_factory=dict)
    tuning: Mapping[Setup, Tuning] = field(default_factory=dict)
    """What `kernel-lock tune` recorded for the commit, for each GPU and compiler."""

    def why_left_out(self, name: str) -> str:
        return self.left_out[name].detail or f"{name} ({self.left_out[name].reason})"

    @property
    def lacks_origins(self) -> bool:
        return any(build.lacks_origin for build in self.builds.values())

    @property
    def dependencies(self) -> list[Spec]:
        return sorted({spec for build in self.builds.values() for spec in build.depends})

    @property
    def all_files(self) -> dict[str, Blob]:
        return files_of_builds(self.builds.values())

    @property
    def licenses(self) -> set[str]:
        return {build.license or "" for build in self.builds.values() if not build.lacks_origin}

    def file_groups(self) -> dict[tuple[str, ...], dict[str, Blob]]:
        """Return the files in groups, each under the names of the builds that share them."""
        return file_groups({name: build.files for name, build in self.builds.items()})


@dataclass(frozen=True)
class FileChoice:
    """Which files of a model to lock, for a declaration or for another model."""

    files: tuple[str, ...] | None = None
    """Exact paths, or `None` for the default files."""
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    """Globs that overrule the other fields, unless `files` or `include` names the very path."""
    gguf_file: str | None = None
    subfolders: tuple[str, ...] = ("",)
    """The folders in which to look for the default files."""
    small_files: bool = False
    """Whether to add the whole repository's default files that are neither weights nor large."""


@dataclass(frozen=True, kw_only=True)
class FilesPin(Pin):
    """A pin of a whole commit, such as a model's. A job may read any of its files."""

    repo_type: RepoType = field(init=False)
    files: Mapping[str, Blob]
    """The files that `sync` and `bundle` carry."""
    other_files: Mapping[str, Blob] = field(default_factory=dict)
    """The rest of the commit, which is fetched only if a job asks for it."""
    license: str | None = None
    pipeline_tag: str | None = None
    library_name: str | None = None
    tags: tuple[str, ...] = ()
    depends: Mapping[Spec, FileChoice] | None = None
    """The files needed of each model that this one refers to, or `None` if not yet read."""
    excluded: frozenset[str] = frozenset()
    """The paths among `other_files` that the project's `exclude` keeps from a job."""
    indexes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """What an index of shards or components names, where the files' names suggest otherwise."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "repo_type", self.spec.kind.repo_type)

    @cached_property
    def all_files(self) -> dict[str, Blob]:
        """Every listed file, carried or not, sorted by path."""
        return dict(sorted({**self.other_files, **self.files}.items()))

    @property
    def dependencies(self) -> list[Spec]:
        return list(self.depends or ())

    @property
    def licenses(self) -> set[str]:
        return {self.license or ""}

    def blob(self, path: str) -> Blob | None:
        """Return the content of a file of the commit, or `None` if it has no such file."""
        return self.files.get(path) or self.other_files.get(path)

    @property
    def readable_files(self) -> dict[str, Blob]:
        """The files that a job may read: all but the excluded ones."""
        return {path: blob for path, blob in self.all_files.items() if path not in self.excluded}

    @property
    def size(self) -> int:
        """The bytes of the carried files, counting each content once."""
        return sum(blob.size for blob in set(self.files.values()))

    @property
    def lists_whole_commit(self) -> bool:
        return True

    def joined(self, twin: "FilesPin") -> "FilesPin":
        """Return the pin with all that another pin of the same commit carries or admits."""
        files = {**self.files, **twin.files}
        others = {**self.other_files, **twin.other_files}
        return replace(
            self,
            files=files,
            other_files={path: blob for path, blob in others.items() if path not in files},
            excluded=self.excluded & twin.excluded,
        )


Config = Mapping[str, tuple[str, ...]] | str
"""The globs of each split or, where the card leaves those to the files' names, their folder."""


@dataclass(frozen=True, kw_only=True)
class DatasetPin(FilesPin):
    """A pin of a data set. `project/data_files.py` says which files belong to what."""

    configs: Mapping[str, Config] = field(default_factory=dict)
    """The configs that the card declares, in its order."""
    default_config: str | None = None
    streamed: tuple[str, ...] = ()
    """Globs for the files that a job reads from the Hub bit by bit, unless they are carried."""
    listed: tuple[str, ...] | None = None
    """Globs for the files that the lock lists, if the commit has too many to list them all."""
    samples: tuple[str, ...] = ()
    """Further listed files, from which `datasets` learns the format of the unlisted ones."""

    @property
    def lists_whole_commit(self) -> bool:
        return self.listed is None

    def joined(self, twin: FilesPin) -> FilesPin:
        pin = super().joined(twin)
        assert isinstance(pin, DatasetPin) and isinstance(twin, DatasetPin)
        listed = self.listed and twin.listed and (*self.listed, *twin.listed)
        return replace(pin, streamed=(*self.streamed, *twin.streamed), listed=listed)


@dataclass(frozen=True, kw_only=True)
class MetricPin(FilesPin):
    """A pin of the Space that holds a metric's code."""

    external_imports: tuple[str, ...] = ()
    """The addresses on other hosts from which `evaluate` takes more code. They are not locked."""
    is_shadowed: bool = False
    """Whether its name alone means another publisher's Space, which `evaluate` tries first."""


@dataclass(frozen=True)
class Lock:
    """The pins, who asks for them, and the specs that have no pin on purpose."""

    pins: Mapping[Spec, Pin] = field(default_factory=dict)
    declined: frozenset[Spec] = frozenset()
    set_aside: Mapping[Spec, KernelPin] = field(default_factory=dict)
    """The pins that kernels had before an override, and get back once it is removed.

    They include the kernels' dependencies. They never load, and a lazy read leaves them out.
    """
    askers: tuple[Asker, ...] = ()
    absent: frozenset[Spec] = frozenset()
    """Optional kernels for which the Hub had no such ref. A request fails as it would there."""
    excluded: frozenset[Spec] = frozenset()
    """Kernels that a model or package asks for, and that the declarations leave out."""
    skipped: frozenset[Spec] = frozenset()
    """Kernels that a model or package asks for, and that could not be locked."""
    unlocked: Mapping[Kind, tuple[str, ...]] = field(default_factory=dict)
    """Globs for the repositories that a job may read from the Hub, for the kinds that have any."""
    denied: Mapping[Revision, str] = field(default_factory=dict)
    """The fingerprint of each commit in `deny`, which is empty if only its id is denied."""
    unknown_keys: tuple[str, ...] = ()
    """Keys that a newer release wrote, and that a rewrite would drop."""

    @classmethod
    def of(cls, pins: Iterable[Pin], declined: Iterable[Spec] = ()) -> "Lock":
        ordered = sorted(pins, key=lambda pin: pin.spec)
        return cls(pins={pin.spec: pin for pin in ordered}, declined=frozenset(declined))

    @cached_property
    def kernels(self) -> Mapping[Spec, KernelPin]:
        return {spec: pin for spec, pin in self.pins.items() if isinstance(pin, KernelPin)}

    @cached_property
    def file_pins(self) -> Mapping[Spec, FilesPin]:
        """The pins of models, data sets and metrics."""
        return {spec: pin for spec, pin in self.pins.items() if isinstance(pin, FilesPin)}

    @cached_property
    def models(self) -> Mapping[Spec, FilesPin]:
        return {spec: pin for spec, pin in self.file_pins.items() if spec.kind is Kind.MODEL}

    @cached_property
    def datasets(self) -> Mapping[Spec, DatasetPin]:
        return {spec: pin for spec, pin in self.pins.items() if isinstance(pin, DatasetPin)}

    @cached_property
    def metrics(self) -> Mapping[Spec, MetricPin]:
        return {spec: pin for spec, pin in self.pins.items() if isinstance(pin, MetricPin)}

    @cached_property
    def kinds(self) -> frozenset[Kind]:
        return frozenset(spec.kind for spec in self.pins)

    @property
    def pins_by_kind(self) -> list[Pin]:
        """The pins in the order in which commands report them: kernels first."""
        return sorted(self.pins.values(), key=lambda pin: pin.spec.kind)

    def with_pins(self, pins: Iterable[Pin]) -> "Lock":
        """Add pins, replacing any with the same spec."""
        return replace(self, pins={**self.pins, **{pin.spec: pin for pin in pins}})

    def answer(self, spec: Spec) -> KernelPin | None:
        """Return the spec's own pin or, if the spec asks for a commit, any pin at that commit."""
        if spec in self.kernels or not spec.looks_like_commit:
            return self.kernels.get(spec)
        matches = [pin for pin in self.pins_of(spec.repo) if spec.names(pin.commit)]
        return matches[0] if len({pin.commit for pin in matches}) == 1 else None

    @property
    def version(self) -> int:
        pins = (*self.pins.values(), *self.set_aside.values())
        if self.datasets or self.metrics:
            return LOCK_VERSION_WITH_DATA
        if any(blob.is_xet for pin in pins for blob in pin.all_files.values()):
            return LOCK_VERSION_WITH_XET
        return LOCK_VERSION_WITH_MODELS if self.models else LOCK_VERSION

    @property
    def file_commits(self) -> list[FilesPin]:
        """One of `file_pins` for each commit, with every file that any pin carries of it."""
        pins = map(self.with_twins, self.file_pins.values())
        return list({(pin.repo_type, pin.repo.lower(), pin.commit): pin for pin in pins}.values())

    def pins_named(self, name: str, kind: Kind = Kind.MODEL) -> list[FilesPin]:
        """Return the pins of one repository, which may be asked for by its old or its new name."""
        return self._file_pins_by_name.get((kind, name.lower()), [])

    @cached_property
    def _file_pins_by_name(self) -> dict[tuple[Kind, str], list[FilesPin]]:
        named: dict[tuple[Kind, str], list[FilesPin]] = {}
        for spec, pin in self.file_pins.items():
            for name in {spec.repo_key, pin.repo.lower()}:
                named.setdefault((spec.kind, name), []).append(pin)
        return named

    def files_for(self, wanted: Spec) -> FilesPin | None:
        """Return the pin that answers a request for a model, data set or metric.

        One that is declared as `NAME@COMMIT` also answers for `main`, so that a project can hold
        it without a change to its code.
        """
        pins = self.pins_named(wanted.repo, wanted.kind)
        matches = [pin for pin in pins if pin.spec == wanted]
        matches = matches or [pin for pin in pins if pin.spec.ref == wanted.ref]
        matches = matches or [pin for pin in pins if wanted.names(pin.commit)]
        if not matches and wanted.ref == "main":
            matches = [pin for pin in pins if pin.is_held]
        is_one_commit = len({pin.commit for pin in matches}) == 1
        return self.with_twins(matches[0]) if is_one_commit else None

    def model_for(self, name: str, revision: str | None = None) -> FilesPin | None:
        return self.files_for(Spec.of_download(Kind.MODEL, name, revision))

    def with_twins(self, pin: FilesPin) -> FilesPin:
        """Join a pin with the others of its commit.

        A library turns a ref into its commit first, and then can't say which pin it meant.
        """
        for twin in self.pins_named(pin.repo, pin.spec.kind):
            if twin.commit == pin.commit and twin.spec != pin.spec:
                pin = pin.joined(twin)
        return pin

    def refs_of(self, pin: FilesPin) -> list[str]:
        """Return the branches and tags for which one of `file_pins` answers."""
        answers = {
            ref: self.files_for(replace(pin.spec, ref=ref)) for ref in (pin.spec.ref, "main")
        }
        refs = (ref for ref, each in answers.items() if each and each.commit == pin.commit)
        return [ref for ref in refs if ref != pin.commit]

    def leaves_unlocked(self, name: str, kind: Kind = Kind.MODEL) -> bool:
        """Tell whether a job may read this repository from the Hub, though it has no pin."""
        globs = (glob.lower() for glob in self.unlocked.get(kind, ()))
        return kind not in self.kinds or any(fnmatchcase(name.lower(), glob) for glob in globs)

    def covers(self, spec: Spec) -> bool:
        return spec in self.declined or spec in self.absent or self.answer(spec) is not None

    @property
    def has_torch_builds(self) -> bool:
        return any(name.startswith("torch") for pin in self.kernels.values() for name in pin.builds)

    @property
    def has_tuning(self) -> bool:
        return any(pin.tuning for pin in self.kernels.values())

    def askers_of(self, spec: Spec) -> list[Asker]:
        return [asker for asker in self.askers if spec in asker.needs]

    def with_dependencies(
        self, root: KernelPin, builds_of: Callable[[Spec], Iterable[Build]] | None = None
    ) -> list[KernelPin]:
        """Return `root` and everything that it depends on.

        `builds_of` chooses the builds whose dependencies count. By default all do.
        """
        pins = {root.spec: root}
        for pin in (queue := [root]):
            builds = builds_of(pin.spec) if builds_of else pin.builds.values()
            for spec in (spec for build in builds for spec in build.depends):
                if (dependency := self.answer(spec)) and dependency.spec not in pins:
                    queue.append(pins.setdefault(dependency.spec, dependency))
        return list(pins.values())

    def closure(self, root: Spec) -> list[Pin]:
        """Return the pin that answers `root`, of any kind, and every pin that it depends on."""
        pins: dict[Spec, Pin] = {}
        for spec in (queue := [root]):
            if (pin := self._answering(spec)) and pin.spec not in pins:
                pins[pin.spec] = pin
                queue += pin.dependencies
        return list(pins.values())

    def _answering(self, spec: Spec) -> Pin | None:
        if spec in self.pins:
            return self.pins[spec]
        pin = self.answer(spec) if spec.kind is Kind.KERNEL else self.files_for(spec)
        return pin and self.pins[pin.spec]

    def trusts(self, name: str, *, forks: bool = True) -> bool | None:
        """Tell whether a repository, or a whole publisher, loads without `trust_remote_code`.

        The answer is `None` if nothing of it is locked. With `forks`, a fork that an override names
        is trusted.
        """
        pins = [
            p for spec, p in self.kernels.items() if name.lower() in (spec.repo_key, spec.publisher)
        ]
        return (
            all(pin.trusted_publisher or (forks and pin.is_fork) for pin in pins) if pins else None
        )

    def pins_of(self, repo: str) -> list[KernelPin]:
        return [pin for spec, pin in self.kernels.items() if spec.repo_key == repo.lower()]


def files_of_builds(builds: Iterable[Build]) -> dict[str, Blob]:
    """Return the files of the builds, by their paths in the repository."""
    return {build.repo_path(path): blob for build in builds for path, blob in build.files.items()}


def stored_size(builds: Iterable[Build]) -> int:
    """Return the bytes that these builds take in a cache, which holds each content once."""
    return sum(blob.size for blob in {blob for build in builds for blob in build.files.values()})


def build_hash(build: Build) -> str:
    """Hash a build's name and files, except for its signature, which may be added later."""
    texts = file_texts(build.files)
    files = [[path, texts[path]] for path in sorted(texts) if path != SIGNATURE]
    text = json.dumps([build.name, files], separators=(",", ":"))
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def build_hashes(pin: KernelPin) -> frozenset[str]:
    return frozenset(map(build_hash, pin.builds.values()))
