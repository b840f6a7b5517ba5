"""What electrodes, muscles, amplifiers and pacemakers add to an ECG, and signals that are no ECG at all."""

from dataclasses import replace

import numpy as np
from scipy.signal import butter, lfilter

from spikewright.ecg.formats.rhythm_marks import Rhythms
from spikewright.ecg.live.classes import N, Q
from spikewright.ecg.training.scenes import NOT_ECG, Scene
from spikewright.training.draws import log_uniform


def drift(count: int, spacing: float, rng: np.random.Generator) -> np.ndarray:
    """A smooth random line of unit size, which turns about every `spacing` samples."""
    places = np.arange(count) / spacing
    knots, whole = rng.normal(size=int(count / spacing) + 2), places.astype(int)
    part = places - whole
    return knots[whole] + np.diff(knots)[whole] * part * part * (3 - 2 * part)


def _band_noise(count: int, fs: float, low: float, high: float, rng: np.random.Generator) -> np.ndarray:
    noise = lfilter(*butter(2, [low, min(high, 0.45 * fs)], "band", fs=fs), rng.normal(size=count))
    return noise / noise.std()


def lightly_disturbed(scene: Scene, rng: np.random.Generator, speed: float = 0.2) -> Scene:
    """With some wander and hiss, as if the heart ran a little faster or slower."""
    count, size = len(scene.signal), 0.25 * scene.size * rng.random() ** 2
    noise = 0.7 * drift(count, scene.fs * rng.uniform(0.2, 1.5), rng) + 0.15 * rng.normal(size=count)
    fs = max(scene.fs * np.exp(rng.uniform(-speed, speed)), 100)
    return replace(scene.with_signal(scene.signal + size * noise), fs=fs)


def artefact(count: int, fs: float, recorded: list[Scene], rng: np.random.Generator) -> tuple[np.ndarray, tuple]:
    """Noise of about unit size, and the records that it came from."""
    kind = rng.integers(0 if recorded else 3, 7)
    if kind < 3:
        source = recorded[rng.integers(len(recorded))].any_lead(rng)
        places = rng.integers(len(source.signal)) + np.arange(count) * source.fs / fs * log_uniform(rng, 0.6, 1.7)
        last = len(source.signal) - 1
        noise = np.interp(np.abs(places % (2 * last) - last), np.arange(last + 1), source.signal)
        noise = lfilter(*butter(1, 0.7, "high", fs=fs), noise - noise[0])
        return rng.choice([-1, 1]) * noise / (noise.std() + 1e-9), source.people
    if kind == 3:  # An electrode that slips: steps and bumps which die away.
        kicks = rng.normal(size=count) * (rng.random(count) < log_uniform(rng, 0.3, 5) / fs)
        noise = lfilter([1], [1, -np.exp(-1 / fs / log_uniform(rng, 0.02, 0.6))], kicks)
        return 2.5 * lfilter(*butter(2, log_uniform(rng, 4, 35), fs=fs), noise), ()
    swell = np.exp(rng.uniform(0.2, 0.8) * drift(count, fs * log_uniform(rng, 0.15, 2), rng))
    if kind == 4:  # Muscle.
        return 0.6 * swell * _band_noise(count, fs, log_uniform(rng, 2, 20), 100, rng), ()
    motion = _band_noise(count, fs, 0.3, log_uniform(rng, 1, 6), rng)
    return swell * (motion + log_uniform(rng, 0.04, 0.4) * _band_noise(count, fs, 4, 60, rng)), ()


def with_bursts(scene: Scene, recorded: list[Scene], rng: np.random.Generator) -> Scene:
    """Noise that comes and goes, from barely visible to several times the beats."""
    count, fs = len(scene.signal), scene.fs
    noise, people = artefact(count, fs, recorded, rng)
    gate = np.clip(4 * (drift(count, fs * log_uniform(rng, 1, 20), rng) - rng.uniform(-0.8, 0.8)), 0, 1)
    if rng.random() < 0.25:  # Hands and electrodes settle at the start.
        gate = 2 * np.exp(-np.arange(count) / fs / rng.uniform(0.5, 3))
    signal = scene.signal + scene.size * log_uniform(rng, 0.12, 1.2) * gate * noise
    if rng.random() < 0.1:
        signal = np.clip(signal, *(scene.size * rng.uniform(1, 2.5) * np.array([-1, 1])))
    return replace(scene.with_signal(signal), people=scene.people + people, is_noisy=True)


def with_lead_off(scene: Scene, recorded: list[Scene], rng: np.random.Generator) -> Scene:
    """From some point on, or throughout, only loud noise or hum is left."""
    assert scene.peaks is not None
    count, fs = len(scene.signal), scene.fs
    start, (noise, people) = int(count * rng.uniform(0.2, 0.7) * rng.integers(2)), artefact(count, fs, recorded, rng)
    if fs > 130 and rng.random() < 0.3:
        noise = 5 * np.sin(2 * np.pi * rng.choice([50, 60]) * np.arange(count) / fs) + 0.02 * rng.random() * noise
    elif rng.random() < 0.2:
        noise = rng.normal(size=count)
    signal = np.r_[scene.signal[:start], scene.size * log_uniform(rng, 0.4, 4) * noise[start:]]
    rhythms, kept = (
        Rhythms(np.array([0, start]), np.array([scene.rhythms.at(np.zeros(1))[0], "OFF"])),
        scene.peaks < start,
    )
    scene = replace(scene.with_signal(signal), people=scene.people + people, rhythms=rhythms, is_noisy=True)
    return replace(scene, peaks=scene.peaks[kept], labels=scene.labels[kept])  # type: ignore[index]


def with_swing(scene: Scene, rng: np.random.Generator) -> Scene:
    """An amplifier that settles at the start."""
    time, lasts = np.arange(len(scene.signal)) / scene.fs, log_uniform(rng, 0.05, 0.6)
    swing = np.exp(-((time / lasts) ** rng.integers(1, 4))) * np.sin(
        rng.uniform(0, 8) * time / lasts + rng.uniform(0, 3)
    )
    return replace(scene.with_signal(scene.signal + scene.size * log_uniform(rng, 2, 100) * swing), is_noisy=True)


def with_changing_gain(scene: Scene, rng: np.random.Generator) -> Scene:
    steps = np.tanh(rng.uniform(2, 30) * drift(len(scene.signal), scene.fs * rng.uniform(8, 20), rng))
    return scene.with_signal(scene.signal * np.exp(rng.uniform(0.3, 1.2) * steps))


def _at_beats(scene: Scene, peaks: np.ndarray, wave: np.ndarray, first: int) -> np.ndarray:
    """The signal with `wave` added from `first` samples after each of these peaks."""
    signal, places = scene.signal.astype(float), peaks[:, None] + first + np.arange(len(wave))
    inside = (places >= 0) & (places < len(signal))
    np.add.at(signal, places[inside], np.broadcast_to(wave, places.shape)[inside])
    return signal


def with_tall_t_waves(scene: Scene, rng: np.random.Generator) -> Scene:
    assert scene.peaks is not None
    time = np.arange(-0.25, 0.25, 1 / scene.fs)
    widths = rng.uniform(0.035, 0.08) * np.where(time < 0, 1, rng.uniform(0.5, 1))
    wave = rng.choice([-1, 1]) * scene.size * rng.uniform(0.4, 1.7) * np.exp(-0.5 * (time / widths) ** 2)
    delay = rng.uniform(0.22, 0.36) * np.sqrt(np.median(np.diff(scene.peaks)) / scene.fs)
    return scene.with_signal(_at_beats(scene, scene.peaks, wave, round((delay - 0.25) * scene.fs)))


def with_pacing_spikes(scene: Scene, rng: np.random.Generator) -> Scene:
    """Before the QRS of paced beats, and before the P wave of those and of normal ones."""
    assert scene.peaks is not None
    spike = np.r_[1, -rng.uniform(0, 0.3) * 0.7 ** np.arange(6)] * scene.size * rng.choice([-1, 1]) * scene.fs / 360
    for classes, seconds in (((Q,), rng.uniform(0.04, 0.09)), ((N, Q), rng.uniform(0.17, 0.28))):
        peaks = scene.peaks[np.isin(scene.labels, classes)]
        scene = scene.with_signal(_at_beats(scene, peaks, log_uniform(rng, 0.3, 4) * spike, -round(seconds * scene.fs)))
    return scene


def other_signal(recorded: list[Scene], rng: np.random.Generator) -> Scene:
    """Half a minute of a pulse wave, blood pressure or breathing: recorded, or made of a few smooth humps a cycle."""
    if recorded and rng.random() < 0.35:
        scene = recorded[rng.integers(len(recorded))].any_clip(30, rng)
        if rng.random() < 0.3:  # Undo any overflow of the file's format.
            scene = scene.with_signal(np.unwrap(scene.signal, period=np.ptp(scene.signal) + 1e-9))
        return replace(scene, fs=scene.fs * log_uniform(rng, 0.55, 1.3))
    fs, count = 125.0, 125 * 30
    is_breath = rng.random() < 0.25
    period = log_uniform(rng, 1.5, 7) if is_breath else log_uniform(rng, 0.45, 1.4)
    cycles = (
        np.cumsum(np.exp(log_uniform(rng, 0.01, 0.2) * drift(count, period * fs, rng))) / fs / period + rng.random()
    )
    time, signal = cycles % 1 * period, np.zeros(count)
    rise = period * rng.uniform(0.25, 0.5) if is_breath else rng.uniform(0.1, 0.22) * period**0.3
    second, notch, runoff = rng.uniform(0, 0.5), rng.uniform(0.26, 0.42) * period**0.4, rng.uniform(0, 0.6)
    for age in (time, time + period, time + 2 * period):
        signal += (age / rise) ** 3 * np.exp(3 - 3 * age / rise)
        signal += second * np.exp(-0.5 * ((age - rise / 2 - notch) / (0.5 * rise)) ** 2)
        signal += runoff * (1 - np.exp(-((age / rise) ** 3))) * np.exp(-age / 0.5)
    signal *= 1 + rng.uniform(0, 0.15) * drift(count, 2 * fs, rng)
    signal += rng.uniform(0, 0.2) * drift(count, 2 * fs, rng) + rng.normal(0, log_uniform(rng, 0.001, 0.02), count)
    if rng.random() < 0.2:  # As if it overflowed its file's format.
        signal = (signal - np.percentile(signal, rng.uniform(0, 20))) % (np.ptp(signal) * rng.uniform(0.4, 0.95))
    return Scene((), signal[:, None], fs, Rhythms.steady(NOT_ECG))
