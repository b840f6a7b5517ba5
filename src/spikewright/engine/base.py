"""What the two engines share: the walk over batches, and the shape of what they return."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import prod

import numpy as np

from spikewright.engine.result import Quantity, Recording, Result
from spikewright.errors import SpikewrightError, warn
from spikewright.network import loihi
from spikewright.network.batches import as_float32, spans
from spikewright.network.circuit import INPUT_FRACTION_BITS, INPUT_LIMIT, Circuit
from spikewright.runtime.parallel import available_cores
from spikewright.runtime.progress import progress

MOST_RECORDED_BYTES = 8 << 30


class Engine(ABC):
    """Subclasses run one batch, given as finite float32 rows. `threads` of None means every core."""

    batch_size: int

    def __init__(self, circuit: Circuit, early_exit: bool = False) -> None:
        self.circuit = circuit
        self.margins = circuit.margins_by_step(early_exit)

    @abstractmethod
    def run_batch(self, x: np.ndarray, logits: np.ndarray, counts: np.ndarray, by_step: np.ndarray | None) -> int:
        """Fill in the arrays, and return the number of samples whose input was clipped."""

    @abstractmethod
    def trace_batch(self, x: np.ndarray, quantity: Quantity) -> dict[str, np.ndarray]:
        """Each population's values as (samples, the circuit's `run_steps`, *grid)."""

    def warn_of_limits(self, clipped: int, logits: np.ndarray) -> None:
        circuit = self.circuit
        if clipped:
            warn(
                f"{clipped} of {len(logits)} samples lie more than {round(INPUT_LIMIT / 2**INPUT_FRACTION_BITS)} times "
                "outside the calibrated input range and were clipped; is the input scaled like the calibration data?"
            )
        if circuit.neuron.target:
            # A potential that was clipped may have come back a little by the last step.
            is_full = np.abs(logits) * circuit.timesteps >= 0.9 * loihi.STATE_LIMIT * circuit.logit_units
            if full := int(is_full.any(axis=tuple(range(1, logits.ndim))).sum()):
                warn(f"the readout saturates Loihi's 24 bits on {full} of {len(logits)} samples")

    def run(self, x: np.ndarray, threads: int | None, record: bool) -> Result:
        shape, steps = self.circuit.output_order.shape, self.circuit.timesteps
        result = Result.empty(len(x), shape)
        by_step = _recording({"": (len(x), steps, *shape)}, np.float32)[""] if record else None

        def work(batch: np.ndarray, rows: slice) -> int:
            history = None if by_step is None else by_step[rows]
            return self.run_batch(batch, result.logits[rows], result.counts[rows], history)

        self.warn_of_limits(self.each_batch(x, threads, work), result.logits)
        if by_step is None:
            return result
        kept = x.copy()
        return Recording(result, by_step, lambda quantity: self._trace(kept, threads, quantity))

    def _trace(self, x: np.ndarray, threads: int | None, quantity: Quantity) -> dict[str, np.ndarray]:
        # The readout has potentials, but sends no spikes.
        populations = self.circuit.populations[: -1 if quantity == "spikes" else None]
        shapes = {each.name: (len(x), self.circuit.run_steps, *each.shape) for each in populations}
        arrays = _recording(shapes, np.int8 if quantity == "spikes" else np.int32)

        def work(batch: np.ndarray, rows: slice) -> int:
            traces = self.trace_batch(batch, quantity)
            for name, array in arrays.items():
                array[rows] = traces[name].reshape(array[rows].shape)
            return 0

        self.each_batch(x, threads, work)
        return arrays

    def each_batch(self, x: np.ndarray, threads: int | None, work: Callable[[np.ndarray, slice], int]) -> int:
        """The sum of `work` over the batches. Memory does not grow with their number."""

        def checked(rows: slice) -> int:
            return work(as_float32(x[rows], rows.start).reshape(rows.stop - rows.start, -1), rows)

        threads = threads or available_cores()
        clipped = 0
        # Threads get a round of batches at a time, which also keeps Ctrl-C prompt.
        rounds = range(0, len(x), self.batch_size * threads * _BATCHES_A_ROUND)
        with ThreadPoolExecutor(threads) as pool:
            for start in rounds if len(rounds) < 2 else progress(rounds, "Running"):
                count = min(rounds.step, len(x) - start)
                parts = -(-count // self.batch_size)
                size = -(-count // (parts if parts < 2 else -(-parts // threads) * threads))
                batches = [slice(start + rows.start, start + rows.stop) for rows in spans(count, size)]
                clipped += sum((pool.map if threads > 1 and parts > 1 else map)(checked, batches))
        return clipped


_BATCHES_A_ROUND = 16


def _recording(shapes: dict[str, tuple[int, ...]], dtype: type) -> dict[str, np.ndarray]:
    size = sum(map(prod, shapes.values())) * np.dtype(dtype).itemsize
    if size > MOST_RECORDED_BYTES:
        raise SpikewrightError(
            f"this recording would take {size / 2**30:.1f} GiB, and the limit is {MOST_RECORDED_BYTES >> 30}: "
            "record fewer samples at a time"
        )
    return {name: np.empty(shape, dtype) for name, shape in shapes.items()}
