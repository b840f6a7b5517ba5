"""The monitor's networks, as they run on the front end's rows of features."""

from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from spikewright.ecg.beats import CLASSES
from spikewright.ecg.live.classes import BEAT_CLASSES
from spikewright.ecg.live.frontend import WINDOW_INPUT, feature_columns
from spikewright.engine.choice import compiled_engine
from spikewright.errors import SpikewrightError
from spikewright.models.loading import load_as, load_network
from spikewright.models.sequence import SequenceNetwork
from spikewright.models.spiking import SpikingNetwork

if TYPE_CHECKING:
    from spikewright.engine.compiled import CompiledEngine

Model = str | Path | SpikingNetwork | SequenceNetwork
NO_LOGITS = np.zeros((0, 2), np.float32)
_engines: "WeakKeyDictionary[SpikingNetwork, CompiledEngine]" = WeakKeyDictionary()


class MonitorNetwork:
    """One of the monitor's networks, with the features that it names."""

    def __init__(self, model: Model, classes: Sequence[tuple[str, ...]], like: str) -> None:
        self.model = load_as(SpikingNetwork, model)
        columns, takes_windows = feature_columns(self.model.preprocessing), self.model.preprocessing == WINDOW_INPUT
        if columns is None and not takes_windows:
            raise SpikewrightError(
                f"this model takes beats that are already cut out; a recording needs one like `{like}`, "
                "trained with --protocol inter-patient"
            )
        if self.model.class_names not in classes:
            raise SpikewrightError(
                f"this model tells {self.model.class_names} apart, where one like `{like}` is needed"
            )
        is_range = columns is not None and (np.diff(columns) == 1).all()
        self._columns = slice(None) if columns is None else slice(columns[0], columns[-1] + 1) if is_range else columns
        self._engine()  # Any compiling happens now, not in the middle of live data.

    def _engine(self) -> "CompiledEngine":
        if self.model not in _engines:
            _engines[self.model] = compiled_engine(self.model.circuit)
            _engines[self.model].warns = False  # The front end bounds its features, so none is unusual.
        return _engines[self.model]

    def logits(self, features: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        if len(features) == 0 or len(x := np.ascontiguousarray(features[:, self._columns][rows])) == 0:
            return NO_LOGITS
        engine = self._engine()
        return (engine.run_ready(x) or engine.run(x, 1)).logits

    def spike_counts(self, features: np.ndarray) -> np.ndarray:
        """For each row, the spikes in eight steps of each neuron that hears the features directly."""
        names = [each.name for each in self.model.circuit.hidden if not each.spike_inputs]
        rates = self._engine().values_sent(np.ascontiguousarray(features[:, self._columns]), names)
        side_by_side = np.hstack([each.reshape(len(each), prod(each.shape[1:])) for each in rates.values()])
        return np.ascontiguousarray(np.rint(8 * side_by_side), np.int8)


def beat_network(model: Model) -> MonitorNetwork:
    """The network that labels beats by their features, which is the kind that can be taught."""
    if isinstance(model := load_network(model), SequenceNetwork):
        raise SpikewrightError(
            "a network that lives in time, such as `heartbeat-spikes`, cannot be taught: use one like `heartbeat`"
        )
    return MonitorNetwork(model, (BEAT_CLASSES, CLASSES), "heartbeat")
