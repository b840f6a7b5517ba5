import json
import shutil

import numpy as np
import pytest
import wfdb
from helpers import spikewright

import spikewright as sw
from spikewright.ecg.formats.records import Record, read_record
from spikewright.ecg.matching import NO_BEAT, compare, compare_by_ec57
from spikewright.ecg.patients import ec57_figures_of, score_patients

N, S, V, F, Q = range(5)


def cells(counts):
    return {(row, column): counts[row, column] for row, column in np.argwhere(counts)}


def record_of(peaks, labels, flutter=(), escapes=()):
    """At 100 Hz, the learning period ends at sample 30,000 and a match is within 15."""
    flutter = np.array(flutter, int).reshape(-1, 2)
    return Record("a", 100, np.zeros((40_000, 1)), 0, np.array(peaks), np.array(labels), flutter, np.array(escapes))


def test_the_two_rules_worked_by_hand():
    peaks = [1000, 30_005, 30_100, 30_200, 30_300, 31_500]
    record = record_of(peaks, [S, N, N, V, F, V], flutter=[31_000, 32_000], escapes=[30_100])
    found = np.array([1000, 29_995, 30_100, 30_216, 30_300, 31_500]), np.array([S, N, N, V, V, V])
    shared = {(V, NO_BEAT): 1, (NO_BEAT, V): 1, (F, V): 1}
    assert cells(compare(record, *found)) == shared | {(S, S): 1, (N, N): 2, (V, V): 1}
    assert cells(compare_by_ec57(record, *found)) == shared | {(N, N): 1, (S, N): 1}
    figures = ec57_figures_of(compare_by_ec57(record, *found))
    assert (figures["classes"]["S"]["sensitivity"], figures["v_false_positive_rate"]) == (0, 1 / 3)


def test_ec57_pairs_beats_that_crowd_each_other_and_takes_none_at_all():
    record = record_of([31_000, 31_026], [N, V])
    assert cells(compare_by_ec57(record, np.array([31_013, 31_036]), np.array([N, V]))) == {(N, N): 1, (V, V): 1}
    assert cells(compare_by_ec57(record, *np.zeros((2, 0), int))) == {(N, NO_BEAT): 1, (V, NO_BEAT): 1}


def test_ec57_counts_are_those_of_bxb(data):
    """The expected counts are what WFDB's `bxb -S` printed for these same beats."""
    total = 0
    for name in ("207", "222", "100", "103", "105"):
        record, rng = read_record(data / f"mitdb/{name}.hea"), np.random.RandomState(0)
        beats = np.r_[record.peaks, record.peaks[::3]]
        samples = np.unique(np.clip(beats + rng.randint(-70, 70, len(beats)), 1, 649_999))
        total += compare_by_ec57(record, samples, rng.randint(0, 5, len(samples)))
    assert total.tolist() == [
        [1418, 1589, 1349, 1471, 1441, 1523],
        [100, 105, 75, 94, 97, 88],
        [16, 27, 24, 30, 21, 21],
        [0, 0, 0, 0, 0, 0],
        [2, 0, 0, 0, 1, 2],
        [990, 1069, 854, 894, 960, 0],
    ]


def test_annotations_with_a_rate_of_their_own(records, tmp_path):
    folder, usual = shutil.copytree(records, tmp_path / "records"), read_record(records / "100.hea")
    symbols = [sw.ecg.CLASSES[label] for label in usual.labels]
    wfdb.wrann("100", "atr", 2 * usual.peaks, symbols, fs=720, write_dir=str(folder))
    assert np.array_equal(read_record(folder / "100.hea").peaks, usual.peaks)


def test_a_record_with_no_beat_annotations_is_an_error(records, tmp_path):
    folder = shutil.copytree(records, tmp_path / "records")
    wfdb.wrann("101", "atr", np.array([5]), ["+"], aux_note=["(N"], write_dir=str(folder))
    done = spikewright("ecg", "evaluate", folder, "--protocol", "inter-patient", "--all-records", "--json")
    figures = json.loads(done.stdout)
    assert (done.returncode, figures["leads"], figures["rule"]) == (1, {"100": "MLII"}, "papers")
    assert "101.hea has no beat annotations" in done.stderr
    late = int((read_record(folder / "100.hea").peaks >= 300 * 360).sum())
    assert (figures["beats"], figures["ec57"]["beats"]) == (400, late)
    with pytest.raises(sw.SpikewrightError, match="no beat annotations"):
        score_patients(sw.load("heartbeat"), [folder / "101.hea"])


def test_both_rules_are_printed_by_name(records):
    done = spikewright("ecg", "evaluate", records, "--protocol", "inter-patient", "--all-records")
    assert "Papers' Se  Papers' +P  EC57 Se  EC57 +P" in done.stdout
