"""Samples and labels in NumPy files and tables."""

import re
from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, warn
from spikewright.files.arrays import Stored, stored_arrays
from spikewright.files.formats import CONTAINER_ADVICE, Format, format_of
from spikewright.files.tables import read_table

Samples = tuple[Any, np.ndarray | None]  # The samples are an array or, for several inputs, a dict of them.
_SAMPLE_ARRAYS = ("x", "x_test", "arr_0", "images", "data", "samples", "features", "inputs")
_LABEL_ARRAYS = ("y", "y_test", "arr_1", "labels", "label", "targets", "target")
_AS_ARRAYS = "samples are read from CSV and NumPy files, so save them with numpy.savez('samples.npz', x=x, y=y)"
_LABEL_NAME = re.compile(r"(labels?|class(es)?|targets?|y|category)([\W_].*|\d+)?", re.IGNORECASE)


def read_samples(
    path: Path, shape: Callable[[], tuple[int, ...] | None] = lambda: None, inputs: Callable[[], list[str]] = list
) -> Samples:
    """Samples, and labels if there are any. `shape` gives that of one sample, which a table cannot say, and `inputs`
    the names of a model's inputs if it has several."""
    kind = format_of(path)
    if kind is None:
        return _from_table(path, shape())
    if kind is not Format.NUMPY:
        raise SpikewrightError(f"{path} is {kind}: {CONTAINER_ADVICE.get(kind, _AS_ARRAYS)}")
    arrays = stored_arrays(path)
    if len(arrays) == 1:
        return arrays.popitem()[1].whole(), None
    if names := inputs():
        return _for_inputs(path, arrays, names)
    x, y = (next((name for name in names if name in arrays), None) for names in (_SAMPLE_ARRAYS, _LABEL_ARRAYS))
    if x is None:
        raise SpikewrightError(f"{path} must hold samples as 'x' and labels as 'y', but holds {list(arrays)}")
    if y is None:
        warn(f"{path} holds no labels named 'y'; of {list(arrays)}, only {x!r} is used")
    return arrays[x].whole(), None if y is None else arrays[y].whole()


def _for_inputs(path: Path, arrays: dict[str, Stored], names: list[str]) -> Samples:
    """By the inputs' names or, where the arrays were saved without any, in their order."""
    keys, labels = [name.lower() for name in names], [name for name in _LABEL_ARRAYS if name != "arr_1"]
    if "arr_0" in arrays:
        keys, labels = [f"arr_{index}" for index in range(len(names))], [f"arr_{len(names)}", *labels]
    if len(arrays.keys() & keys) < len(names):
        raise SpikewrightError(f"{path} must hold an array for each of the inputs {names}, but holds {list(arrays)}")
    y = next((arrays[name].whole() for name in labels if name in arrays and name not in keys), None)
    return {name: arrays[key].whole() for name, key in zip(names, keys, strict=True)}, y


def _from_table(path: Path, shape: tuple[int, ...] | None) -> Samples:
    """A sample a row. Labels are the columns named so or, going by the sample's size, the last ones."""
    rows, names = read_table(path)
    size = prod(shape) if shape else None
    is_label = np.array([bool(_LABEL_NAME.fullmatch(name)) for name in names]) & (len(names) != size)
    if names[0].lower() == "x" and len(names) > 2:  # x, y and z are coordinates.
        is_label &= np.array(names) != "y"
    x, y = rows[:, ~is_label], rows[:, is_label]
    if size and x.shape[1] > size and not is_label.any():
        is_one_hot = np.isin(x[:, size:], (0, 1)).all() and (x[:, size:].sum(axis=1) == 1).all()
        is_counting = len(x) > 2 and np.array_equal(x[:, 0], np.arange(len(x)))
        is_shuffled_index = _could_be_labels(x[:, 0]) and len(np.unique(x[:, 0])) == len(x)
        if is_counting or (x.shape[1] > size + 1 and not is_one_hot and is_shuffled_index):
            x = x[:, 1:]  # an index without a header
        x, y = x[:, :size], x[:, size:]
        if (
            y.shape[1] == 1
            and _could_be_labels(x[:, 0])
            and (not _could_be_labels(y) or np.ptp(y) == 0 < np.ptp(x[:, 0]))
        ):
            raise SpikewrightError(
                f"{path} seems to start each row with its label: head that column 'label', or put it last. "
                "If the last column is a value to predict, head it 'target'"
            )
    if shape and x.shape[1] != size:
        raise SpikewrightError(f"{path} has {x.shape[1]} values a row, but the network takes {size}")
    return x.reshape(len(x), *shape or x.shape[1:]), y if y.size else None


def _could_be_labels(column: np.ndarray) -> bool:
    return bool(((column >= 0) & (column == column.round())).all())
