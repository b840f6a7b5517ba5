"""Simulated events, from frames or from still images moved in saccades.

A pixel sends an event whenever its log brightness has moved by the contrast threshold since its last one
(equation 2 of the ASGCN paper). There is no noise, latency or refractory period.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from spikewright.engine.jit import announcing_compilation, entry
from spikewright.errors import SpikewrightError, require_count
from spikewright.events.arrays import make_events
from spikewright.network.batches import as_numbers
from spikewright.network.event_graph import LARGEST_SENSOR

SIMULATED_SUFFIX = ".simulated.npy"
MOST_EVENTS = 100_000_000
_DARK_LEVEL = 0.05  # added before the logarithm, as a real pixel's dark current is
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# The triangle that N-MNIST's recordings trace, in units of the amplitude: down, up and back.
_CORNERS = np.array([(-0.5, -0.5), (0, 0.5), (0.5, -0.5), (-0.5, -0.5)])
_FRAMES_A_SACCADE = 20


def is_simulated(path: Path) -> bool:
    return path.name.lower().endswith(SIMULATED_SUFFIX)


def brightness(image: np.ndarray) -> np.ndarray:
    """A grey or RGB(A) image as floats from 0 to 1. Integers run to 255, or to 65,535 if they are uint16."""
    image = as_numbers(image, "image")
    if not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3, 4))) or image.size == 0:
        raise SpikewrightError(f"an image must be (height, width) or (height, width, colours), not {image.shape}")
    require_count("an image's longer side", max(image.shape[:2]), LARGEST_SENSOR)
    white = 1 if image.dtype.kind in "fb" else 65_535 if image.dtype == np.uint16 else 255
    if not (image.min() >= 0 and image.max() <= white):
        raise SpikewrightError(
            f"an image of {image.dtype} must run from 0 to {white}, not {image.min()} to {image.max()}"
        )
    grey = image if image.ndim == 2 else image[..., 0] if image.shape[2] == 1 else image[..., :3] @ _LUMA
    return grey.astype(np.float32) / white


def from_frames(frames: Iterable[np.ndarray], fps: float, contrast: float = 0.3) -> np.ndarray:
    """Simulate an event camera that watches a film, and return its events as an array of `EVENT`.

    Log brightness is taken to move in a straight line between frames.

    Args:
        frames: Two or more images of one size, each as `from_image` takes it.
        fps: The frames in a second.
        contrast: The change in log brightness that makes a pixel send an event.
    """
    if not (0.01 <= contrast <= 10 and 0 < fps <= 1e6):
        raise SpikewrightError(
            f"contrast must be 0.01 to 10 and the frame rate up to a million, not {contrast} and {fps}"
        )
    levels = (np.log(brightness(frame).astype(np.float64) + _DARK_LEVEL) / contrast for frame in frames)
    return from_levels(levels, fps)


def from_levels(levels: Iterator[np.ndarray], fps: float, charge: np.ndarray | float = 0.0) -> np.ndarray:
    """From log brightness in thresholds. `charge`, from -1 to 1, is how far each pixel starts from its last event."""
    before = next(levels, np.zeros((0, 0)))
    reference, parts, total = before - charge, [], 0
    for index, after in enumerate(levels):
        if after.shape != before.shape:
            raise SpikewrightError(f"frame {index + 1} has the shape {after.shape}, unlike the first's {before.shape}")
        count = int(np.abs(after - reference).astype(np.int64).sum())
        total += count
        if total > MOST_EVENTS:
            raise SpikewrightError(f"these frames give over {MOST_EVENTS:,} events: raise the contrast, or use fewer")
        with announcing_compilation("the event simulator"):
            moments, pixels, polarities = _crossings(before.ravel(), after.ravel(), reference.ravel(), count)
        order = np.argsort(moments, kind="stable")
        y, x = np.divmod(pixels[order], before.shape[1])
        parts.append(make_events((index + moments[order]) * 1e6 / fps, x, y, polarities[order]))
        before = after
    if not parts:
        raise SpikewrightError("events come from changes, so at least two frames are needed")
    return np.concatenate(parts)


def from_image(image: np.ndarray, amplitude: float = 6.0, duration: int = 300_000, contrast: float = 0.3) -> np.ndarray:
    """Simulate an event camera that makes three saccades over a picture, and return its events as an array of `EVENT`.

    Args:
        image: Of shape (height, width) or (height, width, colours). Floats run from 0 to 1, and integers to 255, or
            to 65,535 if they are uint16.
        amplitude: The height of the triangle that the saccades follow, in pixels.
        duration: The time of the three saccades together, in microseconds.
        contrast: The change in log brightness that makes a pixel send an event.
    """
    if not 0 < amplitude <= LARGEST_SENSOR:
        raise SpikewrightError(f"the amplitude must be above 0 and at most {LARGEST_SENSOR} pixels, not {amplitude}")
    require_count("the duration in microseconds", duration, 10**9, least=1000)
    return from_frames(_saccades(brightness(image), amplitude), 3 * _FRAMES_A_SACCADE * 1e6 / duration, contrast)


def _saccades(image: np.ndarray, amplitude: float) -> Iterator[np.ndarray]:
    # Each saccade speeds up and slows down again.
    ease = (1 - np.cos(np.linspace(0, np.pi, _FRAMES_A_SACCADE, endpoint=False))) / 2
    for place in [*(np.arange(3)[:, None] + ease).ravel(), 3]:
        frame = image
        for axis, corners in zip((1, 0), _CORNERS.T, strict=True):
            whole, part = divmod(-amplitude * float(np.interp(place, range(4), corners)), 1)
            rows = np.arange(image.shape[axis]) + int(whole)
            frame = frame.take(rows, axis, mode="clip") * (1 - part) + frame.take(rows + 1, axis, mode="clip") * part
        yield np.minimum(frame, 1)


@entry
def _crossings(before: np.ndarray, after: np.ndarray, reference: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """When (from 0 to 1), where and which way each level is crossed. Levels are in thresholds; `reference` moves."""
    moments, pixels, polarities = np.empty(count), np.empty(count, np.int64), np.empty(count, np.int8)
    found = 0
    for pixel in range(len(after)):
        way = 1 if after[pixel] > reference[pixel] else -1
        for _ in range(int(abs(after[pixel] - reference[pixel]))):
            reference[pixel] += way
            change = after[pixel] - before[pixel]
            moments[found] = min(max((reference[pixel] - before[pixel]) / change, 0.0), 1.0) if change else 0.0
            pixels[found], polarities[found] = pixel, way > 0
            found += 1
    return moments, pixels, polarities
