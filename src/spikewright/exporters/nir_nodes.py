"""A float circuit as NIR's nodes and edges, spelled as one reader runs them.

NIR's neurons have no soft reset. A CubaLIF whose membrane forgets at once is a threshold on its current, which then
serves as the potential. An edge back to itself subtracts the reset after each spike.
"""

from typing import Any

import numpy as np

from spikewright.errors import import_extra
from spikewright.exporters.nir_circuits import as_matrix, symmetric
from spikewright.exporters.nir_readers import Reader
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid, Kernel, as_shape
from spikewright.network.sequence import NeuronLayer, SequenceCircuit

_LEAST_LEAK = 2.0**-30  # in float32, no decay at all
_LEAST_KEPT = np.exp(-16)  # of a state from step to step, where decay is exponential: in float32, nothing


def _floats(values: np.ndarray) -> np.ndarray:
    return np.array(values, np.float32, order="C")


def _exponential_tau(leak: np.ndarray) -> np.ndarray:
    """In steps."""
    return -1 / np.log1p(-leak.clip(_LEAST_LEAK, 1 - _LEAST_KEPT))


class NirNodes:
    """The circuit is normalised, and the reader can run it."""

    def __init__(self, circuit: SequenceCircuit, reader: Reader) -> None:
        self._nir, self._circuit, self._reader = import_extra("nir", "nir", "Exporting to NIR"), circuit, reader
        self.nodes: dict[str, Any] = {INPUT: self._nir.Input(np.array(as_shape(circuit.grids[INPUT])))}
        self.edges: list[tuple[str, str]] = []
        # Frameworks make identifiers of the names, so the model's own are not used.
        self._names = {INPUT: INPUT} | {each.name: f"layer{index}" for index, each in enumerate(circuit.layers, 1)}
        for layer in circuit.layers:
            self._add_layer(layer)
        self._add("output", self._nir.Output(np.array(circuit.readout.shape)), self._names[circuit.output])

    def _add(self, name: str, node: Any, *sources: str) -> str:
        self.nodes[name] = node
        self.edges += [(source, name) for source in sources]
        return name

    def _add_sum(self, name: str, grid: Grid, *sources: str) -> str:
        """NIR has no identity node that it can write, but flattening one axis does nothing."""
        return self._add(name, self._nir.Flatten({"input": np.array(as_shape(grid))}, -1, -1), *sources)

    def _add_linear(self, name: str, kernel: Kernel, bias: np.ndarray, source: str, grid: Grid) -> str:
        nir, bias = self._nir, _floats(np.broadcast_to(bias[:, 0, 0], kernel.grid[0]))
        if kernel.size != (1, 1):
            spelled = symmetric(kernel, grid)
            assert spelled
            weight, stride, padding = _floats(spelled.weight), spelled.stride, spelled.padding
            if grid[1] > 1:
                return self._add(name, nir.Conv2d(grid[1:], weight, stride, padding, 1, 1, bias), source)
            return self._add(
                name, nir.Conv1d(grid[2], weight[:, :, padding[0]], stride[1], padding[1], 1, 1, bias), source
            )
        if grid[1:] != (1, 1):
            first = -len(as_shape(grid)) if self._reader.flattens_batch else 0
            source = self._add(f"{name}_flatten", nir.Flatten({"input": np.array(as_shape(grid))}, first, -1), source)
        return self._add(name, nir.Affine(_floats(as_matrix(kernel, grid)), bias), source)

    def _add_loop(self, layer: NeuronLayer, loop: str, kernel: Kernel, target: str) -> None:
        source = self._names[layer.name]
        if self._reader.title == "snnTorch":  # It rewires a loop of just two nodes, so that the input crosses it too.
            source = self._add_sum(f"{loop}_spikes", layer.grid, source)
        self.edges.append((self._add_linear(loop, kernel, np.zeros((1, 1, 1)), source, layer.grid), target))

    def _neurons(self, layer: NeuronLayer, kind: str, **parameters: Any) -> Any:
        # Readers compare time constants with dt, which float32 may not hold.
        dtype = np.float32 if self._circuit.dt == 1 else np.float64
        arrays = {name: np.broadcast_to(each, layer.grid).reshape(layer.shape) for name, each in parameters.items()}
        return getattr(self._nir, kind)(**{name: np.array(each, dtype, order="C") for name, each in arrays.items()})

    def _add_layer(self, layer: NeuronLayer) -> None:
        name, grids, dt = self._names[layer.name], self._circuit.grids, self._circuit.dt
        loops = [each for each in layer.connections if each.source == layer.name and each.delay == 1]
        # Rockpool's current decays before it acts.
        is_rockpools = self._reader.bursts and "CubaLIF" in self._reader.nodes and layer.fires
        gain = np.exp(1 / _exponential_tau(layer.current_leak)) if is_rockpools else np.ones((1, 1, 1))
        currents = []
        for index, each in enumerate(each for each in layer.connections if each not in loops):
            source, grid, path = self._names[each.source], grids[each.source], f"{name}_from{index}"
            if each.delay:
                source = self._add(f"{path}_delay", self._nir.Delay(np.full(as_shape(grid), each.delay * dt)), source)
            kernel, bias = each.kernel.scaled(gain.ravel()), layer.bias * gain * (index == 0)
            currents.append(self._add_linear(path, kernel, bias, source, grid))
        if is_rockpools:
            self._add(name, self._for_rockpool(layer, [each.kernel.scaled(gain.ravel()) for each in loops]), *currents)
            return
        if layer.fires or layer.has_current or (layer.potential_leak != 1).any():
            target = self._add_neurons(layer, currents)
        elif len(currents) == 1 and not loops and layer is self._circuit.readout is self._circuit.layers[-1]:
            self._names[layer.name] = target = currents[0]
        else:  # Not every importer sums what reaches an output.
            target = self._add_sum(name, layer.grid, *currents)
        for index, each in enumerate(loops):
            self._add_loop(layer, f"{name}_loop{index}", each.kernel, target)

    def _for_rockpool(self, layer: NeuronLayer, loops: list[Kernel]) -> Any:
        """It takes its step from r, and a loop only as a nested graph."""
        nir, dt, tau = self._nir, self._circuit.dt, _exponential_tau(layer.potential_leak)
        tau_syn = dt * _exponential_tau(layer.current_leak)
        node = self._neurons(layer, "CubaLIF", tau_syn=tau_syn, tau_mem=dt * tau, r=tau - 1, v_leak=0, v_threshold=1)
        if not loops:
            return node
        ends = {"input": nir.Input(np.array(layer.shape)), "output": nir.Output(np.array(layer.shape))}
        loop = nir.Linear(_floats(np.sum([as_matrix(each, layer.grid) for each in loops], axis=0)))
        edges = [("input", "lif"), ("lif", "loop"), ("loop", "lif"), ("lif", "output")]
        return nir.NIRGraph(ends | {"lif": node, "loop": loop}, edges)

    def _add_neurons(self, layer: NeuronLayer, currents: list[str]) -> str:
        """Gives the node that takes the layer's input."""
        name, dt = self._names[layer.name], self._circuit.dt
        if self._reader.bursts:
            return self._add(name, self._for_sinabs(layer), *currents)
        if not layer.fires or layer.reset == "hard":
            return self._add(name, self._plain(layer), *currents)
        target = name
        if layer.has_current:
            leak = layer.current_leak.clip(_LEAST_LEAK)
            target = self._add(
                f"{name}_current", self._neurons(layer, "LI", tau=dt / leak, r=1 / leak, v_leak=0), *currents
            )
            same = Kernel.diagonal(np.ones(layer.grid[0]), layer.grid[1:])
            currents = [self._add_linear(f"{name}_drive", same, layer.drive, target, layer.grid)]
        leak = layer.potential_leak.clip(_LEAST_LEAK)
        state = {"tau_syn": dt / leak, "w_in": 1 / leak, "tau_mem": dt, "r": 1, "v_leak": 0}
        self._add(name, self._neurons(layer, "CubaLIF", v_threshold=layer.threshold, **state), *currents)
        # The edge takes a step, in which the reset would have leaked.
        taken = np.broadcast_to(layer.reset_value * (1 - layer.potential_leak), layer.grid)[:, 0, 0]
        if taken.any():
            self._add_loop(layer, f"{name}_reset", Kernel.diagonal(-taken, layer.grid[1:]), name)
        return target

    def _plain(self, layer: NeuronLayer) -> Any:
        """The simplest node that NIR's own equations make this layer of, by Euler's method."""
        nodes, dt = self._reader.nodes, self._circuit.dt
        leak, current_leak = layer.potential_leak.clip(_LEAST_LEAK), layer.current_leak.clip(_LEAST_LEAK)
        firing = {"v_threshold": layer.threshold, "v_reset": layer.reset_value} if layer.fires else {}
        plain, leaky, current_based = ("IF", "LIF", "CubaLIF") if layer.fires else ("I", "LI", "CubaLI")
        if not layer.has_current and not layer.leaks and plain in nodes:
            return self._neurons(layer, plain, r=1 / dt, **firing)
        membrane = {"r": 1 / leak, "v_leak": layer.drive / leak, **firing}
        if not layer.has_current and leaky in nodes:
            return self._neurons(layer, leaky, tau=dt / leak, **membrane)
        synapse = {"tau_syn": dt / current_leak, "w_in": 1 / current_leak}
        return self._neurons(layer, current_based, tau_mem=dt / leak, **synapse, **membrane)

    def _for_sinabs(self, layer: NeuronLayer) -> Any:
        """It adds the input as it is, whatever r says. Only its IF has a floor."""
        tau = _exponential_tau(layer.potential_leak)
        if not layer.fires:
            return self._neurons(layer, "LI", tau=tau, r=1, v_leak=0)
        if layer.floor is not None:
            return self._neurons(layer, "IF", r=1, v_threshold=1)
        return self._neurons(layer, "LIF", tau=tau, r=-1 / np.expm1(-1 / tau), v_leak=0, v_threshold=1)
