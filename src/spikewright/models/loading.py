"""Opening stored and shipped models."""

from pathlib import Path
from typing import Any, TypeVar

from spikewright.errors import SpikewrightError
from spikewright.models.events import EventModel
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.storage.files import locate, read_model

Model = TypeVar("Model", SpikingNetwork, EventModel)


def load(path_or_name: str | Path) -> SpikingNetwork | EventModel:
    """A stored model, or a shipped one by its name. Nothing in the file is unpickled or evaluated."""
    return read_model(locate(path_or_name), SpikingNetwork | EventModel)


def load_as(kind: type[Model], path_or_name: Any) -> Model:
    """Also takes a model that is loaded already."""
    model = load(path_or_name) if isinstance(path_or_name, str | Path) else path_or_name
    if isinstance(model, kind):
        return model
    if isinstance(model, EventModel):
        raise SpikewrightError(f"{path_or_name} is a model for event cameras: use `spikewright events` or `Stream`")
    raise SpikewrightError(
        f"{path_or_name} is no {'model for event cameras' if kind is EventModel else 'converted network'}"
    )
