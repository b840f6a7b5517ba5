"""What the engines for networks that live in time share: the walk over batches, and the limits on input."""

from abc import ABC, abstractmethod

import numpy as np

from spikewright.engine.base import over_batches, recording_arrays
from spikewright.engine.sequence.result import SequenceResult
from spikewright.errors import SpikewrightError
from spikewright.network.sequence import SequenceCircuit


class SequenceEngine(ABC):
    def __init__(self, circuit: SequenceCircuit) -> None:
        self.circuit = circuit

    @abstractmethod
    def batch_size(self, steps: int) -> int: ...

    @abstractmethod
    def run_batch(self, x: np.ndarray, into: SequenceResult, rows: slice) -> None:
        """Run those rows of `x`, and fill in the same rows of the result, with any recording that it has room for."""

    def run(self, x: np.ndarray, threads: int | None, record: bool = False) -> SequenceResult:
        """`x` is (samples, steps, *frame), of any real type."""
        result, size = SequenceResult(self.circuit, *x.shape[:2]), self.batch_size(x.shape[1])
        if record:
            shapes = {each.name: (*x.shape[:2], *each.shape) for each in self.circuit.layers}
            result.potentials = recording_arrays(shapes, np.float64)
            result.spikes = {
                each.name: np.zeros(shapes[each.name], np.int8) for each in self.circuit.layers if each.fires
            }
        if len(x) <= size:
            self.run_batch(x, result, slice(0, len(x)))
        else:
            over_batches(len(x), size, threads, lambda rows: self.run_batch(x, result, rows) or 0)
        return result


def require_frames_in_range(circuit: SequenceCircuit, x: np.ndarray, first_sample: int | None = 0) -> None:
    """`x` is (samples, steps, *frame). `first_sample` numbers them for the error; it is None for a live stream."""
    with np.errstate(over="ignore"):
        is_sound = np.abs(x, dtype=np.float32) <= circuit.largest_input
    if not is_sound.all():
        place = np.unravel_index(is_sound.argmin(), x.shape)
        value = x[place]
        where = (
            f"in frame {place[1]}" if first_sample is None else f"in sample {first_sample + place[0]}, step {place[1]}"
        )
        limit = f", and this network takes values up to {circuit.largest_input:.5g} in size" * bool(np.isfinite(value))
        raise SpikewrightError(f"the input holds {'NaN' if np.isnan(value) else value} {where}{limit}")
