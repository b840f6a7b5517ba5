"""Networks that live in time: layers of neurons that keep their state, and hear a new frame of input in every step.

The same classes hold a float network, as it was trained, and the integer one that the engines run.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from math import frexp, prod

import numpy as np

from spikewright.network.checks import check_kernel, indexes, require
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid, Kernel, as_grid, as_shape
from spikewright.network.sequence_numbers import (
    ARRIVAL_LIMIT,
    FULL_LEAK,
    LEAK_BITS,
    MOST_DELAY,
    MOST_REMEMBERED,
    SPIKE_VALUE,
    STATE_LIMIT,
    VALUE_LIMIT,
)
from spikewright.network.storage.records import stored_as

_ZERO, _ONE = partial(np.zeros, (1, 1, 1)), partial(np.ones, (1, 1, 1))


@stored_as("connection", "source kernel delay")
@dataclass(frozen=True, eq=False)
class Connection:
    """The kernel over what the source sent `delay` steps ago. Nothing was sent before the first step.

    A layer that hears itself or a later layer does so with a delay of at least one step.
    """

    source: str  # INPUT, or a layer's name
    kernel: Kernel
    delay: int = 0


@stored_as(
    "neuron-layer",
    "name connections threshold potential_leak current_leak bias drive reset reset_value is_strict start floor unit "
    "shift current_shift",
)
@dataclass(frozen=True, eq=False)
class NeuronLayer:
    """A grid of current-based leaky neurons. In each step, with a current i and a potential v:

        i = i - current_leak * i + bias + the sum of the connections
        v = max(v - potential_leak * v + drive + i, floor)

    Above its threshold (or at it, unless `is_strict`) a neuron sends a spike. A soft reset then takes `reset_value`
    from v, and a hard one sets v to it. With no threshold the neurons are integrators, which send v itself.

    The other neurons are special cases. A `current_leak` of one gives a leaky neuron, and with a `potential_leak` of
    zero as well, an integrate-and-fire one. An integrator with both leaks at one is a plain linear layer.

    Each array has three axes that broadcast to the grid. `sequence_numbers.py` has the integer form.
    """

    name: str
    connections: tuple[Connection, ...]
    threshold: np.ndarray | None
    potential_leak: np.ndarray = field(default_factory=_ZERO)  # the share lost in a step, from 0 to 1
    current_leak: np.ndarray = field(default_factory=_ONE)
    bias: np.ndarray = field(default_factory=_ZERO)
    drive: np.ndarray = field(default_factory=_ZERO)  # the resting potential times `potential_leak`
    reset: str = "hard"
    reset_value: np.ndarray = field(default_factory=_ZERO)
    is_strict: bool = True
    start: np.ndarray = field(default_factory=_ZERO)  # v before the first step
    floor: np.ndarray | None = None
    unit: np.ndarray = field(default_factory=_ONE)  # the float potential that an integer one of 1 stands for
    shift: int = 0  # the bits that an integer integrator drops from v as it sends it to another layer
    # For each channel of integer neurons that fire: the bits by which its weights, bias and i are finer than v.
    current_shift: np.ndarray = field(default_factory=partial(np.zeros, (1, 1, 1), np.int32))

    def __repr__(self) -> str:
        sources = ", ".join(map(repr, dict.fromkeys(each.source for each in self.connections)))
        return f"<NeuronLayer {self.name!r}: {self.shape} {self.kind}s, fed by {sources}>"

    @property
    def grid(self) -> Grid:
        return self.connections[0].kernel.grid

    @property
    def shape(self) -> tuple[int, ...]:
        return as_shape(self.grid)

    @property
    def fires(self) -> bool:
        return self.threshold is not None

    @property
    def is_integer(self) -> bool:
        return self.bias.dtype.kind == "i"

    @property
    def weight_unit(self) -> np.ndarray:
        """As `unit`, for the weights, the bias and i."""
        return self.unit / 2.0**self.current_shift

    @property
    def has_current(self) -> bool:
        """Whether i outlasts its step."""
        return bool((self.current_leak != (FULL_LEAK if self.is_integer else 1)).any())

    @property
    def leaks(self) -> bool:
        return bool(self.potential_leak.any())

    @property
    def kind(self) -> str:
        if not self.leaks and not self.has_current:
            return "integrate-and-fire neuron" if self.fires else "integrator"
        return "current-based " * self.has_current + "leaky " + ("neuron" if self.fires else "integrator")


@stored_as("sequence-circuit", "input_shape layers output output_order dt input_gain graph_multiplies")
@dataclass(frozen=True, eq=False)
class SequenceCircuit:
    """In each step the layers are updated in order. The output is what one of them sends: spikes or potentials."""

    input_shape: tuple[int, ...]  # of a frame
    layers: tuple[NeuronLayer, ...]
    output: str  # a layer's name
    output_order: np.ndarray  # indices into that layer's flattened grid, in the shape of one step's output
    dt: float  # the seconds that a step stands for
    input_gain: float = 1.0  # A frame is multiplied by this first.
    # A step's multiply-adds in the graph that it was imported from. Folding pools and delays into kernels adds more.
    graph_multiplies: int | None = None

    def __post_init__(self) -> None:
        _check_circuit(self)

    def __repr__(self) -> str:
        return f"<SequenceCircuit: {self.neuron_count:,} neurons in {len(self.layers)} layers>"

    @property
    def is_integer(self) -> bool:
        return self.layers[0].is_integer

    @cached_property
    def named(self) -> dict[str, NeuronLayer]:
        return {each.name: each for each in self.layers}

    @property
    def readout(self) -> NeuronLayer:
        return self.named[self.output]

    @cached_property
    def grids(self) -> dict[str, Grid]:
        return {INPUT: as_grid(self.input_shape)} | {each.name: each.grid for each in self.layers}

    @cached_property
    def connections(self) -> tuple[Connection, ...]:
        return tuple(connection for each in self.layers for connection in each.connections)

    def sends_values(self, source: str) -> bool:
        """Whether it sends any number, as the input and integrators do, and not only spikes."""
        return source == INPUT or not self.named[source].fires

    @property
    def is_recurrent(self) -> bool:
        names = list(self.grids)
        return any(names.index(c.source) >= names.index(each.name) for each in self.layers for c in each.connections)

    @property
    def largest_input(self) -> np.float32:
        """The size of the largest number that a frame may hold."""
        return np.nextafter(np.float32((VALUE_LIMIT + 1) / SPIKE_VALUE / self.input_gain), np.float32(0))

    def coded(self, frames: np.ndarray) -> np.ndarray:
        """Frames as the integer network takes them: whole numbers, in float64."""
        return np.rint(frames.astype(np.float32).astype(np.float64) * (self.input_gain * SPIKE_VALUE))

    @cached_property
    def longest_delays(self) -> dict[str, int]:
        """For each source that some layer hears."""
        return {each.source: each.delay for each in sorted(self.connections, key=lambda each: each.delay)}

    @cached_property
    def fan_outs(self) -> dict[str, np.ndarray]:
        """The synapses that leave each cell of the input and of each layer."""
        counts = {name: np.zeros(grid, np.int64) for name, grid in self.grids.items()}
        for each in self.connections:
            counts[each.source] += each.kernel.fan_out(self.grids[each.source])
        return counts

    @property
    def neuron_count(self) -> int:
        return sum(prod(each.grid) for each in self.layers)

    @property
    def weight_count(self) -> int:
        return sum(each.kernel.weight.size for each in self.connections)

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        """What a sample is classified by: its outputs, given as (samples, steps, ...), summed over the steps.

        An integrator that never leaks has summed already, so its last step counts.
        """
        if self.readout.fires or self.readout.leaks:
            return np.einsum("st...->s...", outputs)
        return outputs[:, -1]


def largest_sum(layer: NeuronLayer) -> np.ndarray:
    """For each channel, as (channels, 1, 1): the most that the bias and a spike at every synapse can add up to."""
    weights = sum(np.abs(each.kernel.weight, dtype=float).sum(axis=(1, 2, 3)) for each in layer.connections)
    return np.reshape(weights, (-1, 1, 1)) + np.abs(layer.bias, dtype=float).max(axis=(1, 2), keepdims=True)


def _check_circuit(circuit: SequenceCircuit) -> None:
    """The compiled engine trusts these shapes and bounds, so a stored file is held to them."""
    require(1 <= len(circuit.input_shape) <= 3 and min(circuit.input_shape) > 0, "an input that is no grid")
    require(bool(circuit.layers) and all(each.connections for each in circuit.layers), "a layer that hears nothing")
    require(len(circuit.named) == len(circuit.layers) and INPUT not in circuit.named, "a name used twice")
    require(0 < circuit.dt < np.inf and 2.0**-100 <= circuit.input_gain <= 2.0**100, "a bad step or input scale")
    require(frexp(circuit.input_gain)[0] == 0.5, "an input scale that is no power of two")
    earlier = {INPUT}
    for layer in circuit.layers:
        where = f"in layer {layer.name!r}"
        for each in layer.connections:
            require(each.source in circuit.grids, f"an unknown source {where}")
            check_kernel(each.kernel, layer.grid, circuit.grids[each.source], where)
            require(each.delay >= (each.source not in earlier), f"a loop with no delay {where}")
            require(each.delay <= MOST_DELAY, f"a delay of {each.delay:,} steps {where} (the limit is {MOST_DELAY:,})")
        _check_numbers(layer, circuit.is_integer, where)
        earlier.add(layer.name)
    require(circuit.output in circuit.named, "no output")
    require(indexes(circuit.output_order, prod(circuit.readout.grid)), "an output order out of range")
    remembered = sum(prod(circuit.grids[name]) * (delay + 1) for name, delay in circuit.longest_delays.items())
    require(remembered <= MOST_REMEMBERED, f"{remembered:,} delayed values to keep (the limit is {MOST_REMEMBERED:,})")


def _check_numbers(layer: NeuronLayer, is_integer: bool, where: str) -> None:
    leaks = [layer.potential_leak, layer.current_leak]
    given = [layer.threshold, layer.bias, layer.drive, layer.reset_value, layer.start, layer.floor]
    states = [each for each in given if each is not None]
    for each in (*leaks, *states, layer.unit, layer.current_shift):
        fits = each.ndim == 3 and all(have in (1, want) for have, want in zip(each.shape, layer.grid, strict=True))
        require(fits, f"bad shapes {where}")
    numbers = [*leaks, *states, *(each.kernel.weight for each in layer.connections)]
    require(all(np.isfinite(each).all() for each in (*numbers, layer.unit)), f"NaN or infinite numbers {where}")
    require(layer.reset in ("soft", "hard") and 0 <= layer.shift < 60, f"a bad reset or shift {where}")
    shifts = range(LEAK_BITS if is_integer and layer.fires and layer.has_current else 1)
    is_sound = layer.current_shift.dtype == np.int32 and bool(np.isin(layer.current_shift, shifts).all())
    require(is_sound, f"a bad shift of the current {where}")
    full_leak = FULL_LEAK if is_integer else 1
    require(all(0 <= each.min() <= each.max() <= full_leak for each in leaks), f"a leak outside 0 to 1 {where}")
    if is_integer:
        require(all(each.dtype == np.int32 for each in numbers), f"numbers that are not int32 {where}")
        fits = largest_sum(layer).max() <= (ARRIVAL_LIMIT if layer.fires else STATE_LIMIT)
        fits &= max(np.abs(each, dtype=float).max() for each in states) <= STATE_LIMIT
        require(fits, f"potentials that could overflow {where}")
    else:
        require(all(each.dtype.kind == "f" for each in numbers), f"numbers that are not floats {where}")
