"""Matching samples to the inputs that a model file states."""

from collections.abc import Mapping, Sequence

import numpy as np

from spikewright.network.batches import Inputs, SeveralInputs, as_numbers, checked_samples, inputs_named

WHAT = "calibration data"


def fitted_inputs(stated: Mapping[str, Sequence[int | None] | None], samples: Inputs) -> dict[str, np.ndarray]:
    """Each input's samples in its own shape. Sizes leave out the batch axis; the samples fill in those of 0 or None."""
    if len(stated) > 1 and isinstance(samples, np.ndarray):
        raise SeveralInputs.of(list(stated), WHAT)
    arrays = [samples] if isinstance(samples, np.ndarray) else inputs_named(samples, list(stated), WHAT)
    fitted = {}
    for (name, sizes), x in zip(stated.items(), map(as_numbers, arrays), strict=True):
        sizes = x.shape[1:] if sizes is None else sizes
        known = x.shape[1:] if len(sizes) == x.ndim - 1 else [0] * len(sizes)
        shape = tuple(size or found for size, found in zip(sizes, known, strict=True))
        fitted[name] = checked_samples(x, shape, WHAT if len(stated) == 1 else f"{WHAT} for {name!r}")
    return fitted
