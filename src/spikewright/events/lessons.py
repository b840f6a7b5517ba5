"""Training batches for the default preset: recordings alone and in scenes, with noise and with things of no class."""

from dataclasses import dataclass, replace

import numpy as np

from spikewright.engine.events.batch import Graphs, build_graphs
from spikewright.events.augment import SYMMETRIES, Clip, merged, noise, object_box, patched, resized, turned, varied
from spikewright.events.dataset import Labelled, events_within
from spikewright.events.distractors import distractor, log_uniform
from spikewright.events.presets import Survey
from spikewright.network.event_graph import LARGEST_SENSOR, MOST_NODES, GraphRule
from spikewright.training.trainable_graph import Architecture

_NONE_SHARE = 0.35  # clips of no class, for each recording
_SCENE_SHARE, _MOST_IN_A_SCENE = 0.4, 5
_PATCH_CHANCE, _NOISE_CHANCE, _ROAMING_CHANCE = 0.2, 0.22, 0.3
_MOST_NOISE = 9e-6  # events a pixel and microsecond: 9 Hz
_MOST_DISTRACTORS = 6000
_MOST_CACHED = 1 << 30  # bytes of recordings


@dataclass(frozen=True, eq=False)
class Lesson:
    """A batch. Its first graphs each show one clip in the model's area, and the rest are scenes of several.

    Attributes:
        targets: For each clip alone, its class probabilities. A model that rejects has "none of these" last.
        boxes: (graphs, objects, 4), as left, top, right and bottom in pixels. Spare rows are zeros.
        box_targets: (graphs, objects, classes): the class probabilities of each box.
    """

    graphs: Graphs
    targets: np.ndarray
    boxes: np.ndarray
    box_targets: np.ndarray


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
        self._cache: dict[Labelled, Clip] = {}
        self._cached_bytes = 0
        self._sizes = architecture.object_sizes or (0, 0)
        self._none = classes if architecture.background is None else architecture.background
        self._one_hot = np.eye(max(classes, self._none + 1) if architecture.object_sizes else classes, dtype=np.float32)
        self._distractors: dict[int, Clip] = {}
        self._distractor_count = min(max(2 * recordings, 300), _MOST_DISTRACTORS)

    def __call__(self, recordings: list[Labelled], rng: np.random.Generator) -> Lesson:
        clips = [self._varied(self._thinned(self._read(each), rng), self._symmetries, rng) for each in recordings]
        in_scenes = 0
        if self._architecture.object_sizes:
            clips += [self._of_no_class(clips[index], rng) for index in range(round(_NONE_SHARE * len(clips) + 0.25))]
            clips, in_scenes = [clips[index] for index in rng.permutation(len(clips))], int(_SCENE_SHARE * len(clips))
        alone = [self._placed(clip, rng) for clip in clips[in_scenes:]]
        alone = [
            patched(clip, alone[rng.integers(len(alone))], rng) if rng.random() < _PATCH_CHANCE else clip
            for clip in alone
        ]
        groups, waiting = [[clip] for clip in alone], clips[:in_scenes]
        while waiting:
            count = rng.integers(1, _MOST_IN_A_SCENE + 1)
            groups.append(self._arranged([self._resized(clip, rng) for clip in waiting[:count]], rng))
            waiting = waiting[count:]

        pictures = [self._with_noise(group, index < len(alone), rng) for index, group in enumerate(groups)]
        width, height = (max(int(each[axis].max(initial=0)) + 1 for each in pictures) for axis in "xy")
        rule = replace(self._rule, width=width, height=height, most_nodes=MOST_NODES)
        if not self._architecture.object_sizes:
            rule = self._rule  # Features may depend on the area.
        boxes = np.zeros((len(groups), _MOST_IN_A_SCENE, 4), np.float32)
        box_targets = np.zeros((*boxes.shape[:2], len(self._one_hot)), np.float32)
        for index, group in enumerate(groups):
            boxes[index, : len(group)] = [clip.box for clip in group]
            box_targets[index, : len(group)] = [clip.target for clip in group]
        graphs = build_graphs(pictures, rule, self._architecture.pool_sizes)
        return Lesson(graphs, box_targets[: len(alone), 0], boxes, box_targets)

    def _read(self, recording: Labelled) -> Clip:
        if (clip := self._cache.get(recording)) is None:
            # A copy, as a view would hold on to the reader's whole buffer.
            events = merged([events_within(recording, *self._area)])
            clip = Clip(events, object_box(events), self._one_hot[self._class_names.index(recording.label)])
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
        look like another class, that class's own recordings far outnumber it.
        """
        kind, none = rng.random(), self._one_hot[self._none]
        if kind < 0.14:
            return replace(turned(real, rng.choice([-1, 1]) * rng.uniform(0.9, 2.2)), target=none)
        if kind < 0.2:
            box = np.r_[0, 0, np.minimum(self._area, self._sizes[1] * rng.uniform(0.5, 1.5, 2) + 1)]
            density = min(log_uniform(0.05, 10, rng), 3 * self._typical_events / box[2:].prod())
            return Clip(noise(box, density, self._rule.window - 1, rng), box, none)
        # Each has a seed of its own, so that a resumed run draws the same ones.
        if (seed := int(rng.integers(self._distractor_count))) not in self._distractors:
            events = distractor(self._sizes, self._rule.window, self._typical_events, np.random.default_rng(seed))
            self._distractors[seed] = Clip(events, object_box(events), none)
        clip = self._varied(self._distractors[seed], SYMMETRIES, rng)
        shift = np.tile(np.rint((real.box[:2] + real.box[2:] - clip.box[:2] - clip.box[2:]) / 2), 2)
        clip.events["x"] += int(shift[0])
        clip.events["y"] += int(shift[1])
        return replace(clip, box=clip.box + shift)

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
        zoom = log_uniform(0.7, 1.45, rng) if rng.random() < 0.75 else log_uniform(0.4, 2.5, rng)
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

    def _with_noise(self, clips: list[Clip], is_alone: bool, rng: np.random.Generator) -> np.ndarray:
        """The clips' events together, sometimes under noise that reaches some way around them."""
        parts = [clip.events for clip in clips]
        if self._architecture.object_sizes and rng.random() < _NOISE_CHANCE:
            boxes = np.array([clip.box for clip in clips])
            margin = self._sizes[1] * (rng.choice([0, 1, 1]) if is_alone else 0.2)
            box = np.r_[boxes[:, :2].min(axis=0) - margin, boxes[:, 2:].max(axis=0) + margin]
            box = box.clip(0, self._area * 2 if is_alone else LARGEST_SENSOR)
            duration = max(int(each["t"].max(initial=0)) for each in parts)
            # Noise must not bury a faint recording altogether.
            signal = sum(map(len, parts)) / (sum(clip.size.prod() for clip in clips) + 1)
            most = min(_MOST_NOISE * duration / self._keep_every, 4 * signal)
            parts.append(noise(box, most * rng.uniform(0.1, 1), duration, rng))
        return merged(parts) if len(parts) > 1 else parts[0]
