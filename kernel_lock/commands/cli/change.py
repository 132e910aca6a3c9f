"""`add`, `remove`, `lock` and `update`."""

from functools import partial, reduce
from pathlib import Path

import click

from kernel_lock.commands.cli import options, outcome
from kernel_lock.commands.cli.outcome import change_project
from kernel_lock.lock.askers import EVERYWHERE, PROJECT, Condition, Need
from kernel_lock.lock.pins import FileChoice
from kernel_lock.lock.spec import Kind, Spec, parse_name
from kernel_lock.project.cutoff import Cutoff
from kernel_lock.project.data_entries import Dataset
from kernel_lock.project.discovery import find_project
from kernel_lock.project.entries import Package, typed_entries
from kernel_lock.project.script_header import refuse_script_settings
from kernel_lock.resolve.change import operations
from kernel_lock.resolve.change.data import (
    data_to_remove,
    declare_dataset,
    declare_metric,
    refuse_unmatched,
)
from kernel_lock.resolve.change.draft import Draft
from kernel_lock.resolve.change.recorded import declare_recorded, names_a_report, read_requests
from kernel_lock.resolve.change.update import update
from kernel_lock.text import closest

_AS_PASSED = "With --model: as passed to `from_pretrained`."


@click.command()
@click.argument("specs", nargs=-1, metavar="[SPEC]...")
@click.option("--when", metavar="HARDWARE", help="Where a SPEC is asked for, as in `cuda or rocm`.")
@click.option("--optional", is_flag=True, help="The code gets by without a SPEC.")
@click.option("--asked-by", metavar="NAME", help="`project`, or the package that asks for a SPEC.")
@options.models
@click.option("--files", is_flag=True, help="With --model: also lock its commit and its files.")
@click.option("--include", multiple=True, metavar="GLOB", help="With --files: these files too.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="With --files: not these files.")
@click.option(
    "--only", multiple=True, metavar="PATH", help="With --model: just this file, and no kernels."
)
@click.option("--subfolder", metavar="NAME", help=_AS_PASSED)
@click.option("--attn-implementation", metavar="NAME", help=_AS_PASSED)
@click.option("--experts-implementation", metavar="NAME", help=_AS_PASSED)
@click.option("--use-kernels/--no-use-kernels", default=None, help=_AS_PASSED)
@click.option("--gguf-file", metavar="NAME", help=_AS_PASSED)
@click.option("--quantization", metavar="METHOD", help="With --model: one applied as it loads.")
@click.option(
    "--continuous-batching", flag_value=True, default=None, help="With --model: the job uses it."
)
@click.option("--attention-backend", metavar="NAME", help="With --model: as set in diffusers.")
@options.datasets
@click.option(
    "--config", "configs", multiple=True, metavar="NAME", help="With --dataset: a name or a glob."
)
@click.option("--data-files", multiple=True, metavar="GLOB", help="With --dataset: these files.")
@click.option("--streaming", is_flag=True, help="With --dataset: jobs stream it, so carry none.")
@options.metrics
@options.packages
@outcome.exclude_newer
@options.python
@options.dry_run
@options.new_lock
def add_command(
    specs: tuple[str, ...],
    when: str | None,
    optional: bool,
    asked_by: str | None,
    models: tuple[str, ...],
    files: bool,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    only: tuple[str, ...],
    datasets: tuple[str, ...],
    configs: tuple[str, ...],
    data_files: tuple[str, ...],
    streaming: bool,
    metrics: tuple[str, ...],
    packages: tuple[str, ...],
    exclude_newer: Cutoff | None,
    python: str | None,
    dry_run: bool,
    lock: str | None,
    **model_options: str | bool | None,
) -> None:
    """A SPEC is `org/name@ref`, as the code asks for it: `@v2` for `version=2`, or a branch,
    tag or commit for `revision=`. A bare `org/name` means its newest version.

    A model is `NAME`, `NAME@REF` or a path. `NAME@COMMIT` holds it at that commit.

    A data set carries the config that `load_dataset(NAME)` takes, or those that you name, with
    all their splits.
    """
    if not (specs or models or datasets or metrics or packages):
        raise click.UsageError(
            "Name a SPEC, such as kernels-community/activation@v1, or a --model or --dataset."
        )
    options.only_with("a SPEC", specs, "when", "optional", "asked_by")
    options.only_with("--model", models, "files", "only", *model_options)
    options.only_with("--dataset", datasets, "configs", "data_files", "streaming")
    options.only_with("--files", files, "include", "exclude")
    if only and (include or exclude or any(each is not None for each in model_options.values())):
        raise click.UsageError("--only names all that is locked, so it takes no other option.")
    if asked_by and asked_by.lower() != PROJECT and closest(asked_by, [PROJECT], 0.8):
        raise click.BadParameter(f"did you mean `{PROJECT}`?", param_hint="--asked-by")
    project = find_project(lock, create=True)
    choices = {name.replace("_", "-"): value for name, value in model_options.items()}
    report_names = list(filter(names_a_report, packages))
    reports = list(map(Path, report_names))
    packages = tuple(each for each in packages if each not in report_names)
    refuse_script_settings(packages)
    choice = _only_these(only) if only else FileChoice(None, include, exclude) if files else None
    names = [*map(parse_name, specs)]
    entries = typed_entries(models, packages, project.folder, choices, choice)
    data_specs = [Spec.of(Kind.DATASET, name) for name in datasets]
    data = [Dataset.of(spec, configs or None, data_files, streaming) for spec in data_specs]
    need = Need(EVERYWHERE if when is None else Condition.parse(when), optional)
    asker = asked_by and Package.named(asked_by).name
    requests = read_requests(reports, project) if reports else None

    def add(draft: Draft) -> Draft:
        draft = declare_recorded(draft, requests) if requests else draft
        draft = reduce(declare_metric, metrics, reduce(declare_dataset, data, draft))
        return refuse_unmatched(operations.add(draft, names, entries, need, asker), data)

    change_project(project, add, dry_run, python=python, exclude_newer=exclude_newer, create=True)


def _only_these(paths: tuple[str, ...]) -> FileChoice:
    globs = tuple(each for each in paths if "*" in each or each.endswith("/"))
    return FileChoice(tuple(each for each in paths if each not in globs), globs)


@click.command()
@click.argument(
    "names", nargs=-1, metavar="[SPEC]...", shell_complete=options.complete_locked(Kind.KERNEL)
)
@options.models
@options.datasets
@options.metrics
@options.packages
@options.dry_run
@options.lock
def remove_command(
    names: tuple[str, ...],
    models: tuple[str, ...],
    datasets: tuple[str, ...],
    metrics: tuple[str, ...],
    packages: tuple[str, ...],
    dry_run: bool,
    lock: str | None,
) -> None:
    """A SPEC may leave out the publisher or the ref."""
    if not (names or models or datasets or metrics or packages):
        raise click.UsageError(
            "Name a SPEC, a --model, --dataset or --metric, or a package with --from."
        )
    project = find_project(lock)
    entries = typed_entries(models, packages, project.folder, {})

    def remove(draft: Draft) -> Draft:
        declared = draft.declarations
        data = data_to_remove(Kind.DATASET, datasets, declared)
        data |= data_to_remove(Kind.METRIC, metrics, declared)
        return operations.remove(draft.with_declarations(declared.without(data)), names, entries)

    change_project(project, remove, dry_run)


@click.command()
@click.option("--ours", is_flag=True, help="Settle a merge conflict in favour of our side.")
@click.option("--theirs", is_flag=True, help="Settle a merge conflict in favour of their side.")
@outcome.exclude_newer
@options.python
@options.dry_run
@options.lock
def lock_command(
    ours: bool,
    theirs: bool,
    exclude_newer: Cutoff | None,
    python: str | None,
    dry_run: bool,
    lock: str | None,
) -> None:
    """After an upgrade of a library, it locks what the declared models and packages ask for now.

    It also settles a merge conflict in the lock. A pin that both sides moved takes the later
    commit, or that of the side that you name, as git means the word. Naming one needs no Hub.
    """
    if ours and theirs:
        raise click.UsageError("Give either --ours or --theirs.")
    prefer = "ours" if ours else "theirs" if theirs else None
    change_project(
        find_project(lock),
        operations.settle_merge if prefer else operations.lock,
        dry_run,
        python=python,
        exclude_newer=exclude_newer,
        prefer=prefer,
    )


@click.command()
@click.argument(
    "names", nargs=-1, metavar="[NAME]...", shell_complete=options.complete_locked(*Kind)
)
@options.locked(Kind.MODEL, "Move this")
@options.locked(Kind.DATASET, "Move this")
@options.locked(Kind.METRIC, "Move this")
@click.option("--precise", metavar="COMMIT", help="Move the one named pin to this commit.")
@click.option(
    "--to",
    "base",
    metavar="BASE",
    callback=options.not_empty,
    help="Take the pins of this git revision or other lock. It needs no Hub.",
)
@click.option(
    "--deny", is_flag=True, help="With --to or --precise: deny the commits that are left."
)
@click.option(
    "--allow-lost-targets", is_flag=True, help="Go ahead even if a declared target loses its build."
)
@outcome.exclude_newer
@options.python
@options.dry_run
@options.json
@options.lock
def update_command(
    names: tuple[str, ...],
    models: tuple[str, ...],
    datasets: tuple[str, ...],
    metrics: tuple[str, ...],
    precise: str | None,
    base: str | None,
    deny: bool,
    allow_lost_targets: bool,
    exclude_newer: Cutoff | None,
    python: str | None,
    dry_run: bool,
    as_json: bool,
    lock: str | None,
) -> None:
    """It moves all pins, or the named ones. A NAME may leave out the publisher or the ref.

    It means every pin of that name. Where a model and a data set share one, choose with `--model`
    or `--dataset`.
    """
    if base and precise is not None:
        raise click.UsageError("Give either --to or --precise.")
    options.only_with("--to or --precise", base or precise, "deny")
    operation = partial(
        update,
        names=names,
        names_by_kind={Kind.MODEL: models, Kind.DATASET: datasets, Kind.METRIC: metrics},
        precise=precise,
        base=base,
        deny=deny,
        allow_lost_targets=allow_lost_targets,
    )
    change_project(
        find_project(lock),
        operation,
        dry_run,
        as_json,
        python=python,
        exclude_newer=exclude_newer,
        rebuild=False,
    )
