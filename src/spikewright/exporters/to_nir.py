"""The spiking network as a NIR graph, with one step as the unit of time.

NIR's neurons have no soft reset and no starting potential. A CubaLIF whose current never decays and whose membrane
forgets at once is an integrator with a threshold, in a form that frameworks import. An edge back to itself subtracts
the threshold after each spike, and lowering the threshold by the starting potential stands for starting there.
"""

import io
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, import_extra
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.circuit import Circuit
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid, Kernel
from spikewright.network.neurons import IntegrateAndFire
from spikewright.network.populations import INPUT_FRACTION_BITS, Population

nir = import_extra("nir", "nir", "Exporting to NIR")
_FOREVER = 2.0**30  # steps: in float32, no decay at all
_MOST_WEIGHTS = 1 << 28


def to_nir(snn: SpikingNetwork) -> bytes:
    """Feed `sample.flat[input_order]`, from the graph's metadata, at each of `timesteps` steps.

    The mean of the outputs is its logits.
    """
    circuit = snn.circuit
    if not isinstance(circuit.neuron, IntegrateAndFire):
        raise SpikewrightError(
            f"NIR has no neuron that listens and then sends, as the {snn.code} code needs: convert the network "
            "with the rate code and binary neurons (--neuron binary)"
        )
    if circuit.neuron.signed:
        raise SpikewrightError("NIR has no signed neurons: convert the network with binary ones")
    if not np.array_equal(circuit.output_order.ravel(), np.arange(np.prod(circuit.readout.grid))):
        raise SpikewrightError("NIR cannot reorder the logits as this network does")
    graph = _Graph(circuit)
    metadata = {
        "timesteps": snn.timesteps,
        "dt": 1.0,
        "input_order": circuit.input.order.reshape(_shape(circuit.grids[INPUT])),
    }
    content = io.BytesIO()
    nir.write(content, nir.NIRGraph(graph.nodes, graph.edges, metadata=metadata))
    return content.getvalue()


def input_advice(snn: SpikingNetwork) -> str:
    order, shape = snn.circuit.input.order, _shape(snn.circuit.grids[INPUT])
    is_plain = np.array_equal(order.ravel(), np.arange(order.size))
    return f"reshaped to {shape}" if is_plain else f"as sample.flat[metadata['input_order']], of shape {shape}"


def _shape(grid: Grid) -> tuple[int, ...]:
    return grid if grid[1] > 1 else (grid[0], grid[2]) if grid[2] > 1 else grid[:1]


def _floats(values: np.ndarray) -> np.ndarray:
    return np.array(values, np.float32, order="C")


def _symmetric(kernel: Kernel, source: Grid, more: tuple[int, int] = (0, 0)) -> Kernel:
    """The same map with one group, no dilation, and equal padding on both sides: zero taps make up the difference."""
    weight = kernel.regrouped(1)[0]
    places, extents, padding = [], [], []
    for axis, (before, after) in enumerate(kernel.margins(*source[1:])):
        padding.append(max(before, after, 0) + more[axis])
        places.append(padding[-1] - before + np.arange(weight.shape[2 + axis]) * kernel.dilation[axis])
        extents.append(places[-1][-1] + 1 + max(padding[-1] - after - kernel.stride[axis] + 1, 0))
    if source[1] > 1 and (gap := int(extents[1] - extents[0])):  # NIR's type check takes every kernel as square.
        if gap % 2:
            raise SpikewrightError("its kernel cannot be made square")
        return _symmetric(kernel, source, (max(gap // 2, 0), max(-gap // 2, 0)))
    if weight[:, :, 0, 0].size * np.prod(extents) > _MOST_WEIGHTS:
        raise SpikewrightError("its kernel is too large once it is spelled out")
    spelled = np.zeros((*weight.shape[:2], *extents))
    spelled[:, :, places[0][:, None], places[1]] = weight
    return Kernel(spelled, kernel.size, kernel.stride, (padding[0], padding[1]))


class _Graph:
    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self.nodes: dict[str, Any] = {INPUT: nir.Input(np.array(_shape(circuit.grids[INPUT])))}
        self.edges: list[tuple[str, str]] = []
        # Frameworks make identifiers of the names, so the model's own are not used.
        self._names = {INPUT: INPUT} | {each.name: f"layer{index}" for index, each in enumerate(circuit.populations, 1)}
        for population in circuit.populations:
            try:
                self._add_population(population)
            except SpikewrightError as error:
                raise SpikewrightError(f"NIR cannot hold layer {population.name!r}: {error}") from None

    def _add(self, name: str, node: Any, *sources: str) -> str:
        self.nodes[name] = node
        self.edges += [(source, name) for source in sources]
        return name

    def _linear(self, name: str, kernel: Kernel, bias: np.ndarray, source: str, grid: Grid) -> str:
        if kernel.size != (1, 1):
            if len(_shape(grid)) != len(_shape(kernel.grid)):
                raise SpikewrightError("it changes the number of axes")
            kernel = _symmetric(kernel, grid)
            weight, stride, padding = _floats(kernel.weight), kernel.stride, kernel.padding
            if grid[1] > 1:
                node = nir.Conv2d(grid[1:], weight, stride, padding, 1, 1, _floats(bias))
            else:
                node = nir.Conv1d(grid[2], weight[:, :, padding[0]], stride[1], padding[1], 1, 1, _floats(bias))
            return self._add(name, node, source)
        rows, columns = ((kernel.reach(axis)[0, :, None] == np.arange(grid[1 + axis])) for axis in (0, 1))
        weight = (rows.T @ kernel.regrouped(1)[0] @ columns).reshape(len(bias), -1)
        if grid[1:] != (1, 1):
            source = self._add(f"{name}_flatten", nir.Flatten({"input": np.array(_shape(grid))}, 0, -1), source)
        return self._add(name, nir.Affine(_floats(weight), _floats(bias)), source)

    def _add_population(self, population: Population) -> None:
        circuit, name, shape = self._circuit, self._names[population.name], _shape(population.grid)
        if population.is_max_pool:
            raise SpikewrightError("it has no max pool")
        is_readout = population is circuit.readout
        # NIR fires above a threshold; the integers that fire start half a unit higher. That level becomes one.
        level = population.threshold - population.start + (0.5 if circuit.arithmetic.is_strict else -0.5)
        if not is_readout and level.min() <= 0:
            raise SpikewrightError("its potentials start at their threshold")
        gain, coding = population.unit if is_readout else 1 / level, circuit.input
        bias, kernels = np.broadcast_to(population.bias, population.grid).astype(float), []
        for projection in population.projections:
            kernel = projection.kernel
            if projection.source == INPUT:
                kernel = kernel.scaled(inputs=coding.gain / 2**INPUT_FRACTION_BITS)
                bias = bias - kernel.apply(np.broadcast_to(coding.offset[:, None, None], coding.order.shape)[None])[0]
            kernels.append(kernel.scaled(gain))
        # The offset was rounded into the bias, so taking it out again leaves that rounding.
        if (np.ptp(bias, axis=(1, 2)) > 2 + 1e-3 * np.abs(bias).max(axis=(1, 2))).any():
            raise SpikewrightError("its bias differs from place to place")
        currents = [
            self._linear(
                f"{name}_from{index}",
                kernel,
                bias.mean(axis=(1, 2)) * gain * (index == 0),
                self._names[p.source],
                circuit.grids[p.source],
            )
            for index, (p, kernel) in enumerate(zip(population.projections, kernels, strict=True))
        ]
        if is_readout:
            if len(currents) > 1:  # Not every importer sums what reaches an output.
                currents = [
                    self._linear(
                        name,
                        Kernel.diagonal(np.ones(shape[0]), population.grid[1:]),
                        0 * gain,
                        currents[0],
                        population.grid,
                    ),
                    *currents[1:],
                ]
                self.edges += [(current, name) for current in currents[1:]]
            self._add("output", nir.Output(np.array(shape)), currents[0])
            return
        ones = np.ones(shape, np.float32)
        if circuit.neuron == IntegrateAndFire(reset="hard"):
            rest = -population.start * gain
            # They differ only by rounding unless calibration moved them, and importers want one value.
            rest = _floats(rest.mean() if np.ptp(rest) < 0.05 else rest).reshape(-1, *[1] * (len(shape) - 1))
            self._add(name, nir.IF(ones, ones, rest * ones), *currents)
            return
        self._add(name, nir.CubaLIF(_FOREVER * ones, ones, ones, 0 * ones, ones, 0 * ones, _FOREVER * ones), *currents)
        reset = Kernel.diagonal(-population.threshold * gain, population.grid[1:])
        self.edges.append((self._linear(f"{name}_reset", reset, 0 * gain, name, population.grid), name))
