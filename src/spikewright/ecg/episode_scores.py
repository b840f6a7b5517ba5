"""Comparing the monitor's episodes with a record's annotations, by count and by duration."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from spikewright.ecg.beats import CLASSES
from spikewright.ecg.formats.records import Record
from spikewright.ecg.formats.rhythm_marks import Rhythms
from spikewright.ecg.summary import BeatLog

# By scored rhythm: the monitor's kinds, and PhysioNet's names.
SCORED = {
    "ventricular": (("vt", "vf"), ("VT", "VF")),
    "asystole": (("asystole",), ("ASYS",)),
    "af": (("af",), ("AFIB",)),
    "bigeminy": (("bigeminy",), ("B",)),
    "trigeminy": (("trigeminy",), ("T",)),
}
_STEP, _LONG = 0.1, 10  # seconds
_ASYSTOLE_SECONDS, _VT_RATE, _VT_BEATS = 4, 100, 3  # the least of each, where only beats are annotated
_HIGH_BURDEN = 0.05


def _covered(spans: np.ndarray, times: np.ndarray) -> np.ndarray:
    starts, ends = np.sort(spans, axis=0).T
    return np.searchsorted(starts, times, "right") > np.searchsorted(ends, times, "right")


def _stretches(is_inside: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(is_inside, prepend=False, append=False)).reshape(-1, 2)


def _sums(values: np.ndarray, stretches: np.ndarray) -> np.ndarray:
    return np.diff(np.r_[0, np.cumsum(values)][stretches]).ravel()


def reference_spans(record: Record, rhythms: Rhythms, name: str) -> np.ndarray | None:
    """Rows of start and end, from rhythm marks and from the beats. None where the annotations cannot tell."""
    spans, peaks, has_marks = rhythms.spans(SCORED[name][1], len(record.signals)), record.peaks, len(rhythms.names) > 1
    if name == "asystole":
        gaps = np.column_stack([peaks[:-1], peaks[1:]])[np.diff(peaks) >= _ASYSTOLE_SECONDS * record.fs]
        return np.r_[spans, gaps[rhythms.at(gaps.mean(axis=1)) != "VF"]]
    if name == "ventricular" and not has_marks:
        firsts, ends = _stretches(record.labels == CLASSES.index("V")).T
        is_fast = _VT_RATE * (peaks[ends - 1] - peaks[firsts]) < 60 * record.fs * (ends - firsts - 1)
        return np.column_stack([peaks[firsts], peaks[ends - 1]])[is_fast & (ends - firsts >= _VT_BEATS)]
    return spans if has_marks else None


def compare_episodes(record: Record, rhythms: Rhythms, log: BeatLog) -> dict[str, Counter[str]]:
    """Counts and tenths of seconds by rhythm. Time marked NOISE is left out, and atrial flutter for fibrillation."""
    times = np.arange(0, len(record.signals), _STEP * record.fs)
    names, counts = rhythms.at(times), {}
    for name, (kinds, _) in SCORED.items():
        if (spans := reference_spans(record, rhythms, name)) is None:
            continue
        is_scored = ~np.isin(names, ("NOISE", "AFL") if name == "af" else ("NOISE",))
        is_true, is_found = _covered(spans, times), _covered(log.spans_of(*kinds), times)
        found = _stretches(is_found)
        scored = _sums(is_scored, found)
        is_false = (_sums(is_true, found) == 0) & (scored > 0)
        is_seen = _sums(is_found, _stretches(is_true)) > 0
        figures = {
            "reference": len(is_seen),
            "seen": is_seen.sum(),
            "reported": (scored > 0).sum(),
            "false": is_false.sum(),
            "long_false": (is_false & (scored * _STEP > _LONG)).sum(),
            "scored_time": is_scored.sum(),
            "reference_time": is_true.sum(),
            "reported_time": (is_found & is_scored).sum(),
            "shared_time": (is_true & is_found).sum(),
        }
        counts[name] = Counter({key: int(value) for key, value in figures.items()})
    return counts


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def episode_figures(records: Iterable[dict[str, Counter[str]]]) -> dict[str, Any]:
    """Gross figures. By count, an episode is right if it overlaps one of the other side."""
    totals: dict[str, Counter[str]] = {}
    for record in records:
        for name, counts in record.items():
            totals.setdefault(name, Counter()).update(counts)
    return {
        name: {
            "scored_s": each["scored_time"] * _STEP,
            "by_count": {
                "reference": each["reference"],
                "reported": each["reported"],
                "false": each["false"],
                "false_over_10_s": each["long_false"],
                "sensitivity": _share(each["seen"], each["reference"]),
                "predictivity": _share(each["reported"] - each["false"], each["reported"]),
            },
            "by_duration": {
                "reference_s": each["reference_time"] * _STEP,
                "reported_s": each["reported_time"] * _STEP,
                "sensitivity": _share(each["shared_time"], each["reference_time"]),
                "predictivity": _share(each["shared_time"], each["reported_time"]),
                "false_positive_rate": _share(
                    each["reported_time"] - each["shared_time"], each["scored_time"] - each["reference_time"]
                ),
            },
        }
        for name in SCORED
        if (each := totals.get(name))
    }


def compare_label(label: str, log: BeatLog) -> Counter[str]:
    """For a short recording with one label of the 2017 challenge. It counts as fibrillation if it has an episode."""
    is_af, has_af = label == "A", len(log.spans_of("af")) > 0
    has_burden = (log.labels == CLASSES.index("V")).sum() > _HIGH_BURDEN * len(log.labels)
    flags = {"af": is_af, "reported": has_af, "both": is_af and has_af, "normal": label == "N"}
    return Counter(
        {"recordings": 1, "burdened": int(has_burden and label == "N")} | {k: int(v) for k, v in flags.items()}
    )


def label_figures(recordings: Iterable[Counter[str]]) -> dict[str, Any] | None:
    total = sum(recordings, Counter())
    return (
        {
            "recordings": total["recordings"],
            "af_sensitivity": _share(total["both"], total["af"]),
            "af_predictivity": _share(total["both"], total["reported"]),
            "af_f1": _share(2 * total["both"], total["af"] + total["reported"]),
            "normal_with_v_burden_over_5_percent": _share(total["burdened"], total["normal"]),
        }
        if total
        else None
    )
