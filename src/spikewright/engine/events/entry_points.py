"""The compiled functions that a stream calls: taking events, and predicting."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numba import typeof

from spikewright.engine.events import neighbours, plan
from spikewright.engine.events.nodes import level_at
from spikewright.engine.events.noise_filter import passes
from spikewright.engine.events.settling import settle
from spikewright.engine.events.window import AHEAD, admit_waiting, arrive, expire, prefetch_place, remove_before
from spikewright.engine.jit import Pointer, entry, inlined
from spikewright.engine.vectors import at, pointer, view
from spikewright.network.event_graph import LATEST_TIME, MOST_LATENESS

ACCEPTED = -1
TAKE, ONLY_CHECK = False, True
_FILTER_STEPS = 9  # It looks at the pixel and the eight around it.
_quick_entry = partial(entry, _nrt=False)  # They allocate nothing, so Numba need not track their arrays.


@inlined
def unpack(events: Pointer, index: int) -> tuple[int, int, int, int]:
    """Each event is two words: its time, then x, y and polarity as int16, int16 and int8."""
    rest = at(events, 2 * index + 1)
    return events[2 * index], view(rest, np.int16)[0], view(rest, np.int16)[1], view(rest, np.int8)[4]


@_quick_entry
def push(state_array: np.ndarray, weights: np.ndarray, event_array: np.ndarray, only_check: bool) -> int:
    """Take all the events and return ACCEPTED, or take none and return the index of the first that is unfit."""
    state, events, count = pointer(state_array), view(pointer(event_array), np.int64), len(event_array)
    now = state[plan.NOW]
    for index in range(count):
        t, x, y, polarity = unpack(events, index)
        on_sensor = 0 <= x < state[plan.SENSOR_WIDTH] and 0 <= y < state[plan.SENSOR_HEIGHT]
        if not (on_sensor and -1 <= polarity <= 1 and -LATEST_TIME <= t <= LATEST_TIME and t + MOST_LATENESS >= now):
            return index
        now = max(now, t)
    rule, stamps = at(state, state[plan.RULE]), at(state, state[plan.STAMPS])
    takes_all = rule[neighbours.KEEP_EVERY] == 1 and state[plan.NUMERATOR] == state[plan.DENOMINATOR]
    for index in range(0 if only_check else count):
        if takes_all and index + AHEAD < count:
            _, x, y, _ = unpack(events, index + AHEAD)
            prefetch_place(state, rule, x - state[plan.LEFT], y - state[plan.TOP])
        t, x, y, polarity = unpack(events, index)
        state[plan.NOW] = max(state[plan.NOW], t)
        state[plan.SEEN] += 1
        column, row = x - state[plan.LEFT], y - state[plan.TOP]
        if not (0 <= column < state[plan.REGION_WIDTH] and 0 <= row < state[plan.REGION_HEIGHT]):
            state[plan.OUTSIDE] += 1
            continue
        state[plan.LAST_EVENT] = state[plan.NOW]
        if state[plan.UNTIL_KEPT]:
            state[plan.UNTIL_KEPT] -= 1
        else:
            state[plan.UNTIL_KEPT] = rule[neighbours.KEEP_EVERY] - 1
            if state[plan.NUMERATOR] != state[plan.DENOMINATOR]:
                column = column * state[plan.NUMERATOR] // state[plan.DENOMINATOR]
                row = row * state[plan.NUMERATOR] // state[plan.DENOMINATOR]
            state[plan.GRAPH_STEPS] += _FILTER_STEPS * rule[neighbours.HAS_FILTER]
            if not rule[neighbours.HAS_FILTER] or passes(rule, stamps, state[plan.NOW], column, row, polarity > 0):
                arrive(state, column, row, np.int64(polarity > 0))
                if state[plan.WAITING] == plan.BATCH:
                    admit_waiting(state, pointer(weights))
    admit_waiting(state, pointer(weights))
    return ACCEPTED


@_quick_entry
def predict(state_array: np.ndarray, weights: np.ndarray, logits: np.ndarray) -> int:
    """Bring every layer up to date, fill `logits`, and return the class or NO_CLASS. No nodes give zeros."""
    state = pointer(state_array)
    expire(state, at(state, state[plan.RULE]), state[plan.NEXT_NODE] - 1)
    remove_before(state, state[plan.FIRST_FRESH])
    settle(state, pointer(weights))
    state[plan.PREDICTIONS] += 1
    nodes, best = level_at(state, state[plan.LEVEL_COUNT] - 1)[plan.OCCUPIED], 0
    units, biases = (
        view(at(state, state[plan.LOGIT_UNITS]), np.float64),
        view(at(state, state[plan.LOGIT_BIASES]), np.float64),
    )
    for label in range(state[plan.CLASSES]):
        total = state[state[plan.TOTALS] + label]
        logits[label] = total * units[label] / (nodes * state[plan.STEPS]) + biases[label] if nodes else 0
        best = label if logits[label] > logits[best] else best
    if not nodes:  # If there were events, the filter took them all for noise.
        is_empty = state[plan.LAST_EVENT] + at(state, state[plan.RULE])[neighbours.WINDOW] <= state[plan.NOW]
        return plan.NO_CLASS if is_empty else state[plan.BACKGROUND]
    return plan.NO_CLASS if state[plan.REJECTS] and logits[best] <= 0 else best


@cache
def direct_calls(event_type: np.dtype) -> tuple[Callable[..., int], ...]:
    """`push` and `predict` without Numba's look at their arguments' types, which takes longer than an event does."""
    state, weights, events, logits = (
        typeof(np.zeros(0, each)) for each in (np.int64, np.int16, event_type, np.float32)
    )
    signatures: dict[Any, tuple] = {push: (state, weights, events, typeof(TAKE)), predict: (state, weights, logits)}
    return tuple(kernel.compile(signature) for kernel, signature in signatures.items())
