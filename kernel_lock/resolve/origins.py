"""Reading the metadata of locked builds again, for what the lock doesn't hold."""

from collections.abc import Iterable

from kernel_lock.hub.api import Api, Commit
from kernel_lock.hub.repo import Repo
from kernel_lock.lock.digest import parse_metadata
from kernel_lock.lock.model import METADATA, Build, Pin
from kernel_lock.lock.origin import with_origin
from kernel_lock.lock.table import Document, Table
from kernel_lock.resolve.builds import fetch_documents


def with_origins(api: Api, pin: Pin) -> Pin:
    """Fill in the licences and sources that an older lock lacks."""
    lacking = [build for build in pin.builds.values() if build.lacks_origin]
    metadata = _metadata(api, Commit(Repo.of(pin), pin.commit), lacking)
    filled = {build.name: with_origin(build, metadata[build.name].values) for build in lacking}
    return pin._replace(builds={**pin.builds, **filled})


def stated_versions(api: Api, commit: Commit, builds: Iterable[Build]) -> set[int]:
    stated = (each.values.get("version") for each in _metadata(api, commit, builds).values())
    return {version for version in stated if type(version) is int}


def _metadata(api: Api, commit: Commit, builds: Iterable[Build]) -> dict[str, Table]:
    described = [build for build in builds if METADATA in build.files]
    files = {build.repo_path(METADATA): build.files[METADATA] for build in described}
    contents = fetch_documents(api, commit, files) if files else {}
    document = Document(f"a {METADATA} of {commit.repo}", "", "pin another commit")
    return {
        each.name: parse_metadata(contents[each.files[METADATA]], document) for each in described
    }
