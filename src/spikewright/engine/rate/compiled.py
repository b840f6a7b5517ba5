"""The compiled engine for the rate code."""

from collections.abc import Iterable, Mapping
from math import prod
from typing import Any

import numpy as np

from spikewright.engine.compiled import CompiledEngine
from spikewright.engine.jit import announcing_compilation
from spikewright.engine.rate import firing, loop
from spikewright.engine.rate.plan import make_plan
from spikewright.engine.result import Quantity
from spikewright.network.circuit import Circuit

_NO_TRACE = np.zeros(0, np.int32)


class CompiledRates(CompiledEngine):
    def __init__(self, circuit: Circuit, early_exit: bool = False, rates: Mapping[str, float] | None = None) -> None:
        self._plan = make_plan(circuit, circuit.margins_by_step(early_exit), rates or {})
        super().__init__(circuit, early_exit, self._plan.slot_count * circuit.timesteps)
        with announcing_compilation("the spiking engine"):
            self._call(np.zeros((0, prod(self._input_shape)), np.float32))

    def _call(
        self, x: np.ndarray, tracing: int = firing.NOTHING, trace: np.ndarray = _NO_TRACE
    ) -> tuple[np.ndarray, np.ndarray, int]:
        plan = self._plan
        scratch, flat, logits, counts = self._arrays(x, plan.scratch_size, np.int32)
        status = loop.run_samples(
            plan.table, plan.constants, plan.weights, scratch, flat, logits.ravel(), counts, tracing, trace
        )
        self._idle.append(scratch)
        return logits, counts, status

    def run_batch(self, x: np.ndarray, logits: np.ndarray, counts: np.ndarray, by_step: np.ndarray | None) -> Any:
        if by_step is None:
            logits[:], counts[:], status = self._call(x)
            return self._unusual(x, status)
        circuit, readout = self.circuit, self._plan.layouts[self.circuit.readout.name]
        trace = np.empty((len(x), circuit.run_steps, readout.end - readout.first), np.int32)
        logits[:], counts[:], status = self._call(x, firing.READOUT_POTENTIALS, trace.ravel())
        by_step[:] = circuit.logits_by_step(trace[:, : circuit.timesteps, readout.slots.ravel() - readout.first])
        return self._unusual(x, status)

    def trace_batch(self, x: np.ndarray, quantity: Quantity, into: dict[str, np.ndarray]) -> None:
        trace = np.zeros((len(x), self.circuit.run_steps, self._plan.slot_count), np.int32)
        self._call(x, firing.COUNTS if quantity == "spikes" else firing.POTENTIALS, trace.ravel())
        is_spikes = quantity == "spikes"
        by_slot = np.diff(trace.astype(np.int8), axis=1, prepend=np.int8(0)) if is_spikes else trace
        for name, values in self._by_population(by_slot, into).items():
            # The loop counts each population's steps from its own start.
            steps = self.circuit.schedule[name].sending
            into[name][:, steps.start :] = values[:, : len(steps)]
            if not is_spikes:
                into[name][:, : steps.start] = self.circuit.named[name].start[:, None, None]

    def values_sent(self, x: np.ndarray, names: Iterable[str]) -> dict[str, np.ndarray]:
        counts = np.zeros((len(x), self._plan.slot_count), np.int32)
        self._call(x, firing.FINAL_COUNTS, counts.ravel())
        schedule = self.circuit.schedule
        return {name: each / len(schedule[name].sending) for name, each in self._by_population(counts, names).items()}

    def _spikes_sent(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, int, dict[str, np.ndarray]]:
        sent = np.zeros(self._plan.slot_count, np.int32)
        return *self._call(x, firing.ACTIVITY, sent), self._by_population(sent, self.circuit.named)

    def _by_population(self, by_slot: np.ndarray, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: by_slot.take(self._plan.layouts[name].slots, axis=-1) for name in names}
