"""From a circuit to its plan, in which all geometry is worked out. One compiled loop then serves every network."""

from dataclasses import replace
from math import lcm, prod
from typing import Any

import numpy as np

from spikewright.engine.input_range import unremarkable_range
from spikewright.engine.inputs import CELLS
from spikewright.engine.memory import Table, round_up
from spikewright.engine.temporal.buffers import Buffer, Layer, buffers_of, layers_of
from spikewright.engine.temporal.plan import (
    ALWAYS_ONE,
    BY_KIND,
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
from spikewright.errors import SpikewrightError
from spikewright.network.circuit import Circuit
from spikewright.network.codes import FirstSpikeCode
from spikewright.network.populations import InputCoding, threshold_parts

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
    for name, buffer in buffers.items():
        buffers[name] = replace(buffer, start=end)
        end = buffers[name].end(group)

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
    return Plan(table.finished([*sizes, *map(table.add, sections)]), buffers, end)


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

    fan_out = circuit.fan_outs.get(population.name, np.zeros(population.grid, int))
    beyond = (0, 0), (0, size[0] - population.grid[1]), (0, size[1] - population.grid[2])
    kinds, bias, fan_out = _by_kind(np.broadcast_to(population.bias, population.grid), fan_out, beyond)
    targets = target.places(group, population.grid[1:]).reshape(group, *population.grid[1:])
    # Rungs are counted from the lowest. Among integers, v > threshold is v - 1 >= threshold.
    start = population.start - population.lowest_level * population.threshold
    start = start - int(circuit.arithmetic.is_strict and not population.is_readout)
    mantissa, shift = threshold_parts(population.threshold)
    # The reciprocal is a little high, so that a whole multiple of the threshold is never rounded down.
    constants = _constants(shift, (1 + 2.0**-22) / mantissa, start + bias * (ladder is None), fan_out)
    climbing = (ladder.potentials, _constants(ladder.shift, ladder.multiplier, bias, fan_out)) if ladder else ([], [])
    rungs = (len(ladder.potentials), ladder.digits, ladder.first) if ladder else (0, 0, 0)

    longest, tile = (SQUARE * MOST_SQUARES, SQUARE * ROWS) if layer.squared else (STRIP, lcm(ROWS, NARROW_ROWS))
    strips = -(-group * prod(size) // longest)
    strip, squared = round_up(-(-group * prod(size) // strips), tile), [0, 0, 0]
    if layer.squared:
        source, (top, left) = buffers[layer.squared[0].source], layer.squared[0].kernel.padding
        corners = source.places(group, (size[0] // 2, size[1] // 2), (2, 2))
        corners = corners - top * source.row_size - left * source.position_size
        squared = [source.channels, source.row_size // 2, table.add(corners)]
    sizes = [prod(size), strip, blocks, target.dtype.itemsize, population.lowest_level, population.rungs]
    sections = [
        layer.in_order(np.pad(targets, beyond, constant_values=target.spare(group))),
        np.tile(BY_KIND + 2 * BLOCK * layer.in_order(kinds), group),
        constants,
        np.searchsorted(by_block[:, 0], np.arange(blocks + 1)),
        by_block[:, 1:],
        *climbing,
    ]
    return [*sizes, constants[0].size, *rungs, *squared, *map(table.add, sections)]


def _by_kind(bias: np.ndarray, fan_out: np.ndarray, beyond: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions of one kind share their bias and fan-out. Returns each position's kind, and those two by kind."""
    both = np.pad([bias, fan_out.astype(np.int32)], ((0, 0), *beyond))
    values = both.transpose(2, 3, 0, 1)  # row, column, which of the two, channel
    rows, row_kinds = _distinct(values)
    columns, column_kinds = _distinct(rows.swapaxes(0, 1))
    bias, fan_out = columns.reshape(-1, 2, len(bias)).swapaxes(0, 1)
    return column_kinds * len(rows) + row_kinds[:, None], bias, fan_out


def _constants(shift: np.ndarray, factor: np.ndarray, bias: np.ndarray, fan_out: np.ndarray) -> np.ndarray:
    """As (block, row, BLOCK)."""
    by_kind = np.stack([bias, fan_out], axis=1).reshape(-1, len(shift))
    constants = np.pad([shift, factor.astype(np.float32).view(np.int32), *by_kind], ((0, 0), (0, -len(shift) % BLOCK)))
    constants = constants.astype(np.int32).reshape(len(constants), -1, BLOCK).swapaxes(0, 1).copy()
    fan_outs = constants[:, BY_KIND // BLOCK + 1 :: 2]
    fan_outs[:] = np.dstack(np.divmod(fan_outs, 2**FAN_OUT_BITS)[::-1]).astype(np.int16).view(np.int32)
    return constants


def _distinct(items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct items along the first axis, and the number of each item among them."""
    numbers: dict[bytes, int] = {}
    kinds = np.array([numbers.setdefault(item.tobytes(), len(numbers)) for item in items])
    return items[np.unique(kinds, return_index=True)[1]], kinds
