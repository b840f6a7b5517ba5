import copy
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import sleepecg
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import resample_poly

import spikewright as sw
from spikewright.ecg.formats.records import Record
from spikewright.ecg.matching import NO_BEAT, compare, match
from spikewright.ecg.patients import figures_of

FS = 360


@pytest.fixture(scope="module")
def ecg():
    """Five minutes of record 208, with many ventricular beats and some artefacts."""
    return sleepecg.get_toy_ecg()[0]


def run(signal, fs=FS, cuts=()):
    monitor = sw.ecg.Monitor(fs)
    beats = [beat for chunk in np.split(signal, cuts) for beat in monitor.push(chunk)] + monitor.flush()
    return beats, monitor.unreadable, monitor.episodes


def kept_share(before, after, scale=1.0):
    partners = match(
        np.array([beat.sample for beat in after]) / scale, np.array([beat.sample for beat in before]), 0.05 * FS
    )
    return np.mean(
        [partner >= 0 and after[partner].label == beat.label for beat, partner in zip(before, partners, strict=True)]
    )


@settings(max_examples=15)
@given(st.lists(st.integers(0, 30_000), max_size=40), st.sampled_from([100, 360, 513.625, 1000, 1100]))
def test_chunking_changes_nothing(ecg, cuts, fs):
    signal = np.interp(np.arange(30_000) * FS / fs, np.arange(len(ecg)), ecg)
    signal[9000:9400], signal[20_000:21_000] = np.nan, 0.5
    beats, spans, episodes = run(signal, fs)
    assert len(beats) > 30
    assert len(spans) >= 2
    assert run(signal, fs, sorted(cuts)) == (beats, spans, episodes)


def test_a_beat_comes_within_two_seconds_and_the_future_does_not_change_it(ecg):
    signal, monitor, beats = np.r_[ecg[:7000], np.full(1500, ecg[7000]) + ecg[:1500] / 100], sw.ecg.Monitor(FS), []
    for now, value in enumerate(signal):
        beats += [(beat, now) for beat in monitor.push(value)]
    assert max(now - beat.sample for beat, now in beats) <= 2 * FS
    early = [beat for beat, now in beats if now < 7000]
    assert early == run(ecg)[0][: len(early)]
    assert len(early) > 25


@pytest.mark.parametrize("gain", [-1, 0.5, 2, -200, 1e-6, 1e9])
def test_polarity_gain_and_offset_do_not_matter(ecg, gain):
    assert kept_share(run(ecg)[0], run(gain * ecg + 1024)[0]) >= 0.995


@pytest.mark.parametrize("fs", [250, 512, 2048, 8000])
def test_other_rates_keep_the_labels(ecg, fs):
    assert kept_share(run(ecg)[0], run(resample_poly(ecg, fs, FS), fs)[0], fs / FS) >= 0.98


@pytest.mark.parametrize("mains", [50, 60])
def test_hum_and_wander_keep_the_labels(ecg, mains):
    phase = 2 * np.pi * np.arange(len(ecg)) / FS
    assert kept_share(run(ecg)[0], run(ecg + 0.2 * np.sin(mains * phase) + 0.5 * np.sin(0.25 * phase))[0]) >= 0.98


def test_threads_that_share_a_monitor_take_turns(ecg):
    monitor = sw.ecg.Monitor(FS)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(monitor.push, [ecg] * 24))
    beats = sorted(beat for part in [*parts, monitor.flush()] for beat in part)
    assert (beats, monitor.unreadable, monitor.episodes) == run(np.tile(ecg, 24))


def test_a_copy_of_a_monitor_goes_on_by_itself(ecg):
    monitor = sw.ecg.Monitor(FS)
    monitor.push(ecg[:5000])
    assert copy.deepcopy(monitor).push(ecg[5000:9000]) == monitor.push(ecg[5000:9000]) != []


RNG, TIME = np.random.default_rng(0), np.arange(10 * FS) / FS
FAULTS = {
    "gap": lambda x: x * np.nan,
    "flat line": lambda x: 0 * x,
    "rail": lambda x: 0 * x + 5,
    "lead off, hum": lambda x: 2 * np.sin(2 * np.pi * 50 * TIME),
    "clipping": lambda x: np.clip(8 * (x - np.median(x)), -3, 3),
    "noise": lambda x: x + RNG.normal(0, 2, len(x)),
    "motion": lambda x: x + np.convolve(RNG.normal(0, 8, len(x)), np.ones(30) / 30, "same"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_an_unreadable_span_without_beats(ecg, fault):
    clean, start, end = ecg[120 * FS : 180 * FS], 25 * FS, 35 * FS
    signal = clean.copy()
    signal[start:end] = FAULTS[fault](clean[start:end])
    beats, spans, episodes = run(signal)
    covered = sum(max(min(span.end, end) - max(span.start, start), 0) for span in spans)
    assert covered > 0.75 * (end - start)
    assert sum(span.end - span.start for span in spans) < 14 * FS
    # Noise takes up to two seconds to be known for what it is. No ectopic beat comes of it even then.
    inside = [beat for beat in beats if start + FS / 4 < beat.sample < end - FS / 4]
    assert all(beat.label == "N" and beat.sample < start + 2.5 * FS for beat in inside)
    assert not {"vt", "vf", "asystole"} & {episode.kind for episode in episodes}
    outside = [beat for beat in run(clean)[0] if not start - 2 * FS < beat.sample < end + 2 * FS]
    assert kept_share(outside, beats) > 0.9


@pytest.mark.parametrize(
    ("signal", "reason"),
    [(np.full(7200, np.nan), "gap"), (np.zeros(7200), "flat"), (np.random.default_rng(1).normal(size=7200), "noise")],
)
def test_a_recording_without_an_ecg_is_unreadable_throughout(signal, reason):
    beats, spans, _ = run(signal)
    assert (beats, [span.reason for span in spans]) == ([], [reason])
    assert spans[0].end - spans[0].start > 0.97 * 7200


def test_empty_and_very_short_recordings(ecg):
    assert run(ecg[:0]) == ([], [], [])
    assert [beat.sample // 10 for beat in run(ecg[:FS])[0]] == [12, 34]


def test_ten_times_the_recording_takes_no_more_memory(ecg):
    monitor, peaks = sw.ecg.Monitor(FS), []
    for laps in (1, 4, 40):
        tracemalloc.start()
        for _ in range(laps):
            monitor.push(ecg)
            monitor.unreadable.clear()
            monitor.episodes.clear()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sw.ecg.Monitor(50), "from 100 to 8,000 Hz"),
        (lambda: sw.ecg.Monitor(float("nan")), "from 100 to 8,000 Hz"),
        (lambda: sw.ecg.Monitor(360, "heartbeat-thesis"), "already cut out"),
        (lambda: sw.ecg.Monitor(360, "heart-af"), "like `heartbeat`"),
        (lambda: sw.ecg.Monitor(360, rhythm_model="heartbeat"), "like `heart-rhythm`"),
        (lambda: sw.ecg.Monitor(360).push(np.zeros((9, 2))), "one lead"),
        (lambda: sw.ecg.Monitor(360).push(["a"]), "real numbers"),
        (lambda: ((monitor := sw.ecg.Monitor(360)).flush(), monitor.push([0])), "flush"),
    ],
)
def test_bad_calls_name_the_cause(call, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        call()


def test_scoring_worked_by_hand():
    # At 100 Hz a match is within 15 samples. Flutter lasts from 600 to 800.
    record = Record(
        "a",
        100,
        np.zeros((1000, 1)),
        0,
        np.array([100, 200, 300, 400, 700]),
        np.array([0, 2, 2, 3, 2]),
        np.array([[600, 800]]),
    )
    counts = compare(record, np.array([90, 104, 215, 316, 400, 650]), np.array([2, 0, 2, 2, 2, 2]))
    assert {(row, column): counts[row, column] for row, column in np.argwhere(counts)} == {
        (0, 0): 1,
        (2, 2): 1,
        (2, NO_BEAT): 1,
        (3, 2): 1,
        (NO_BEAT, 2): 2,
    }
    figures = figures_of(counts)
    assert (figures["sensitivity"], figures["predictivity"], figures["accuracy"]) == (3 / 4, 3 / 5, 2 / 6)
    assert figures["classes"]["V"] == {"sensitivity": 1 / 2, "predictivity": 1 / 3}


def test_a_model_trained_with_version_0_1_still_labels_the_beats(ecg):
    monitor = sw.ecg.Monitor(FS, Path(__file__).parents[1] / "stored/monitor/heartbeat-0.1.0.safetensors")
    beats = monitor.push(ecg) + monitor.flush()
    assert monitor.model.input_shape == (154,)
    assert 85 <= sum(beat.label == "V" for beat in beats) <= 110  # The annotations have 93, and 56 fusion beats.
    assert kept_share([beat for beat in run(ecg)[0] if beat.label == "N"], beats) > 0.95
