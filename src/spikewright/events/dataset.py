"""Labelled recordings, and finding them in class folders, as N-Cars and its like are published."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.events.formats import SUFFIXES, files_in, read_in_order
from spikewright.events.simulate import is_simulated
from spikewright.files.folders import children

TEST_SHARE = 0.2
_VALIDATION_BLOCKS = 5


@dataclass(frozen=True)
class LabelledFile:
    """One recording of a data set, and its class."""

    path: Path
    label: str

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def identity(self) -> str:
        return f"{self.path.name} {self.path.stat().st_size}"

    @property
    def is_simulated(self) -> bool:
        return is_simulated(self.path)

    def events(self) -> np.ndarray:
        return read_in_order(self.path)


@dataclass(frozen=True)
class LabelledArray:
    """A recording that a program holds or makes, and its class. Its `identity` is a digest of its events."""

    name: str
    label: str
    identity: str
    events: Callable[[], np.ndarray] = field(compare=False)
    is_simulated = False  # An array does not say where it came from.


Labelled = LabelledFile | LabelledArray


def events_within(recording: Labelled, width: int, height: int) -> np.ndarray:
    """A data set with a random transform gives other events each time, so some may miss the area that was surveyed."""
    events = recording.events()
    is_inside = (events["x"] >= 0) & (events["x"] < width) & (events["y"] >= 0) & (events["y"] < height)
    return events if is_inside.all() else events[is_inside]


@dataclass(frozen=True)
class Dataset:
    """Events are read when they are needed."""

    train: list[Labelled]
    test: list[Labelled]
    has_own_split: bool

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(recording.label for recording in self.train))

    @property
    def fingerprint(self) -> str:
        names = "\n".join(f"{each.label}/{each.identity}" for each in self.train)
        return hashlib.sha256(names.encode(errors="replace")).hexdigest()[:16]


def _class_recordings(folder: Path) -> list[Labelled]:
    return [
        LabelledFile(path, member.name) for member in children(folder) if member.is_dir() for path in files_in(member)
    ]


def find_dataset(folder: Path) -> Dataset:
    """`folder` holds train and test folders of class folders, or class folders alone, or one folder that does.

    With class folders alone, the last fifth of each class is the test set.
    """
    if not folder.is_dir():
        raise SpikewrightError(f"{folder} is not a folder")
    # N-Caltech101's bounding boxes are .bin files too, in a folder of their own.
    folders = [path for path in children(folder) if path.is_dir() and "annotation" not in path.name.lower()]
    train, test = (
        [found for path in folders if part in path.name.lower() and (found := _class_recordings(path))]
        for part in ("train", "test")
    )
    if len(train) > 1 or len(test) > 1:
        raise SpikewrightError(f"{folder} holds several training or test folders")
    if train or test:
        return Dataset(train[0] if train else [], test[0] if test else [], has_own_split=True)
    if recordings := _class_recordings(folder):
        return Dataset(*hold_out(recordings, TEST_SHARE, blocks=1), has_own_split=False)
    if len(folders) == 1:
        return find_dataset(folders[0])
    raise SpikewrightError(f"{folder} holds no class folders of event files ({', '.join(SUFFIXES)})")


def hold_out(
    recordings: list[Labelled], share: float, blocks: int = _VALIDATION_BLOCKS
) -> tuple[list[Labelled], list[Labelled]]:
    """The rest, and `share` of each class in a few unbroken blocks, as neighbouring files may show one scene."""
    by_class: dict[str, list[Labelled]] = {}
    for recording in recordings:
        by_class.setdefault(recording.label, []).append(recording)
    held = set()
    for members in by_class.values():
        count = min(round(share * len(members)), len(members) - 1)
        for block in range(1, blocks + 1):
            end, size = len(members) * block // blocks, count * block // blocks - count * (block - 1) // blocks
            held.update(members[max(end - size, 0) : end])
    return [each for each in recordings if each not in held], [each for each in recordings if each in held]
