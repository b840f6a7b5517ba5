import made_up_ecg as made
import numpy as np
import pytest
from made_up_ecg import FS

import spikewright as sw

SINUS = made.steady(72, 40)
ONSET = len(SINUS) / FS


def watch(signal, fs=FS):
    """The beats, the monitor, and the second at which each kind of episode first showed."""
    monitor, beats, shown = sw.ecg.Monitor(fs), [], {}
    for start in range(0, len(signal), fs // 5):
        beats += monitor.push(signal[start : start + fs // 5])
        shown = {each.kind: monitor.sample_count / fs for each in monitor.episodes} | shown
    return beats + monitor.flush(), monitor, shown


def seconds_of(monitor, kind):
    return [(each.start / FS, each.end / FS) for each in monitor.episodes if each.kind == kind]


RHYTHMS = {
    "vt": (made.steady(180, 30, "V"), 10),
    "vf": (made.fibrillating_ventricles(30), 10),
    "asystole": (made.hiss(30), 4.6),  # The last beat lies 0.5 s before it.
    "af": (made.fibrillating_atria(60), 20),
    "tachycardia": (made.steady(130, 30), 10),
    "bradycardia": (made.steady(38, 30), 10),
    "bigeminy": (made.beats([0.5, 1.15] * 18, "VN"), 10),
    "trigeminy": (made.beats([0.5, 1.15, 0.83] * 12, "VNN"), 10),
}


@pytest.mark.parametrize("kind", RHYTHMS)
def test_a_rhythm_is_one_episode_that_shows_in_time(kind):
    middle, latest = RHYTHMS[kind]
    signal, slack = np.r_[SINUS, middle, SINUS], 10 if kind == "af" else 3
    beats, monitor, shown = watch(signal)
    assert seconds_of(monitor, kind) == [pytest.approx((ONSET, ONSET + len(middle) / FS), abs=slack)]
    assert 0 < shown[kind] - ONSET <= latest
    assert not {"vt", "vf", "asystole", "af"} & set(shown) - {kind}
    assert sum(span.end - span.start for span in monitor.unreadable) < 2 * FS
    whole = sw.ecg.Monitor(FS)
    assert (whole.push(signal) + whole.flush(), whole.episodes) == (beats, monitor.episodes)


def test_an_episode_has_no_end_while_it_lasts():
    monitor = sw.ecg.Monitor(FS)
    assert not [beat for beat in monitor.push(np.r_[SINUS, made.hiss(300, 0.02)]) if beat.sample > len(SINUS)]
    assert [(each.kind, each.end) for each in monitor.episodes] == [("asystole", None)]
    monitor.flush()
    assert [(each.kind, each.end) for each in monitor.episodes] == [("asystole", monitor.sample_count)]


def test_a_long_ventricular_tachycardia_does_not_become_the_usual_beat():
    beats, monitor, _ = watch(np.r_[SINUS, made.steady(150, 400, "V")])
    assert seconds_of(monitor, "vt") == [pytest.approx((ONSET, ONSET + 400), abs=3)]
    assert {beat.label for beat in beats[-100:]} == {"V"}


@pytest.mark.parametrize(
    ("gap", "kind"), [(2.1, "pause"), (3.9, "pause"), (4.1, "asystole"), (4.4, "asystole"), (5, "asystole")]
)
@pytest.mark.parametrize("count", [30, 31, 32])
def test_a_pause_runs_from_beat_to_beat(gap, kind, count):
    _, monitor, _ = watch(made.beats([0.8] * count + [gap] + [0.8] * 20))
    assert ([each.kind for each in monitor.episodes], monitor.unreadable) == ([kind], [])
    assert seconds_of(monitor, kind) == [pytest.approx((0.8 * count, 0.8 * count + gap), abs=0.05)]


def test_three_quick_ventricular_beats_are_a_tachycardia():
    _, monitor, _ = watch(made.beats([0.8] * 30 + [0.45] * 3 + [1.1] + [0.8] * 20, 30 * "N" + "VVV" + 21 * "N"))
    assert seconds_of(monitor, "vt") == [pytest.approx((24.45, 25.35), abs=1)]


@pytest.mark.parametrize(
    ("value", "kind"), [(0.0, "asystole-or-lead-off"), (5.0, "signal-lost"), (np.nan, "signal-lost")]
)
def test_a_lost_lead_is_told_from_a_still_heart_where_the_signal_allows(value, kind):
    _, monitor, shown = watch(np.r_[SINUS, np.full(20 * FS, value), SINUS])
    assert list(shown) == [kind]
    assert shown[kind] - ONSET < 5
    assert seconds_of(monitor, kind) == [pytest.approx((ONSET, ONSET + 20), abs=1.5)]
    assert len(monitor.unreadable) == 1


def test_no_beat_inside_atrial_fibrillation_is_supraventricular():
    early = made.beats([0.83, 0.83, 0.83, 0.5, 1.0] * 8, "NNNSN")
    beats, monitor, _ = watch(np.r_[SINUS, early, made.fibrillating_atria(60), SINUS])
    [(start, end)] = seconds_of(monitor, "af")
    times = [beat.sample / FS for beat in beats if beat.label == "S"]
    assert len(times) >= 7
    assert not [time for time in times if start <= time <= end]


@pytest.mark.parametrize("rate", [30, 60, 125, 180, 220, 250])
def test_a_steady_rhythm_gives_each_beat_once_and_as_normal(rate):
    beats, monitor, shown = watch(made.steady(rate, 60))
    assert len(beats) == pytest.approx(rate, abs=2)
    assert np.mean([beat.label == "N" for beat in beats]) > 0.97
    assert set(shown) - {"pause"} == ({"bradycardia"} if rate < 50 else {"tachycardia"} if rate > 100 else set())
    assert all(span.end < 8 * FS for span in monitor.unreadable)


@pytest.mark.parametrize("height", [-1.2, 1.0, 1.6])
def test_tall_t_waves_are_no_beats(height):
    assert [beat.label for beat in watch(made.steady(70, 60, t_wave=height))[0]] in (["N"] * 69, ["N"] * 70)


@pytest.mark.parametrize("leads_by", [(0.06,), (0.06, 0.24)])
def test_pacing_spikes_are_no_beats_and_paced_beats_no_run(leads_by):
    signal = made.beats([1.0] * 60, "V", fs=500)
    for seconds in leads_by:
        signal[round((1 - seconds) * 500) :: 500] += 4
    beats, _, shown = watch(signal, 500)
    assert (len(beats), shown) == (60, {})


def test_a_pulse_wave_is_no_ecg():
    beats, monitor, shown = watch(made.pulse_wave(60))
    assert (beats, shown, [span.reason for span in monitor.unreadable]) == ([], {}, ["not-ecg"])
    assert not sw.ecg.BeatLog.of(monitor, beats).summary()["is_ecg"]


def test_an_ecg_is_taken_up_after_another_signal():
    beats, _, _ = watch(np.r_[made.pulse_wave(60), SINUS])
    assert 60 < beats[0].sample / FS < 85


@pytest.mark.parametrize("seed", range(10))
def test_any_jumble_gives_orderly_output_however_it_is_cut(seed):
    rng = np.random.default_rng(seed)
    kinds = [SINUS] * 4 + [each for each, _ in RHYTHMS.values()] + [made.pulse_wave(30), made.hiss(30, 1)]
    kinds += [np.full(30 * FS, value) for value in (0, 9, np.nan)] + [1.0 * (np.arange(30 * FS) % 53 == 0)]
    pieces = [kinds[index][: rng.integers(20 * FS)] for index in rng.integers(len(kinds), size=25)]
    signal = np.concatenate([piece * rng.choice([1] * 12 + [1e-25, 1e-4, 1e4, 1e14]) for piece in pieces])
    whole, cut = sw.ecg.Monitor(FS), sw.ecg.Monitor(FS)
    beats = whole.push(signal) + whole.flush()
    chunks = np.split(signal, np.sort(rng.integers(len(signal), size=300)))
    assert [beat for chunk in chunks for beat in cut.push(chunk)] + cut.flush() == beats
    assert (cut.episodes, cut.unreadable) == (whole.episodes, whole.unreadable)
    log = sw.ecg.BeatLog.of(whole, beats)
    assert (np.diff(log.samples) > 0).all()
    assert all(0 <= beat.confidence <= 1 for beat in beats)
    assert all(0 <= each.start < each.end <= len(signal) for each in whole.episodes)
    assert all((np.diff(log.spans_of(kind).ravel()) >= 0).all() for kind in {each.kind for each in whole.episodes})
    exclusive = sorted([span[:2] for span in log.unreadable] + [*map(tuple, log.spans_of("asystole", "vt", "vf"))])
    assert (np.diff(np.ravel(exclusive)) >= 0).all()
