"""The public model for event cameras."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from spikewright.engine.result import softmax
from spikewright.errors import SpikewrightError
from spikewright.network.event_graph import MOST_NODES, GraphRule
from spikewright.network.graph_network import GraphNetwork
from spikewright.network.storage.files import write_model
from spikewright.network.storage.records import stored_as

if TYPE_CHECKING:
    from spikewright.engine.events.plan import StreamPlan

_MOST_SHRINKING = 1.25


def probabilities(logits: np.ndarray, rejects: bool) -> np.ndarray:
    """The softmax along the last axis. For a readout that `rejects`, one more at the end is for "none of these"."""
    logits = np.pad(np.asarray(logits, float), [(0, 0)] * (np.ndim(logits) - 1) + [(0, int(rejects))])
    return softmax(logits)


@lru_cache(maxsize=16)
def _plan(network: GraphNetwork, rule: GraphRule) -> "StreamPlan":
    from spikewright.engine.events.plan import make_plan

    return make_plan(network if rule == network.rule else replace(network, rule=rule))


@stored_as("event-network", "network float_network class_names provenance predates_turned_aedat2")
@dataclass(frozen=True, eq=False, repr=False)
class EventModel:
    """A trained model for event cameras, which `load` and `train` return and `Stream` runs.

    Attributes:
        network: The spiking graph network, in integers.
        float_network: The float network that it came from.
        class_names: A name for each class, in the order of the logits.
        provenance: How the model was trained.
        predates_turned_aedat2: Whether it is from release 0.1.0, which read AEDAT 2.0 files upside down.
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
        return _plan(self.network, self.network.rule)

    def rule_for(self, window: int, area: tuple[int, int] | None = None) -> GraphRule:
        """The rule of a stream with this window, and over this area in place of the trained one.

        A model that finds objects has room for few nodes, so its limit grows with both. Others keep their own.
        """
        rule = self.network.rule
        if self.network.detector is None:
            return rule
        width, height = area or (rule.width, rule.height)
        multiple = max(window // rule.window, 1) * -(-width * height // (rule.width * rule.height))
        return replace(rule, width=width, height=height, most_nodes=min(rule.most_nodes * multiple, MOST_NODES))

    def plan_for(self, window: int, area: tuple[int, int] | None = None) -> "StreamPlan":
        rule = self.rule_for(window, area)
        return self.plan if rule == self.network.rule else _plan(self.network, rule)

    def fits(self, width: float, height: float) -> bool:
        """Whether a view is at most a little larger than the trained area, and so shows one object."""
        return max(width / self.network.rule.width, height / self.network.rule.height) <= _MOST_SHRINKING

    @property
    def background(self) -> str | None:
        """The label for "none of these"."""
        index = self.network.readout.background
        return None if index is None else self.class_names[index]

    def save(self, path: str | Path) -> None:
        """Write one safetensors file, whole or not at all."""
        write_model(Path(path), self)

    def __repr__(self) -> str:
        rule = self.network.rule
        return (
            f"<EventModel: {len(self.class_names)} classes, {rule.width}x{rule.height} pixels, "
            f"{rule.window / 1000:g} ms window, {len(self.network.layers)} layers, {self.timesteps} steps>"
        )
