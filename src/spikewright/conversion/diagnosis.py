"""How each spiking layer compares with the float activations that it stands for."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.conversion.lowering import lower
from spikewright.conversion.merging import Relays
from spikewright.errors import SpikewrightError
from spikewright.models.loading import load_as
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import as_float32, batches, evenly
from spikewright.network.codes import RateCode
from spikewright.network.streams import is_lazy, subsample

QUICK_SAMPLES = 64  # enough to name the layer where the error enters
_MOST_NEURONS = 1 << 26  # over all samples


@dataclass(frozen=True)
class LayerDiagnosis:
    """How one spiking layer compares with the float activations that it stands for.

    Attributes:
        correlation: Between the values that the spikes stand for and the activations. It is 0 if either is constant.
        error: The root mean square difference between the two, as a share of the activations' root mean square.
        added_error: How much that error exceeds the largest error of the layers that feed this one.
        rate: The spikes of a neuron in one run or, in the rate code, its net spikes in one step.
        dead: The share of channels that never fired.
        saturated: The share of neurons, over all samples, that sent the most they can.
        least_scale: The activation that a saturated neuron stands for, in the channel where that is least.
        greatest_scale: The same, in the channel where it is greatest.
    """

    correlation: float
    error: float
    added_error: float
    rate: float
    dead: float
    saturated: float
    least_scale: float
    greatest_scale: float

    def __repr__(self) -> str:
        return f"LayerDiagnosis({', '.join(f'{name}={value:.3g}' for name, value in vars(self).items())})"


def diagnose(snn: SpikingNetwork | str | Path, x: Any) -> dict[str, LayerDiagnosis]:
    """Compare each spiking layer with the float network, and return the figures by layer name.

    Args:
        snn: A converted network, its file or a shipped model's name.
        x: Samples, as `SpikingNetwork.run` takes them. If there are very many, an evenly spread part is used.
    """
    snn = load_as(SpikingNetwork, snn)
    names = [part.name for part in snn.float_network.input_parts]
    x = snn.float_network.checked_input(subsample(x, names, "input") if is_lazy(x) else x)
    if len(x) == 0:
        raise SpikewrightError("there are no samples to diagnose with")
    circuit, hidden = snn.circuit, {each.name: each for each in snn.circuit.hidden}
    stages = lower(snn.float_network, x, Relays.for_code(circuit.is_rate_coded, circuit.arithmetic.chip))
    neurons = sum(map(prod, snn.circuit.grids.values()))
    x = evenly(x, max(1, _MOST_NEURONS // neurons))
    means = {name: np.zeros(8) for name in hidden}
    has_fired = {name: np.zeros(each.grid[0], bool) for name, each in hidden.items()}
    for rows in batches(len(x), neurons // 8 + 1, "Comparing layers"):
        batch = as_float32(x[rows], rows.start)
        sent = snn.compiled.values_sent(batch, hidden)
        for stage, y in stages.activations(batch):
            if stage.name in hidden:
                values, population = sent[stage.name], hidden[stage.name]
                a, b = values * population.unit[:, None, None], y.astype(np.float64)
                spikes = values if isinstance(circuit.code, RateCode) else circuit.code.spike_counts(values)
                terms = (a, b, a**2, b**2, a * b, (a - b) ** 2, spikes, np.abs(values) == population.levels)
                means[stage.name] += [term.mean() * len(batch) / len(x) for term in terms]
                has_fired[stage.name] |= values.any(axis=(0, 2, 3))

    layers: dict[str, LayerDiagnosis] = {}
    for name, population in hidden.items():
        found, wanted, found_square, wanted_square, product, square_error, rate, saturated = means[name].tolist()
        spread = max(found_square - found**2, 0) ** 0.5 * max(wanted_square - wanted**2, 0) ** 0.5
        error = (square_error / (wanted_square or found_square or 1)) ** 0.5
        inherited = max((layers[p.source].error for p in population.spike_inputs), default=0.0)
        correlation = float(np.clip((product - found * wanted) / spread, -1, 1)) if spread else 0.0
        scales = float(population.unit.min()) * population.levels, float(population.unit.max()) * population.levels
        layers[name] = LayerDiagnosis(
            correlation, error, error - inherited, rate, float(1 - has_fired[name].mean()), saturated, *scales
        )
    return layers


def where_error_enters(layers: dict[str, LayerDiagnosis]) -> str | None:
    return max(layers, key=lambda name: layers[name].added_error, default=None)
