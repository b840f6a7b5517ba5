"""A circuit as the flat tables that the closed form reads. One compiled loop serves every network."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import lcm, prod
from typing import Any

import numpy as np

from spikewright.engine.input_range import unremarkable_range
from spikewright.engine.inputs import CELLS
from spikewright.engine.memory import aligned, round_up
from spikewright.engine.temporal.buffers import Buffer, Layer, buffers_of, layers_of
from spikewright.engine.temporal.products import BLOCK, NARROW_ROWS, ROWS
from spikewright.engine.temporal.steps import Steps, steps_of
from spikewright.engine.temporal.winograd import MOST_SQUARES, SQUARE, TERM_STRIDE, TERMS
from spikewright.errors import SpikewrightError
from spikewright.network.circuit import Circuit
from spikewright.network.codes import FirstSpikeCode
from spikewright.network.kernel import Kernel, Pair
from spikewright.network.populations import InputCoding, Projection, threshold_parts
from spikewright.network.resampling import Resampling, Taps

MOST_BYTES = 1 << 30
STRIP = 120
"""The most positions whose sums are worked out together, a block of channels at a time."""
# The scratch memory opens with a strip's sums, the fractions that the input's sums have left over, and its levels.
# Winograd's method adds the sums of its terms, and then the transformed levels.
FRACTIONS = STRIP * BLOCK  # in words; the rest are in bytes
STRIP_LEVELS, TERM_SUMS = 8 * STRIP * BLOCK, 10 * STRIP * BLOCK
TERM_LEVELS = TERM_SUMS + 4 * TERMS * TERM_STRIDE
_GROUP_BYTES, _LARGEST_GROUP = 1 << 18, 48

# How many spikes a level takes.
ONE_UNLESS_ZERO, ALWAYS_ONE, ONE_A_DIGIT = range(3)
# How a run's sums join the strip's: added; divided by the input's range and added; the larger is kept; or multiplied.
ADD, ADD_INPUT, KEEP_LARGER, MULTIPLY = range(4)
# Besides the readings of `products`: each position has its own list of places in the source, each with a weight.
GATHER_WORDS, GATHER_BYTES = range(4, 6)

# `Plan.table` is int32, and opens with these fields: sizes,
GROUP, STEPS, SPIKE_RULE, LAYER_COUNT, INPUT_COUNT, LOGITS = range(6)
# and where each of its sections starts.
LAYERS, INPUTS, LOGIT_PLACES, LOGIT_STRIDES, LOGIT_UNITS, _HEADER = range(6, 12)
# An input: two sizes, and where its own sections start.
INPUT_ROWS, ROW_CELLS, UNREMARKABLE, ORDER, OFFSETS, GAINS, ROW_PLACES, INPUT_FIELDS = range(8)
# A layer: its sizes, and where its own sections start. The SQUARED fields describe the source of Winograd's method.
POSITIONS, STRIP_LENGTH, BLOCKS, ITEM_SIZE, LOWEST, RUNGS, BLOCK_SIZE = range(7)
LADDER_LENGTH, LADDER_DIGITS, LADDER_FIRST, SQUARED_CHANNELS, SQUARED_ROW_SIZE, SQUARED_CORNERS = range(7, 13)
TARGETS, KINDS, CONSTANTS, FIRST_RUNS, RUNS, LADDER, LADDER_CONSTANTS, LAYER_FIELDS = range(13, 21)
# A run of steps: how it reads and joins, and where its source positions, offsets and weights start. One that
# gathers has its places and weights in SOURCES, its channels' offset in STEP_OFFSETS, and a step for each tap.
# SUMS is where in the scratch memory it adds: zero, but for one of Winograd's terms.
READING, JOINING, SOURCES, STEP_OFFSETS, WEIGHTS, STEP_COUNT, SUMS, RUN_FIELDS = range(8)
# A block's constants are rows of BLOCK words: a shift and a factor for the sums, and then for each kind of position a
# bias and a fan-out. A row of fan-outs holds their lowest 15 bits, and then their next 15.
SHIFT, FACTOR, BY_KIND = range(0, 3 * BLOCK, BLOCK)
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
    all_layers = layers_of(circuit)
    buffers = buffers_of(circuit, all_layers)
    widest = max((buffers[each.squared[0].source].channels for each in all_layers if each.squared), default=0)
    end = _term_levels(widest).end(1)
    size = sum(each.sample_size for each in buffers.values())
    if size > MOST_BYTES:
        raise SpikewrightError(f"the network's neurons take {size:,} bytes; the engine's limit is {MOST_BYTES:,}")
    group = min(_GROUP_BYTES // size, _LARGEST_GROUP)
    group = max(group, 1) if group < ROWS else group - group % ROWS
    for name, buffer in buffers.items():
        buffers[name] = replace(buffer, start=end)
        end = buffers[name].end(group)

    table, code = _Table(), circuit.code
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


def _input(coding: InputCoding, buffer: Buffer, group: int, table: _Table) -> list[int]:
    channels, height, width = buffer.grid
    sections = [
        unremarkable_range(coding),
        np.pad(coding.order.transpose(1, 2, 0).ravel(), (0, CELLS)),
        *(np.pad(np.tile(each.astype(np.float64), width), (0, CELLS)) for each in (coding.offset, coding.gain)),
        buffer.places(group, (height, 1)),
    ]
    return [height, width * channels, *map(table.add, sections)]


def _term_levels(channels: int) -> Buffer:
    """A row for each of Winograd's terms, and a position for each square of a strip."""
    return Buffer((channels, TERMS, MOST_SQUARES + 1), np.dtype(np.int16), channels, ((0, 0), (0, 0)), TERM_LEVELS)


def _runs(steps: Steps, joining: int, sources: int, sums: Any, table: _Table) -> tuple[Any, ...]:
    """The runs' blocks, and then their fields."""
    starts = steps.run_starts
    places = table.add(steps.offsets) + starts * steps.offsets.shape[1], table.add(steps.weights) + starts * BLOCK
    return (
        steps.blocks[starts],
        steps.reading,
        joining,
        sources,
        *places,
        np.diff(starts, append=len(steps.blocks)),
        sums,
    )


def _kernel_runs(
    layer: Layer, buffers: dict[str, Buffer], levels: dict[str, int], group: int, table: _Table
) -> Iterator[tuple[Any, ...]]:
    sources: dict[tuple[str, Pair], int] = {}
    for projection in layer.population.projections:
        source, kernel = buffers[projection.source], projection.kernel
        if layer.squared and projection is layer.squared[0]:
            yield _term_runs(layer.squared[1], _term_levels(source.channels), table)
            continue
        if (key := (projection.source, kernel.stride)) not in sources:
            sources[key] = table.add(layer.in_order(source.places(group, layer.size, kernel.stride)))
        joining = ADD_INPUT if projection.is_analogue else KEEP_LARGER if layer.population.is_max_pool else ADD
        yield _runs(steps_of(kernel, source, levels.get(projection.source)), joining, sources[key], 0, table)


def _term_runs(weights: Kernel, source: Buffer, table: _Table) -> tuple[Any, ...]:
    """Each term is summed apart, so no run goes from one to the next."""
    steps = steps_of(weights, source, 1)
    terms = steps.offsets[:, 0] // source.row_size
    starts = np.flatnonzero(np.diff(steps.blocks * TERMS + terms, prepend=-1))
    sums, squares = TERM_SUMS + 4 * TERM_STRIDE * terms[starts], source.places(1, (1, MOST_SQUARES))
    return _runs(replace(steps, run_starts=starts), ADD, table.add(squares), sums, table)


def _gathering_runs(projection: Projection, source: Buffer, joining: int, group: int, table: _Table) -> tuple[Any, ...]:
    moving = projection.resampling or Resampling(*(Taps.picking(np.arange(length)) for length in source.grid[1:]))
    rows, columns = moving.rows, moving.columns
    # By sample, row, column, row tap and column tap.
    places = source.places(group, source.grid[1:]).reshape(group, *source.grid[1:])
    places = places[:, rows.sources[:, None, :, None], columns.sources[:, None]]
    pairs = np.stack(np.broadcast_arrays(places, rows.weights[:, None, :, None] * columns.weights[:, None]), axis=-1)
    blocks, item_size = np.arange(source.channels // BLOCK), source.dtype.itemsize
    reading = GATHER_BYTES if item_size == 1 else GATHER_WORDS
    return blocks, reading, joining, table.add(pairs), blocks * BLOCK * item_size, 0, prod(places.shape[3:]), 0


def _layer(
    circuit: Circuit, layer: Layer, buffers: dict[str, Buffer], levels: dict[str, int], group: int, table: _Table
) -> list[int]:
    population, size = layer.population, layer.size
    target, ladder = buffers[population.name], population.ladder
    if population.is_product or population.projections[0].resampling:
        factors = zip(population.projections, (ADD, MULTIPLY), strict=False)
        runs = [_gathering_runs(p, buffers[p.source], joining, group, table) for p, joining in factors]
    else:
        runs = list(_kernel_runs(layer, buffers, levels, group, table))
    by_block = np.concatenate([np.stack(np.broadcast_arrays(*fields), axis=1) for fields in runs])
    by_block, blocks = by_block[np.argsort(by_block[:, 0], kind="stable")], target.channels // BLOCK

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
    values = np.pad([bias, fan_out.astype(np.int32)], ((0, 0), *beyond)).transpose(
        2, 3, 0, 1
    )  # row, column, which, channel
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
