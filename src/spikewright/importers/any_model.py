"""One way in for every kind of model that can be converted."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.engine.loading import load_as
from spikewright.engine.model import SpikingNetwork
from spikewright.errors import SpikewrightError
from spikewright.network.graph import Network


@dataclass(frozen=True)
class Imported:
    network: Network
    class_names: tuple[str, ...] | None = None
    preprocessing: str | None = None
    provenance: dict[str, Any] = field(default_factory=dict)


def import_model(model: Any, samples: np.ndarray) -> Imported:
    if isinstance(model, str | Path):
        if Path(model).suffix.lower() in (".pt", ".pth", ".onnx", ".h5", ".keras"):
            raise SpikewrightError(f"cannot import {model}: load it as a PyTorch module, and pass that to `convert`")
        model = load_as(SpikingNetwork, model)
    if isinstance(model, SpikingNetwork):
        return Imported(model.float_network, model.class_names, model.preprocessing, model.provenance)
    # Whoever holds a module has imported torch already; nobody else should wait for it.
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from spikewright.importers.pytorch import import_module

        return Imported(import_module(model, samples), provenance={"source": type(model).__name__})
    raise SpikewrightError(f"the model must be a PyTorch module or a stored model, not a {type(model).__name__}")
