"""Compiled code for the age of a cluster of events: the mean time since its nodes.

Sums of times are unsigned and may wrap around. The sum of ages that is worked out from them is small, and so exact.
"""

import numpy as np

from spikewright.engine.events import neighbours, plan
from spikewright.engine.jit import Pointer, inlined
from spikewright.engine.vectors import at, view
from spikewright.network.event_graph import AGE_LEVELS


@inlined
def _time_sums(state: Pointer) -> Pointer:
    return view(at(state, state[plan.TIME_SUMS]), np.uint64)


@inlined
def add_time(state: Pointer, cell: int, time: int, change: int) -> None:
    """`change` is 1 for a node that enters the cluster, and -1 for one that leaves."""
    _time_sums(state)[cell] += np.uint64(time * change)


@inlined
def age_level(state: Pointer, cell: int, members: int) -> int:
    """Also notes when the level will rise, if the cluster's members stay the same."""
    step, now = at(state, state[plan.RULE])[neighbours.AGE_STEP], state[plan.NOW]
    if step == 0:
        return 0
    mean_age = np.int64(np.uint64(now) * np.uint64(members) - _time_sums(state)[cell]) // members
    level = 0
    for limit in range(1, AGE_LEVELS):
        level += mean_age >= limit * step
    due = now + (level + 1) * step - mean_age if level + 1 < AGE_LEVELS else plan.NEVER
    state[state[plan.DUE] + cell], state[plan.NEXT_DUE] = due, min(state[plan.NEXT_DUE], due)
    return level
