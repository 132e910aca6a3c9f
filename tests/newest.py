"""The environment of `scripts/test --newest`, with the newest release of each library we patch.

Run as a module, this builds it and prints its Python. It starts as hard links to this environment's
packages, so pip installs only what is newer, and never torch.
"""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import distributions, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests import environments

LIBRARIES = [
    "huggingface-hub",
    "kernels",
    "transformers",
    "diffusers",
    "peft",
    "datasets",
    "evaluate",
]
# The files whose tests run these libraries or the servers, and expect what stock does.
_FILES = {
    "test_carried_files.py",
    "test_datasets.py",
    "test_hub_surface.py",
    "test_job_cache.py",
    "test_libraries.py",
    "test_like_stock.py",
    "test_metrics.py",
    "test_model_hook.py",
    "test_model_libraries.py",
    "test_newest.py",
    "test_other_hosts.py",
    "test_ray.py",
    "test_real_files.py",
    "test_real_requests.py",
    "test_recorded_models.py",
    "test_releases.py",
    "test_servers.py",
    "test_targets.py",
    "test_upstream_locks.py",
    "test_xet.py",
}
_OLDER = [name for name, pins in (environments.RELEASES | environments.DATASETS).items() if pins]


def is_differential(item):
    """Tell whether a test compares us with stock, on the releases that are installed."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    is_older = any(isinstance(each, str) and each in _OLDER for each in parameters)
    reads_the_docs = item.name.startswith("test_the_table_of_supported_releases")
    return item.path.name in _FILES and not (is_older or reads_the_docs)


def main():
    tested = {name: version(name) for name in LIBRARIES}
    tested |= {name: _pins(pins)[name].lstrip("=") for name, pins in environments.SERVERS.items()}
    newest = {name: _pip_json("index", "versions", "--json", name)["latest"] for name in tested}
    for name, release in newest.items():
        news = "" if release == tested[name] else f"  (the other tests have {tested[name]})"
        print(f"{name:16} {release}{news}", file=sys.stderr)

    folder = environments.ROOT / ".cache" / "newest"
    installed = sorted(f"{each.name} {each.version}" for each in distributions())
    with environments.unless_built(folder, (newest, installed, environments.SERVERS)) as must_build:
        if must_build:
            python = _copy_this_environment(folder)
            environments.pip_install(python, "--upgrade", *LIBRARIES, f"torch=={version('torch')}")
            newer = [name for name in environments.SERVERS if newest[name] != tested[name]]
            servers = {name: server_requirements(name, newest[name]) for name in newer}
            facts = {"releases": newest, "servers": servers}
            (folder / environments.NEWEST_FACTS).write_text(json.dumps(facts))
    print(folder / "bin" / "python")


def server_requirements(name, release):
    """Return the packages that the tests give a server, in the versions that this release wants."""
    dry_run = ["--dry-run", "--no-deps", "--ignore-installed", "--quiet", "--report", "-"]
    (server,) = _pip_json("install", *dry_run, f"{name}=={release}")["install"]
    declared = map(Requirement, server["metadata"].get("requires_dist", ()))
    wanted = {
        canonicalize_name(each.name): str(each.specifier)
        for each in declared
        if not each.marker or each.marker.evaluate({"extra": ""})
    }
    wanted[name] = f"=={release}"
    pins = _pins(environments.SERVERS[name])
    return " ".join(package + wanted.get(package, pin) for package, pin in pins.items())


def _pins(text):
    return {each.name: str(each.specifier) for each in map(Requirement, text.split())}


def _pip_json(*arguments):
    command = [sys.executable, "-m", "pip", *arguments]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def _copy_this_environment(folder):
    """Copy by hard links. pip replaces a file and never edits one, so the original is safe."""
    python = environments.create(folder)
    ours, theirs = map(environments.site_packages, (sys.executable, python))
    shutil.copytree(ours, theirs, symlinks=True, copy_function=_link_or_copy, dirs_exist_ok=True)
    for script in Path(sys.executable).parent.iterdir():
        if not (copy := folder / "bin" / script.name).exists() and script.is_file():
            copy.write_bytes(script.read_bytes().replace(*map(os.fsencode, (sys.prefix, folder))))
            copy.chmod(0o755)
    return python


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:  # Another file system.
        shutil.copy2(source, target)


if __name__ == "__main__":
    main()
