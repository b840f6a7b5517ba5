"""The compiled CPU engine."""

import threading
from collections.abc import Iterable
from math import prod

import numpy as np

from spikewright.engine.base import Engine
from spikewright.engine.jit import announcing_compilation
from spikewright.engine.rate import loop
from spikewright.engine.rate.plan import aligned, make_plan
from spikewright.engine.result import Quantity, Result
from spikewright.network.circuit import Circuit

# A few milliseconds of work: enough to hide Python's share, and little enough to spread over threads.
_UPDATES_A_BATCH = 1 << 23
_VALUES_A_BATCH = 1 << 20
_NO_TRACE = np.zeros(0, np.int32)
_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)


class CompiledEngine(Engine):
    def __init__(self, circuit: Circuit, early_exit: bool = False) -> None:
        super().__init__(circuit, early_exit)
        self._plan = plan = make_plan(circuit, self.margins)
        self._input_shape, self._logit_shape = circuit.input.shape, circuit.output_order.shape
        self._is_on_chip = bool(circuit.neuron.target)
        # Each call borrows its scratch memory from here, so any number of threads may run at once.
        self._idle: list[np.ndarray] = []
        updates, values = plan.slot_count * circuit.timesteps, prod(self._input_shape)
        self.batch_size = max(1, min(_UPDATES_A_BATCH // updates, _VALUES_A_BATCH // values))
        with announcing_compilation("the spiking engine"):
            self._call(np.zeros((0, values), _FLOAT32))

    def _call(
        self, x: np.ndarray, tracing: int = loop.NOTHING, trace: np.ndarray = _NO_TRACE
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """Logits, counts as `Result` holds them, and the kernel's status."""
        plan, count = self._plan, len(x)
        logits, counts = np.empty((count, *self._logit_shape), _FLOAT32), np.empty((count, 2), _INT64)
        try:
            scratch = self._idle.pop()
        except IndexError:
            scratch = aligned(plan.scratch_size, np.int32)
        # One signature for every call means one compilation: flat, and writable as far as Numba can tell.
        flat = x.ravel() if x.flags.writeable and x.flags.aligned else x.flatten()
        status = loop.run_samples(
            plan.table, plan.constants, plan.weights, scratch, flat, logits.ravel(), counts, tracing, trace
        )
        self._idle.append(scratch)
        return logits, counts, status

    def run_ready(self, x: np.ndarray) -> Result | None:
        """A short cut for live data: one small batch that is fit to run as it is. None for anything else."""
        if x.dtype != _FLOAT32 or x.shape[1:] != self._input_shape or len(x) > self.batch_size:
            return None
        logits, counts, status = self._call(x)
        if status == loop.NOT_FINITE:
            return None
        if status or self._is_on_chip:
            self.warn_of_limits(status, logits)
        return Result(logits, counts)

    def run_batch(self, x: np.ndarray, logits: np.ndarray, counts: np.ndarray, by_step: np.ndarray | None) -> int:
        if by_step is None:
            logits[:], counts[:], clipped = self._call(x)
            return clipped
        circuit, readout = self.circuit, self._plan.layouts[self.circuit.readout.name]
        trace = np.empty((len(x), circuit.run_steps, readout.end - readout.first), np.int32)
        logits[:], counts[:], clipped = self._call(x, loop.READOUT_POTENTIALS, trace.ravel())
        by_step[:] = circuit.logits_by_step(trace[:, : circuit.timesteps, readout.slots.ravel() - readout.first])
        return clipped

    def trace_batch(self, x: np.ndarray, quantity: Quantity) -> dict[str, np.ndarray]:
        trace = np.zeros((len(x), self.circuit.run_steps, self._plan.slot_count), np.int32)
        self._call(x, loop.COUNTS if quantity == "spikes" else loop.POTENTIALS, trace.ravel())
        is_spikes = quantity == "spikes"
        traces = self._by_population(np.diff(trace.astype(np.int8), axis=1, prepend=np.int8(0)) if is_spikes else trace)
        # The kernel counts each population's steps from its own start.
        for population in self.circuit.populations:
            if delay := self.circuit.delays[population.name]:
                shifted = traces[population.name] = np.roll(traces[population.name], delay, axis=1)
                shifted[:, :delay] = 0 if is_spikes else population.start[:, None, None]
        return traces

    def spike_counts(self, x: np.ndarray, names: Iterable[str]) -> dict[str, np.ndarray]:
        """These layers' net spikes for each of a few float32 samples, without a trace of every step."""
        counts = np.zeros((len(x), self._plan.slot_count), np.int32)
        self._call(x, loop.FINAL_COUNTS, counts.ravel())
        return {name: counts.take(self._plan.layouts[name].slots, axis=-1) for name in names}

    def activity(self, x: np.ndarray, threads: int | None) -> tuple[Result, dict[str, np.ndarray]]:
        """A run, and the spikes of either sign that each neuron sent over all of its samples."""
        result = Result.empty(len(x), self._logit_shape)
        totals, adding = np.zeros(self._plan.slot_count, _INT64), threading.Lock()

        def work(batch: np.ndarray, rows: slice) -> int:
            sent = np.zeros(len(totals), np.int32)
            result.logits[rows], result.counts[rows], clipped = self._call(batch, loop.ACTIVITY, sent)
            with adding:
                np.add(totals, sent, out=totals)
            return clipped

        self.warn_of_limits(self.each_batch(x, threads, work), result.logits)
        return result, self._by_population(totals)

    def _by_population(self, by_slot: np.ndarray) -> dict[str, np.ndarray]:
        layouts = self._plan.layouts
        return {each.name: by_slot.take(layouts[each.name].slots, axis=-1) for each in self.circuit.populations}
