"""Beat-by-beat comparison with a record's annotations, after ANSI/AAMI EC57."""

import numpy as np

from spikewright.ecg.beats import CLASSES
from spikewright.ecg.formats.records import Record

MATCH_SECONDS = 0.15
NO_BEAT = len(CLASSES)
"""The extra row and column of a matrix: false detections, and missed beats."""


def match(reference: np.ndarray, found: np.ndarray, tolerance: float) -> np.ndarray:
    """For each found beat, the index of its reference beat or -1. The closest pairs are made first."""
    firsts, ends = np.searchsorted(reference, found - tolerance), np.searchsorted(reference, found + tolerance, "right")
    mine = np.repeat(np.arange(len(found)), ends - firsts)
    theirs = firsts[mine] + np.arange(len(mine)) - np.searchsorted(mine, mine)
    order = np.argsort(np.abs(reference[theirs] - found[mine]), kind="stable")
    partners, taken = [-1] * len(found), set()
    for beat, partner in zip(mine[order].tolist(), theirs[order].tolist(), strict=True):
        if partners[beat] < 0 and partner not in taken:
            partners[beat] = partner
            taken.add(partner)
    return np.array(partners, np.int64)


def compare(record: Record, samples: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """counts[reference class, label]. Spans of ventricular flutter are left out."""

    def is_scored(times: np.ndarray) -> np.ndarray:
        starts, ends = record.flutter.T
        return ((times[:, None] >= starts) & (times[:, None] <= ends)).sum(axis=1) == 0

    partners = match(record.peaks, samples, MATCH_SECONDS * record.fs)
    is_paired, is_false = partners >= 0, (partners < 0) & is_scored(samples)
    is_missed = is_scored(record.peaks)
    is_missed[partners[is_paired]] = False
    counts = np.zeros((NO_BEAT + 1, NO_BEAT + 1), np.int64)
    np.add.at(counts, (record.labels[partners[is_paired]], labels[is_paired]), 1)
    np.add.at(counts, (NO_BEAT, labels[is_false]), 1)
    np.add.at(counts, (record.labels[is_missed], NO_BEAT), 1)
    return counts
