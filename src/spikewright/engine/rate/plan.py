"""A circuit as the flat tables that the compiled engine reads. One compiled kernel serves every network."""

from dataclasses import astuple, dataclass
from typing import Any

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
from spikewright.network.populations import NEVER, Projection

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
    gathered = _Runs(circuit, layouts, tiles)
    first_tasks, tasks, runs = gathered.as_tasks()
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
    sections += [np.array(unremarkable_range(circuit.input)), tile_steps, gathered.is_listed, gathered.is_looked_up]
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
    return Plan(table, _constants(circuit, layouts, tiles), gathered.weights, layouts, int(scratch_size))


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


class _Runs:
    """Gathers the runs of all projections, and the weights that they point into."""

    def __init__(self, circuit: Circuit, layouts: dict[str, Layout], tiles: int) -> None:
        self._circuit, self._layouts = circuit, layouts
        self.is_listed, self.is_looked_up = np.zeros((2, tiles), np.int64)  # how each tile's spikes are read
        self._weights, self._weight_count = [np.zeros(0, np.int16)], 0
        self._rows: list[np.ndarray] = []
        self._add_rows(tile=[tiles], tap=0, kind=ANALOGUE)  # This one closes the list.
        for population in circuit.populations:
            target = layouts[population.name]
            for index, projection in enumerate(population.projections):
                self._add_projection(projection, target, tap=index if population.is_max_pool else 0)
                if population.is_max_pool:
                    self._add_rows(np.arange(target.first // TILE, target.end // TILE), index, POOL_TAP)

    def _add_rows(self, tile: Any, tap: int, kind: int, lane: Any = 0, run: tuple[Any, ...] = (0, 0, 0)) -> None:
        """The first four name a task. `tap` is the place in a max pool's window."""
        self._rows.append(np.stack(np.broadcast_arrays(tile, tap, kind, lane, *run), axis=1))

    def _add_projection(self, projection: Projection, target: Layout, tap: int) -> None:
        source = self._layouts[projection.source]
        for kind, packed, width, runs in packed_runs(self._circuit, projection, source, target):
            (slot, first, end, origin), is_tabled = runs.T, kind in (NARROW_TABLES, WIDE_TABLES)
            granule = BYTE if is_tabled else source.granule
            run = first // granule, end // granule, self._weight_count - origin * width
            self._add_rows(slot // TILE, tap, kind, slot % TILE, run)
            if kind != ANALOGUE:
                (self.is_looked_up if is_tabled else self.is_listed)[source.first // TILE : source.end // TILE] = 1
            # The padding keeps every row of paired weights on one cache line.
            self._weights.append(np.pad(packed.ravel(), (0, BLOCK if packed.size % (2 * BLOCK) else 0)))
            self._weight_count += self._weights[-1].size

    @property
    def weights(self) -> np.ndarray:
        return np.concatenate(self._weights, out=aligned(self._weight_count, np.int16))

    def as_tasks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each tile's first task, the tasks, and their runs. A task has the runs of one tile, tap, kind and lane."""
        names, runs = np.split(np.concatenate(self._rows), [-RUN_FIELDS], axis=1)
        order = np.lexsort(names.T[::-1])
        first_runs = np.flatnonzero(np.diff(names[order], axis=0, prepend=-1).any(axis=1))
        tile, _, kind, lane = names[order[first_runs]].T
        is_pool_tap = kind == POOL_TAP
        lane[is_pool_tap] = np.arange(is_pool_tap.sum()) * TILE  # where its totals lie in the scratch memory
        first_tasks = np.searchsorted(tile, np.arange(len(self.is_listed) + 1))
        return first_tasks, np.column_stack([kind, lane, first_runs]), runs[order]
