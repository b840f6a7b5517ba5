"""Shapes as other formats can say them."""

from spikewright.errors import SpikewrightError
from spikewright.network.layers import Shape, Slice


def padded_slice(layer: Slice, shape: Shape) -> tuple[Shape, Shape, list[slice]]:
    """The zeros to add before and after each axis, and then a slice that lies inside."""
    if min(layer.step) < 1:
        raise SpikewrightError("a slice that runs backwards cannot be exported")
    ends = [
        start + (size - 1) * step + 1 for start, step, size in zip(layer.start, layer.step, layer.shape, strict=True)
    ]
    before = tuple(max(-start, 0) for start in layer.start)
    after = tuple(max(end - length, 0) for end, length in zip(ends, shape, strict=True))
    places = zip(layer.start, ends, layer.step, before, strict=True)
    return before, after, [slice(start + shift, end + shift, step) for start, end, step, shift in places]
