"""Dangerous and harmless rhythms as real amplifiers, converters and radio links deliver them."""

import made_up_ecg as made
import numpy as np
import pytest
from made_up_ecg import FS

import spikewright as sw
from spikewright.ecg.formats.records import read_record

SINUS = made.steady(72, 40)
STANDSTILL = np.r_[SINUS, made.hiss(30), SINUS]


def labelled(signal, fs=FS):
    whole, cut = sw.ecg.Monitor(fs), sw.ecg.Monitor(fs)
    beats = whole.push(signal) + whole.flush()
    assert [beat for chunk in np.array_split(signal, 997) for beat in cut.push(chunk)] + cut.flush() == beats
    assert (cut.episodes, cut.unreadable) == (whole.episodes, whole.unreadable)
    return sw.ecg.BeatLog.of(whole, beats)


def kinds(log):
    return [each.kind for each in log.episodes]


def hum(count, size):
    return size * np.sin(2 * np.pi * 50.1 * np.arange(count) / FS)


@pytest.mark.parametrize("waves", [5 * made.fibrillating_ventricles(40), 2 * made.steady(180, 40, "V")])
def test_a_ventricular_rhythm_that_overdrives_the_amplifier_is_reported(waves):
    assert labelled(np.clip(np.r_[SINUS, waves], -1.2, 1.2)).seconds_of("vt", "vf") == pytest.approx(40, abs=3)


def test_a_missing_sample_now_and_then_hides_nothing():
    signal = np.r_[SINUS, made.steady(180, 30, "V")]
    whole = labelled(signal)
    signal[100::FS] = np.nan
    log = labelled(signal)
    assert (kinds(log), len(log.samples)) == (["vt"], len(whole.samples))
    assert log.unreadable_seconds < 1


def test_a_first_missing_sample_is_a_gap_and_so_are_three_in_a_row():
    signal = SINUS.copy()
    signal[4000] = signal[5000:5003] = np.nan
    assert [span.reason for span in labelled(signal).unreadable] == ["gap", "gap"]


def test_the_steps_of_a_coarse_converter_are_neither_clipping_nor_a_flat_line():
    log = labelled(np.round(made.steady(35, 60) / 0.06))
    assert len(log.samples) >= 33
    assert all(span.end < 5 * FS for span in log.unreadable)


@pytest.mark.parametrize("rate", [18, 22, 25])
def test_a_recording_that_begins_between_slow_beats_is_an_ecg(data, rate):
    record, count = read_record(data / "mitdb/101.hea"), 30
    signal = made.hiss(count * 60 / rate, fs=360)
    for index, peak in enumerate(record.peaks[220 : 220 + count - 1]):
        beat, start = record.signal[peak - 100 : peak + 170], round((index + 0.9) * 360 * 60 / rate)
        signal[start : start + len(beat)] += beat - np.linspace(beat[0], beat[-1], len(beat))
    log = labelled(signal, 360)
    assert len(log.samples) >= count - 3
    assert log.seconds_of("bradycardia") > 0.8 * len(signal) / 360


def test_hum_that_was_always_there_does_not_make_asystole_a_lost_lead():
    assert kinds(labelled(STANDSTILL + hum(len(STANDSTILL), 1))) == ["asystole"]


@pytest.mark.parametrize("size", [1, 3, 10])
def test_hum_in_place_of_the_ecg_is_one_lost_signal(size):
    assert kinds(labelled(np.r_[SINUS, hum(30 * FS, size), SINUS])) == ["signal-lost"]


def test_a_signal_that_comes_back_without_beats_may_be_asystole():
    log = labelled(np.r_[SINUS, np.full(8 * FS, np.nan), made.hiss(30)])
    assert kinds(log) == ["signal-lost", "asystole-or-lead-off"]
    assert log.seconds_of("asystole-or-lead-off") == pytest.approx(30, abs=2)


def test_pacing_spikes_that_the_heart_does_not_answer_are_no_beats():
    signal = STANDSTILL.copy()
    signal[len(SINUS) + 100 : -len(SINUS) : 230] += 1
    log = labelled(signal)
    assert len(log.samples) <= len(labelled(STANDSTILL).samples) + 1
    assert log.seconds_of("asystole", "asystole-or-lead-off") > 25


def test_an_escape_rhythm_after_fibrillation_has_beats():
    log = labelled(np.r_[SINUS, made.fibrillating_ventricles(20), made.steady(45, 60, "V")])
    assert log.seconds_of("bradycardia") > 45
    assert log.unreadable_seconds < 10


@pytest.mark.parametrize(("rate", "width"), [(110, 0.028), (123, 0.016), (123, 0.022), (140, 0.016)])
def test_the_usual_beat_on_time_is_not_ectopic(rate, width):
    """A lead like V1, in which a fast heart shows no P wave."""
    age = np.arange(120 * FS) / FS % (60 / rate) - 0.1
    humps = (0, width, -1), (-0.04, 0.015, -0.2), (0.11, 0.03, 0.15), (0.21, 0.04, 0.25)
    log = labelled(made.hiss(120) + sum(size * np.exp(-0.5 * ((age - at) / wide) ** 2) for at, wide, size in humps))
    assert np.mean(log.labels == 0) > 0.97
    assert kinds(log) == ["tachycardia"]
