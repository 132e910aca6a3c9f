"""The offline gate: does the lock still say what the project needs?"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from kernel_lock.findings import Finding, with_verdict
from kernel_lock.lock.declarations import Declarations
from kernel_lock.lock.model import Lock
from kernel_lock.lock.project import Project
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.selection import Gap, select
from kernel_lock.lock.spec import Spec
from kernel_lock.lock.staleness import differences
from kernel_lock.lock.target import Target
from kernel_lock.parallel import parallel_map
from kernel_lock.resolve.libraries import LIBRARIES, BrokenLibraryError, Library, find_library
from kernel_lock.resolve.signatures import unverified_builds
from kernel_lock.text import command, count, some


def check_project(project: Project, targets: list[Target], python: str | None) -> list[Finding]:
    """`targets` stand in for the declared ones. With them, a lock is enough."""
    declarations = project.pyproject().declarations if targets else project.declarations()
    if declarations and not project.lock_path.exists():
        message = f"there is no lock at {project.lock_path}"
        return [Finding(code="no-lock", message=message, remedy="run `kernel-lock lock`")]
    lock = read_lock(project.lock_path)
    targets = targets or list(declarations.targets if declarations else ())
    findings = [
        *(check_declarations(declarations, lock) if declarations else ()),
        *map(gap_finding, select(lock, targets).gaps),
        *check_libraries(lock, python),
    ]
    scope = f", with builds for {count(len(targets), 'target')}" if targets else ""
    message = f"{project.lock_path.name} is up to date: {count(len(lock.pins), 'kernel')}{scope}"
    return with_verdict(findings, "up-to-date", message)


def check_declarations(declarations: Declarations, lock: Lock) -> list[Finding]:
    found = list(differences(declarations, lock))
    for spec, pin in lock.pins.items():
        if names := some(build.name for build in unverified_builds(declarations, pin)):
            found.append(("unverified-signature", f"{spec} needs a verified signature for {names}"))
    remedy = "run `kernel-lock lock`"
    return [Finding(code=code, message=message, remedy=remedy) for code, message in found]


def gap_finding(gap: Gap) -> Finding:
    spec = gap.pin.spec
    return Finding(
        code="wrong-gpu" if gap.wrong_gpu else "no-build",
        message=str(gap),
        remedy=f"run `{command('update', spec)}` in case a build was added; "
        f'or decline it with the override "{spec}" = false',
    )


def check_libraries(lock: Lock, python: str | None = None) -> list[Finding]:
    def check(name: str) -> list[Finding]:
        try:
            library = find_library(name, python)
        except BrokenLibraryError as error:
            return [Finding(code="library-broken", severity="note", message=error.cause)]
        return list(_other_versions(lock, library)) if library else []

    return [*chain(*parallel_map(check, LIBRARIES if lock.pins else (), workers=2))]


def _other_versions(lock: Lock, library: Library) -> Iterator[Finding]:
    asked: defaultdict[str, set[Spec]] = defaultdict(set)
    for use in library.uses:
        asked[use.spec.repo_key].add(use.spec)
    for repo, specs in sorted(asked.items()):
        # A library can use two versions in different places, and a project just one.
        locked = [pin.spec for pin in lock.pins_of(repo) if not pin.required_by]
        if locked and not any(map(lock.covers, specs)):
            yield Finding(
                code="library-version",
                message=f"{library} asks for {some(sorted(specs))}, "
                f"but the lock has {some(locked)}",
                remedy=f"run `{command('add', *sorted(specs))}`",
            )
