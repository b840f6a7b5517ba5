"""From recordings to the rows that the monitor's networks learn from.

A row's label is a set of classes, one bit each. Most hold one. Where a database does not say which of several is
right, as for an odd wave in a recording that is labelled normal as a whole, any of them will do.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spikewright.ecg.live import columns
from spikewright.ecg.live.classes import (
    ARTEFACT,
    FIBRILLATION,
    NO_ECG,
    NOISY,
    ORGANISED,
    STILL,
    TACHYCARDIA,
    N,
    Q,
    S,
    V,
)
from spikewright.ecg.live.frontend import Found, find_all
from spikewright.ecg.live.state import RATE, WINDOW
from spikewright.ecg.live.windows import PERIODICITY_COLUMN
from spikewright.ecg.matching import MATCH_SECONDS, match
from spikewright.ecg.training import disturbances, rhythms
from spikewright.ecg.training.scenes import DISTURBED, NOT_ECG, Scene, Sources
from spikewright.runtime.progress import progress

_WINDOW_SECONDS = WINDOW / RATE
_VENTRICULAR = ("VT", "VF")
# Of a scene's rows, the chance that one of a plain normal beat is kept, and the most of any other label.
_NORMAL_KEPT, _MOST_OF_A_LABEL = 0.2, 300
_USUAL_SHAPE, _ODD_SHAPE = 0.3, 0.35  # of the feature DISTANCE: a beat is usual below the first, odd above the second
_LEAST_HEIGHT = -0.3  # of the feature HEIGHT_TO_OWN, for a wave to count as a complex
_REGULAR = 0.6  # of the feature REGULARITY
_PERIODIC, _FAST_LAG = 1.1, -0.4  # of a window's two features from PERIODICITY_COLUMN on
_NOISY_SHARE, _FEWEST_NOISY_ERRORS = 0.6, 3  # of a window's beats that the detector got wrong, for it to be noisy
_SECONDS_TO_SHOW = 5  # before a person's usual beat, or a change of rhythm, is known


def _any_of(*classes: int) -> int:
    return sum(1 << each for each in classes)


def _first_that_holds(choices: Sequence[tuple[np.ndarray, Any]], otherwise: Any) -> np.ndarray:
    return np.select([condition for condition, _ in choices], [label for _, label in choices], otherwise)


@dataclass(frozen=True, eq=False)
class Lesson:
    x: np.ndarray
    allowed: np.ndarray  # a bit for each class
    scenes: np.ndarray  # each row's index into `people`
    people: list[tuple[str, ...]]

    def without(self, people: set[str]) -> "Lesson":
        kept = np.array([people.isdisjoint(each) for each in self.people])[self.scenes]
        return Lesson(self.x[kept], self.allowed[kept], self.scenes[kept], self.people)


def _views_of_beats(record: Scene, sources: Sources, rng: np.random.Generator) -> Iterator[Scene]:
    """A record with annotated beats: as it is, in other rhythms, and disturbed."""
    noises = sources.noises + [each for each in sources.handheld if each.rhythms.names[0] == DISTURBED][:3]
    for lead in record.signals.T[:3]:
        yield record.with_signal(lead)
    yield disturbances.lightly_disturbed(record.any_lead(rng), rng)

    def clips(count: int, seconds: float, is_regular: bool = False) -> Iterator[Scene]:
        for _ in range(round(count * min(len(record.signals) / record.fs / 1800, 1))):
            clip = record.any_clip(seconds, rng).any_lead(rng)
            assert clip.peaks is not None
            names = set(clip.rhythms.at(clip.peaks)) & {"AFIB", "AFL", "VF"}
            if len(clip.peaks) > 8 and np.diff(clip.peaks).min() > 2 and clip.size and not (is_regular and names):
                yield clip

    def varied(scene: Scene) -> Scene:
        return disturbances.lightly_disturbed(scene, rng, 0.12)

    for simulate, count, seconds in (
        (rhythms.with_fibrillation, 10, 100),
        (rhythms.with_sinus_arrhythmia, 6, 100),
        (rhythms.with_atrial_runs, 12, 120),
        (rhythms.with_fast_rhythm, 12, 30),
        (rhythms.with_ventricular_rhythm, 30, 40),
        (rhythms.with_fusion_beats, 5, 100),
        (rhythms.with_standstill, 10, 30),
        (disturbances.with_tall_t_waves, 10, 30),
        (disturbances.with_pacing_spikes, 3, 30),
        (disturbances.with_changing_gain, 4, 60),
        (disturbances.with_swing, 10, 12),
    ):
        for clip in clips(count, seconds, is_regular=True):
            if (scene := simulate(clip, rng)) is not clip:
                yield varied(scene)
    if np.mean(record.labels == Q) > 0.5:  # Few people are paced.
        yield from (varied(disturbances.with_pacing_spikes(clip, rng)) for clip in clips(40, 40))
    for clip in clips(6, 80):  # Played faster, up to 250 a minute.
        rate = 60 * len(clip.labels) * clip.fs / len(clip.signal)
        yield replace(clip, fs=clip.fs * max(disturbances.log_uniform(rng, 100, 250) / rate, 1))
    yield from (replace(clip, fs=max(clip.fs * rng.uniform(0.5, 0.8), 100)) for clip in clips(3, 40))
    yield from (varied(rhythms.with_sinus_arrhythmia(clip, rng)) for clip in clips(6, 14, is_regular=True))
    yield from map(varied, clips(30, 14))  # The first beats, before there is a usual one.
    yield from (varied(disturbances.with_bursts(clip, noises, rng)) for clip in clips(24, 70))
    yield from (disturbances.with_lead_off(clip, noises, rng) for clip in clips(4, 25))
    yield from (disturbances.other_signal(sources.other_signals, rng) for _ in clips(10, 30))
    for clip in clips(14 * bool(sources.rhythmic), 30):
        donor = sources.rhythmic[rng.integers(len(sources.rhythmic))]
        if (scene := rhythms.with_recorded_rhythm(clip, donor, rng)) is not clip:
            yield varied(scene)


def _views(record: Scene, sources: Sources, rng: np.random.Generator) -> Iterator[Scene]:
    if record.peaks is not None:
        yield from _views_of_beats(record, sources, rng)
    elif len(record.rhythms.names) == 1:
        yield record
        # Fibrillation is rare, and like other arrhythmias.
        copies = {"AFIB": 4, "N": 1}.get(record.rhythms.names[0], 0)
        yield from (disturbances.lightly_disturbed(record, rng, 0.2) for _ in range(copies))
    else:
        yield from (record.with_signal(lead) for lead in record.signals.T[:3])
        for seconds in (2000, 2000, *[200] * 12, *[20] * 30):
            yield disturbances.lightly_disturbed(record.any_clip(seconds, rng).any_lead(rng), rng)


def _beat_labels(scene: Scene, found: Found, partners: np.ndarray | None) -> np.ndarray:
    names = scene.rhythms.at(found.candidate_seconds * scene.fs)
    artefact, normal = _any_of(ARTEFACT), _any_of(N)
    if partners is not None:
        allowed = 1 << np.append(scene.labels, ARTEFACT)[partners]
        allowed[(names == "AFIB") & (allowed == _any_of(S))] = normal
        if scene.rhythms.names[0] != "SVTA":  # Only a sudden start tells it from a sinus tachycardia.
            allowed[(names == "SVTA") & (allowed == normal)] |= _any_of(S)
        # Without a normal beat to compare with, bundle branch block or pacing is likelier.
        if scene.rhythms.names[0] == "IVR":
            allowed[allowed == _any_of(V)] = _any_of(N, Q)
        return np.where(np.isin(names, _VENTRICULAR) & (partners < 0), _any_of(V, ARTEFACT), allowed)
    is_usual = (found.features[:, columns.DISTANCE] < _USUAL_SHAPE) & (found.candidate_seconds > _SECONDS_TO_SHOW)
    is_between = found.features[:, columns.IS_BETWEEN] > 0
    is_faint = found.features[:, columns.HEIGHT_TO_OWN] < _LEAST_HEIGHT
    choices = (
        ((names == NOT_ECG) | ((names == "ASYS") & is_faint), artefact),
        ((names == "SINUS") & is_between, artefact),
        (np.isin(names, ("SINUS", "AFIB")) & is_usual & (len(scene.rhythms.names) == 1), normal),
        (names == "SINUS", normal | artefact),
        (np.isin(names, _VENTRICULAR), _any_of(V, ARTEFACT)),
        (~np.isin(names, ("ASYS", "NOISE", DISTURBED)) & is_usual & (np.arange(len(names)) % 8 == 0), artefact - 1),
    )
    return _first_that_holds(choices, 0)


def _af_labels(scene: Scene, found: Found) -> np.ndarray:
    """A change of rhythm takes some beats to show, so those are left out."""
    now, earlier = (scene.rhythms.at((found.candidate_seconds - back) * scene.fs) for back in (0, _SECONDS_TO_SHOW))
    is_known = (now == earlier) & ~np.isin(now, ("AFL", "NOISE", "VF", "ASYS", "OFF", NOT_ECG))
    if scene.peaks is None and len(scene.rhythms.names) > 1:  # vfdb's labels say little of the atria.
        is_known[:] = False
    if scene.rhythms.names.tolist() == [""]:  # svdb marks no rhythms, and an irregular one may be fibrillation.
        assert scene.peaks is not None
        early = scene.peaks[scene.labels == S] / scene.fs
        has_early = np.searchsorted(early, found.candidate_seconds) > np.searchsorted(
            early, found.candidate_seconds - 8
        )
        is_known &= has_early | (found.features[:, columns.REGULARITY] > _REGULAR)
    is_af = now == "AFIB"
    return np.where(is_known & found.is_irregular & ~(is_af & scene.is_noisy), 1 << is_af, 0)


def _window_labels(scene: Scene, found: Found, partners: np.ndarray | None) -> np.ndarray:
    ends = found.window_seconds
    names = scene.rhythms.at((ends[:, None] - _WINDOW_SECONDS * np.linspace(0.9, 0, 10)) * scene.fs)
    middle, ventricular = names[:, 4], np.isin(names, _VENTRICULAR).mean(axis=1)

    def inside(seconds: np.ndarray) -> np.ndarray:
        return np.searchsorted(seconds, ends - 0.1) - np.searchsorted(seconds, ends - _WINDOW_SECONDS + 0.1)

    organised, noisy, still = _any_of(ORGANISED), _any_of(NOISY), _any_of(STILL)
    if partners is None:
        odd = inside(found.candidate_seconds[found.features[:, columns.DISTANCE] > _ODD_SHAPE])
        plain = np.where((odd == 0) & (inside(found.candidate_seconds) > 1), organised, organised | noisy)
    else:
        # Noise is what makes the detector fail.
        assert scene.peaks is not None
        missed = np.delete(scene.peaks, partners[partners >= 0]) / scene.fs
        errors, beats = inside(missed) + inside(found.candidate_seconds[partners < 0]), inside(scene.peaks / scene.fs)
        is_noisy = errors >= np.maximum(_NOISY_SHARE * beats, _FEWEST_NOISY_ERRORS)
        plain = np.where(is_noisy, noisy, np.where(errors > 1, organised | noisy, organised))
        plain = np.where(beats == 0, organised | still, plain if scene.is_noisy else organised)
    # vfdb's VT includes what others call flutter or fibrillation: irregular, or faster than 260 a minute.
    is_simulated = partners is not None and beats > 3
    is_regular = found.windows[:, PERIODICITY_COLUMN] > _PERIODIC
    is_fast = found.windows[:, PERIODICITY_COLUMN + 1] < _FAST_LAG
    tachycardia = _any_of(TACHYCARDIA) * (is_simulated | ~is_fast)
    tachycardia |= _any_of(FIBRILLATION) * ~(is_simulated | (is_regular & ~is_fast))
    is_complex = found.features[:, columns.HEIGHT_TO_OWN] > _LEAST_HEIGHT
    has_complexes = (inside(found.candidate_seconds[is_complex]) > 0) & (partners is None)
    choices = (
        ((names == "NOISE").any(axis=1), 0),
        (middle == NOT_ECG, _any_of(NO_ECG)),
        (middle == DISTURBED, np.where(plain == organised, organised, noisy) | _any_of(NO_ECG)),
        ((ventricular >= 0.5) & (middle == "VF"), _any_of(FIBRILLATION)),
        ((ventricular >= 0.5) & (middle == "VT"), tachycardia),
        ((names[:, 2:] == "ASYS").all(axis=1), still | organised * has_complexes),
        (ventricular > 0.2, 0),
        ((names == "ASYS").any(axis=1), still | organised | noisy),
        ((names == "OFF").mean(axis=1) > 0.7, noisy | _any_of(NO_ECG)),
        ((names == "OFF").any(axis=1), organised | noisy),
    )
    return _first_that_holds(choices, plain)


def _thinned(allowed: np.ndarray, chances: np.ndarray | float, most: int, rng: np.random.Generator) -> np.ndarray:
    """Which rows to keep, so that no one scene's rows of a label make up the lesson."""
    chances = np.minimum(chances, most / np.bincount(allowed)[allowed])
    return (allowed > 0) & (rng.random(len(allowed)) < chances)


def make_lessons(sources: Sources, rng: np.random.Generator) -> dict[str, Lesson]:
    """For the networks "beats", "af" and "rhythm"."""
    parts: dict[str, list[tuple[np.ndarray, ...]]] = {"beats": [], "af": [], "rhythm": []}
    people: list[tuple[str, ...]] = []
    for record in progress(sources.annotated + sources.rhythmic + sources.handheld, "Finding beats"):
        is_handheld = len(record.rhythms.names) == 1 and record.peaks is None
        for scene in _views(record, sources, rng):
            found = find_all(scene.signal, scene.fs)
            samples, partners = found.candidate_seconds * scene.fs, None
            if scene.peaks is not None:
                partners = match(scene.peaks, samples, MATCH_SECONDS * scene.fs)
            beats = _beat_labels(scene, found, partners)
            # Normal beats that are early or oddly shaped are the ones to learn from.
            is_plain = (beats == _any_of(N)) & (samples > 4 * scene.fs)
            is_plain &= found.features[:, columns.DISTANCE] < _USUAL_SHAPE
            is_plain &= np.diff(samples, prepend=0) > 0.9 * np.diff(samples, append=0)
            is_run = np.isin(scene.rhythms.at(samples), (*_VENTRICULAR, NOT_ECG, "OFF", "ASYS"))
            is_after_change = (scene.rhythms.at(samples) == "AFIB") != (
                scene.rhythms.at(samples - 25 * scene.fs) == "AFIB"
            )
            for name, x, allowed, chances, most in (
                ("beats", found.features, beats, np.where(is_plain | is_run, _NORMAL_KEPT, 0.8), _MOST_OF_A_LABEL),
                (
                    "af",
                    found.features,
                    _af_labels(scene, found),
                    np.where(is_handheld | is_after_change, 0.9, 0.25),
                    _MOST_OF_A_LABEL,
                ),
                ("rhythm", found.windows, _window_labels(scene, found, partners), 0.3 if is_handheld else 0.8, 500),
            ):
                kept = _thinned(allowed, chances, most, rng)
                parts[name].append((x[kept].astype(np.float16), allowed[kept], np.full(kept.sum(), len(people))))
            people.append(scene.people)
    joined = {name: map(np.concatenate, zip(*each, strict=True)) for name, each in parts.items()}
    return {name: Lesson(x, allowed, scenes, people) for name, (x, allowed, scenes) in joined.items()}
