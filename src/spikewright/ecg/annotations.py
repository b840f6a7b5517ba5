"""A labelled recording as WFDB annotations, in the conventions of PhysioNet's databases."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spikewright.ecg.beats import CLASSES

if TYPE_CHECKING:
    from spikewright.ecg.summary import BeatLog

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


def _rhythm_changes(log: "BeatLog") -> Iterator[_Mark]:
    edges = np.unique(np.r_[0, log.spans_of(*_RHYTHMS).ravel()])
    edges = edges[edges < log.sample_count]
    names = np.full(len(edges), "(N", object)
    for kind, name in _RHYTHMS.items():
        names[log.is_within(kind, edges)] = name
    for index in np.flatnonzero(names != np.append("", names)[:-1]):
        yield _Mark(int(edges[index]), "+", note=names[index])


def wfdb_annotations(log: "BeatLog") -> bytes:
    """An unreadable span is a noise mark (~) of subtype -1, and its end one of subtype 0, as in MIT-BIH."""
    import wfdb

    marks = list(_rhythm_changes(log)) if len(log.samples) or log.episodes else []
    marks += (mark for span in log.unreadable for mark in (_Mark(span.start, "~", -1), _Mark(span.end, "~")))
    marks += (mark for start, end in log.spans_of("vf").tolist() for mark in (_Mark(start, "["), _Mark(end, "]")))
    marks += (_Mark(each.start, '"', note=_COMMENTS[each.kind]) for each in log.episodes if each.kind in _COMMENTS)
    marks += map(_Mark, log.samples.tolist(), map(CLASSES.__getitem__, log.labels.tolist()))
    marks.sort(key=lambda mark: mark.sample)
    samples, symbols, subtypes, notes = ([mark[field] for mark in marks] for field in range(len(_Mark._fields)))
    annotation = wfdb.Annotation(
        "beats", "spk", np.array(samples, np.int64), symbols, np.array(subtypes, int), aux_note=notes, fs=log.fs
    )
    with tempfile.TemporaryDirectory() as folder:
        wfdb.write_annotations(Path(folder, "beats.spk"), annotation)
        return Path(folder, "beats.spk").read_bytes()
