"""Compiled code that gives one arriving node its features and edges, for the stream and for batches alike."""

from math import ceil

import numpy as np

from spikewright.engine.jit import Pointer, inlined
from spikewright.engine.vectors import at, count_bits, keep_rolled, load, mask_bits
from spikewright.network.event_graph import (
    DISTANCE_LEVELS,
    FEATURE_LIMIT,
    LONGEST_WINDOW,
    CoordinateFeatures,
    GraphRule,
    PastEdges,
)

# The fields of a rule's table. After them come the offsets, their squared lengths and the age limits.
WIDTH, HEIGHT, KEEP_EVERY, WINDOW, MOST_NODES, MOST_NEIGHBOURS, MARGIN = range(7)
IS_UNDIRECTED, HAS_COORDINATES, HAS_CROSSING_EDGES = range(7, 10)
OFFSET_COUNT, AGE_LIMIT_COUNT, TIME_UNIT, PERIOD, RADIUS_THOUSANDTHS = range(10, 15)
HAS_FILTER, REFRACTORY, SUPPORT, AGE_STEP, OFFSETS = range(15, 20)
MOST_FEATURES = 4
_LIMITS_AT_ONCE = 4


def rule_table(rule: GraphRule) -> np.ndarray:
    """A rule as the compiled code reads it. An offset is a distance in the array of pixels, margins included."""
    edges, margin = rule.edges, ceil(rule.edges.radius)
    offsets = edges.offsets
    ages, time_unit = (edges.age_limits, 1) if isinstance(edges, PastEdges) else ((), edges.time_unit)
    period = rule.features.period if isinstance(rule.features, CoordinateFeatures) else 0
    return np.array(
        [
            *(rule.width, rule.height, rule.keep_every, rule.window, rule.most_nodes, edges.most_neighbours, margin),
            *(edges.is_undirected, period > 0, rule.cluster_edges == "crossing"),
            *(len(offsets), len(ages), time_unit, period, round(edges.radius * 1000)),
            *((1, noise.refractory, noise.support) if (noise := rule.noise_filter) else (0, 0, 0)),
            rule.age_step,
            *(offsets[:, 0] + offsets[:, 1] * (rule.width + 2 * margin)),
            *(offsets**2).sum(axis=1),
            *ages,
            *[LONGEST_WINDOW] * _LIMITS_AT_ONCE,  # which no age reaches
        ],
        np.int64,
    )


def pixel_count(rule: GraphRule) -> int:
    """The pixels of the area and of an empty margin around it, so that a search need not test for the border."""
    margins = 2 * ceil(rule.edges.radius)
    return (rule.width + margins) * (rule.height + margins)


@inlined
def pixel_index(rule: Pointer, x: int, y: int) -> int:
    return (y + rule[MARGIN]) * (rule[WIDTH] + 2 * rule[MARGIN]) + x + rule[MARGIN]


@inlined
def write_features(rule: Pointer, x: int, y: int, elapsed: int, polarity: int, features: Pointer) -> None:
    if rule[HAS_COORDINATES]:
        features[0] = min(x * (FEATURE_LIMIT + 1) // rule[WIDTH], FEATURE_LIMIT)
        features[1] = min(y * (FEATURE_LIMIT + 1) // rule[HEIGHT], FEATURE_LIMIT)
        features[2] = elapsed % rule[PERIOD] * (FEATURE_LIMIT + 1) // rule[PERIOD]
        features[3] = polarity * FEATURE_LIMIT
    else:
        features[0], features[1] = 1 - polarity, polarity


@inlined
def has_left(rule: Pointer, node: int, node_time: int, newest: int, now: int) -> bool:
    return now - node_time >= rule[WINDOW] or newest - node >= rule[MOST_NODES]


@inlined
def join(
    rule: Pointer, node: int, oldest: int, x: int, y: int, index: tuple, found: Pointer, attributes: Pointer
) -> int:
    """Enter `node` at its pixel, and list the earlier nodes from `oldest` on that it joins. Returns how many.

    `index` holds three arrays and a mask. The first gives each pixel's latest node. The others, at `node & mask`, give
    the node that came before it at its pixel, and its time.
    """
    latest, previous, _, mask = index
    pixel = at(latest, pixel_index(rule, x, y))
    if rule[IS_UNDIRECTED]:
        count = _latest_in_radius(rule, node, oldest, pixel, index, found, attributes)
    else:
        count = _nearest_pixels(rule, node, oldest, pixel, index, found, attributes)
    previous[node & mask], pixel[0] = pixel[0], node
    return count


@inlined
def _nearest_pixels(
    rule: Pointer, node: int, oldest: int, pixel: Pointer, index: tuple, found: Pointer, attributes: Pointer
) -> int:
    """The search of `PastEdges`."""
    _, _, times, mask = index
    most, count = rule[MOST_NEIGHBOURS], 0
    for offset in range(rule[OFFSET_COUNT]):
        # Always stored, and overwritten unless it is in the window: a branch here would often be mispredicted.
        other = pixel[rule[OFFSETS + offset]]
        found[count], attributes[count] = other, offset
        count += other >= oldest
        if count == most:
            break
    for edge in range(count):
        attributes[edge] = past_attribute(rule, attributes[edge], times[node & mask] - times[found[edge] & mask])
    return count


@inlined
def past_attribute(rule: Pointer, offset: int, age: int) -> int:
    limits, count = at(rule, OFFSETS + 2 * rule[OFFSET_COUNT]), rule[AGE_LIMIT_COUNT]
    attribute, first = offset * (count + 1), 0
    while True:
        keep_rolled()
        attribute += count_bits(mask_bits(load(at(limits, first), _LIMITS_AT_ONCE) < age + 1))
        first += _LIMITS_AT_ONCE
        if first >= count:
            return attribute


@inlined
def _latest_in_radius(
    rule: Pointer, node: int, oldest: int, pixel: Pointer, index: tuple, found: Pointer, attributes: Pointer
) -> int:
    """The search of `RadiusEdges`."""
    _, previous, times, mask = index
    most, radius, count = rule[MOST_NEIGHBOURS], rule[RADIUS_THOUSANDTHS] / 1000, 0
    for offset in range(rule[OFFSET_COUNT]):
        other = pixel[rule[OFFSETS + offset]]
        while other >= oldest and (count < most or other > found[most - 1]):
            delay = (times[node & mask] - times[other & mask]) / rule[TIME_UNIT]
            share = np.sqrt(rule[OFFSETS + rule[OFFSET_COUNT] + offset] + delay * delay) / radius
            if share >= 1:
                break
            count = min(count + 1, most)
            place = count - 1
            while place > 0 and found[place - 1] < other:  # `found` stays latest first
                found[place], attributes[place] = found[place - 1], attributes[place - 1]
                place -= 1
            found[place], attributes[place] = other, int(share * DISTANCE_LEVELS)
            other = previous[other & mask]
    return count
