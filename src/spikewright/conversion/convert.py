"""From a trained network to a spiking one, checked at each step."""

from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from spikewright.conversion.diagnosis import QUICK_SAMPLES, diagnose, where_error_enters
from spikewright.conversion.fidelity import Converted
from spikewright.conversion.finishing import measured, narrowing_loss
from spikewright.conversion.fold import fold_batch_norm
from spikewright.conversion.lowering import lower
from spikewright.conversion.merging import Relays
from spikewright.conversion.options import Options
from spikewright.conversion.rate.search import convert_to_rates, judged
from spikewright.conversion.samples import Calibration, imported_with_samples
from spikewright.conversion.temporal.search import convert_to_levels
from spikewright.errors import SpikewrightError, warn
from spikewright.evaluation.tasks import CLASSIFICATION
from spikewright.importers.any_model import Imported
from spikewright.models.spiking import EXIT_LOSS, SpikingNetwork
from spikewright.network.codes import RateCode
from spikewright.network.float_network import Network
from spikewright.runtime.parallel import limited_threads


def convert(
    model: Any,
    calibration: Any,
    *,
    code: str | None = None,
    task: str | None = None,
    target: str | None = None,
    weight_bits: int | None = None,
    timesteps: int | None = None,
    neuron: str | None = None,
    reset: str | None = None,
    normalise: str | None = None,
    percentile: float | None = None,
    calibrate: str | None = None,
    exit_loss: float | None = None,
    reader: str | None = None,
    threads: int | None = None,
) -> SpikingNetwork:
    """Convert a trained network to a spiking one. The model is left as it was.

    Args:
        model: A PyTorch module; the path of an ONNX, TFLite, Keras or torch.export file; or a converted model (or
            its file or shipped name) to convert anew.
        calibration: A few hundred typical samples, scaled as the model takes them: an array of shape (samples, *input
            shape), a list of batches or a DataLoader. Two thirds set the thresholds, and the rest check the result.
        code: "first-spike", "radix" or "rate". By default, whichever of the first two keeps the network at less
            energy. A `target`, or any option from `timesteps` on, selects the rate code.
        task: "classification", "multi-label" or "regression". By default, told from the model's head and outputs.
        target: "loihi" for that chip's integer formats and step.
        weight_bits: The width of the weights that spikes cross, from 4 to 16. By default it is 8 where that is
            accurate enough and otherwise 16; in the rate code it is 16. A rate-coded model that is only narrowed
            by this or by `target` keeps its spiking weights, and with them any fine-tuning.
        timesteps: The steps of a run, from 1 to 16,384. By default, the fewest that keep the float network's answers.
        neuron: "binary", or "signed" for neurons that can take back a spike. By default, whichever does better.
        reset: "soft", the default, takes the threshold off the potential after a spike; "hard" sets it to zero.
        normalise: Whether each "channel" or each "layer" has a threshold of its own.
        percentile: The percentile of the positive activations that fires at every step, from 50 to 100.
            With neither of these two options, each channel's threshold is searched for.
        calibrate: How each layer's mean firing rates are corrected: by "gain", "bias", "potential" or "none".
            By default, by gain where thresholds are searched for, and otherwise not.
        exit_loss: The share of labels that `run(early_exit=True)` may change; by default 0.002.
        reader: "snntorch", "norse", "sinabs", "rockpool" or "spikingjelly": use only what that framework runs
            rightly from a NIR export. It selects the rate code.
        threads: The most threads that the engines and the linear algebra use. The default is one for each core.
    """
    options = Options(
        code, task, target, weight_bits, timesteps, neuron, reset, normalise, percentile, calibrate, exit_loss, reader
    )
    with limited_threads(threads):
        imported, x = imported_with_samples(model, calibration)
        if reader is None:
            return _convert(imported, x, options)
        from spikewright.conversion.for_reader import fitted_to_reader

        return fitted_to_reader(partial(_convert, imported, x), options, x)


def _convert(imported: Imported, x: np.ndarray, options: Options) -> SpikingNetwork:
    source = _source_to_narrow(imported.converted, options)
    is_rate_coded = source is not None or options.code == RateCode.name

    stages = lower(fold_batch_norm(imported.network), x, Relays.for_code(is_rate_coded, options.target))
    samples = Calibration.of(stages.network, x, options.task or _known_task(imported))
    samples.warn_of_missing_classes()
    if source:
        converted = judged(source.circuit, samples, options, source.provenance.get("conversion", {}))
    else:
        converted = (convert_to_rates if is_rate_coded else convert_to_levels)(stages, samples, options)
    snn = _assembled(converted, stages.network, imported, samples, options)
    if source:
        snn = replace(snn, is_finetuned=source.is_finetuned, provenance=source.provenance | snn.provenance)
        narrowing_loss(source, snn, samples.held_out)
    else:
        _check(snn, converted, samples, options)
    return measured(snn, x)


def _known_task(imported: Imported) -> str | None:
    return CLASSIFICATION if imported.class_names else imported.converted.task if imported.converted else None


def _source_to_narrow(source: SpikingNetwork | None, options: Options) -> SpikingNetwork | None:
    """The converted model that was given, if the options ask only for its own spiking weights in narrower numbers."""
    narrows = options.target or options.weight_bits not in (None, 16)
    if source is None or not narrows or (options.normalise, options.percentile, options.calibrate) != (None,) * 3:
        return None
    circuit = source.circuit
    if (
        circuit.is_rate_coded
        and options.code in (None, RateCode.name)
        and circuit.arithmetic.chip in (None, options.target)
        and circuit.neuron in options.rate_neurons
        and options.timesteps in (None, source.timesteps)
    ):
        return source
    if source.is_finetuned:
        warn("the model's code, steps or neurons do not suit, so it is converted anew, without its fine-tuning")
    return None


def _assembled(
    converted: Converted, network: Network, imported: Imported, samples: Calibration, options: Options
) -> SpikingNetwork:
    counts = {"samples": len(samples.samples), "held_out": samples.held_out_count}
    record = converted.method | counts | converted.fidelity.figures(converted.steps)
    return SpikingNetwork(
        converted.circuit,
        network,
        imported.class_names,
        imported.preprocessing,
        imported.provenance | {"spikewright": version("spikewright"), "conversion": record},
        task=samples.task,
        weight_bits=8 if options.target else options.weight_bits,
        exit_loss=float(options.exit_loss or EXIT_LOSS),
    )


def _check(snn: SpikingNetwork, converted: Converted, samples: Calibration, options: Options) -> None:
    """A broken network is refused, unless the user set its steps or its bits. A rough one gets a warning."""
    is_broken = converted.fidelity.is_broken(converted.steps)
    if is_broken and snn.circuit.is_rate_coded and options.timesteps is None:
        raise SpikewrightError(
            f"no number of steps keeps the network: {_fault(snn, samples)}. Check the calibration "
            "data for outliers, and try more of it or the soft reset; or give `timesteps` to take the network as it is."
        )
    if is_broken and not snn.circuit.is_rate_coded and options.weight_bits is None:
        raise SpikewrightError(
            f"no number of levels keeps the network: {_fault(snn, samples)}. Check the calibration "
            "data for outliers, and try more of it."
        )
    if is_broken or (samples.can_judge and converted.is_rough):
        warn(_fault(snn, samples))


def _fault(snn: SpikingNetwork, samples: Calibration) -> str:
    figures = snn.provenance["conversion"]
    error = figures["logit_error"]
    text = f"at {snn.timesteps} steps the spiking network" if snn.circuit.is_rate_coded else "the spiking network"
    if "agreement" in figures:
        text += f" agrees with the float one on {figures['agreement']:.1%} of held-out calibration samples"
        text += f", and its logits are off by {error:.0%}"
    else:
        text += f"'s outputs are off by {error:.0%} of their spread on held-out calibration samples"
    layers = diagnose(snn, samples.held_out[:QUICK_SAMPLES])
    name = where_error_enters(layers)
    if name is None:
        return text
    if max(layer.error for layer in layers.values()) < error / 10:
        cause = "Loihi's 8-bit weights" if snn.circuit.arithmetic.chip else "its weights, or outputs that barely vary"
        return f"{text}; the error enters in the readout, through {cause}"
    return f"{text}; the error grows most at layer {name!r}, to {layers[name].error:.0%} of its activations"
