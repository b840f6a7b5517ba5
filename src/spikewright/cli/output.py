"""What commands print, as text or as one JSON object a line."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import spikewright as sw
from spikewright.errors import SpikewrightError, describe
from spikewright.evaluation.wording import energy_rows, neurobench_rows, percent, where_spikes_lose
from spikewright.files.atomic import is_stream
from spikewright.files.kinds import CHECKPOINT, MODEL, PAGE, Kind
from spikewright.files.outputs import check_outputs

Snn = Annotated[str, typer.Argument(help="A stored model, or a shipped one's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
EarlyExit = Annotated[bool, typer.Option("--early-exit", help="Stop each sample once its label is settled.")]
Report = Annotated[Path | None, typer.Option(metavar="PAGE.html", help="Also write a page of figures, for one file.")]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread the work over this Dask scheduler.")]
Seed = Annotated[int, typer.Option(help="The seed of all that is random in training.")]
Device = Annotated[str, typer.Option(help="Where to train: cpu or cuda.")]
PriceSet = Annotated[str, typer.Option(help="The prices of energy: papers, integer, memory or a TOML file.")]
Dt = Annotated[float | None, typer.Option(help="For a NIR graph: the seconds that a step stands for.")]
Threads = Annotated[int | None, typer.Option(help="Threads to run on.  [default: one a core]")]


BEAT_LEGEND = "N normal, S supraventricular, V ventricular, F fusion, Q paced or unknown"


def emit(figures: dict[str, Any], as_json: bool, *paragraphs: str) -> None:
    print(json.dumps(figures, allow_nan=False) if as_json else "\n\n".join(filter(None, paragraphs)), flush=True)


def table(rows: Iterable[Sequence[object]]) -> str:
    """The first column flush left, the others flush right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip() for first, *rest in cells
    )


def fidelity_text(figures: dict[str, Any], count: int, what: str = "samples") -> str:
    """How near the spiking network is to the float one, in the terms of its task."""
    task, on = figures.get("task", "classification"), f"{count:,} {what}"
    if task == "classification":
        return f"The two networks agree on {percent(figures['agreement'])} of {on}."
    error = f"{figures['output_error']:.1%} of their standard deviation"
    text = f"On {on}, the outputs differ from the float network's by {error}."
    if task == "multi-label" and "agreement" in figures:
        return f"{text} The two agree on {percent(figures['agreement'])} of their labels."
    return text if task else f"{text} If they are class scores, give labels, or convert with --task classification."


def scores_text(figures: dict[str, Any]) -> str:
    titles = {"accuracy": "Accuracy", "macro_f1": "Macro-F1", "label_accuracy": "Labels right", "rmse": "RMS error"}
    scores, fidelity = [name for name in titles if name in figures], fidelity_text(figures, figures["samples"])
    if not scores:
        return fidelity
    rows = [
        (
            name,
            *(
                f"{figures[prefix + score]:.4g}" if score == "rmse" else percent(figures[prefix + score])
                for score in scores
            ),
        )
        for name, prefix in ((f"Spiking, {figures['mean_steps']:.4g} steps", ""), ("Float", "ann_"))
    ]
    return f"{table([('Measured', *(titles[score] for score in scores)), *rows])}\n{fidelity}"


def energy_text(figures: dict[str, Any], each: str = "sample") -> str:
    energies = figures["energies"]
    title = f"Energy a {each} (estimated from counted operations), in nJ. In brackets, spiking as a multiple of each:"
    return "\n".join([title, table(energy_rows(energies)), *where_spikes_lose(energies)])


def operations_table(title: str, rows: Iterable[tuple[str, dict[str, float]]]) -> str:
    counts = ("spikes", "synops", "multiplies", "neuron_updates")
    cells = [(name, *(f"{row[count]:,.0f}" for count in counts), f"{row['energy_nj']:,.1f}") for name, row in rows]
    return table([(title, "Spikes", "Synaptic ops", "Multiplies", "Neuron updates", "nJ"), *cells])


def costs_text(figures: dict[str, Any], each: str = "sample") -> str:
    layers = operations_table(f"Counted a {each}", [*figures["layers"].items(), ("Total", figures)])
    priced = f"The last column is at the prices '{figures['prices']}'."
    return f"{layers}\n{priced}\n\n{table(neurobench_rows(figures))}\n\n{energy_text(figures, each)}"


def saturation_text(layers: dict[str, dict[str, float]] | None) -> str:
    rows = [(name, *map(percent, shares.values())) for name, shares in (layers or {}).items() if any(shares.values())]
    header = ("Neurons at the 24-bit limit", "Above (loses spikes)", "Below (silent)")
    return table([header, *rows]) if rows else "No potential reaches the chip's 24-bit limit." * (layers is not None)


def for_each(files: list[Path], outcomes: Iterable[Any], show: Callable[[Path, Any], None]) -> NoReturn:
    """Shows each file's outcome, and ends the command. A bad file is named and does not stop the others."""
    faults = 0
    for path, outcome in zip(files, outcomes, strict=True):
        try:
            if isinstance(outcome, Exception):
                raise outcome
            show(path, outcome)
        except BrokenPipeError:
            raise
        except (SpikewrightError, OSError) as error:
            print(f"Error: {describe(error)}", file=sys.stderr)
            faults += 1
    raise typer.Exit(int(faults > 0))


def exit_on_faults(figures: dict[str, Any]) -> None:
    """After the figures of the other files have been printed."""
    if faults := figures.get("faults"):
        sys.exit(
            "\n".join([*(f"Error: {fault}" for fault in faults), f"The figures leave out these {len(faults):,} files."])
        )


def network_and_samples(snn: Any, data: Path | None, dt: float | None = None) -> tuple[Any, Any, Any]:
    from spikewright.files.samples import read_samples
    from spikewright.models.loading import load_network

    network = load_network(sw.load(snn, dt=dt) if isinstance(snn, str) else snn)
    if not data:
        return network, None, None
    if isinstance(network, sw.SequenceNetwork):
        x, y = read_samples(data, _no_table_of_sequences)
        return network, network.checked_input(x), y
    names = [part.name for part in network.float_network.input_parts]
    x, y = read_samples(data, lambda: network.input_shape, lambda: names)
    return network, network.float_network.checked_input(x) if names else x, y


def _no_table_of_sequences() -> NoReturn:
    raise SpikewrightError(
        "a table cannot say where one sequence or step ends: save the data as (samples, steps, *frame) with "
        "numpy.savez('sequences.npz', x=x, y=y)"
    )


def refuse_given(options: dict[str, Any], reason: str) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise SpikewrightError(f"--{given[0].replace('_', '-')} {reason}: leave it out")


def checkpoint_beside(model: Path) -> Path | None:
    """Where training keeps its state until `model` is written. A pipe or a device has no such place."""
    return None if is_stream(model) else checked_output(Path(f"{model}.checkpoint"), "", kind=CHECKPOINT)


def save_trained(model: Any, path: Path, checkpoint: Path | None) -> None:
    """Under `torchrun`, every rank but the first ends here."""
    from spikewright.runtime.ranks import rank

    if rank():
        raise typer.Exit
    model.save(path)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)


def checked_report(report: Path | None, files: list[Path], *models: str) -> Path | None:
    if report and len(files) > 1:
        raise SpikewrightError(f"a report is of one recording, and {len(files):,} were given")
    if report and report.suffix.lower() not in (".html", ".htm") and not is_stream(report):
        raise SpikewrightError(f"--report takes the name of the page to write, which ends in .html, not {report}")
    return report and checked_output(report, "", *files, *models, kind=PAGE)


def checked_output(chosen: Path | None, default: str, *inputs: str | Path | None, kind: Kind = MODEL) -> Path:
    """Where to write a file of this kind. Beyond the rule of `check_outputs`, a default name replaces nothing.

    `inputs` are the files that the command reads, and the names of shipped models.
    """
    from spikewright.network.storage.files import locate, shipped_names

    path, shipped = chosen or Path(default), shipped_names()
    if path.exists() and chosen is None:
        raise SpikewrightError(f"{path} exists already: name it with -o to replace it, or name another file")
    check_outputs({path: kind}, (locate(each) if each and str(each) in shipped else each for each in inputs))
    if _is_standard_output(path):
        sys.stdout = sys.stderr  # What the command says would end up inside the file.
    return path


def _is_standard_output(path: Path) -> bool:
    with suppress(OSError):
        return not path.is_char_device() and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    return False
