"""Untrained networks that live in time, for `finetune` to train."""

from collections.abc import Sequence
from math import prod

import numpy as np

from spikewright.conversion.sequence import from_float
from spikewright.errors import SpikewrightError, require_count, require_seed
from spikewright.models.sequence import SequenceNetwork
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid, Kernel, as_grid
from spikewright.network.sequence import Connection, NeuronLayer, SequenceCircuit
from spikewright.network.sequence_numbers import MOST_DELAY

_MOST_NEURONS, _MOST_WEIGHTS = 1 << 16, 1 << 26
# A spiking layer is silent most of the time, so those that hear it need larger weights.
_INPUT_GAIN, _SPIKE_GAIN, _LOOP_GAIN = 1.2, 2.5, 0.5
_RESTING_POTENTIAL = 0.1  # thresholds


def random_layer(
    name: str,
    source: str,
    source_grid: Grid,
    leaks: np.ndarray,
    delays: Sequence[int],
    rng: np.random.Generator,
    *,
    fires: bool = True,
    recurrent: bool = False,
) -> NeuronLayer:
    """A neuron for each leak, with a threshold of one and a hard reset, that hears all the source after each delay."""
    leaks = np.reshape(leaks, (-1, 1, 1)).astype(float)

    def connection(heard: str, grid: Grid, gain: float, delay: int) -> Connection:
        # A neuron that leaks less adds up more steps, so its weights are smaller.
        spread = gain * np.sqrt(leaks[..., None] / prod(grid))
        return Connection(heard, Kernel(spread * rng.normal(size=(len(leaks), *grid)), (1, 1)), delay)

    gain = (_INPUT_GAIN if source == INPUT else _SPIKE_GAIN) / np.sqrt(len(delays))
    connections = [connection(source, source_grid, gain, delay) for delay in delays]
    connections += [connection(name, (len(leaks), 1, 1), _LOOP_GAIN, 1)] if recurrent else []
    threshold = np.ones((1, 1, 1)) if fires else None
    return NeuronLayer(name, tuple(connections), threshold, leaks, bias=_RESTING_POTENTIAL * leaks)


def fresh_network(
    frame: int | Sequence[int],
    hidden: int | Sequence[int],
    outputs: int,
    *,
    dt: float = 0.001,
    leaks: Sequence[float] = (1 / 2, 1 / 4, 1 / 8, 1 / 16),
    delays: Sequence[int] = (0,),
    recurrent: bool = False,
    seed: int = 0,
) -> SequenceNetwork:
    """Dense layers of leaky neurons with random weights, then leaky integrators. It suits spikes, or values near one.

    Args:
        frame: The number of inputs in a step, or their shape.
        hidden: The number of neurons in each spiking layer.
        outputs: The number of classes, or of values to predict.
        dt: The seconds that a step stands for.
        leaks: The shares of their potential that neurons lose in a step, dealt out in turn. Outputs take the largest.
        delays: A layer hears the one before it after each of these numbers of steps, with weights for each.
        recurrent: Whether each spiking layer also hears its own last step.
    """
    shape, sizes = _counts("frame", frame, _MOST_WEIGHTS), _counts("hidden", hidden, _MOST_NEURONS)
    sizes += (require_count("outputs", outputs, _MOST_NEURONS),)
    delays, leaks = _counts("delays", delays, MOST_DELAY, least=0), np.atleast_1d(leaks).tolist()
    if not (1 <= len(shape) <= 3 and delays and leaks and all(0 < each <= 1 for each in leaks)):
        raise SpikewrightError("a network needs a frame of one to three axes, a delay, and leaks above 0 and up to 1")
    pairs = zip((prod(shape), *sizes), sizes, strict=False)
    if (weights := sum((len(delays) * heard + recurrent * size) * size for heard, size in pairs)) > _MOST_WEIGHTS:
        raise SpikewrightError(f"the network would have {weights:,} weights (the limit is {_MOST_WEIGHTS:,})")
    rng = np.random.default_rng(require_seed(seed))
    layers, source, grid = [], INPUT, as_grid(shape)
    for number, size in enumerate(sizes[:-1], 1):
        layer = random_layer(f"hidden{number}", source, grid, np.resize(leaks, size), delays, rng, recurrent=recurrent)
        layers.append(layer)
        source, grid = layer.name, layer.grid
    layers.append(random_layer("readout", source, grid, np.full(outputs, max(leaks)), delays, rng, fires=False))
    return from_float(SequenceCircuit(shape, tuple(layers), "readout", np.arange(outputs), dt))


def _counts(name: str, given: int | Sequence[int], most: int, least: int = 1) -> tuple[int, ...]:
    return tuple(require_count(name, each, most, least) for each in np.atleast_1d(given).tolist())
