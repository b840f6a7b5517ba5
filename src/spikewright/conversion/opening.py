"""One way to open any model that runs as it is: a stored one, a shipped one, or a NIR graph."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from spikewright.errors import SpikewrightError, naming, warn
from spikewright.files.formats import Format, format_of
from spikewright.models import loading
from spikewright.models.sequence import SequenceNetwork


def load(
    path_or_name: Any,
    *,
    dt: float | None = None,
    reset: str | None = None,
    written_by: str | None = None,
    spikes_a_step: int | None = None,
    floor: float | None = None,
    weight_bits: int | None = None,
) -> loading.AnyModel:
    """Open a stored model, a shipped one by its name, or a NIR graph. Nothing in a file is unpickled or evaluated.

    The result is a `SpikingNetwork`, a `SequenceNetwork` or an `EventModel`, whichever the file holds.
    The options are for a NIR file or a `nir.NIRGraph`. The model's `description` says what was assumed.

    Args:
        dt: The seconds that a step stands for. It is needed unless the graph's metadata has it.
        reset: "hard" sets the potential after a spike, and "soft" subtracts from it. "refractory" holds it for one
            more step, as snnTorch's delayed reset to zero does. By default, the writer's.
        written_by: Whose neurons they are: "snntorch", "norse", "sinabs", "rockpool" or "spikingjelly"; or "nir" for
            NIR's own equations. By default, told from the graph.
        spikes_a_step: The most that a neuron sends at once. By default 63 for Sinabs and Rockpool, and else 1.
        floor: The lowest potential, as Sinabs's `min_v_mem`.
        weight_bits: Narrows the weights to this width.
    """
    reading = {"dt": dt, "reset": reset, "written_by": written_by, "spikes_a_step": spikes_a_step, "floor": floor}
    if is_nir(path_or_name):
        return _imported(path_or_name, reading, weight_bits)
    if not isinstance(path_or_name, str | Path):
        raise SpikewrightError(f"load takes a path, a name or a NIR graph, not a {type(path_or_name).__name__}")
    model = loading.load(path_or_name)
    if isinstance(model, SequenceNetwork) and dt == model.dt:
        del reading["dt"]
    if given := [name for name, value in (reading | {"weight_bits": weight_bits}).items() if value is not None]:
        raise SpikewrightError(f"{given[0]} is for NIR graphs, and {path_or_name} is a Spikewright model: leave it out")
    return model


def is_nir(model: Any) -> bool:
    if not isinstance(model, str | Path):
        return any(kind.__name__ == "NIRNode" for kind in type(model).__mro__)
    path = Path(model)
    if not path.is_file() or format_of(path) is not Format.HDF5:
        return False
    from spikewright.importers.nir_files import holds_graph

    return path.suffix.lower() == ".nir" or holds_graph(path)


def _imported(source: Any, reading: dict[str, Any], weight_bits: int | None) -> SequenceNetwork:
    import numpy as np

    from spikewright.conversion.sequence import from_float
    from spikewright.conversion.sequence_lowering import lower_sequences
    from spikewright.conversion.sequence_resets import with_whole_neurons
    from spikewright.importers.checks import reading as reading_a
    from spikewright.importers.nir_files import graph_of, read_graph
    from spikewright.importers.nir_graphs import import_graph

    path = Path(source) if isinstance(source, str | Path) else None
    # The circuit's own check names a layer whose numbers are not finite.
    with naming(path) if path else nullcontext(), np.errstate(all="ignore"):
        with reading_a("NIR graph"):
            imported = import_graph(read_graph(path) if path else graph_of(source), **reading)
            circuit = with_whole_neurons(lower_sequences(imported.graph))
        provenance = {"source": path.name if path else "NIRGraph", "written_by": imported.writer}
        network = from_float(
            circuit, weight_bits=weight_bits, provenance=provenance | {"assumptions": imported.assumptions}
        )
    if imported.doubt:
        warn(imported.doubt)
    return network
