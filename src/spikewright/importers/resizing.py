"""Where each output position of a resize lies in its input. The conventions have ONNX's names."""

from collections.abc import Callable

import numpy as np

from spikewright.network.resampling import Taps

ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


def places(length: int, size: int, coordinates: str, scale: float | None, divides: bool) -> np.ndarray | None:
    """None for unknown coordinates. A `scale` stands in for size / length, from which rounding may set it apart.

    The arithmetic is the frameworks' own, in float32, as that decides which neighbour is the nearest at a tie:
    ONNX Runtime `divides` by the scale, where the others multiply by its inverse.
    """
    index, scale = np.arange(size, dtype=np.float32), scale or size / length

    def scaled(values: np.ndarray) -> np.ndarray:
        return values / np.float32(scale) if divides else values * np.float32(1 / scale)

    match coordinates:
        case "asymmetric":
            return scaled(index)
        case "align_corners":
            return index * (length - 1) / max(size - 1, 1)
        case "tf_half_pixel_for_nn":
            return scaled(index + 0.5)
        case "pytorch_half_pixel" if size == 1:
            return index
        case "half_pixel" | "pytorch_half_pixel":
            return scaled(index + 0.5) - 0.5
        case "half_pixel_symmetric":
            return scaled(index + 0.5) - 0.5 + (length - size / scale) / 2
    return None


def taps(at: np.ndarray, length: int, rounding: str | None) -> Taps:
    """Linear without a `rounding`, and else to the nearest."""
    if rounding is None and (at != np.round(at)).any():
        return Taps.between(at.astype(float), length)
    return Taps.picking(np.clip(ROUNDINGS[rounding or "floor"](at), 0, length - 1))
