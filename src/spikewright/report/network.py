"""The figures and the page of a network that takes arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from spikewright.conversion.diagnosis import diagnose, where_error_enters
from spikewright.engine.result import labels_of
from spikewright.evaluation.comparison import checked_truth
from spikewright.evaluation.costs import Costs
from spikewright.evaluation.curves import scores_by_step
from spikewright.evaluation.evaluate import evaluate
from spikewright.evaluation.metrics import Confusion
from spikewright.evaluation.scores import Evaluation
from spikewright.evaluation.tasks import CLASSIFICATION, MULTI_LABEL, REGRESSION
from spikewright.evaluation.wording import amount, energy_rows, neurobench_rows, percent, times, where_spikes_lose
from spikewright.models.sequence import SequenceNetwork
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import evenly
from spikewright.report.charts import chart, lines, plain
from spikewright.report.costs import energy_by_layer, energy_by_prices, operations_by_layer
from spikewright.report.layers import (
    correlation_by_layer,
    layer_schedule,
    levels_by_layer,
    outputs_by_step,
    rates_by_layer,
    spike_raster,
)
from spikewright.report.outputs import error_against_steps, error_by_output, outputs_against_float
from spikewright.report.page import Page

_MOST_NUMBERED, _MOST_NAMED, _MOST_LISTED, _MOST_DRAWN = 12, 30, 100, 2000  # classes
_DIAGNOSED_SAMPLES = 512


def accuracy_against_steps(snn: SpikingNetwork, x: Any, y: Any = None) -> Figure:
    """Draw a rate-coded network's accuracy on the samples `x` after each step.

    Without labels `y` it draws the agreement with the float network, and for values or label sets the output error.
    """
    x = snn.float_network.checked_input(x)
    task, truth = (snn.task, None) if y is None else checked_truth(y, len(x), snn.circuit.output_order.size, snn.task)
    if task in (MULTI_LABEL, REGRESSION):
        return error_against_steps(snn, x)
    expected, steps = labels_of(snn.float_network.run(x)), np.arange(1, snn.timesteps + 1)
    if truth is None:
        figure = lines(
            "Steps", "Agreement with float (%)", {"Spiking": (steps, 100 * scores_by_step(snn, x, expected)[0])}
        )
    else:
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
    """Draw the `confusion` of `evaluate`. Cells give counts, and are shaded by their share of the true class."""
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


def _what_is_kept(result: Evaluation) -> tuple[str, list[tuple[str, str]]]:
    """The first half of the verdict, and its figures."""
    samples, scores = f"{len(result.labels):,} samples", result.scores
    agreement, error = ("Agreement with float", percent(result.agreement)), percent(result.output_error)
    if result.confusion and result.ann_confusion:
        found, wanted = result.confusion.accuracy, result.ann_confusion.accuracy
        change = f"is {100 * abs(found - wanted):.2f} points {'more' if found > wanted else 'less'} accurate than"
        facts = [("Spiking accuracy", percent(found)), ("Float accuracy", percent(wanted)), agreement]
        return f"{change if found != wanted else 'is as accurate as'} the float network on {samples}", facts
    if result.task == CLASSIFICATION:
        return f"gives the float network's label for {result.agreement:.2%} of {samples}", [agreement]
    facts = [
        (f"{kind} {title}", form.format(scores[prefix + name]))
        for name, title, form in (("rmse", "RMS error", "{:.4g}"), ("label_accuracy", "labels right", "{:.2%}"))
        for kind, prefix in (("Spiking", ""), ("Float", "ann_"))
        if name in scores
    ]
    kept = f"differs from the float network by {error} of the outputs' standard deviation on {samples}"
    return kept, [*facts, ("Output error", error)]


def _verdict(result: Evaluation) -> tuple[str, list[tuple[str, str]]]:
    (kept, facts), costs = _what_is_kept(result), result.costs
    papers, integer = costs.energies["papers"], costs.energies["integer"]
    of_float, of_int8 = times(papers.energy_nj, papers.ann_energy_nj), times(integer.energy_nj, integer.int8_energy_nj)
    facts += [(f"Steps, {result.code} code" if result.code else "Steps", f"{result.timesteps:,}")]
    facts += [("Energy against float, papers' prices", f"{of_float} times")]
    facts += [("Energy against INT8, integer prices", f"{of_int8} times")]
    return (
        f"The spiking network {kept}. At the papers' prices it takes an estimated {amount(papers.energy_nj)} nJ, "
        f"{of_float} times the float network's energy. At integer prices it takes {of_int8} times that of the same "
        f"network in INT8{', so there spikes lose' * (integer.energy_nj > integer.int8_energy_nj)}."
    ), facts


def network_page(
    snn: SpikingNetwork | SequenceNetwork,
    x: Any,
    y: Any = None,
    title: str = "Spiking network",
    result: Evaluation | None = None,
) -> str:
    """Return the HTML of `spikewright report`, for samples `x` and their truth `y` as `evaluate` takes them.

    Pass that function's `result` to save evaluating again, or to use its prices.
    """
    if isinstance(snn, SequenceNetwork):
        return _sequence_page(snn, snn.checked_input(x), title, result or evaluate(snn, x, y))
    x, result = snn.float_network.checked_input(x), result or evaluate(snn, x, y)
    page, is_classifier = Page(title, *_verdict(result)), result.task == CLASSIFICATION
    unknown = "" if result.task else " If the outputs are class scores, give labels to have them scored as such."
    page.section("Accuracy" if is_classifier else "Outputs", f"Measured. {snn.description}.{unknown}")
    if snn.circuit.is_rate_coded:  # A temporal code has no answer before its last step.
        curve = accuracy_against_steps(snn, x, y) if is_classifier else error_against_steps(snn, x)
        page.figure("What a run of each length gives", curve)
    if not (is_classifier and (result.confusion or snn.circuit.is_rate_coded)):
        page.figure("Outputs against the float network's", outputs_against_float(snn, x))
        page.figure("Each output's difference from the float network's", error_by_output(snn, x))
    _add_classes(page, result, snn.class_names, is_own_section=snn.circuit.is_rate_coded)
    _add_energy(page, result.costs)
    _add_layers(page, snn, x, result.costs)
    return page.html()


def _sequence_page(snn: SequenceNetwork, x: np.ndarray, title: str, result: Evaluation) -> str:
    page = Page(title, *_verdict(result))
    float_network = (
        "The float network is the same spiking one before rounding, with a multiply for every synapse and step."
    )
    page.section("Outputs", f"Measured. {snn.description.rstrip('.')}. {float_network}")
    page.figure("The first sample's outputs", outputs_by_step(snn, x[0]))
    _add_classes(page, result, snn.class_names, is_own_section=True)
    _add_energy(page, result.costs)
    _add_layer_costs(page, result.costs)
    page.figure("The first sample's spikes", spike_raster(snn, x[0]))
    return page.html()


def _add_classes(page: Page, result: Evaluation, class_names: Sequence[str] | None, is_own_section: bool) -> None:
    if not (result.confusion and result.ann_confusion) or (classes := len(result.confusion.counts)) > _MOST_DRAWN:
        return
    if is_own_section:
        page.section("By class")
    pair = {"Spiking": result.confusion, "Float": result.ann_confusion}
    names = (class_names or list(map(str, range(classes))))[:classes]
    for kind, confusion in pair.items():
        page.figure(f"{kind} network", confusion_matrix(confusion, names))
    metrics = {"recall": "recall", "precision": "precision", "f1": "F1"}
    columns = [map(percent, getattr(confusion, name)) for name in metrics for confusion in pair.values()]
    header = ["Class", "Samples", *(f"{kind} {title}" for title in metrics.values() for kind in pair)]
    samples = map("{:,}".format, pair["Float"].counts.sum(axis=1))
    rows, caption = list(zip(names, samples, *columns, strict=True)), "Metrics"
    if len(rows) > _MOST_LISTED:
        losses = pair["Float"].counts.diagonal() - pair["Spiking"].counts.diagonal()
        rows = [rows[index] for index in np.lexsort((-pair["Float"].counts.sum(axis=1), -losses))[:_MOST_LISTED]]
        caption = f"Metrics of the {_MOST_LISTED} classes in which the spiking network loses the most samples"
    page.table(caption, header, rows)


def _add_energy(page: Page, costs: Costs) -> None:
    figures: dict[str, Any] = costs.as_dict()
    outcomes = " ".join(where_spikes_lose(figures["energies"]))
    page.section("Costs", f"Operations are counted, and energy is estimated from them. {outcomes}")
    header, *rows = energy_rows(figures["energies"])
    page.table("Energy a sample in nJ. In brackets, spiking as a multiple of each", header, rows)
    page.figure("Energy at each set of prices", energy_by_prices(costs))
    header, *rows = neurobench_rows(figures)
    page.table("Operations a sample", header, rows)
    sources = [(name, ". ".join(each.sources)) for name, each in costs.price_sets.items()]
    page.table("Where the prices come from", ("Prices", "Source"), sources)


def _add_layer_costs(page: Page, costs: Costs, text: str = "") -> None:
    page.section("By layer", text)
    page.figure("Operations", operations_by_layer(costs))
    page.figure(f"Energy at the prices '{costs.prices.name}'", energy_by_layer(costs))


def _add_layers(page: Page, snn: SpikingNetwork, x: np.ndarray, costs: Costs) -> None:
    circuit, layers = snn.circuit, diagnose(snn, evenly(x, _DIAGNOSED_SAMPLES))
    _add_layer_costs(page, costs, f"The error grows most at {where_error_enters(layers)}." if layers else "")
    if not layers:
        return
    page.figure("How well the spikes follow the float network", correlation_by_layer(layers))
    page.figure("Firing", rates_by_layer(layers, "step" if circuit.is_rate_coded else "sample"))
    if not circuit.is_rate_coded:
        page.figure("The levels that a neuron can send", levels_by_layer(snn))
        caption = f"When each layer listens and sends. A new sample can start every {circuit.sample_interval:,} steps"
        page.figure(caption, layer_schedule(snn))
    page.figure("The first sample's spikes", spike_raster(snn, x[0]))
