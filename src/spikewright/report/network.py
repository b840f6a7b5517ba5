"""The figures and the page of a converted network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from spikewright.conversion.diagnosis import LayerDiagnosis, diagnose, where_error_enters
from spikewright.engine.result import labels_of
from spikewright.evaluation.costs import ADD_PJ, MULTIPLY_PJ, Costs
from spikewright.evaluation.curves import scores_by_step
from spikewright.evaluation.evaluate import Evaluation, evaluate
from spikewright.evaluation.metrics import Confusion, checked_labels
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import checked_samples
from spikewright.report.charts import BLUE, VERMILION, add_legend, bars, chart, lines, named, plain
from spikewright.report.page import Page

_RASTER_LAYERS, _RASTER_NEURONS = 8, 24
_MOST_NUMBERED, _MOST_NAMED, _MOST_DRAWN = 12, 30, 2000  # classes
_DIAGNOSED_SAMPLES = 512


def accuracy_against_steps(snn: SpikingNetwork, x: Any, y: Any = None) -> Figure:
    """Without labels, the agreement with the float network."""
    x = checked_samples(x, snn.input_shape)
    expected, steps = labels_of(snn.float_network.run(x)), np.arange(1, snn.timesteps + 1)
    if y is None:
        figure = lines(
            "Steps", "Agreement with float (%)", {"Spiking": (steps, 100 * scores_by_step(snn, x, expected)[0])}
        )
    else:
        truth = checked_labels(y, len(x), snn.class_count)
        ann = Confusion.of(truth, expected, snn.class_count)
        figure = score_curves(*scores_by_step(snn, x, truth), ann.accuracy, ann.macro_f1)
    figure.axes[0].xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def score_curves(accuracy: Any, macro_f1: Any, ann_accuracy: float, ann_macro_f1: float, log: str = "") -> Figure:
    steps = np.arange(1, len(accuracy) + 1)
    series = {"Accuracy": (steps, 100 * np.array(accuracy)), "Macro-F1": (steps, 100 * np.array(macro_f1))}
    levels = {"Float accuracy": 100 * ann_accuracy, "Float macro-F1": 100 * ann_macro_f1}
    return lines("Steps", "Score (%)", series, levels, log)


def confusion_matrix(confusion: Confusion, class_names: Sequence[str] | None = None) -> Figure:
    """Cells give counts, and are shaded by their share of the true class."""
    counts = confusion.counts
    figure, axes = chart("Predicted class", "True class", (4.8, 3.9))
    shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=100), label="Share of the true class (%)")
    if len(counts) <= _MOST_NAMED:
        names = list(map(plain, class_names or range(len(counts))))
        axes.set_xticks(
            range(len(counts)), names, rotation=90 * (max(map(len, names)) > 3 or len(names) > _MOST_NUMBERED)
        )
        axes.set_yticks(range(len(counts)), names)
    for (row, column), count in np.ndenumerate(counts) if len(counts) <= _MOST_NUMBERED else ():
        colour = "white" if shares[row, column] > 55 else "black"
        axes.text(
            column, row, f"{count:,}", ha="center", va="center", color=colour, fontsize=9 if len(counts) < 7 else 6
        )
    return figure


def correlation_by_layer(layers: dict[str, LayerDiagnosis]) -> Figure:
    """From `diagnose`."""
    values = [layer.correlation for layer in layers.values()]
    return bars("Correlation with the float activations (r)", "Layer", list(layers), {"Correlation": values})


def rates_by_layer(layers: dict[str, LayerDiagnosis]) -> Figure:
    """From `diagnose`."""
    return bars("Spikes a neuron and step", "Layer", list(layers), {"Rate": [layer.rate for layer in layers.values()]})


def spike_raster(snn: SpikingNetwork, sample: Any) -> Figure:
    """An evenly spread choice of layers, and of each one's neurons."""
    spikes = snn.run(np.asarray(sample)[None], record=True).spikes
    names = list(spikes)[:: max(-(-len(spikes) // _RASTER_LAYERS), 1)]
    figure, axes = chart("Step", f"Layer (up to {_RASTER_NEURONS} neurons each)", (9.6, 1.4 + 0.7 * len(names)))
    trains = np.zeros((len(names), _RASTER_NEURONS + 2, snn.circuit.run_steps))
    for rows, name in zip(trains, names, strict=True):
        neurons = spikes[name][0].reshape(snn.circuit.run_steps, -1).T
        count = min(len(neurons), _RASTER_NEURONS)
        rows[1 : count + 1] = neurons[np.linspace(0, len(neurons) - 1, count).astype(int)]
    for sign, title, colour, marker in ((1, "Spike", BLUE, "s"), (-1, "Spike taken back", VERMILION, "x"))[
        : 1 + snn.circuit.has_signed_spikes
    ]:
        places, steps = np.nonzero(trains.reshape(-1, trains.shape[2]) == sign)
        style: dict[str, Any] = {"color": colour, "markersize": 2 if sign > 0 else 4, "rasterized": len(steps) > 3000}
        named(axes.plot(steps + 1, places / trains.shape[1], marker, **style)[0], title)
    axes.set_yticks(np.arange(len(names)) + 0.5, map(plain, names))
    axes.set(ylim=(max(len(names), 1), 0), xlim=(0.5, trains.shape[2] + 0.5))
    axes.hlines(range(1, len(names)), 0, trains.shape[2] + 1, "#bbbbbb", linewidth=0.6)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(figure, axes)
    return figure


def _by_layer(costs: Costs, across: str, add: float, multiply: float) -> Figure:
    kinds = {
        "Synaptic": ("synops", add),
        "Neuron updates": ("neuron_updates", add),
        "Multiplies": ("multiplies", multiply),
    }
    series = {
        title: [getattr(each, name) * unit for each in costs.layers.values()] for title, (name, unit) in kinds.items()
    }
    return bars(across, "Layer", list(costs.layers), series, stacked=True)


def operations_by_layer(costs: Costs) -> Figure:
    """From `evaluate(...).costs`."""
    return _by_layer(costs, "Operations a sample (thousands)", 1e-3, 1e-3)


def energy_by_layer(costs: Costs) -> Figure:
    """From `evaluate(...).costs`."""
    return _by_layer(costs, "Energy a sample (nJ, estimated)", ADD_PJ / 1000, MULTIPLY_PJ / 1000)


def percent(fraction: float | None) -> str:
    return "-" if fraction is None or np.isnan(fraction) else f"{fraction:.2%}"


def _verdict(result: Evaluation) -> tuple[str, list[tuple[str, str]]]:
    spiking, ann = result.costs.total.energy_nj, result.costs.ann_energy_nj
    energy = (
        f"{spiking / ann:.2g} times its energy"
        if spiking < 10 * ann
        else f"{spiking / max(ann, 1e-9):,.0f} times its energy"
    )
    facts = [("Steps", f"{result.timesteps}"), ("Agreement with float", percent(result.agreement))]
    facts += [("Spiking energy, estimated", f"{spiking:,.1f} nJ"), ("Float energy, estimated", f"{ann:,.1f} nJ")]
    kept = f"gives the float network's label for {result.agreement:.2%} of {len(result.labels):,} samples"
    if result.confusion and result.ann_confusion:
        found, wanted = result.confusion.accuracy, result.ann_confusion.accuracy
        facts = [("Spiking accuracy", percent(found)), ("Float accuracy", percent(wanted)), *facts]
        change = f"is {100 * abs(found - wanted):.2f} points {'more' if found > wanted else 'less'} accurate than"
        kept = (
            f"{change if found != wanted else 'is as accurate as'} the float network on {len(result.labels):,} samples"
        )
    return f"At {result.timesteps} steps the spiking network {kept}, and takes an estimated {energy}.", facts


def network_page(
    snn: SpikingNetwork, x: Any, y: Any = None, title: str = "Spiking network", result: Evaluation | None = None
) -> str:
    """The HTML of `spikewright report`. `result` saves evaluating again."""
    x, result = checked_samples(x, snn.input_shape), result or evaluate(snn, x, y)
    page, names = Page(title, *_verdict(result)), snn.class_names or list(map(str, range(snn.class_count)))
    page.section("Accuracy", f"Measured. {snn.description}.")
    page.figure("What a run of each length gives", accuracy_against_steps(snn, x, y))
    if result.confusion and result.ann_confusion and snn.class_count <= _MOST_DRAWN:
        pair = {"Spiking": result.confusion, "Float": result.ann_confusion}
        page.section("By class")
        for kind, confusion in pair.items():
            page.figure(f"{kind} network", confusion_matrix(confusion, names))
        metrics = {"recall": "recall", "precision": "precision", "f1": "F1"}
        columns = [map(percent, getattr(confusion, name)) for name in metrics for confusion in pair.values()]
        header = ["Class", "Samples", *(f"{kind} {title}" for title in metrics.values() for kind in pair)]
        page.table(
            "Metrics",
            header,
            zip(names, map("{:,}".format, result.confusion.counts.sum(axis=1)), *columns, strict=True),
        )
    if layers := diagnose(snn, x[:: -(-len(x) // _DIAGNOSED_SAMPLES)]):
        page.section("By layer", f"The error grows most at {where_error_enters(layers)}.")
        page.figure("How well firing rates follow the float network", correlation_by_layer(layers))
        page.figure("Firing rates", rates_by_layer(layers))
        page.figure("The first sample's spikes", spike_raster(snn, x[0]))
    page.section(
        "Costs",
        f"Operations are counted. Energy is estimated from them, at {MULTIPLY_PJ} pJ a multiply and {ADD_PJ} pJ an add."
        f" The float network in INT8 would take {result.costs.int8_energy_nj:,.1f} nJ.",
    )
    page.figure("Operations", operations_by_layer(result.costs))
    page.figure("Energy", energy_by_layer(result.costs))
    return page.html()
