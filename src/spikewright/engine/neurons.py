"""The neuron rule on vectors, for every compiled kernel. `network.circuit.Neuron` states it."""

from spikewright.engine.jit import Lanes, inlined
from spikewright.engine.vectors import where
from spikewright.network.loihi import STATE_LIMIT


@inlined
def clipped(values: Lanes, limit: int) -> Lanes:
    return where(values > limit, limit, where(values < -limit, -limit, values))


@inlined
def fire(
    potential: Lanes, count: Lanes, threshold: Lanes, signed: bool, hard_reset: bool, on_loihi: bool
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """From potentials that hold this step's current: the new potentials and counts, and the +1 and -1 spikes."""
    potential = clipped(potential, STATE_LIMIT) if on_loihi else potential
    fired = potential > threshold if on_loihi else potential >= threshold
    retracted = (potential < 0) & (count > 0) if signed else count < count
    potential = where(fired, 0, potential) if hard_reset else where(fired, potential - threshold, potential)
    count = where(fired, count + 1, count)
    return (
        where(retracted, potential + threshold, potential),
        where(retracted, count - 1, count),
        fired,
        retracted,
    )
