"""Seeded random networks that live in time, with every kind of neuron, kernel, delay and input."""

import numpy as np

from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Kernel, as_shape
from spikewright.network.sequence import Connection, NeuronLayer, SequenceCircuit


def number(value):
    return np.full((1, 1, 1), float(value))


def dense(source, weight, delay=0):
    return Connection(source, Kernel(np.array(weight, float)[:, :, None, None], (1, 1)), delay)


def chain(*layers, inputs=1, dt=1.0):
    last = layers[-1]
    return SequenceCircuit((inputs,), layers, last.name, np.arange(np.prod(last.grid)).reshape(last.shape), dt)


def slow_circuit(current_steps, potential_steps):
    """Twelve current-based neurons with these time constants, on which a spike has a fraction of a threshold."""
    leak = 1 / np.broadcast_to(current_steps, 12).reshape(12, 1, 1)
    weights = np.random.default_rng(0).normal(0.1, 0.3, (12, 20)) * leak[..., 0]
    return chain(NeuronLayer("a", (dense("input", weights),), number(1), number(1 / potential_steps), leak), inputs=20)


def _kernel(rng, source, grid):
    """Any geometry gives the wanted size, as a kernel may reach outside its source, or leave some of it unread."""
    if grid[1:] == (1, 1) and rng.random() < 0.8:
        weight, geometry = rng.normal(size=(grid[0], *source)), {}
    else:
        groups = int(rng.choice([n for n in range(1, 5) if source[0] % n == grid[0] % n == 0]))
        weight = rng.normal(size=(grid[0], source[0] // groups, *rng.integers(1, 5, 2)))
        stride, padding, dilation = (tuple(rng.integers(*span, 2).tolist()) for span in ((1, 4), (-1, 3), (1, 3)))
        geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return Kernel(weight * (rng.random(weight.shape) < 0.9) / np.sqrt(weight[0].size), grid[1:], **geometry)


def _grid(rng):
    if rng.random() < 0.5:
        return int(rng.choice([1, 3, 8, 12, 40, 70, 130])), 1, 1
    return int(rng.choice([1, 2, 4, 12, 16])), int(rng.integers(1, 6)), int(rng.integers(2, 7))


def random_circuit(seed):
    rng = np.random.default_rng(seed)
    grids = {INPUT: _grid(rng)} | {f"layer {n}": _grid(rng) for n in range(rng.integers(1, 5))}
    names, layers = list(grids), []
    integrators = {name for name in names[1:] if rng.random() < 0.25}
    for index, name in enumerate(names[1:], 1):
        grid = grids[name]

        def varied(low, high, grid=grid):
            return rng.uniform(low, high, [(1, 1, 1), (grid[0], 1, 1), grid][rng.integers(3)])

        # A loop through integrators alone could grow without bound.
        others = [each for each in names if names.index(each) < index or each not in integrators]
        connections = []
        for source in [names[index - 1], *map(str, rng.choice(others, rng.integers(3)))]:
            delay = int(rng.choice([0, 0, 1, 2, 5])) + (names.index(source) >= index)
            connections.append(Connection(source, _kernel(rng, grids[source], grid), delay))
        is_soft, kind = rng.random() < 0.5, rng.integers(3)
        optional = {"potential_leak": varied(0.02, 0.5), "drive": varied(-0.05, 0.05)} if kind else {}
        optional |= {"current_leak": varied(0.2, 1)} if kind == 2 else {}
        optional |= {"floor": varied(-2, -0.5)} if rng.random() < 0.3 else {}
        layer = NeuronLayer(
            name,
            tuple(connections),
            None if name in integrators else varied(0.5, 1.5),
            bias=varied(0, 0.2),
            reset="soft" if is_soft else "hard",
            reset_value=varied(0.5, 1.5) if is_soft else varied(-0.2, 0.2),
            is_strict=bool(rng.integers(2)),
            start=varied(-0.5, 0.5),
            **optional,
        )
        layers.append(layer)
    order = (rng.permutation if seed % 3 else np.arange)(np.prod(layers[-1].grid)).reshape(layers[-1].shape)
    return SequenceCircuit(as_shape(grids[INPUT]), tuple(layers), names[-1], order, 1e-3)


def random_frames(circuit, seed, samples=3, steps=25):
    """Spikes of either sign, counts, or any values; by the seed."""
    rng, shape = np.random.default_rng(seed), (samples, steps, *circuit.input_shape)
    values = [np.ones(shape), rng.choice([-1, 1], shape), rng.poisson(1, shape), rng.normal(size=shape)][seed % 4]
    return (values * (rng.random(shape) < 0.4)).astype(np.float32)
