"""`bundle`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from kernel_lock import limits
from kernel_lock.commands.cli import options, output
from kernel_lock.commands.cli.machines import (
    describe,
    machines_named,
    open_cache,
    print_sync_warnings,
    warn_of_what_needs_the_network,
)
from kernel_lock.commands.cli.output import fetch_progress
from kernel_lock.lock.file_sets import FetchPlan
from kernel_lock.lock.pins import Lock
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.selection import Selection
from kernel_lock.needs.machine import Machines
from kernel_lock.project.discovery import Project, find_project
from kernel_lock.remote.http import Client, RetryBudget
from kernel_lock.remote.hub import HubClient
from kernel_lock.remote.image_name import ImageName, names_an_image
from kernel_lock.settings import Settings
from kernel_lock.store.bundles.archive import names_an_archive, write_archive
from kernel_lock.store.bundles.destination import (
    OldBundle,
    noted_as_restricted,
    old_bundle,
    refuse_restricted,
)
from kernel_lock.store.bundles.folder import write_folder
from kernel_lock.store.bundles.format import BundleEntry, Contents, lock_copy
from kernel_lock.store.bundles.image import destination, push_image
from kernel_lock.store.bundles.image_store import CREATED_BY, TITLE
from kernel_lock.store.cache.cache import Cache
from kernel_lock.store.packing import (
    fill_for_bundle,
    plans_for_bundle,
    refuse_to_drop,
    take_over_binaries,
)
from kernel_lock.store.sync import names_the_hub
from kernel_lock.text import byte_size, count, short_list
from kernel_lock.util.fs import read_text

_OCI = "org.opencontainers.image"


def _pairs(_: click.Context, __: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    for value in values:
        if value.find("=") < 1:
            raise click.BadParameter(f"`{value}` is not KEY=VALUE.")
    return dict(value.split("=", 1) for value in values)


@click.command()
@click.argument(
    "location", type=click.Path(), metavar="DIR|NAME.tar|IMAGE", callback=options.not_empty
)
@options.targets
@options.all_variants
@options.python
@options.sources
@options.strict
@options.no_files
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_pairs,
    help="A label for the image, such as org.opencontainers.image.source. Repeatable.",
)
@click.option(
    "--allow-private",
    is_flag=True,
    help="Push files of private and gated repositories too, and ask the Hub about none.",
)
@click.option(
    "--allow-drop",
    is_flag=True,
    help="Replace a bundle with one that lacks builds, files or binaries which it had.",
)
@options.locks
def bundle_command(
    location: str,
    targets: tuple[str, ...],
    all_variants: bool,
    python: str | None,
    sources: tuple[str, ...],
    strict: bool,
    no_files: bool,
    labels: dict[str, str],
    allow_private: bool,
    allow_drop: bool,
    locks: tuple[str | None, ...],
) -> None:
    """A bundle holds the locked models, data sets and metrics, the builds for the declared targets
    or else for this machine, and a copy of the lock. A folder is added to. A tar file or a tag is
    replaced, if it holds a bundle and loses nothing that the lock names.

    IMAGE is docker://HOST/REPOSITORY:TAG. Its address by digest is printed.
    """
    image = destination(location) if names_an_image(location) else None
    if labels and not image:
        raise click.UsageError("--label goes with an image.")
    old = old_bundle(location, Client(RetryBudget.for_command()))
    named, projects = machines_named(targets, python, all_variants), list(map(find_project, locks))
    selections = [
        named.or_else(project.targets).builds(read_lock(project.lock_path)) for project in projects
    ]
    contents = _contents(projects, selections, all_variants, with_files=not no_files)
    wanted = plans_for_bundle(selections, with_files=not no_files)
    read_locks = [selection.lock for selection in selections]
    with fetch_progress() as progress:
        cache = open_cache(sources, progress)
        if image and not allow_private:
            refuse_restricted(read_locks, wanted, str(image), old, _anonymous_client(sources))
        if old:
            _keep_from(old, read_locks, wanted, cache, allow_drop=allow_drop)
        synced = fill_for_bundle(cache, selections, strict=strict, with_files=not no_files)
    print_sync_warnings(synced)
    warn_of_what_needs_the_network(read_locks)
    for project, selection in zip(projects, selections, strict=True):
        if named.or_else(project.targets) == Machines():
            _say_it_is_for_this_machine(selection)
    if image:
        usual = _default_labels(selections, synced.wanted, with_files=not no_files)
        _push(image, synced.wanted, contents, usual | labels)
    else:
        _write(location, synced.wanted, contents)
    if restricted := noted_as_restricted(read_locks, wanted):
        output.warn(f"share this bundle only with those who may have {', '.join(restricted)}")


def _anonymous_client(sources: Sequence[str]) -> HubClient | None:
    allowed = names_the_hub(",".join(sources) or Settings.from_environment().sources)
    return HubClient(RetryBudget.for_command(), token=False) if allowed else None


def _keep_from(
    old: OldBundle, locks: list[Lock], wanted: list[FetchPlan], cache: Cache, *, allow_drop: bool
) -> None:
    must_keep = old.is_replaced and not allow_drop
    if must_keep:
        refuse_to_drop(old, locks, wanted)
    for binaries in take_over_binaries(old, locks, cache, must=must_keep):
        output.note(f"the lock no longer names {binaries}; they are kept in {binaries.folder()}")


def _contents(
    projects: Sequence[Project],
    selections: Sequence[Selection],
    all_variants: bool,
    *,
    with_files: bool,
) -> Contents:
    copies = [lock_copy(read_text(project.lock_path, limits.LOCK_BYTES)) for project in projects]
    entries = (
        BundleEntry(
            copy.path,
            project.lock_path.name,
            tuple(sorted(set(map(str, selection.targets)))),
            all_variants,
            with_files,
        )
        for project, selection, copy in zip(projects, selections, copies, strict=True)
    )
    return Contents(tuple(entries), tuple(copies))


def _say_it_is_for_this_machine(selection: Selection) -> None:
    """Note that the bundle is only for this machine, since the user named no target."""
    if not selection.lock.kernels:
        return
    output.note(
        f"no targets are declared, so this is for this machine, {selection.targets[0].name}; "
        "for another, pass `--target` with what `kernel-lock target` prints there"
    )
    if others := [spec for spec in selection.lock.kernels if spec not in selection.needed]:
        output.warn(
            "these are only for other hardware, whose builds the bundle lacks: "
            f"{short_list(others, 10)}"
        )


def _default_labels(
    selections: Sequence[Selection], wanted: list[FetchPlan], *, with_files: bool
) -> dict[str, str]:
    """Return an image's default labels. They hold no date, which would change its digest."""

    def licenses() -> Iterator[str | None]:
        for selection in selections:
            yield from (build.license for build in selection.builds)
            yield from (pin.license for pin in selection.lock.file_pins.values() if with_files)

    known = sorted(set(filter(None, licenses())))
    expression = " AND ".join(f"({each})" if " OR " in each else each for each in known)
    return {
        TITLE: CREATED_BY,
        f"{_OCI}.description": describe(wanted),
        **({f"{_OCI}.licenses": expression} if known else {}),
    }


def _write(location: str, wanted: list[FetchPlan], contents: Contents) -> None:
    with fetch_progress() as progress:
        if names_an_archive(location):
            write_archive(Path(location), wanted, contents, progress)
            added = ""
        else:
            new = write_folder(Path(location), wanted, contents, progress)
            size = byte_size(sum(file.size for file in new))
            added = f", adding {count(len(new), 'file')} ({size})"
    output.say("Bundled", f"{describe(wanted)} in {location}{added}")


def _push(
    image: ImageName, wanted: list[FetchPlan], contents: Contents, labels: dict[str, str]
) -> None:
    with fetch_progress() as progress:
        push = push_image(image, wanted, contents, labels, progress)
    sent = f"{len(push.sent)} of {count(push.layers, 'layer')} ({byte_size(sum(push.sent))})"
    output.say("Bundled", f"{describe(wanted)} in {image}, sending {sent}")
    click.echo(f"{image.host}/{image.repository}@{push.digest}")
