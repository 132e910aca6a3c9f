"""Every command and option. What does the work is imported on use, so that `--help` is quick."""

from typing import Any

import click

from kernel_lock import __version__
from kernel_lock.cli import options

_MODEL_OPTIONS = (
    *("attn_implementation", "experts_implementation", "use_kernels", "gguf_file"),
    *("quantization", "continuous_batching", "attention_backend"),
)


@click.group(cls=options.Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "-V", "--version", message="%(prog)s %(version)s")
def kernel_lock() -> None:
    """A lock file for Hugging Face kernels.

    \b
    kernel-lock run --record -- python train.py   # lock what the job asks for
    kernel-lock sync                              # fetch this machine's builds
    HF_HUB_OFFLINE=1 kernel-lock run -- python train.py

    Exit status: 0 done, 1 a check found a problem, 2 could not do the job.
    """


@kernel_lock.command()
@click.argument("specs", nargs=-1, metavar="[SPEC]...")
@click.option("--when", metavar="HARDWARE", help="Where a SPEC is asked for, as in `cuda or rocm`.")
@click.option("--optional", is_flag=True, help="The code gets by without a SPEC.")
@click.option("--asked-by", metavar="NAME", help="`project`, or the package that asks for a SPEC.")
@options.models
@click.option("--attn-implementation", metavar="NAME", help="As passed to `from_pretrained`.")
@click.option("--experts-implementation", metavar="NAME", help="As passed to `from_pretrained`.")
@click.option(
    "--use-kernels/--no-use-kernels", default=None, help="As passed to `from_pretrained`."
)
@click.option("--gguf-file", metavar="NAME", help="As passed to `from_pretrained`.")
@click.option("--quantization", metavar="METHOD", help="One that is applied as the model loads.")
@click.option(
    "--continuous-batching", flag_value=True, default=None, help="The job calls `generate_batch`."
)
@click.option("--attention-backend", metavar="NAME", help="As passed to diffusers.")
@options.packages
@options.python
@options.dry_run
@options.new_lock
def add(**arguments: Any) -> None:
    """Declare and lock kernels, or the models and packages that ask for them.

    A SPEC is `org/name@ref`, as the code asks for it: `@v2` for `version=2`, or a branch,
    tag or commit for `revision=`. A bare `org/name` means its newest version.
    """
    if not (arguments["specs"] or arguments["models"] or arguments["packages"]):
        raise click.UsageError(
            "Name a SPEC, such as kernels-community/activation@v1, or a --model."
        )
    options.only_with("a SPEC", arguments["specs"], "when", "optional", "asked_by")
    options.only_with("--model", arguments["models"], *_MODEL_OPTIONS)
    from kernel_lock.cli import locking

    locking.add(**arguments)


@kernel_lock.command()
@click.argument("names", nargs=-1, metavar="[SPEC]...", shell_complete=options.complete_locked)
@options.models
@options.packages
@options.dry_run
@options.lock
def remove(**arguments: Any) -> None:
    """Drop kernels, models or packages from the declarations and the lock.

    A SPEC may leave out the publisher or the ref.
    """
    if not (arguments["names"] or arguments["models"] or arguments["packages"]):
        raise click.UsageError("Name a SPEC, a --model or a package with --from.")
    from kernel_lock.cli import locking

    locking.remove(**arguments)


@kernel_lock.command()
@options.python
@options.dry_run
@options.lock
def lock(**arguments: Any) -> None:
    """Make the lock match the declarations, moving no pin.

    It follows an upgrade of a declared model's or package's library, and rebuilds
    a lock that has a merge conflict.
    """
    from kernel_lock.cli import locking

    locking.lock(**arguments)


@kernel_lock.command()
@click.argument("names", nargs=-1, metavar="[NAME]...", shell_complete=options.complete_locked)
@click.option("--precise", metavar="COMMIT", help="Move the one named pin to this commit.")
@click.option(
    "--allow-lost-targets", is_flag=True, help="Go ahead even if a declared target loses its build."
)
@options.python
@options.dry_run
@options.lock
def update(**arguments: Any) -> None:
    """Move pins to what their refs are now.

    All pins, or those named. A NAME may leave out the publisher or the ref.
    """
    from kernel_lock.cli import locking

    locking.update(**arguments)


@kernel_lock.command()
@options.targets
@options.all_variants
@options.python
@options.source
@click.option("--distributed", is_flag=True, help="Under torchrun: fetch once for the whole job.")
@options.strict
@options.lock
def sync(**arguments: Any) -> None:
    """Fill the Hugging Face cache with this machine's builds."""
    from kernel_lock.cli import fetching

    fetching.sync(**arguments)


@kernel_lock.command(context_settings={"allow_interspersed_args": False})
@click.argument(
    "command",
    nargs=-1,
    required=True,
    type=click.Path(readable=False),
    metavar="-- COMMAND [ARG]...",
)
@click.option("--record", is_flag=True, help="Declare and lock whatever the command asks for.")
@options.lock
def run(**arguments: Any) -> None:
    """Run a command with its kernels served from the lock."""
    from kernel_lock.cli import running

    running.run(**arguments)


@kernel_lock.command()
@options.targets
@options.python
@options.json
@options.lock
def check(**arguments: Any) -> None:
    """Check, offline, that the lock is up to date.

    It must match the declarations, have a build for each target, and hold what
    the declared models and packages ask for with the installed libraries.
    """
    from kernel_lock.cli import checking

    checking.check(**arguments)


@kernel_lock.command()
@click.option("--repair", is_flag=True, help="Fetch damaged files again, and remove stray ones.")
@options.source
@options.json
@options.lock
def verify(**arguments: Any) -> None:
    """Hash the cached files again, and report all damage."""
    from kernel_lock.cli import checking

    checking.verify(**arguments)


@kernel_lock.command()
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[PATH]...")
@click.option("--load", is_flag=True, help="Also import each kernel, in a process of its own.")
@options.python
@options.json
@options.lock
def doctor(**arguments: Any) -> None:
    """Find what would stop a job in this environment.

    With a PATH, audit that source tree or unpacked image instead, for references to the
    model-type kernel repositories that the Hub is removing.
    """
    if arguments["paths"] and (arguments["load"] or arguments["python"] or arguments["lock"]):
        raise click.UsageError("--load, --python and --lock don't apply to the audit of a PATH.")
    from kernel_lock.cli import checking

    checking.doctor(**arguments)


@kernel_lock.command("list")
@click.option("--outdated", is_flag=True, help="Ask the Hub for moved refs and newer versions.")
@options.targets
@options.python
@options.json
@options.lock
def list_kernels(**arguments: Any) -> None:
    """Show what is locked, and what is cached."""
    from kernel_lock.cli import listing

    listing.show(**arguments)


@kernel_lock.command()
@options.python
@options.json
def target(**arguments: Any) -> None:
    """Print this machine's target."""
    from kernel_lock.cli import machines

    machines.show_target(**arguments)


@kernel_lock.command()
@click.argument(
    "folder", type=click.Path(file_okay=False), metavar="DIR", callback=options.not_empty
)
@options.targets
@options.all_variants
@options.python
@options.source
@options.strict
@options.lock
def bundle(**arguments: Any) -> None:
    """Write the locked files as a static mirror.

    It holds the builds of the declared targets, else this machine's. Writing into an
    existing bundle only adds to it.
    """
    from kernel_lock.cli import fetching

    fetching.bundle(**arguments)


@kernel_lock.command("import")
@click.argument("file", required=False, type=click.Path(dir_okay=False))
@options.new_lock
def import_lock(**arguments: Any) -> None:
    """Convert the JSON lock of the `kernels` package.

    Its commits are kept and its hashes checked. The file itself is never changed.
    """
    from kernel_lock.cli import locking

    locking.import_upstream(**arguments)


@kernel_lock.command("export")
@click.argument("file", required=False, type=click.Path(dir_okay=False, allow_dash=True))
@options.python
@options.lock
def export_lock(**arguments: Any) -> None:
    """Print the pins as a JSON lock of the `kernels` package.

    It is in the form that the installed release reads. With a FILE, it goes there.
    """
    from kernel_lock.cli import exporting

    exporting.export(**arguments)
