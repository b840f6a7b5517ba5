"""Checking users' samples, and walking through them a batch at a time so that memory stays flat."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import Any, TypeVar

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.runtime.progress import progress

Inputs = np.ndarray | Mapping[str, np.ndarray]
"""Samples for a model's one input, or for each of several by name."""
_VALUES_A_BATCH = 1 << 19
_LARGEST = np.finfo(np.float32).max
_Sliceable = TypeVar("_Sliceable", np.ndarray, list[Any])


class ShapeError(SpikewrightError):
    shape: tuple[int, ...]  # of one sample, as it should be


class SeveralInputs(SpikewrightError):
    names: list[str]

    @staticmethod
    def of(names: Sequence[str], what: str, found: str = "one array") -> "SeveralInputs":
        error = SeveralInputs(
            f"the model has {len(names)} inputs, {', '.join(map(repr, names))}, so the {what} must be a tuple of as "
            f"many arrays, or a dict or .npz file with those names, not {found}"
        )
        error.names = list(names)
        return error


def as_numbers(x: Any, what: str = "input") -> np.ndarray:
    """`x` as an array of real numbers, without a copy where it already is one."""
    try:
        if hasattr(x, "detach"):  # a tensor, perhaps of a type that NumPy lacks
            x = x.detach().cpu().float() if str(x.dtype) == "torch.bfloat16" else x.detach().cpu()
        array = np.asarray(x)
    except (ValueError, TypeError, RuntimeError) as error:
        raise SpikewrightError(f"the {what} is not an array of numbers: {error}") from error
    if array.dtype.kind not in "fiub" or array.ndim == 0:
        found = f"an array of {array.dtype}" if array.ndim else f"a {type(x).__name__}"
        raise SpikewrightError(f"the {what} must be an array of real numbers, not {found}")
    return array


def batches_in(x: Any, what: str) -> list[np.ndarray] | None:
    """The inputs of a DataLoader, or of a list of what may be batches. None for anything else."""
    if hasattr(x, "shape") or isinstance(x, str | bytes | Mapping) or not isinstance(x, Iterable):
        return None
    parts = []
    for item in x:
        inputs = split_batch(item)[0]
        if isinstance(x, list | tuple) and getattr(inputs, "ndim", 0) < 2:
            return None
        parts.append(as_numbers(inputs, what))
        if parts[-1].shape[1:] != parts[0].shape[1:]:
            raise SpikewrightError(f"the {what} has parts of unlike shapes: {parts[0].shape} and {parts[-1].shape}")
    return parts or None


def inputs_named(x: Any, names: Sequence[str], what: str) -> list[np.ndarray]:
    """An array for each of a model's inputs, from a dict, a tuple, or a DataLoader or list of batches of those."""
    if hasattr(x, "shape") or isinstance(x, str | bytes) or not isinstance(x, Iterable):
        raise SeveralInputs.of(names, what)
    if isinstance(x, Mapping):
        if not all(name in x for name in names):
            raise SeveralInputs.of(names, what, f"one with {list(x)}")
        arrays = [as_numbers(x[name], f"{what} for {name!r}") for name in names]
    elif isinstance(x, tuple) or (isinstance(x, list) and all(hasattr(each, "shape") for each in x)):
        if len(x) != len(names):
            raise SeveralInputs.of(names, what, f"{len(x)} of them")
        arrays = [as_numbers(each, f"{what} for {name!r}") for name, each in zip(names, x, strict=True)]
    else:
        parts = [inputs_named(split_batch(batch, len(names))[0], names, what) for batch in x]
        if len({tuple(array.shape[1:] for array in part) for part in parts}) != 1:
            raise SpikewrightError(f"the {what} is empty, or has batches of unlike shapes")
        arrays = [np.concatenate(each) for each in zip(*parts, strict=True)]
    if len({len(array) for array in arrays}) > 1:
        counts = ", ".join(f"{len(array):,} for {name!r}" for name, array in zip(names, arrays, strict=True))
        raise SpikewrightError(f"the {what} must have as many samples for each input, and has {counts}")
    return arrays


def split_batch(batch: Any, inputs: int = 1) -> tuple[Any, Any]:
    """A batch's inputs and its labels, if any. Several inputs stand first, or together in the first place."""
    if not isinstance(batch, list | tuple) or not batch:
        return batch, None
    if inputs < 2 or isinstance(batch[0], list | tuple | Mapping):
        return batch[0], [*batch, None][1]
    return batch[:inputs], batch[inputs] if len(batch) > inputs else None


def packed(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Several inputs or outputs as one: each sample's are flattened, and laid side by side. One stays as it is."""
    first, *others = arrays
    return np.concatenate([x.reshape(len(x), prod(x.shape[1:])) for x in (first, *others)], 1) if others else first


def same_but_for_ones(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return shape == other or [n for n in shape if n != 1] == [n for n in other if n != 1]


def _fits(array: np.ndarray, shape: tuple[int, ...]) -> bool:
    return same_but_for_ones(array.shape[1:], shape)


def checked_samples(x: Any, shape: tuple[int, ...], what: str = "input", first_axis: str = "samples") -> np.ndarray:
    """`x` as (samples, *shape). Axes of length one may be missing or extra, as they change no value's place."""
    if isinstance(x, Mapping) and len(x) == 1:  # by the name of the one input
        (x,) = x.values()
    parts = batches_in(x, what)
    array = np.concatenate(parts) if parts and _fits(parts[0], shape) else as_numbers(x, what)
    if not _fits(array, shape):
        wanted = ", ".join(map(str, shape))
        hint = "; for one sample, pass x[None]" if array.squeeze().shape == tuple(n for n in shape if n != 1) else ""
        error = ShapeError(f"the {what} has shape {array.shape}, but the network takes ({first_axis}, {wanted}){hint}")
        error.shape = shape
        raise error
    return array.reshape(len(array), *shape)


def checked_sequences(x: Any, frame: tuple[int, ...], what: str = "input") -> np.ndarray:
    """`x` as (samples, steps, *frame). In a frame, axes of length one may be missing or extra."""
    parts = batches_in(x, what)
    array = np.concatenate(parts) if parts and parts[0].ndim > len(frame) + 1 else as_numbers(x, what)
    # One sample's (steps, 1) must not pass for many samples of one step.
    if array.ndim < 2 or not same_but_for_ones(array.shape[2:], frame) or array.shape[1:] == frame:
        hint = "; for one sample, pass x[None]" * _fits(array, frame)
        wanted = ", ".join(map(str, frame))
        raise SpikewrightError(
            f"the {what} has shape {array.shape}, but the network takes (samples, steps, {wanted}){hint}"
        )
    if not array.shape[1]:
        raise SpikewrightError(f"the {what} has no steps")
    return array.reshape(*array.shape[:2], *frame)


def as_float32(x: np.ndarray, first_sample: int = 0, what: str = "input") -> np.ndarray:
    """Finite samples as contiguous float32; `first_sample` numbers them for the error."""
    finite = np.isfinite(x)
    if not finite.all():
        place = np.unravel_index(finite.argmin(), x.shape)
        kind = "NaN" if np.isnan(x[place]) else "an infinite value"
        raise SpikewrightError(f"the {what} holds {kind} in sample {first_sample + place[0]}")
    return np.ascontiguousarray(np.clip(x, -_LARGEST, _LARGEST) if x.itemsize > 4 else x, np.float32)


def is_one_hot(rows: np.ndarray) -> bool:
    return bool(np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all())


def evenly(x: _Sliceable, most: int) -> _Sliceable:
    """At most that many of the samples, evenly spread."""
    return x[:: -(-len(x) // most)]


def spans(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def batches(count: int, values_a_sample: int, description: str) -> Iterable[slice]:
    return progress(spans(count, max(1, _VALUES_A_BATCH // values_a_sample)), description)
