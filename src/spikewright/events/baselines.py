"""What to compare a stream with: its float network, and the paper's own count of operations. Imports torch."""

from collections.abc import Sequence

import numpy as np

from spikewright.engine.events import tensor
from spikewright.engine.events.batch import Graphs, build_graphs
from spikewright.evaluation.costs import MULTIPLY_PJ, Energies
from spikewright.evaluation.prices import load_prices
from spikewright.evaluation.work import Adds, FloatMultiplyAdds, MultiplyAdds, Work, nanojoules
from spikewright.events.dataset import Labelled
from spikewright.events.evaluation import class_numbers
from spikewright.models.events import EventModel
from spikewright.network.batches import evenly, spans
from spikewright.network.graph_network import GraphConv, GraphNetwork
from spikewright.runtime.progress import progress

_BATCH = 16
_MOST_FOR_FORMULA = 128


def formula_operations(network: GraphNetwork, graphs: Graphs) -> float:
    """Equations 20 and 21 of the paper: firing rate * steps * (edges * width + nodes * width ** 2) a convolution,
    and inputs * outputs for the readout. They leave out the spline kernels, neuron updates and pooling."""
    total = 0.0
    for layer, level, spikes in zip(network.layers, network.levels, tensor.activations(network, graphs), strict=True):
        spikes_a_neuron = float(spikes.sum()) / max(spikes[0].numel(), 1)
        if isinstance(layer.operation, GraphConv):
            edges, nodes = len(graphs.levels[level].edges.sources), len(graphs.levels[level])
            total += spikes_a_neuron * (edges * layer.channels + nodes * layer.channels**2)
    return total + spikes_a_neuron * network.readout.table.size * graphs.count


def float_multiplies(network: GraphNetwork, graphs: Graphs) -> int:
    """With each edge's kernel looked up in a table, so that the splines cost nothing."""
    convolutions = sum(
        (len(graphs.levels[level].edges.sources) + len(graphs.levels[level])) * layer.operation.root.size
        for layer, level in zip(network.layers, network.levels, strict=True)
        if isinstance(layer.operation, GraphConv)
    )
    return convolutions + network.readout.table.size * graphs.count


def nonzero_multiplies(network: GraphNetwork, graphs: Graphs) -> int:
    """Those of `float_multiplies` whose activation is not zero."""
    total, nonzero = 0, np.count_nonzero(graphs.features, axis=1)  # by node
    for layer, level, y in zip(network.layers, network.levels, tensor.activations(network, graphs), strict=True):
        if isinstance(layer.operation, GraphConv):
            total += (nonzero[graphs.levels[level].edges.sources].sum() + nonzero.sum()) * layer.channels
        nonzero = np.count_nonzero(y[0].numpy(), axis=1)
    # The readout multiplies each region's sums, which are seldom zero.
    return int(total) + network.readout.table.size * graphs.count


def energies(spiking: dict[str, float], dense: float, sparse: float) -> dict[str, dict[str, float]]:
    """By set of prices, from the stream's operations and the float network's multiplies.

    Widths are those that the stream stores: 16-bit weights and inputs, and 32-bit sums, which INT8 gets too.
    Its memory traffic is not counted, so the prices "memory" are left out.
    """
    networks: tuple[Sequence[Work], ...] = (
        [Adds(spiking["synops"] + spiking["neuron_updates"], 32), MultiplyAdds(spiking["multiplies"], 16, 16, 32)],
        *([FloatMultiplyAdds(count)] for count in (dense, sparse)),
        *([MultiplyAdds(count, 8, 8, 32)] for count in (dense, sparse)),
    )
    return {
        name: vars(Energies(*(nanojoules(work, load_prices(name)) for work in networks)))
        for name in ("papers", "integer")
    }


def compare(model: EventModel, recordings: list[Labelled], first: int | None = None) -> dict[str, float]:
    """For recordings inside the model's area. The formula and the share of zeros come from a sample of them."""
    network, readout = model.float_network, model.float_network.readout
    none = model.class_count if readout.background is None else readout.background

    def graphs_of(members: list[Labelled]) -> Graphs:
        return build_graphs([each.events()[:first] for each in members], network.rule, network.pool_sizes)

    labels, multiplies = [], 0
    for rows in progress(spans(len(recordings), _BATCH), "Running the float network"):
        graphs = graphs_of(recordings[rows])
        logits = tensor.logits(network, graphs)
        is_none = ~logits.any(axis=1) | (readout.rejects & (logits.max(axis=1) <= 0))  # Zeros stand for no nodes.
        labels.append(np.where(is_none, none, logits.argmax(axis=1)))
        multiplies += float_multiplies(network, graphs)
    sample, formula, nodes = evenly(recordings, _MOST_FOR_FORMULA), 0.0, 0
    dense = sparse = 0
    for recording in progress(sample, "Applying the paper's formula"):
        graphs = graphs_of([recording])
        formula, nodes = formula + formula_operations(model.network, graphs), nodes + len(graphs.levels[0])
        dense, sparse = dense + float_multiplies(network, graphs), sparse + nonzero_multiplies(network, graphs)
    return {
        "ann_accuracy": float((np.concatenate(labels) == class_numbers(recordings, model.class_names)).mean()),
        "ann_multiplies": multiplies / len(recordings),
        "ann_sparse_multiplies": multiplies / len(recordings) * sparse / dense,
        "ann_energy_nj": multiplies / len(recordings) * MULTIPLY_PJ / 1000,
        "formula_per_recording": formula / len(sample),
        "formula_per_kept_event": formula / max(nodes, 1),
    }
