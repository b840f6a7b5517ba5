"""Real beats set to simulated rhythms, for training.

Few training patients have fibrillation, sinus arrhythmia, pauses, long atrial runs or ventricular tachycardia, yet
telling these apart is most of the monitor's work. Each function takes a scene of one lead with annotated beats.
"""

from dataclasses import replace

import numpy as np

from spikewright.ecg.formats.rhythm_marks import Rhythms
from spikewright.ecg.live.classes import F, N, S, V
from spikewright.ecg.training.disturbances import drift
from spikewright.ecg.training.scenes import Scene
from spikewright.training.draws import log_uniform

# Seconds from a beat's peak. Only what lies between one beat's T wave and the next one's P wave is stretched.
_P_START, _P_END, _T_END = 0.26, 0.07, 0.4


def _intervals(scene: Scene) -> tuple[np.ndarray, float, np.ndarray]:
    """Seconds before each beat, their median, and which may change: those beside an ectopic beat are part of it."""
    assert scene.peaks is not None
    real, is_normal = np.diff(scene.peaks, prepend=0) / scene.fs, scene.labels == N
    return real, float(np.median(real)), is_normal & np.roll(is_normal, 1)


def _pauses(count: int, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.random(count) < rng.choice([0, 0, 0.03, 0.1]), rng.uniform(1.7, 2.6, count), 1)


def with_fibrillation(scene: Scene, rng: np.random.Generator) -> Scene:
    """From the start, or for a stretch in the middle."""
    real, usual, _ = _intervals(scene)
    count = len(real)
    first, end = (0, count) if rng.random() < 0.3 else (int(count * rng.uniform(0.15, 0.4)), int(count * 0.8))
    irregular = usual * rng.uniform(0.6, 1.2) * np.exp(rng.normal(0, rng.uniform(0.12, 0.3), count))
    is_conducted = (scene.labels <= S) & (np.arange(count) >= first) & (np.arange(count) < end)
    intervals = np.where(is_conducted, irregular * _pauses(count, rng) ** 0.5, real)
    scene = _retimed(scene, intervals, np.where(is_conducted, 0, 1))
    assert scene.peaks is not None
    start, stop = scene.peaks[first] * (first > 0), scene.peaks[end] if end < count else len(scene.signal)
    # Fibrillation has small waves of its own in place of the P wave.
    phase = np.cumsum(rng.normal(2 * np.pi * rng.uniform(4, 8) / scene.fs, 3 / scene.fs**0.5, stop - start))
    scene.signal[start:stop] += 0.08 * rng.random() ** 2 * scene.size * np.sin(phase)
    rhythms = Rhythms(np.array([0, start, stop]), np.array(["N", "AFIB", "N"]))
    return replace(scene, labels=np.where(is_conducted, N, scene.labels), rhythms=rhythms)


def with_sinus_arrhythmia(scene: Scene, rng: np.random.Generator) -> Scene:
    real, _, is_free = _intervals(scene)
    count = len(real)
    breathing = 1 + rng.uniform(0.03, 0.2) * np.sin(np.cumsum(rng.uniform(0.5, 1.5, count)) * rng.uniform(0.5, 1.3))
    slowing = rng.choice([1, log_uniform(rng, 1, 2.8)])
    return _retimed(scene, np.where(is_free, real * breathing * _pauses(count, rng), real) * slowing, np.ones(count))


def with_atrial_runs(scene: Scene, rng: np.random.Generator) -> Scene:
    """Early beats from one focus, singly or in runs, after which the sinus node may be slow to take over."""
    real, usual, is_free = _intervals(scene)
    count = len(real)
    longest_run, longest_rest = rng.choice([1, 2, 6, 15]), rng.choice([1, 3, 10, 30])
    lengths = rng.integers(1, [longest_rest + 1, longest_run + 1], (count, 2)).ravel()
    is_early = np.resize([False, True], len(lengths)).repeat(lengths)[:count] & is_free
    slowing = log_uniform(rng, 1, 2.4) if rng.random() < 0.6 else 1
    early = usual * slowing**0.3 * rng.uniform(0.55, 0.8) * rng.normal(1, rng.uniform(0.01, 0.06), count)
    sinus = real * slowing * np.where(np.roll(is_early, 1), 1 + rng.uniform(0, 0.6) * rng.uniform(0.3, 1, count), 1)
    intervals = np.where(is_free, np.where(is_early, early, sinus), real)
    retimed = _retimed(scene, intervals, np.where(is_early, rng.uniform(-1, 1), 1))
    return replace(retimed, labels=np.where(is_early, S, scene.labels))


def _retimed(scene: Scene, intervals: np.ndarray, p_gains: np.ndarray) -> Scene:
    """With these seconds before each beat, and each one's P wave scaled."""
    assert scene.peaks is not None
    signal, fs, peaks = scene.signal.copy(), scene.fs, scene.peaks
    offsets = np.arange(-round(_P_START * fs), -round(_P_END * fs))
    chosen = (p_gains != 1) & (np.diff(peaks, prepend=0) > 0.45 * fs)
    places = peaks[chosen, None] + offsets
    line = np.linspace(signal[places[:, 0]], signal[places[:, -1]], len(offsets), axis=1)
    signal[places] = line + p_gains[chosen, None] * (signal[places] - line)

    moved = peaks[0] + np.r_[0, np.cumsum(np.maximum(intervals[1:], 0.3) * fs)]
    shortest = np.minimum(np.diff(peaks), np.diff(moved))
    after, before = np.minimum(_T_END * fs, 0.5 * shortest), np.minimum(_P_START * fs, 0.35 * shortest)
    old, new = (
        np.r_[0, np.column_stack([each[:-1] + after, each[1:] - before]).ravel(), each[-1]] for each in (peaks, moved)
    )
    signal = np.interp(np.interp(np.arange(round(moved[-1]) + 1), new, old), np.arange(len(signal)), signal)
    return replace(scene.with_signal(signal), peaks=np.rint(moved).astype(np.int64), rhythms=Rhythms.steady("N"))


def _train_of_beats(scene: Scene, peaks: np.ndarray, times: np.ndarray, reach: tuple, widening: float) -> np.ndarray:
    """The waves around these peaks, over `reach` in seconds, summed at these samples. T waves shorten with the rate."""
    fs, samples = scene.fs, np.arange(len(scene.signal))
    offsets = np.arange(round(reach[0] * fs), round(reach[1] * fs))
    hurry = max(np.sqrt(0.7 * fs / np.median(np.diff(times))), 1)
    stretched = (offsets + np.maximum(offsets - 0.07 * fs, 0) * (hurry - 1)) / widening
    waves = np.interp(peaks[:, None] + np.minimum(stretched, 0.46 * fs), samples, scene.signal)
    waves -= np.linspace(waves[:, 0], waves[:, -1], len(offsets), axis=1)
    signal = np.zeros(times[-1] + round(fs))
    np.add.at(signal, np.maximum(times[:, None] + offsets, 0), waves)
    return signal[: times[-1] + round(0.2 * fs)]


def _spliced(scene: Scene, middle: Scene, rng: np.random.Generator, alone: float = 0.25) -> Scene:
    """`middle` between two beats of the scene or, with the chance `alone`, by itself."""
    assert scene.peaks is not None
    if rng.random() < alone:
        return middle
    cut = min(
        scene.peaks[int(len(scene.peaks) * rng.uniform(0.4, 0.8))] + round(0.33 * scene.fs), len(scene.signal) - 1
    )
    inner, early, length = middle.signal - middle.signal[0], scene.peaks < cut, len(middle.signal)
    signal = np.r_[scene.signal[:cut], scene.signal[cut] + inner, scene.signal[cut:] + inner[-1]]
    name = scene.rhythms.at(np.array([cut]))
    rhythms = Rhythms(np.r_[0, middle.rhythms.starts + cut, cut + length], np.r_[name, middle.rhythms.names, name])
    inner_peaks = np.zeros(0, int) if middle.peaks is None else middle.peaks
    peaks = np.r_[scene.peaks[early], inner_peaks + cut, scene.peaks[~early] + length]
    labels, people = np.r_[scene.labels[early], middle.labels, scene.labels[~early]], scene.people + middle.people
    return Scene(people, signal[:, None], scene.fs, rhythms, peaks, labels)


def _steady_times(fs: float, rate: float, seconds: float, rng: np.random.Generator) -> np.ndarray:
    count = max(int(seconds * rate / 60), 4)
    intervals = 60 / rate * (1 + 0.03 * drift(count, 15, rng) + rng.normal(0, rng.uniform(0.003, 0.03), count))
    return np.rint(fs * (np.cumsum(intervals) - intervals[0] + 0.12)).astype(np.int64)


def _isolated(scene: Scene, label: int) -> np.ndarray:
    """The peaks of this class whose waves stand clear of their neighbours'."""
    assert scene.peaks is not None
    gaps = np.diff(scene.peaks, prepend=0, append=len(scene.signal)) / scene.fs
    return scene.peaks[(scene.labels == label) & (gaps[:-1] > 0.38) & (gaps[1:] > 0.55)]


def with_fast_rhythm(scene: Scene, rng: np.random.Generator) -> Scene:
    """The person's own beats at up to 260 a minute. They may change their shape with the rate, but stay narrow."""
    peaks = _isolated(scene, N)
    if len(peaks) < 3:
        return scene
    times = _steady_times(scene.fs, rng.uniform(110, 260), rng.uniform(10, 40), rng)
    reach, widening = (-rng.uniform(0.08, 0.22), 0.45), rng.uniform(0.9, 1.1)
    signal = _train_of_beats(scene, np.resize(peaks, len(times)), times, reach, widening)
    if rng.random() < 0.5:
        signal = rng.uniform(0.4, 2) * signal + rng.normal(0, 0.012) * scene.fs * np.gradient(signal)
    middle = Scene(scene.people, signal[:, None], scene.fs, Rhythms.steady("SVTA"), times, np.full(len(times), N))
    return _spliced(scene, middle, rng, alone=0.3)


def with_ventricular_rhythm(scene: Scene, rng: np.random.Generator) -> Scene:
    """One of the person's own ventricular beats over and over, mostly fast. In a sustained run they widen."""
    peaks = _isolated(scene, V)
    if not len(peaks):
        return scene
    name, rate = ("VT", log_uniform(rng, 120, 260)) if rng.random() < 0.7 else ("IVR", rng.uniform(35, 110))
    times, widening = (
        _steady_times(scene.fs, rate, log_uniform(rng, 4, 50), rng),
        rng.uniform(1.05, 1.6 + 0.6 * (rate < 120)),
    )
    signal = _train_of_beats(scene, np.full(len(times), rng.choice(peaks)), times, (-0.12 * widening, 0.6), widening)
    signal *= log_uniform(rng, 0.6, 1.5) * (1 + rng.uniform(0, 0.15) * drift(len(signal), scene.fs, rng))
    middle = Scene(scene.people, signal[:, None], scene.fs, Rhythms.steady(name), times, np.full(len(times), V))
    return _spliced(scene, middle, rng, alone=0.15 if name == "VT" else 0.5)


def with_fusion_beats(scene: Scene, rng: np.random.Generator) -> Scene:
    """Some beats that are due become a blend of the normal and a ventricular one, or nearly all ventricular."""
    assert scene.peaks is not None
    normal, ventricular, fs = _isolated(scene, N), _isolated(scene, V), scene.fs
    if len(normal) < 10 or not len(ventricular):
        return scene
    chosen = normal[rng.random(len(normal)) < rng.uniform(0.05, 0.3)]
    offsets = np.arange(round(-0.11 * fs), round(0.45 * fs))
    waves = scene.signal[
        np.r_[rng.choice(ventricular) + round(rng.uniform(-0.02, 0.02) * fs), chosen][:, None] + offsets
    ]
    changes = waves[0] - waves[1:]
    changes -= np.linspace(changes[:, 0], changes[:, -1], len(offsets), axis=1)
    is_fused = rng.random(len(chosen)) < 0.75
    shares = np.where(is_fused, rng.uniform(0.25, 0.6, len(chosen)), rng.uniform(0.85, 1, len(chosen)))
    signal, labels = scene.signal.copy(), scene.labels.copy()
    signal[chosen[:, None] + offsets] += shares[:, None] * changes
    labels[np.searchsorted(scene.peaks, chosen)] = np.where(is_fused, F, V)
    return replace(scene.with_signal(signal), labels=labels)


def _still_line(count: int, fs: float, rng: np.random.Generator) -> np.ndarray:
    """Hiss and wander, where a beat would have the size 1."""
    hiss = log_uniform(rng, 0.002, 0.04) * rng.normal(size=count)
    hiss += log_uniform(rng, 0.001, 0.04) * drift(count, fs * log_uniform(rng, 0.01, 0.06), rng)
    return hiss + log_uniform(rng, 0.005, 0.3) * drift(count, fs * rng.uniform(0.5, 3), rng)


def with_recorded_rhythm(scene: Scene, donor: Scene, rng: np.random.Generator) -> Scene:
    """With someone else's ventricular rhythm at any likely size. A pacemaker may go on, and asystole may follow."""
    spans, fs = donor.rhythms.spans(("VT", "VF"), len(donor.signals)).astype(int), scene.fs
    if not len(spans):
        return scene
    chances = np.minimum(spans[:, 1] - spans[:, 0], 60 * donor.fs)
    piece = donor.clip(*rng.choice(spans, p=chances / chances.sum())).any_clip(25, rng).any_lead(rng)
    if len(piece.signal) < 3 * piece.fs:
        return scene
    places = np.arange(0, len(piece.signal) - 1, piece.fs / fs * log_uniform(rng, 0.85, 1.25))
    size = log_uniform(rng, 0.12, 1.3)
    signal = np.interp(places, np.arange(len(piece.signal)), piece.signal) * size / (piece.size + 1e-9)
    rhythms = Rhythms.steady(piece.rhythms.at(np.array([len(piece.signal) // 2]))[0])
    if rng.random() < 0.3:
        spike = np.hanning(round(fs * rng.uniform(0.02, 0.06)) + 2)
        spike = spike - rng.random() * np.roll(spike, len(spike) // 2) * (np.arange(len(spike)) > len(spike) / 2)
        is_paced = np.arange(len(signal)) % round(fs * rng.uniform(0.7, 1.1)) == 0
        signal += rng.choice([-1, 1]) * size * rng.uniform(0.8, 3) * np.convolve(is_paced, spike, "same")
    elif rng.random() < 0.4:
        time = np.arange(round(fs * log_uniform(rng, 5, 40))) / fs
        shock = (
            rng.normal(0, 2) * rng.integers(2) * np.exp(-time / rng.uniform(0.5, 2)) * np.cos(rng.uniform(0, 2) * time)
        )
        rhythms = Rhythms(np.array([0, len(signal)]), np.append(rhythms.names, "ASYS"))
        signal = np.r_[signal, signal[-1] + shock + size**0.5 * _still_line(len(time), fs, rng)]
    return _spliced(scene, Scene(donor.people, scene.size * signal[:, None], fs, rhythms), rng, alone=0)


def with_standstill(scene: Scene, rng: np.random.Generator) -> Scene:
    """Some seconds without a QRS, in which P waves may go on."""
    fs, peaks = scene.fs, _isolated(scene, N)
    times = _steady_times(fs, rng.uniform(50, 100), log_uniform(rng, 3, 150), rng)
    signal = scene.size * _still_line(times[-1] + round(0.2 * fs), fs, rng)
    if len(peaks) and rng.random() < 0.4:
        signal += _train_of_beats(scene, np.resize(peaks, len(times)), times, (-_P_START, -_P_END), 1)
    return _spliced(scene, Scene(scene.people, signal[:, None], fs, Rhythms.steady("ASYS")), rng, alone=0)
