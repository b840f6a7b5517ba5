"""The last steps of converting and of fine-tuning: the number format, and what is measured with it."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from spikewright.conversion.early_exit import with_exit_margins
from spikewright.conversion.narrowing import for_loihi, with_weight_bits
from spikewright.errors import SpikewrightError, require_choice, require_count, warn
from spikewright.evaluation.metrics import worst_error
from spikewright.models.spiking import SpikingNetwork
from spikewright.network import loihi
from spikewright.network.batches import spans
from spikewright.network.circuit import Circuit

EXIT_LOSS = 0.002
_MOST_UPDATES = 1 << 26  # of neurons, over all samples
_UPDATES_A_BATCH = 1 << 24


@dataclass(frozen=True)
class Finish:
    target: str | None = None
    weight_bits: int = 16
    exit_loss: float = EXIT_LOSS

    def __post_init__(self) -> None:
        require_choice("target", self.target, (None, "loihi"))
        object.__setattr__(self, "weight_bits", require_count("weight_bits", self.weight_bits, 16, least=4))
        if not (isinstance(self.exit_loss, Real) and 0 < float(self.exit_loss) <= 0.5):
            raise SpikewrightError(f"exit_loss must be above 0 and at most 0.5, not {self.exit_loss!r}")
        if self.target and self.weight_bits not in (8, 16):
            raise SpikewrightError("Loihi's weights have 8 bits: leave out weight_bits")

    @staticmethod
    def of(snn: SpikingNetwork) -> "Finish":
        record = snn.provenance
        return Finish(snn.circuit.neuron.target, record.get("weight_bits", 16), record.get("exit_loss", EXIT_LOSS))

    def narrowed(self, circuit: Circuit, largest_logits: Any) -> Circuit:
        if self.target:
            return circuit if circuit.neuron.target else for_loihi(circuit, largest_logits)
        return circuit if self.weight_bits == 16 else with_weight_bits(circuit, self.weight_bits)

    def measured(self, snn: SpikingNetwork, x: np.ndarray) -> SpikingNetwork:
        """With its firing rates on `x` recorded, and its margins for early exit or, on a chip, its saturation."""
        few = spread_samples(snn, x)
        record = {"weight_bits": 8 if self.target else self.weight_bits, "activity": typical_activity(snn, few)}
        if not self.target:
            return with_exit_margins(replace(snn, provenance=snn.provenance | record), x, float(self.exit_loss))
        record["saturation"] = shares = saturation(snn, few)
        if worst := max(shares.items(), key=lambda layer: layer[1]["above"], default=None):
            name, share = worst
            if share["above"] > 0.01:
                warn(f"{share['above']:.1%} of the neurons of layer {name!r} reach the top of Loihi's 24 bits")
        return replace(snn, provenance=snn.provenance | record)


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
    """As many as run in a moment."""
    return x[:: -(-len(x) // max(_MOST_UPDATES // snn.circuit.updates, 8))]


def typical_activity(snn: SpikingNetwork, x: np.ndarray) -> dict[str, Any]:
    """Each layer's spikes a neuron and step, and each logit's largest size: what costs are estimated from."""
    (result, sent), circuit = snn.compiled.activity(x, None), snn.circuit
    rates = {name: sent[name].mean() / len(x) / (circuit.run_steps - delay) for name, delay in circuit.delays.items()}
    return {"rates": rates, "largest_logit": np.abs(result.logits).max(axis=0).tolist()}


def saturation(snn: SpikingNetwork, x: np.ndarray) -> dict[str, dict[str, float]]:
    """By layer, the shares of neurons whose potential reaches the chip's limit "above" and "below" in a run.

    Below, it only shortens the silence of a strongly inhibited neuron. Above, it loses spikes.
    """
    shares = {population.name: np.zeros(2) for population in snn.circuit.populations}
    for rows in spans(len(x), max(_UPDATES_A_BATCH // snn.circuit.updates, 1)):
        recorded = snn.run(x[rows], record=True).potentials
        for population in snn.circuit.populations:
            potentials = recorded[population.name].reshape(rows.stop - rows.start, -1, *population.grid)
            # Potentials are recorded after the reset.
            reset = 0 if population is snn.circuit.readout else population.threshold[:, None, None]
            ends = potentials.max(axis=1) >= loihi.STATE_LIMIT - reset, potentials.min(axis=1) <= -loihi.STATE_LIMIT
            shares[population.name] += [each.mean() * len(potentials) / len(x) for each in ends]
    return {name: {"above": float(above), "below": float(below)} for name, (above, below) in shares.items()}
