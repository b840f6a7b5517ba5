"""The experiments of the ASGCN paper, with its own pipeline (the preset "paper")."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from spikewright.conversion.graph_network import convert_graph_network
from spikewright.engine.events.batch import build_graphs
from spikewright.errors import SpikewrightError
from spikewright.events import baselines
from spikewright.events.dataset import Dataset, Labelled, find_dataset
from spikewright.events.evaluation import evaluate_events
from spikewright.events.presets import Designer, EventRecipe, design, survey
from spikewright.events.training import train_and_convert
from spikewright.files.digest import content_digest
from spikewright.models.events import EventModel
from spikewright.models.loading import load_as
from spikewright.network.batches import evenly, spans
from spikewright.runtime.parallel import Workers
from spikewright.studies import asgcn_page
from spikewright.studies.asgcn_ladder import LADDER, STRICTER, rungs
from spikewright.studies.graph_costs import firing, strategy_costs
from spikewright.studies.histogram import histogram_cnn
from spikewright.studies.runs import Run, Study
from spikewright.training.trainable_graph import TrainableGraphNetwork

_PAPER = EventRecipe("paper", regions=1, symmetries=("mirror",), validation=0)
_SHORT_EPOCHS, _HISTOGRAM_EPOCHS = 4, 6
_SUBSET = 4  # Short runs and curves take one recording in this many.
_STEPS = (1, 2, 4, 8, 16, 32, 64)
_FIRST_EVENTS = (250, 500, 1000, 2000, 4000, 8000)
_GRAPH_EVENTS = (500, 1000, 2000, 4000, 8000, 16_000)
_PIPELINE = 2  # Raise it when a preset changes, so that a folder of earlier runs is not mixed with new ones.
_SAMPLED, _QUICK_RECORDINGS = 200, 48


def _score(model: EventModel, recordings: list[Labelled], **options: Any) -> dict[str, Any]:
    figures = evaluate_events(model, recordings, workers=Workers(1), **options).as_dict()
    if figures["faults"]:
        raise SpikewrightError(figures["faults"][0])
    return figures


def _stream_figures(model: EventModel, test: list[Labelled]) -> dict[str, Any]:
    whole, each_event = _score(model, test), _score(model, evenly(test, _SAMPLED), every_event=True)
    return {
        "accuracy": whole["accuracy"],
        "one_prediction": whole["per_recording"],
        "every_event": {key: each_event[f"per_{key}"] for key in ("kept_event", "recording")},
        "by_events": {count: _score(model, test[::_SUBSET], first=count)["accuracy"] for count in _FIRST_EVENTS},
        "mean_events": whole["events"] / len(test),
        "on_subset": _score(model, test[::_SUBSET])["accuracy"],
        "tenth": _score(model, test[::_SUBSET], first=max(whole["events"] // len(test) // 10, 1))["accuracy"],
    }


def _with_batch_norm_apart(trained: TrainableGraphNetwork, model: EventModel, recordings: list[Labelled]) -> EventModel:
    """Each threshold is the largest output of its convolution, before the batch norm that the current then passes."""
    network = model.float_network
    largest: dict[str, np.ndarray] = {}

    def note_largest(name: str, _module: Any, _inputs: Any, output: torch.Tensor) -> None:
        largest[name] = np.maximum(largest.get(name, 1e-3), output.numpy().max(axis=0, initial=0))

    for stage in trained.stages:
        stage.linear.register_forward_hook(partial(note_largest, stage.name))  # type: ignore[union-attr, arg-type]
    with torch.no_grad():
        for rows in spans(len(recordings), 32):
            trained(build_graphs([each.events() for each in recordings[rows]], network.rule, network.pool_sizes))
    return replace(model, network=convert_graph_network(network, model.timesteps, largest=list(largest.values())))


def _main_run(dataset: Dataset, recipe: EventRecipe, checkpoint: Path) -> dict[str, Any]:
    (trained, model), test = train_and_convert(dataset, recipe, checkpoint), dataset.test
    model.save(checkpoint.with_suffix(".safetensors"))
    shorter = {steps: replace(model, network=replace(model.network, timesteps=steps)) for steps in _STEPS}
    clips = [each.events() for each in evenly(test, 5 * _SAMPLED)]
    by_size = {
        count: [strategy_costs(model.network, clip[:count]) for clip in clips if len(clip) >= count]
        for count in _GRAPH_EVENTS
    }
    return (
        _stream_figures(model, test)
        | baselines.compare(model, test)
        | {
            "epochs": model.provenance["training"]["epochs"],
            "by_steps": {steps: _score(each, test[::_SUBSET])["accuracy"] for steps, each in shorter.items()},
            "vanilla_bn": _score(_with_batch_norm_apart(trained, model, evenly(dataset.train, 1024)), test)["accuracy"],
            "strategies": {
                count: {key: np.mean([each[key] for each in rows]) for key in rows[0]}
                for count, rows in by_size.items()
                if rows
            },
            "firing": firing(model.network, clips[::10]),
        }
    )


def _accuracy_run(dataset: Dataset, recipe: EventRecipe, designer: Designer, checkpoint: Path) -> dict[str, Any]:
    figures = _score(train_and_convert(dataset, recipe, checkpoint, designer=designer)[1], dataset.test)
    return {
        "accuracy": figures["accuracy"],
        "operations": figures["per_recording"]["operations"],
        "recordings": [len(dataset.train), len(dataset.test)],
    }


def _shipped_run(dataset: Dataset, _checkpoint: Path) -> dict[str, Any]:
    return _stream_figures(load_as(EventModel, "ncars"), dataset.test)


def _dataset(folder: Path, quick: bool) -> Dataset:
    dataset = find_dataset(folder)
    if not (dataset.train and dataset.test):
        raise SpikewrightError(f"{folder} needs both training and test recordings")
    if not quick:
        return dataset
    train, test = (evenly(part, _QUICK_RECORDINGS) for part in (dataset.train, dataset.test))
    # So few recordings may not reach over the whole sensor, and the batch reference takes nothing outside.
    area, reaches = survey(train), (survey([each]) for each in test)
    inside = [
        each
        for each, reach in zip(test, reaches, strict=True)
        if reach.width <= area.width and reach.height <= area.height
    ]
    return Dataset(train, inside or train, True)


def reproduce(source: Path, others: dict[str, Path], folder: Path, quick: bool, workers: Workers) -> dict[str, Any]:
    """`others` are further data sets by their names in Table 2."""
    dataset, datasets = _dataset(source, quick), {name: _dataset(path, quick) for name, path in others.items()}
    identity = {"study": "asgcn", "quick": quick, "data": dataset.fingerprint, "content": content_digest(dataset)}
    study = Study(folder, identity | {"pipeline": _PIPELINE})
    subset = Dataset(dataset.train[::_SUBSET], dataset.test[::_SUBSET], True)
    full, short = (replace(_PAPER, epochs=1 if quick else epochs) for epochs in (None, _SHORT_EPOCHS))
    runs: dict[str, Run] = {
        "paper": partial(_main_run, dataset, full),
        "histogram": partial(histogram_cnn, dataset, 1 if quick else _HISTOGRAM_EPOCHS),
    }
    rates, radii = (list(asgcn_page.PUBLISHED[name])[:: 7 if quick else 1] for name in ("R", "D"))
    short_runs = {f"ladder-{name}": each for name, each in rungs(short).items()}
    short_runs |= {f"stricter-{name}": (short, designer) for name, (_, designer) in STRICTER.items()}
    short_runs |= {f"R-{rate}": (replace(short, keep_every=rate), design) for rate in rates[1:]}
    short_runs |= {f"D-{radius}": (replace(short, radius=radius), design) for radius in radii[1:]}
    runs |= {name: partial(_accuracy_run, subset, *each) for name, each in short_runs.items()}
    if {name.lower() for name in dataset.class_names} == {"background", "cars"}:
        runs["ncars"] = partial(_shipped_run, dataset)
    columns = {name: f"{name}-{content_digest(each)}" for name, each in datasets.items()}
    unmirrored = replace(full, regions=3, symmetries=())
    runs |= {columns[name]: partial(_accuracy_run, each, unmirrored, design) for name, each in datasets.items()}
    results = study.results(runs, workers)
    results["other_data_sets"] = {name: results.pop(run) for name, run in columns.items()}
    found = {name: results.pop(name) for name in short_runs}
    results["ladder"] = [{"change": rung.title} | found[f"ladder-{name}"] for name, rung in LADDER.items()]
    results["stricter"] = [{"change": title} | found[f"stricter-{name}"] for name, (title, _) in STRICTER.items()]
    results["sweeps"] = {
        name: {first: found["ladder-paper"]} | {value: found[f"{name}-{value}"] for value in rest}
        for name, (first, *rest) in (("R", rates), ("D", radii))
    }
    results |= {
        "short_runs": {"epochs": short.epochs, "recordings": [len(subset.train), len(subset.test)]},
        "recordings": [len(dataset.train), len(dataset.test)],
        "published": asgcn_page.PUBLISHED,
    }
    results["claims"] = asgcn_page.claims(results)
    return study.finish(results, asgcn_page.page(study, results))
