"""Random changes to training recordings."""

from dataclasses import dataclass, replace

import numpy as np

from spikewright.engine.events.halving import fresh_sums, halve
from spikewright.engine.jit import entry
from spikewright.events.arrays import EVENT, make_events

# A mirrored recording could be real. The other two never quite are, so they stay the exception.
_SYMMETRY_CHANCES = {"mirror": 0.5, "reverse": 0.2, "invert": 0.2}
SYMMETRIES = tuple(_SYMMETRY_CHANCES)
_WARP = 0.2  # the most zoom and shift, as a share of the size
_THIN_CHANCE, _BLANK_CHANCE, _WARP_CHANCE, _WHOLE_CHANCE = 0.5, 0.35, 0.7, 0.15
_FEWEST_LEFT = 300  # events, after thinning
_POLARITY_EVENNESS = (4.0, 4.0, 0.7)  # Most noise has both polarities, and some has hardly more than one.
_MOST_ENLARGED = 1 << 17  # events


@dataclass(frozen=True, eq=False)
class Clip:
    """Events from time zero, their object's box as (left, top, right, bottom), and its class probabilities."""

    events: np.ndarray
    box: np.ndarray
    target: np.ndarray

    @property
    def size(self) -> np.ndarray:
        return self.box[2:] - self.box[:2]

    def moved(self, shift: np.ndarray, area: tuple[int, int]) -> "Clip":
        """By whole pixels, and without what then lies outside the area."""
        left, top = int(shift[0]), int(shift[1])
        box = np.add(self.box, (left, top, left, top)).clip(0, area * 2)
        return Clip(_moved(self.events, left, top, *area), box, self.target)


@entry
def _moved(events: np.ndarray, left: int, top: int, width: int, height: int) -> np.ndarray:
    out, count = np.empty_like(events), 0
    for event in events:
        x, y = event.x + left, event.y + top
        out[count].t, out[count].x, out[count].y, out[count].p = event.t, x, y, event.p
        count += (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return out[:count]


def taken(events: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`events[rows]`, several times as fast: NumPy copies a structured array field by field."""
    return np.ascontiguousarray(events).view(np.complex128)[rows].view(EVENT)


def merged(parts: list[np.ndarray]) -> np.ndarray:
    """Arrays of events as one, in time order."""
    events = np.concatenate([np.ascontiguousarray(each).view(np.complex128) for each in parts]).view(EVENT)
    return taken(events, np.argsort(events["t"], kind="stable"))


def varied(clip: Clip, symmetries: tuple[str, ...], most_events: int, rng: np.random.Generator) -> Clip:
    """Warped a little about its centre, sped up, and perhaps cut short, thinned or partly blanked.

    `symmetries` names changes that keep some classes and not others (a mirrored car is a car, a mirrored
    wave to the left is not): left to right, playing backwards, and swapping dark for bright.
    """
    mirror, reverse, invert = (
        name in symmetries and rng.random() < chance for name, chance in _SYMMETRY_CHANCES.items()
    )
    # A busy recording is mostly cut short, which is quick and teaches early answers.
    count = int(most_events * (3 if rng.random() < _WHOLE_CHANCE else rng.uniform(0.4, 1.3)))
    events = clip.events[-count:] if reverse else clip.events[:count]
    centre, size, draws = (clip.box[:2] + clip.box[2:]) / 2, clip.size, rng.uniform(-1, 1, 7)
    if rng.random() < _THIN_CHANCE:
        # Without very faint examples, a model would take any faint object for "none of these".
        least = np.clip(_FEWEST_LEFT / max(len(events), 1), 0.15, 0.5)
        events = taken(events, rng.random(len(events), np.float32) < least ** rng.random())
    if rng.random() < _BLANK_CHANCE:
        events = taken(events, ~_near(events, centre + size * draws[:2] / 2, size * (0.2 + 0.1 * draws[2:4])))
    zoom, angle = np.ones(2), 0.0
    if rng.random() < _WARP_CHANCE:
        zoom, angle = np.exp(_WARP * (draws[4] + 0.4 * draws[5:])), rng.normal(0, _WARP / 3)
    matrix = zoom[:, None] * _turn(angle) * (-1 if mirror else 1, 1)
    events = _warped(events, matrix, centre - 0.5, rng.uniform(0.8, 1), reverse, reverse != invert)
    return Clip(events, np.concatenate([centre - zoom * size / 2, centre + zoom * size / 2]), clip.target)


@entry
def _warped(
    events: np.ndarray, matrix: np.ndarray, centre: np.ndarray, pace: float, reverse: bool, invert: bool
) -> np.ndarray:
    """Mapped by the matrix about the centre, with times from zero and multiplied by `pace`."""
    out, first, step = np.empty_like(events), (len(events) - 1) * reverse, 1 - 2 * reverse
    for index in range(len(events)):
        event = events[first + step * index]
        x, y = event.x - centre[0], event.y - centre[1]
        out[index].t, out[index].p = abs(event.t - events[first].t) * pace, event.p ^ invert
        out[index].x = np.floor(matrix[0, 0] * x + matrix[0, 1] * y + centre[0] + 0.5)
        out[index].y = np.floor(matrix[1, 0] * x + matrix[1, 1] * y + centre[1] + 0.5)
    return out


def turned(clip: Clip, angle: float) -> Clip:
    """About the origin, in radians."""
    events = _warped(clip.events, _turn(angle), np.zeros(2), 1.0, reverse=False, invert=False)
    corners = _turn(angle) @ clip.box[[[0, 0, 2, 2], [1, 3, 1, 3]]]
    return Clip(events, np.concatenate([corners.min(axis=1), corners.max(axis=1)]), clip.target)


def resized(clip: Clip, zoom: float, halvings: int, rng: np.random.Generator) -> Clip:
    """As the detector sees a nearer object: enlarged by `zoom` * 2 ** `halvings`, and then halved that often.

    Mostly each pixel of the larger picture sends events. Otherwise they are only spread out, as for a faint object.
    """
    clip = clip.moved(-np.floor(clip.box[:2]), (int(clip.size[0]) + 1, int(clip.size[1]) + 1))
    factor, corner, is_dense = max(zoom * 2**halvings, 1), rng.integers(0, 4, 2), rng.random() < 0.7
    source = clip.events[: int(_MOST_ENLARGED / np.ceil(factor) ** 2)]
    events = np.empty(len(source) * int(factor + 1) ** (2 * is_dense), EVENT)
    scatter = rng.random(1021) if rng.random() < 0.5 else np.zeros(0)
    events = events[: _enlarge(source, factor, *corner, is_dense, scatter, events)]
    box = clip.box * factor + np.tile(corner, 2)
    for _ in range(halvings):
        width, height = (int(events[axis].max(initial=0)) + 1 for axis in "xy")
        events, box = halve(events, fresh_sums(width, height), (0, 0, width, height), 0), box / 2
    return Clip(events, box, clip.target)


@entry
def _enlarge(
    events: np.ndarray, factor: float, left: int, top: int, is_dense: bool, scatter: np.ndarray, out: np.ndarray
) -> int:
    """Each event becomes one, or one for each pixel that it now covers. Any `scatter` places those at random."""
    count = 0
    for event in events:
        x, y = int(event.x * factor), int(event.y * factor)
        width, height = int((event.x + 1) * factor) - x, int((event.y + 1) * factor) - y
        for copy in range(width * height if is_dense else 1):
            pixel = np.uint32(scatter[count % 1021] * width * height if len(scatter) else copy)
            row = pixel // np.uint32(width)
            out[count].t, out[count].p = event.t, event.p
            out[count].x, out[count].y = left + x + pixel - row * width, top + y + row
            count += 1
    return count


def patched(clip: Clip, donor: Clip, rng: np.random.Generator) -> Clip:
    """With a rectangle replaced by one of the donor's, whose class gets its share of the events."""
    if min(len(clip.events), len(donor.events)) == 0:
        return clip
    reach = np.floor(np.maximum(clip.size - 2, 0) * rng.uniform(0.15, 0.4, 2))
    centre = np.ceil(clip.box[:2] + reach + np.maximum(clip.size - 2 * reach - 2, 0) * rng.random(2))
    source = np.array(donor.events[rng.integers(len(donor.events))].item()[1:3], float)
    patch = taken(donor.events, _near(donor.events, source, reach))
    patch = _moved(patch, *(centre - source).astype(int), *np.ceil(clip.box[2:]).astype(int))
    events = merged([taken(clip.events, ~_near(clip.events, centre, reach)), patch])
    return replace(
        clip, events=events, target=clip.target + len(patch) / max(len(events), 1) * (donor.target - clip.target)
    )


def surroundings(clip: Clip) -> np.ndarray:
    """The events that lie clear of the object's box."""
    return taken(clip.events, ~_near(clip.events, (clip.box[:2] + clip.box[2:]) / 2, 0.55 * clip.size + 1))


def noise(box: np.ndarray, density: float, duration: int, rng: np.random.Generator) -> np.ndarray:
    """Background activity: `density` events a pixel on average, at random. Its share of each polarity varies."""
    left, top, right, bottom = np.ceil(box).astype(int)
    count = int(density * (right - left) * (bottom - top))
    t, x, y = rng.random((3, count)) * [[duration + 1], [right - left], [bottom - top]]
    draws, evenness = rng.random(count), rng.choice(_POLARITY_EVENNESS)
    return make_events(np.sort(t), left + x, top + y, draws < rng.beta(evenness, evenness))


def _turn(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@entry
def _near(events: np.ndarray, centre: np.ndarray, reach: np.ndarray) -> np.ndarray:
    is_near = np.empty(len(events), np.bool_)
    for index, event in enumerate(events):
        is_near[index] = (abs(event.x - centre[0]) <= reach[0]) & (abs(event.y - centre[1]) <= reach[1])
    return is_near
