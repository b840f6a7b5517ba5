"""A circuit as the flat tables that the closed form reads. One compiled loop serves every network."""

from dataclasses import dataclass, replace
from math import lcm, prod
from typing import Any

import numpy as np

from spikewright.engine.input_range import unremarkable_range
from spikewright.engine.inputs import CELLS
from spikewright.engine.memory import aligned, round_up
from spikewright.engine.temporal.buffers import Buffer, buffers_of
from spikewright.engine.temporal.products import BLOCK, DEPTHWISE_ROWS, ROWS
from spikewright.engine.temporal.steps import steps_of
from spikewright.errors import SpikewrightError
from spikewright.network.circuit import Circuit
from spikewright.network.codes import FirstSpikeCode
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Pair
from spikewright.network.populations import Population

MOST_BYTES = 1 << 30
STRIP = 120
"""The most positions whose sums are worked out together, a block of channels at a time."""
# The scratch memory opens with a strip's sums, the fractions that the input's sums have left over, and its levels.
FRACTIONS = STRIP * BLOCK  # in words
STRIP_LEVELS, _SUMS_SIZE = 8 * STRIP * BLOCK, 10 * STRIP * BLOCK  # in bytes
_GROUP_BYTES, _LARGEST_GROUP = 1 << 18, 48

# How many spikes a level takes.
ONE_UNLESS_ZERO, ALWAYS_ONE, ONE_A_DIGIT = range(3)
# How a run's sums join the strip's: added; divided by the input's range and added; or the larger is kept.
ADD, ADD_INPUT, KEEP_LARGER = range(3)

# `Plan.table` is int32, and opens with these fields: sizes,
GROUP, STEPS, SPIKE_RULE, LAYER_COUNT, INPUT_ROWS, ROW_CELLS, LOGITS, READOUT_SIZE = range(8)
# and where each of its sections starts.
LAYERS, UNREMARKABLE, ORDER, OFFSETS, GAINS, ROW_PLACES, LOGIT_PLACES, LOGIT_UNITS, _HEADER = range(8, 17)
# A layer. Its last five fields are where its own sections start.
POSITIONS, STRIP_LENGTH, BLOCKS, ITEM_SIZE, LOWEST, RUNGS, BLOCK_SIZE = range(7)
TARGETS, KINDS, CONSTANTS, FIRST_RUNS, RUNS, LAYER_FIELDS = range(7, 13)
# A run of steps: how it reads and joins, and where its source positions, offsets and weights start.
READING, JOINING, SOURCES, STEP_OFFSETS, WEIGHTS, STEP_COUNT, RUN_FIELDS = range(7)
# A block's constants are rows of BLOCK words: two that divide by the threshold, and then for each kind of position a
# bias and a fan-out. A row of fan-outs holds their lowest 15 bits, and then their next 15.
SHIFT, RECIPROCAL, BY_KIND = range(0, 3 * BLOCK, BLOCK)
FAN_OUT_BITS = 15


@dataclass(frozen=True, eq=False)
class Plan:
    table: np.ndarray
    buffers: dict[str, Buffer]
    scratch_size: int  # in bytes

    @property
    def group(self) -> int:
        """Samples that run side by side, so that a small network's dense layers fill their tiles too."""
        return int(self.table[GROUP])


class _Table:
    def __init__(self) -> None:
        self._parts, self._size = [np.zeros(round_up(_HEADER, BLOCK), np.int32)], round_up(_HEADER, BLOCK)

    def add(self, values: Any) -> int:
        """Append a section, on a cache line of its own, and return its start. Floats keep their bits."""
        array, start = np.ascontiguousarray(values).ravel(), self._size
        words = array.view(np.int32) if array.dtype.kind == "f" else array.astype(np.int32, copy=False)
        self._parts += [words, np.zeros(-len(words) % BLOCK, np.int32)]
        self._size += round_up(len(words), BLOCK)
        return start

    def finished(self, header: list[int]) -> np.ndarray:
        self._parts[0][:_HEADER] = header
        return np.concatenate(self._parts, out=aligned(self._size, np.int32))


def make_plan(circuit: Circuit) -> Plan:
    buffers, end = buffers_of(circuit), _SUMS_SIZE
    size = sum(each.sample_size for each in buffers.values())
    if size > MOST_BYTES:
        raise SpikewrightError(f"the network's neurons take {size:,} bytes; the engine's limit is {MOST_BYTES:,}")
    group = min(_GROUP_BYTES // size, _LARGEST_GROUP)
    group = max(group, 1) if group < ROWS else group - group % ROWS
    for name, buffer in buffers.items():
        buffers[name] = replace(buffer, start=end)
        end = buffers[name].end(group)

    table, coding, readout = _Table(), circuit.input, buffers[circuit.readout.name]
    layers = [_layer(circuit, population, buffers, group, table) for population in circuit.populations]
    channels, height, width = circuit.grids[INPUT]
    channel, position = np.divmod(circuit.output_order, prod(readout.grid[1:]))
    code = circuit.code
    rule = ONE_A_DIGIT if not isinstance(code, FirstSpikeCode) else ALWAYS_ONE if code.sends_zero else ONE_UNLESS_ZERO
    sizes = [group, circuit.run_steps, rule, len(layers), height, width * channels, channel.size, readout.sample_size]
    sections = [
        layers,
        unremarkable_range(coding),
        np.pad(coding.order.transpose(1, 2, 0).ravel(), (0, CELLS)),
        *(np.pad(np.tile(each.astype(np.float64), width), (0, CELLS)) for each in (coding.offset, coding.gain)),
        buffers[INPUT].places(group, (height, 1)),
        readout.places(1, readout.grid[1:])[position] + 4 * channel,
        circuit.logit_units,
    ]
    return Plan(table.finished([*sizes, *map(table.add, sections)]), buffers, end)


def _layer(
    circuit: Circuit, population: Population, buffers: dict[str, Buffer], group: int, table: _Table
) -> list[int]:
    target, size = buffers[population.name], population.grid[1:]
    blocks, runs, sources = target.channels // BLOCK, [], dict[tuple[str, Pair], int]()
    for projection in population.projections:
        source, kernel = buffers[projection.source], projection.kernel
        steps = steps_of(kernel, source, circuit.levels.get(projection.source))
        if (key := (projection.source, kernel.stride)) not in sources:
            sources[key] = table.add(source.places(group, size, kernel.stride))
        joining = ADD_INPUT if projection.source == INPUT else KEEP_LARGER if population.is_max_pool else ADD
        starts = steps.run_starts
        places = table.add(steps.offsets) + starts * steps.offsets.shape[1], table.add(steps.weights) + starts * BLOCK
        fields = steps.reading, joining, sources[key], *places, np.diff(starts, append=len(steps.blocks))
        runs.append(np.stack(np.broadcast_arrays(steps.blocks[starts], *fields), axis=1))
    by_block = np.concatenate(runs)
    by_block = by_block[np.argsort(by_block[:, 0], kind="stable")]
    kinds, constants = _constants(circuit, population, target.channels)

    strips = -(-group * prod(size) // STRIP)
    strip = round_up(-(-group * prod(size) // strips), lcm(ROWS, DEPTHWISE_ROWS))
    sections = [
        target.places(group, size),
        np.tile(BY_KIND + 2 * BLOCK * kinds.ravel(), group),
        constants,
        np.searchsorted(by_block[:, 0], np.arange(blocks + 1)),
        by_block[:, 1:],
    ]
    sizes = [
        prod(size),
        strip,
        blocks,
        target.dtype.itemsize,
        population.lowest_level,
        population.rungs,
        constants[0].size,
    ]
    return [*sizes, *map(table.add, sections)]


def _constants(circuit: Circuit, population: Population, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """The kind of each position, and each block's constants. Positions of one kind share their bias and fan-out."""
    is_readout, fan_out = population is circuit.readout, circuit.fan_outs[population.name]
    # Among integers, v > threshold is v - 1 >= threshold.
    start = population.start - int(circuit.arithmetic.is_strict and not is_readout)
    start = start - population.lowest_level * population.threshold  # Rungs are counted from the lowest.
    bias = np.broadcast_to(population.bias + start[:, None, None], population.grid)
    values = np.stack([bias, fan_out.astype(np.int32)]).transpose(2, 3, 0, 1)  # row, column, which, channel
    rows, row_kinds = _distinct(values)
    columns, column_kinds = _distinct(rows.swapaxes(0, 1))
    mantissa, shift = population.threshold_parts
    # A little high, so that a whole multiple of the threshold is never rounded down.
    reciprocal = ((1 + 2.0**-22) / mantissa).astype(np.float32).view(np.int32)
    constants = np.pad([shift, reciprocal, *columns.reshape(-1, len(shift))], ((0, 0), (0, channels - len(shift))))
    constants = constants.astype(np.int32).reshape(len(constants), -1, BLOCK).swapaxes(0, 1).copy()
    fan_outs = constants[:, BY_KIND // BLOCK + 1 :: 2]
    fan_outs[:] = np.dstack(np.divmod(fan_outs, 2**FAN_OUT_BITS)[::-1]).astype(np.int16).view(np.int32)
    return column_kinds * len(rows) + row_kinds[:, None], constants


def _distinct(items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct items along the first axis, and the number of each item among them."""
    numbers: dict[bytes, int] = {}
    kinds = np.array([numbers.setdefault(item.tobytes(), len(numbers)) for item in items])
    return items[np.unique(kinds, return_index=True)[1]], kinds
