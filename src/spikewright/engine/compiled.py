"""What the compiled engines share: scratch memory, and the short way from a live sample to its answer."""

import threading
from abc import abstractmethod
from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np

from spikewright.engine.base import Engine
from spikewright.engine.input_range import FEWEST_FOR_A_TREND, count_unusual
from spikewright.engine.inputs import ATYPICAL, NOT_FINITE
from spikewright.engine.memory import aligned
from spikewright.engine.result import Result
from spikewright.network.circuit import Circuit

# A few milliseconds of work: enough to hide Python's share, and little enough to spread over threads.
_UPDATES_A_BATCH = 1 << 23
_VALUES_A_BATCH = 1 << 20
_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)


class CompiledEngine(Engine):
    def __init__(self, circuit: Circuit, early_exit: bool, updates: int) -> None:
        """`updates` measures the work of one sample, as `Circuit.updates` does."""
        super().__init__(circuit, early_exit)
        self._input_shape, self._logit_shape = circuit.input.shape, circuit.output_order.shape
        self._may_saturate = circuit.is_rate_coded and circuit.potential_limit(circuit.readout) is not None
        # Each call borrows its scratch memory from here, so any number of threads may run at once.
        self._idle: list[np.ndarray] = []
        self.batch_size = max(1, min(_UPDATES_A_BATCH // updates, _VALUES_A_BATCH // prod(self._input_shape)))

    @abstractmethod
    def _call(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """For float32 samples: the logits, the counts as `Result` holds them, and the status of `engine.inputs`."""

    @abstractmethod
    def _spikes_sent(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, int, dict[str, np.ndarray]]:
        """As `_call`, with the spikes of either sign that each neuron sent over all of the samples."""

    @abstractmethod
    def values_sent(self, x: np.ndarray, names: Iterable[str]) -> dict[str, np.ndarray]:
        """What these layers' spikes stand for in each of a few float32 samples, in the layers' `unit`."""

    def _arrays(self, x: np.ndarray, scratch_size: int, scratch_type: type) -> tuple[np.ndarray, ...]:
        """A call's scratch memory, which goes back to `_idle` afterwards, and its samples, logits and counts."""
        try:
            scratch = self._idle.pop()
        except IndexError:
            scratch = aligned(scratch_size, scratch_type)
        # One signature for every call means one compilation: flat, and writable as far as Numba can tell.
        flat, count = x.ravel() if x.flags.writeable and x.flags.aligned else x.flatten(), len(x)
        return scratch, flat, np.empty((count, *self._logit_shape), _FLOAT32), np.empty((count, 2), _INT64)

    def _unusual(self, x: np.ndarray, status: int) -> Any:
        is_worth_a_look = status % ATYPICAL or 2 * (status // ATYPICAL) > len(x)
        return count_unusual(self.circuit, x) if is_worth_a_look else 0

    def run_ready(self, x: np.ndarray) -> Result | None:
        """A short cut for live data: one small batch that is fit to run as it is. None for anything else."""
        if x.dtype != _FLOAT32 or x.shape[1:] != self._input_shape or len(x) > self.batch_size:
            return None
        logits, counts, status = self._call(x)
        if status >= NOT_FINITE:
            return None
        if self._may_saturate or (status and (status % ATYPICAL or len(x) >= FEWEST_FOR_A_TREND)):
            self.warn_of_limits(self._unusual(x, status), logits)
        return Result(logits, counts)

    def activity(self, x: np.ndarray, threads: int | None) -> tuple[Result, dict[str, np.ndarray]]:
        result, adding = Result.empty(len(x), self._logit_shape), threading.Lock()
        totals = {each.name: np.zeros(each.grid, np.int64) for each in self.circuit.populations}

        def work(batch: np.ndarray, rows: slice) -> Any:
            result.logits[rows], result.counts[rows], status, sent = self._spikes_sent(batch)
            with adding:
                for name, spikes in sent.items():
                    totals[name] += spikes
            return self._unusual(batch, status)

        self.warn_of_limits(self.each_batch(x, threads, work), result.logits)
        return result, totals
