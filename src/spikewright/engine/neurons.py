"""The neuron rule on vectors, for every compiled kernel. `IntegrateAndFire` states it."""

from spikewright.engine.jit import Lanes, inlined
from spikewright.engine.vectors import where


@inlined
def clipped(values: Lanes, limit: int) -> Lanes:
    return where(values > limit, limit, where(values < -limit, -limit, values))


@inlined
def fire(
    potential: Lanes, count: Lanes, threshold: Lanes, signed: bool, hard_reset: bool, is_strict: bool
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """From potentials that hold this step's current: the new potentials and counts, and the +1 and -1 spikes."""
    fired = potential > threshold if is_strict else potential >= threshold
    retracted = (potential < 0) & (count > 0) if signed else count < count
    potential = where(fired, 0, potential) if hard_reset else where(fired, potential - threshold, potential)
    count = where(fired, count + 1, count)
    return (
        where(retracted, potential + threshold, potential),
        where(retracted, count - 1, count),
        fired,
        retracted,
    )
