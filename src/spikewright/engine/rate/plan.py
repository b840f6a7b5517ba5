"""A circuit as the flat tables that the compiled engine reads. One compiled kernel serves every network."""

from dataclasses import astuple, dataclass

import numpy as np

from spikewright.engine.input_range import unremarkable_range
from spikewright.engine.inputs import CELLS
from spikewright.engine.memory import aligned, round_up
from spikewright.engine.rate.layout import BLOCK, TILE, Layout
from spikewright.engine.rate.packing import ANALOGUE, BYTE, NARROW_TABLES, POOL_TAP, WIDE_TABLES, packed_runs
from spikewright.errors import SpikewrightError
from spikewright.network.circuit import Circuit
from spikewright.network.float_network import INPUT
from spikewright.network.neurons import IntegrateAndFire
from spikewright.network.populations import NEVER

WINDOW = 8
"""Steps that a layer runs before the next one does."""
MOST_SLOTS = 1 << 27

# `Plan.table` opens with these fields: sizes,
STEPS, LOGIT_STEPS, TILE_COUNT, READOUT_TILE, INPUTS, LOGITS = range(6)
# the neuron and the arithmetic, where a limit or a mantissa of zero means none,
SIGNED, HARD_RESET, IS_STRICT, LIMIT, READOUT_LIMIT, BIAS_MANTISSA, BIAS_EXPONENT = range(6, 13)
# where each of its own sections starts,
FIRST_TASKS, TASKS, RUNS, INPUT_ORDER, INPUT_OFFSETS, INPUT_GAINS, LOGIT_SLOTS, LOGIT_UNITS, MARGINS = range(13, 22)
UNREMARKABLE, TILE_STEPS, TILE_IS_LISTED, TILE_IS_LOOKED_UP = range(22, 26)
# and where each section of the scratch memory starts.
STATES, SPIKES, SPIKE_BITS, POOL_TOTALS, CODED_INPUT, BLOCK_STARTS, ACTIVE_PAIRS, _HEADER = range(26, 34)

# A tile's currents come from a list of tasks. Each covers runs up to the next task's first.
KIND, LANE, FIRST_RUN, TASK_FIELDS = range(4)
FIRST_SOURCE, END_SOURCE, WEIGHTS, RUN_FIELDS = range(4)

# Rows of TILE values: what is fixed for a tile, and what changes during a run.
BIAS, THRESHOLD, START, FAN_OUT, CONSTANT_SIZE = range(0, 5 * TILE, TILE)
DRIVE, POTENTIAL, COUNT, RETRACTED, STATE_SIZE = range(0, 5 * TILE, TILE)
# The scratch memory opens with a window of one tile's currents, then of a max pool's largest totals.
LARGEST = WINDOW * TILE


@dataclass(frozen=True, eq=False)
class Plan:
    table: np.ndarray  # int64
    constants: np.ndarray  # int32, CONSTANT_SIZE a tile
    weights: np.ndarray  # int16
    layouts: dict[str, Layout]
    scratch_size: int  # in int32

    @property
    def slot_count(self) -> int:
        return int(self.table[TILE_COUNT]) * TILE


def make_plan(circuit: Circuit, exit_margins: np.ndarray) -> Plan:
    layouts, slot_count = {INPUT: Layout.of_input(circuit.grids[INPUT])}, 0
    for population in circuit.populations:
        layouts[population.name] = Layout.of_neurons(population.grid, slot_count)
        slot_count = layouts[population.name].end
    if slot_count > MOST_SLOTS:
        raise SpikewrightError(f"the network needs {slot_count:,} neurons; the engine's limit is {MOST_SLOTS:,}")
    tiles, readout = slot_count // TILE, layouts[circuit.readout.name]
    first_tasks, tasks, runs, weights, is_read = _tasks(circuit, layouts, tiles)
    order, offsets, gains = _input_tables(circuit, layouts[INPUT])
    logit_slots = readout.slots.ravel()[circuit.output_order]
    exit_margins = np.pad(exit_margins, (0, circuit.run_steps - circuit.timesteps), constant_values=np.inf)
    # A chip's delays only shift each population in time, so here all start together and the deep ones end sooner.
    tile_steps = np.repeat(
        [timing.active_steps for timing in circuit.schedule.values()],
        [(layouts[name].end - layouts[name].first) // TILE for name in circuit.schedule],
    )
    offsets, gains, units, margins = (
        each.ravel().view(np.int64) for each in (offsets, gains, circuit.logit_units, exit_margins)
    )
    sections = [first_tasks, tasks, runs, order, offsets, gains, logit_slots, units, margins]
    sections += [np.array(unremarkable_range(circuit.input)), tile_steps, *is_read]
    scratch = [
        2 * WINDOW * TILE,
        tiles * STATE_SIZE,
        slot_count * WINDOW // 2,
        slot_count * WINDOW // 32,
        int(np.count_nonzero(tasks[:, KIND] == POOL_TAP)) * TILE,
        len(order) // 2,
        slot_count // BLOCK + 1,
        slot_count + BLOCK,  # Listing writes a whole vector past the last pair.
    ]
    *scratch_starts, scratch_size = np.cumsum(scratch)
    neuron, arithmetic = circuit.neuron, circuit.arithmetic
    assert isinstance(neuron, IntegrateAndFire)
    header = [
        *(circuit.run_steps, circuit.timesteps, tiles, readout.first // TILE, len(order), logit_slots.size),
        *(neuron.signed, neuron.reset == "hard", arithmetic.is_strict),
        *(arithmetic.potential_limit or 0, circuit.potential_limit(circuit.readout) or 0),
        *(astuple(arithmetic.bias_format) if arithmetic.bias_format else (0, 0)),
        *np.cumsum([_HEADER] + [section.size for section in sections[:-1]]),
        *scratch_starts,
    ]
    table = np.concatenate([header, *(section.ravel() for section in sections)], dtype=np.int64)
    return Plan(table, _constants(circuit, layouts, tiles), weights, layouts, int(scratch_size))


def _input_tables(circuit: Circuit, layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each input slot, the value that it takes, and its offset and gain. Padding has a gain of zero."""
    size, slots = round_up(layout.grid[1] * layout.row, CELLS), layout.slots
    order, offsets, gains = np.zeros(size, np.int64), np.zeros(size), np.zeros(size)
    order[slots] = circuit.input.order
    offsets[slots], gains[slots] = circuit.input.offset[:, None, None], circuit.input.gain[:, None, None]
    return order, offsets, gains


def _constants(circuit: Circuit, layouts: dict[str, Layout], tiles: int) -> np.ndarray:
    constants = aligned(tiles * CONSTANT_SIZE, np.int32)
    constants.reshape(-1, CONSTANT_SIZE)[:, THRESHOLD : THRESHOLD + TILE] = NEVER  # for the padding
    for population in circuit.populations:
        tile, lane = np.divmod(layouts[population.name].slots, TILE)
        places = tile * CONSTANT_SIZE + lane
        constants[places + BIAS] = population.bias
        constants[places + THRESHOLD] = population.threshold[:, None, None]
        constants[places + START] = population.start[:, None, None]
        constants[places + FAN_OUT] = circuit.fan_outs[population.name]
    return constants


def _tasks(circuit: Circuit, layouts: dict[str, Layout], tiles: int) -> tuple[np.ndarray, ...]:
    """Each tile's first task, the tasks, their runs, the weights that those point into, and how each tile is read."""
    is_read = np.zeros((2, tiles), np.int64)  # as listed pairs, and through tables
    # Rows of tile, pool tap, kind and lane, which name a task, and then a run's fields. The first closes the list.
    rows, weights, used = [np.array([[tiles, 0, ANALOGUE, 0, 0, 0, 0]])], [np.zeros(0, np.int16)], 0
    for population in circuit.populations:
        target = layouts[population.name]
        for index, projection in enumerate(population.projections):
            source, tap = layouts[projection.source], index * population.is_max_pool
            for kind, packed, width, runs in packed_runs(circuit, projection, source, target):
                (slot, first, end, origin), is_tabled = runs.T, kind in (NARROW_TABLES, WIDE_TABLES)
                granule = BYTE if is_tabled else source.granule
                run = first // granule, end // granule, used - origin * width
                if kind != ANALOGUE:
                    is_read[int(is_tabled), source.first // TILE : source.end // TILE] = 1
                rows.append(np.stack(np.broadcast_arrays(slot // TILE, tap, kind, slot % TILE, *run), axis=1))
                weights.append(packed.ravel())
                used += packed.size
                if used % (2 * BLOCK):  # keeps every row of paired weights on one cache line
                    weights.append(np.zeros(BLOCK, np.int16))
                    used += BLOCK
            if population.is_max_pool:
                pooling = np.arange(target.first // TILE, target.end // TILE)
                rows.append(np.stack(np.broadcast_arrays(pooling, tap, POOL_TAP, 0, 0, 0, 0), axis=1))
    table = np.concatenate(rows)
    table = table[np.lexsort(table[:, 3::-1].T)]
    first_runs = np.flatnonzero(np.diff(table[:, :4], axis=0, prepend=-1).any(axis=1))
    tasks = np.column_stack([table[first_runs, 2:4], first_runs])
    pool_taps = np.flatnonzero(tasks[:, KIND] == POOL_TAP)
    tasks[pool_taps, LANE] = np.arange(len(pool_taps)) * TILE
    first_tasks = np.searchsorted(table[first_runs, 0], np.arange(tiles + 1))
    return first_tasks, tasks, table[:, 4:], np.concatenate(weights, out=aligned(used, np.int16)), is_read
