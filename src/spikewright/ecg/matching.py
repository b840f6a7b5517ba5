"""Beat-by-beat comparison with a record's annotations, by the papers' rule and by ANSI/AAMI EC57."""

from bisect import bisect_left
from math import inf

import numpy as np

from spikewright.ecg.beats import CLASSES
from spikewright.ecg.formats.records import Record

MATCH_SECONDS = 0.15
LEARNING_SECONDS = 300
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
    """counts[reference class, label] by the papers' rule (de Chazal et al. 2004).

    The whole record is scored, but for ventricular flutter. Junctional and atrial escape beats are N.
    """
    partners = match(record.peaks, samples, MATCH_SECONDS * record.fs)
    is_paired, is_false = partners >= 0, (partners < 0) & ~_is_in_flutter(record, samples)
    is_missed = ~_is_in_flutter(record, record.peaks)
    is_missed[partners[is_paired]] = False
    counts = np.zeros((NO_BEAT + 1, NO_BEAT + 1), np.int64)
    np.add.at(counts, (record.labels[partners[is_paired]], labels[is_paired]), 1)
    np.add.at(counts, (NO_BEAT, labels[is_false]), 1)
    np.add.at(counts, (record.labels[is_missed], NO_BEAT), 1)
    return counts


def compare_by_ec57(record: Record, samples: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """counts[reference class, label] by the standard, as WFDB's `bxb` gives them.

    The first five minutes are left out, and so is ventricular flutter. Junctional and atrial escape beats are S.
    """
    is_kept = ~_is_in_flutter(record, record.peaks) & (record.peaks <= len(record.signals))
    classes = np.where(np.isin(record.peaks, record.escapes), CLASSES.index("S"), record.labels)[is_kept]
    start, window = (int(seconds * record.fs + 0.5) for seconds in (LEARNING_SECONDS, MATCH_SECONDS))
    pairs = _pairs_in_time_order(record.peaks[is_kept].tolist(), samples.tolist(), start, window)
    references, beats = np.array(pairs, np.int64).reshape(-1, 2).T
    is_scored = (references >= 0) | ~np.append(_is_in_flutter(record, samples), False)[beats]
    rows, columns = np.append(classes, NO_BEAT)[references], np.append(labels, NO_BEAT)[beats]
    counts = np.zeros((NO_BEAT + 1, NO_BEAT + 1), np.int64)
    np.add.at(counts, (rows[is_scored], columns[is_scored]), 1)
    return counts


def _is_in_flutter(record: Record, times: np.ndarray) -> np.ndarray:
    starts, ends = record.flutter.T
    return ((times[:, None] >= starts) & (times[:, None] <= ends)).any(axis=1)


def _pairs_in_time_order(reference: list[float], found: list[float], start: int, window: int) -> list[tuple[int, int]]:
    """Indices of a reference beat and a found one, from sample `start` on. One without a partner is paired with -1."""
    i, j, pairs = bisect_left(reference, start), bisect_left(found, start), []
    reference, found = [*reference, inf, inf], [*found, inf, inf]

    def are_partners(earlier: list[float], first: int, later: list[float], second: int) -> bool:
        """They are close, and the beat after the earlier one is no closer, or has a better partner of its own."""
        distance, rival = later[second] - earlier[first], abs(later[second] - earlier[first + 1])
        return distance <= window and (distance < rival or abs(later[second + 1] - earlier[first + 1]) < rival)

    # A beat on the edge of the learning period may have its partner on the other side.
    if j and (distance := reference[i] - found[j - 1]) <= window and distance < abs(reference[i] - found[j]):
        pairs.append((i, j - 1))
        i += 1
    elif found[j] - start <= window and abs(reference[i] - found[j + 1]) < abs(reference[i] - found[j]):
        j += 1
    while min(reference[i], found[j]) < inf:
        if found[j] < reference[i]:
            takes_reference, takes_found = are_partners(found, j, reference, i), True
        else:
            takes_reference, takes_found = True, are_partners(reference, i, found, j)
        pairs.append((i if takes_reference else -1, j if takes_found else -1))
        i, j = i + takes_reference, j + takes_found
    return pairs
