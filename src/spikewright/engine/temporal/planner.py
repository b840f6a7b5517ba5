"""From a circuit to its plan, in which all geometry is worked out. One compiled loop then serves every network."""

from math import lcm, prod
from typing import Any

import numpy as np

from spikewright.engine.input_range import unremarkable_range
from spikewright.engine.inputs import CELLS
from spikewright.engine.memory import Table, round_up
from spikewright.engine.temporal.buffers import Buffer, Layer, buffers_of, layers_of, placed
from spikewright.engine.temporal.plan import (
    ALWAYS_ONE,
    BIASES,
    FAN_OUT_BITS,
    HEADER_FIELDS,
    ONE_A_DIGIT,
    ONE_UNLESS_ZERO,
    STRIP,
    Plan,
)
from spikewright.engine.temporal.products import BLOCK, NARROW_ROWS, ROWS
from spikewright.engine.temporal.runs import runs_of, term_levels
from spikewright.engine.temporal.winograd import MOST_SQUARES, SQUARE
from spikewright.engine.vectors import LANE_ORDER
from spikewright.errors import SpikewrightError
from spikewright.network.circuit import Circuit
from spikewright.network.codes import FirstSpikeCode
from spikewright.network.populations import LADDER_REACH, InputCoding, Ladder, Population, ladder_rung, threshold_parts

MOST_BYTES = 1 << 30
_GROUP_BYTES, _LARGEST_GROUP = 1 << 18, 48


def make_plan(circuit: Circuit) -> Plan:
    all_layers = layers_of(circuit)
    buffers = buffers_of(circuit, all_layers)
    widest = max((buffers[each.squared[0].source].channels for each in all_layers if each.squared), default=0)
    end = term_levels(widest).end(1)
    size = sum(each.sample_size for each in buffers.values())
    if size + end > MOST_BYTES:  # Offsets into the scratch memory are int32.
        raise SpikewrightError(f"the network's neurons take {size + end:,} bytes; the engine's limit is {MOST_BYTES:,}")
    group = min(_GROUP_BYTES // size, _LARGEST_GROUP)
    group = max(group, 1) if group < ROWS else group - group % ROWS
    buffers = placed(buffers, all_layers, end, group)

    table, code = Table(HEADER_FIELDS), circuit.code
    levels = {each.population.name: each.population.levels for each in all_layers}
    layers = [_layer(circuit, each, buffers, levels, group, table) for each in all_layers]
    inputs = [_input(coding, buffers[name], group, table) for name, coding in circuit.inputs.items()]
    readouts = [buffers[each.name] for each in circuit.readouts]
    places = [4 * np.arange(each.grid[0])[:, None] + each.places(1, each.grid[1:]) for each in readouts]
    strides = [np.full(prod(each.grid), each.sample_size) for each in readouts]
    rule = ONE_A_DIGIT if not isinstance(code, FirstSpikeCode) else ALWAYS_ONE if code.sends_zero else ONE_UNLESS_ZERO
    sizes = [group, circuit.run_steps, rule, len(layers), len(inputs), circuit.output_order.size]
    by_logit = [np.concatenate(each, axis=None)[circuit.output_order] for each in (places, strides)]
    sections = [layers, inputs, *by_logit, circuit.logit_units]
    scratch_size = max(each.end(group) for each in buffers.values())
    return Plan(table.finished([*sizes, *map(table.add, sections)]), buffers, list(levels), scratch_size)


def _input(coding: InputCoding, buffer: Buffer, group: int, table: Table) -> list[int]:
    channels, height, width = buffer.grid
    sections = [
        unremarkable_range(coding),
        np.pad(coding.order.transpose(1, 2, 0).ravel(), (0, CELLS)),
        *(np.pad(np.tile(each.astype(np.float64), width), (0, CELLS)) for each in (coding.offset, coding.gain)),
        buffer.places(group, (height, 1)),
    ]
    return [height, width * channels, *map(table.add, sections)]


def _layer(
    circuit: Circuit, layer: Layer, buffers: dict[str, Buffer], levels: dict[str, int], group: int, table: Table
) -> list[int]:
    population, size = layer.population, layer.size
    target, ladder = buffers[population.name], population.ladder
    by_block, blocks = runs_of(layer, buffers, levels, group, table), target.channels // BLOCK
    targets = target.places(group, population.grid[1:]).reshape(group, *population.grid[1:])
    bordered_rows = population.grid[1] if np.any(target.border) else 0

    beyond = (0, 0), (0, size[0] - population.grid[1]), (0, size[1] - population.grid[2])
    bias = np.pad(population.bias, beyond, "edge") if population.bias[0].size > 1 else population.bias
    bias_kinds, biases = _by_kind(bias)
    constants = _constants(population, biases, circuit.arithmetic.is_strict)
    fan_out = circuit.fan_outs.get(population.name, np.zeros(population.grid, int))
    fan_out_kinds, fan_outs = _by_kind(np.pad(fan_out.astype(np.int32), beyond))
    shifts = np.arange(0, int(fan_outs.max()).bit_length(), FAN_OUT_BITS)
    parts = (_by_block(fan_outs) >> shifts[:, None, None, None]) % 2**FAN_OUT_BITS
    rungs, potentials = _ladder_in_reach(ladder) if ladder else ((0, 0, 0), [])

    longest, tile = (SQUARE * MOST_SQUARES, SQUARE * ROWS) if layer.squared else (STRIP, lcm(ROWS, NARROW_ROWS))
    strips = -(-group * prod(size) // longest)
    strip, squared = round_up(-(-group * prod(size) // strips), tile), [0, 0, 0]
    if layer.squared:
        source, (top, left) = buffers[layer.squared[0].source], layer.squared[0].kernel.padding
        corners = source.places(group, (size[0] // 2, size[1] // 2), (2, 2))
        corners = corners - top * source.row_size - left * source.position_size
        squared = [source.channels, source.row_size // 2, table.add(corners)]
    sizes = [prod(size), strip, blocks, target.dtype.itemsize, population.lowest_level, population.rungs, bordered_rows]
    sections = [
        layer.in_order(np.pad(targets, beyond, constant_values=target.spare(group))),
        target.gaps(group),
        np.tile(BIASES + BLOCK * layer.in_order(np.broadcast_to(bias_kinds, size)), group),
        constants,
        np.tile(BLOCK * layer.in_order(fan_out_kinds), group),
        parts.astype(np.int16).ravel().view(np.int32),
        np.searchsorted(by_block[:, 0], np.arange(blocks + 1)),
        by_block[:, 1:],
        potentials,
    ]
    return [*sizes, constants[0].size, len(parts), BLOCK * len(fan_outs), *rungs, *squared, *map(table.add, sections)]


def _ladder_in_reach(ladder: Ladder) -> tuple[tuple[int, int, int], Any]:
    """Its digits, and its first and last rung within LADDER_REACH, which fit 16 bits. Then the potentials between."""
    reach = ladder_rung(np.array(LADDER_REACH), ladder.digits)
    first, last = np.clip([ladder.first, ladder.first + len(ladder.potentials) - 1], -reach, reach)
    return (ladder.digits, first, last), ladder.potentials.take(np.arange(first, last + 1) - ladder.first, mode="clip")


def _by_kind(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions of one kind have the same values. Returns each position's kind, and the values as (kind, channel)."""
    rows, row_kinds = _distinct(grid.transpose(1, 2, 0))
    columns, column_kinds = _distinct(rows.swapaxes(0, 1))
    return column_kinds * len(rows) + row_kinds[:, None], columns.reshape(-1, len(grid))


def _by_block(rows: np.ndarray) -> np.ndarray:
    """From (row, channel) to (block, row, BLOCK)."""
    return np.pad(rows, ((0, 0), (0, -rows.shape[1] % BLOCK))).reshape(len(rows), -1, BLOCK).swapaxes(0, 1)


def _scaling(shift: np.ndarray, factor: np.ndarray) -> list[np.ndarray]:
    """Masking the digits that a shift would drop is quicker, and the factor makes up for it."""
    return [-1 << shift, np.ldexp(factor.astype(np.float32), -shift).view(np.int32)]


def _constants(population: Population, biases: np.ndarray, is_strict: bool) -> np.ndarray:
    """As (block, row, BLOCK)."""
    # Rungs are counted from the lowest. Among integers, v > threshold is v - 1 >= threshold.
    start = population.start - population.lowest_level * population.threshold
    start = start - int(is_strict and not population.is_readout)
    mantissa, shift = threshold_parts(population.threshold)
    # The reciprocal is a little high, so that a whole multiple of the threshold is never rounded down.
    rows = _scaling(shift, (1 + 2.0**-22) / mantissa)
    if ladder := population.ladder:
        rows += [*_scaling(ladder.shift, ladder.multiplier), start, *biases]
    else:
        rows += [*np.zeros((3, len(start)), np.int32), *(start + biases)]
    return _by_block(np.array(rows))[..., LANE_ORDER]


def _distinct(items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct items along the first axis, and the number of each item among them."""
    numbers: dict[bytes, int] = {}
    kinds = np.array([numbers.setdefault(item.tobytes(), len(numbers)) for item in items])
    return items[np.unique(kinds, return_index=True)[1]], kinds
