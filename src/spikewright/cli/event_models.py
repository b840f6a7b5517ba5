"""What `export`, `finetune` and `hardware map` do with a model for event cameras."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from spikewright.cli.event_options import microseconds_of, region_of, sensor_of
from spikewright.cli.output import emit, save_trained
from spikewright.errors import SpikewrightError, warn
from spikewright.evaluation.wording import percent

_SCORED_RECORDINGS = 512

Ram = Annotated[
    float | None, Option(metavar="KB", help="For an event model: the most RAM, stack included, in kB of 1,000 bytes.")
]
Sensor = Annotated[str | None, Option(metavar="WxH", help="For an event model: the sensor.  [default: its own area]")]
Region = Annotated[
    str | None, Option(metavar="LEFT,TOP,W,H", help="For an event model: the part of the sensor to use.")
]
Window = Annotated[float | None, Option(help="For an event model: milliseconds that a label looks back.")]


@dataclass(frozen=True)
class ExportOptions:
    ram: float | None
    sensor: str | None
    region: str | None
    window: float | None

    def require_none(self, name: str) -> None:
        if given := [f"--{option}" for option, value in vars(self).items() if value is not None]:
            raise SpikewrightError(f"only a model for event cameras takes {' and '.join(given)}, and {name} is not one")


def is_event_model(model: Any) -> bool:
    from spikewright.models.events import EventModel

    return isinstance(model, EventModel)


def no_mapping(name: str) -> SpikewrightError:
    return SpikewrightError(
        f"{name} is a model for event cameras. Its neurons and synapses change with every event, so it has no fixed "
        "place on a chip's cores. Instead:\n"
        f"  spikewright events evaluate FOLDER --model {name}    counts its operations and estimates their energy\n"
        f"  spikewright export {name} --to c -o firmware         writes it for a microcontroller, and gives its memory"
    )


def export(
    model: Any, to: str, folder: Path, recording: Path | None, name: str, options: ExportOptions, as_json: bool
) -> None:
    from spikewright.events.firmware import export_stream
    from spikewright.events.stream import Stream
    from spikewright.exporters.c.folder import check_folder, file_names, write_folder

    if to != "c":
        raise SpikewrightError(f"an event model's graph changes with every event, which {to} cannot hold: use --to c")
    if options.ram is not None and not 0 < options.ram <= 1e6:
        raise SpikewrightError(f"--ram must be above 0 and at most a million kB, not {options.ram}")
    check_folder(folder, file_names(name).values(), [recording])
    sensor, region = sensor_of(options.sensor), region_of(options.region)
    window = microseconds_of(options.window, "--window")
    stream = Stream(model, window=window, sensor=sensor, region=region, finds=False)
    firmware = export_stream(stream, None if options.ram is None else round(options.ram * 1000), recording, name)
    made, nodes = firmware.export, firmware.most_nodes
    written = write_folder(folder, made)
    limit = "That is the model's own limit, so the logits are always those of its stream in Python."
    if not firmware.has_models_limit:
        limit = "Python's stream holds more, so the logits can then differ from its own. A larger --ram holds more."
        if options.ram is not None:
            warn(
                f"with --ram {options.ram:g} a busy window keeps fewer events than in Python, and may get another label"
            )
    if model.network.detector and not model.fits(*stream.region[2:]):
        rule = model.network.rule
        limit = limit.replace("stream", "Stream(finds=False)", 1)
        warn(
            f"the C does not look for objects in a large view, as Python does: it shrinks the view and labels it as a "
            f"whole. Unless one object fills it, give a --region of about {rule.width}x{rule.height} pixels around one"
        )
    shrinking = f", shrunk by {float(1 / stream.scale):.2f}" * (stream.scale != 1)
    emit(
        {"path": str(folder), "format": "c", "files": written.files, "most_nodes": nodes}
        | made.sizes
        | {"always_exact": firmware.has_models_limit},
        as_json,
        f"{written.describe(folder)}\n"
        f"{name}.h describes the calls. It looks at {stream.region[2]}x{stream.region[3]} pixels{shrinking}, "
        f"and keeps {'every event' if stream.keep_every == 1 else f'1 event in {stream.keep_every}'}.\n"
        f"Flash: at most {made.flash_bytes:,} bytes for {name}.c. "
        f"RAM: {made.ram_bytes:,} bytes, and at most {made.stack_bytes:,} of stack.\n"
        f"The window of {stream.window / 1000:g} ms holds {nodes:,} kept events. Beyond that the oldest leave early, "
        f"and {name}_push says so.\n{limit}",
    )


def finetune(model: Any, folder: Path, output: Path, settings: dict[str, Any], as_json: bool) -> None:
    from spikewright.events.dataset import find_dataset
    from spikewright.network.batches import evenly

    if not folder.is_dir():
        raise SpikewrightError(
            f"an event model is fine-tuned on a folder of class folders of event files, not on {folder}"
        )
    from spikewright.events.evaluation import evaluate_events
    from spikewright.events.tuning import finetune_events

    dataset = find_dataset(folder)
    tuned = finetune_events(model, dataset, **settings)
    save_trained(tuned, output, settings["checkpoint"])
    before, after = (
        evaluate_events(each, evenly(dataset.train, _SCORED_RECORDINGS)).as_dict() for each in (model, tuned)
    )
    synops = [f"{each['per_recording']['synops']:,.0f}" for each in (before, after)]
    emit(
        {"path": str(output), "split": "train", "accuracy_before": before["accuracy"]} | after,
        as_json,
        f"Wrote {output}. On {after['recordings']:,} of its training recordings, accuracy went from "
        f"{percent(before['accuracy'])} to {percent(after['accuracy'])}, and synaptic operations a recording from "
        f"{synops[0]} to {synops[1]}.",
        f"To score the test recordings: spikewright events evaluate {folder} --model {output}" * bool(dataset.test),
    )
