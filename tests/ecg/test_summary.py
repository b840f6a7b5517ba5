from collections import Counter

import made_up_ecg as made
import numpy as np
import pytest
import wfdb

import spikewright as sw
from spikewright.ecg import BeatLog, Episode, Span
from spikewright.ecg.episode_scores import compare_episodes, compare_label, episode_figures, label_figures
from spikewright.ecg.formats.recordings import Recording
from spikewright.ecg.formats.records import Record
from spikewright.ecg.formats.rhythm_marks import Rhythms, read_rhythms
from spikewright.ecg.summary import doubts, label_best_lead, label_recording


def log_of(samples=(), labels="", episodes=(), unreadable=(), length=100_000):
    indices = np.array([sw.ecg.CLASSES.index(label) for label in labels], int)
    return BeatLog(1000, length, np.array(samples, int), indices, list(unreadable), list(episodes))


def test_rates_pause_and_variability_worked_by_hand():
    # The intervals beside the V beat and the pause are no NN intervals: 800, 900, 860, 700 and 760 ms are left.
    samples = np.cumsum([1000, 800, 900, 860, 500, 1100, 700, 760, 2500, 400])
    summary = log_of(samples, "NNNNVNNNNS", [Episode("pause", samples[7], samples[8])]).summary()
    assert summary["hrv"] == {
        "nn_count": 5,
        "mean_nn_ms": pytest.approx(804),
        "sdnn_ms": pytest.approx(np.sqrt(25_120 / 4)),
        "rmssd_ms": pytest.approx(np.sqrt((100**2 + 40**2 + 60**2) / 3)),
        "pnn50": pytest.approx(2 / 3),
        "sdann_ms": None,
        "sdnn_index_ms": None,
    }
    assert (summary["lowest_rate_bpm"], summary["highest_rate_bpm"]) == pytest.approx((480 / 8.12, 480 / 7.72))
    assert summary["longest_pause_s"] == 2.5
    assert next(iter(summary)) == "episodes"


def test_asystole_is_the_longest_pause_and_no_interval():
    summary = log_of([1000, 2000, 9000, 10_000], "NNNN", [Episode("asystole", 2000, 9000)]).summary()
    assert (summary["longest_pause_s"], summary["heart_rate_bpm"]) == (7, 60)


def test_a_stretch_without_beats_inside_a_tachycardia_is_no_pause():
    summary = log_of([1000, 1400, 7900, 8300], "VVVV", [Episode("vt", 900, 8400)]).summary()
    assert (summary["longest_pause_s"], summary["heart_rate_bpm"]) == pytest.approx((0.4, 150))


def test_a_missed_beat_is_no_variability():
    hrv = log_of(np.delete(np.cumsum([800, 820] * 10), 9), 19 * "N").summary()["hrv"]
    assert (hrv["nn_count"], hrv["rmssd_ms"]) == (17, pytest.approx(20))


def test_a_run_that_was_the_start_of_fibrillation_is_not_counted():
    monitor = sw.ecg.Monitor(1000)
    monitor.episodes += [Episode("v-run", 5000, 5006), Episode("vf", 4900, None), Episode("s-run", 100, 700)]
    assert [each.kind for each in BeatLog.of(monitor, []).episodes] == ["s-run", "vf"]


@pytest.mark.parametrize("kind", ["asystole-or-lead-off", "signal-lost"])
def test_a_line_without_a_heart_is_not_annotated_as_a_rhythm(tmp_path, kind):
    episodes = [Episode("af", 500, 30_000), Episode(kind, 9000, 60_000)]
    log_of([1000], "N", episodes, [Span(9000, 60_000, "flat")]).write_annotations(tmp_path / "a.spk")
    assert read_rhythms(tmp_path / "a.spk", 1000).names.tolist() == ["", "N", "AFIB", "NOISE", "N"]


def test_a_summary_says_what_is_in_doubt():
    other = [Span(0, 90_000, "not-ecg")]
    assert doubts(log_of([95_000], "N").summary()) == []
    assert "still heart cannot be ruled out" in doubts(log_of(unreadable=other).summary())[-1]
    assert "only if part of it is one" in doubts(log_of([95_000], "N", unreadable=other).summary())[-1]


def test_annotations_have_one_rhythm_at_a_time(tmp_path):
    episodes = [Episode("af", 2000, 9000), Episode("vt", 4000, 5000), Episode("vf", 5000, 6000)]
    log = log_of([1000, 3000], "NV", [*episodes, Episode("asystole", 20_000, None)], [Span(12_000, 13_000, "gap")])
    log.write_annotations(tmp_path / "a.spk")
    rhythms = read_rhythms(tmp_path / "a.spk", 1000)
    names = rhythms.at(np.array([0, 2000, 4000, 5000, 6000, 9000, 99_999]))
    assert names.tolist() == ["N", "AFIB", "VT", "VF", "AFIB", "N", "ASYS"]
    assert "".join(wfdb.read_annotations(tmp_path / "a.spk").symbol) == "+N+V++[+]+~~+"


def test_episode_scores_worked_by_hand():
    none = np.zeros(0, int)
    record = Record("a", 1000, np.zeros((100_000, 1)), 0, none, none, none.reshape(0, 2))
    starts, names = [0, 10, 15, 20, 30, 32, 80, 90], ["N", "VT", "VF", "N", "VT", "N", "NOISE", "N"]
    found = [Episode("vt", 12_000, 22_000), Episode("vf", 50_000, 62_000), Episode("vf", 82_000, 85_000)]
    counts = compare_episodes(record, Rhythms(1000 * np.array(starts), np.array(names)), log_of(episodes=found))
    figures = episode_figures([counts])["ventricular"]
    assert list(figures["by_count"].values()) == [2, 2, 1, 1, 1 / 2, 1 / 2]
    assert list(figures["by_duration"].values()) == pytest.approx([12, 22, 8 / 12, 8 / 22, 14 / 78])


def test_scores_of_recordings_with_one_label():
    af, plain = log_of(episodes=[Episode("af", 0, 9)]), log_of(range(10), "V" + 9 * "N")
    counts = [compare_label(*each) for each in (("A", af), ("A", plain), ("O", af), ("~", af), ("N", plain))]
    assert list(label_figures(counts).values()) == pytest.approx([5, 1 / 2, 1 / 3, 2 / 5, 1])
    assert label_figures([Counter()]) is None


@pytest.mark.parametrize(
    ("rest", "chosen"), [(made.steady(72, 30), "II"), (made.hiss(30), "V5"), (made.hiss(30, 2), "V5")]
)
def test_another_lead_is_taken_only_if_it_reads_better(rest, chosen):
    good = made.steady(72, 30)
    signals = {"II": np.r_[good, rest], "V1": made.hiss(60, 1), "V5": np.r_[good, good]}
    leads = [Recording("a", made.FS, name, iter([signal])) for name, signal in signals.items()]
    best, log = label_best_lead(leads, lambda lead: label_recording(lead, "heartbeat"))
    assert (best.lead, len(log.samples), log.episodes) == (chosen, 72, [])
    assert ("reads better than II" in best.lead_reason) == (chosen == "V5")
