"""What a project declares: its kernels, models, data, targets and rules."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from kernel_lock.lock.askers import DECLARED, EVERYWHERE, Asker, Need
from kernel_lock.lock.pins import FileChoice
from kernel_lock.lock.spec import Kind, Revision, Spec
from kernel_lock.lock.target import Target
from kernel_lock.project.data_entries import Dataset
from kernel_lock.project.entries import Kernel, Model, Package
from kernel_lock.project.policy import Policy
from kernel_lock.text import closest_repo

GITHUB_ISSUER = "https://token.actions.githubusercontent.com"


@dataclass(frozen=True)
class Signer:
    """An identity whose signature is accepted."""

    identity: str
    issuer: str = GITHUB_ISSUER
    repository: str | None = None
    """The repository that the build must come from, as any other could call the same workflow."""


@dataclass(frozen=True, kw_only=True)
class Declarations:
    """The contents of `[tool.kernel-lock]`."""

    kernels: Mapping[Spec, Kernel] = field(default_factory=dict)
    models: tuple[Model, ...] = ()
    datasets: tuple[Dataset, ...] = ()
    metrics: tuple[Spec, ...] = ()
    unlocked: Mapping[Kind, tuple[str, ...]] = field(default_factory=dict)
    packages: tuple[Package, ...] = ()
    exclude: frozenset[Spec] = frozenset()
    targets: tuple[Target, ...] = ()
    lockfile: str | None = None
    overrides: Mapping[Spec, Spec] = field(default_factory=dict)
    declined: frozenset[Spec] = frozenset()
    require_signatures: bool | frozenset[str] = False
    signers: Mapping[str, tuple[Signer, ...]] = field(default_factory=dict)
    trust_root: str | None = None
    policy: Policy = field(default_factory=Policy)
    inherited: frozenset[Spec] = frozenset()
    """The kernels whose overrides come from the file that `extends` names.

    Such an override doesn't declare its kernel, and can't be removed from this project.
    """

    @property
    def roots(self) -> list[Spec]:
        """Return the kernels that the project declares, in `kernels` or by an override."""
        return sorted({*self.kernels, *(self.overrides.keys() - self.inherited)} - self.declined)

    @property
    def models_and_packages(self) -> list[Model | Package]:
        """Return the declared models and packages whose kernels are to be locked."""
        return [*(model for model in self.models if model.locks_kernels), *self.packages]

    @property
    def file_choices(self) -> dict[Spec, list[FileChoice]]:
        """Return the specs whose files are declared. A model has the choice of each entry."""
        specs = (*(entry.spec for entry in self.datasets), *self.metrics)
        choices: dict[Spec, list[FileChoice]] = {spec: [] for spec in specs}
        for model in self.models:
            if model.choice and (spec := model.spec):
                choices.setdefault(spec, []).append(model.choice)
        return choices

    def datasets_at(self, spec: Spec) -> list[Dataset]:
        return [entry for entry in self.datasets if entry.spec == spec]

    @property
    def named(self) -> list[Spec]:
        return sorted({*self.roots, *self.declined})

    def without(self, specs: Collection[Spec]) -> "Declarations":
        own = set(specs) - self.inherited
        return replace(
            self,
            kernels={spec: entry for spec, entry in self.kernels.items() if spec not in specs},
            overrides={spec: other for spec, other in self.overrides.items() if spec not in own},
            declined=self.declined - own,
            datasets=tuple(entry for entry in self.datasets if entry.spec not in specs),
            metrics=tuple(spec for spec in self.metrics if spec not in specs),
        )

    def with_kernels(self, kernels: Iterable[Kernel]) -> "Declarations":
        """Add these entries. An existing entry keeps each setting that the new one doesn't give."""
        entries, exclude = dict(self.kernels), self.exclude
        for new in kernels:
            exclude -= {new.spec}
            old = entries.get(new.spec, new)
            when = old.need.when if new.need.when == EVERYWHERE else new.need.when
            need = Need(when, old.need.optional or new.need.optional)
            entries[new.spec] = Kernel(old.spec, need, new.asked_by or old.asked_by)
        return replace(self, kernels=entries, exclude=exclude)

    def with_entries(self, entries: Iterable[Model | Package]) -> "Declarations":
        askers = dict.fromkeys([*self.models, *self.packages, *entries])
        return replace(
            self,
            models=tuple(each for each in askers if isinstance(each, Model)),
            packages=tuple(each for each in askers if isinstance(each, Package)),
        )

    def with_model(self, new: Model) -> "Declarations":
        """Add a model, replacing any entry with the same name and options."""
        models = {model.identity: model for model in (*self.models, new)}
        return replace(self, models=tuple(models.values()))

    def with_dataset(self, new: Dataset) -> "Declarations":
        """Add a data set, replacing any entry with the same identity, or with no data."""
        entries = {
            new.identity if each.spec == new.spec and each.is_empty else each.identity: each
            for each in (*self.datasets, new)
        }
        return replace(self, datasets=tuple(entries.values()))

    def with_metric(self, spec: Spec) -> "Declarations":
        return replace(self, metrics=tuple(dict.fromkeys([*self.metrics, spec])))

    def with_denials(self, commits: Iterable[Revision]) -> "Declarations":
        return replace(self, policy=replace(self.policy, deny=self.policy.deny.union(commits)))

    def without_entries(self, entries: Collection[Model | Package]) -> "Declarations":
        return replace(
            self,
            models=tuple(each for each in self.models if each not in entries),
            packages=tuple(each for each in self.packages if each not in entries),
        )

    def wanted(self, askers: Iterable[Asker]) -> set[Spec]:
        """Return the kernels that these askers need on the declared targets, if any are given."""
        return {
            spec
            for asker in askers
            for spec, need in asker.needs.items()
            if not self.targets or any(target.meets(need.when) for target in self.targets)
        } - self.exclude

    def callers(self, askers: Iterable[Asker]) -> list[Asker]:
        """Return the lock's records of who asks for each declared kernel, and on what hardware.

        An entry with no settings needs no record, unless one of `askers` needs its kernel too.
        """
        shared = {spec for asker in askers for spec in asker.needs}
        needs: defaultdict[str, dict[Spec, Need]] = defaultdict(dict)
        for spec, entry in self.kernels.items():
            if entry != Kernel(spec) or spec in shared:
                needs[entry.asked_by or DECLARED][spec] = entry.need
        return [Asker(kind="caller", name=name, needs=needs[name]) for name in sorted(needs)]

    def misspelt_override_warnings(self, locked: Iterable[Spec]) -> Iterator[str]:
        """Yield a warning for each override that seems to misspell a kernel."""
        repos = {spec.repo_key for spec in {*self.kernels, *set(locked).difference(self.overrides)}}
        for spec in sorted({*self.overrides, *self.declined} - self.inherited):
            if spec.repo_key not in repos and (likely := closest_repo(spec.repo_key, repos)):
                yield f"the override for {spec} matches no declared kernel; did you mean {likely}?"

    def requires_signature(self, publisher: str) -> bool:
        if isinstance(self.require_signatures, bool):
            return self.require_signatures
        return publisher in self.require_signatures
