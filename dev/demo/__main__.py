import json
import tempfile
from pathlib import Path

import click

from dev.localhub import samples
from dev.localhub.hub import LocalHub
from dev.localhub.layers import layer_kernels
from dev.localhub.sandbox import Sandbox

JOB = Path(__file__).with_name("job.py")
MODEL = Path(__file__).with_name("tiny-qwen3-fp8.json")
ROW = "{:<34}{:>6}{:>8}{:>9}  {}"


class Demo:
    def __init__(self, hub: LocalHub, folder: Path, ranks: int) -> None:
        self.hub = hub
        self.ranks = ranks
        self.stock = Sandbox(folder / "stock", hub.url)
        self.locked = Sandbox(folder / "locked", hub.url)
        self.outputs: set[str] = set()

    def publish(self, mark: str) -> None:
        kernels = {
            **layer_kernels(mark),
            "kernels-community/deep-gemm@v2": samples.deep_gemm(mark),
            "kernels-community/finegrained-fp8@v4": samples.finegrained_fp8(mark),
        }
        for spec, files in kernels.items():
            self.hub.publish(spec, files)

    def run(self, title: str, box: Sandbox, **variables: object) -> str:
        """Run the job and print its row. Returns the version of deep-gemm that its ranks got."""
        self.hub.take_counts()
        if box is self.locked:
            variables["KERNEL_LOCK"] = box.lock
        box.torchrun(self.ranks, JOB, MODEL, box.folder, **variables).finish()
        reports = [
            json.loads((box.folder / f"{rank}.json").read_text()) for rank in range(self.ranks)
        ]
        self.outputs |= {str((report["kernels"], report["tokens"])) for report in reports}
        got = " and ".join(sorted({report["deep_gemm"] for report in reports}))
        counts = self.hub.take_counts()
        seconds = max(report["seconds"] for report in reports)
        click.echo(
            ROW.format(title, counts["api"], counts.total() - counts["api"], f"{seconds:.2f}", got)
        )
        return got


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


@click.command()
@click.option("--ranks", default=2, show_default=True, type=click.IntRange(1, 8))
def main(ranks: int) -> None:
    """Run a tiny FP8 Qwen3 under torchrun against a local Hub, stock and locked."""
    with tempfile.TemporaryDirectory() as name, LocalHub(Path(name, "hub"), latency=0.02) as hub:
        demo = Demo(hub, Path(name), ranks)
        heading("Publishing a model and six kernels to a local Hub with 20 ms of latency")
        demo.publish("tested")
        hub.publish("demo/tiny-qwen3-fp8@main", {"config.json": MODEL.read_bytes()}, "model")
        click.echo("$ kernel-lock add --model demo/tiny-qwen3-fp8")
        click.echo(demo.locked.cli("add", "--model", "demo/tiny-qwen3-fp8").err, nl=False)

        heading(f"Starting {ranks} ranks with an empty cache")
        click.echo(ROW.format("", "API", "files", "seconds", "deep-gemm loaded"))
        demo.run("stock kernels", demo.stock)
        got = {demo.run("with the lock", demo.locked)}

        heading("The publisher moves the branches, and the job starts again")
        demo.publish("untested")
        demo.run("stock kernels", demo.stock)
        got.add(demo.run("with the lock", demo.locked))

        heading("The Hub stops, and the job starts with HF_HUB_OFFLINE=1")
        hub.stop()
        demo.run("stock kernels", demo.stock, HF_HUB_OFFLINE=1)
        got.add(demo.run("with the lock", demo.locked, HF_HUB_OFFLINE=1))

    if got != {"tested"} or len(demo.outputs) != 1:
        raise click.ClickException(f"the runs disagree: {got}, {demo.outputs}")
    click.echo(
        "\nWith the lock, every run loaded the tested code. The columns are requests to the Hub,\n"
        "and the time from the first request for a kernel to the end of the first forward pass."
    )


main()
