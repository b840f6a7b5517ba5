"""The calibration samples: checked once on the way in, and split into those that fit and those that judge."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from spikewright.engine.result import labels_of, margins_of
from spikewright.errors import SpikewrightError, warn
from spikewright.evaluation.metrics import output_spreads
from spikewright.evaluation.tasks import CLASSIFICATION, FEWEST_TO_SUSPECT, infer_task, is_confident
from spikewright.importers.any_model import Imported, import_model, input_names
from spikewright.importers.inputs import WHAT
from spikewright.network.batches import Inputs, as_float32, as_numbers, batches, batches_in, evenly, inputs_named
from spikewright.network.float_network import Network
from spikewright.network.streams import is_lazy, subsample

_HELD_OUT_SHARE = 1 / 3
_MOST_JUDGED = 4096
_SAMPLES_A_CLASS = 10
_STRAYS = 2  # This few samples in a class may be the float network's mistakes.


def imported_with_samples(model: Any, calibration: Any) -> tuple[Imported, np.ndarray]:
    """The model, and the samples as one finite array of the shape that it takes."""
    names = [] if hasattr(calibration, "shape") else input_names(model, calibration)
    if is_lazy(calibration):
        return _imported(model, subsample(calibration, names, WHAT))
    if names:
        return _imported(model, dict(zip(names, inputs_named(calibration, names, WHAT), strict=True)))
    if isinstance(calibration, Mapping) and len(calibration) == 1:
        (calibration,) = calibration.values()
    parts = batches_in(calibration, WHAT)
    if parts is None:
        return _imported(model, as_numbers(calibration, WHAT))
    try:
        return _imported(model, np.concatenate(parts))
    except SpikewrightError as as_batches:
        # A list of arrays may as well be a list of single samples. The model tells which.
        if not isinstance(calibration, list | tuple) or len({part.shape for part in parts}) > 1:
            raise
        try:
            return _imported(model, np.stack(parts))
        except SpikewrightError:
            raise as_batches from None


def _imported(model: Any, given: Inputs) -> tuple[Imported, np.ndarray]:
    for x in given.values() if isinstance(given, Mapping) else [given]:
        if x.size == 0:
            raise SpikewrightError(f"the {WHAT} is empty: its shape is {x.shape}")
    imported = import_model(model, given)
    x = imported.network.checked_input(given, WHAT)
    for rows in batches(len(x), x[0].size, "Checking the samples"):
        as_float32(x[rows], rows.start, WHAT)
    return imported, x


@dataclass(frozen=True, eq=False)
class Calibration:
    samples: np.ndarray
    fitted: np.ndarray  # These set the thresholds,
    held_out: np.ndarray  # and these judge the result. A few samples must serve for both.
    expected: np.ndarray  # the float network's outputs for the held-out samples
    outputs: np.ndarray  # those and more, as flat rows
    spreads: np.ndarray  # what the error of each is measured against
    task: str | None
    scores: int  # The first this many values of a row are the first output's, which give the label.

    @staticmethod
    def of(network: Network, x: np.ndarray, task: str | None) -> "Calibration":
        """Without a `task`, it is inferred."""
        held = min(int(len(x) * _HELD_OUT_SHARE), _MOST_JUDGED)
        order = np.random.RandomState(0).permutation(len(x))
        fitted, held_out = (x, x) if held < 4 else (x[np.sort(order[held:])], x[np.sort(order[:held])])
        expected = network.run(held_out)
        outputs = np.concatenate([expected, network.run(evenly(fitted, _MOST_JUDGED))])
        if not np.isfinite(outputs).all():
            raise SpikewrightError(f"the float network overflows on the {WHAT}")
        flat = outputs.reshape(len(outputs), -1)
        spreads = output_spreads(flat.mean(axis=0, dtype=float), flat.var(axis=0, dtype=float), network.output_shapes)
        task, scores = task or infer_task(network, outputs), prod(network.output_shapes[0])
        return Calibration(x, fitted, held_out, expected, flat, spreads, task, scores)

    @property
    def held_out_count(self) -> int:
        return 0 if self.held_out is self.fitted else len(self.held_out)

    @property
    def can_judge(self) -> bool:
        return bool(self.held_out_count and (self.held_out != self.held_out[0]).any())

    @property
    def has_only_classes(self) -> bool:
        """Otherwise some of the outputs count as values."""
        return self.task == CLASSIFICATION and self.scores == self.outputs.shape[1]

    @property
    def leads(self) -> np.ndarray:
        """How far the float network's answers are from changing."""
        return margins_of(self.outputs[:, : self.scores])

    def warn_of_missing_classes(self) -> None:
        """Neurons that only the other classes excite would get ranges that are too small."""
        outputs = self.outputs[:, : self.scores]
        classes, counts = max(outputs.shape[1], 2), np.bincount(labels_of(outputs))
        seen, is_enough = np.count_nonzero(counts > _STRAYS), len(outputs) >= _SAMPLES_A_CLASS * classes
        may_classify = self.task == CLASSIFICATION or (self.task is None and classes >= FEWEST_TO_SUSPECT)
        lacks_classes = np.count_nonzero(counts) == 1 or (is_enough and 3 * seen < classes)
        if self.can_judge and may_classify and lacks_classes and is_confident(outputs):
            warn(
                f"the float network puts nearly all the {WHAT} in only {seen} of its {classes} classes, so the others "
                "may lose accuracy: calibrate on samples of every class (is the data sorted by class?)"
                + ". If it is no classifier, give its task"
                * (self.task is None)
            )
