"""The two ways to cut beats from an ECG whose R peaks are known."""

from fractions import Fraction

import numpy as np

from spikewright.errors import SpikewrightError

CLASSES = ("N", "S", "V", "F", "Q")
"""The beat classes: normal, supraventricular, ventricular, fusion, and paced or unknown."""
CLASS_OF_SYMBOL = {
    symbol: index for index, symbols in enumerate(("NLRej", "AaJS", "VE", "F", "/fQ")) for symbol in symbols
}
"""The AAMI class of each WFDB beat annotation."""

BEAT_SAMPLES = 187
BEAT_RATE = 125
KACHUEE, CENTRED = "kachuee-187", "centred-100"
"""The names under which a stored model says which beats it takes."""
CENTRED_SAMPLES, RHYTHM_FEATURES = 96, 4
_PLACES = np.linspace(-1, 1.2, CENTRED_SAMPLES)
_CENTRED_TIMES = 0.2 * _PLACES + 0.18 * _PLACES**3  # seconds from the peak: -0.38 to 0.55, densest in the QRS
_SMOOTHING = 0.003  # seconds
_RECENT_BEATS = 16
_RHYTHM_WINDOW = 10 * BEAT_RATE
_INTERVALS_KEPT = 1.2


def _checked(signal: np.ndarray, fs: float, peaks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    signal, peaks = np.asarray(signal, float), np.asarray(peaks)
    if signal.ndim != 1 or not 0 < fs < np.inf:
        raise SpikewrightError(f"an ECG is one lead at a rate above zero, not shape {signal.shape} at {fs} Hz")
    if not np.isfinite(signal).all():
        raise SpikewrightError(f"the ECG has a gap (NaN) at sample {np.isfinite(signal).argmin()}")
    if len(peaks) < 2:
        raise SpikewrightError("an ECG needs at least two beats, as their spacing is part of each")
    if peaks[0] < 0 or peaks[-1] > len(signal) or (peaks[1:] < peaks[:-1]).any():
        raise SpikewrightError("the beats must be in order and within the signal")
    return signal, peaks


def cut_beats(signal: np.ndarray, fs: float, peaks: np.ndarray) -> np.ndarray:
    """Cut 187 samples at 125 Hz from each R peak on, as Kachuee et al. (2018) do. The result is (beats, 1, 187).

    A beat lasts 1.2 times the median RR interval of its 10-second window, and is padded with zeros. It is scaled
    by its own extremes to run from 0 to 1, as the rows of the published table are.

    Args:
        signal: One lead, of shape (samples,).
        fs: Its sampling rate in hertz.
        peaks: The sample number of each R peak.
    """
    from scipy.signal import resample_poly  # A second to import, which readers of ready beats are spared.

    signal, peaks = _checked(signal, fs, peaks)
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


def cut_centred_beats(signal: np.ndarray, fs: float, peaks: np.ndarray) -> np.ndarray:
    """Cut the input of `heartbeat-fast` around each R peak. The result is (beats, 1, 100).

    The first 96 values are samples in millivolts, less their median. The next three are the logarithms of the RR
    intervals two before, just before and just after the beat, each divided by the median of the last 16 intervals.
    The last is the logarithm of that median in seconds.

    Args:
        signal: One lead in millivolts, of shape (samples,).
        fs: Its sampling rate in hertz.
        peaks: The sample number of each R peak.
    """
    from scipy.ndimage import gaussian_filter1d

    signal, peaks = _checked(signal, fs, peaks)
    smooth = gaussian_filter1d(signal, _SMOOTHING * fs)
    waves = np.interp(peaks[:, None] + _CENTRED_TIMES * fs, np.arange(len(signal)), smooth)
    intervals = np.pad(np.clip(np.diff(peaks) / fs, 0.15, 3), (_RECENT_BEATS, 1), mode="edge")
    recent = np.lib.stride_tricks.sliding_window_view(intervals, _RECENT_BEATS + 1)
    usual = np.median(recent[:, :-1], axis=1, keepdims=True)
    parts = [waves - np.median(waves, axis=1, keepdims=True), np.log(recent[:, -3:] / usual), np.log(usual)]
    return np.hstack(parts).astype(np.float32)[:, None]


CUTTERS = {KACHUEE: cut_beats, CENTRED: cut_centred_beats}
