"""Figures for models whose outputs are values or label sets. They use an evenly spread part of many samples."""

from math import prod
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from spikewright.evaluation.metrics import output_spreads
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import evenly
from spikewright.report.charts import BLACK, BLUE, add_legend, chart, lines, named

_MOST_SAMPLES, _MOST_POINTS, _MOST_VALUES = 512, 4000, 1 << 22
_FEWEST_FOR_SPREADS = 16


def _few(snn: SpikingNetwork, x: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some of the samples, their float outputs as rows, and what each output's error is measured against."""
    values = max(prod(snn.input_shape), snn.circuit.output_order.size)
    most = int(np.clip(_MOST_VALUES // values, _FEWEST_FOR_SPREADS, _MOST_SAMPLES))
    x = evenly(snn.float_network.checked_input(x), most)
    expected = snn.float_network.run(x).reshape(len(x), -1).astype(np.float64)
    return x, expected, output_spreads(expected.mean(axis=0), expected.var(axis=0), snn.float_network.output_shapes)


def outputs_against_float(snn: SpikingNetwork, x: Any) -> Figure:
    """A point for each output of each sample. Several outputs are each standardised, so that all can be seen."""
    x, expected, spreads = _few(snn, x)
    points, unit = np.stack([expected, snn.run(x).logits.reshape(len(x), -1)]), ""
    if len(spreads) > 1:
        points, unit = (points - expected.mean(axis=0)) / spreads, " (standard deviations)"
    chosen = np.random.default_rng(0).choice(expected.size, min(expected.size, _MOST_POINTS), replace=False)
    across, up = points.reshape(2, -1)[:, chosen]
    figure, axes = chart(f"Float output{unit}", f"Spiking output{unit}")
    named(axes.plot(across, up, ".", color=BLUE, markersize=3, rasterized=True)[0], "An output")
    ends = across.min(), across.max()
    named(axes.plot(ends, ends, ":", color=BLACK, linewidth=1)[0], "No error")
    add_legend(figure, axes)
    return figure


def error_by_output(snn: SpikingNetwork, x: Any) -> Figure:
    """The root mean square difference from the float network."""
    x, expected, spreads = _few(snn, x)
    errors = np.sqrt(((snn.run(x).logits.reshape(len(x), -1) - expected) ** 2).mean(axis=0)) / spreads
    figure, axes = chart("Output", "Error (% of its standard deviation)")
    is_many = len(errors) > 100
    axes.plot(100 * errors, "o", color=BLUE, markersize=2 if is_many else 5, rasterized=is_many)
    axes.set(xlim=(-0.5, len(errors) - 0.5), ylim=(0, 110 * errors.max() or 1))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.grid(color="#e4e4e4")
    return figure


def error_against_steps(snn: SpikingNetwork, x: Any) -> Figure:
    """The output error that a run of each length would have."""
    x, expected, spreads = _few(snn, x)
    squares = np.zeros(snn.timesteps)
    for sample, wanted in zip(x, expected, strict=True):
        found = snn.run(sample[None], record=True).logits_by_step.reshape(snn.timesteps, -1)
        squares += (((found - wanted) / spreads) ** 2).mean(axis=1)
    series = {"Spiking": (np.arange(1, snn.timesteps + 1), 100 * np.sqrt(squares / len(x)))}
    figure = lines("Steps", "Output error (%)", series, log="y" * bool(squares.all()))
    figure.axes[0].xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
