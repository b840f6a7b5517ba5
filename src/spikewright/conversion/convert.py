"""From a trained network to a spiking one, checked at each step."""

from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from spikewright.conversion.calibrate import CORRECTIONS
from spikewright.conversion.diagnosis import diagnose, where_error_enters
from spikewright.conversion.finishing import EXIT_LOSS, Finish, narrowing_loss
from spikewright.conversion.fold import fold_batch_norm
from spikewright.conversion.lowering import lower
from spikewright.conversion.search import Search
from spikewright.errors import SpikewrightError, require_choice, require_count, warn
from spikewright.importers.any_model import import_model
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import as_numbers, checked_samples
from spikewright.network.circuit import MOST_TIMESTEPS, Neuron

_BROKEN_LOSS = 0.05
_BROKEN_ERROR = 0.5
_STEPS_WITHOUT_EVIDENCE = 64
_DIAGNOSED_SAMPLES = 64


def convert(
    model: Any,
    calibration: Any,
    *,
    timesteps: int | None = None,
    neuron: str | None = None,
    reset: str = "soft",
    target: str | None = None,
    weight_bits: int = 16,
    normalise: str | None = None,
    percentile: float | None = None,
    calibrate: str | None = None,
    exit_loss: float = EXIT_LOSS,
) -> SpikingNetwork:
    """Convert a trained ReLU network. The model is left as it was.

    Args:
        model: A PyTorch module; the path of an ONNX, Keras or torch.export file; or a converted model (or its
            file or shipped name) to convert anew.
        calibration: Typical samples along the first axis, in the layout and scale that the model takes.
            Two thirds set the firing thresholds; the rest check the result.
        timesteps: By default, the fewest that keep the float network's answers and logits.
        neuron: "binary", or "signed" for neurons that can take back a spike. By default, whichever does better.
        reset: "soft" takes the threshold off the potential after a spike; "hard" sets it to zero.
        target: "loihi" for that chip's integer formats and step. A converted model whose steps and neurons already
            suit keeps its spiking weights, and with them any fine-tuning.
        weight_bits: Of the weights that spikes cross. With 8, exported C takes half the flash.
        normalise: Whether each "channel" or each "layer" has a threshold of its own.
        percentile: Of the activations above zero, the one that fires at every step. 100 is the maximum.
            With neither of these two options, each channel's threshold is searched for.
        calibrate: How each layer's mean firing rates are corrected: by "gain", "bias", "potential" or "none".
            By default, by gain where thresholds are searched for, and otherwise not.
        exit_loss: The share of labels that `run(early_exit=True)` may change.
    """
    require_choice("neuron", neuron, (None, "binary", "signed"))
    require_choice("calibrate", calibrate, (None, *CORRECTIONS, "none"))
    finish = Finish(target, weight_bits, exit_loss)
    timesteps = None if timesteps is None else require_count("timesteps", timesteps, MOST_TIMESTEPS)
    kinds = [neuron] if neuron else ["binary", "signed"] if reset == "soft" and not target else ["binary"]
    neurons = [replace(Neuron(kind == "signed", reset, target), target=None) for kind in kinds]
    only_narrows = (target or weight_bits != 16) and normalise is None and percentile is None and calibrate is None
    calibrate = calibrate or ("gain" if normalise is None and percentile is None else "none")
    x = as_numbers(calibration, "calibration data")
    if x.size == 0:
        raise SpikewrightError(f"the calibration data is empty: its shape is {x.shape}")

    imported = import_model(model, x)
    x = checked_samples(x, imported.network.input_shape, "calibration data")
    stages = lower(fold_batch_norm(imported.network), x)
    search = Search(stages, x, normalise, percentile, None if calibrate == "none" else calibrate, finish)
    source = imported.converted
    if only_narrows and source:
        own = source.circuit.neuron
        if (
            own.target in (None, target)
            and replace(own, target=None) in neurons
            and timesteps in (None, source.timesteps)
        ):
            return _narrowed(source, search, finish, x)
        if "finetuning" in source.provenance:
            warn(
                "the model's steps or neurons are not those asked for, so it is converted anew, without its fine-tuning"
            )
    held = len(search.held_out) * (search.held_out is not search.fitted)
    can_judge = held and (search.held_out != search.held_out[0]).any()
    fewest = 1 if can_judge else _STEPS_WITHOUT_EVIDENCE
    best = search.best(neurons, timesteps, fewest)
    steps = timesteps or max(best.fidelity.fewest_steps() or best.fidelity.steps_to_settle(), fewest)
    if timesteps is None and not can_judge:
        warn(f"the calibration data is too little, or too much alike, to choose the steps by; using {steps}")

    figures = best.fidelity.after(steps)
    is_broken = figures.pop("gross_error") > _BROKEN_ERROR or figures["accuracy_loss"] > _BROKEN_LOSS
    is_rough = figures["logit_error"] > _BROKEN_ERROR if timesteps else not best.fidelity.fewest_steps()
    record = best.method | {"samples": len(x), "held_out": held, **figures}
    provenance = imported.provenance | {"spikewright": version("spikewright"), "conversion": record}
    circuit = replace(best.circuit, timesteps=steps)
    snn = SpikingNetwork(circuit, stages.network, imported.class_names, imported.preprocessing, provenance)
    if is_broken and timesteps is None:
        raise SpikewrightError(
            f"no number of steps keeps the network: {_fault(snn, search.held_out, figures)}. Check the calibration "
            "data for outliers, and try more of it or the soft reset; or give `timesteps` to take the network as it is."
        )
    if is_broken or (can_judge and is_rough):
        warn(_fault(snn, search.held_out, figures))
    return finish.measured(snn, x)


def _narrowed(source: SpikingNetwork, search: Search, finish: Finish, x: np.ndarray) -> SpikingNetwork:
    trial = search.judged(source.circuit, {})
    figures = trial.fidelity.after(source.timesteps)
    del figures["gross_error"]
    record = source.provenance.get("conversion", {}) | {"samples": len(x), "held_out": len(search.held_out), **figures}
    snn = replace(source, circuit=trial.circuit, provenance=source.provenance | {"conversion": record})
    narrowing_loss(source, snn, search.held_out)
    return finish.measured(snn, x)


def _fault(snn: SpikingNetwork, x: np.ndarray, figures: dict[str, float]) -> str:
    text = (
        f"at {snn.timesteps} steps the spiking network agrees with the float one on {figures['agreement']:.1%} "
        f"of held-out calibration samples, and its logits are off by {figures['logit_error']:.0%}"
    )
    layers = diagnose(snn, x[:_DIAGNOSED_SAMPLES])
    name = where_error_enters(layers)
    if name is not None and max(layer.error for layer in layers.values()) < figures["logit_error"] / 10:
        cause = "Loihi's 8-bit weights" if snn.circuit.neuron.target else "its weights, or outputs that barely vary"
        return f"{text}; the error enters in the readout, through {cause}"
    return (
        text
        if name is None
        else f"{text}; the error grows most at layer {name!r}, to {layers[name].error:.0%} of its activations"
    )
