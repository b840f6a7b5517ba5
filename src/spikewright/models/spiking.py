"""A converted network: what `convert` and `load` return."""

from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

import numpy as np

from spikewright.engine.base import Engine
from spikewright.engine.choice import compiled_engine, tensor_engine
from spikewright.engine.result import Recording, Result, Shapes
from spikewright.errors import SpikewrightError, needing_pytorch, require_choice, require_count
from spikewright.network.circuit import Circuit
from spikewright.network.float_network import Network
from spikewright.network.neurons import IntegrateAndFire
from spikewright.network.storage.files import write_model
from spikewright.network.storage.records import stored_as
from spikewright.network.streams import chunks, is_stream
from spikewright.runtime.parallel import MOST_THREADS

if TYPE_CHECKING:
    from spikewright.engine.compiled import CompiledEngine
    from spikewright.engine.torch_view import SpikingModule


EXIT_LOSS = 0.002


@stored_as("activity", "rates largest_logits")
@dataclass(frozen=True)
class Activity:
    """What a network did on its calibration samples, from which its costs can be estimated without any."""

    rates: dict[str, float]  # by layer: spikes a neuron and active step
    largest_logits: list[float]  # in size


@stored_as(
    "spiking-network",
    "circuit float_network class_names preprocessing provenance task weight_bits exit_loss is_finetuned activity",
)
@dataclass(frozen=True, eq=False, repr=False)
class SpikingNetwork:
    """A converted network, as `convert` and `load` return it. Several threads may run it at once.

    Attributes:
        circuit: The spiking network, in integers.
        float_network: The float network that it came from, with batch norm folded into the weights.
        class_names: A name for each class, or None.
        preprocessing: For a heartbeat model, the name of the way in which its input is made from an ECG.
        provenance: Where the model came from. Its "conversion" entry has the figures from the held-out samples.
        task: "classification", "multi-label" or "regression", or None if the conversion could not tell.
        weight_bits: The width of the weights, if the user set it.
        exit_loss: The share of labels that early exit may change.
        is_finetuned: Whether the network was trained further through its spikes.
    """

    circuit: Circuit
    float_network: Network
    class_names: tuple[str, ...] | None = None
    preprocessing: str | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    task: str | None = None
    weight_bits: int | None = None
    exit_loss: float = EXIT_LOSS
    is_finetuned: bool = False
    activity: Activity | None = None

    def __post_init__(self) -> None:
        if self.class_names is not None and len(self.class_names) != self.class_count:
            raise SpikewrightError(f"{len(self.class_names)} class names for {self.class_count} classes")

    @property
    def code(self) -> str:
        """The spike code, which is "rate", "first-spike" or "radix"."""
        return self.circuit.code.name

    @property
    def timesteps(self) -> int:
        """The number of steps that one sample takes from input to answer."""
        return self.circuit.timesteps

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one sample, without the batch axis."""
        return self.circuit.input.shape

    @property
    def has_classes(self) -> bool:
        """Whether each sample gets one class. A model whose task could not be told may be a classifier."""
        return self.task in (None, "classification")

    @property
    def class_count(self) -> int:
        """The number of classes. A model with a single output has two."""
        return max(2, prod(self._several_shapes[0]) if self._several_shapes else self.circuit.output_order.size)

    @cached_property
    def _several_shapes(self) -> Shapes:
        return tuple(self.float_network.output_shapes) if len(self.circuit.readouts) > 1 else ()

    def _new_engine(self, early_exit: bool = False) -> "CompiledEngine":
        """A compiled engine that is planned for the firing rates recorded at conversion."""
        return compiled_engine(self.circuit, early_exit, self.activity.rates if self.activity else None)

    @cached_property
    def compiled(self) -> "CompiledEngine":
        return self._new_engine()

    @cached_property
    def exiting(self) -> "CompiledEngine":
        """The compiled engine with early exit."""
        return self._new_engine(early_exit=True) if self.circuit.is_rate_coded else self.compiled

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
            x: An array of shape (samples, *input_shape), scaled as the calibration data was, or a DataLoader or other
                iterable of such batches. For several inputs, a tuple in their order or a dict by their names.
            threads: The number of threads that share the samples. The default is one for each core.
            engine: "cpu" is compiled; "tensor" is the slow reference. Their results are identical.
            device: Where the tensor engine runs: "cpu" or "cuda".
            record: Also give `logits_by_step`, `spikes` and `potentials`.
            early_exit: Stop each sample once its label is settled. Its logits are then only rough. Only a
                rate-coded classifier can stop early; any other network runs to the end.
        """
        if threads is not None and threads != 1:
            threads = require_count("threads", threads, MOST_THREADS)
        if early_exit is not False:
            require_choice("early_exit", early_exit, (False, True))
        if engine == "cpu" and device == "cpu" and not record and type(x) is np.ndarray:
            result = (self.exiting if early_exit else self.compiled).run_ready(x)
            if result is not None:
                result.shapes = self._several_shapes
                return result
        require_choice("engine", engine, ("cpu", "tensor"))
        if engine == "cpu" and device != "cpu":
            raise SpikewrightError(f'only engine="tensor" runs on the device {device!r}')
        if record and early_exit:
            raise SpikewrightError("a recording has every step, so it cannot be combined with early_exit")
        if engine == "cpu":
            chosen: Engine = self.exiting if early_exit else self.compiled
        else:
            chosen, threads = tensor_engine(self.circuit, early_exit, device), threads if device == "cpu" else 1
        if record or not is_stream(x, self.float_network):
            result = (chosen.record if record else chosen.run)(self.float_network.checked_input(x), threads)
        else:
            parts = [chosen.run(samples, threads) for samples, _ in chunks(x, self.float_network)]
            result = Result(np.concatenate([p.logits for p in parts]), np.concatenate([p.counts for p in parts]))
        result.shapes = self._several_shapes
        return result

    def run_sequence(self, *_: Any, **__: Any) -> NoReturn:
        """Raises, as `start` does: only a `SequenceNetwork` takes an input that changes every step."""
        raise SpikewrightError(
            "a converted network holds each sample for all its steps and keeps no state: use run(x). For an input "
            'that changes every step, convert with code="rate" and neuron="binary", write the graph with '
            "`spikewright export MODEL --to nir -o model.nir`, and open that with sw.load"
        )

    start = run_sequence

    def to_torch(self) -> "SpikingModule":
        """A `torch.nn.Module` that gives the same logits, and whose layers NeuroBench's hooks can count."""
        with needing_pytorch("to_torch"):
            from spikewright.engine.torch_view import SpikingModule

        return SpikingModule(self.circuit, self.float_network)

    def save(self, path: str | Path) -> None:
        """Write one safetensors file, whole or not at all."""
        write_model(Path(path), self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, Engine)}

    @property
    def description(self) -> str:
        """One line that gives the network's neurons, layers, code and steps."""
        circuit, hidden = self.circuit, self.circuit.hidden
        size = f"{sum(int(np.prod(population.grid)) for population in hidden):,}"
        steps = f"{self.timesteps:,} steps{' on Loihi' * bool(circuit.arithmetic.chip)}"
        if isinstance(neuron := circuit.neuron, IntegrateAndFire):
            return f"{size} {neuron.kind} neurons in {len(hidden)} layers, rate code, {neuron.reset} reset, {steps}"
        return f"{size} neurons in {len(hidden)} layers, {self.code} code, {steps}"

    def __repr__(self) -> str:
        return f"<SpikingNetwork: {self.description}, input {self.input_shape}>"
