"""The candidate beats that a monitor can still be taught: a ring of their features and of the labels it gave them."""

from numbers import Real

import numpy as np

from spikewright.ecg.learning import Examples, is_passed_over
from spikewright.ecg.live.frontend import Found
from spikewright.ecg.live.state import CANDIDATE, FEATURES, RATE
from spikewright.ecg.matching import MATCH_SECONDS
from spikewright.engine.jit import entry
from spikewright.errors import SpikewrightError

REMEMBERED_BEATS = 4096
_UNREPORTED = -1
_CANDIDATE = np.dtype([("peak", "f8"), ("label", "i1"), ("is_steady", "?"), ("is_learned", "?")], align=True)


@entry
def _remember(
    ring: np.ndarray,
    ring_features: np.ndarray,
    count: int,
    findings: np.ndarray,
    features: np.ndarray,
    beats: np.ndarray,
    beat_count: int,
) -> None:
    row = beat = 0
    for index in range(len(findings)):
        finding, slot = findings[index], (count + row) % REMEMBERED_BEATS
        if finding.kind != CANDIDATE:
            continue
        kept = ring[slot]
        kept.peak = finding.end + np.float64(finding.peak)
        kept.label, kept.is_steady, kept.is_learned = _UNREPORTED, finding.is_steady, False
        if beat < beat_count and beats[beat].row == row:
            kept.label, beat = beats[beat].label, beat + 1
        for column in range(FEATURES):
            ring_features[slot, column] = features[row, column]
        row += 1


class RecentBeats:
    def __init__(self, fs: float) -> None:
        self._fs, self._count = fs, 0
        self._ring = np.zeros(REMEMBERED_BEATS, _CANDIDATE)
        self._features = np.zeros((REMEMBERED_BEATS, FEATURES), np.float32)

    def remember(self, found: Found, beats: np.ndarray, beat_count: int) -> None:
        """`beats` is what `decide` made of these findings."""
        _remember(self._ring, self._features, self._count, found.findings, found.features, beats, beat_count)
        self._count += len(found.features)

    def examples(self, sample: float, label: int) -> Examples:
        """The candidate at this sample with this label, and the beats before it that are now passed over."""
        if isinstance(sample, bool) or not isinstance(sample, Real) or not 0 <= sample < 2**63:
            raise SpikewrightError(f"a beat is named by its sample, a number from 0 on, not {sample!r}")
        ring = self._ring[: self._count]
        samples = np.floor(ring["peak"] * (self._fs / RATE) + 0.5).astype(np.int64)
        distances = np.abs(samples - float(sample))
        if not (distances <= MATCH_SECONDS * self._fs).any():
            raise SpikewrightError(self._why_no_beat(sample, samples))
        taught, seconds = distances.argmin(), ring["peak"] / RATE
        is_unlearned = (ring["label"] != _UNREPORTED) & ~ring["is_learned"]
        passed_over = np.flatnonzero(is_unlearned & is_passed_over(seconds, seconds[[taught]]))
        rows = np.append(passed_over[samples[passed_over].argsort()], taught)
        ring["is_learned"][rows] = True
        labels = np.where(rows == taught, label, ring["label"][rows])
        return Examples(seconds[rows], self._features[rows], ring["is_steady"][rows], labels, rows == taught)

    def _why_no_beat(self, sample: float, samples: np.ndarray) -> str:
        if not len(samples) or sample > samples.max():
            return f"no beat has come out at sample {sample:,} yet: push up to 2 s more, or flush(), before teaching it"
        if self._count > REMEMBERED_BEATS and sample < samples.min():
            return (
                f"sample {sample:,} is too long ago to teach: the monitor remembers its last {REMEMBERED_BEATS:,} "
                f"beats, back to sample {samples.min():,}"
            )
        nearest = samples[np.abs(samples - float(sample)).argmin()]
        return f"there is no beat within {MATCH_SECONDS * 1000:.0f} ms of sample {sample:,}; the nearest is {nearest:,}"
