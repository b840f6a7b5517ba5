"""The engine of each kind for a network's code. Each is imported only when it is asked for."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from spikewright.errors import needing_pytorch
from spikewright.network.circuit import Circuit

if TYPE_CHECKING:
    from spikewright.engine.compiled import CompiledEngine
    from spikewright.engine.tensor import TensorEngine


def compiled_engine(
    circuit: Circuit, early_exit: bool = False, rates: Mapping[str, float] | None = None
) -> "CompiledEngine":
    """`rates` are the layers' usual firing rates, if known. They affect only the speed."""
    if circuit.is_rate_coded:
        from spikewright.engine.rate.compiled import CompiledRates

        return CompiledRates(circuit, early_exit, rates)
    from spikewright.engine.temporal.compiled import CompiledLevels

    return CompiledLevels(circuit, early_exit)


def tensor_engine(circuit: Circuit, early_exit: bool = False, device: str = "cpu") -> "TensorEngine":
    with needing_pytorch("The tensor engine"):
        from spikewright.engine.rate.tensor import TensorRates
        from spikewright.engine.temporal.tensor import TensorLevels

    return (TensorRates if circuit.is_rate_coded else TensorLevels)(circuit, early_exit, device)
