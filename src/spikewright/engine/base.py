"""What all engines share: the walk over batches, and the shape of what they return."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import Any

import numpy as np

from spikewright.engine.input_range import warn_of_unusual
from spikewright.engine.result import Quantity, Recording, Result
from spikewright.errors import SpikewrightError, warn
from spikewright.network.batches import as_float32, spans
from spikewright.network.circuit import Circuit
from spikewright.runtime.parallel import available_cores
from spikewright.runtime.progress import progress

MOST_RECORDED_BYTES = 8 << 30
_BATCHES_A_ROUND = 16


class Engine(ABC):
    """Subclasses run one batch, given as finite float32 rows. `threads` of None means every core."""

    batch_size: int
    warns = True  # of unusual input

    def __init__(self, circuit: Circuit, early_exit: bool = False) -> None:
        self.circuit = circuit
        self.margins = circuit.margins_by_step(early_exit)

    @abstractmethod
    def run_batch(self, x: np.ndarray, logits: np.ndarray, counts: np.ndarray, by_step: np.ndarray | None) -> Any:
        """Fill in the arrays, and return what `count_unusual` finds, or 0 if that is known to be nothing."""

    @abstractmethod
    def trace_batch(self, x: np.ndarray, quantity: Quantity, into: dict[str, np.ndarray]) -> None:
        """Fill in these populations' values. The arrays are zeros, as (samples, the circuit's `run_steps`, *grid)."""

    @abstractmethod
    def activity(self, x: np.ndarray, threads: int | None) -> tuple[Result, dict[str, np.ndarray]]:
        """A run, and the spikes of either sign that each neuron sent over all of its samples."""

    def warn_of_limits(self, unusual: Any, logits: np.ndarray) -> None:
        circuit = self.circuit
        if self.warns and np.any(unusual):
            warn_of_unusual(unusual, len(logits))
        if circuit.is_rate_coded and (limit := circuit.potential_limit(circuit.readout)):
            # A potential that was clipped may have come back a little by the last step.
            is_full = np.abs(logits) * circuit.timesteps >= 0.9 * limit * circuit.logit_units
            if full := int(is_full.any(axis=tuple(range(1, logits.ndim))).sum()):
                warn(f"the readout saturates Loihi's 24 bits on {full} of {len(logits)} samples")

    def run(self, x: np.ndarray, threads: int | None, by_step: np.ndarray | None = None) -> Result:
        result = Result.empty(len(x), self.circuit.output_order.shape)

        def work(batch: np.ndarray, rows: slice) -> Any:
            history = None if by_step is None else by_step[rows]
            return self.run_batch(batch, result.logits[rows], result.counts[rows], history)

        self.warn_of_limits(self.each_batch(x, threads, work), result.logits)
        return result

    def record(self, x: np.ndarray, threads: int | None) -> Recording:
        shape = len(x), self.circuit.timesteps, *self.circuit.output_order.shape
        by_step, kept = recording_arrays({"": shape}, np.float32)[""], x.copy()
        return Recording(self.run(x, threads, by_step), by_step, lambda quantity: self._trace(kept, threads, quantity))

    def _trace(self, x: np.ndarray, threads: int | None, quantity: Quantity) -> dict[str, np.ndarray]:
        # The readout has potentials, but sends no spikes.
        populations = self.circuit.hidden if quantity == "spikes" else self.circuit.populations
        shapes = {each.name: (len(x), self.circuit.run_steps, *each.grid) for each in populations}
        arrays = recording_arrays(shapes, np.int8 if quantity == "spikes" else np.int32)

        def work(batch: np.ndarray, rows: slice) -> int:
            self.trace_batch(batch, quantity, {name: array[rows] for name, array in arrays.items()})
            return 0

        self.each_batch(x, threads, work)
        return {each.name: arrays[each.name].reshape(*shapes[each.name][:2], *each.shape) for each in populations}

    def each_batch(self, x: np.ndarray, threads: int | None, work: Callable[[np.ndarray, slice], Any]) -> Any:
        """The sum of `work` over the batches. Memory does not grow with their number."""

        def checked(rows: slice) -> Any:
            return work(as_float32(x[rows], rows.start).reshape(rows.stop - rows.start, -1), rows)

        return over_batches(len(x), self.batch_size, threads, checked)


def over_batches(samples: int, batch_size: int, threads: int | None, work: Callable[[slice], Any]) -> Any:
    """The sum of `work` over batches of that many samples at most, on several threads and with progress."""
    threads = threads or available_cores()
    found = 0
    # Threads get a round of batches at a time, which also keeps Ctrl-C prompt.
    rounds = range(0, samples, batch_size * threads * _BATCHES_A_ROUND)
    with ThreadPoolExecutor(threads) as pool:
        for start in rounds if len(rounds) < 2 else progress(rounds, "Running"):
            count = min(rounds.step, samples - start)
            parts = -(-count // batch_size)
            size = -(-count // (parts if parts < 2 else -(-parts // threads) * threads))
            batches = [slice(start + rows.start, start + rows.stop) for rows in spans(count, size)]
            found += sum((pool.map if threads > 1 and parts > 1 else map)(work, batches))
    return found


def recording_arrays(shapes: Mapping[str, tuple[int, ...]], dtype: type) -> dict[str, np.ndarray]:
    size = sum(map(prod, shapes.values())) * np.dtype(dtype).itemsize
    if size > MOST_RECORDED_BYTES:
        raise SpikewrightError(
            f"this recording would take {size / 2**30:.1f} GiB, and the limit is {MOST_RECORDED_BYTES >> 30}: "
            "record fewer samples at a time"
        )
    return {name: np.zeros(shape, dtype) for name, shape in shapes.items()}
