import shutil

import numpy as np
import pytest

import spikewright as sw
from spikewright.ecg.dataset import read_kachuee_table, read_record_beats
from spikewright.ecg.training.architectures import cnn, mlp
from spikewright.evaluation.metrics import Confusion


def sizes(model):
    return [count for layer in model if (count := sum(each.numel() for each in layer.parameters()))]


def test_the_networks_are_those_of_tables_1_and_2():
    assert sizes(mlp()) == [12_032, 4160, 4160, 4160, 4160, 325]
    assert sizes(cnn(dropout=0.25)) == [48, 656, 2592, 20_512, 165]
    assert (sum(sizes(mlp())), sum(sizes(cnn()))) == (28_997, 23_973)
    assert sum(sizes(cnn(bias=False))) == 23_973 - (8 + 16 + 32 + 32 + 5)


def test_a_beat_starts_at_its_peak_and_lasts_one_and_a_fifth_intervals():
    time, peaks = np.arange(3600), np.arange(100, 3500, 360)
    signal = 3 + sum(np.exp(-(((time - peak) / 8) ** 2)) for peak in peaks)
    beat = sw.ecg.cut_beats(signal, 360, peaks)[2, 0]
    assert beat[[0, 125]] == pytest.approx(1, abs=0.01)
    assert (beat.min(), beat.max()) == (0, 1)
    assert np.flatnonzero(beat)[-1] == 149


def test_lead_two_is_found_by_name(records):
    for name in ("100.hea", "101.hea"):
        beats = read_record_beats(records / name)
        assert len(beats) == 400
        assert ((beats.x[:, 0, 0] < 0.1) == (beats.y == 2)).mean() > 0.95


def test_mitdb_has_its_known_beats_in_stratified_splits(mitdb):
    counts = [np.bincount(part.y) for part in (mitdb.train, mitdb.validation, mitdb.test, mitdb.calibration)]
    whole = sum(counts[:3])
    assert whole.tolist() == [90_631, 2781, 7236, 803, 8043]
    assert counts[2] == pytest.approx(0.2 * whole, abs=0.5)
    assert counts[1] == pytest.approx(0.1 * (counts[0] + counts[1]), abs=0.5)
    assert counts[3] == pytest.approx(0.1 * counts[0], abs=0.5)
    assert not {beat.tobytes() for beat in mitdb.test.x} & {beat.tobytes() for beat in mitdb.train.x}


def test_beats_cut_from_records_match_kachuees_own(data, mitdb):
    """Each published row has a near twin of the same class among ours, over the first half second."""
    published = read_kachuee_table(data / "ecg-files/mitbih_test_sample.csv")
    parts = (mitdb.train, mitdb.validation, mitdb.test)
    ours, labels = (
        np.concatenate([part.x[:, 0, :60] for part in parts]),
        np.concatenate([part.y for part in parts]),
    )
    theirs = published.x[:, 0, :60]
    squares = (ours**2).sum(axis=1) - 2 * theirs @ ours.T + (theirs**2).sum(axis=1)[:, None]
    assert np.median(np.sqrt(squares.min(axis=1) / 60)) < 0.04
    assert (labels[squares.argmin(axis=1)] == published.y).mean() > 0.8


def test_the_shipped_model_meets_its_figures(mitdb):
    snn = sw.load("heartbeat-thesis")
    assert (snn.timesteps, snn.circuit.neuron.kind, snn.class_names) == (
        64,
        "binary",
        ("N", "S", "V", "F", "Q"),
    )
    assert snn.provenance["training"]["data"] == mitdb.fingerprint
    result = sw.evaluate(snn, mitdb.test.x, mitdb.test.y)
    assert result.ann_confusion.accuracy >= 0.983
    assert result.ann_confusion.macro_f1 >= 0.90
    assert result.confusion.accuracy >= result.ann_confusion.accuracy - 0.002
    assert result.confusion.macro_f1 > 0.879


def test_aami_excuses_three_kinds_of_false_positive():
    counts = np.array([[90, 1, 2, 0, 0], [0, 9, 0, 0, 0], [0, 0, 18, 0, 0], [0, 2, 5, 3, 0], [0, 4, 6, 0, 10]])
    metrics = sw.ecg.aami_metrics(Confusion(counts))
    assert metrics["V"] == {"recall": 1, "precision": 18 / 20, "false_positive_rate": 2 / (132 - 11)}
    assert metrics["S"] == {"recall": 1, "precision": 9 / 12, "false_positive_rate": 3 / (141 - 4)}
    assert (metrics["F"]["recall"], metrics["Q"]["recall"]) == (0.3, 0.5)


def kachuee_rows(count):
    rng = np.random.default_rng(count)
    return np.column_stack([rng.random((count, 187)).round(3), np.arange(count) % 5]).astype(np.float32)


def test_kachuees_tables_keep_their_published_split(tmp_path):
    import pandas as pd

    np.savetxt(tmp_path / "mitbih_train.csv", kachuee_rows(200), delimiter=",")
    pd.DataFrame(kachuee_rows(30)).to_csv(tmp_path / "MITBIH_Test.CSV", index=False)
    splits = sw.ecg.load_splits(tmp_path)
    assert (len(splits.train), len(splits.validation)) == (180, 20)
    assert np.array_equal(splits.test.x[:, 0], kachuee_rows(30)[:, :-1])
    pd.DataFrame(kachuee_rows(30)).to_csv(tmp_path / "MITBIH_Test.CSV")
    assert np.array_equal(sw.ecg.load_splits(tmp_path).test.x, splits.test.x)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [(187, 7, "beat 3 has a class"), (4, 2, "beat 3 has a sample"), (4, np.nan, "line 3: column 5 is empty")],
)
def test_bad_rows_are_named(tmp_path, column, value, message):
    rows = kachuee_rows(5)
    rows[2, column] = value
    np.savetxt(tmp_path / "beats.csv", rows, delimiter=",")
    with pytest.raises(sw.SpikewrightError, match=message):
        read_kachuee_table(tmp_path / "beats.csv")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "101.atr").unlink(), "101.atr is missing"),
        (lambda folder: (folder / "101.dat").unlink(), "101.hea: .* damaged or missing"),
        (lambda folder: (folder / "101.dat").write_bytes(b"\0" * 1000), "101.hea: .* damaged or missing"),
        (lambda folder: (folder / "101.hea").write_text("not a header"), "101.hea: .* damaged or missing"),
        (lambda folder: [file.unlink() for file in folder.iterdir()], "neither WFDB records"),
    ],
)
def test_damaged_folders_are_named(records, tmp_path, damage, message):
    damage(shutil.copytree(records, tmp_path / "records"))
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.ecg.load_splits(tmp_path / "records")
