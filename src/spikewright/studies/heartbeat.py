"""The experiments of Buettner's thesis on heartbeat classification."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from spikewright.conversion.convert import convert
from spikewright.ecg.aami import aami_metrics
from spikewright.ecg.beats import CLASSES
from spikewright.ecg.dataset import Beats, Splits, load_splits
from spikewright.ecg.training.thesis import Recipe, train_float
from spikewright.errors import SpikewrightWarning
from spikewright.evaluation.curves import scores_by_step
from spikewright.evaluation.evaluate import evaluate
from spikewright.files.digest import content_digest
from spikewright.hardware.bench import Protocol, bench
from spikewright.hardware.estimate import estimate
from spikewright.models.loading import load_as
from spikewright.models.spiking import SpikingNetwork
from spikewright.runtime.parallel import Workers
from spikewright.studies import heartbeat_page
from spikewright.studies.runs import Run, Study

RECIPES = {
    "cnn-dropout": Recipe("cnn", dropout=0.25),
    "cnn": Recipe("cnn", dropout=0),
    "cnn-zero-bias-dropout": Recipe("cnn", bias=False, dropout=0.25),
    "cnn-zero-bias": Recipe("cnn", bias=False, dropout=0),
    "mlp": Recipe("mlp", dropout=0),
}
_STEPS = {"soft": 512, "hard": 1024}
_CHIP_STEPS = 64
_QUICK_BEATS = 1500


def _fewer(beats: Beats) -> Beats:
    return beats.split(min(_QUICK_BEATS / len(beats), 1))[1]


def _converted(model: Any, splits: Splits, **options: Any) -> SpikingNetwork:
    with warnings.catch_warnings(action="ignore", category=SpikewrightWarning):  # Poor conversions are the subject.
        return convert(model, splits.calibration.x, neuron="binary", percentile=99.9, **options)


def _train_and_score(splits: Splits, name: str, quick: bool, checkpoint: Path) -> dict[str, Any]:
    """Thresholds are by layer, as SNN-Toolbox sets them, and weights have Loihi's eight bits."""
    model, test = (
        train_float(splits, replace(RECIPES[name], most_epochs=2) if quick else RECIPES[name], checkpoint),
        splits.test,
    )
    figures: dict[str, Any] = {}
    for reset in ("soft", "hard") if name in ("cnn", "mlp") else ("soft",):
        snn = _converted(
            model, splits, timesteps=_STEPS[reset] // (8 if quick else 1), reset=reset, normalise="layer", weight_bits=8
        )
        figures[reset] = dict(zip(("accuracy", "macro_f1"), scores_by_step(snn, test.x, test.y), strict=True))
    for normalise in ("layer", "channel"):
        snn = _converted(model, splits, timesteps=_CHIP_STEPS, normalise=normalise, target="loihi")
        result = evaluate(snn, test.x, test.y)
        assert result.confusion and result.ann_confusion  # noqa: PT018
        for key, confusion in ((f"loihi_by_{normalise}", result.confusion), ("float", result.ann_confusion)):
            scores = {"accuracy": confusion.accuracy, "macro_f1": confusion.macro_f1, "confusion": confusion.counts}
            figures[key] = scores | {"classes": aami_metrics(confusion)}
        if normalise == "layer":
            figures["estimate"] = estimate(snn, test.x).as_dict()
    _converted(model, splits, timesteps=_CHIP_STEPS, normalise="channel").save(checkpoint.with_suffix(".safetensors"))
    return figures


def _time_devices(splits: Splits, quick: bool, checkpoint: Path) -> dict[str, Any]:
    snn = load_as(SpikingNetwork, checkpoint.with_name("cnn-dropout.safetensors"))
    rows = bench(snn, splits.test.x, splits.test.y, protocol=Protocol(2, 50, "none") if quick else Protocol())
    return {"rows": [row.as_dict() for row in rows]}


def reproduce(source: str, folder: Path, quick: bool, workers: Workers) -> dict[str, Any]:
    splits = load_splits(source)
    study = Study(
        folder, {"study": "heartbeat", "quick": quick, "data": splits.fingerprint, "content": content_digest(splits)}
    )
    splits = Splits(*map(_fewer, vars(splits).values())) if quick else splits
    runs: dict[str, Run] = {name: partial(_train_and_score, splits, name, quick) for name in RECIPES}
    results = study.results(runs, workers)
    # Timing waits until the machine is quiet.
    results |= study.results({"devices": partial(_time_devices, splits, quick)}, Workers(1))
    results |= {"test_beats": len(splits.test), "published": heartbeat_page.PUBLISHED}
    results["claims"] = heartbeat_page.claims(results)
    examples = {name: splits.train.x[splits.train.y == label][:1].ravel() for label, name in enumerate(CLASSES)}
    return study.finish(results, heartbeat_page.page(study, results, examples))
