"""Choosing how the input becomes integers."""

from dataclasses import replace

import numpy as np

from spikewright.conversion.stages import Stages
from spikewright.network.batches import as_float32, batches, evenly
from spikewright.network.populations import INPUT_RANGE, InputCoding, UsualInput

_MOST_PEAKED_VALUES = 1 << 23
_FAINT = 8  # times smaller than the smallest calibration sample
_QUIET, _LOUD = 3, 2  # times smaller and larger than the median one


def code_inputs(stages: Stages, x: np.ndarray) -> dict[str, InputCoding]:
    return {name: _coding(stages, name, x) for name in stages.input_orders}


def _coding(stages: Stages, name: str, x: np.ndarray) -> InputCoding:
    """Put the calibration data's range on INPUT_RANGE.

    Each channel is scaled by its largest weight, so features in unlike units get precision by their
    effect, and one that happened to stay small during calibration keeps as much room as the others.
    """
    order = stages.input_orders[name]
    low, high = np.full(x[0].size, np.inf), np.full(x[0].size, -np.inf)
    for rows in batches(len(x), x[0].size, "Measuring the input"):
        batch = as_float32(x[rows]).reshape(-1, len(low))
        low, high = np.minimum(low, batch.min(axis=0)), np.maximum(high, batch.max(axis=0))
    low, high = low[order].min(axis=(1, 2)), high[order].max(axis=(1, 2))
    offset = np.clip(0, low, high)

    effect = np.zeros(len(order))
    for kernel in (p.kernel for stage in stages.stages for p in stage.projections if p.source == name):
        by_group = np.abs(kernel.weight).reshape(kernel.groups, -1, *kernel.weight.shape[1:])
        effect = np.maximum(effect, by_group.max(axis=(1, 3, 4)).ravel())
    effect = np.maximum(effect, effect.max() * 2.0**-40 or 1.0)
    reach = (np.maximum(high - offset, offset - low) * effect).max() or (np.abs(offset) * effect).max() or 1.0
    gain = INPUT_RANGE * effect / reach
    coding = InputCoding(stages.network.input_shape, order.astype(np.int32), offset, gain)

    few = as_float32(evenly(x, max(_MOST_PEAKED_VALUES // x[0].size, 16)))
    peaks = np.abs(coding.unclipped(few)).max(axis=(1, 2, 3))
    lowest, highest, peaks = int(((low - offset) * gain).min()), int(((high - offset) * gain).max()), peaks[peaks > 0]
    if lowest == highest or not peaks.size:
        return coding
    small, middle, large = np.quantile(peaks, [0.05, 0.5, 0.9])
    usual = UsualInput(lowest, highest, loud=int(max(middle * _LOUD, large)))
    if order.size > 1:  # A single value passes through zero often.
        usual = replace(usual, faintest=int(peaks.min()) // _FAINT, quiet=int(min(middle / _QUIET, small)))
    return replace(coding, usual=usual)


def without_input_offsets(stages: Stages, codings: dict[str, InputCoding]) -> Stages:
    """Coding takes an offset off each input. The biases put its effect back."""
    offsets = {
        name: np.broadcast_to(each.offset[:, None, None], each.order.shape)[None]
        for name, each in codings.items()
        if each.offset.any()
    }
    shifted = []
    for stage in stages.stages:
        effects = (p.apply(offsets[p.source])[0] for p in stage.projections if p.source in offsets)
        shifted.append(replace(stage, bias=sum(effects, stage.bias)))
    return replace(stages, stages=tuple(shifted))
