"""The compiled engine for networks that live in time, for batches and for live streams."""

import threading
from math import prod
from typing import Any

import numpy as np

from spikewright.engine.base import over_batches
from spikewright.engine.jit import announcing_compilation
from spikewright.engine.sequence.base import SequenceEngine, require_frames_in_range
from spikewright.engine.sequence.loop import run_step, run_steps
from spikewright.engine.sequence.plan import ADDITIONS, COUNT_FIELDS, FIRST_COUNT, MULTIPLICATIONS, make_plan
from spikewright.engine.sequence.result import SequenceResult, SequenceTally
from spikewright.errors import SpikewrightError
from spikewright.network.batches import as_numbers, checked_samples, same_but_for_ones, spans
from spikewright.network.sequence import SequenceCircuit
from spikewright.runtime.progress import progress

# Some milliseconds of work: enough to hide Python's share, and little enough for threads, Ctrl-C and flat memory.
_UPDATES_A_CALL = 1 << 22
# A small network runs several samples side by side, so that they share the reading of its table.
_BYTES_A_GROUP, _LARGEST_GROUP = 1 << 14, 8
_BYTES_A_GROUP_WITH_PANELS = 1 << 17  # These are many more weights to share.
_FLOAT32 = np.dtype(np.float32)
_CARRY_ON, _NOT_RECORDED = np.zeros(0, np.int32), np.zeros((0, 0), np.int64)


def _flat(x: np.ndarray) -> np.ndarray:
    """One signature for every call means one compilation: flat float32, and writable as far as Numba can tell."""
    if x.dtype != _FLOAT32:
        with np.errstate(over="ignore"):
            x = x.astype(_FLOAT32, "C")
    return x.ravel() if x.flags.writeable and x.flags.aligned else x.flatten()


class CompiledSequences(SequenceEngine):
    def __init__(self, circuit: SequenceCircuit) -> None:
        super().__init__(circuit)
        self.plan = make_plan(circuit)
        self._steps_a_call = max(1, _UPDATES_A_CALL // (self.plan.neuron_count + prod(circuit.input_shape)))
        group_bytes = _BYTES_A_GROUP_WITH_PANELS if self.plan.has_panels else _BYTES_A_GROUP
        self._group = int(np.clip(group_bytes // self.plan.fresh_state.nbytes, 1, _LARGEST_GROUP))
        self._idle: list[np.ndarray] = []  # Each call borrows its state from here, so that threads may run at once.
        with announcing_compilation("the spiking engine for sequences"):
            self.run(np.zeros((1, 1, *circuit.input_shape), _FLOAT32), 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledSequences, (self.circuit,)

    def batch_size(self, steps: int) -> int:
        return max(1, self._steps_a_call // steps)

    def run_batch(self, x: np.ndarray, into: SequenceResult, rows: slice, totals: np.ndarray = _NOT_RECORDED) -> None:
        """`totals` is one row, in the plan's order, to which each neuron's spikes are added."""
        try:
            state = self._idle.pop()
        except IndexError:
            state = self.plan.new_states(self._group)
        for steps in self.stretches(x.shape[1]):  # There are several only for one long sample.
            part, spikes, potentials = x[rows, steps], totals, _NOT_RECORDED
            if into.potentials:
                spikes, potentials = np.zeros((2, prod(part.shape[:2]), self.plan.neuron_count), np.int64)
            fresh, outputs = _CARRY_ON if steps.start else self.plan.fresh_state, into.outputs[rows, steps].ravel()
            if not run_steps(
                self.plan.table, fresh, state, _flat(part), outputs, into.counts[rows], spikes, potentials
            ):
                require_frames_in_range(self.circuit, x[rows, : steps.stop], rows.start)
            for name, recorded in into.potentials.items():
                layer, numbers = self.circuit.named[name], self.plan.numbers[name]
                shape = recorded[rows, steps].shape
                recorded[rows, steps] = (potentials[:, numbers] * layer.unit).reshape(shape)
                if layer.fires:
                    into.spikes[name][rows, steps] = spikes[:, numbers].reshape(shape)
        self._idle.append(state)

    def stretches(self, steps: int) -> Any:
        """That many steps in slices, each for one call of the kernel."""
        if steps <= self._steps_a_call:
            return (slice(0, steps),)
        return progress(spans(steps, self._steps_a_call), "Running")

    def activity(self, x: np.ndarray, threads: int | None = 1) -> tuple[SequenceResult, SequenceTally]:
        result = SequenceResult(self.circuit, *x.shape[:2])

        def work(rows: slice) -> np.ndarray:
            spikes = np.zeros((1, self.plan.neuron_count), np.int64)
            self.run_batch(x, result, rows, spikes)
            return spikes

        totals = over_batches(len(x), self.batch_size(x.shape[1]), threads, work)
        sent = {name: totals[0, numbers] for name, numbers in self.plan.numbers.items()}
        return result, SequenceTally(len(x), prod(x.shape[:2]), result.counts.sum(0), sent)


class Live:
    """A network that keeps its state between calls. Its memory stays the same however long it runs.

    A call with a bad frame raises, and changes nothing. Calls from several threads take turns.
    """

    def __init__(self, engine: CompiledSequences) -> None:
        circuit = engine.circuit
        self._engine, self._table, self._state = engine, engine.plan.table, engine.plan.new_states(1)
        self._frame_shape, self._output_shape = circuit.input_shape, circuit.output_order.shape
        self._turn, layers = threading.Lock(), len(circuit.layers)
        self._counts = self._state[FIRST_COUNT:].view(np.int64)[: layers * COUNT_FIELDS].reshape(1, layers, -1)
        self._frame, self._output = np.zeros(self._frame_shape, _FLOAT32), np.zeros(self._output_shape, _FLOAT32)
        self._arguments = self._table, self._state, self._frame.ravel(), self._output.ravel()
        self.steps = 0
        with announcing_compilation("the spiking engine for sequences"):
            run_step(*self._arguments)
        self.reset()

    def step(self, frame: Any) -> np.ndarray:
        """Take one step's input, in the shape of a frame, and return that step's output."""
        if type(frame) is not np.ndarray or frame.shape != self._frame_shape or frame.dtype.kind not in "fiub":
            frame = self._checked_frame(frame)
        with self._turn:
            self._frame[...] = frame
            if not run_step(*self._arguments):
                require_frames_in_range(self._engine.circuit, frame[None, None], None)
            self.steps += 1
            return self._output.copy()

    def _checked_frame(self, frame: Any) -> np.ndarray:
        array, shape = as_numbers([frame] if np.isscalar(frame) else frame, "frame"), self._frame_shape
        if not same_but_for_ones(array.shape, shape):
            raise SpikewrightError(f"the frame has shape {array.shape}, but the network takes {shape}")
        return array.reshape(shape)

    def run(self, frames: Any) -> np.ndarray:
        """As `step` for each of several frames, given as (steps, *frame), but faster. Returns (steps, *output)."""
        frames, engine = checked_samples(frames, self._frame_shape, "frames", "steps"), self._engine
        outputs = np.empty((len(frames), *self._output_shape), _FLOAT32)
        with self._turn:
            before = self._state.copy()
            try:
                for steps in engine.stretches(len(frames)):
                    arrays = self._state, _flat(frames[steps]), outputs[steps].ravel(), self._counts
                    if not run_steps(self._table, _CARRY_ON, *arrays, _NOT_RECORDED, _NOT_RECORDED):
                        require_frames_in_range(engine.circuit, frames[None, : steps.stop], None)
            except BaseException:
                self._state[:] = before
                raise
            self.steps += len(frames)
        return outputs

    def reset(self) -> None:
        """Go back to the state before the first step."""
        with self._turn:
            self._state[:], self.steps = self._engine.plan.fresh_state, 0

    @property
    def synops(self) -> int:
        """The synapses that spikes have crossed so far."""
        return int(self._counts[..., ADDITIONS].sum())

    @property
    def multiplies(self) -> int:
        """The synapses that other values have crossed so far."""
        return int(self._counts[..., MULTIPLICATIONS].sum())

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle goes on from the same state."""
        with self._turn:
            return Live, (self._engine,), (self._state.copy(), self.steps)

    def __setstate__(self, saved: tuple[np.ndarray, int]) -> None:
        self._state[:], self.steps = saved

    def __repr__(self) -> str:
        return f"<Live network after {self.steps:,} steps: frames {self._frame_shape}, outputs {self._output_shape}>"
