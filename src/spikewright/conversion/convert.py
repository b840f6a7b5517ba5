"""From a trained network to a spiking one, checked at each step."""

from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from itertools import product
from typing import Any

import numpy as np

from spikewright.conversion.fidelity import Fidelity, describe_fault, measure_fidelity
from spikewright.conversion.fold import fold_batch_norm
from spikewright.conversion.lowering import lower
from spikewright.conversion.normalise import Normalisation, find_scales, normalisations_to_try
from spikewright.conversion.quantise import HEADROOM_STEPS, code_input, quantise
from spikewright.engine.model import SpikingNetwork
from spikewright.errors import SpikewrightError, require_choice, require_count, warn
from spikewright.importers.any_model import import_model
from spikewright.network.batches import as_numbers, checked_samples
from spikewright.network.circuit import MOST_TIMESTEPS, Circuit, Neuron

_HORIZONS = (64, HEADROOM_STEPS)
_HELD_OUT_SHARE = 1 / 3
_MOST_HELD_OUT = 4096
_BROKEN_LOSS = 0.05
_BROKEN_ERROR = 0.5


@dataclass(frozen=True)
class _Trial:
    circuit: Circuit
    normalisation: Normalisation
    fidelity: Fidelity

    def rank(self, timesteps: int | None) -> tuple[float, float]:
        """Lower is better: the steps needed or, if no number is enough, the error that remains."""
        steps = self.fidelity.fewest_steps()
        return (np.inf, self.fidelity.logit_error[-1]) if steps is None else (timesteps or steps, 0.0)


def convert(
    model: Any,
    calibration: Any,
    *,
    timesteps: int | None = None,
    neuron: str | None = None,
    reset: str = "soft",
    normalise: str | None = None,
    percentile: float | None = None,
) -> SpikingNetwork:
    """Convert a trained ReLU network. The model is left as it was.

    Args:
        model: A PyTorch module, or a converted model (or its file or shipped name) to convert anew.
        calibration: Typical samples along the first axis, in the layout and scale that the model takes.
            Two thirds set the firing thresholds; the rest check the result.
        timesteps: By default, the fewest that keep the float network's answers and logits.
        neuron: "binary", or "signed" for neurons that can take back a spike. By default, whichever does better.
        reset: "soft" takes the threshold off the potential after a spike; "hard" sets it to zero.
        normalise: Whether each "channel" or each "layer" has a threshold of its own.
        percentile: Of the activations above zero, the one that fires at every step. 100 is the maximum.
            With neither option, the 99.9th by channel; where that clips too much, maxima.
    """
    require_choice("neuron", neuron, (None, "binary", "signed"))
    timesteps = None if timesteps is None else require_count("timesteps", timesteps, MOST_TIMESTEPS)
    kinds = [neuron] if neuron else ["binary", "signed"] if reset == "soft" else ["binary"]
    neurons = [Neuron(kind == "signed", reset) for kind in kinds]
    normalisations = normalisations_to_try(normalise, percentile)
    x = as_numbers(calibration, "calibration data")
    if x.size == 0:
        raise SpikewrightError(f"the calibration data is empty: its shape is {x.shape}")

    imported = import_model(model, x)
    x = checked_samples(x, imported.network.input_shape, "calibration data")
    network = fold_batch_norm(imported.network)
    stages = lower(network)
    coding = code_input(stages, x)
    fitted, held_out = _split(x)
    expected = imported.network.run(held_out)
    scales_for = cache(partial(find_scales, stages, fitted))

    trials: list[_Trial] = []
    for horizon, normalisation in product(_HORIZONS if timesteps is None else [timesteps], normalisations):
        for candidate in neurons:
            snn = SpikingNetwork(quantise(stages, coding, scales_for(normalisation), candidate, horizon), network)
            trials.append(_Trial(snn.circuit, normalisation, measure_fidelity(snn, held_out, expected)))
        # Ties go to the first: binary neurons, which more hardware can run.
        best = min(trials, key=lambda trial: trial.rank(timesteps))
        if best.fidelity.fewest_steps():
            break

    steps = timesteps or best.fidelity.fewest_steps() or best.fidelity.steps_to_settle()
    can_judge = fitted is not held_out and (held_out != held_out[0]).any()
    if timesteps is None and not can_judge:
        steps = max(steps, _HORIZONS[0])
        warn(f"the calibration data is too little, or too much alike, to choose the steps by; using {steps}")
    circuit, figures = replace(best.circuit, timesteps=steps), best.fidelity.after(steps)
    is_broken = figures.pop("gross_error") > _BROKEN_ERROR or figures["accuracy_loss"] > _BROKEN_LOSS
    is_rough = figures["logit_error"] > _BROKEN_ERROR if timesteps else not best.fidelity.fewest_steps()
    if is_broken or (can_judge and is_rough):
        fault = describe_fault(SpikingNetwork(circuit, network), stages, held_out, figures)
        if is_broken and timesteps is None:
            raise SpikewrightError(
                f"no number of steps keeps the network: {fault}. Check the calibration data for outliers, and try "
                "more of it or the soft reset; or give `timesteps` to take the network as it is."
            )
        warn(fault)
    held = len(held_out) * (fitted is not held_out)
    record = asdict(best.normalisation) | {"samples": len(x), "held_out": held, **figures}
    return SpikingNetwork(
        circuit,
        network,
        imported.class_names,
        imported.preprocessing,
        imported.provenance | {"spikewright": version("spikewright"), "conversion": record},
    )


def _split(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Samples to fit thresholds to, and others to check on. A few samples must serve for both."""
    held = min(int(len(x) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
    if held < 4:
        return x, x
    order = np.random.RandomState(0).permutation(len(x))
    return x[np.sort(order[held:])], x[np.sort(order[:held])]
