"""The compiled engine for temporal codes. It works out each neuron's level, from which its spikes follow."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from spikewright.engine.compiled import CompiledEngine
from spikewright.engine.jit import announcing_compilation
from spikewright.engine.result import Quantity
from spikewright.engine.temporal.history import fill_potentials, spikes_by_step
from spikewright.engine.temporal.loop import run_samples
from spikewright.engine.temporal.planner import make_plan
from spikewright.network.batches import spans
from spikewright.network.circuit import Circuit
from spikewright.network.codes import RateCode


class CompiledLevels(CompiledEngine):
    def __init__(self, circuit: Circuit, early_exit: bool = False) -> None:
        super().__init__(circuit, early_exit, circuit.updates)
        assert not isinstance(circuit.code, RateCode)
        self._code = circuit.code
        with announcing_compilation("the spiking engine for temporal codes"):
            self._plan = make_plan(circuit)
            self._call(np.zeros((0, prod(self._input_shape)), np.float32))

    def _call(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        plan = self._plan
        scratch, flat, logits, counts = self._arrays(x, plan.scratch_size, np.uint8)
        status = run_samples(plan.table, scratch, flat, logits.ravel(), counts, 0, len(plan.layer_names))
        self._idle.append(scratch)
        return logits, counts, status

    def _groups(self, x: np.ndarray, names: Iterable[str]) -> Iterator[tuple[slice, Any, dict[str, np.ndarray]]]:
        """For each group of samples: its rows, what `_call` returns, and the levels of these layers or inputs."""
        plan = self._plan
        # Later layers reuse a layer's memory, so the run pauses after each one that is wanted.
        ends = {name: 1 if name in self.circuit.inputs else plan.layer_names.index(name) + 1 for name in names}
        pauses = sorted({0, *ends.values(), len(plan.layer_names)})
        for rows in spans(len(x), plan.group):
            scratch, flat, logits, counts = self._arrays(x[rows], plan.scratch_size, np.uint8)
            levels, status = dict.fromkeys(ends, x), 0
            for first, end in pairwise(pauses):
                status += run_samples(plan.table, scratch, flat, logits.ravel(), counts, first, end)
                ready = (name for name in ends if ends[name] == end)
                levels |= {name: plan.buffers[name].read(scratch, len(counts)).copy("K") for name in ready}
            self._idle.append(scratch)
            yield rows, (logits, counts, status), levels

    def run_batch(self, x: np.ndarray, logits: np.ndarray, counts: np.ndarray, by_step: np.ndarray | None) -> Any:
        logits[:], counts[:], status = self._call(x)
        if by_step is not None:
            circuit, sources = self.circuit, [p.source for each in self.circuit.readouts for p in each.projections]
            for rows, _, levels in self._groups(x, sources):
                shape = rows.stop - rows.start, circuit.run_steps
                potentials = [np.zeros((*shape, *each.grid), np.int32) for each in circuit.readouts]
                for readout, into in zip(circuit.readouts, potentials, strict=True):
                    fill_potentials(circuit, self._code, readout, levels, into)
                by_step[rows] = circuit.logits_by_step(np.dstack([each.reshape(*shape, -1) for each in potentials]))
        return self._unusual(x, status)

    def trace_batch(self, x: np.ndarray, quantity: Quantity, into: dict[str, np.ndarray]) -> None:
        circuit = self.circuit
        for rows, _, levels in self._groups(x, circuit.grids):
            for name, trace in into.items():
                if quantity == "potentials":
                    fill_potentials(circuit, self._code, circuit.named[name], levels, trace[rows])
                    continue
                spikes = spikes_by_step(self._code, circuit.named[name], levels[name])
                for step, sent in zip(circuit.schedule[name].sending, spikes, strict=True):
                    trace[rows, step] = sent

    def _spikes_sent(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, int, dict[str, np.ndarray]]:
        logits, counts = np.empty((len(x), *self._logit_shape), np.float32), np.empty((len(x), 2), np.int64)
        sent, statuses = {each.name: np.zeros((), np.int32) for each in self.circuit.hidden}, 0
        for rows, answers, levels in self._groups(x, list(sent)):
            logits[rows], counts[rows], status = answers
            sent = {name: self._code.spike_counts(each).sum(0, np.int32) + sent[name] for name, each in levels.items()}
            statuses += status
        return logits, counts, statuses, sent

    def values_sent(self, x: np.ndarray, names: Iterable[str]) -> dict[str, np.ndarray]:
        groups = [levels for _, _, levels in self._groups(x, list(names))]
        return {name: np.concatenate([levels[name] for levels in groups]) for name in groups[0]}
