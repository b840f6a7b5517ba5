"""The two ways to build a model for a data set: the project's own, and the paper's."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from spikewright.errors import SpikewrightError, describe, require_choice, require_count, require_epochs, require_seed
from spikewright.events.augment import SYMMETRIES
from spikewright.events.dataset import Labelled
from spikewright.events.object_box import box_amid_noise, extent
from spikewright.events.paper_preset import paper_architecture, paper_rule
from spikewright.network.event_graph import AGE_LEVELS, MOST_NODES, TYPICAL_NODES, GraphRule, NoiseFilter, PastEdges
from spikewright.network.graph_network import MOST_GRAPH_STEPS
from spikewright.runtime.parallel import Workers
from spikewright.training.trainable_graph import Architecture

_FEWEST_NODES_KEPT = 6144  # Few recordings have more after the filter, and a microcontroller has room for these.
_LEAST_AMID_NOISE = 0.25  # the share of recordings; of tight crops, a twentieth look as if they were
_BACKGROUND_NAME = re.compile(r"(?i)(background.*|none|nothing|negatives?|others?|noise|empty|unknown)")


@dataclass(frozen=True)
class EventRecipe:
    """The settings of `events train`. None leaves a setting to the preset."""

    preset: str = "default"
    epochs: int | None = None
    timesteps: int | None = None
    keep_every: int | None = None
    radius: float | None = None
    regions: int = 3
    symmetries: tuple[str, ...] = ()
    validation: float = 0.125
    seed: int = 0
    background: str | None = None
    noise_filter: str = "hot-pixels"
    start_from: str | None = None

    def __post_init__(self) -> None:
        require_choice("preset", self.preset, ("default", "paper"))
        require_choice("noise_filter", self.noise_filter, ("hot-pixels", "background", "none"))
        for name, most in (("timesteps", MOST_GRAPH_STEPS), ("keep_every", 1 << 20), ("regions", 16)):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), most)
        require_seed(self.seed)
        if self.epochs is not None:
            require_epochs(self.epochs)
        for symmetry in self.symmetries:
            require_choice("a symmetry", symmetry, SYMMETRIES)
        if {*self.symmetries} - {"mirror"} and self.preset == "paper":
            raise SpikewrightError("of the symmetries, the paper's preset takes only mirror")
        if self.noise_filter == "background" and self.preset == "paper":
            raise SpikewrightError("the paper's preset has no noise filter")
        if self.background and self.preset == "paper":
            raise SpikewrightError('the paper\'s preset has no "none of these", and so takes no background class')
        if not 0 <= self.validation <= 0.5:
            raise SpikewrightError(f"the validation share must be from 0 to 0.5, not {self.validation}")


Recipe = EventRecipe  # the name in release 0.1.0's example


@dataclass(frozen=True)
class Survey:
    """What a preset needs to know of the recordings."""

    width: int
    height: int
    duration: int  # microseconds: that of nearly all, rounded up to two digits
    typical_events: int
    object_sizes: tuple[int, int]  # pixels along the longer side: the least and the most, of nearly all
    class_names: tuple[str, ...]
    is_amid_noise: bool = False  # whether the recordings show noise around their objects, and are not cropped to them


Designer = Callable[[EventRecipe, Survey], tuple[GraphRule, Architecture]]


def survey(recordings: list[Labelled], background: str | None = None) -> Survey:
    """Reads every recording, so that a bad one is found before training rather than during it.

    `background` is the recipe's.
    """

    def measure(recording: Labelled) -> tuple[int, ...]:
        events = recording.events()
        if len(events) == 0 or min(events["x"].min(), events["y"].min()) < 0:
            raise SpikewrightError(f"{recording.name} holds {'negative coordinates' if len(events) else 'no events'}")
        sizes = (np.ptp(box(events).reshape(2, 2), axis=0).max() for box in (extent, box_amid_noise))
        return events["x"].max(), events["y"].max(), events["t"][-1] - events["t"][0], len(events), *sizes

    rows = list(Workers(1).attempts(measure, recordings, "Checking recordings"))
    if faults := [describe(row) for row in rows if isinstance(row, Exception)]:
        raise SpikewrightError("\n".join([f"remove or replace these {len(faults):,} recordings:", *faults[:20]]))
    right, bottom, durations, counts, extents, sizes = np.array(rows, np.int64).T
    class_names = tuple(dict.fromkeys(recording.label for recording in recordings))
    # Nothing stands out in the background class, however many recordings it has.
    none = _background(background, class_names)
    has_object = np.array([none is None or recording.label != class_names[none] for recording in recordings])
    is_amid_noise = bool((sizes < extents)[has_object].sum() >= max(_LEAST_AMID_NOISE * has_object.sum(), 1))
    duration = int(np.quantile(durations, 0.99)) + 1
    step = 10 ** max(len(str(duration)) - 2, 0)
    smallest, largest = (
        np.quantile(sizes[sizes < extents] if is_amid_noise else extents, (0.02, 0.98)).astype(int).tolist()
    )
    return Survey(
        int(right.max()) + 1,
        int(bottom.max()) + 1,
        ceil(duration / step) * step,
        int(np.median(counts)),
        (smallest, largest),
        class_names,
        is_amid_noise,
    )


def design(recipe: EventRecipe, data: Survey) -> tuple[GraphRule, Architecture]:
    side = max(data.width, data.height)
    if recipe.preset == "paper":
        rule = paper_rule(data.width, data.height, data.duration, recipe.keep_every, recipe.radius)
        return rule, paper_architecture(side, recipe.regions, recipe.timesteps)
    ages = tuple(data.duration * percent // 100 for percent in (2, 6, 20))
    past = PastEdges(3.5 if recipe.radius is None else recipe.radius, 6, ages)
    keep_every = recipe.keep_every or max(data.typical_events // TYPICAL_NODES, 1)
    nodes = int(np.clip(2 * data.typical_events // keep_every, _FEWEST_NODES_KEPT, MOST_NODES))
    rule = GraphRule(
        data.width, data.height, keep_every, data.duration, nodes, past, age_step=data.duration // AGE_LEVELS
    )
    return replace(rule, noise_filter=_noise_filter(recipe.noise_filter, data.duration)), Architecture(
        widths=((16, 16), (32,), (48,), (64, 64)),
        pool_sizes=(max(ceil(data.object_sizes[1] / 32), 2), 2, 2),
        regions=recipe.regions,
        timesteps=recipe.timesteps or 4,
        object_sizes=data.object_sizes,
        background=_background(recipe.background, data.class_names),
    )


def _noise_filter(kind: str, window: int) -> NoiseFilter | None:
    """Asking for a neighbour's support also drops a faint object's events, which costs accuracy."""
    if kind == "none":
        return None
    return NoiseFilter(window // 10, window // 5) if kind == "background" else NoiseFilter(window // 100, 0)


def _background(given: str | None, class_names: tuple[str, ...]) -> int | None:
    """The class that holds no object: the one given, or else one whose name says so. An empty name means none."""
    if given:
        require_choice("the background class", given, class_names)
        return class_names.index(given)
    named = (index for index, name in enumerate(class_names) if given is None and _BACKGROUND_NAME.fullmatch(name))
    return next(named, None)
