"""Training state between epochs, kept in one safetensors file."""

import json
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from spikewright.errors import SpikewrightError
from spikewright.files.digest import content_digest
from spikewright.files.kinds import CHECKPOINT
from spikewright.files.outputs import check_outputs, write_output
from spikewright.runtime.progress import note
from spikewright.runtime.ranks import rank


class Checkpoint:
    """Restores the model and optimizer from `path` if it exists. With no path, state stays in memory."""

    def __init__(self, path: Path | None, identity: str, model: nn.Module, optimizer: torch.optim.Optimizer):
        self._path, self._identity, self._model, self._optimizer = path, identity, model, optimizer
        self.scores: list[float] = []
        self.best = self._weights()
        if path is not None:
            check_outputs({path: CHECKPOINT})
            if path.is_file() and path.stat().st_size:
                self._restore(path)

    def _weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self._model.state_dict().items()}

    def finish_epoch(self, score: float) -> None:
        if not self.scores or score > max(self.scores):
            self.best = self._weights()
        self.scores.append(score)
        if self._path is None or rank():
            return
        moments = self._optimizer.state_dict()["state"]
        parts = {"model": self._weights(), "best": self.best} | {str(key): moments[key] for key in moments}
        tensors = {f"{part}/{name}": value.cpu().contiguous() for part in parts for name, value in parts[part].items()}
        metadata = {"identity": self._identity, "scores": json.dumps(self.scores)}
        metadata["checksum"] = _checksum(metadata, tensors)
        write_output(self._path, CHECKPOINT, safetensors.torch.save(tensors, metadata))

    def _restore(self, path: Path) -> None:
        metadata, tensors, is_verified = _read(path)
        if not is_verified:
            note(f"Starting afresh: {path} is from release 0.1, whose checkpoints cannot be checked against the data")
            return
        if metadata["identity"] != self._identity:
            raise SpikewrightError(
                f"{path} is the checkpoint of a run with other data or settings: "
                "repeat that run, or delete the file to start afresh"
            )
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            part, name = key.split("/", 1)
            parts.setdefault(part, {})[name] = tensor
        self._model.load_state_dict(parts.pop("model"))
        self.best = parts.pop("best")
        moments = {int(index): values for index, values in parts.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        self.scores = json.loads(metadata["scores"])


def _checksum(metadata: dict[str, str], tensors: dict[str, Tensor]) -> str:
    return content_digest((metadata, {name: tensor.numpy() for name, tensor in tensors.items()}))


def _read(path: Path) -> tuple[dict[str, str], dict[str, Tensor], bool]:
    """The metadata, the tensors, and whether the file is new enough to have a checksum."""
    damaged = SpikewrightError(f"the checkpoint {path} is damaged: delete it to start afresh")
    try:
        with safe_open(path, "torch") as file:
            metadata = file.metadata()
            tensors = {key: file.get_tensor(key).clone() for key in file.offset_keys()}
    except SafetensorError as error:
        raise damaged from error
    is_verified = metadata.keys() != {"identity", "scores"}
    if is_verified and metadata.pop("checksum", "") != _checksum(metadata, tensors):
        raise damaged
    return metadata, tensors, is_verified
