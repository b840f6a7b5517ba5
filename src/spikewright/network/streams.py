"""Samples that come a batch at a time, as from a DataLoader, and are never all in memory."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.network.batches import Inputs, as_float32, as_numbers, inputs_named, split_batch
from spikewright.network.float_network import Network
from spikewright.runtime.progress import progress

_VALUES_A_CHUNK = 1 << 23
_MOST_KEPT_VALUES, _FEWEST_KEPT, _MOST_KEPT = 1 << 26, 400, 16_384


def is_lazy(x: Any) -> bool:
    """Whether it is an iterable that makes its batches as they are asked for."""
    return isinstance(x, Iterable) and not hasattr(x, "shape") and not isinstance(x, Sequence | Mapping)


def is_stream(x: Any, network: Network) -> bool:
    """A list is one if its first item is a batch for the network, and not a sample or one of several inputs."""
    if not (isinstance(x, list | tuple) and x):
        return is_lazy(x)
    first = split_batch(x[0], len(network.input_parts))[0]
    if not network.input_parts and getattr(first, "ndim", 0) < 2:
        return False
    try:
        network.checked_input(first)
    except SpikewrightError:
        return False
    return True


def chunks(stream: Iterable[Any], network: Network) -> Iterator[tuple[np.ndarray, list[Any]]]:
    """Enough batches at a time to keep threads busy, as checked samples beside each batch's labels. At least one."""
    samples: list[np.ndarray] = []
    labels: list[Any] = []
    count = start = 0
    for batch in progress(stream, "Reading batches"):
        x, y = split_batch(batch, len(network.input_parts))
        samples.append(as_float32(network.checked_input(x), count).copy())  # A loader may fill the same memory again.
        labels.append(y)
        count += len(samples[-1])
        if (count - start) * samples[-1][:1].size >= _VALUES_A_CHUNK:
            chunk, samples, labels, start = (np.concatenate(samples), labels), [], [], count
            yield chunk
    if not count:
        raise SpikewrightError("the batches hold no samples; a generator gives its own only once")
    if samples:
        yield np.concatenate(samples), labels


def subsample(stream: Iterable[Any], names: Sequence[str], what: str) -> Inputs:
    """All the samples or, past a bound, an evenly spread part. `names` are those of a model's several inputs.

    One is taken at random from each run of samples, as a fixed step could fall in with the order of the classes.
    """
    rng, count, run, shapes = np.random.default_rng(0), 0, 1, None
    kept: dict[int, tuple[float, list[np.ndarray]]] = {}  # by run: the lowest draw, and the sample that it belongs to
    for batch in progress(stream, "Reading batches"):
        x = split_batch(batch, len(names))[0]
        x = next(iter(x.values())) if isinstance(x, Mapping) and len(x) == 1 and not names else x
        arrays = inputs_named(x, names, what) if names else [as_numbers(x, what)]
        found = [each.shape[1:] for each in arrays]
        if found != (shapes := shapes or found):
            raise SpikewrightError(f"the {what} has batches of unlike shapes: samples of {shapes} and {found}")
        for each in arrays:
            as_float32(each, count, what)
        most = np.clip(_MOST_KEPT_VALUES // max(sum(each[:1].size for each in arrays), 1), _FEWEST_KEPT, _MOST_KEPT)
        for row, draw in enumerate(rng.random(len(arrays[0])).tolist()):
            if count // run >= most:
                by_draw = sorted(kept.items(), key=lambda item: -item[1][0])
                kept, run = {place // 2: entry for place, entry in by_draw}, 2 * run
            if draw < kept.get(count // run, (1,))[0]:
                kept[count // run] = draw, [np.array(each[row]) for each in arrays]
            count += 1
    if not kept:
        raise SpikewrightError(f"the {what} is empty: it gave no samples, and a generator gives its own only once")
    arrays = [np.stack(each) for each in zip(*(kept[place][1] for place in sorted(kept)), strict=True)]
    return dict(zip(names, arrays, strict=True)) if names else arrays[0]
