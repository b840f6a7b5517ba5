"""A converted network: what `convert` and `load` return."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from spikewright.engine.base import Engine
from spikewright.engine.result import Recording, Result
from spikewright.errors import SpikewrightError, require_choice, require_count
from spikewright.network.batches import checked_samples
from spikewright.network.circuit import Circuit
from spikewright.network.float_network import Network
from spikewright.network.storage.files import write_model
from spikewright.network.storage.records import stored_as
from spikewright.runtime.parallel import MOST_THREADS

if TYPE_CHECKING:
    from spikewright.engine.rate.compiled import CompiledEngine


@stored_as("spiking-network", "circuit float_network class_names preprocessing provenance")
@dataclass(frozen=True, eq=False, repr=False)
class SpikingNetwork:
    """The integer circuit, beside the float network that it came from (with batch norm folded)."""

    circuit: Circuit
    float_network: Network
    class_names: tuple[str, ...] | None = None
    preprocessing: str | None = None
    provenance: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.class_names is not None and len(self.class_names) != self.class_count:
            raise SpikewrightError(f"{len(self.class_names)} class names for {self.class_count} classes")

    @property
    def timesteps(self) -> int:
        return self.circuit.timesteps

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.circuit.input.shape

    @property
    def class_count(self) -> int:
        return max(2, self.circuit.output_order.size)

    @cached_property
    def compiled(self) -> "CompiledEngine":
        from spikewright.engine.rate.compiled import CompiledEngine

        return CompiledEngine(self.circuit)

    @cached_property
    def exiting(self) -> "CompiledEngine":
        """The compiled engine with early exit."""
        from spikewright.engine.rate.compiled import CompiledEngine

        return CompiledEngine(self.circuit, early_exit=True)

    @overload
    def run(
        self, x: Any, *, threads: int | None = ..., engine: str = ..., device: str = ..., record: Literal[True]
    ) -> Recording: ...
    @overload
    def run(
        self, x: Any, *, threads: int | None = ..., engine: str = ..., device: str = ..., early_exit: bool = ...
    ) -> Result: ...
    def run(
        self,
        x: Any,
        *,
        threads: int | None = None,
        engine: str = "cpu",
        device: str = "cpu",
        record: bool = False,
        early_exit: bool = False,
    ) -> Result:
        """Run each sample of `x` from a fresh state.

        Args:
            x: Samples along the first axis, laid out and scaled as the calibration data was.
            threads: How many to spread the samples over; by default, one a core.
            engine: "cpu" is compiled; "tensor" is the slow reference. Their results are identical.
            device: Where the tensor engine runs: "cpu" or "cuda".
            record: Also give `logits_by_step`, `spikes` and `potentials`.
            early_exit: Stop each sample once its label is settled. Its logits are then only rough.
        """
        if threads is not None and threads != 1:
            threads = require_count("threads", threads, MOST_THREADS)
        if early_exit is not False:
            require_choice("early_exit", early_exit, (False, True))
        if engine == "cpu" and device == "cpu" and not record and type(x) is np.ndarray:
            result = (self.exiting if early_exit else self.compiled).run_ready(x)
            if result is not None:
                return result
        require_choice("engine", engine, ("cpu", "tensor"))
        if engine == "cpu" and device != "cpu":
            raise SpikewrightError(f'only engine="tensor" runs on the device {device!r}')
        if record and early_exit:
            raise SpikewrightError("a recording has every step, so it cannot be combined with early_exit")
        x = checked_samples(x, self.input_shape)
        if engine == "cpu":
            return (self.exiting if early_exit else self.compiled).run(x, threads, record)
        from spikewright.engine.tensor import TensorEngine

        return TensorEngine(self.circuit, early_exit, device).run(x, threads if device == "cpu" else 1, record)

    def save(self, path: str | Path) -> None:
        """Write one safetensors file, whole or not at all."""
        write_model(Path(path), self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, Engine)}

    def __repr__(self) -> str:
        neuron, hidden = self.circuit.neuron, self.circuit.populations[:-1]
        neurons = sum(int(np.prod(population.grid)) for population in hidden)
        return (
            f"<SpikingNetwork: {neurons:,} {neuron.kind} neurons in {len(hidden)} layers, "
            f"{neuron.reset} reset, {self.timesteps} steps{' on Loihi' * bool(neuron.target)}, "
            f"input {self.input_shape}>"
        )
