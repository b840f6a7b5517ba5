"""The last step of converting and of fine-tuning: what is measured on the finished network, and kept with it."""

from dataclasses import replace

import numpy as np

from spikewright.conversion.rate.early_exit import with_exit_margins
from spikewright.errors import warn
from spikewright.evaluation.costs import ConvertedCosts
from spikewright.evaluation.metrics import worst_error
from spikewright.evaluation.prices import load_prices
from spikewright.evaluation.tally import Tally
from spikewright.evaluation.tasks import CLASSIFICATION
from spikewright.models.spiking import Activity, SpikingNetwork
from spikewright.network.batches import evenly, spans

_MOST_UPDATES = 1 << 26  # of neurons, over all samples
_UPDATES_A_BATCH = 1 << 24


def measured(snn: SpikingNetwork, x: np.ndarray) -> SpikingNetwork:
    """With its activity and energy on `x`, and its margins for early exit or, on a chip, its saturation."""
    few, circuit = spread_samples(snn, x), snn.circuit
    activity, costs = typical_activity(snn, few)
    integer = load_prices("integer")
    at_integer = {"energy_nj": costs.spiking_nj(integer), "int8_energy_nj": costs.dense_nj(integer, is_int8=True)}
    energy = {"energy_nj": costs.total.energy_nj, "ann_energy_nj": costs.ann_energy_nj, "integer_prices": at_integer}
    provenance = snn.provenance | {"conversion": snn.provenance.get("conversion", {}) | energy}
    if circuit.is_rate_coded and circuit.arithmetic.potential_limit:
        provenance["saturation"] = shares = saturation(snn, few)
        name, share = max(shares.items(), key=lambda layer: layer[1]["above"])
        if share["above"] > 0.01:
            warn(f"{share['above']:.1%} of the neurons of layer {name!r} reach the top of Loihi's 24 bits")
    # Only a class is settled early. Any other answer would be changed.
    elif circuit.is_rate_coded and snn.task == CLASSIFICATION:
        snn = with_exit_margins(snn, x)
    return replace(snn, activity=activity, provenance=provenance)


def narrowing_loss(wide: SpikingNetwork, narrow: SpikingNetwork, x: np.ndarray) -> dict[str, float]:
    """What narrower numbers change, with a warning if that is much."""
    before, after = (snn.run(x) for snn in (wide, narrow))
    agreement, error = float((before.labels == after.labels).mean()), worst_error(after.logits, before.logits)
    # Any change moves spikes about, so some difference is only the noise of the steps that was there before.
    expected = wide.float_network.run(x)
    errors = [worst_error(each.logits, expected) for each in (before, after)]
    if errors[1] > 1.25 * errors[0] + 0.1:
        warn(
            f"the narrower numbers change {1 - agreement:.1%} of the labels, and take the error of the worst "
            f"output from {errors[0]:.0%} to {errors[1]:.0%}"
        )
    return {"agreement": agreement, "logit_error": error}


def spread_samples(snn: SpikingNetwork, x: np.ndarray) -> np.ndarray:
    """An even subsample of about 2**26 neuron updates."""
    return evenly(x, max(_MOST_UPDATES // snn.circuit.updates, 8))


def typical_activity(snn: SpikingNetwork, x: np.ndarray) -> tuple[Activity, ConvertedCosts]:
    (result, sent), circuit = snn.compiled.activity(x, None), snn.circuit
    rates = {name: float(sent[name].mean() / len(x) / each.active_steps) for name, each in circuit.schedule.items()}
    costs = ConvertedCosts(circuit, snn.float_network, Tally(len(x), len(x) * circuit.run_steps, sent))
    return Activity(rates, np.abs(result.logits).max(axis=0).ravel().tolist() if circuit.is_rate_coded else []), costs


def saturation(snn: SpikingNetwork, x: np.ndarray) -> dict[str, dict[str, float]]:
    """By layer, the shares of neurons whose potential reaches the chip's limit "above" and "below" in a run.

    Below, it only shortens the silence of a strongly inhibited neuron. Above, it loses spikes.
    """
    circuit = snn.circuit
    shares = {population.name: np.zeros(2) for population in circuit.populations}
    for rows in spans(len(x), max(_UPDATES_A_BATCH // circuit.updates, 1)):
        recorded = snn.run(x[rows], record=True).potentials
        for population in circuit.populations:
            potentials = recorded[population.name].reshape(rows.stop - rows.start, -1, *population.grid)
            # Potentials are recorded after the reset.
            reset = 0 if population.is_readout else population.threshold[:, None, None]
            limit = circuit.potential_limit(population) or np.inf
            ends = potentials.max(axis=1) >= limit - reset, potentials.min(axis=1) <= -limit
            shares[population.name] += [each.mean() * len(potentials) / len(x) for each in ends]
    return {name: {"above": float(above), "below": float(below)} for name, (above, below) in shares.items()}
