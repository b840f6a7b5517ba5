"""How each spiking layer compares with the float activations that it stands for."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.conversion.lowering import lower
from spikewright.errors import SpikewrightError
from spikewright.models.loading import load_as
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import as_float32, batches, checked_samples
from spikewright.network.float_network import INPUT

_MOST_NEURONS = 1 << 26  # over all samples


@dataclass(frozen=True)
class LayerDiagnosis:
    correlation: float  # of firing rates with the float activations; 0 where either is constant
    error: float  # root mean square, relative to the activations'
    added_error: float  # beyond the largest of the layers that feed it
    rate: float  # net spikes a neuron and step
    dead: float  # the share of channels that never fired
    saturated: float  # the share of neurons, over all samples, that fired at every step
    least_scale: float  # of the activations that a spike at every step stands for
    greatest_scale: float


def diagnose(snn: SpikingNetwork | str | Path, x: Any) -> dict[str, LayerDiagnosis]:
    """By layer. Of more samples than are needed, an evenly spread part is used."""
    snn = load_as(SpikingNetwork, snn)
    x = checked_samples(x, snn.input_shape)
    if len(x) == 0:
        raise SpikewrightError("there are no samples to diagnose with")
    hidden, stages = {each.name: each for each in snn.circuit.populations[:-1]}, lower(snn.float_network, x)
    neurons = sum(map(prod, snn.circuit.grids.values()))
    x = x[:: -(-len(x) // max(1, _MOST_NEURONS // neurons))]
    means = {name: np.zeros(8) for name in hidden}
    has_fired = {name: np.zeros(each.grid[0], bool) for name, each in hidden.items()}
    for rows in batches(len(x), neurons // 8 + 1, "Comparing layers"):
        batch = as_float32(x[rows], rows.start)
        counts = snn.compiled.spike_counts(batch, hidden)
        for stage, y in stages.activations(batch):
            if stage.name in hidden:
                rates = counts[stage.name] / (snn.circuit.run_steps - snn.circuit.delays[stage.name])
                a, b = rates * hidden[stage.name].unit[:, None, None], y.astype(np.float64)
                terms = (a, b, a**2, b**2, a * b, (a - b) ** 2, rates, rates == 1)
                means[stage.name] += [term.mean() * len(batch) / len(x) for term in terms]
                has_fired[stage.name] |= rates.any(axis=(0, 2, 3))

    layers: dict[str, LayerDiagnosis] = {}
    for name, population in hidden.items():
        found, wanted, found_square, wanted_square, product, square_error, rate, saturated = means[name].tolist()
        spread = max(found_square - found**2, 0) ** 0.5 * max(wanted_square - wanted**2, 0) ** 0.5
        error = (square_error / (wanted_square or found_square or 1)) ** 0.5
        inherited = max((layers[p.source].error for p in population.projections if p.source != INPUT), default=0.0)
        correlation = float(np.clip((product - found * wanted) / spread, -1, 1)) if spread else 0.0
        scales = float(population.unit.min()), float(population.unit.max())
        layers[name] = LayerDiagnosis(
            correlation, error, error - inherited, rate, float(1 - has_fired[name].mean()), saturated, *scales
        )
    return layers


def where_error_enters(layers: dict[str, LayerDiagnosis]) -> str | None:
    return max(layers, key=lambda name: layers[name].added_error, default=None)
