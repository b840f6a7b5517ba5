"""Reference rhythms: the changes in a WFDB annotation file, or one label for each of a folder's records."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spikewright.ecg.formats.wfdb_signals import reading_record

_SAME_AS = {"VFL": "VF", "VFIB": "VF", "AF": "AFIB"}


class Rhythms(NamedTuple):
    """Each rhythm lasts from its start to the next one's. Names are PhysioNet's, such as N, AFIB, VT, VF and ASYS."""

    starts: np.ndarray  # samples; the first is 0
    names: np.ndarray

    @staticmethod
    def steady(name: str) -> "Rhythms":
        return Rhythms(np.zeros(1), np.array([name]))

    def at(self, samples: np.ndarray) -> np.ndarray:
        return self.names[np.maximum(np.searchsorted(self.starts, samples, "right") - 1, 0)]

    def spans(self, names: tuple[str, ...], length: float) -> np.ndarray:
        """Rows of start and end of the stretches with any of these rhythms."""
        changes = np.diff(np.isin(self.names, names), prepend=False, append=False)
        spans = np.minimum(np.append(self.starts, length)[changes], length).reshape(-1, 2)
        return spans[spans[:, 0] < spans[:, 1]]


def read_rhythms(annotation_file: Path, fs: float) -> Rhythms:
    """Flutter counts as VF, also where only brackets mark it. Before the first mark, the name is empty."""
    import wfdb

    with reading_record(annotation_file):
        notes = wfdb.read_annotations(annotation_file)
    starts, names, underlying = [0.0], [""], ""
    for sample, symbol, note in zip(notes.sample.tolist(), notes.symbol, notes.aux_note, strict=True):
        if symbol == "+" and (note or "").startswith("("):
            name = note.strip("(\0 ")
            name = _SAME_AS.get(name, name)
            underlying = underlying if name == "VF" else name
        elif symbol in ("[", "]"):
            name = "VF" if symbol == "[" else underlying or "N"
        else:
            continue
        starts.append(sample * fs / (notes.fs or fs))
        names.append(name)
    return Rhythms(np.array(starts), np.array(names))


def challenge_labels(folder: Path) -> dict[str, str]:
    """By record, from the REFERENCE.csv of the PhysioNet/CinC Challenge 2017. Empty where there is none."""
    if not (folder / "REFERENCE.csv").is_file():
        return {}
    with (folder / "REFERENCE.csv").open(newline="", encoding="utf-8-sig") as file:
        return {row[0]: row[1] for row in csv.reader(file) if len(row) == 2 and row[1] in ("N", "A", "O", "~")}
