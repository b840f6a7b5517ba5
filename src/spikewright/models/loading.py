"""Opening stored and shipped models."""

from pathlib import Path
from typing import Any, TypeVar

from spikewright.errors import SpikewrightError
from spikewright.files.kinds import LEARNING
from spikewright.models.events import EventModel
from spikewright.models.sequence import SequenceNetwork
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.storage.files import locate, read_model

AnyModel = SpikingNetwork | SequenceNetwork | EventModel
Model = TypeVar("Model", SpikingNetwork, SequenceNetwork, EventModel)
_NAMES = {
    SpikingNetwork: "converted network",
    SequenceNetwork: "network that lives in time",
    EventModel: "model for event cameras",
}


def load(path_or_name: str | Path) -> AnyModel:
    """A stored model, or a shipped one by its name. Nothing in the file is unpickled or evaluated."""
    with (path := locate(path_or_name)).open("rb") as file:
        if LEARNING.recognises(file):
            raise SpikewrightError(f"{path} is {LEARNING.name}, not a model: give it to a monitor as its learning")
    return read_model(path, AnyModel)


def load_as(kind: type[Model], path_or_name: Any) -> Model:
    """Also takes a model that is loaded already."""
    model = load(path_or_name) if isinstance(path_or_name, str | Path) else path_or_name
    if isinstance(model, kind):
        return model
    if isinstance(model, EventModel):
        raise SpikewrightError(f"{path_or_name} is a model for event cameras: use `spikewright events` or `Stream`")
    found = f", but a {_NAMES[type(model)]}" if type(model) in _NAMES else ""
    raise SpikewrightError(f"{path_or_name} is no {_NAMES[kind]}{found}")


def load_network(path_or_name: Any) -> SpikingNetwork | SequenceNetwork:
    """As `load_as`, for either kind of model that takes arrays."""
    model = load(path_or_name) if isinstance(path_or_name, str | Path) else path_or_name
    return model if isinstance(model, SequenceNetwork | SpikingNetwork) else load_as(SpikingNetwork, path_or_name)
