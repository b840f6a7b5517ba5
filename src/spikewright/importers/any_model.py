"""One way in for every kind of model that can be converted. Each framework is imported only when needed."""

import io
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from spikewright.errors import SpikewrightError, naming, needing_pytorch
from spikewright.files.formats import Format, format_of
from spikewright.importers.unread import unread_format
from spikewright.models.loading import load_as
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import Inputs, SeveralInputs, ShapeError
from spikewright.network.float_network import Network
from spikewright.network.storage.files import locate

_FITS_NOTHING = np.zeros((1, 0, 0, 0, 0, 0), np.float32)


@dataclass(frozen=True)
class Imported:
    network: Network
    class_names: tuple[str, ...] | None = None
    preprocessing: str | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    converted: SpikingNetwork | None = None  # where that is what the model was


def import_model(model: Any, samples: Inputs) -> Imported:
    """`samples` fill in sizes that a model leaves open, and serve to check the import."""
    if isinstance(model, str | Path):
        path = _locate(model)
        with naming(path):
            network = _import_file(path, samples)
        if network is not None:
            return Imported(network, provenance={"source": path.name})
        model = load_as(SpikingNetwork, path)
    if isinstance(model, SpikingNetwork):
        kept = {
            key: value for key, value in model.provenance.items() if key not in ("finetuning", "saturation", "activity")
        }
        return Imported(model.float_network, model.class_names, model.preprocessing, kept, model)
    # Whoever holds a module has imported torch already; nobody else should wait for it.
    torch = sys.modules.get("torch")
    if any(kind.__module__.split(".")[0] in ("keras", "tf_keras") for kind in type(model).__mro__):
        raise SpikewrightError("save the Keras model with model.save('model.keras'), and pass that path")
    if torch and isinstance(model, torch.nn.Module):
        from spikewright.importers.pytorch import import_module

        return Imported(import_module(model, samples), provenance={"source": type(model).__name__})
    if torch and type(model).__name__ == "ExportedProgram":
        from spikewright.importers.exported import import_exported

        content = io.BytesIO()
        torch.export.save(model, content)
        return Imported(import_exported(content, samples), provenance={"source": "ExportedProgram"})
    hint = ": weights alone hold no architecture, so load them into their module" if isinstance(model, dict) else ""
    raise SpikewrightError(
        f"the model must be a PyTorch module or a model file's path, not a {type(model).__name__}{hint}"
    )


def sample_shape(model: str | Path) -> tuple[int, ...] | None:
    """What a model file states. Each importer names it when the samples do not fit, before any other work."""
    path = _locate(model)
    with naming(path):
        try:
            network = _import_file(path, _FITS_NOTHING)
        except ShapeError as error:
            return error.shape if all(error.shape) else None
    return (network or load_as(SpikingNetwork, path)).input_shape


def input_names(model: Any, samples: Any = None) -> list[str]:
    """Of a model that has several inputs, and else none. `samples` tell which of a module's optional ones are given."""
    torch = sys.modules.get("torch")
    if torch and isinstance(model, torch.nn.Module):
        from spikewright.importers import pytorch

        return pytorch.input_names(model, samples)
    try:
        network = _import_file(_locate(model), _FITS_NOTHING) if isinstance(model, str | Path) else None
        return [part.name for part in (network or import_model(model, _FITS_NOTHING).network).input_parts]
    except SeveralInputs as error:
        return error.names
    except SpikewrightError:  # The import proper reports any other fault.
        return []


def _locate(model: str | Path) -> Path:
    if Path(model).is_dir() and (kind := format_of(Path(model))):
        raise unread_format(Path(model), kind)
    return locate(model)


def _import_file(path: Path, samples: Inputs) -> Network | None:
    """None for what may be Spikewright's own format."""
    kind = format_of(path)
    if kind is Format.EXPORTED:
        with needing_pytorch("Reading a torch.export file"):
            from spikewright.importers.exported import import_exported

        return import_exported(path, samples)
    if kind in (Format.KERAS, Format.HDF5):
        from spikewright.importers.keras_files import import_keras

        return import_keras(path, samples)
    if kind is Format.ONNX:
        from spikewright.importers.onnx_files import import_onnx

        return import_onnx(path, samples)
    if kind is Format.TFLITE:
        from spikewright.importers.tflite_files import import_tflite

        return import_tflite(path, samples)
    if kind is None or (kind is Format.SAFETENSORS and not _holds_bare_weights(path)):
        return None
    raise unread_format(path, kind)


def _holds_bare_weights(path: Path) -> bool:
    try:
        with safe_open(path, "numpy") as file:
            return "spikewright" not in (file.metadata() or {})
    except SafetensorError:
        return False
