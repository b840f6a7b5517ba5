"""Figures of what each layer of a network sends, and when."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from spikewright.conversion.diagnosis import LayerDiagnosis
from spikewright.engine.temporal.history import spikes_by_step
from spikewright.models.sequence import SequenceNetwork
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import as_float32, checked_samples
from spikewright.network.codes import RateCode
from spikewright.report.charts import BLUE, COLOURS, ORANGE, VERMILION, add_legend, bars, chart, lines, named, plain

_RASTER_LAYERS, _RASTER_NEURONS = 8, 24
_MOST_POINTS = 2000
_MOST_RECORDED = 1 << 25  # neurons times steps


def correlation_by_layer(layers: dict[str, LayerDiagnosis]) -> Figure:
    """Draw each layer's correlation with its float activations, from what `diagnose` returns."""
    values = [layer.correlation for layer in layers.values()]
    return bars("Correlation with the float activations (r)", "Layer", list(layers), {"Correlation": values})


def rates_by_layer(layers: dict[str, LayerDiagnosis], each: str = "step (rate code) or sample") -> Figure:
    """Draw how often each layer's neurons fire, from what `diagnose` returns."""
    rates = [layer.rate for layer in layers.values()]
    return bars(f"Spikes a neuron and {each}", "Layer", list(layers), {"Rate": rates})


def outputs_by_step(snn: SequenceNetwork, sample: Any) -> Figure:
    """What the outputs that end highest did in one sequence: their spikes so far, or their potentials."""
    result, fires = snn.run_sequence(np.asarray(sample)[None]), snn.circuit.readout.fires
    outputs = result.outputs.reshape(result.outputs.shape[1], -1)
    curves, steps = outputs.cumsum(0) if fires else outputs, _spread(len(outputs), _MOST_POINTS)
    names = snn.class_names if snn.class_names and outputs.shape[1] > 1 else range(outputs.shape[1])
    drawn = np.sort(np.argsort(-result.logits.ravel(), kind="stable")[: len(COLOURS)])
    series = {str(names[index]): (steps + 1, curves[steps, index]) for index in drawn}
    return lines(f"Step of {snn.dt:g} s", "Spikes so far" if fires else "Potential", series)


def levels_by_layer(snn: SpikingNetwork) -> Figure:
    """How many values other than zero a neuron can send in a run."""
    hidden = snn.circuit.hidden
    levels = [(each.highest_level - each.lowest_level) * snn.circuit.averaged_steps for each in hidden]
    return bars("Levels other than zero", "Layer", [each.name for each in hidden], {"Levels": levels})


def layer_schedule(snn: SpikingNetwork) -> Figure:
    """The steps in which each layer listens, and those in which it sends."""
    schedule = snn.circuit.schedule
    figure, axes = chart("Step", "Layer", (4.8, min(1.4 + 0.26 * len(schedule), 30)))
    for kind, colour, shift in (("listening", ORANGE, -0.2), ("sending", BLUE, 0.2)):
        windows, rows = [getattr(each, kind) for each in schedule.values()], np.arange(len(schedule)) + shift
        starts = [window.start + 0.5 for window in windows]
        named(axes.barh(rows, list(map(len, windows)), 0.4, left=starts, color=colour), kind.title())
    axes.set_yticks(range(len(schedule)), map(plain, schedule))
    axes.set(ylim=(len(schedule) - 0.5, -0.5), xlim=(0.5, snn.circuit.run_steps + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.grid(axis="x", color="#e4e4e4")
    add_legend(figure, axes)
    return figure


def spike_raster(snn: SpikingNetwork | SequenceNetwork, sample: Any) -> Figure:
    """Draw the spikes of one sample, given without a batch axis, for an even choice of layers and firing neurons."""
    if isinstance(snn, SequenceNetwork):
        return _sequence_raster(snn, sample)
    shown = _first_steps(snn)
    circuit, trains = shown.circuit, _spike_trains(shown, sample)
    across = "Step" if circuit.is_rate_coded else "Step of the layer's own window of sending"
    across += "" if shown is snn else f" (the first of {snn.timesteps:,})"
    negative = "Spike taken back" if circuit.is_rate_coded else "Negative spike"
    return _raster(trains, across, negative if circuit.has_signed_spikes else None)


def _sequence_raster(snn: SequenceNetwork, sample: Any) -> Figure:
    x, steps = snn.checked_input(np.asarray(sample)[None]), max(_MOST_RECORDED // 4 // snn.circuit.neuron_count, 1)
    layers = list(snn.run_sequence(x[:, :steps], record=True).spikes.items())
    trains = _drawn_trains(dict(layers[index] for index in _spread(len(layers), _RASTER_LAYERS)))
    return _raster(trains, f"Step of {snn.dt:g} s" + f" (the first of {x.shape[1]:,})" * (steps < x.shape[1]), None)


def _raster(trains: dict[str, np.ndarray], across: str, negative: str | None) -> Figure:
    """`negative` names the spikes of minus one, if there can be any."""
    length, height = max(map(len, trains.values()), default=1), _RASTER_NEURONS + 2
    figure, axes = chart(across, f"Layer (up to {_RASTER_NEURONS} firing neurons each)", (9.6, 2 + 0.6 * len(trains)))
    rows = np.zeros((len(trains), height, length), np.int8)
    for layer, train in zip(rows, trains.values(), strict=True):
        layer[1 : train.shape[1] + 1, : len(train)] = train.T
    kinds = [(1, "Spike", BLUE, "s")] + ([(-1, negative, VERMILION, "x")] if negative else [])
    for sign, title, colour, marker in kinds:
        places, steps = np.nonzero(rows.reshape(-1, length) == sign)
        style: dict[str, Any] = {"color": colour, "markersize": 2 if sign > 0 else 4, "rasterized": len(steps) > 3000}
        named(axes.plot(steps + 1, places / height, marker, **style)[0], title)
    axes.set_yticks(np.arange(len(trains)) + 0.5, map(plain, trains))
    axes.set(ylim=(max(len(trains), 1), 0), xlim=(0.5, length + 0.5))
    axes.hlines(range(1, len(trains)), 0, length + 1, "#bbbbbb", linewidth=0.6)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(figure, axes)
    return figure


def _first_steps(snn: SpikingNetwork) -> SpikingNetwork:
    """The rate code is recorded for all neurons at once, so a large network's run is cut short."""
    steps = max(_MOST_RECORDED // sum(map(prod, snn.circuit.grids.values())), 1)
    is_long = snn.circuit.is_rate_coded and steps < snn.timesteps
    return replace(snn, circuit=snn.circuit.with_timesteps(steps)) if is_long else snn


def _spike_trains(snn: SpikingNetwork, sample: Any) -> dict[str, np.ndarray]:
    """By drawn layer, its drawn neurons' spikes as (steps, neurons). In a temporal code, only its window."""
    circuit, x = snn.circuit, as_float32(checked_samples(np.asarray(sample)[None], snn.input_shape))
    names = [circuit.hidden[index].name for index in _spread(len(circuit.hidden), _RASTER_LAYERS)]
    if isinstance(circuit.code, RateCode):
        recorded = snn.run(x, record=True).spikes
        return _drawn_trains({name: recorded[name] for name in names})
    trains = {}
    for name, levels in snn.compiled.values_sent(x, names).items():
        drawn = levels.ravel()[_drawn_neurons(levels)]
        trains[name] = np.array(list(spikes_by_step(circuit.code, circuit.named[name], drawn)))
    return trains


def _drawn_trains(recorded: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """From a recording of one sample."""
    layers: dict[str, Any] = {name: spikes.reshape(spikes.shape[1], -1) for name, spikes in recorded.items()}
    return {name: spikes[:, _drawn_neurons(spikes.any(axis=0))] for name, spikes in layers.items()}


def _drawn_neurons(sent: np.ndarray) -> np.ndarray:
    active = np.flatnonzero(sent)
    return active[_spread(len(active), _RASTER_NEURONS)]


def _spread(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(int)
