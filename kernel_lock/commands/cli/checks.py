"""`check`, `doctor` and `verify`."""

from collections.abc import Sequence
from dataclasses import replace

import click

from kernel_lock import limits
from kernel_lock.commands.checks.audit import audit
from kernel_lock.commands.checks.check import check_project
from kernel_lock.commands.checks.doctor import examine
from kernel_lock.commands.checks.sources import ProjectLock, verify_sources
from kernel_lock.commands.checks.verify import verify_cache
from kernel_lock.commands.cli import options, output
from kernel_lock.commands.cli.machines import machines_named, open_cache
from kernel_lock.commands.cli.output import fetch_progress, report, with_options_in_hints
from kernel_lock.errors import Finding
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.target import Target
from kernel_lock.project.discovery import NoProjectError, find_lock, find_project
from kernel_lock.store.sources import SourceList
from kernel_lock.util.fs import read_text


@click.command()
@options.targets
@options.python
@options.json
@options.locks
def check_command(
    targets: tuple[str, ...], python: str | None, as_json: bool, locks: tuple[str | None, ...]
) -> None:
    """The lock must match the declarations, have a build for each target, and hold the kernels
    that the installed libraries ask for. It does not look at the cache, so it suits CI.
    """
    findings: list[Finding] = []
    with output.busy("Checking"):
        for lock in locks:
            project = find_project(lock)
            found = check_project(project, [*map(Target.parse, targets)], python)
            if len(locks) > 1:
                found = [replace(each, location=output.short(project.lock_path)) for each in found]
            findings += with_options_in_hints(found, lock=lock, python=python)
    report(findings, as_json)


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[PATH]...")
@click.option("--load", is_flag=True, help="Also import each kernel, in a process of its own.")
@click.option("--require-lock", is_flag=True, help="Fail if a job started here would be unlocked.")
@options.no_files
@options.python
@options.json
@options.new_lock
def doctor_command(
    paths: tuple[str, ...],
    load: bool,
    require_lock: bool,
    no_files: bool,
    python: str | None,
    as_json: bool,
    lock: str | None,
) -> None:
    """It checks the hook, the installed packages and the cache, and tries each load offline. Run
    it where the job will run, after `sync`.

    With a PATH, it audits that source tree or unpacked image instead, for references to the
    model-type kernel repositories that the Hub is removing.
    """
    if paths and (load or require_lock or no_files or python or lock):
        raise click.UsageError("Options other than --json don't apply to the audit of a PATH.")
    with output.busy("Examining"):
        findings = (
            audit(paths)
            if paths
            else examine(
                options.named_or_inherited(lock),
                python=python,
                load=load,
                require_lock=require_lock,
                with_files=not no_files,
            )
        )
    report(with_options_in_hints(findings, lock=lock, python=python), as_json)


@click.command()
@click.option("--repair", is_flag=True, help="Fetch damaged files again, and remove stray ones.")
@options.sources
@options.targets
@options.all_variants
@options.no_files
@options.json
@options.locks
def verify_command(
    repair: bool,
    sources: tuple[str, ...],
    targets: tuple[str, ...],
    all_variants: bool,
    no_files: bool,
    as_json: bool,
    locks: tuple[str | None, ...],
) -> None:
    """With --from and no --repair, that source is checked in place of the cache: for the declared
    targets and those that it was made for, unless --target names others.
    """
    is_of_sources = bool(sources) and not repair
    if (targets or all_variants or no_files) and not is_of_sources:
        raise click.UsageError(
            "--target, --all-variants and --no-files go with --from, and not with --repair."
        )
    with fetch_progress() as progress:
        cache = open_cache(sources, progress)
        if is_of_sources and isinstance(cache.source, SourceList):
            machines = machines_named(targets, None, all_variants)
            found = verify_sources(
                cache.source.sources,
                _project_locks(locks),
                machines,
                progress,
                with_files=not no_files,
            )
        else:
            named = [read_lock(find_lock(each)) for each in locks]
            found = verify_cache(cache, named, repair=repair)
        findings = list(found)
    report(with_options_in_hints(findings, lock=None if locks[1:] else locks[0]), as_json)


def _project_locks(locks: Sequence[str | None]) -> list[ProjectLock]:
    """Return each lock's name, text and targets, or `[]` if none is named and none is found."""
    try:
        projects = list(map(find_project, locks))
    except NoProjectError:
        if any(locks):
            raise
        return []
    return [
        ProjectLock(each.lock_path.name, read_text(each.lock_path, limits.LOCK_BYTES), each.targets)
        for each in projects
    ]
