"""The ASGCN paper's pipeline. What it leaves open was chosen on N-Cars' validation recordings.

The paper fixes R and D, the node features, undirected edges that carry their length, six spline convolutions with
means and ReLUs, average pools, the optimizer and the conversion. docs/reproducing-asgcn.md lists the rest.
"""

from dataclasses import dataclass
from math import ceil, exp

import numpy as np

from spikewright.network.event_graph import CoordinateFeatures, GraphRule, RadiusEdges
from spikewright.training.trainable_graph import Architecture

KEEP_EVERY, RADIUS, TIMESTEPS = 10, 2.0, 64
LEARNING_RATE, L2 = 1e-3, 5e-3
EPOCHS, MILESTONES = 30, (0.7, 0.92)
_ZOOM, _STRETCH, _SHIFT = 0.2, 0.08, 1 / 15  # the most of each, as a share of the size


def paper_rule(width: int, height: int, duration: int, keep_every: int | None, radius: float | None) -> GraphRule:
    edges = RadiusEdges(RADIUS if radius is None else radius, 16, time_unit=duration)
    return GraphRule(width, height, keep_every or KEEP_EVERY, duration, 1 << 15, edges, CoordinateFeatures(duration))


def paper_architecture(side: int, regions: int, timesteps: int | None) -> Architecture:
    return Architecture(
        widths=((16,), (32,), (32,), (64,), (64, 64)),
        pool_sizes=(max(ceil(side / 32), 2), 2, 2, 2),
        regions=regions,
        timesteps=timesteps or TIMESTEPS,
        aggregation="mean",
        activation="relu",
        learns_pools=False,
    )


@dataclass(frozen=True)
class Resampling:
    """A mild augmentation: each pass keeps other events of a recording, and zooms and shifts them a little."""

    rule: GraphRule
    mirrors: bool

    def __call__(
        self, clips: list[np.ndarray], targets: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], np.ndarray]:
        return [self._changed(clip, rng) for clip in clips], targets

    def _changed(self, clip: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """In place, and only the events that will become nodes."""
        clip = clip[rng.integers(min(self.rule.keep_every, len(clip))) :]
        nodes = clip[:: self.rule.keep_every]
        if self.mirrors and rng.random() < 0.5:
            nodes["x"] = nodes["x"].max() - nodes["x"]
        area, shared_zoom = (self.rule.width, self.rule.height), rng.uniform(-_ZOOM, _ZOOM)
        for axis, side in zip("xy", area, strict=True):
            extent = max(int(nodes[axis].max()), 1)
            zoom = min(exp(shared_zoom + rng.uniform(-_STRETCH, _STRETCH)), (side - 1) / extent)
            shift = rng.random() * min(side - 1 - zoom * extent, _SHIFT * max(area))
            nodes[axis] = np.rint(nodes[axis] * zoom + shift)
        return clip
