"""The compiled `NoiseFilter`, for the stream and for batches alike."""

import numpy as np

from spikewright.engine.events import neighbours
from spikewright.engine.events.neighbours import MARGIN, REFRACTORY, SUPPORT, WIDTH, pixel_index
from spikewright.engine.jit import Pointer, entry, inlined
from spikewright.engine.vectors import at, pointer
from spikewright.network.event_graph import LATEST_TIME, LONGEST_WINDOW, GraphRule

# A pixel's stamp is its event's time plus this, negated for a darker event. Zero is then too long ago to matter.
_STAMP_OFFSET = LATEST_TIME + LONGEST_WINDOW


@inlined
def passes(rule: Pointer, stamps: Pointer, time: int, x: int, y: int, is_brighter: bool) -> bool:
    pixel, now = at(stamps, pixel_index(rule, x, y)), time + _STAMP_OFFSET
    if now - abs(pixel[0]) < rule[REFRACTORY]:
        return False
    sign, row = 1 if is_brighter else -1, rule[WIDTH] + 2 * rule[MARGIN]
    pixel[0] = sign * now
    if rule[SUPPORT] == 0:
        return True
    latest = max(sign * pixel[-1], sign * pixel[1])
    for column in range(-1, 2):
        latest = max(latest, sign * pixel[column - row], sign * pixel[column + row])
    return latest > now - rule[SUPPORT]


def passing(rule: GraphRule, samples: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Which events pass. `columns` are t, x, y and p of several recordings end to end, and `samples` numbers those."""
    stamps = np.zeros(neighbours.pixel_count(rule), np.int64)
    return _passing(neighbours.rule_table(rule), stamps, samples, *columns)


@entry
def _passing(
    table: np.ndarray,
    stamps: np.ndarray,
    samples: np.ndarray,
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
) -> np.ndarray:
    rule, passed, first = pointer(table), np.empty(len(t), np.bool_), 0
    for event in range(len(t)):
        if samples[event] != samples[first]:
            for earlier in range(first, event):
                stamps[pixel_index(rule, x[earlier], y[earlier])] = 0
            first = event
        passed[event] = passes(rule, pointer(stamps), t[event], x[event], y[event], p[event] > 0)
    return passed
