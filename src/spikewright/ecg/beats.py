"""Kachuee's beats: 187 samples at 125 Hz from each R peak on, scaled to 0..1 and padded with zeros."""

from fractions import Fraction

import numpy as np

from spikewright.errors import SpikewrightError

CLASSES = ("N", "S", "V", "F", "Q")
CLASS_OF_SYMBOL = {
    symbol: index for index, symbols in enumerate(("NLRej", "AaJS", "VE", "F", "/fQ")) for symbol in symbols
}
"""The AAMI class of each WFDB beat annotation."""

BEAT_SAMPLES = 187
BEAT_RATE = 125
PREPROCESSING = "kachuee-187"
"""The name under which a stored model says that it takes these beats."""
_RHYTHM_WINDOW = 10 * BEAT_RATE
_INTERVALS_KEPT = 1.2


def cut_beats(signal: np.ndarray, fs: float, peaks: np.ndarray) -> np.ndarray:
    """One beat for each R peak (a sample number of `signal`), as (beats, 1, 187).

    A beat lasts 1.2 times the median RR interval of its 10-second window (Kachuee et al. 2018). It is
    scaled by its own extremes, as the rows of the published table are.
    """
    from scipy.signal import resample_poly  # A second to import, which readers of ready beats are spared.

    if not np.isfinite(signal).all():
        raise SpikewrightError(f"the ECG has a gap (NaN) at sample {np.isfinite(signal).argmin()}")
    if len(peaks) < 2:
        raise SpikewrightError("an ECG needs at least two beats, as their spacing sets the beat length")
    ratio = Fraction(BEAT_RATE / fs).limit_denominator(1000)
    resampled = resample_poly(signal, ratio.numerator, ratio.denominator, padtype="edge")
    starts = np.clip(np.rint(peaks * float(ratio)).astype(int), 0, len(resampled) - 1)
    lengths = np.clip(np.rint(_INTERVALS_KEPT * _typical_intervals(starts)), 1, len(resampled) - starts)
    offsets = np.arange(BEAT_SAMPLES)
    kept = offsets < lengths[:, None]
    beats = resampled[np.where(kept, starts[:, None] + offsets, starts[:, None])]
    beats -= beats.min(axis=1, keepdims=True)
    beats /= np.maximum(beats.max(axis=1, keepdims=True), 1e-9)
    return (beats * kept).astype(np.float32)[:, None]


def _typical_intervals(starts: np.ndarray) -> np.ndarray:
    intervals = np.diff(starts, prepend=2 * starts[0] - starts[1])
    windows = np.split(intervals, np.flatnonzero(np.diff(starts // _RHYTHM_WINDOW)) + 1)
    return np.repeat([np.median(window) for window in windows], [len(window) for window in windows])
