"""A labelled recording as WFDB annotations, in the conventions of PhysioNet's databases."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spikewright.ecg.monitor import Span

# A file has one rhythm at a time. Where episodes overlap, the later one in this table is written.
_RHYTHMS = {
    "bradycardia": "(SBR",
    "s-run": "(SVTA",
    "trigeminy": "(T",
    "bigeminy": "(B",
    "af": "(AFIB",
    "v-run": "(IVR",
    "signal-lost": "(NOISE",  # as vfdb marks a rhythm that cannot be seen
    "asystole-or-lead-off": "(NOISE",
    "vt": "(VT",
    "vf": "(VF",
    "asystole": "(ASYS",
}
_COMMENTS = {"pause": "PSE", "asystole-or-lead-off": "asystole or lead off", "tachycardia": "tachycardia"}


class _Mark(NamedTuple):
    sample: int
    symbol: str
    subtype: int = 0
    note: str = ""


def _rhythm_changes(episodes: dict[str, np.ndarray], sample_count: int) -> Iterator[_Mark]:
    edges = np.unique(np.concatenate([[0], *(episodes[kind].ravel() for kind in _RHYTHMS)]))
    edges = edges[edges < sample_count]
    names = np.full(len(edges), "(N", object)
    for kind, name in _RHYTHMS.items():
        for first, end in np.searchsorted(edges, episodes[kind]):
            names[first:end] = name
    for index in np.flatnonzero(names != np.append("", names)[:-1]):
        yield _Mark(int(edges[index]), "+", note=names[index])


def wfdb_annotations(
    fs: float, sample_count: int, beats: list[tuple[int, str]], episodes: dict[str, np.ndarray], unreadable: list[Span]
) -> bytes:
    """`episodes` has rows of start and end for every kind.

    An unreadable span is a noise mark (~) of subtype -1, and its end one of subtype 0, as in MIT-BIH.
    """
    import wfdb

    marks = list(_rhythm_changes(episodes, sample_count)) if beats or any(map(len, episodes.values())) else []
    marks += (mark for span in unreadable for mark in (_Mark(span.start, "~", -1), _Mark(span.end, "~")))
    marks += (mark for start, end in episodes["vf"].tolist() for mark in (_Mark(start, "["), _Mark(end, "]")))
    marks += (_Mark(start, '"', note=note) for kind, note in _COMMENTS.items() for start, _ in episodes[kind].tolist())
    marks += (_Mark(*beat) for beat in beats)
    marks.sort(key=lambda mark: mark.sample)
    samples, symbols, subtypes, notes = ([mark[field] for mark in marks] for field in range(len(_Mark._fields)))
    annotation = wfdb.Annotation(
        "beats", "spk", np.array(samples, np.int64), symbols, np.array(subtypes, int), aux_note=notes, fs=fs
    )
    with tempfile.TemporaryDirectory() as folder:
        wfdb.write_annotations(Path(folder, "beats.spk"), annotation)
        return Path(folder, "beats.spk").read_bytes()
