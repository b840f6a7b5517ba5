"""Training batches for the default preset: recordings alone and in scenes, with noise and with things of no class."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from spikewright.engine.events.batch import Graphs, build_graphs
from spikewright.events.augment import SYMMETRIES, Clip, merged, noise, patched, resized, surroundings, turned, varied
from spikewright.events.dataset import Labelled, events_within
from spikewright.events.distractors import distractor
from spikewright.events.object_box import box_amid_noise, extent
from spikewright.events.presets import Survey
from spikewright.network.event_graph import LARGEST_SENSOR, MOST_NODES, GraphRule
from spikewright.training.draws import log_uniform
from spikewright.training.trainable_graph import Architecture

_NONE_SHARE = 0.3  # clips of no class, for each recording
_SCENE_SHARE, _MOST_IN_A_SCENE = 0.33, 5
_PATCH_CHANCE, _NOISE_CHANCE, _ROAMING_CHANCE = 0.3, 0.3, 0.3
_RUNNING_NOISE_CHANCE = 0.6
_VACATED_CHANCE = 0.4  # that a clip of no class is an uncropped recording without its object
_MOST_NOISE = 8e-6  # events a pixel and microsecond: 8 Hz
_MOST_DISTRACTORS = 6000
_MOST_CACHED = 1 << 30  # bytes of recordings


@dataclass(frozen=True, eq=False)
class Lesson:
    """A batch. Its first graphs each show one clip in the model's area, and the rest are scenes of several.

    Attributes:
        targets: For each clip alone, its class probabilities. A model that rejects has "none of these" last.
        boxes: (graphs, objects, 4), as left, top, right and bottom in pixels. Spare rows are zeros.
        box_targets: (graphs, objects, classes): the class probabilities of each box.
        plain: The events of the first few graphs, which show real recordings without added noise.
    """

    graphs: Graphs
    targets: np.ndarray
    boxes: np.ndarray
    box_targets: np.ndarray
    plain: list[np.ndarray]


class _Picture(NamedTuple):
    """What one graph shows: a clip alone in the model's area, or a scene."""

    clips: list[Clip]
    is_noisy: bool
    is_alone: bool


class Lessons:
    """Makes a `Lesson` of each batch of recordings. An architecture without a detector gets only clips alone."""

    def __init__(
        self, rule: GraphRule, architecture: Architecture, data: Survey, symmetries: tuple[str, ...], recordings: int
    ) -> None:
        # Recordings are thinned first, so that the other changes have fewer events to work on.
        self._rule, self._keep_every = replace(rule, keep_every=1), rule.keep_every
        self._architecture, self._symmetries = architecture, symmetries
        self._area, self._typical_events = (rule.width, rule.height), -(-data.typical_events // rule.keep_every)
        self._class_names, classes = data.class_names, len(data.class_names)
        # A background class already shows the noise without an object.
        self._lends_noise = data.is_amid_noise and architecture.background is None
        self._box_of = box_amid_noise if data.is_amid_noise else extent
        self._noise_chance = _NOISE_CHANCE if architecture.object_sizes else 0
        self._cache: dict[Labelled, Clip] = {}
        self._cached_bytes = 0
        self._sizes = architecture.object_sizes or (0, 0)
        self._none = classes if architecture.background is None else architecture.background
        self._one_hot = np.eye(max(classes, self._none + 1) if architecture.object_sizes else classes, dtype=np.float32)
        self._distractors: dict[int, Clip] = {}
        self._distractor_count = min(max(2 * recordings, 300), _MOST_DISTRACTORS)

    def __call__(self, recordings: list[Labelled], rng: np.random.Generator) -> Lesson:
        clips = [self._varied(self._thinned(self._read(each), rng), self._symmetries, rng) for each in recordings]
        in_scenes, real = 0, set(clips)
        if self._architecture.object_sizes:
            clips += [self._of_no_class(clips[index], rng) for index in range(round(_NONE_SHARE * len(clips) + 0.25))]
            clips, in_scenes = [clips[index] for index in rng.permutation(len(clips))], int(_SCENE_SHARE * len(clips))
        # Sorted by whether a clip gets noise, and then by whether it is made up, so that the plain ones come first.
        kinds: dict[tuple[bool, ...], list[Clip]] = {kind: [] for kind in product((False, True), repeat=2)}
        for clip in clips[in_scenes:]:
            kinds[rng.random() < self._noise_chance, clip not in real].append(self._placed(clip, rng))
        pictures = [
            _Picture([clip], is_noisy, is_alone=True)
            for (is_noisy, _), members in kinds.items()
            for clip in self._patched(members, rng)
        ]
        waiting = clips[:in_scenes]
        while waiting:
            count = rng.integers(1, _MOST_IN_A_SCENE + 1)
            scene = self._arranged([self._resized(clip, rng) for clip in waiting[:count]], rng)
            pictures.append(_Picture(scene, rng.random() < self._noise_chance, is_alone=False))
            waiting = waiting[count:]
        return self._lesson(pictures, len(kinds[False, False]), rng)

    def _lesson(self, pictures: list[_Picture], plain: int, rng: np.random.Generator) -> Lesson:
        events = [self._events_of(picture, rng) for picture in pictures]
        rule = self._rule  # Without a detector, features may depend on the area.
        if self._architecture.object_sizes:
            width, height = (max(int(each[axis].max(initial=0)) + 1 for each in events) for axis in "xy")
            rule = replace(rule, width=width, height=height)
        boxes = np.zeros((len(pictures), _MOST_IN_A_SCENE, 4), np.float32)
        box_targets = np.zeros((*boxes.shape[:2], len(self._one_hot)), np.float32)
        for index, (clips, _, _) in enumerate(pictures):
            boxes[index, : len(clips)] = [clip.box for clip in clips]
            box_targets[index, : len(clips)] = [clip.target for clip in clips]
        is_alone = np.array([picture.is_alone for picture in pictures])
        most_nodes = np.where(is_alone, rule.most_nodes, MOST_NODES)  # as a stream has more room in a scene
        graphs = build_graphs(events, rule, self._architecture.pool_sizes, most_nodes=most_nodes)
        return Lesson(graphs, box_targets[is_alone, 0], boxes, box_targets, events[:plain])

    def _events_of(self, picture: _Picture, rng: np.random.Generator) -> np.ndarray:
        parts = [clip.events for clip in picture.clips]
        if picture.is_noisy:
            parts.append(self._noise(picture.clips, picture.is_alone, rng))
        return merged(parts) if len(parts) > 1 else parts[0]

    @staticmethod
    def _patched(clips: list[Clip], rng: np.random.Generator) -> list[Clip]:
        donors = [clips[index] for index in rng.permutation(len(clips))]
        return [
            patched(clip, donor, rng) if rng.random() < _PATCH_CHANCE else clip
            for clip, donor in zip(clips, donors, strict=True)
        ]

    def _read(self, recording: Labelled) -> Clip:
        if (clip := self._cache.get(recording)) is None:
            # A copy, as a view would hold on to the reader's whole buffer.
            events = merged([events_within(recording, *self._area)])
            clip = Clip(events, self._box_of(events), self._one_hot[self._class_names.index(recording.label)])
            if self._cached_bytes + events.nbytes <= _MOST_CACHED:
                self._cache[recording] = clip
                self._cached_bytes += events.nbytes
        return clip

    def _thinned(self, clip: Clip, rng: np.random.Generator) -> Clip:
        if self._keep_every == 1:
            return clip
        first = rng.integers(min(self._keep_every, len(clip.events)))
        return replace(clip, events=np.ascontiguousarray(clip.events[first :: self._keep_every]))

    def _varied(self, clip: Clip, symmetries: tuple[str, ...], rng: np.random.Generator) -> Clip:
        return varied(clip, symmetries, max(int(1.4 * self._typical_events), 3000), rng)

    def _of_no_class(self, real: Clip, rng: np.random.Generator) -> Clip:
        """A distractor, plain noise, or a real recording on its side.

        The last has the real camera's grain, so that this cannot be what tells the classes from the rest. Should it
        look like another class, that class's own recordings far outnumber it. Uncropped recordings also lend their
        noise, which would otherwise be a sign of the classes.
        """
        kind, none = rng.random(), self._one_hot[self._none]
        if kind < 0.14:
            return replace(turned(real, rng.choice([-1, 1]) * rng.uniform(0.9, 2.2)), target=none)
        if self._lends_noise and rng.random() < _VACATED_CHANCE:
            return Clip(surroundings(real), real.box, none)
        if kind < 0.2:
            box = np.r_[0, 0, np.minimum(self._area, self._sizes[1] * rng.uniform(0.5, 1.5, 2) + 1)]
            density = min(log_uniform(rng, 0.05, 10), 3 * self._typical_events / box[2:].prod())
            return Clip(noise(box, density, self._rule.window - 1, rng), box, none)
        # Each has a seed of its own, so that a resumed run draws the same ones.
        if (seed := int(rng.integers(self._distractor_count))) not in self._distractors:
            events = distractor(self._sizes, self._rule.window, self._typical_events, np.random.default_rng(seed))
            self._distractors[seed] = Clip(events, extent(events), none)
        clip = self._varied(self._distractors[seed], SYMMETRIES, rng)
        shift = np.tile(np.rint((real.box[:2] + real.box[2:] - clip.box[:2] - clip.box[2:]) / 2), 2)
        clip.events["x"] += int(shift[0])
        clip.events["y"] += int(shift[1])
        events = merged([clip.events, surroundings(real)]) if self._lends_noise else clip.events
        return Clip(events, clip.box + shift, none)

    def _placed(self, clip: Clip, rng: np.random.Generator) -> Clip:
        """Near its own place or, always if the readout ignores position, anywhere in the area."""
        shift = rng.uniform(-1, 1, 2) * (0.08 * clip.size + 1)
        is_astray = (clip.box[2:] < clip.size / 2).any() or (clip.box[:2] + clip.size / 2 > self._area).any()
        if is_astray or self._architecture.regions == 1 or rng.random() < _ROAMING_CHANCE:
            shift += rng.random(2) * (self._area - clip.size) - clip.box[:2]
        return clip.moved(np.rint(shift), self._area)

    def _resized(self, clip: Clip, rng: np.random.Generator) -> Clip:
        """Mostly at a size that the detector should find, as one of its halved views would show it."""
        if rng.random() < 0.3:
            return clip
        zoom = log_uniform(rng, 0.7, 1.45) if rng.random() < 0.75 else log_uniform(rng, 0.4, 2.5)
        fewest = int(np.ceil(-np.log2(min(zoom, 1))))
        halvings = max(fewest, rng.choice(3, p=(0.35, 0.5, 0.15)) if zoom < 1.5 else 0)
        clip = resized(clip, min(zoom, LARGEST_SENSOR / 2**halvings / (clip.size.max() + 4)), halvings, rng)
        return replace(clip, events=clip.events[: 8 * max(self._typical_events, 2500)]) if zoom > 1.5 else clip

    def _arranged(self, clips: list[Clip], rng: np.random.Generator) -> list[Clip]:
        """Each clip beside an earlier one, touching it or a little apart."""
        cell, boxes = np.prod(self._architecture.pool_sizes), np.array([[0, 0, *clips[0].size]])
        for clip in clips[1:]:
            while True:
                other, axis = boxes[rng.integers(len(boxes))], rng.integers(2)
                corner = other[:2] + rng.uniform(-0.5 * clip.size, other[2:] - other[:2] - 0.5 * clip.size)
                gap = 0.01 + 1.5 * cell * max(rng.uniform(-1, 1), 0)
                corner[axis] = other[2 + axis] + gap if rng.random() < 0.5 else other[axis] - gap - clip.size[axis]
                if not ((corner < boxes[:, 2:]) & (corner + clip.size > boxes[:, :2])).all(axis=1).any():
                    break
            boxes = np.vstack([boxes, [*corner, *corner + clip.size]])
        origin = boxes[:, :2].min(axis=0) - cell * rng.uniform(1, 2, 2)
        return [
            clip.moved(np.rint(box[:2] - origin - clip.box[:2]), (LARGEST_SENSOR, LARGEST_SENSOR))
            for clip, box in zip(clips, boxes, strict=True)
        ]

    def _noise(self, clips: list[Clip], is_alone: bool, rng: np.random.Generator) -> np.ndarray:
        """Noise that reaches some way around the clips. It often began before them, as a camera's does."""
        boxes, window = np.array([clip.box for clip in clips]), self._rule.window
        margin = self._sizes[1] * (rng.choice([0, 1, 1]) if is_alone else 0.2)
        box = np.r_[boxes[:, :2].min(axis=0) - margin, boxes[:, 2:].max(axis=0) + margin]
        box = box.clip(0, self._area * 2 if is_alone else LARGEST_SENSOR)
        duration = end = max(int(clip.events["t"].max(initial=1)) for clip in clips)
        if rng.random() < _RUNNING_NOISE_CHANCE:
            duration = int(window * rng.uniform(1, 1.7))
        # Noise must not bury a faint recording altogether.
        signal = sum(len(clip.events) for clip in clips) / (sum(clip.size.prod() for clip in clips) + 1)
        most = min(_MOST_NOISE / self._keep_every, 4 * signal / min(duration, window))
        events = noise(box, most * duration * rng.uniform(0.1, 1), duration, rng)
        events["t"] += end - duration
        return events
