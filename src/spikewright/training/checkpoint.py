"""Training state between epochs, kept in one safetensors file."""

import json
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from spikewright.errors import SpikewrightError
from spikewright.files.atomic import write_atomically
from spikewright.runtime.ranks import rank


class Checkpoint:
    """Restores the model and optimizer from `path` if it exists. With no path, state stays in memory."""

    def __init__(self, path: Path | None, identity: str, model: nn.Module, optimizer: torch.optim.Optimizer):
        self._path, self._identity, self._model, self._optimizer = path, identity, model, optimizer
        self.scores: list[float] = []
        self.best = self._weights()
        if path is not None and path.exists():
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
        tensors = {f"{part}/{name}": value.contiguous() for part in parts for name, value in parts[part].items()}
        metadata = {"identity": self._identity, "scores": json.dumps(self.scores)}
        write_atomically(self._path, safetensors.torch.save(tensors, metadata))

    def _restore(self, path: Path) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(path, "torch") as file:
                metadata = file.metadata() or {}
                if metadata.get("identity") != self._identity:
                    raise SpikewrightError(
                        f"{path} is the checkpoint of a run with other data or settings: "
                        "repeat that run, or delete the file to start afresh"
                    )
                for key in file.offset_keys():
                    part, name = key.split("/", 1)
                    parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
        except SafetensorError as error:
            raise SpikewrightError(f"the checkpoint {path} is damaged: delete it to start afresh") from error
        self._model.load_state_dict(parts.pop("model"))
        self.best = parts.pop("best")
        moments = {int(index): values for index, values in parts.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        self.scores = json.loads(metadata["scores"])
