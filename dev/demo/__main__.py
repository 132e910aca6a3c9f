import json
import shutil
import tempfile
from pathlib import Path

import click

from dev.demo.model import tiny_qwen3
from dev.localhub import data, samples
from dev.localhub.builder import this_variant
from dev.localhub.hub import LocalHub
from dev.localhub.layers import layer_kernels
from dev.localhub.sandbox import Sandbox

JOB = Path(__file__).with_name("job.py")
MODEL = "demo/tiny-qwen3-fp8"
PROMPTS = "demo/prompts"
ROW = "{:<20}{:>6}{:>8}{:>9}  {:<11}{:<11}{}"


class Demo:
    def __init__(self, hub: LocalHub, folder: Path, ranks: int) -> None:
        self.hub = hub
        self.folder = folder
        self.ranks = ranks

    def machine(self, name: str) -> Sandbox:
        return Sandbox(self.folder / name, self.hub.url)

    def publish(self, mark: str) -> None:
        kernels = {
            **layer_kernels(mark),
            "kernels-community/deep-gemm@v2": samples.deep_gemm(mark),
            "kernels-community/finegrained-fp8@v4": samples.finegrained_fp8(mark),
        }
        for spec, files in kernels.items():
            self.hub.publish(spec, files)
        self.hub.publish(f"{MODEL}@main", tiny_qwen3(mark), "model")
        prompts = data.pushed({"default": {"test": data.rows(mark)}})
        self.hub.publish(f"{PROMPTS}@main", prompts, "dataset")

    def command(self, box: Sandbox, folder: Path) -> list[object]:
        # The ranks meet in a file. torch's TCP store would ask DNS for loopback's name.
        meeting = ["--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder / 'torchrun'}"]
        return box.torchrun_command(self.ranks, *meeting, JOB, MODEL, PROMPTS, folder)

    def run(self, box: Sandbox, *, may_fail: bool = False, **variables: object) -> set[str]:
        """Run the job, locked if the machine has a lock, and print its row.

        Returns what the ranks loaded and computed, so one item if they agree.
        """
        title = "with the lock" if box.lock.exists() else "stock"
        if box.lock.exists():
            variables["KERNEL_LOCK"] = box.lock
        self.hub.take_counts()
        folder = Path(tempfile.mkdtemp(dir=box.folder))
        job = box.start(
            *self.command(box, folder), TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1, **variables
        )
        if job.finish(None if may_fail else 0).returncode:
            click.echo(f"{title:<20}fails: it has no model")
            return set()
        counts = self.hub.take_counts()
        reports = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(self.ranks)]
        seconds = max(report.pop("seconds") for report in reports)
        marks = (
            " and ".join(sorted({report[key] for report in reports}))
            for key in ("deep_gemm", "model", "data")
        )
        requests = counts["api"], counts.total() - counts["api"]
        click.echo(ROW.format(title, *requests, f"{seconds:.2f}", *marks))
        return set(map(json.dumps, reports))


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def show(box: Sandbox, *arguments: str) -> None:
    click.echo(f"$ kernel-lock {' '.join(arguments)}")
    click.echo(box.cli(*arguments).err, nl=False)


@click.command()
@click.option("--ranks", default=2, show_default=True, type=click.IntRange(1, 8))
def main(ranks: int) -> None:
    """Run a tiny FP8 Qwen3 under torchrun against a local Hub, stock and locked."""
    with tempfile.TemporaryDirectory() as name, LocalHub(Path(name, "hub"), latency=0.02) as hub:
        demo = Demo(hub, Path(name), ranks)
        stock, locked, node = map(demo.machine, ("stock", "locked", "node"))
        heading("Publishing six kernels, a model and a data set to a local Hub")
        demo.publish("tested")
        show(locked, "add", "--model", MODEL, "--files", "--dataset", PROMPTS)

        heading(f"Starting {ranks} ranks with an empty cache, 20 ms from the Hub")
        click.echo(ROW.format("", "API", "files", "seconds", "kernel", "model", "data set"))
        results = demo.run(stock) | demo.run(locked)

        heading("The publishers move the branches, and the job starts again")
        demo.publish("untested")
        demo.run(stock)
        results |= demo.run(locked)

        heading("The Hub stops, and an empty node gets only the lock and a bundle")
        show(locked, "bundle", "job.tar", "--target", this_variant())
        hub.stop()
        demo.run(node, may_fail=True, HF_HUB_OFFLINE=1)
        shutil.copy(locked.lock, node.lock)
        bundle = shutil.move(locked.project / "job.tar", node.project)
        results |= demo.run(node, HF_HUB_OFFLINE=1, KERNEL_LOCK_FROM=bundle)

    if len(results) != 1:
        raise click.ClickException(f"the runs disagree: {results}")
    click.echo(
        "\nWith the lock, every run loaded the tested code, weights and rows, and gave the same\n"
        "tokens as the first stock run. The columns are requests to the Hub, the time from the\n"
        "first request to the end of the first forward pass, and the version that was loaded."
    )


main()
