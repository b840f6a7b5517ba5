"""The NIR parts of `convert` and `export`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import spikewright as sw
from spikewright.cli.output import checked_output, emit
from spikewright.files.kinds import NIR_EXPORT
from spikewright.files.outputs import write_output

_PANEL = "Options for a NIR graph"
WrittenBy = Annotated[
    Literal["snntorch", "norse", "sinabs", "rockpool", "spikingjelly", "nir"] | None,
    Option(help="Whose neurons they are.  [default: told from the graph]", rich_help_panel=_PANEL),
]
SpikesAStep = Annotated[
    int | None, Option(help="The most that a neuron sends at once.  [default: the writer's]", rich_help_panel=_PANEL)
]
Floor = Annotated[float | None, Option(help="The lowest potential, as Sinabs's min_v_mem.", rich_help_panel=_PANEL)]
Reader = Annotated[
    Literal["snntorch", "norse", "sinabs", "rockpool", "spikingjelly"] | None,
    Option(help="The framework that is to run the NIR export."),
]


def convert_graph(model: str, output: Path | None, options: dict[str, Any], as_json: bool) -> None:
    """A graph spikes already, so it is only made integer, and stored."""
    from spikewright.models.loading import load_as

    path = checked_output(output, f"{Path(model).stem}_spiking.safetensors", model)
    network = load_as(sw.SequenceNetwork, sw.load(model, **options))
    network.save(path)
    figures = {"path": str(path), "dt": network.dt, "input_shape": network.input_shape}
    figures |= {"output_shape": network.output_shape, "neurons": network.circuit.neuron_count}
    figures |= {name: network.provenance[name] for name in ("written_by", "assumptions")}
    shapes = f"Each step takes a frame of shape {network.input_shape}, and gives {network.output_shape}."
    emit(figures, as_json, f"Wrote {path}: {network.description}\n{shapes}")


def export_graph(network: Any, reader: str | None, x: Any, output: Path, as_json: bool) -> None:
    """By default, for the reader that the network was converted for."""
    from spikewright.exporters.to_nir import NirExport

    export = NirExport(network, reader or network.provenance.get("conversion", {}).get("reader"))
    agreement = export.check(x)
    write_output(output, NIR_EXPORT, export.content())
    figures = {"path": str(output), "format": "nir", "timesteps": getattr(network, "timesteps", None)}
    figures |= {"reader": export.reader_name, "dt": export.circuit.dt, "agreement": agreement}
    checked = ""
    if agreement is not None:
        checked = (
            f"Run as {export.reader.title} runs it, it keeps the {export.answers} of {agreement:.2%} of the samples."
        )
    unchecked = "It follows NIR's equations, which most importers do not: name yours with --reader."
    emit(figures, as_json, f"Wrote {output}. {export.advice}", checked if export.reader_name else unchecked)
