"""`hardware map`, `hardware bench` and `export`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import spikewright as sw
from spikewright.cli import event_models
from spikewright.cli.nir import Reader, export_graph
from spikewright.cli.output import (
    AsJson,
    Dt,
    Snn,
    checked_output,
    emit,
    network_and_samples,
    refuse_given,
    saturation_text,
    table,
)
from spikewright.errors import SpikewrightError, warn
from spikewright.evaluation.wording import percent
from spikewright.files.kinds import NIR_EXPORT, ONNX_EXPORT, TFLITE_EXPORT
from spikewright.files.outputs import write_output

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Map a network onto a chip, or time it on devices.")

Data = Annotated[Path | None, Argument(help="Typical samples, with or without labels: .npz, .npy or CSV.")]
_FILE_KINDS = {"nir": NIR_EXPORT, "onnx": ONNX_EXPORT, "tflite": TFLITE_EXPORT}
_MOST_SAMPLES = 1000  # of noise to time on, or of real ones to check a TFLite export on
_MOST_INT8_ERROR = 0.25  # of the worst output's spread
_PARTS = {"spiking": "spiking", "management": "management", "host_io": "host I/O"}


def _devices_text(rows: list[dict[str, Any]]) -> str:
    def number(value: float | None) -> str:
        return "not measured" if value is None else f"{value:.3g}"

    cells = [
        (
            row["device"],
            row["basis"],
            f"{row['latency_ms']:.4g}" + (f" ± {row['latency_sd_ms']:.1g}" if row["latency_sd_ms"] else ""),
            *(
                number(row[name]) if row[name] is not None or name == "dynamic_w" else "-"
                for name in ("idle_w", "running_w", "dynamic_w", "energy_mj", "edp_ujs")
            ),
        )
        for row in rows
    ]
    return table(
        [("Device", "Basis", "Latency ms", "Idle W", "Running W", "Dynamic W", "Energy mJ", "EDP µJ·s"), *cells]
    )


def _narrowing_text(given: Any, loss: dict[str, float] | None) -> str:

    if loss is None:
        return ""
    if not loss:
        change = "give samples to see what that changes"
    elif given.has_classes:
        change = f"{percent(loss['agreement'])} of its labels stay"
    else:
        change = f"its worst output moves by {percent(loss['logit_error'])}"
    if given.code in (None, "rate"):
        return f"The network was narrowed to the chip's numbers: {change}."
    return (
        f"The network was converted from the {given.code} code to Loihi's form of the first-spike code, in which "
        f"every neuron fires once: {change}.\nThe file is unchanged. To store a network in that form, convert it "
        "with --code first-spike --target loihi."
    )


def _spikes_basis(mapped: Any, data: Path | None) -> str:
    if data:
        return f"spikes counted on {data}"
    fires_once = getattr(mapped.circuit.code, "sends_zero", False)
    return "one spike a neuron" if fires_once else "the firing rates recorded at conversion"


def _published() -> list[dict[str, Any]]:
    from spikewright.hardware.devices import THESIS_DEVICES

    return [each.as_dict() for each in THESIS_DEVICES]


@app.command("map")
def map_(
    snn: Snn,
    data: Data = None,
    chip: Annotated[str, Option(help="A chip's name, or a TOML file like the shipped one.")] = "loihi",
    chips: Annotated[int, Option(help="The number of chips; Kapoho Bay has two.")] = 1,
    dt: Dt = None,
    as_json: AsJson = False,
) -> None:
    """Partition a network over a chip's cores, and estimate its latency, power and energy there."""
    from spikewright.hardware.mapping import RESOURCES

    if event_models.is_event_model(model := sw.load(snn, dt=dt)):
        raise event_models.no_mapping(snn)
    network, x, _ = network_and_samples(model, data)
    found = sw.hardware.estimate(network, x, chip=chip, chips=chips)
    figures = found.as_dict()
    cores = [
        (
            f"{number} {use['layer']}",
            use["neurons"],
            *(f"{use[name]:,} ({share:.0%})" for name, share in core.shares(found.chip).items()),
            use["binding"].replace("_", " "),
        )
        for number, (core, use) in enumerate(zip(found.cores, figures["core_use"], strict=True), 1)
    ]
    header = ("Core", "Neurons", *(name.replace("_", " ").capitalize() for name in RESOURCES), "Binding limit")
    in_code = f" in the {found.snn.code} code" if found.snn.code else ""
    latencies = ", ".join(f"{title} {figures[name + '_ms']:.3g} ms" for name, title in _PARTS.items())
    emit(
        figures,
        as_json,
        f"{snn} takes {len(cores)} of {chips * found.chip.limits.cores} cores of {found.chip.name}, "
        f"and {figures['run_steps']} steps a sample{in_code}.\n{table([header, *cores])}",
        _narrowing_text(network, found.narrowing),
        saturation_text(found.saturation),
        f"Estimated from {_spikes_basis(found.snn, data)}:\n"
        f"Latency: {latencies}. "
        f"The largest part is {_PARTS[figures['bottleneck']]}.\n"
        f"Dynamic power: neuron cores {found.neuron_mw:.0f} mW, x86 cores {figures['x86_mw']:.0f} mW, both taken "
        f"to last the whole latency.\nThe neuron cores' operations alone take {found.counted_energy_mj:.3g} mJ.\n"
        f"The first layer's {found.operations['input_multiply']:,} multiplies are the host's, which writes their "
        "sums as biases. They add no time here.",
        _devices_text([found.figures.as_dict(), *_published()]) + "\nPublished rows are of the thesis's heartbeat CNN.",
        "\n".join(f"{name.replace('_', ' ').capitalize()}: {source}." for name, source in found.chip.sources.items()),
    )


@app.command()
def bench(
    snn: Snn,
    data: Data = None,
    runner: Annotated[
        list[str] | None,
        Option(
            help="spiking, pytorch[:cuda], onnxruntime, openvino[:DEVICE] or litert[:FILE_edgetpu.tflite]; repeat it "
            "for several.  [default: all that are installed]"
        ),
    ] = None,
    trials: Annotated[int, Option(help="How many times each runner is timed.")] = 10,
    samples: Annotated[int, Option(help="The number of samples in a trial.")] = 1000,
    power: Annotated[str, Option(help="auto, none, rapl, nvml, or the CSV file that a meter is logging to.")] = "auto",
    power_seconds: Annotated[
        float, Option(help="How long each runner's power is measured, idle and again running.")
    ] = 5.0,
    as_json: AsJson = False,
) -> None:
    """Time the spiking engine and the float network's runtimes, one sample a call on one thread."""
    from spikewright.hardware import bench as timing

    protocol, (network, x, y) = timing.Protocol(trials, samples, power, power_seconds), network_and_samples(snn, data)
    if isinstance(network, sw.SequenceNetwork):
        raise SpikewrightError(f"{snn} lives in time, so there is no float network for other runtimes to run beside it")
    x = timing.noise_for(network, min(samples, _MOST_SAMPLES)) if x is None else x
    rows: list[dict[str, Any]] = [
        each.as_dict() | {"samples": str(data or "noise")}
        for each in timing.bench(network, x, y, runner or (), protocol)
    ]
    rows = rows if data else [row | {"agreement": None} for row in rows]  # On noise it says nothing.
    for row in [*rows, *_published()] if as_json else ():
        emit(row, as_json)
    checks = [(row["device"], percent(row["agreement"]), percent(row["accuracy"])) for row in rows]
    if not as_json:
        emit(
            {},
            as_json,
            table([("Checked first", "Agreement with float", "Accuracy"), *checks])
            * (bool(data) and network.has_classes),
            _devices_text([*rows, *_published()]),
            f"{trials} trials of {samples:,} samples. Published rows are of the thesis's heartbeat CNN."
            + "\nThe samples were noise. Give real ones: the spiking time depends on them." * (data is None),
        )


def export(
    snn: Snn,
    to: Annotated[
        Literal["c", "nir", "onnx", "tflite"], Option(help="c, nir: the spiking network. Others: the float one.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The file to write; for c, a folder.")],
    data: Annotated[
        Path | None, Option(help="Samples or events: test vectors for c, calibration for tflite, a check for nir.")
    ] = None,
    name: Annotated[str, Option(help="What the C files' names and identifiers start with.")] = "snn",
    ram: event_models.Ram = None,
    sensor: event_models.Sensor = None,
    region: event_models.Region = None,
    window: event_models.Window = None,
    reader: Reader = None,
    dt: Dt = None,
    as_json: AsJson = False,
) -> None:
    """Write a network as dependency-free C, a NIR graph, ONNX or INT8 TFLite."""
    from spikewright.network.batches import as_float32, checked_samples

    if to != "nir":
        refuse_given({"reader": reader}, "is for --to nir")
    model, options = sw.load(snn, dt=dt), event_models.ExportOptions(ram, sensor, region, window)
    if event_models.is_event_model(model):
        event_models.export(model, to, output, data, name, options, as_json)
        return
    options.require_none(snn)
    if to == "c":
        from spikewright.exporters.c.folder import check_folder, file_names

        check_folder(output, file_names(name).values(), (snn, data))
    else:
        checked_output(output, "", snn, data, kind=_FILE_KINDS[to])
    network, x, _ = network_and_samples(model, data)
    is_sequence = isinstance(network, sw.SequenceNetwork)
    x = x if x is None or is_sequence else as_float32(checked_samples(x, network.input_shape))
    if x is not None and len(x) == 0:
        raise SpikewrightError(f"{data} holds no samples")
    if is_sequence and to in ("onnx", "tflite"):
        raise SpikewrightError(f"a network that lives in time can be exported to c or nir, but not to {to}")
    if to == "c":
        _export_c(network, x, output, name, as_json)
        return
    if to == "nir":
        export_graph(network, reader, x, output, as_json)
        return
    if to == "onnx":
        from spikewright.exporters.to_onnx import to_onnx

        content, advice = to_onnx(network.float_network), "It holds the float network, which has no spikes."
    elif x is None:
        raise SpikewrightError("INT8 needs typical samples to set its ranges: give them with --data")
    else:
        content, advice = _checked_tflite(network, x)
    write_output(output, _FILE_KINDS[to], content)
    figures = {"path": str(output), "format": to, "timesteps": network.timesteps}
    emit(figures, as_json, f"Wrote {output}. {advice}")


def _checked_tflite(network: Any, x: Any) -> tuple[bytes, str]:
    from spikewright.engine.result import labels_of
    from spikewright.evaluation.metrics import worst_error
    from spikewright.exporters.to_tflite import to_tflite
    from spikewright.hardware.runners import checked_logits, litert_runner
    from spikewright.network.batches import evenly

    content, x = to_tflite(network.float_network, x), evenly(x, _MOST_SAMPLES)
    logits = checked_logits(litert_runner(content), x, expected := network.float_network.run(x))
    if (error := worst_error(logits, expected)) > _MOST_INT8_ERROR:
        warn(f"eight bits leave the worst output {error:.0%} off")
    if not network.has_classes:
        return content, f"Against the float network, its worst output is within {error:.1%}."
    agreement = (labels_of(logits) == labels_of(expected)).mean()
    return content, f"It agrees with the float network on {agreement:.2%}, and its worst output is within {error:.1%}."


def _export_c(network: Any, x: Any, folder: Path, name: str, as_json: bool) -> None:
    from spikewright.exporters.c.folder import write_folder
    from spikewright.exporters.sequence_to_c import sequence_to_c
    from spikewright.exporters.to_c import TEST_VECTORS, to_c
    from spikewright.hardware.bench import noise_for

    if isinstance(network, sw.SequenceNetwork):
        made = sequence_to_c(network, x, name)
    else:
        made = to_c(network, noise_for(network, TEST_VECTORS) if x is None else x, name)
    written = write_folder(folder, made)
    emit(
        {"path": str(folder), "format": "c", "files": written.files} | made.sizes,
        as_json,
        f"{written.describe(folder)}\n"
        f"{name}.h describes the input.\n"
        f"Flash: at most {made.flash_bytes:,} bytes for {name}.c. "
        f"RAM: at most {made.ram_bytes + made.stack_bytes:,} bytes, of which {made.stack_bytes:,} are stack.",
    )
