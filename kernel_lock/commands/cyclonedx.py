"""Writing a lock as a CycloneDX SBOM. Equal locks always give the same text."""

import uuid
from collections.abc import Iterable, Iterator

from cyclonedx.model import (
    ExternalReference,
    ExternalReferenceType,
    HashAlgorithm,
    HashType,
    Property,
    XsUri,
)
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Commit, Component, ComponentType, Pedigree
from cyclonedx.model.dependency import Dependency
from cyclonedx.model.license import DisjunctiveLicense, License, LicenseExpression
from cyclonedx.output.json import JsonV1Dot6
from cyclonedx.spdx import is_supported_id
from packageurl import PackageURL

from kernel_lock.lock.metadata import source_page
from kernel_lock.lock.pins import (
    METADATA,
    Build,
    DatasetPin,
    FilesPin,
    KernelPin,
    Lock,
    MetricPin,
    Pin,
)
from kernel_lock.lock.spec import Kind
from kernel_lock.lock.writer import render_lock
from kernel_lock.project.data_usage import DataUsage
from kernel_lock.project.rules import spdx_expression

# An SBOM names the Hub itself, even if the lock was made through a mirror.
_HUB = "https://huggingface.co"
_TYPES = {
    Kind.MODEL: ComponentType.MACHINE_LEARNING_MODEL,
    Kind.DATASET: ComponentType.DATA,
    Kind.METRIC: ComponentType.LIBRARY,
}


def render_sbom(lock: Lock, name: str) -> str:
    bom = Bom(serial_number=uuid.uuid5(uuid.NAMESPACE_URL, f"{name}\n{render_lock(lock)}"))
    bom.metadata.timestamp = None  # type: ignore[assignment]
    root = bom.metadata.component = Component(
        name=name, type=ComponentType.APPLICATION, bom_ref="lock"
    )
    components = {spec: _kernel(pin) for spec, pin in lock.kernels.items()}
    components |= {spec: _repository(pin) for spec, pin in lock.file_pins.items()}
    bom.components.update(components.values())
    declared = [components[spec] for spec, pin in lock.pins.items() if not pin.required_by]
    # `Bom.register_dependency` searches the whole graph at each call.
    bom.dependencies.add(_dependency(root, declared))
    for spec, kernel in lock.kernels.items():
        needed = [
            components[each.spec] for each in filter(None, map(lock.answer, kernel.dependencies))
        ]
        bom.dependencies.add(_dependency(components[spec], needed))
    for spec, pin in lock.file_pins.items():
        needed = [components[each] for each in pin.dependencies if each in components]
        bom.dependencies.add(_dependency(components[spec], needed))
    return JsonV1Dot6(bom).output_as_string(indent=2) + "\n"


def _dependency(user: Component, needed: Iterable[Component]) -> Dependency:
    return Dependency(user.bom_ref, [Dependency(each.bom_ref) for each in needed])


def _kernel(pin: KernelPin) -> Component:
    publisher, _, name = pin.repo.partition("/")
    is_kernel = pin.repo_type == "kernel"  # A model-type repository of its name is another one.
    home = f"{_HUB}/kernels" if is_kernel else _HUB
    builds = pin.builds.values()
    page = XsUri(f"{home}/{pin.repo}/tree/{pin.commit}")
    return Component(
        type=ComponentType.LIBRARY,
        bom_ref=str(pin.spec),
        group=publisher,
        name=name,
        version=pin.commit,
        purl=_purl(pin, home),
        licenses=_licenses(build.license for build in builds),
        external_references=[
            ExternalReference(type=ExternalReferenceType.DISTRIBUTION, url=page),
            *_sources(pin, builds),
        ],
        properties=_properties(
            spec=[str(pin.spec)], trusted_publisher=[str(pin.trusted_publisher).lower()]
        ),
        components=[_build(pin, build) for build in builds],
    )


def _build(pin: KernelPin, build: Build) -> Component:
    """Describe a build, its metadata and its large files."""
    hashes = {path: blob.sha256 for path, blob in build.files.items() if not blob.in_git}
    if build.metadata:
        hashes[METADATA] = build.metadata
    commit = build.code_commit
    return Component(
        type=ComponentType.FILE,
        bom_ref=f"{pin.spec}:build/{build.name}",
        name=f"{pin.repo}/build/{build.name}",
        licenses=_licenses([build.license]),
        external_references=_sources(pin, [build]),
        pedigree=Pedigree(commits=[Commit(uid=commit)]) if commit else None,
        properties=_properties(
            depends=map(str, build.depends),
            python_depends=build.python_depends,
            archs=build.archs,
            signer=filter(None, [build.signer]),
            code_is_dirty=["true"] if build.code_is_dirty else [],
        ),
        components=[
            _file(str(pin.spec), pin.repo, build.repo_path(path), digest)
            for path, digest in hashes.items()
        ],
    )


def _repository(pin: FilesPin) -> Component:
    """Describe a model, data set or metric with its carried files, so that code is listed too."""
    kind, (publisher, _, name) = pin.spec.kind, pin.repo.rpartition("/")
    reference = f"{kind.value}:{pin.spec}"  # Pins of different kinds can have the same spec.
    home = _HUB if kind is Kind.MODEL else f"{_HUB}/{pin.repo_type}s"
    page = XsUri(f"{home}/{pin.repo}/tree/{pin.commit}")
    return Component(
        type=_TYPES[kind],
        bom_ref=reference,
        group=publisher or None,
        name=name,
        version=pin.commit,
        purl=_purl(pin, home),
        licenses=_licenses([pin.license]),
        external_references=[ExternalReference(type=ExternalReferenceType.DISTRIBUTION, url=page)],
        properties=_properties(spec=[str(pin.spec)], **_facts(pin)),
        components=[
            _file(reference, pin.repo, path, blob.sha256) for path, blob in pin.files.items()
        ],
    )


def _facts(pin: FilesPin) -> dict[str, Iterable[str]]:
    if isinstance(pin, DatasetPin):
        usage = DataUsage(pin)
        return {
            "config": usage.configs("carried"),
            "streamed_config": usage.configs("streamed"),
            "streamed": pin.streamed,
        }
    return {"external_import": pin.external_imports} if isinstance(pin, MetricPin) else {}


def _purl(pin: Pin, home: str) -> PackageURL:
    """Return a pin's package URL. With no `repository_url`, it would name a model."""
    publisher, _, name = pin.repo.rpartition("/")
    qualifiers = {} if home == _HUB else {"repository_url": home}
    return PackageURL("huggingface", publisher or None, name, pin.commit, qualifiers)


def _file(owner: str, repo: str, path: str, sha256: str | None) -> Component:
    """Describe a file, with its SHA-256 if known. CycloneDX has no name for our other hashes."""
    return Component(
        type=ComponentType.FILE,
        bom_ref=f"{owner}:{path}",
        name=f"{repo}/{path}",
        hashes=[HashType(alg=HashAlgorithm.SHA_256, content=sha256)] if sha256 else [],
    )


def _licenses(stated: Iterable[str | None]) -> list[License]:
    """Return the licences as CycloneDX takes them: one expression, or a list of ids and names."""
    names = sorted({spdx_expression(text) or text for text in set(stated) if text})
    if all(map(spdx_expression, names)) and not all(map(is_supported_id, names)):
        parts = (f"({name})" if " " in name and len(names) > 1 else name for name in names)
        return [LicenseExpression(" AND ".join(parts))]
    return [
        DisjunctiveLicense(id=name) if is_supported_id(name) else DisjunctiveLicense(name=name)
        for name in names
    ]


def _sources(pin: KernelPin, builds: Iterable[Build]) -> list[ExternalReference]:
    pages = filter(None, {source_page(pin, build) for build in builds})
    return [ExternalReference(type=ExternalReferenceType.VCS, url=XsUri(page)) for page in pages]


def _properties(**lists: Iterable[str]) -> Iterator[Property]:
    for key, values in lists.items():
        name = f"kernel-lock:{key.replace('_', '-')}"
        yield from (Property(name=name, value=value) for value in values)
