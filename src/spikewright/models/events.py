"""A converted graph network for event cameras."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spikewright.errors import SpikewrightError
from spikewright.network.graph_network import GraphNetwork
from spikewright.network.storage.files import write_model
from spikewright.network.storage.records import stored_as

if TYPE_CHECKING:
    from spikewright.engine.events.plan import StreamPlan


@stored_as("event-network", "network float_network class_names provenance")
@dataclass(frozen=True, eq=False, repr=False)
class EventNetwork:
    """The integer network that `Stream` runs, beside the float one that it came from."""

    network: GraphNetwork
    float_network: GraphNetwork
    class_names: tuple[str, ...]
    provenance: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.network.timesteps is None or len(self.class_names) != len(self.network.readout.bias):
            raise SpikewrightError("an event model needs an integer network, and a name for each of its classes")

    @property
    def timesteps(self) -> int:
        return self.network.timesteps or 0

    @property
    def class_count(self) -> int:
        return len(self.class_names)

    @cached_property
    def plan(self) -> "StreamPlan":
        from spikewright.engine.events.plan import make_plan

        return make_plan(self.network)

    def save(self, path: str | Path) -> None:
        """Write one safetensors file, whole or not at all."""
        write_model(Path(path), self)

    def __repr__(self) -> str:
        rule = self.network.rule
        return (
            f"<EventNetwork: {len(self.class_names)} classes, {rule.width}x{rule.height} pixels, "
            f"{rule.window / 1000:g} ms window, {len(self.network.layers)} layers, {self.timesteps} steps>"
        )
