"""Heart-rate variability in the time domain, as the 1996 Task Force of the ESC and NASPE defines it."""

import numpy as np

_SEGMENT_SECONDS = 300
_FEWEST_INTERVALS = 3
_SKIPS_A_BEAT = 1.7  # An interval this many times its neighbour spans a beat that was missed or not conducted.


def time_domain(intervals: np.ndarray, samples: np.ndarray, fs: float) -> dict[str, float | None] | None:
    """From the seconds before each beat, NaN unless both beats are normal, and the beats' samples."""
    is_known = ~np.isnan(intervals)
    is_known[1:] &= ~(intervals[1:] > _SKIPS_A_BEAT * intervals[:-1])
    is_known[:-1] &= ~(intervals[:-1] > _SKIPS_A_BEAT * intervals[1:])
    if is_known.sum() < _FEWEST_INTERVALS:
        return None
    firsts = np.flatnonzero(np.diff(samples[is_known] // (_SEGMENT_SECONDS * fs))) + 1
    steps = 1000 * np.diff(intervals)[is_known[1:] & is_known[:-1]]
    normal = 1000 * intervals[is_known]
    segments = [each for each in np.split(normal, firsts) if each.sum() > 1000 * _SEGMENT_SECONDS / 2]
    has_segments = len(segments) > 1
    return {
        "nn_count": len(normal),
        "mean_nn_ms": float(normal.mean()),
        "sdnn_ms": float(normal.std(ddof=1)),
        "rmssd_ms": float(np.sqrt(np.mean(steps**2))) if len(steps) else None,
        "pnn50": float(np.mean(np.abs(steps).round(6) > 50)) if len(steps) else None,
        "sdann_ms": float(np.std([each.mean() for each in segments], ddof=1)) if has_segments else None,
        "sdnn_index_ms": float(np.mean([each.std(ddof=1) for each in segments])) if has_segments else None,
    }
