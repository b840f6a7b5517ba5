"""Every step's spikes and potentials, worked out from the levels of a run."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from spikewright.network.circuit import Circuit
from spikewright.network.codes import TemporalCode
from spikewright.network.populations import INPUT_RANGE, Population


def spikes_by_step(code: TemporalCode, population: Population, levels: np.ndarray) -> Iterator[np.ndarray]:
    """For each step of the population's window."""
    rest = levels.astype(np.int32)
    for worth, rung in zip(
        code.worths(population.levels).tolist(), code.rungs(population.levels).tolist(), strict=True
    ):
        spikes = (rest >= rung).view(np.int8) - (rest <= -rung).view(np.int8) if worth else levels == 0
        rest -= spikes * np.int32(worth)
        yield spikes


def fill_potentials(
    circuit: Circuit, code: TemporalCode, population: Population, levels: dict[str, np.ndarray], into: np.ndarray
) -> None:
    """`levels` has the coded input too. `into` is zeros, as (samples, steps, *grid)."""
    timing, inputs = circuit.schedule[population.name], population.spike_inputs
    potential, sums = np.zeros(into[:, 0].shape), []
    for step in timing.listening if inputs else ():
        heard = (code.heard_so_far(levels[p.source].astype(np.int32), timing.listening[-1] - step) for p in inputs)
        sums = [p.apply(each.astype(float)) for p, each in zip(inputs, heard, strict=True)]
        into[:, step] = potential = reduce(np.maximum if population.is_max_pool else np.add, sums)
    analogue = sum(p.apply(levels[p.source].astype(float)) for p in population.analogue_inputs)
    potential = sums[0] * sums[1] if population.is_product else potential
    potential = potential + np.floor(analogue / INPUT_RANGE + 0.5) + population.bias
    potential = (population.ladder.apply(potential) if population.ladder else potential) + population.start[
        :, None, None
    ]
    if population.is_readout:
        into[:, timing.listening[-1] :] = potential[:, None]
        return
    threshold = population.threshold[:, None, None].astype(float)
    ends = population.lowest_level * threshold, (population.highest_level + 1) * threshold - 1
    potential = np.clip(potential - circuit.arithmetic.is_strict, *ends)
    if inputs:
        into[:, timing.listening[-1]] = potential
    spikes = spikes_by_step(code, population, levels[population.name])
    for step, worth, sent in zip(timing.sending, code.worths(population.levels), spikes, strict=True):
        into[:, step] = potential = potential - sent * (worth * threshold)
    into[:, timing.sending.stop :] = potential[:, None]
