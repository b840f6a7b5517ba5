"""A network that lives in time: what `load` gives for a NIR graph."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from spikewright.engine.sequence.base import SequenceEngine
from spikewright.engine.sequence.reference import ReferenceEngine
from spikewright.engine.sequence.result import SequenceResult
from spikewright.errors import SpikewrightError, needing_pytorch, require_choice, require_count
from spikewright.network.batches import checked_sequences
from spikewright.network.sequence import SequenceCircuit
from spikewright.network.storage.files import write_model
from spikewright.network.storage.records import stored_as
from spikewright.runtime.parallel import MOST_THREADS

if TYPE_CHECKING:
    from spikewright.engine.sequence.compiled import CompiledSequences, Live


@stored_as("sequence-network", "circuit float_circuit class_names preprocessing provenance weight_bits")
@dataclass(frozen=True, eq=False, repr=False)
class SequenceNetwork:
    """A spiking network that takes a new frame of input in every step and remembers the earlier ones.

    Attributes:
        circuit: The network in integers, which is the one that runs.
        float_circuit: The network as it was trained, before any rounding.
        class_names: A name for each class, or None.
        provenance: Where the model came from.
        weight_bits: The width of the weights, if the user set it.
    """

    circuit: SequenceCircuit
    float_circuit: SequenceCircuit
    class_names: tuple[str, ...] | None = None
    preprocessing: str | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    weight_bits: int | None = None

    def __post_init__(self) -> None:
        if not self.circuit.is_integer or self.float_circuit.is_integer:
            raise SpikewrightError("a network that lives in time needs an integer circuit and a float one")
        if self.class_names is not None and len(self.class_names) != self.class_count:
            raise SpikewrightError(f"{len(self.class_names)} class names for {self.class_count} classes")

    @property
    def code(self) -> None:
        """It was trained with its spikes, which therefore stand for no float values."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one frame, which is the input of one step."""
        return self.circuit.input_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of the output of one step."""
        return self.circuit.output_order.shape

    @property
    def dt(self) -> float:
        """The seconds that a step stands for."""
        return self.circuit.dt

    @property
    def has_classes(self) -> bool:
        """Whether it passes for a classifier without labels: it names classes, or has several outputs that fire."""
        return bool(self.class_names) or (self.circuit.readout.fires and self.circuit.output_order.size > 1)

    @property
    def class_count(self) -> int:
        return max(2, self.circuit.output_order.size)

    @cached_property
    def compiled(self) -> "CompiledSequences":
        from spikewright.engine.sequence.compiled import CompiledSequences

        return CompiledSequences(self.circuit)

    def checked_input(self, x: Any, what: str = "input") -> np.ndarray:
        """Users' samples as (samples, steps, *input_shape)."""
        return checked_sequences(x, self.input_shape, what)

    def run_sequence(
        self, x: Any, *, threads: int | None = None, engine: str = "cpu", device: str = "cpu", record: bool = False
    ) -> SequenceResult:
        """Run each sample of `x` from a fresh state.

        Args:
            x: (samples, steps, *input_shape), as spikes or any values; or a DataLoader of such batches.
            threads: How many to spread the samples over; by default, one a core.
            engine: "cpu" is compiled, and "tensor" is the slow reference, with identical results. "float" runs the
                network as it was trained, before any rounding.
            device: Where the tensor engine runs: "cpu" or "cuda".
            record: Also give every layer's `spikes` and `potentials` in every step.
        """
        if threads is not None and threads != 1:
            threads = require_count("threads", threads, MOST_THREADS)
        chosen = self._engine(engine, device)
        return chosen.run(self.checked_input(x), threads if device == "cpu" else 1, record)

    def run(self, *_: Any, **__: Any) -> NoReturn:
        """Raises, as only a converted network answers a sample at once. Use `run_sequence`."""
        raise SpikewrightError(
            "this network lives in time, so it takes a frame for each step: use run_sequence(x), where x is "
            f"(samples, steps, {', '.join(map(str, self.input_shape))}). To hold each sample for some steps, pass "
            "np.repeat(x[:, None], steps, axis=1)"
        )

    def _engine(self, name: str, device: str) -> SequenceEngine:
        require_choice("engine", name, ("cpu", "tensor", "float"))
        if name == "tensor":
            with needing_pytorch("The tensor engine"):
                from spikewright.engine.sequence.tensor import TensorSequences

            return TensorSequences(self.circuit, device)
        if device != "cpu":
            raise SpikewrightError(f'only engine="tensor" runs on the device {device!r}')
        return self.compiled if name == "cpu" else ReferenceEngine(self.float_circuit, self.circuit)

    def start(self) -> "Live":
        """A fresh state to feed live data to, a `step` at a time. Each call gives one of its own."""
        from spikewright.engine.sequence.compiled import Live

        return Live(self.compiled)

    def save(self, path: str | Path) -> None:
        """Write one safetensors file, whole or not at all."""
        write_model(Path(path), self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, SequenceEngine)}

    @property
    def description(self) -> str:
        """A short text on the network's size, and on what its importer assumed."""
        circuit, sizes = self.circuit, Counter[str]()
        for layer in circuit.layers:
            sizes[layer.kind] += prod(layer.grid)
        parts = [" and ".join(f"{count:,} {kind}{'s' * (count > 1)}" for kind, count in sizes.items())]
        parts[0] += f" in {len(circuit.layers)} layer{'s' * (len(circuit.layers) > 1)}"
        parts += ["recurrent"] * circuit.is_recurrent
        if (delay := max(circuit.longest_delays.values())) > 1:
            parts.append(f"delays of up to {delay:,} steps")
        parts += [f"{reset} reset" for reset in sorted({each.reset for each in circuit.layers if each.fires})]
        # An imported network ends with what its file left open.
        return " ".join([", ".join([*parts, f"dt {self.dt:g}"]) + "." * bool(self.assumptions), *self.assumptions])

    @property
    def assumptions(self) -> list[str]:
        """What its importer took for granted, as the file did not say."""
        return list(self.provenance.get("assumptions", ()))

    def __repr__(self) -> str:
        return f"<SequenceNetwork: frames {self.input_shape}, {self.description}>"
