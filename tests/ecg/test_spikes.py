import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from made_up_ecg import FS, steady
from typer.testing import CliRunner

import spikewright as sw
from spikewright.cli.main import app
from spikewright.ecg import LevelCrossingEncoder, Monitor, SpikeListener, spike_frames
from spikewright.ecg.dataset import beat_places, load_whole_records, read_whole_records
from spikewright.ecg.matching import compare
from spikewright.ecg.spike_scores import score_spikes
from spikewright.ecg.training.spikes import train_spikes
from spikewright.evaluation.metrics import Confusion
from spikewright.training import checkpoint

ECG = steady(70, 40, "NNNV")


def pieces(signal):
    return np.split(signal, np.sort(np.r_[np.random.default_rng(0).integers(len(signal), size=60), 7, 7, 8, 9]))


def command(*arguments):
    return json.loads(CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False).stdout)


def test_each_crossing_of_a_level_is_one_spike():
    # A tick's value is the mean of it and the one before: 0, 0.5, 1, 1.15, 1.3, 0.65, 0, 0 and then 5, 10, 10, ...
    crossings = LevelCrossingEncoder(125, 0.25).push([0, 1, 1, 1.3, 1.3, 0, 0, 0, 10, 10, 10, 10, 10])
    assert crossings.tolist() == [0, 2, 2, 0, 1, -2, -3, 0, 12, 12, 12, 4, 0]
    frame = spike_frames(crossings[3:9])
    assert frame.shape == (1, 120)
    assert np.flatnonzero(frame).tolist() == [24, 60, 61, 84, 85, 86]


def test_a_32_bit_converters_offset_changes_no_crossing():
    counts = np.rint(1e6 * np.sin(np.arange(2000) / 9))
    plain, raised = (LevelCrossingEncoder(FS).push(counts + offset) for offset in (0, 2**31))
    assert plain.any()
    assert np.array_equal(raised, plain)


@pytest.mark.parametrize("fs", [FS, 7999])
def test_the_encoder_follows_a_signal_far_from_its_first_sample(fs):
    steps = np.arange(10 * fs) / fs
    counts = np.rint(2e7 * np.sin(9 * steps) + 3e7 * steps)
    small = LevelCrossingEncoder(fs, 2**14).push(counts / 64)
    assert np.array_equal(LevelCrossingEncoder(fs, 2**20).push(counts), small)
    after_a_rail = LevelCrossingEncoder(fs, 2**14).push(np.r_[-(2**31), counts[1:] / 64])
    assert np.abs(after_a_rail).sum() == pytest.approx(np.abs(small).sum(), 0.01)


def test_a_flushed_listener_takes_no_more():
    listener = SpikeListener(FS)
    listener.flush()
    with pytest.raises(sw.SpikewrightError, match="ended"):
        listener.push(0.0)


@pytest.mark.parametrize("fs", [100, 128, 257.3, 360, 8000])
def test_the_spikes_add_up_to_the_signal_at_any_rate(fs):
    crossings = LevelCrossingEncoder(fs, 0.05).push(np.sin(2 * np.pi * np.arange(round(4 * fs)) / fs))
    assert abs(len(crossings) - 500) <= 1
    assert np.abs(0.05 * np.cumsum(crossings) - np.sin(2 * np.pi * np.arange(len(crossings)) / 125)).max() < 0.1


def test_chunks_gain_offset_and_polarity_do_not_change_the_spikes():
    adc = np.rint(200 * ECG)
    adc[3000:3400] = np.nan
    whole, encoder = LevelCrossingEncoder(FS).push(adc), LevelCrossingEncoder(FS)
    assert 40 < np.abs(whole).sum() / 40 < 120
    assert not whole[1505:1700].any()
    assert (np.concatenate([encoder.push(each) for each in pieces(adc)]) == whole).all()
    assert (LevelCrossingEncoder(FS).push(1024 - adc) == whole).all()
    for gain in (5e-6, 1000):
        assert np.abs(np.cumsum(LevelCrossingEncoder(FS).push(gain * adc) - whole)[500:]).std() < 1.5


def test_the_encoder_recovers_from_a_flat_start_and_from_huge_samples():
    signal = np.r_[np.zeros(10 * FS), ECG]
    signal[15 * FS : 15 * FS + 4] = 1e300, -1e300, np.inf, 1e300
    found, clean = (np.abs(LevelCrossingEncoder(FS).push(each)[-3000:]).sum() for each in (signal, ECG))
    assert found == pytest.approx(clean, 0.05)


@pytest.mark.parametrize("options", [{"fs": 50}, {"level": 0}, {"level": np.nan}, {"levels_a_peak": 0}])
def test_the_encoder_refuses_bad_settings(options):
    with pytest.raises(sw.SpikewrightError):
        LevelCrossingEncoder(**{"fs": 250} | options)


def test_the_shipped_network_needs_no_multiplication_and_fits_loihi():
    snn, x = sw.load("heartbeat-spikes"), spike_frames(LevelCrossingEncoder(FS).push(ECG[: 8 * FS]))[None]
    total = sw.evaluate(snn, x).costs.total
    assert total.multiplies == 0 < total.synops
    assert np.ptp(np.frexp(snn.circuit.readout.unit)[0]) == 0  # The outputs' scales differ only by shifts.
    assert sw.hardware.estimate(snn, x).counted_energy_mj > 0


def test_the_monitor_takes_its_labels_from_the_spikes_however_they_are_cut():
    signal = ECG.copy()
    signal[4000:4600] = np.nan
    usual, whole, cut = Monitor(FS), *(Monitor(FS, "heartbeat-spikes") for _ in range(2))
    expected, beats, found = usual.push(signal) + usual.flush(), whole.push(signal) + whole.flush(), []
    for index, piece in enumerate(np.array_split(signal, 2000)):
        found += cut.push(piece)
        cut = pickle.loads(pickle.dumps(cut)) if index == 700 else cut
    assert found + cut.flush() == beats
    assert [each.sample for each in beats] == [each.sample for each in expected]
    listener = SpikeListener(FS)
    listener.push(signal)
    listener.flush()
    labels = listener.logits([each.sample for each in beats]).argmax(1)
    assert [each.label for each in beats] == [sw.ecg.CLASSES[each] for each in labels]
    assert np.mean([one.label == other.label for one, other in zip(beats, expected, strict=True)]) > 0.85


def test_a_beat_is_read_only_while_its_output_is_there():
    listener = SpikeListener(FS)
    listener.push(np.tile(ECG, 2))
    assert listener.logits(100).shape == (1, 5)
    with pytest.raises(sw.SpikewrightError, match="not yet"):
        listener.logits(2 * len(ECG) - 10)
    listener.push(ECG[:FS])
    with pytest.raises(sw.SpikewrightError, match="over a minute"):
        listener.logits(100)


def test_what_it_cannot_do_is_refused():
    with pytest.raises(sw.SpikewrightError, match="cannot be taught"):
        Monitor(FS, "heartbeat-spikes").teach(0, "N")
    with pytest.raises(sw.SpikewrightError, match="cannot be taught"):
        Monitor(FS, "heartbeat-spikes", learning=Monitor(FS).learning)
    with pytest.raises(sw.SpikewrightError, match="level crossings"):
        Monitor(FS, replace(sw.load("heartbeat-spikes"), preprocessing=None))


def test_the_commands_train_score_and_classify(records, tmp_path):
    model = tmp_path / "mine.safetensors"
    assert command("ecg", "train", records, "--architecture", "spikes", "--epochs", 10, "-o", model)["accuracy"] > 0.9
    figures = command("ecg", "evaluate", records, "--model", model)
    assert (figures["samples"], figures["multiplies"]) == (len(sw.ecg.load_splits(records).test), 0)
    assert figures["accuracy"] > 0.9
    assert 180 < command("ecg", "classify", records / "100.hea", "--model", model)["counts"]["N"] < 320


def test_training_resumes_to_the_same_network_and_is_scored_on_other_people(records, tmp_path, monkeypatch):
    model, finish_epoch = tmp_path / "mine.safetensors", checkpoint.Checkpoint.finish_epoch
    training = read_whole_records([records / "101.hea"])
    unbroken = train_spikes(training, beat_places(training), {}, epochs=4)

    def stop_after_three(self, score):
        finish_epoch(self, score)
        if len(self.scores) == 3:
            raise TimeoutError

    monkeypatch.setattr(checkpoint.Checkpoint, "finish_epoch", stop_after_three)
    line = (
        "ecg",
        "train",
        records,
        "--architecture",
        "spikes",
        "--protocol",
        "inter-patient",
        "--epochs",
        4,
        "-o",
        model,
    )
    with pytest.raises(TimeoutError):
        command(*line)
    command(*line)
    for one, other in zip(sw.load(model).circuit.connections, unbroken.circuit.connections, strict=True):
        assert (one.kernel.weight == other.kernel.weight).all()
    assert list(command("ecg", "evaluate", records, "--model", model)["records"]) == ["100"]


def test_the_shipped_network_reaches_its_figures(data):
    records, splits = load_whole_records(data / "mitdb")
    figures = score_spikes(sw.load("heartbeat-spikes"), records, splits.test)
    assert splits.fingerprint == sw.load("heartbeat-fast").provenance["training"]["data"]
    assert figures["accuracy"] >= 0.983
    assert figures["macro_f1"] >= 0.9
    assert figures["input_spikes_a_sample"] <= 1 / 3
    # The monitor's own peaks must serve as well as the annotators'.
    record = next(each for each in records if each.name == "208")
    monitor = Monitor(record.fs, "heartbeat-spikes")
    log = sw.ecg.BeatLog.of(monitor, monitor.push(record.signal) + monitor.flush())
    assert Confusion(compare(record, log.samples, log.labels)).accuracy > 0.93
