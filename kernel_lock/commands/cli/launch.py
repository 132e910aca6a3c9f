"""`run`, `enable` and `disable`."""

import os

import click

from kernel_lock.commands.cli import options, output
from kernel_lock.hook.enable import disable, enable, why_uv_would_unlock
from kernel_lock.hook.run import become, job_environment, refuse_unlockable, staleness
from kernel_lock.project.discovery import find_lock
from kernel_lock.settings import Settings
from kernel_lock.text import short_list


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument(
    "job", nargs=-1, required=True, type=click.Path(readable=False), metavar="-- COMMAND [ARG]..."
)
@click.option("--record", is_flag=True, help="Declare and lock whatever the command asks for.")
@click.option("--files", is_flag=True, help="With --record: also models, data sets and metrics.")
@options.new_lock
def run_command(job: tuple[str, ...], record: bool, files: bool, lock: str | None) -> None:
    options.only_with("--record", record, "files")
    settings = Settings.from_environment()  # A misspelt value stops the job now, not at a load.
    refuse_unlockable(job, settings.allow_unlocked)
    if not record or os.environ.get("KERNEL_LOCK"):  # A recording starts a project, as `add` does.
        lock = options.named_or_inherited(lock)
    if record:
        from kernel_lock.commands.cli.record import record_job  # It imports the Hub's client.

        raise SystemExit(record_job(job, lock, files=files))
    lock_path = find_lock(lock)
    if stale := staleness(lock_path):
        output.warn(f"{short_list(stale)}; run `kernel-lock lock`")
    become(job, job_environment(lock_path))


@click.command()
@options.python
@options.new_lock
def enable_command(python: str | None, lock: str | None) -> None:
    """Scripts, notebooks, tests and workers then load from the lock, whatever their working
    directory. KERNEL_LOCK still wins, and KERNEL_LOCK=off switches one command off.
    """
    path = find_lock(lock)
    before = enable(path, python)
    instead = f", in place of {before.enabled}" if before.enabled not in (None, str(path)) else ""
    output.say("Enabled", f"{before.python} for {output.short(path)}{instead}")
    if danger := why_uv_would_unlock(path.parent, before.python):
        output.warn(f"{danger.cause}; {danger.remedy}")
    if os.environ.get("KERNEL_LOCK", "") not in ("", str(path)):
        output.warn(f"in this shell, KERNEL_LOCK={os.environ['KERNEL_LOCK']} wins")


@click.command()
@options.python
def disable_command(python: str | None) -> None:
    before = disable(python)
    if before.enabled:
        output.say("Disabled", f"{before.python}, which was enabled for {before.enabled}")
    else:
        output.say("Nothing to change", f"({before.python} is not enabled)")
