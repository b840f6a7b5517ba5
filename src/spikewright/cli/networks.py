"""`convert`, `finetune`, `evaluate`, `report` and `diagnose`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import spikewright as sw
from spikewright.cli import event_models
from spikewright.cli.nir import Floor, Reader, SpikesAStep, WrittenBy, convert_graph
from spikewright.cli.output import (
    AsJson,
    Cluster,
    Device,
    Dt,
    EarlyExit,
    PriceSet,
    Seed,
    Snn,
    Threads,
    checked_output,
    checkpoint_beside,
    costs_text,
    emit,
    fidelity_text,
    network_and_samples,
    refuse_given,
    saturation_text,
    save_trained,
    scores_text,
    table,
)
from spikewright.errors import SpikewrightError
from spikewright.evaluation.wording import amount, times
from spikewright.files.kinds import PAGE
from spikewright.files.outputs import write_output

Data = Annotated[Path, Argument(help="Samples, with or without labels: .npz (x and y), .npy or CSV.")]


def _rate(text: str) -> Any:
    return Option(help=text, rich_help_panel="Options that select the rate code")


def convert(
    model: Annotated[
        str,
        Argument(help="An ONNX, TFLite, Keras, torch.export or NIR file, a converted model, or an SNN-Toolbox config."),
    ],
    calibration: Annotated[Path | None, Option(help="Typical samples: .npz (x), .npy or CSV.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The file to write.  [default: MODEL_spiking.safetensors]")
    ] = None,
    code: Annotated[
        Literal["first-spike", "radix", "rate"] | None,
        Option(help="The spike code.  [default: the one that takes the least energy]"),
    ] = None,
    task: Annotated[
        Literal["classification", "multi-label", "regression"] | None,
        Option(help="What the outputs mean.  [default: told from the model]"),
    ] = None,
    timesteps: Annotated[int | None, _rate("The steps of a run.  [default: the fewest that keep the answers]")] = None,
    neuron: Annotated[
        Literal["binary", "signed"] | None, _rate("A signed neuron can take back a spike.  [default: the better one]")
    ] = None,
    reset: Annotated[
        Literal["soft", "hard", "refractory"] | None,
        _rate(
            "After a spike, soft subtracts the threshold and hard sets the potential to zero. "
            "Only a NIR graph can be refractory.  [default: soft; for a NIR graph, its writer's]"
        ),
    ] = None,
    target: Annotated[Literal["loihi"] | None, Option(help="Use this chip's integer formats and step.")] = None,
    weight_bits: Annotated[
        int | None, Option(help="The width of the weights that spikes cross.  [default: chosen]")
    ] = None,
    normalise: Annotated[Literal["channel", "layer"] | None, _rate("What has a threshold of its own.")] = None,
    percentile: Annotated[float | None, _rate("The activation that fires every step.  [default: searched]")] = None,
    calibrate: Annotated[
        Literal["gain", "bias", "potential", "none"] | None, _rate("What corrects mean rates.")
    ] = None,
    exit_loss: Annotated[
        float | None, _rate("The share of labels that early exit may change.  [default: 0.002]")
    ] = None,
    reader: Reader = None,
    dt: Dt = None,
    written_by: WrittenBy = None,
    spikes_a_step: SpikesAStep = None,
    floor: Floor = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Convert a float network into a spiking one, or a NIR graph into an integer network."""
    from spikewright.conversion.diagnosis import QUICK_SAMPLES
    from spikewright.conversion.opening import is_nir
    from spikewright.files.samples import read_samples
    from spikewright.importers.any_model import input_names, sample_shape
    from spikewright.importers.toolbox import is_config, read_job
    from spikewright.network.batches import evenly
    from spikewright.runtime.parallel import limited_threads

    given: dict[str, Any] = {"timesteps": timesteps, "neuron": neuron, "reset": reset, "normalise": normalise}
    given |= {"percentile": percentile, "calibrate": calibrate, "exit_loss": exit_loss, "reader": reader}
    asked = code or ("rate" if any(value is not None for value in given.values()) else None)
    given |= {"code": code, "task": task, "target": target, "weight_bits": weight_bits}
    of_a_graph = {"dt": dt, "written_by": written_by, "spikes_a_step": spikes_a_step, "floor": floor}
    if is_nir(model):
        of_both = {name: given.pop(name) for name in ("reset", "weight_bits")}
        refuse_given(given | {"calibration": calibration}, f"is for float networks, and {model} spikes already")
        convert_graph(model, output, of_a_graph | of_both, as_json)
        return
    if Path(model).suffix.lower() == ".nir":
        sw.load(model)  # It says what the file is instead.
    refuse_given(of_a_graph, f"is for NIR graphs, and {model} is none")
    job = read_job(Path(model), asked) if is_config(Path(model)) else None
    source, default = (job.model, job.output_name) if job else (model, f"{Path(model).stem}_spiking.safetensors")
    path = checked_output(output, default, model, calibration, *job.inputs if job else ())
    if calibration is not None:
        x = read_samples(calibration, lambda: sample_shape(source), lambda: input_names(source))[0]
    elif job:
        x = job.calibration
    else:
        raise SpikewrightError("give some typical inputs with --calibration")
    options: dict[str, Any] = (job.options if job else {}) | {
        name: value for name, value in given.items() if value is not None
    }
    with limited_threads(threads):
        snn = sw.convert(source, x, **options)
        scores = sw.evaluate(snn, *job.test).as_dict() if job and job.test else {}
        layers = _diagnosis(snn, evenly(snn.float_network.checked_input(x), QUICK_SAMPLES))
    snn.save(path)

    check, circuit = snn.provenance["conversion"], snn.circuit
    notes = [*job.notes * (calibration is None), f"Ignored settings: {', '.join(job.ignored) or 'none'}"] if job else []
    figures: dict[str, Any] = {"path": str(path), "code": snn.code, "task": snn.task, "timesteps": snn.timesteps}
    figures |= {"latency_steps": circuit.run_steps, "interval_steps": circuit.sample_interval}
    figures |= {"neuron": circuit.neuron.kind, "reset": getattr(circuit.neuron, "reset", None)}
    figures |= {"target": circuit.arithmetic.chip, "saturation": snn.provenance.get("saturation")}
    figures |= {"levels": None if circuit.is_rate_coded else dict(list(circuit.levels.items())[:-1])}
    kept = fidelity_text(check | {"task": snn.task}, check["held_out"] or check["samples"], "calibration samples")
    emit(
        figures | check | layers | scores | ({"ignored": job.ignored, "notes": notes[:-1]} if job else {}),
        as_json,
        "\n".join(notes),
        _diagnosis_text(layers),
        saturation_text(snn.provenance.get("saturation")),
        f"Wrote {path}: {snn.description}.\n"
        f"Accuracy kept: {kept}\n"
        f"Latency: {circuit.run_steps:,} steps. A new sample can start every {circuit.sample_interval:,}.\n"
        f"{_converted_energy_text(check)}",
        scores_text(scores) if scores else "",
    )


def _converted_energy_text(check: dict[str, Any]) -> str:
    integer = check["integer_prices"]
    return "\n".join(
        f"Energy a sample (estimated, at {prices} prices): {amount(spiking)} nJ, {times(spiking, other)} times the "
        f"{amount(other)} nJ {form}.{' Spikes lose here.' * (spiking > other)}"
        for prices, spiking, other, form in (
            ("the papers'", check["energy_nj"], check["ann_energy_nj"], "in float"),
            ("integer", integer["energy_nj"], integer["int8_energy_nj"], "in INT8"),
        )
    )


def finetune(
    snn: Snn,
    data: Annotated[Path, Argument(help="Samples (.npz, .npy or CSV); for an event model, a folder of class folders.")],
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")],
    epochs: Annotated[int, Option(help="The number of passes over the samples.")] = 10,
    spike_penalty: Annotated[float, Option(help="The loss for as many synaptic operations as at the start.")] = 0.01,
    learning_rate: Annotated[
        float | None,
        Option(
            help="The peak step, as a share of a typical weight.  [default: 0.005; a network in time: 0.002 to 0.05]"
        ),
    ] = None,
    seed: Seed = 0,
    dt: Dt = None,
    device: Device = "cpu",
    prices: PriceSet = "papers",
    as_json: AsJson = False,
) -> None:
    """Train a network through its spikes. If it is stopped, the same command goes on from there."""
    from spikewright.conversion.finetune_sequences import labels_whole_samples

    checkpoint = checkpoint_beside(checked_output(output, "", snn, data, _checked_prices(prices)))
    settings: dict[str, Any] = {
        "spike_penalty": spike_penalty,
        "learning_rate": learning_rate,
        "seed": seed,
        "checkpoint": checkpoint,
        "device": device,
    }
    if event_models.is_event_model(model := sw.load(snn, dt=dt)):
        refuse_given({"prices": None if prices == "papers" else prices}, "does not apply to a model for event cameras")
        event_models.finetune(model, data, output, settings | {"epochs": epochs}, as_json)
        return
    network, x, y = network_and_samples(model, data)
    tuned = sw.finetune(network, x, y, epochs, **settings)
    save_trained(tuned, output, checkpoint)
    if isinstance(tuned, sw.SequenceNetwork) and y is not None and not labels_whole_samples(tuned, y):
        y = None  # `evaluate` scores whole samples, not single steps.
    figures = sw.evaluate(tuned, x, y, prices=prices).as_dict()
    emit(
        {"path": str(output)} | figures,
        as_json,
        f"Wrote {output}. On its training samples:",
        scores_text(figures),
        costs_text(figures),
    )


def evaluate(
    snn: Snn,
    data: Data,
    device: Annotated[
        str | None, Option(help="Run the tensor engine on this: cpu or cuda.  [default: compiled]")
    ] = None,
    prices: PriceSet = "papers",
    early_exit: EarlyExit = False,
    threads: Threads = None,
    cluster: Cluster = None,
    dt: Dt = None,
    as_json: AsJson = False,
) -> None:
    """Score a spiking network beside its float network, and count what each costs."""
    figures = sw.evaluate(
        *network_and_samples(snn, data, dt),
        prices=prices,
        threads=threads,
        early_exit=early_exit,
        cluster=cluster,
        device=device,
    ).as_dict()
    emit(figures, as_json, scores_text(figures), costs_text(figures))


def report(
    snn: Snn,
    data: Data,
    output: Annotated[Path | None, Option("--output", "-o", help="The page to write.  [default: report.html]")] = None,
    prices: PriceSet = "papers",
    dt: Dt = None,
    as_json: AsJson = False,
) -> None:
    """Write one page of figures on what the conversion keeps and costs."""
    path = checked_output(output, "report.html", snn, data, _checked_prices(prices), kind=PAGE)
    network, x, y = network_and_samples(snn, data, dt)
    result = sw.evaluate(network, x, y, prices=prices)
    write_output(path, PAGE, sw.report.network_page(network, x, y, f"{Path(snn).name} on {data.name}", result).encode())
    figures = result.as_dict()
    emit({"path": str(path)} | figures, as_json, scores_text(figures), f"Wrote {path}.")


def diagnose(snn: Snn, data: Data, as_json: AsJson = False) -> None:
    """Compare each spiking layer with the float network, and name the one where the error enters."""
    figures = _diagnosis(*network_and_samples(snn, data)[:2])
    emit(figures, as_json, _diagnosis_text(figures))


def _checked_prices(prices: str) -> Path | None:
    """The file that they name, if any. A fault in it is found before the long work."""
    from spikewright.evaluation.prices import SHIPPED, load_prices

    return None if load_prices(prices).name in SHIPPED else Path(prices)


def _diagnosis(snn: Any, x: Any) -> dict[str, Any]:
    from spikewright.conversion.diagnosis import where_error_enters

    layers = sw.diagnose(snn, x)
    return {
        "diagnosis": {name: vars(each) for name, each in layers.items()},
        "error_enters": where_error_enters(layers),
    }


def _diagnosis_text(figures: dict[str, Any]) -> str:
    rows = [
        (
            name,
            f"{layer['correlation']:.3f}",
            *(f"{layer[share]:.1%}" for share in ("error", "added_error", "rate", "dead", "saturated")),
            f"{layer['least_scale']:.3g} to {layer['greatest_scale']:.3g}",
        )
        for name, layer in figures["diagnosis"].items()
    ]
    header = ("Layer", "Correlation", "Error", "Added", "Firing", "Dead", "Saturated", "Scales")
    return f"{table([header, *rows])}\nThe error grows most at {figures['error_enters']}." if rows else ""
