"""`sw.events.train`: training on the recordings and labels that a program holds."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from itertools import count
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, naming, needing_pytorch
from spikewright.events.arrays import EVENT, as_events
from spikewright.events.dataset import Dataset, Labelled, LabelledArray, LabelledFile, find_dataset
from spikewright.events.formats import put_in_order
from spikewright.events.formats.columns import from_rows
from spikewright.files.digest import content_digest
from spikewright.models.events import EventModel
from spikewright.runtime.progress import progress

ClassNames = Sequence[str] | Mapping[str, int]


def train(
    recordings: Any,
    labels: Iterable[Any] | None = None,
    *,
    class_names: ClassNames | None = None,
    checkpoint: str | Path | None = None,
    device: str = "cpu",
    **settings: Any,
) -> EventModel:
    """Train a spiking graph network, as `spikewright events train` does.

    Args:
        recordings: Arrays of events or paths of event files. Without `labels`, a data set of (events, label) pairs,
            as tonic's are, or a folder of class folders. A data set is indexed as its recordings are needed.
        labels: A name or a whole number for each recording. The model's classes are these as text, in sorted order.
        class_names: Names for labels that are numbers: a list, or a dict from name to number, as a tonic `classes`.
        checkpoint: A file in which to keep the state of training, so that the same call goes on from there.
        device: "cpu" or "cuda".
        settings: The fields of `EventRecipe`, which are the command's options, such as `epochs` or `symmetries`.
    """
    with needing_pytorch("Training"):
        from spikewright.events.presets import EventRecipe
        from spikewright.events.training import train_events

    symmetries = settings.pop("symmetries", ())
    symmetries = symmetries.replace(",", " ").split() if isinstance(symmetries, str) else symmetries
    if isinstance(settings.get("start_from"), EventModel):
        raise SpikewrightError("start_from takes the path or name of a stored model: save this one first")
    settings = {name: _storable(value) for name, value in settings.items()}
    recipe = EventRecipe(**settings, symmetries=tuple(symmetries))
    dataset = dataset_of(recordings, labels, class_names)
    return train_events(dataset, recipe, Path(checkpoint) if checkpoint else None, device)


def dataset_of(recordings: Any, labels: Iterable[Any] | None = None, class_names: ClassNames | None = None) -> Dataset:
    """All the recordings as a training set, each class in the order given."""
    if _is_path(recordings) and labels is None and class_names is None:
        return find_dataset(Path(recordings))
    pairs, found = _indexable_pairs(recordings, labels), []
    for index in progress(range(len(pairs)), "Reading labels"):
        name = f"recording {index}"
        with naming(name):
            events, label = _pair(pairs, index)
            label = _plain_label(label)
        if _is_path(events):
            member: Labelled = LabelledFile(Path(events), str(label))
        else:
            digest = content_digest(_checked(name, events))
            member = LabelledArray(name, str(label), digest, partial(_events_at, pairs, index, name))
        found.append((label, member))
    found.sort(key=lambda each: (isinstance(each[0], str), each[0]))
    name_of = _namer(class_names)
    members: list[Labelled] = [replace(member, label=name_of(label)) for label, member in found]
    return Dataset(members, [], has_own_split=True)


def _storable(setting: Any) -> Any:
    """A model's file records its settings as JSON, which has neither paths nor NumPy's scalars."""
    if isinstance(setting, PathLike):
        return fspath(setting)
    return setting.item() if isinstance(setting, np.generic) else setting


def _is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


def _indexable_pairs(recordings: Any, labels: Any) -> Any:
    is_indexable = hasattr(recordings, "__getitem__") and isinstance(recordings, Sized)
    is_one = _is_path(recordings) or (getattr(recordings, "ndim", 0) == 1 and recordings.dtype.names)
    if is_one or isinstance(recordings, Mapping) or not (is_indexable or isinstance(recordings, Iterable)):
        raise SpikewrightError(
            "recordings must be a list of event arrays or paths, or a data set of (events, label) pairs, "
            f"not one {type(recordings).__name__}"
        )
    if labels is None:
        return recordings if is_indexable else list(recordings)
    if isinstance(labels, str | Mapping) or not isinstance(labels, Iterable):
        raise SpikewrightError(f"labels must be a list with one for each recording, not {labels!r:.60}")
    recordings, labels = list(recordings), list(labels)
    if len(recordings) != len(labels):
        raise SpikewrightError(f"there are {len(recordings):,} recordings and {len(labels):,} labels")
    return list(zip(recordings, labels, strict=True))


def _pair(pairs: Any, index: int) -> tuple[Any, Any]:
    if not isinstance(pair := pairs[index], tuple | list) or len(pair) != 2:
        raise SpikewrightError("it has no label: give `labels`, or a data set of (events, label) pairs")
    return pair[0], pair[1]


def _plain_label(label: Any) -> str | int:
    """From NumPy's and PyTorch's scalars too."""
    plain = label.item() if hasattr(label, "item") and np.prod(label.shape) == 1 else label
    plain = plain.decode(errors="replace") if isinstance(plain, bytes) else plain
    if isinstance(plain, float) and plain.is_integer():
        return int(plain)
    if not isinstance(plain, str | int) or plain == "":
        raise SpikewrightError(f"its label must be one name or whole number, not {label!r:.60}")
    return plain


def _namer(class_names: ClassNames | None) -> Callable[[str | int], str]:
    if class_names is None:
        return str
    numbered = class_names.items() if isinstance(class_names, Mapping) else zip(class_names, count())
    names: dict[str | int, str] = {number: str(name) for name, number in numbered}

    def name_of(label: str | int) -> str:
        if label not in names:
            raise SpikewrightError(f"class_names has no name for the label {label!r}")
        return names[label]

    return name_of


def _events_at(pairs: Any, index: int, name: str) -> np.ndarray:
    return _checked(name, _pair(pairs, index)[0])


def _checked(name: str, array: Any) -> np.ndarray:
    """A copy in the one layout, from a structured array or from rows of four, which are read as in a .npy file."""
    with naming(name):
        if (dimensions := getattr(array, "ndim", 0)) > 2:
            raise SpikewrightError(
                f"its shape {tuple(array.shape)} is that of frames: give its events, without a transform like ToFrame"
            )
        if dimensions == 2:
            rows = array.to_records(index=False) if hasattr(array, "to_records") else np.asarray(array)
            array = next(from_rows(Path(name), "array", rows, lambda _: iter([rows])).blocks(), np.zeros(0, EVENT))
        if len(events := as_events(array)) == 0:
            raise SpikewrightError("it holds no events")
        return put_in_order(events)
