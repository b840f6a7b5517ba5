"""The shipped networks on real recordings. Only DS2 is of people whom they were not trained on."""

import numpy as np
import pytest

import spikewright as sw
from spikewright.ecg.formats.recordings import open_recording
from spikewright.ecg.formats.records import read_record
from spikewright.ecg.matching import compare, match
from spikewright.ecg.patients import DS2, score_patients
from spikewright.ecg.summary import label_recording
from spikewright.runtime.parallel import Workers


def scores(headers):
    return score_patients(sw.load("heartbeat"), sorted(headers), Workers(1)).as_dict()


def labelled(path, lead=None):
    return label_recording(open_recording(path, lead=lead), "heartbeat")


@pytest.mark.parametrize("name", ["heartbeat", "heart-rhythm", "heart-af"])
def test_the_networks_are_spiking_and_never_saw_ds2(name):
    model = sw.load(name)
    assert model.circuit.is_rate_coded
    assert not DS2 & set(model.provenance["training"]["records"])


def test_ds2(data):
    figures = scores(data / f"mitdb/{name}.hea" for name in DS2)
    classes, episodes = figures["classes"], figures["episodes"]
    assert figures["accuracy"] >= 0.975
    assert figures["sensitivity"] >= 0.9983
    assert figures["predictivity"] >= 0.9986
    for each, least in (
        (classes["S"], (0.75, 0.75)),
        (classes["V"], (0.95, 0.93)),
        (episodes["af"]["by_duration"], (0.9, 0.85)),
    ):
        assert each["sensitivity"] >= least[0]
        assert each["predictivity"] >= least[1]
    assert episodes["ventricular"]["by_count"]["false_over_10_s"] + episodes["asystole"]["by_count"]["false"] <= 1


def test_confidence_is_the_share_of_beats_that_are_right(data):
    rows = []
    for name in sorted(DS2):
        record, log = read_record(data / f"mitdb/{name}.hea"), labelled(data / f"mitdb/{name}.hea")
        truth = np.append(record.labels, -1)[match(record.peaks, log.samples, 0.15 * record.fs)]
        rows.append(np.column_stack([log.confidences, truth == log.labels]))
    confidences, are_right = np.concatenate(rows).T
    errors = np.bincount((10 * confidences).astype(int), confidences - are_right)
    assert np.abs(errors).sum() / len(confidences) < 0.02


def test_detection_on_svdb(data):
    figures = scores((data / "svdb").glob("*.hea"))
    assert min(figures["sensitivity"], figures["predictivity"]) >= 0.998


def test_ventricular_rhythms(data):
    figures = scores((data / "vfdb").glob("*.hea"))["episodes"]["ventricular"]["by_duration"]
    assert figures["sensitivity"] >= 0.9
    assert figures["false_positive_rate"] <= 0.03
    assert labelled(data / "vfdb/611.hea").seconds_of("vt") == pytest.approx(904, abs=15)
    assert labelled(data / "vfdb/427.hea", "1").seconds_of("asystole") > 0.8 * 567


def test_the_beat_that_ends_a_long_pause_is_no_swing_of_the_baseline(data):
    log, peaks = labelled(data / "mitdb/232.hea"), read_record(data / "mitdb/232.hea").peaks
    middles = ((peaks[:-1] + peaks[1:]) / 2)[np.diff(peaks) >= 4 * log.fs]
    assert len(middles) == 14
    assert (log.is_within("asystole", middles) | log.is_within("pause", middles)).all()


def test_handheld_recordings(data):
    figures = scores(sorted((data / "cinc2017").glob("*.hea"))[::4])["labelled_recordings"]
    assert figures["af_f1"] >= 0.8
    assert figures["normal_with_v_burden_over_5_percent"] <= 0.03
    tall_t_waves = labelled(data / "cinc2017/A07357.hea").summary()
    assert (tall_t_waves["heart_rate_bpm"], tall_t_waves["v_burden"]) == (pytest.approx(72, abs=3), 0)


def test_motion_gives_few_ventricular_beats(data):
    log = labelled(data / "nstdb/118e06.hea")
    counts = compare(read_record(data / "nstdb/118e06.hea"), log.samples, log.labels)
    assert counts[:, 2].sum() - counts[2, 2] < 50


@pytest.mark.parametrize("signal", ["PLETH", "RESP"])
def test_other_signals_get_no_beats(data, signal):
    log = labelled(data / "not-ecg/v102s.hea", signal)
    assert (len(log.samples), log.episodes, log.is_ecg) == (0, [], False)


@pytest.mark.parametrize("name", ["mitdb/207", "nstdb/118e06", "vfdb/419", "vfdb/430", "vfdb/602"])
def test_beats_spans_and_episodes_do_not_contradict_each_other(data, name):
    log = labelled(data / f"{name}.hea")
    beatless = np.array(sorted([span[:2] for span in log.unreadable] + [*map(tuple, log.spans_of("asystole"))]))
    assert len(beatless) > 0
    assert (np.diff(beatless.ravel()) >= 0).all()
    # A beat is placed at its peak, which can lie a little from where it was detected.
    slack = 0.1 * log.fs
    assert not any(((log.samples >= start + slack) & (log.samples < end - slack)).any() for start, end in beatless)
    assert (np.diff(log.spans_of("vt", "vf", "asystole").ravel()) >= 0).all()
