"""`reproduce heartbeat` and `reproduce asgcn`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from spikewright.cli.output import AsJson, Cluster, emit, table

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Repeat a paper's experiments beside its figures.")

Out = Annotated[Path, Option("--output", "-o", help="The folder for report.html, results.json and the finished runs.")]
Quick = Annotated[bool, Option("--quick", help="A little data and training: checks the steps, and proves nothing.")]
Jobs = Annotated[int | None, Option(help="Runs at a time.  [default: one a core]")]


def _finish(results: dict[str, Any], output: Path, as_json: bool) -> None:
    claims = table([("Claim", "Verdict"), *((claim["claim"], claim["verdict"]) for claim in results["claims"])])
    emit(
        {"path": str(output), "claims": results["claims"]},
        as_json,
        claims,
        f"Wrote report.html and results.json to {output}.",
    )


@app.command()
def heartbeat(
    folder: Annotated[str, Argument(help="MIT-BIH's records or Kachuee's tables, or mitdb to download.")],
    output: Out,
    quick: Quick = False,
    jobs: Jobs = None,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Figures 1 to 17 and Tables 3 to 7 of Buettner's thesis. If it is stopped, the same command goes on."""
    from spikewright.runtime.parallel import Workers
    from spikewright.studies.heartbeat import reproduce

    _finish(reproduce(folder, output, quick, Workers(jobs, cluster)), output, as_json)


@app.command()
def asgcn(
    folder: Annotated[Path, Argument(help="The folder of N-Cars, with its train and test folders.")],
    output: Out,
    nmnist: Annotated[Path | None, Option(help="The folder of N-MNIST, for its column of Table 2.")] = None,
    cifar10_dvs: Annotated[Path | None, Option(help="The folder of CIFAR10-DVS, for its column of Table 2.")] = None,
    ncaltech101: Annotated[Path | None, Option(help="The folder of N-Caltech101, for its column of Table 2.")] = None,
    quick: Quick = False,
    jobs: Jobs = None,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Tables 1 to 4 and Figures 1, 3 and 4 of the ASGCN paper. If it is stopped, the same command goes on."""
    from spikewright.runtime.parallel import Workers
    from spikewright.studies.asgcn import reproduce

    given = {"N-MNIST": nmnist, "CIFAR10-DVS": cifar10_dvs, "N-Caltech101": ncaltech101}
    others = {name: path for name, path in given.items() if path}
    _finish(reproduce(folder, others, output, quick, Workers(jobs, cluster)), output, as_json)
