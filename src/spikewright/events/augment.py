"""Random changes to training recordings."""

from dataclasses import dataclass

import numpy as np

from spikewright.events.arrays import make_events

# A mirrored recording could be real. The other two never quite are, so they stay the exception.
_SYMMETRY_CHANCES = {"mirror": 0.5, "reverse": 0.25, "invert": 0.25}
SYMMETRIES = tuple(_SYMMETRY_CHANCES)
_WARP = 0.2  # the most zoom and shift, as a share of the size
_THIN_CHANCE, _BLANK_CHANCE, _WARP_CHANCE, _PATCH_CHANCE, _LONG_CHANCE = 0.5, 0.4, 0.7, 0.3, 0.1


@dataclass(frozen=True)
class Augmentation:
    """Small warps, thinning, cutting short, blanking and patching always apply.

    `symmetries` names changes that keep some classes and not others (a mirrored car is a car, a mirrored
    wave to the left is not): left to right, playing backwards, and swapping dark for bright.
    """

    area: tuple[int, int]
    symmetries: tuple[str, ...]
    most_events: int

    def __call__(
        self, clips: list[np.ndarray], targets: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """A changed batch, and its class probabilities: a patch from another recording brings its share."""
        clips = [self._changed(clip, rng) for clip in clips]
        patched, mixed = list(clips), targets.copy()
        for index, other in enumerate(rng.permutation(len(clips))):
            if rng.random() < _PATCH_CHANCE and len(clips[index]) and len(clips[other]):
                patched[index], share = _patched(clips[index], clips[other], rng)
                mixed[index] += share * (targets[other] - targets[index])
        return patched, mixed

    def _changed(self, events: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mirror, reverse, invert = (
            name in self.symmetries and rng.random() < chance for name, chance in _SYMMETRY_CHANCES.items()
        )
        events = events[::-1] if reverse else events
        # Mostly short, which is quick and teaches early answers; now and then long, as whole recordings are.
        events = events[: int(self.most_events * (4 if rng.random() < _LONG_CHANCE else rng.uniform(0.3, 1)))]
        t = np.abs(events["t"] - events["t"][0]) * rng.uniform(0.7, 1)
        points = _points(events)
        extent = points.max(axis=1, keepdims=True)
        if mirror:
            points[0] = extent[0] - points[0]
        keep = rng.random(len(t)) < (rng.uniform(0.5, 1) if rng.random() < _THIN_CHANCE else 1)
        if rng.random() < _BLANK_CHANCE:
            keep &= ~_near(points, extent * rng.random((2, 1)), extent * rng.uniform(0.1, 0.3, (2, 1)))
        if rng.random() < _WARP_CHANCE:
            zoom, angle = (
                np.exp(_WARP * (rng.uniform(-1, 1) + rng.uniform(-0.4, 0.4, (2, 1)))),
                rng.normal(0, _WARP / 3),
            )
            turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            points = (zoom * turn) @ (points - extent / 2) + extent / 2
        # Any spare room in the area is used, so that clusters fall differently each time.
        spare = np.reshape(self.area, (2, 1)) - 1 - extent
        x, y = np.rint(points + rng.random((2, 1)) * (spare + _WARP * extent) - _WARP * extent / 2)
        keep &= (x >= 0) & (x < self.area[0]) & (y >= 0) & (y < self.area[1])
        return make_events(t[keep], x[keep], y[keep], events["p"][keep] ^ (reverse != invert))


def _points(events: np.ndarray) -> np.ndarray:
    return np.stack([events["x"], events["y"]]).astype(np.float32)


def _near(points: np.ndarray, centre: np.ndarray, reach: np.ndarray) -> np.ndarray:
    return (np.abs(points - centre) <= reach).all(axis=0)


def _patched(events: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """With a rectangle replaced by one of the donor's, and the donor's share of the events."""
    points, offered = _points(events), _points(donor)
    low, high = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
    reach = np.floor((high - low) * rng.uniform(0.15, 0.4, (2, 1)))
    centre, source = np.rint(rng.uniform(low + reach, high - reach)), offered[:, [rng.integers(len(donor))]]
    patch = donor[_near(offered, source, reach)]
    patch["x"] += int((centre - source)[0, 0])
    patch["y"] += int((centre - source)[1, 0])
    joined = np.concatenate([events[~_near(points, centre, reach)], patch])
    return joined[np.argsort(joined["t"], kind="stable")], len(patch) / len(joined)
