"""A float network that lives in time, as a PyTorch module that trains with surrogate gradients."""

from dataclasses import replace
from math import prod

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spikewright.engine.tensor import project
from spikewright.errors import SpikewrightError
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid
from spikewright.network.populations import Projection
from spikewright.network.sequence import Connection, NeuronLayer, SequenceCircuit
from spikewright.training.neuron_scan import Neurons
from spikewright.training.through_time import AddDelayed, Scan, neurons_of, step_neurons

_MOST_LOOPED_NEURONS = 1024
"""The compiled scan takes a layer's connections to itself as matrices, which a larger convolution is too sparse for."""


def _typical(values: np.ndarray) -> float:
    """The root mean square of those that are not zero."""
    return float(np.sqrt(np.square(values, dtype=float).sum() / max(np.count_nonzero(values), 1)))


class _Synapses(nn.Module):
    """A connection. Its parameter counts in typical weights, so that one learning rate suits every layer."""

    scale: Tensor

    def __init__(self, connection: Connection, source: Grid) -> None:
        super().__init__()
        kernel = connection.kernel
        self.connection, self.source, self.delay, self._grid = connection, connection.source, connection.delay, source
        self.is_dense = kernel.weight.shape[1:] == source and kernel.margins(*source[1:]) == ((0, 0), (0, 0))
        self.typical = _typical(kernel.weight) or kernel.weight[0].size ** -0.5
        is_wiring = kernel.groups > 1 and kernel.is_depthwise and not np.ptp(kernel.weight, axis=(2, 3)).any()
        self.relative = nn.Parameter(torch.tensor(kernel.weight / self.typical, dtype=torch.float32), not is_wiring)
        exists = (kernel.weight != 0) | (not kernel.weight.any())
        self.register_buffer("scale", torch.tensor(exists * self.typical, dtype=torch.float32))

    def weight(self) -> Tensor:
        return self.relative * self.scale

    def heard(self, weight: Tensor, sent: Tensor) -> Tensor:
        """The sums that these values cause, neurons last."""
        grids = sent.reshape(-1, *self._grid)
        return project(Projection(self.source, self.connection.kernel), weight, grids).reshape(*sent.shape[:-1], -1)

    def matrix(self) -> Tensor:
        """As (to, from)."""
        weight = self.weight()
        return weight.flatten(1) if self.is_dense else self.heard(weight, torch.eye(prod(self._grid))).T


class _Layer(nn.Module):
    def __init__(self, layer: NeuronLayer, grids: dict[str, Grid]) -> None:
        super().__init__()
        self.layer, self.name, self.neurons = layer, layer.name, neurons_of(layer)
        self.synapses = [_Synapses(each, grids[each.source]) for each in layer.connections]
        self.connections = nn.ModuleList(self.synapses)
        self._bias_unit = max(each.typical for each in self.synapses)
        shape = len(layer.connections[0].kernel.weight), *layer.bias.shape[1:]
        bias = torch.tensor(np.broadcast_to(layer.bias / self._bias_unit, shape), dtype=torch.float32)
        learns = any(each.relative.requires_grad for each in self.synapses)
        self.relative_bias = nn.Parameter(bias, requires_grad=learns and bool(layer.bias.any()))

    def bias(self) -> Tensor:
        return self.relative_bias * self._bias_unit

    def from_earlier(self, sent: dict[str, Tensor]) -> Tensor:
        """The bias and the input from the layers in `sent`, for all steps at once."""
        steps, samples = sent[INPUT].shape[:2]
        bias = self.bias().expand(self.layer.grid).flatten()
        sums = bias.expand(steps, samples, -1).clone(memory_format=torch.contiguous_format)
        for source, values in sent.items():
            if dense := [each for each in self.synapses if each.source == source and each.is_dense]:
                sums = AddDelayed.apply(sums, values, [each.delay for each in dense], *(d.matrix() for d in dense))
        for each in self.synapses:
            if each.source in sent and not each.is_dense:
                heard = each.heard(each.weight(), sent[each.source])
                sums = sums + (functional.pad(heard, (0, 0, 0, 0, each.delay, 0))[:steps] if each.delay else heard)
        return sums

    @property
    def loops(self) -> list[_Synapses]:
        return [each for each in self.synapses if each.source == self.name]

    @property
    def can_scan(self) -> bool:
        return prod(self.layer.grid) <= _MOST_LOOPED_NEURONS or all(each.is_dense for each in self.loops)

    def scanned(self, sums: Tensor) -> Tensor:
        weights = torch.stack([each.matrix() for each in self.loops]) if self.loops else torch.zeros(0, 0, 0)
        delays = np.array([each.delay for each in self.loops], np.int64)
        return Scan.apply(sums, weights, delays, self.neurons, self.layer.fires)

    def trained(self) -> NeuronLayer:
        connections = tuple(
            replace(each.connection, kernel=replace(each.connection.kernel, weight=_array(each.weight())))
            for each in self.synapses
        )
        return replace(self.layer, connections=connections, bias=_array(self.bias()))


def _array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy()


def _stepped(group: list[_Layer], sent: dict[str, Tensor]) -> dict[str, Tensor]:
    """What these layers send, worked out step by step in plain autograd."""
    sums = {layer: layer.from_earlier(sent).unbind() for layer in group}
    inner = {layer: [(each, each.weight()) for each in layer.synapses if each.source not in sent] for layer in group}
    neurons = {layer: Neurons(*map(sent[INPUT].new_tensor, layer.neurons)) for layer in group}  # type: ignore[arg-type]
    states = {layer: (0, neurons[layer].start) for layer in group}
    history: dict[str, list[Tensor]] = {layer.name: [] for layer in group}
    for step in range(len(sent[INPUT])):
        for layer in group:
            arriving = [(each, weight) for each, weight in inner[layer] if each.delay <= step]
            heard = (each.heard(weight, history[each.source][step - each.delay]) for each, weight in arriving)
            total = sum(heard, sums[layer][step])
            output, states[layer] = step_neurons(neurons[layer], layer.layer.fires, total, states[layer])
            history[layer.name].append(output)
    return {name: torch.stack(outputs) for name, outputs in history.items()}


def _groups(layers: list[_Layer]) -> list[list[_Layer]]:
    """The shortest runs of layers in which none hears a layer of a later run."""
    places = {INPUT: -1} | {layer.name: place for place, layer in enumerate(layers)}
    groups: list[list[_Layer]] = []
    last_heard = -1
    for place, layer in enumerate(layers):
        if place > last_heard:
            groups.append([])
        groups[-1].append(layer)
        last_heard = max(last_heard, *(places[each.source] for each in layer.synapses))
    return groups


class SequenceModel(nn.Module):
    """Takes (samples, steps, *frame), and gives the output of every step, as (samples, steps, *output).

    Weights and biases learn; thresholds, leaks and delays stay. A weight of zero is no synapse and stays zero, unless
    its whole kernel is zero. A layer with no bias gets none. Pools and one-to-one connections stay too, as importers
    also build a framework's neurons from those.

    Attributes:
        is_compiled: Whether layers run in the compiled scan where they can: on the CPU, and not in a loop with others.
        spike_cost: After a call, the synaptic operations that the layers' spikes caused in a step of a sample.
        full_spike_cost: The same if every neuron fired in every step.
    """

    def __init__(self, circuit: SequenceCircuit) -> None:
        super().__init__()
        if circuit.is_integer:
            raise SpikewrightError("only a float circuit can be trained: give the network's float_circuit")
        self._circuit, self.is_compiled, self.spike_cost = circuit, True, torch.zeros(())
        self._layers = [_Layer(each, circuit.grids) for each in circuit.layers]
        self.layers = nn.ModuleList(self._layers)
        self._fan_outs = {each.name: circuit.fan_outs[each.name].ravel() for each in circuit.layers if each.fires}
        self.full_spike_cost = int(sum(each.sum() for each in self._fan_outs.values()))

    def forward(self, x: Tensor) -> Tensor:
        circuit = self._circuit
        sent = {INPUT: (x.flatten(2).transpose(0, 1).float() * circuit.input_gain).contiguous()}
        for group in _groups(self._layers):
            layer = group[0]
            if self.is_compiled and x.is_cpu and len(group) == 1 and layer.can_scan:
                sent[layer.name] = layer.scanned(layer.from_earlier(sent))
            else:
                sent |= _stepped(group, sent)
        output = sent[circuit.output]
        costs = (sent[name].sum((0, 1)) @ output.new_tensor(synapses) for name, synapses in self._fan_outs.items())
        self.spike_cost = sum(costs, output.new_zeros(())) / prod(x.shape[:2])
        return output[..., output.new_tensor(circuit.output_order, dtype=torch.long)].transpose(0, 1)

    @torch.no_grad()
    def prune(self, name: str, share: float, *, whole_positions: bool = False) -> None:
        """Remove for good that share of the layer's synapses, the weakest first. Those removed before count.

        With `whole_positions`, a neuron's synapses from all the channels at one position go or stay together.
        """
        synapses = next(each.synapses for each in self._layers if each.name == name)
        sizes = [each.weight().square() for each in synapses]
        sizes = [each.sum(1, keepdim=True) for each in sizes] if whole_positions else sizes
        # Each neuron's weights count against its others, as a slow neuron's are all small.
        totals = sum(each.sum((1, 2, 3), keepdim=True) for each in sizes) + torch.tensor(1e-30)
        sizes = [each / totals for each in sizes]
        weakest_kept = np.quantile(_array(torch.cat([each.flatten() for each in sizes])), share)
        for each, size in zip(synapses, sizes, strict=True):
            each.scale *= size >= weakest_kept

    def clip_gradient(self) -> None:
        """To a length of at most one."""
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)

    def circuit(self) -> SequenceCircuit:
        """The float network as it now is."""
        return replace(self._circuit, layers=tuple(layer.trained() for layer in self._layers))
