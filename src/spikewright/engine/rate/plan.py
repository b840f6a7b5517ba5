"""A circuit as the flat tables that the compiled engine reads. One compiled kernel serves every network."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass

import numpy as np

from spikewright.engine.input_range import unremarkable_range
from spikewright.engine.inputs import CELLS
from spikewright.engine.memory import aligned, round_up
from spikewright.engine.rate.layout import BYTE, TILE, Layout
from spikewright.engine.rate.tasks import make_tasks
from spikewright.errors import SpikewrightError
from spikewright.network.circuit import Circuit
from spikewright.network.float_network import INPUT
from spikewright.network.neurons import IntegrateAndFire
from spikewright.network.populations import NEVER

WINDOW = 32
"""Steps that a layer runs before the next one does."""
WORD_STEPS = 8
"""A word of 64 bits holds the spikes of eight neurons, with a byte for each of this many steps. A plane holds such a
word for every eight neurons, for spikes of one sign. A window's planes of +1 spikes come first, then those of -1."""
PLANES_A_SIGN = WINDOW // WORD_STEPS
MOST_SLOTS = 1 << 27

# `Plan.table` opens with these fields: sizes, of which FIRST_KEPT is the last tile that uses the first state,
STEPS, LOGIT_STEPS, TILE_COUNT, READOUT_TILE, INPUTS, LOGITS, PLANE_TILES, LIST_SIZE, FIRST_KEPT = range(9)
# the neuron and the arithmetic, where a limit or a mantissa of zero means none,
SIGNED, HARD_RESET, IS_STRICT, LIMIT, READOUT_LIMIT, BIAS_MANTISSA, BIAS_EXPONENT = range(9, 16)
# where each of its own sections starts,
FIRST_TASKS, TASKS, RUNS, INPUT_ORDER, INPUT_OFFSETS, INPUT_GAINS, LOGIT_SLOTS, LOGIT_UNITS, MARGINS = range(16, 25)
UNREMARKABLE, TILE_STEPS, TILE_CONSTANTS = range(25, 28)
# and where each section of the scratch memory starts.
STATES, WORDS, OCCUPIED, POOL_TOTALS, LISTS, CODED_INPUT, _HEADER = range(28, 35)

# Rows of TILE values: what is fixed for a tile, and what changes during a run.
BIAS, THRESHOLD, START, FAN_OUT, CONSTANT_SIZE = range(0, 5 * TILE, TILE)
DRIVE, POTENTIAL, COUNT, RETRACTED, STATE_SIZE = range(0, 5 * TILE, TILE)
# The scratch memory opens with a window of one tile's currents, and one of a max pool's largest totals. Then come
# the lengths of the lists for each sign and step, and whether any of them is not empty.
LARGEST, LIST_LENGTHS = WINDOW * TILE, 2 * WINDOW * TILE
ANY_LISTED = LIST_LENGTHS + 2 * WINDOW


@dataclass(frozen=True, eq=False)
class Plan:
    table: np.ndarray  # int64
    constants: np.ndarray  # int32, CONSTANT_SIZE for each tile that differs from all before it
    weights: np.ndarray  # int16
    layouts: dict[str, Layout]
    scratch_size: int  # in int32

    @property
    def slot_count(self) -> int:
        return int(self.table[TILE_COUNT]) * TILE


def make_plan(circuit: Circuit, exit_margins: np.ndarray, rates: Mapping[str, float]) -> Plan:
    layouts, slot_count = {INPUT: Layout.of_input(circuit.grids[INPUT])}, 0
    for population in circuit.populations:
        layouts[population.name] = Layout.of_neurons(population.grid, slot_count)
        slot_count = layouts[population.name].end
    if slot_count > MOST_SLOTS:
        raise SpikewrightError(f"the network needs {slot_count:,} neurons; the engine's limit is {MOST_SLOTS:,}")
    tiles, readout = slot_count // TILE, layouts[circuit.readout.name]
    tasks = make_tasks(circuit, layouts, tiles, rates)
    constants, tile_constants = _constants(circuit, layouts, tiles)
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
    sections = [tasks.firsts, tasks.fields, tasks.runs, order, offsets, gains, logit_slots, units, margins]
    sections += [np.array(unremarkable_range(circuit.input)), tile_steps, tile_constants]
    # In a run of one window, no hidden tile needs its state again. All then use the same, which stays in the cache.
    is_one_window = circuit.run_steps <= WINDOW and (exit_margins == np.inf).all()
    first_kept = readout.first // TILE if is_one_window else 0
    # Both are read or written a little past their ends. Odd sizes keep them out of each other's cache sets.
    plane_tiles, list_size = (tiles + 8) | 1, round_up(tasks.longest_list + BYTE, 64) + 32
    planes = 2 * PLANES_A_SIGN
    scratch = [
        round_up(ANY_LISTED + 1, TILE),
        (tiles - first_kept) * STATE_SIZE,
        planes * plane_tiles * TILE * WORD_STEPS // 32,
        round_up(planes * plane_tiles, 64) // 4,
        tasks.pool_taps * TILE,
        (1 + circuit.has_signed_spikes) * WINDOW * list_size // 2,
        len(order) // 2,
    ]
    *scratch_starts, scratch_size = np.cumsum(scratch)
    neuron, arithmetic = circuit.neuron, circuit.arithmetic
    assert isinstance(neuron, IntegrateAndFire)
    header = [
        *(circuit.run_steps, circuit.timesteps, tiles, readout.first // TILE, len(order), logit_slots.size),
        *(plane_tiles, list_size, first_kept),
        *(neuron.signed, neuron.reset == "hard", arithmetic.is_strict),
        *(arithmetic.potential_limit or 0, circuit.potential_limit(circuit.readout) or 0),
        *(astuple(arithmetic.bias_format) if arithmetic.bias_format else (0, 0)),
        *np.cumsum([_HEADER] + [section.size for section in sections[:-1]]),
        *scratch_starts,
    ]
    table = np.concatenate([header, *(section.ravel() for section in sections)], dtype=np.int64)
    return Plan(table, constants, tasks.weights, layouts, int(scratch_size))


def _input_tables(circuit: Circuit, layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each input slot, the value that it takes, and its offset and gain. Padding has a gain of zero."""
    size, slots = round_up(layout.grid[1] * layout.row, CELLS), layout.slots
    order, offsets, gains = np.zeros(size, np.int64), np.zeros(size), np.zeros(size)
    order[slots] = circuit.input.order
    offsets[slots], gains[slots] = circuit.input.offset[:, None, None], circuit.input.gain[:, None, None]
    return order, offsets, gains


def _constants(circuit: Circuit, layouts: dict[str, Layout], tiles: int) -> tuple[np.ndarray, np.ndarray]:
    """The constants, and where each tile's start. Most tiles of a convolution have the same, and share them."""
    by_tile = np.zeros((tiles, CONSTANT_SIZE), np.int32)
    by_tile[:, THRESHOLD : THRESHOLD + TILE] = NEVER  # for the padding
    for population in circuit.populations:
        tile, lane = np.divmod(layouts[population.name].slots, TILE)
        by_tile[tile, lane + BIAS] = population.bias
        by_tile[tile, lane + THRESHOLD] = population.threshold[:, None, None]
        by_tile[tile, lane + START] = population.start[:, None, None]
        by_tile[tile, lane + FAN_OUT] = circuit.fan_outs[population.name]
    starts: dict[bytes, int] = {}
    tile_starts = np.array([starts.setdefault(each.tobytes(), len(starts) * CONSTANT_SIZE) for each in by_tile])
    constants = aligned(len(starts) * CONSTANT_SIZE, np.int32)
    constants[:] = np.frombuffer(b"".join(starts), np.int32)
    return constants, tile_starts
