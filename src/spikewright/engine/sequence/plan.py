"""A network that lives in time as one flat table, and the layout of its state. Both are int32.

Neurons are numbered position by position, with their channels together and padded to whole vectors. The input's cells
keep the order of its frames. What a source sent in its latest steps lies in a ring of slots. A slot has a bit for each
neuron that sent anything and, for a source of values, then has the values.
"""

from dataclasses import dataclass
from math import ceil, prod

import numpy as np

from spikewright.engine.memory import Table, aligned, round_up
from spikewright.engine.sequence.bits import WORDS_A_LOAD
from spikewright.engine.sequence.lanes import LANES
from spikewright.engine.sequence.panels import CHUNK, PANEL_NEURONS, make_panels
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid, Kernel
from spikewright.network.sequence import Connection, NeuronLayer, SequenceCircuit
from spikewright.network.sequence_numbers import SPIKE_VALUE, STATE_LIMIT

# A ring: where it starts in the state, its slots less one, and where in a slot the values start and the slot ends.
RING, SLOT_MASK, VALUES, SLOT_SIZE, RING_FIELDS = range(5)
# The table opens with the input's ring, and then these. The input's scale and limit are float32.
INPUT_CELLS, INPUT_SCALE, INPUT_LIMIT, STATE_SIZE, LAYER_COUNT, LAYERS = range(RING_FIELDS, RING_FIELDS + 6)
READOUT, OUTPUT_COUNT, OUTPUT_NEURONS, OUTPUT_UNITS, IS_IN_ORDER, _HEADER_FIELDS = range(LAYERS + 1, LAYERS + 7)
# A layer opens with its ring. Its parameters repeat after PERIOD words. ARRIVALS gathers the next step's current,
# and PRODUCTS, in 64 bits, the values times their weights. Only integrators, which are 64-bit, keep CURRENTS apart.
# Where nothing leaks, the arrivals go straight into the POTENTIALS.
KIND, NEURONS, PARAMETERS, PERIOD, RESET_KEEPS, COUNTS, SHIFT = range(RING_FIELDS, RING_FIELDS + 7)
ARRIVALS, PRODUCTS, CURRENTS, POTENTIALS, CONNECTION_COUNT, CONNECTIONS, LAYER_FIELDS = range(SHIFT + 1, SHIFT + 8)
# A layer is ALIKE if it is large and without a leak, and its neurons fill whole words and have the same parameters.
# A FINE_CURRENT layer is a current-based one with a `current_shift`.
ALIKE, NO_LEAK, LEAKY, CURRENT_BASED, FINE_CURRENT, INTEGRATOR = range(6)
_FEWEST_ALIKE = 512
# The parameters of a vector of neurons are these rows. A neuron fires above its THRESHOLD.
BIAS, THRESHOLD, RESET_ADDS, FLOOR, POTENTIAL_LEAK, CURRENT_LEAK, DRIVE, CURRENT_SHIFT = range(0, 8 * LANES, LANES)
PARAMETER_SIZE = 8 * LANES
NO_FLOOR = -(2**31)  # of an integrator
# A connection opens with its source's ring. WORDS counts the 64-bit words of a slot's bits, without the padding.
DELAY, WORDS, HAS_VALUES, CELLS, IS_DENSE, FEWEST_IN_BULK = range(RING_FIELDS, RING_FIELDS + 6)
# Unless that last is zero, so many values or more are multiplied at once. The table then has the FAN_OUTS of the
# SOURCES and, if the connection is dense, its PANELS. The state has the values' DIGITS, the 64-bit SUMS that they gave,
# and bits for the panels' USED_ROWS and for the OTHERS that were sent.
SOURCES, FAN_OUTS, PANEL_COUNT, PANELS = range(FEWEST_IN_BULK + 1, FEWEST_IN_BULK + 5)
DIGITS, SUMS, USED_ROWS, OTHERS, CONNECTION_FIELDS = range(PANELS + 1, PANELS + 6)
# Bulk takes a pass over all sources and one over all neurons. It pays if one source in so many sends, each neuron
# hears so many of them, and there are so many multiplications in all.
_SPARSEST_BULK, _FEWEST_HEARD_IN_BULK, _SMALLEST_BULK = 16, 16, 4096
# CELLS has these for each source neuron. Its RUNS are a count, and then that many stretches of targets whose weights
# lie together too, each as the first target, the first weight, and the length. In a dense layer, one run covers all.
FIRST_WEIGHT, FIRST_TARGET, RUNS, FAN_OUT, CELL_FIELDS = range(5)
RUN_FIELDS = 3
# The state opens with the number of the step, which wraps. From FIRST_COUNT on, it has two 64-bit counts a layer.
STEP, FIRST_COUNT = 0, 2
ADDITIONS, MULTIPLICATIONS, COUNT_FIELDS = range(3)


@dataclass(frozen=True, eq=False)
class Plan:
    table: np.ndarray
    fresh_state: np.ndarray
    numbers: dict[str, np.ndarray]  # each neuron's number among those of all layers, on its layer's grid
    neuron_count: int  # with the padding
    has_panels: bool

    def new_states(self, group: int) -> np.ndarray:
        states = aligned(group * len(self.fresh_state), np.int32)
        states.reshape(group, -1)[:] = self.fresh_state
        return states


def make_plan(circuit: SequenceCircuit) -> Plan:
    return _Planner(circuit).plan()


def _padded_count(grid: Grid) -> int:
    return round_up(grid[0], LANES) * prod(grid[1:])


def _numbering(grid: Grid) -> np.ndarray:
    return np.arange(_padded_count(grid)).reshape(*grid[1:], -1).transpose(2, 0, 1)[: grid[0]]


def _in_engine_order(values: np.ndarray | int, grid: Grid, padding: int = 0) -> np.ndarray:
    ordered = np.full(_padded_count(grid), padding, np.int64)
    ordered[_numbering(grid)] = values
    return ordered


class _Planner:
    def __init__(self, circuit: SequenceCircuit) -> None:
        self._circuit, self._table = circuit, Table(_HEADER_FIELDS)
        self._state = Table(FIRST_COUNT + 2 * COUNT_FIELDS * len(circuit.layers))
        self._numbers = {each.name: _numbering(each.grid) for each in circuit.layers}
        self._numbers[INPUT] = np.arange(prod(circuit.input_shape)).reshape(circuit.grids[INPUT])
        self._sizes = {each.name: _padded_count(each.grid) for each in circuit.layers}
        self._sizes[INPUT] = prod(circuit.input_shape)
        self._rings = {name: self._ring(name) for name in circuit.grids}
        self._has_panels = False

    def plan(self) -> Plan:
        circuit, table = self._circuit, self._table
        readout, order = circuit.readout, circuit.output_order.ravel()
        layers = table.add([self._layer(each) for each in circuit.layers])
        neurons = self._numbers[readout.name].ravel()[order]
        fresh_state = self._state.finished([])
        header = [
            *self._rings[INPUT],
            self._sizes[INPUT],
            *np.array([circuit.input_gain * SPIKE_VALUE, circuit.largest_input], np.float32).view(np.int32),
            len(fresh_state),
            len(circuit.layers),
            layers,
            layers + circuit.layers.index(readout) * LAYER_FIELDS,
            len(order),
            table.add(neurons),
            table.add(np.broadcast_to(readout.unit, readout.grid).ravel()[order].astype(np.float64)),
            np.array_equal(neurons, np.arange(len(order))),
        ]
        numbers, count = {}, 0
        for each in circuit.layers:
            numbers[each.name], count = self._numbers[each.name] + count, count + self._sizes[each.name]
        return Plan(table.finished(header), fresh_state, numbers, count, self._has_panels)

    def _ring(self, name: str) -> list[int]:
        slots = 1 << self._circuit.longest_delays.get(name, 0).bit_length()
        bits = round_up(self._sizes[name], 64 * WORDS_A_LOAD) // 32
        slot_size = bits + self._circuit.sends_values(name) * round_up(self._sizes[name], LANES)
        return [self._state.add(np.zeros(slots * slot_size, np.int32)), slots - 1, bits, slot_size]

    def _layer(self, layer: NeuronLayer) -> list[int]:
        grid, size, state = layer.grid, self._sizes[layer.name], self._state
        parameters, start = _parameters(layer), _in_engine_order(layer.start, grid)
        kind = _kind(layer, parameters)
        hears_values = any(self._circuit.sends_values(each.source) for each in layer.connections)
        # A group's last vector may reach past the layer's last neuron.
        potentials = state.add(np.pad(start if layer.fires else start.view(np.int32), (0, LANES)))
        has_own_arrivals = kind not in (ALIKE, NO_LEAK)
        return [
            *self._rings[layer.name],
            kind,
            size,
            self._table.add(parameters),
            parameters.size,
            -(layer.reset == "soft"),
            FIRST_COUNT + 2 * COUNT_FIELDS * self._circuit.layers.index(layer),
            layer.shift,
            state.add(np.pad(_in_engine_order(layer.bias, grid), (0, LANES))) if has_own_arrivals else potentials,
            state.add(np.zeros(2 * (size + LANES) * (hears_values or not layer.fires), np.int32)),
            state.add(np.zeros(2 * size * (not layer.fires), np.int32)),
            potentials,
            len(layer.connections),
            self._table.add([self._connection(each) for each in layer.connections]),
        ]

    def _connection(self, connection: Connection) -> list[int]:
        kernel, name = connection.kernel, connection.source
        source = self._circuit.grids[name]
        weights, tap_places = _weights_by_source(kernel)
        runs, run_starts = _runs(kernel, source, tap_places, weights.shape[-1])
        channels = np.arange(source[0])[:, None, None]
        first_weight = self._table.add(weights)
        fields = np.broadcast_arrays(
            first_weight + channels * weights[0].size,
            channels // kernel.weight.shape[1] * (kernel.grid[0] // kernel.groups),
            self._table.add(runs) + run_starts,
            kernel.fan_out(source),
        )
        cells = np.zeros((self._sizes[name], CELL_FIELDS), np.int32)
        cells[self._numbers[name]] = np.stack(fields, -1)
        is_dense = kernel.size == (1, 1) and kernel.groups == 1 and bool((runs[run_starts] == 1).all())
        if is_dense:
            cells[self._numbers[name], FIRST_WEIGHT] += runs[run_starts + 2].astype(np.int32)
        words = round_up(self._sizes[name], 64) // 64
        has_values = self._circuit.sends_values(name)
        common = [*self._rings[name], connection.delay, words, has_values, self._table.add(cells), is_dense]
        neurons, synapses = _padded_count(kernel.grid), max(int(cells[:, FAN_OUT].sum()), 1)
        share = max(1 / _SPARSEST_BULK, max(_FEWEST_HEARD_IN_BULK * neurons, _SMALLEST_BULK) / synapses)
        if not has_values or share > 1:
            return common + [0] * (CONNECTION_FIELDS - len(common))
        matrix = np.zeros((len(cells) * is_dense, neurons), np.int32)
        if is_dense:
            senders = self._numbers[name].ravel()
            matrix[senders] = weights.reshape(-1, neurons)[(cells[senders, FIRST_WEIGHT] - first_weight) // neurons]
        return [*common, ceil(share * len(cells)), *self._bulk(matrix, cells[:, FAN_OUT])]

    def _bulk(self, matrix: np.ndarray, fan_outs: np.ndarray) -> list[int]:
        """A connection's fields from SOURCES on. `matrix` is (sources, neurons), with no rows unless it is dense."""
        panels, sources = make_panels(matrix, self._table), round_up(len(fan_outs), CHUNK)
        self._has_panels |= len(panels) > 0
        sums = 2 * round_up(matrix.shape[1] + LANES, PANEL_NEURONS)
        bits = round_up(sources, 64 * WORDS_A_LOAD) // 32
        return [
            len(fan_outs),
            self._table.add(np.pad(fan_outs, (0, sources - len(fan_outs)))),
            len(panels),
            self._table.add(panels),
            *(self._state.add(np.zeros(size, np.int32)) for size in (sources, sums, sources // 64, bits)),
        ]


def _kind(layer: NeuronLayer, parameters: np.ndarray) -> int:
    if not layer.fires:
        return INTEGRATOR
    if layer.current_shift.any():
        return FINE_CURRENT
    if layer.has_current or layer.leaks or layer.drive.any():
        return CURRENT_BASED if layer.has_current else LEAKY
    size, are_alike = prod(layer.grid), (parameters == parameters[:1, :, :1]).all()
    return ALIKE if are_alike and size >= _FEWEST_ALIKE and size % 64 == layer.grid[0] % LANES == 0 else NO_LEAK


def _parameters(layer: NeuronLayer) -> np.ndarray:
    """As (vectors, parameter, lane): for one position if all have the same. The padding never fires."""
    threshold = 0 if layer.threshold is None else layer.threshold - (not layer.is_strict)
    floor = (-STATE_LIMIT if layer.fires else NO_FLOOR) if layer.floor is None else layer.floor
    reset_adds = layer.reset_value if layer.reset == "hard" else -layer.reset_value
    leaks = layer.potential_leak, layer.current_leak
    rows = layer.bias, threshold, reset_adds, floor, *leaks, layer.drive, layer.current_shift
    is_shared = all(np.shape(each)[1:] in ((), (1, 1)) for each in rows)
    grid = (layer.grid[0], 1, 1) if is_shared else layer.grid
    return np.stack([_in_engine_order(each, grid).reshape(-1, LANES) for each in rows], 1)


def _weights_by_source(kernel: Kernel) -> tuple[np.ndarray, np.ndarray]:
    """The weights as (source channel, tap row, tap column, its group's padded outputs), and each column's place.

    Columns are ordered so that those that one source cell has to neighbouring targets are neighbours too.
    """
    columns = np.arange(kernel.weight.shape[3])
    order = np.lexsort((-columns, columns * kernel.dilation[1] % kernel.stride[1]))
    weights = kernel.by_source()[:, :, order]
    return np.pad(weights, [(0, 0)] * 3 + [(0, -weights.shape[-1] % LANES)]), np.argsort(order)


def _runs(kernel: Kernel, source: Grid, tap_places: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The runs of all source positions end to end, and where each position's start. A tap has `width` weights."""
    channels = round_up(kernel.grid[0], LANES)
    reach, by_column = kernel.reach(1), []
    for column in range(source[2]):
        stretches: list[list[int]] = []
        for target, tap in np.argwhere(reach == column).tolist():
            first_target, first_weight = target * channels, tap_places[tap] * width
            if stretches and first_target - stretches[-1][0] == first_weight - stretches[-1][1] == stretches[-1][2]:
                stretches[-1][2] += width
            else:
                stretches.append([first_target, first_weight, width])
        by_column.append(np.array(stretches, np.int64).reshape(-1, RUN_FIELDS))
    reach, row_sizes, parts = kernel.reach(0), (kernel.size[1] * channels, len(tap_places) * width), []
    for row in range(source[1]):
        offsets = np.pad(np.argwhere(reach == row) * row_sizes, [(0, 0), (0, 1)])
        parts += [np.append(len(offsets) * len(each), offsets[:, None] + each) for each in by_column]
    starts = np.cumsum([0, *map(len, parts[:-1])])
    return np.concatenate(parts), starts.reshape(source[1:])
