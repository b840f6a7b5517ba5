"""The public model for event cameras."""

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


@stored_as("event-network", "network float_network class_names provenance predates_turned_aedat2")
@dataclass(frozen=True, eq=False, repr=False)
class EventModel:
    """What `load` and training give and `Stream` runs: an integer network, and the float one that it came from.

    `predates_turned_aedat2` marks a model from release 0.1.0, which read AEDAT 2.0 files upside down.
    """

    network: GraphNetwork
    float_network: GraphNetwork
    class_names: tuple[str, ...]
    provenance: dict[str, Any] = field(default_factory=dict)
    predates_turned_aedat2: bool = False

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
            f"<EventModel: {len(self.class_names)} classes, {rule.width}x{rule.height} pixels, "
            f"{rule.window / 1000:g} ms window, {len(self.network.layers)} layers, {self.timesteps} steps>"
        )
