"""`bisect`."""

from dataclasses import dataclass

import click

from kernel_lock import text
from kernel_lock.commands.bisect import CommitSearch, FirstBad, NoHistoryError, PinSearch
from kernel_lock.commands.bisect_trials import Change, Culprits, LockPair, Trials
from kernel_lock.commands.cli import options, output
from kernel_lock.commands.cli.machines import open_api, open_cache
from kernel_lock.commands.cli.output import fetch_progress
from kernel_lock.errors import KernelLockError, UnavailableError
from kernel_lock.hook.run import refuse_unlockable
from kernel_lock.lock.file_sets import FetchPlan
from kernel_lock.lock.reader import read_lock
from kernel_lock.needs.machine import probe
from kernel_lock.project.declarations import Declarations
from kernel_lock.project.discovery import Project, find_project
from kernel_lock.project.git_locks import read_base
from kernel_lock.remote.errors import RefusedError
from kernel_lock.remote.hub import is_offline
from kernel_lock.settings import Settings
from kernel_lock.store.sync import names_the_hub


@click.command()
@click.argument("good", type=click.Path(), callback=options.not_empty)
@click.argument(
    "job", nargs=-1, required=True, type=click.Path(readable=False), metavar="-- COMMAND [ARG]..."
)
@click.option("--no-commits", is_flag=True, help="Stop at the pin; don't search its commits.")
@options.sources
@options.python
@options.lock
def bisect_command(
    good: str,
    job: tuple[str, ...],
    no_commits: bool,
    sources: tuple[str, ...],
    python: str | None,
    lock: str | None,
) -> None:
    """GOOD is a git revision, or another lock, whose pins the command passes with.

    As for `git bisect run`, the command exits with 0 for good, 125 to skip, and 1 to 127 for
    bad; a higher status stops the search. The runs that the answer rests on are repeated. The
    project's files are never changed.
    """
    settings = Settings.from_environment()
    refuse_unlockable(job, allow_unlocked=False)
    project = find_project(lock)
    locks = _read_locks(project, good)
    declarations = project.pyproject.declarations or Declarations()

    def fetch(plan: FetchPlan) -> None:
        with fetch_progress() as progress:
            open_cache(sources, progress).ensure_all([plan])

    trials = Trials(job, probe(python, gpu=False).target, fetch, output.say)
    pin_search = PinSearch(locks, good, declarations.policy, trials)
    culprits, locks = pin_search.run(), pin_search.locks
    _print_culprits(culprits)
    first_bad: dict[Change, FirstBad] = {}
    if culprits.is_exact and not no_commits:
        has_hub = not is_offline() and names_the_hub(",".join(sources) or settings.sources)
        for change in (each for each in culprits.changes if each.moves_pin):
            if not has_hub:
                output.note(f"with the Hub, this would go on through the commits of {change.spec}")
                continue
            ends = (
                locks.with_only({*culprits.changes} - {change}),
                locks.with_only(culprits.changes),
            )
            search = CommitSearch(change, *ends, open_api(), declarations, project.folder, trials)
            first_bad |= _search_commits(search)
    _Advice(good, ["--lock", lock] if lock else []).say(culprits, first_bad)
    if not culprits.is_exact or any(len(each.suspects) > 1 for each in first_bad.values()):
        raise SystemExit(1)


def _read_locks(project: Project, good: str) -> LockPair:
    bad = read_lock(project.lock_path)
    if (old := read_base(good, project.lock_path)) is None:
        name = project.lock_path.name
        raise KernelLockError(
            f"{good} has no {name}", f"name a revision that has it: `git log -- {name}` lists them"
        )
    return LockPair(old, bad)


def _print_culprits(culprits: Culprits[Change]) -> None:
    if not culprits.is_exact:
        output.warn("trials were skipped, so the cause can be narrowed only to these changes")
    elif len(culprits.changes) > 1:
        output.note("these changes make the command fail only together, so take back any one")
    for change in culprits.changes:
        click.echo(change)


def _search_commits(search: CommitSearch) -> dict[Change, FirstBad]:
    """Search a change's commits, print the result, and return it keyed by the change.

    If the history can't be read, print a note and return an empty dictionary.
    """
    try:
        found = search.run()
    except (NoHistoryError, RefusedError, UnavailableError) as error:
        output.note(f"the commits of {search.change.spec} were not searched: {error.cause}")
        return {}
    label = "first bad commit" if len(found.suspects) == 1 else "possible first bad commit"
    for entry in found.suspects:
        click.echo(text.plain(f"{label} of {search.change.spec}: {entry.id} {entry.title}"))
    return {search.change: found}


@dataclass(frozen=True)
class _Advice:
    """The commands that show the culprit changes and undo them."""

    good: str
    lock_option: list[str]

    def say(self, culprits: Culprits[Change], first_bad: dict[Change, FirstBad]) -> None:
        pairs = ((f"--{change.spec.kind.value}", change.spec) for change in culprits.changes)
        named = [word for pair in pairs for word in pair]
        self._command("See the change:", "diff", self.good, *named)
        for change, found in first_bad.items():
            if not found.last_good.id.startswith(change.before):
                precise = ("--precise", found.last_good.id[:12], "--deny")
                self._command(
                    "Take the last good commit:", "update", *change.spec.arguments, *precise
                )
        for change in (each for each in culprits.changes if not each.moves_pin):
            output.say("Take it back:", f"restore what {self.good} has for {change.spec}, by hand")
        specs = [change.spec for change in culprits.changes if change.moves_pin]
        if culprits.is_exact:
            for spec in specs:
                label = "Take it back:" if spec == specs[0] else "Or else:"
                self._command(label, "update", *spec.arguments, "--to", self.good, "--deny")
        elif specs:
            words = (word for spec in specs for word in spec.arguments)
            self._command("Take it back:", "update", *words, "--to", self.good)

    def _command(self, label: str, *arguments: object) -> None:
        output.say(label, text.command(*arguments, *self.lock_option))
