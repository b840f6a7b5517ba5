"""Labelled recordings in class folders, as N-Cars, N-MNIST, N-Caltech101 and CIFAR10-DVS are published."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from spikewright.errors import SpikewrightError
from spikewright.events.formats import SUFFIXES, files_in
from spikewright.files.folders import children

TEST_SHARE = 0.2
_VALIDATION_BLOCKS = 5


@dataclass(frozen=True)
class LabelledFile:
    """One recording of a data set, and its class."""

    path: Path
    label: str


@dataclass(frozen=True)
class Dataset:
    """Only paths: events are read when they are needed."""

    train: list[LabelledFile]
    test: list[LabelledFile]
    has_own_split: bool

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(recording.label for recording in self.train))

    @property
    def fingerprint(self) -> str:
        names = "\n".join(f"{each.label}/{each.path.name} {each.path.stat().st_size}" for each in self.train)
        return hashlib.sha256(names.encode(errors="replace")).hexdigest()[:16]


def _class_recordings(folder: Path) -> list[LabelledFile]:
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


def spread(recordings: list[LabelledFile], most: int) -> list[LabelledFile]:
    """An even subsample of at most `most`."""
    return recordings[:: -(-len(recordings) // most)]


def hold_out(
    recordings: list[LabelledFile], share: float, blocks: int = _VALIDATION_BLOCKS
) -> tuple[list[LabelledFile], list[LabelledFile]]:
    """The rest, and `share` of each class in a few unbroken blocks, as neighbouring files may show one scene."""
    by_class: dict[str, list[LabelledFile]] = {}
    for recording in recordings:
        by_class.setdefault(recording.label, []).append(recording)
    held = set()
    for members in by_class.values():
        count = min(round(share * len(members)), len(members) - 1)
        for block in range(1, blocks + 1):
            end, size = len(members) * block // blocks, count * block // blocks - count * (block - 1) // blocks
            held.update(members[max(end - size, 0) : end])
    return [each for each in recordings if each not in held], [each for each in recordings if each in held]
