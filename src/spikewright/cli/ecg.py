"""`ecg train`, `ecg evaluate` and `ecg export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

import spikewright as sw
from spikewright.cli.ecg_classify import AfModel, RhythmModel, classify, other_networks
from spikewright.cli.output import (
    AsJson,
    Cluster,
    Device,
    EarlyExit,
    Seed,
    Threads,
    checked_output,
    checkpoint_beside,
    costs_text,
    emit,
    exit_on_faults,
    save_trained,
    scores_text,
    table,
)
from spikewright.errors import SpikewrightError, require_count, warn
from spikewright.evaluation.wording import percent

if TYPE_CHECKING:
    from spikewright.ecg.dataset import Splits
    from spikewright.models.sequence import SequenceNetwork
    from spikewright.models.spiking import SpikingNetwork
    from spikewright.runtime.parallel import Workers

    BeatNetwork = SpikingNetwork | SequenceNetwork

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Classify heartbeats.")
app.command()(classify)

Folders = Annotated[
    list[str],
    Argument(
        help="A folder of WFDB records or Kachuee's tables, or mitdb or svdb to download; inter-patient takes several."
    ),
]
_PROTOCOLS = "thesis: cut-out beats, split at random. inter-patient: raw recordings, split by person."
_THESIS_COLUMNS = ("Recall", "Precision", "False positives")
_SHARED_PATIENTS = "The thesis's split has the same patients on both sides: expect less on new people."


def _only(folders: list[str]) -> str:
    if len(folders) > 1:
        raise SpikewrightError("the thesis's protocol takes one folder")
    return folders[0]


@app.command()
def train(
    folders: Folders,
    protocol: Annotated[Literal["thesis", "inter-patient"], Option(help=_PROTOCOLS)] = "thesis",
    model: Annotated[
        Path | None, Option("--model", "--output", "-o", help="The file to write.  [default: heartbeat.safetensors]")
    ] = None,
    architecture: Annotated[
        Literal["cnn", "mlp", "fast", "spikes"] | None,
        Option(help="The thesis's Table 2 or 1, heartbeat-fast's, or heartbeat-spikes'.  [default: cnn]"),
    ] = None,
    network: Annotated[
        Literal["beats", "rhythm", "af"] | None,
        Option(help="inter-patient: which of the monitor's networks to train.  [default: beats]"),
    ] = None,
    bias: Annotated[bool, Option(help="Train biases, or hold them at zero.")] = True,
    dropout: Annotated[
        float | None, Option(help="The share of neurons dropped in training.  [default: 0.25 for cnn, 0 for mlp]")
    ] = None,
    epochs: Annotated[
        int | None,
        Option(
            help="The number of passes over the beats.  "
            "[default: until ten bring no gain; fast and spikes: 30; inter-patient: 8]"
        ),
    ] = None,
    timesteps: Annotated[
        int | None, Option(help="The steps of a run.  [default: 64; fast: 4; inter-patient: 8]")
    ] = None,
    reset: Annotated[
        Literal["soft", "hard"],
        Option(help="After a spike, soft subtracts the threshold and hard sets the potential to zero."),
    ] = "soft",
    seed: Seed = 0,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Train a heartbeat classifier and convert it. If it is stopped, the same command goes on from there."""
    from spikewright.ecg import beats, patients
    from spikewright.ecg.training import fast, inter_patient, thesis
    from spikewright.network.codes import MOST_TIMESTEPS

    role = f"{network}-" if network in ("rhythm", "af") else ""
    path = checked_output(model, f"heart-{network}.safetensors" if role else "heartbeat.safetensors", *folders)
    options: dict[str, Any] = {"checkpoint": checkpoint_beside(path), "device": device}
    options |= {} if timesteps is None else {"timesteps": require_count("timesteps", timesteps, MOST_TIMESTEPS)}
    schedule: dict[str, Any] = {"seed": seed} | ({} if epochs is None else {"epochs": epochs})
    if architecture == "spikes":
        if network or timesteps or not bias or dropout is not None or reset != "soft":
            raise SpikewrightError("--network, --timesteps, --no-bias, --dropout and --reset are not for spikes")
        _train_spikes(folders, protocol, path, options | schedule, as_json)
        return
    if protocol == "inter-patient" and architecture:
        raise SpikewrightError(f"--architecture {architecture} is for the thesis's protocol")
    if protocol == "thesis" and network:
        raise SpikewrightError("--network is for the monitor: add --protocol inter-patient")
    if (protocol == "inter-patient" or architecture == "fast") and (not bias or dropout is not None or reset != "soft"):
        raise SpikewrightError("--no-bias, --dropout and --reset are for the thesis's networks, cnn and mlp")
    splits = None
    if protocol == "inter-patient":
        snn = inter_patient.train_monitor(patients.find_records(folders), network or "beats", **options, **schedule)
    elif architecture == "fast":
        splits = sw.ecg.load_splits(_only(folders), beats.CENTRED)
        snn = fast.train_fast(splits, **options, **schedule)
    else:
        dropout = 0.25 * (architecture != "mlp") if dropout is None else dropout
        recipe = thesis.Recipe(architecture or "cnn", bias, dropout, 200 if epochs is None else epochs, seed)
        splits = sw.ecg.load_splits(_only(folders))
        snn = thesis.train_thesis(splits, recipe, reset=reset, **options)
    save_trained(snn, path, options["checkpoint"])
    figures = sw.evaluate(snn, splits.validation.x, splits.validation.y).as_dict() if splits else {}
    scores = scores_text(figures) if figures else ""
    _say_trained(path, protocol, figures, scores, f"{folders[0]} --{role}model", as_json)


def _say_trained(path: Path, protocol: str, figures: dict[str, Any], scores: str, options: str, as_json: bool) -> None:
    """`figures` and `scores` are those of the validation beats, if any. `options` precede the path in `evaluate`."""
    emit(
        {"path": str(path), "protocol": protocol} | figures | ({"split": "validation"} if figures else {}),
        as_json,
        f"Wrote {path}." + " On the validation beats:" * bool(figures),
        scores,
        f"To score the test set: spikewright ecg evaluate {options} {path}",
    )


def _train_spikes(folders: list[str], protocol: str, path: Path, options: dict[str, Any], as_json: bool) -> None:
    from spikewright.ecg import dataset, patients
    from spikewright.ecg.spike_scores import score_spikes
    from spikewright.ecg.training.spikes import train_spikes

    facts, splits = {"protocol": protocol}, None
    if protocol == "thesis":
        records, splits = dataset.load_whole_records(_only(folders))
        beats, facts["data"] = splits.train, splits.fingerprint
    else:
        records = dataset.read_whole_records(patients.outside_ds2(patients.find_records(folders)))
        beats = dataset.beat_places(records)
    snn = train_spikes(records, beats, facts, **options)
    save_trained(snn, path, options["checkpoint"])
    figures = score_spikes(snn, records, splits.validation) if splits else {}
    scores = _spike_scores_text(figures) if figures else ""
    _say_trained(path, protocol, figures, scores, f"{folders[0]} --model", as_json)


@app.command()
def evaluate(
    folders: Folders,
    protocol: Annotated[
        Literal["thesis", "inter-patient"] | None, Option(help=f"{_PROTOCOLS}  [default: the model's, or thesis]")
    ] = None,
    model: Annotated[
        str | None, Option(help="A stored or shipped model.  [default: heartbeat-thesis, or heartbeat]")
    ] = None,
    rhythm_model: RhythmModel = None,
    af_model: AfModel = None,
    all_records: Annotated[
        bool, Option("--all-records", help="inter-patient: also the records that it trained on.")
    ] = False,
    early_exit: EarlyExit = False,
    threads: Threads = None,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Score a heartbeat classifier on the test beats, or on people it has not seen."""
    from spikewright.ecg.beats import CUTTERS
    from spikewright.models.loading import load_network
    from spikewright.runtime.parallel import Workers

    others = other_networks(rhythm_model, af_model)
    protocol = "inter-patient" if others and protocol is None else protocol
    tests_beats = bool(model) or not others
    model = model or ("heartbeat" if protocol == "inter-patient" else "heartbeat-thesis")
    snn = load_network(model)
    if isinstance(snn, sw.SequenceNetwork):
        if early_exit:
            raise SpikewrightError(f"{model} hears the whole recording, so it has no early exit")
        # It can also run in the monitor, on other records than its own.
        trained_for = snn.provenance.get("training", {}).get("protocol", "thesis")
        own = protocol if protocol == "inter-patient" else trained_for
    else:
        own = "thesis" if snn.preprocessing in (None, *CUTTERS) else "inter-patient"
    if protocol not in (None, own):
        raise SpikewrightError(f"{model} can only be scored with the {own} protocol")
    if early_exit if own == "inter-patient" else all_records or others:
        raise SpikewrightError(
            "--early-exit is for the thesis's protocol, and --all-records and the monitor's networks for the other"
        )
    if own == "thesis" and isinstance(snn, sw.SequenceNetwork):
        figures, paragraphs = _score_spikes(snn, model, _only(folders), Workers(threads, cluster))
    elif own == "thesis":
        assert isinstance(snn, sw.SpikingNetwork)
        figures, paragraphs = _score_beats(
            snn, model, _only(folders), threads=threads, cluster=cluster, early_exit=early_exit
        )
    else:
        # Records are left out for the networks under test: those named, or else the one for beats.
        tested = [] if all_records else [*others.values(), *[snn] * tests_beats]
        figures, paragraphs = _score_patients(snn, others, model, folders, tested, Workers(threads, cluster))
    emit({"model": model, "protocol": own} | figures, as_json, *paragraphs)
    exit_on_faults(figures)


@app.command()
def export(
    fs: Annotated[float, Option(help="The converter's sampling rate, from 100 to 8,000 Hz.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    model: Annotated[str, Option(help="The network for beats: a stored model, or a shipped one's name.")] = "heartbeat",
    rhythm_model: RhythmModel = None,
    af_model: AfModel = None,
    learning: Annotated[Path | None, Option(help="What a monitor was taught about this person, as saved.")] = None,
    name: Annotated[str, Option(help="What the C files' names and identifiers start with.")] = "ecg",
    as_json: AsJson = False,
) -> None:
    """Write the whole monitor as C99 for a microcontroller: one sample a call in, beats and episodes out."""
    from spikewright.ecg.firmware import monitor_to_c, source_names
    from spikewright.exporters.c.folder import check_folder, write_folder

    check_folder(output, source_names(name), (model, rhythm_model, af_model, learning))
    made = monitor_to_c(fs, model, learning=learning, name=name, **other_networks(rhythm_model, af_model))
    written = write_folder(output, made)
    emit(
        {"path": str(output), "format": "c", "fs": fs, "files": written.files} | made.sizes,
        as_json,
        f"{written.describe(output)}\n"
        f"{name}.h describes the interface. `make` builds the example, and `./example --check` tests it.\n"
        f"On a Cortex-M4 with its FPU, at most {made.flash_bytes:,} bytes of flash, "
        f"{made.ram_bytes:,} of RAM and {made.stack_bytes:,} of stack.",
    )


def _warn_of_other_data(snn: "BeatNetwork", name: str, splits: "Splits") -> None:
    if snn.provenance.get("training", {}).get("data", splits.fingerprint) != splits.fingerprint:
        warn(
            f"{name} was trained on another set of beats; if that shares records with this one, it has seen test beats"
        )


def _score_spikes(
    snn: "SequenceNetwork", name: str, folder: str, workers: "Workers"
) -> tuple[dict[str, Any], list[str]]:
    from spikewright.ecg.dataset import load_whole_records
    from spikewright.ecg.spike_listener import listening_network
    from spikewright.ecg.spike_scores import score_spikes

    snn, (records, splits) = listening_network(snn), load_whole_records(folder)
    _warn_of_other_data(snn, name, splits)
    figures: dict[str, Any] = score_spikes(snn, records, splits.test, workers) | {"split": "test"}
    return figures, [
        f"{name} on the test beats, read at their annotated peaks from whole records. {_SHARED_PATIENTS}",
        _spike_scores_text(figures),
        _classes_text("Spiking", figures["classes"], figures["confusion"], _THESIS_COLUMNS),
        costs_text(figures, "second of ECG"),
    ]


def _spike_scores_text(figures: dict[str, Any]) -> str:
    scores = percent(figures["accuracy"]), percent(figures["macro_f1"])
    spikes = f"{figures['input_spikes_a_second']:,.1f}", f"{figures['input_spikes_a_sample']:.3f}"
    header = ("Measured", "Accuracy", "Macro-F1", "Input spikes a second", "A sample")
    return table([header, (f"{figures['samples']:,} beats", *scores, *spikes)])


def _score_beats(snn: "SpikingNetwork", name: str, folder: str, **options: Any) -> tuple[dict[str, Any], list[str]]:
    from spikewright.ecg.beats import BEAT_SAMPLES, CLASSES, KACHUEE

    takes_beats = snn.preprocessing or [n for n in snn.input_shape if n != 1] == [BEAT_SAMPLES]
    if not takes_beats or snn.class_count != len(CLASSES):
        raise SpikewrightError(f"{name} is no classifier of {BEAT_SAMPLES}-sample beats into {len(CLASSES)} classes")
    splits = sw.ecg.load_splits(folder, snn.preprocessing or KACHUEE)
    _warn_of_other_data(snn, name, splits)
    result = sw.evaluate(snn, splits.test.x, splits.test.y, **options)
    assert result.confusion is not None
    assert result.ann_confusion is not None
    figures = {"split": "test", **result.as_dict(), "classes": sw.ecg.aami_metrics(result.confusion)}
    figures["ann_classes"] = sw.ecg.aami_metrics(result.ann_confusion)
    return figures, [
        f"{name} on the test beats. {_SHARED_PATIENTS}",
        scores_text(figures),
        _classes_text("Spiking", figures["classes"], figures["confusion"], _THESIS_COLUMNS),
        _classes_text("Float", figures["ann_classes"], figures["ann_confusion"], _THESIS_COLUMNS),
        costs_text(figures, "beat"),
    ]


def _score_patients(
    snn: "BeatNetwork",
    others: dict[str, Any],
    name: str,
    folders: list[str],
    tested: "list[BeatNetwork]",
    workers: "Workers",
) -> tuple[dict[str, Any], list[str]]:
    from spikewright.ecg.patients import find_records, score_patients, unseen_records
    from spikewright.models.loading import load_network

    headers = unseen_records(find_records(folders), *tested)
    if not headers:
        trained = "the named networks were" if others else f"{name} was"
        raise SpikewrightError(f"{trained} trained on all of these records; --all-records scores them even so")
    others = other_networks("heart-rhythm", "heart-af") | others
    figures = score_patients(snn, headers, workers, **others).as_dict()
    beat_finder = [load_network("heartbeat")] if isinstance(snn, sw.SequenceNetwork) else []
    unseen = unseen_records(headers, snn, *others.values(), *beat_finder)
    figures |= {"timesteps": getattr(snn, "timesteps", None), "trained_on": len(headers) - len(unseen)}
    seen = f"{figures['trained_on'] or 'none'} of which went into training one of the monitor's networks"
    return figures, [
        f"{name} from samples to labels on {len(figures['leads']):,} records, {seen} (measured).",
        _episodes_text(figures["episodes"]),
        _labelled_text(figures.get("labelled_recordings")),
        *(_beats_text(figures) if "records" in figures else []),
        f"Unreadable: {figures['unreadable_s']:,.0f} s",
    ]


def _episodes_text(episodes: dict[str, Any]) -> str:
    header = ("Episodes", "True", "Reported", "Se", "+P", "False over 10 s", "True s", "Se by time", "+P by time")
    rows = [
        (
            name,
            each["by_count"]["reference"],
            each["by_count"]["reported"],
            *_pair(each["by_count"]),
            each["by_count"]["false_over_10_s"],
            f"{each['by_duration']['reference_s']:,.0f}",
            *_pair(each["by_duration"]),
            percent(each["by_duration"]["false_positive_rate"]),
        )
        for name, each in episodes.items()
    ]
    return table([(*header, "Of other time"), *rows]) if rows else ""


def _labelled_text(figures: dict[str, Any] | None) -> str:
    if not figures:
        return ""
    rows = [
        ("Recordings with one label each", f"{figures['recordings']:,}"),
        ("Atrial fibrillation: sensitivity", percent(figures["af_sensitivity"])),
        ("Atrial fibrillation: predictivity", percent(figures["af_predictivity"])),
        ("Atrial fibrillation: F1", percent(figures["af_f1"])),
        ("Normal ones with a V burden over 5%", percent(figures["normal_with_v_burden_over_5_percent"])),
    ]
    return table(rows)


def _beats_text(figures: dict[str, Any]) -> list[str]:
    rows = [
        (
            record,
            figures["leads"].get(record, ""),
            f"{each['beats']:,}",
            each["missed"],
            each["false"],
            percent(each["accuracy"]),
            *_pair(each["classes"]["S"]),
            *_pair(each["classes"]["V"]),
        )
        for record, each in [*figures["records"].items(), ("Gross", figures)]
    ]
    return [
        "By the papers' rule, which scores whole records and counts junctional and atrial escape beats as N:",
        table([("Record", "Lead", "Beats", "Missed", "False", "Accuracy", "S Se", "S +P", "V Se", "V +P"), *rows]),
        _classes_text("Gross", figures["classes"], figures["confusion"], ("Missed", "Sensitivity", "Predictivity")),
        _both_rules_text(figures),
    ]


def _pair(scores: dict[str, Any]) -> list[str]:
    return [percent(scores["sensitivity"]), percent(scores["predictivity"])]


def _both_rules_text(figures: dict[str, Any]) -> str:
    def parts(rule: dict[str, Any]) -> dict[str, Any]:
        found = {"Detection": rule, "S": rule["classes"]["S"], "V": rule["classes"]["V"]}
        return found | ({"S without record 232": rule["s_without_232"]} if "s_without_232" in rule else {})

    papers, ec57 = parts(figures), parts(figures["ec57"])
    rows = [(name, *_pair(papers[name]), *_pair(ec57[name])) for name in papers]
    remark = "ANSI/AAMI EC57 leaves out each record's first five minutes, and counts those escape beats as S."
    remark += "" if figures["ec57"]["beats"] else " No beats are left."
    return table([("Gross", "Papers' Se", "Papers' +P", "EC57 Se", "EC57 +P"), *rows]) + f"\n{remark}"


def _classes_text(title: str, metrics: dict[str, Any], confusion: list[list[int]], columns: tuple[str, ...]) -> str:
    header = (title, *(f"as {name}" for name in metrics), *columns)
    rows = [
        (name, *counts, *map(percent, metrics[name].values())) for name, counts in zip(metrics, confusion, strict=False)
    ]
    return table([header, *rows])
