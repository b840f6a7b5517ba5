"""`events info`, `classify`, `train`, `evaluate` and `simulate`."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from spikewright.cli.event_options import microseconds_of, region_of, sensor_of
from spikewright.cli.output import (
    AsJson,
    Cluster,
    Device,
    Report,
    Seed,
    Threads,
    checked_output,
    checked_report,
    checkpoint_beside,
    emit,
    energy_text,
    exit_on_faults,
    for_each,
    operations_table,
    refuse_given,
    save_trained,
    table,
)
from spikewright.errors import SpikewrightError, require_count
from spikewright.evaluation.wording import percent

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Recognise objects from an event camera.")

Files = Annotated[
    list[Path], Argument(help="Prophesee DAT or RAW, ATIS, AEDAT, HDF5, text or NumPy files, or folders.")
]
Folder = Annotated[Path, Argument(help="Class folders of event files, alone or in train and test folders.")]
Model = Annotated[str, Option(help="A stored model, or a shipped one: ncars, ncars-crops, ncars-paper, nmnist.")]
SensorSize = Annotated[str | None, Option("--sensor", metavar="WxH", help="The sensor's size, such as 640x480.")]

_STDIN = Path("-")


def _name(path: Path) -> Path:
    return Path("standard input") if path == _STDIN else path


@contextmanager
def _opened_pipe(path: Path) -> Iterator[Any]:
    """Ctrl-C ends standard input, so that its last events still get their label."""
    from spikewright.cli.live_input import LiveInput
    from spikewright.events.formats.pipe import open_pipe

    if path != _STDIN:
        with path.open("rb") as file:
            yield open_pipe(path, file.read1)
        return
    live = LiveInput()
    try:
        yield open_pipe(_name(path), live.read1)
    except SpikewrightError:
        if live.status <= 1:  # Otherwise the fault is only that the input was cut short.
            raise
    raise typer.Exit(live.status)


def _expanded(paths: list[Path]) -> list[Path]:
    """Folders as the event files in them and below them."""
    from spikewright.events.formats import SUFFIXES, files_in
    from spikewright.files.folders import children

    def below(folder: Path) -> list[Path]:
        return files_in(folder) + [path for each in children(folder) if each.is_dir() for path in below(each)]

    groups = [below(path) if path.is_dir() else [path] for path in paths]
    if [] in groups:
        raise SpikewrightError(f"{paths[groups.index([])]} holds no event files ({', '.join(SUFFIXES)})")
    return [path for group in groups for path in group]


@app.command()
def info(files: Files, as_json: AsJson = False) -> None:
    """Print each file's format, sensor size, number of events, duration and rate."""
    from spikewright.events.classify import describe
    from spikewright.events.formats import open_events
    from spikewright.runtime.parallel import Workers

    def show(path: Path, found: dict[str, Any]) -> None:
        emit(
            found,
            as_json,
            f"{path}: {found['format']}, {found['width']}x{found['height']} "
            f"({'stated' if found['sensor_stated'] else 'inferred'}), {found['events']:,} "
            f"{'simulated ' * found['simulated']}events in {found['duration_s']:.3f} s"
            + (f", {found['events_per_s']:,.0f} a second" if found["events_per_s"] else ""),
        )

    files = _expanded(files)
    for_each(files, Workers(1).attempts(lambda path: describe(open_events(path)), files, "Reading"), show)


def _show_verdict(path: Path, verdict: Any, as_json: bool) -> None:
    (name, logits), found = verdict.prediction, verdict.detections
    when = {} if verdict.time is None else {"time_s": verdict.time / 1e6}
    text = [str(path), *(f"{seconds:9.3f} s" for seconds in when.values())]
    text += ["(no events)"] if verdict.confidence is None else [name or "(none of these)", f"{verdict.confidence:.0%}"]
    text += [f"[{each.label} {each.score:.0%} at {','.join(map(str, each.box))}]" for each in found or ()]
    record = {"path": str(path), "label": name, "confidence": verdict.confidence, "logits": logits.tolist()}
    emit(record | {"boxes": found and [each._asdict() for each in found]} | when, as_json, "  ".join(text))


@app.command()
def classify(
    files: Annotated[
        list[Path], Argument(help="Event files or folders; - reads RAW words or text from stdin, as they arrive.")
    ],
    model: Model = "ncars",
    sensor: SensorSize = None,
    region: Annotated[str | None, Option(metavar="LEFT,TOP,W,H", help="Use only this part of the sensor.")] = None,
    window: Annotated[
        float | None, Option(help="Milliseconds that a label looks back.  [default: the model's]")
    ] = None,
    every: Annotated[
        float | None, Option(help="Milliseconds between a timeline's labels.  [default: the window]")
    ] = None,
    report: Report = None,
    threads: Threads = None,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Print a label for a clip, and a timeline for a recording longer than the model's window.

    In a view larger than the model's area, each object found follows, with its box as LEFT,TOP,W,H.
    """
    from spikewright.events.classify import View, classify_file, classify_whole
    from spikewright.files.kinds import PAGE
    from spikewright.files.outputs import write_output
    from spikewright.models.events import EventModel
    from spikewright.models.loading import load_as
    from spikewright.runtime.parallel import Workers
    from spikewright.runtime.progress import note

    place = sensor_of(sensor), region_of(region)
    view = View(*place, microseconds_of(window, "--window"), microseconds_of(every, "--every"))
    network, files, workers = load_as(EventModel, model), _expanded(files), Workers(threads, cluster)
    report = checked_report(report, files, model)
    pipes = [path for path in files if path == _STDIN or path.is_fifo() or path.is_char_device()]
    if pipes and (len(files) > 1 or report or cluster):
        raise SpikewrightError("a pipe is read once, as it comes: give it alone, without --report or --cluster")

    def show(path: Path, lines: Iterable[Any]) -> None:
        for line in lines:
            if isinstance(line, str):
                note(f"{_name(path)}: {line}")
            else:
                _show_verdict(path, line, as_json)
        if report:
            from spikewright.report.events import events_page

            write_output(report, PAGE, events_page(path, network, view).encode())

    if pipes:
        with _opened_pipe(pipes[0]) as file:
            show(pipes[0], classify_file(network, view, file))
        return
    if len(files) == 1 and cluster is None:  # One file's timeline is printed as it comes.
        for_each(files, [classify_file(network, view, files[0])], show)
    for_each(files, workers.attempts(partial(classify_whole, network, view), files, "Classifying"), show)


@app.command()
def train(
    folder: Folder,
    model: Annotated[
        Path | None, Option("--model", "--output", "-o", help="The file to write.  [default: events.safetensors]")
    ] = None,
    preset: Annotated[Literal["default", "paper"], Option(help="paper: the ASGCN paper's pipeline.")] = "default",
    epochs: Annotated[
        int | None,
        Option(
            help="The number of passes over the recordings.  [default: 600,000 recordings' worth, 20 to 150; paper: 30]"
        ),
    ] = None,
    timesteps: Annotated[int | None, Option(help="The steps of a neuron's run.  [default: 4; paper: 64]")] = None,
    keep_every: Annotated[
        int | None, Option(help="R: keep one event in this many.  [default: by the data; paper: 10]")
    ] = None,
    radius: Annotated[float | None, Option(help="D: edges are shorter than this.  [default: 3.5; paper: 2]")] = None,
    regions: Annotated[
        int, Option(help="The parts that the readout tells apart along each side; 1 ignores where things are.")
    ] = 3,
    symmetries: Annotated[str, Option(help="Which of mirror,reverse,invert keep a recording's class.")] = "",
    validation: Annotated[float, Option(help="The share of the training recordings to validate on.")] = 0.125,
    background: Annotated[
        str | None, Option(help="The class that holds no object.  [default: one whose name says so]")
    ] = None,
    noise_filter: Annotated[
        Literal["hot-pixels", "background", "none"] | None,
        Option(
            help="What the model's filter drops. Dropping background activity too is quicker, but less accurate.  "
            "[default: hot-pixels; paper: no filter]"
        ),
    ] = None,
    start_from: Annotated[
        str | None, Option(metavar="MODEL", help="Train this model further; it sets the network and the graph.")
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Train a spiking graph network. If it is stopped, the same command goes on from there."""
    from spikewright.events.dataset import find_dataset, hold_out
    from spikewright.events.evaluation import evaluate_events
    from spikewright.events.presets import EventRecipe
    from spikewright.events.training import train_events

    if preset == "paper" and noise_filter != "none":
        refuse_given({"noise_filter": noise_filter}, "is for the default preset, as the paper's pipeline has no filter")
    path = checked_output(model, "events.safetensors")
    named = tuple(re.findall(r"[^\s,]+", symmetries.lower()))
    sizes = epochs, timesteps, keep_every, radius, regions
    dropped = noise_filter or EventRecipe.noise_filter
    recipe = EventRecipe(preset, *sizes, named, validation, seed, background, dropped, start_from)
    dataset, checkpoint = find_dataset(folder), checkpoint_beside(path)
    network = train_events(dataset, recipe, checkpoint, device)
    save_trained(network, path, checkpoint)
    held = hold_out(dataset.train, validation)[1]
    figures: dict[str, Any] = evaluate_events(network, held).as_dict() | {"split": "validation"} if held else {}
    emit(
        {"path": str(path), "preset": preset, "classes": network.class_names} | figures,
        as_json,
        f"Wrote {path}."
        + (f" On {len(held):,} validation recordings: {percent(figures['accuracy'])}." if held else ""),
        f"To score the test recordings: spikewright events evaluate {folder} --model {path}",
    )


@app.command()
def evaluate(
    folder: Folder,
    model: Model = "ncars",
    first: Annotated[int | None, Option(help="Use only this many events of each recording.")] = None,
    every_event: Annotated[bool, Option("--every-event", help="Count a prediction after each kept event.")] = False,
    compare: Annotated[bool, Option("--compare", help="Add the float network and the paper's formula.")] = False,
    threads: Threads = None,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Score a model on the test recordings, through its stream, and count what it costs."""
    from spikewright.events.dataset import find_dataset
    from spikewright.events.evaluation import evaluate_events
    from spikewright.models.events import EventModel
    from spikewright.models.loading import load_as
    from spikewright.runtime.parallel import Workers

    first = None if first is None else require_count("--first", first, 2**62)
    network, dataset, workers = load_as(EventModel, model), find_dataset(folder), Workers(threads, cluster)
    has_seen = dataset.fingerprint in (
        network.provenance.get(each, {}).get("data") for each in ("training", "finetuning")
    )
    recordings = dataset.test if dataset.has_own_split or has_seen else dataset.train + dataset.test
    figures: dict[str, Any] = {"model": model, "timesteps": network.timesteps}
    figures |= evaluate_events(network, recordings, first=first, every_event=every_event, workers=workers).as_dict()
    if compare and not figures["faults"]:
        from spikewright.events import baselines

        figures |= baselines.compare(network, recordings, first)
        figures["energies"] = baselines.energies(
            figures["per_recording"], figures["ann_multiplies"], figures["ann_sparse_multiplies"]
        )
    emit(figures, as_json, *_evaluation_text(figures, every_event))
    exit_on_faults(figures)


def _evaluation_text(figures: dict[str, Any], every_event: bool) -> list[str]:
    totals = [
        (f"Total per {each.replace('_', ' ')}", figures[f"per_{each}"]) for each in ("kept_event", "event", "recording")
    ]
    paragraphs = [
        f"{figures['model']}, {figures['timesteps']} steps, on {figures['recordings']:,} recordings (measured): "
        f"accuracy {percent(figures['accuracy'])}, macro-F1 {percent(figures['macro_f1'])}",
        f"With a prediction after each {'kept event' if every_event else 'recording'} (energy is estimated):\n"
        + operations_table("Counted a kept event", [*figures["layers"].items(), *totals]),
    ]
    if "ann_accuracy" in figures:
        rows = [
            ("Float network, accuracy", percent(figures["ann_accuracy"])),
            ("Float network, multiplies a recording", f"{figures['ann_multiplies']:,.0f}"),
            ("Paper's formula, operations a recording", f"{figures['formula_per_recording']:,.0f}"),
            ("Paper's formula, operations a kept event", f"{figures['formula_per_kept_event']:,.0f}"),
        ]
        paragraphs += [table(rows), energy_text(figures, "recording")]
    return paragraphs


@app.command()
def simulate(
    source: Annotated[Path, Argument(help="A picture, a folder tree of them, or a .npy or .npz of images.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder for the *.simulated.npy files.")],
    fps: Annotated[float | None, Option(help="Take the images as one film's frames, at this rate.")] = None,
    sensor: SensorSize = None,
    contrast: Annotated[float, Option(help="The change in log brightness that makes an event.")] = 0.3,
    amplitude: Annotated[float, Option(help="The size of the saccades over a still image, in pixels.")] = 6.0,
    duration: Annotated[float, Option(help="The milliseconds that the three saccades take together.")] = 300.0,
    as_json: AsJson = False,
) -> None:
    """Simulate an event camera looking at still images, or at a film."""
    from spikewright.events.images import simulate_files

    size, microseconds = sensor_of(sensor), microseconds_of(duration, "--duration") or 0
    written = simulate_files(
        source, output, size, fps=fps, contrast=contrast, amplitude=amplitude, duration=microseconds
    )
    for path, count in written.items() if as_json else ():
        emit({"path": str(path), "events": count, "simulated": True}, as_json)
    if not as_json:
        print(f"Wrote {len(written):,} simulated recordings with {sum(written.values()):,} events to {output}")
