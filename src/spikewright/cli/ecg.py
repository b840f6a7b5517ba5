"""`ecg train` and `ecg evaluate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import spikewright as sw
from spikewright.cli.output import (
    AsJson,
    Threads,
    checked_output,
    costs_text,
    emit,
    percent,
    scores_text,
    table,
)
from spikewright.errors import SpikewrightError, require_count, warn

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Classify heartbeats.")

Folder = Annotated[
    str, Argument(help="A folder of WFDB records or of Kachuee's CSV tables, or 'mitdb' to download MIT-BIH.")
]
Protocol = Annotated[Literal["thesis"], Option(help="thesis: beats split at random, class by class.")]
_SHARED_PATIENTS = "The thesis's split has the same patients on both sides: expect less on new people."


@app.command()
def train(
    folder: Folder,
    protocol: Protocol = "thesis",
    model: Annotated[
        Path | None,
        Option("--model", "--output", "-o", help="The file to write.  [default: heartbeat.safetensors]"),
    ] = None,
    architecture: Annotated[Literal["cnn", "mlp"], Option(help="The thesis's Table 2 or Table 1.")] = "cnn",
    bias: Annotated[bool, Option(help="Train biases, or hold them at zero.")] = True,
    dropout: Annotated[float | None, Option(help="[default: 0.25 for cnn, 0 for mlp]")] = None,
    epochs: Annotated[int, Option(help="The most to train; it stops after ten without gain.")] = 200,
    timesteps: int = 64,
    reset: Literal["soft", "hard"] = "soft",
    seed: int = 0,
    as_json: AsJson = False,
) -> None:
    """Train a heartbeat classifier and convert it. If it is stopped, the same command goes on from there."""
    from spikewright.ecg.thesis import Recipe, train_thesis
    from spikewright.network.circuit import MOST_TIMESTEPS

    path = checked_output(model, "heartbeat.safetensors", folder)
    require_count("timesteps", timesteps, MOST_TIMESTEPS)
    recipe = Recipe(architecture, bias, 0.25 * (architecture == "cnn") if dropout is None else dropout, epochs, seed)
    splits, checkpoint = sw.ecg.load_splits(folder), Path(f"{path}.checkpoint")
    snn = train_thesis(splits, recipe, timesteps=timesteps, reset=reset, checkpoint=checkpoint)
    snn.save(path)
    checkpoint.unlink()
    figures = sw.evaluate(snn, splits.validation.x, splits.validation.y).as_dict()
    emit(
        {"path": str(path), "protocol": protocol, "split": "validation"} | figures,
        as_json,
        f"Wrote {path}. On the validation beats:",
        scores_text(figures),
        f"To score the test beats: spikewright ecg evaluate {folder} --model {path}",
    )


@app.command()
def evaluate(
    folder: Folder,
    protocol: Protocol = "thesis",
    model: Annotated[str, Option(help="A stored model, or a shipped one's name.")] = "heartbeat-thesis",
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Score a heartbeat classifier on the test beats."""
    from spikewright.ecg.beats import BEAT_SAMPLES, CLASSES
    from spikewright.engine.loading import load_as

    snn = load_as(sw.SpikingNetwork, model)
    if [n for n in snn.input_shape if n != 1] != [BEAT_SAMPLES] or snn.class_count != len(CLASSES):
        raise SpikewrightError(f"{model} is no classifier of {BEAT_SAMPLES}-sample beats into {len(CLASSES)} classes")
    splits = sw.ecg.load_splits(folder)
    if snn.provenance.get("training", {}).get("data", splits.fingerprint) != splits.fingerprint:
        warn(
            f"{model} was trained on another set of beats; if that shares records with this one, it has seen test beats"
        )
    result = sw.evaluate(snn, splits.test.x, splits.test.y, threads=threads)
    assert result.confusion is not None
    assert result.ann_confusion is not None
    figures = {"model": model, "protocol": protocol, "split": "test", **result.as_dict()}
    figures |= {
        "classes": sw.ecg.aami_metrics(result.confusion),
        "ann_classes": sw.ecg.aami_metrics(result.ann_confusion),
    }
    emit(
        figures,
        as_json,
        f"{model} on the test beats. {_SHARED_PATIENTS}",
        scores_text(figures),
        _classes_text("Spiking", figures["classes"], figures["confusion"]),
        _classes_text("Float", figures["ann_classes"], figures["ann_confusion"]),
        costs_text(figures, "beat"),
    )


def _classes_text(title: str, metrics: dict[str, Any], confusion: list[list[int]]) -> str:
    header = (title, *(f"as {name}" for name in metrics), "Recall", "Precision", "False positives")
    rows = [
        (name, *counts, *map(percent, metrics[name].values())) for name, counts in zip(metrics, confusion, strict=True)
    ]
    return table([header, *rows])
