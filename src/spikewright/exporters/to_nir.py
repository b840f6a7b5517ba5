"""A spiking network as a NIR graph: by NIR's own equations, or as one framework's importer really runs it."""

import io
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from spikewright.engine.result import labels_of
from spikewright.errors import SpikewrightError, import_extra
from spikewright.exporters import nir_circuits as circuits
from spikewright.exporters.nir_nodes import NirNodes
from spikewright.exporters.nir_readers import (
    LEAST_AGREEMENT,
    LEAST_CHECKED,
    Reader,
    bursting_logits,
    can_have_floor,
    reader_named,
    require_runnable,
)
from spikewright.models.sequence import SequenceNetwork
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import batches, evenly
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import as_shape
from spikewright.network.sequence import SequenceCircuit

_MOST_CHECKED = 2000  # samples
_MOST_OUTPUT_CHANGE = 0.25  # of an output's standard deviation, in a sample that counts as kept
_TWINS_BURST = 63  # the spikes a step that an importer should allow for, where twins take them back


def to_nir(network: SpikingNetwork | SequenceNetwork, reader: str | None = None, x: np.ndarray | None = None) -> bytes:
    """Feed `sample.flat[input_order]`, from the graph's metadata, at each of `timesteps` steps.

    The mean of the outputs is its logits. A network that lives in time takes its own frames instead.
    """
    export = NirExport(network, reader)
    export.check(x)
    return export.content()


@dataclass
class NirExport:
    """Whatever the reader would run wrongly is refused, with its limit."""

    network: SpikingNetwork | SequenceNetwork
    reader_name: str | None = None

    def __post_init__(self) -> None:
        network, reader = self.network, reader_named(self.reader_name)
        if isinstance(network, SpikingNetwork):
            circuit = circuits.from_rates(network.circuit, subtracts_threshold=reader.bursts)
            self._twinned = circuits.capped_layers(network) if reader.bursts else set()
            circuit = circuits.with_twins(circuit, self._twinned) if self._twinned else circuit
        else:
            circuit, self._twinned = circuits.from_sequences(network, sums_outputs=reader.is_named), set()
        if not np.array_equal(circuit.output_order.ravel(), np.arange(prod(circuit.readout.grid))):
            raise SpikewrightError("NIR cannot reorder the logits as this network does")
        self.reader, self.why_dense = reader, _why_dense(circuit, reader)
        if self.why_dense:
            circuit = circuits.as_dense(circuit, self.why_dense)
        if not reader.joins and circuits.joins_branches(circuit):
            circuit = circuits.as_chain(circuit, f"{reader.title} cannot add up branches")
        self.circuit = replace(
            circuit, layers=tuple(map(circuits.normalised, circuit.layers)), dt=reader.dt or circuit.dt
        )
        earlier = {INPUT}
        for layer in self.circuit.layers:
            try:
                require_runnable(layer, reader, earlier)
            except SpikewrightError as error:
                advice = self._converting * isinstance(network, SpikingNetwork)
                raise SpikewrightError(f"{reader.title} cannot run layer {layer.name!r}: {error}{advice}") from None
            earlier.add(layer.name)
        # Sinabs's LIF, which has no floor, cannot lie on a grid. Its chips take IF nodes alone, so all are IF then.
        if any(len(each.shape) > 1 for each in self.circuit.layers):
            floor = -np.ones((1, 1, 1))
            layers = (
                replace(each, floor=floor) if can_have_floor(each, reader) else each for each in self.circuit.layers
            )
            self.circuit = replace(self.circuit, layers=tuple(layers))

    @property
    def limit(self) -> str:
        """Of a reader that bursts."""
        has_floor = any(each.floor is not None for each in self.circuit.layers)
        floor = ", stay above minus their threshold" * has_floor
        return f"{self.reader.title}'s neurons start at zero{floor} and may send several spikes a step"

    @property
    def _converting(self) -> str:
        return f"; convert the network for it, with --reader {self.reader_name}" * self.reader.is_named

    @cached_property
    def input_order(self) -> np.ndarray:
        """Indices into a flattened sample or frame, in the shape of the graph's input."""
        network, shape = self.network, as_shape(self.circuit.grids[INPUT])
        return (network.circuit.input.order if isinstance(network, SpikingNetwork) else np.arange(prod(shape))).reshape(
            shape
        )

    @property
    def answers(self) -> str:
        """What `agreement` compares. A network that lives in time may classify without saying so."""
        return "outputs" if isinstance(self.network, SpikingNetwork) and not self.network.has_classes else "labels"

    def agreement(self, x: np.ndarray) -> float:
        """The share of these samples whose answers a reader that bursts keeps."""
        network, x, pairs = self.network, evenly(x, _MOST_CHECKED), []
        for rows in batches(len(x), x[0].size + 8 * self.circuit.neuron_count, f"Running as {self.reader.title} does"):
            if isinstance(network, SpikingNetwork):
                logits, steps = network.run(x[rows]).logits, network.timesteps
                frames = x[rows].reshape(len(logits), 1, -1)[..., self.input_order]
            else:
                logits, steps, frames = network.run_sequence(x[rows]).logits, x.shape[1], x[rows]
            pairs.append((logits.reshape(len(logits), -1), bursting_logits(self.circuit, frames, steps)))
        ours, theirs = np.concatenate(pairs, axis=1)
        if self.answers == "labels":
            return float((labels_of(ours) == labels_of(theirs)).mean())
        spreads = np.where(np.ptp(ours, axis=0) > 0, ours.std(axis=0), np.abs(ours).max() or 1)
        return float((np.abs(theirs / steps - ours) <= _MOST_OUTPUT_CHANGE * spreads).all(axis=1).mean())

    def check(self, x: np.ndarray | None) -> float | None:
        """Only samples can show whether bursts of spikes matter. Gives their agreement, where it was measured."""
        if not self.reader.bursts:
            return None
        network, is_converted = self.network, isinstance(self.network, SpikingNetwork)
        if x is not None and len(x) >= LEAST_CHECKED:
            if (agreement := self.agreement(x)) < LEAST_AGREEMENT:
                changed = f"{self.limit}, which changes {1 - agreement:.1%} of these samples' {self.answers}"
                raise SpikewrightError(changed + self._converting * is_converted)
            return agreement
        was_checked = network.provenance.get("conversion", {}).get("reader") == self.reader_name
        if not was_checked or (isinstance(network, SpikingNetwork) and network.is_finetuned):
            advice = self._converting.replace(";", ", or") * is_converted
            raise SpikewrightError(f"{self.limit}: give {LEAST_CHECKED} or more samples to check, with --data{advice}")
        return None

    def content(self) -> bytes:
        import h5py

        nir, graph = import_extra("nir", "nir", "Exporting to NIR"), NirNodes(self.circuit, self.reader)
        metadata: dict[str, Any] = {"dt": self.circuit.dt, "input_order": self.input_order}
        metadata |= {"timesteps": self.network.timesteps} if isinstance(self.network, SpikingNetwork) else {}
        metadata |= {"equations": self.reader_name} if self.reader.bursts else {}
        metadata |= {"spikes_a_step": _TWINS_BURST} if self._twinned else {}
        content = io.BytesIO()
        nir.write(content, nir.NIRGraph(graph.nodes, graph.edges, metadata=metadata))
        if self.reader_name == "sinabs":  # It pins nir 1.0.4, which fails on a field that it does not know.
            with h5py.File(content, "r+") as file:
                for node in file["node/nodes"].values():
                    node.pop("v_reset", None)
        return content.getvalue()

    @property
    def advice(self) -> str:
        network, order = self.network, self.input_order
        is_plain = np.array_equal(order.ravel(), np.arange(order.size))
        form = (
            f"reshaped to {order.shape}"
            if is_plain
            else f"as sample.flat[metadata['input_order']], of shape {order.shape}"
        )
        if isinstance(network, SpikingNetwork):
            feed = f"Feed a sample, {form}, at each of {network.timesteps} steps: the mean output is its logits."
        else:
            readout = self.circuit.readout
            logits = "the outputs' sum" if readout.fires or readout.leaks else "the last output"
            feed = f"Feed a frame, {form}, in each step: {logits} gives the label."
        dense = f" Its layers are dense, as {self.why_dense}." * bool(self.why_dense)
        twins = " Each neuron with a cap has a twin that keeps it." * bool(self._twinned)
        return f"{self.reader.call.format(dt=self.circuit.dt)}. {feed}{dense}{twins}"


def _why_dense(circuit: SequenceCircuit, reader: Reader) -> str | None:
    """The reason, if any, that its convolutions must be spelled out as matrices."""
    ranks = {name: len(as_shape(grid)) for name, grid in circuit.grids.items()}
    if max(ranks.values()) == 1:
        return None
    if not reader.joins and circuits.joins_branches(circuit):
        return f"{reader.title} cannot add up branches"
    for layer in circuit.layers:
        rank, name = ranks[layer.name], repr(layer.name)
        if "Flatten" not in reader.nodes or (rank > 1 and f"Conv{rank - 1}d" not in reader.nodes):
            return f"{reader.title} has no {'1-D ' * ('Conv2d' in reader.nodes)}convolution"
        if rank > 1 and any(ranks[each.source] != rank for each in layer.connections):
            return f"layer {name} changes the number of axes"
        if rank > 1 and not all(circuits.symmetric(c.kernel, circuit.grids[c.source]) for c in layer.connections):
            return f"a kernel of layer {name} cannot be spelled out as a square"
        if rank > 1 and reader.bursts and layer.leaks:
            return f"{reader.title} has leaky neurons only in a row"
        # A convolution has one bias a channel, and a soft reset is a convolution's weight.
        whole = circuits.normalised(layer)
        shared = [whole.bias, whole.threshold if reader.is_named else None]
        shared += [whole.drive, whole.reset_value, whole.potential_leak] * (layer.fires and layer.reset == "soft")
        if any(map(circuits.varies_by_place, shared)):
            return f"the neurons of layer {name} differ from place to place"
    return None
