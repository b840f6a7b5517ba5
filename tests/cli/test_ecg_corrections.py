import json

import numpy as np
import pytest
import sleepecg
import wfdb
from helpers import spikewright

import spikewright as sw
from spikewright.cli.ecg_classify import _label, _Teaching
from spikewright.ecg.formats.beat_labels import read_beat_labels, require_unedited

FS, LESSON = 360, 120 * 360


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("corrections") / "anna.npy"
    np.save(path, sleepecg.get_toy_ecg()[0])
    return path


def classified(recording, corrections=None, until=None, **networks):
    teaching = corrections and _Teaching(corrections, until)
    return _label({"model": "heartbeat"} | networks, FS, None, False, False, None, teaching, recording)


def cells(table):
    return [line.split(",") for line in table.decode().splitlines()]


@pytest.fixture(scope="module")
def untaught(recording):
    return cells(classified(recording).log.table())


def edited(rows, path, separator=","):
    """In the first two minutes, this teacher calls F what the network calls V."""
    rows = [[*row[:2], "f", *row[3:]] if row[2] == "V" and int(row[0]) < LESSON else row for row in rows]
    path.write_text("\n".join(map(separator.join, rows)))
    return path


def test_an_edited_table_teaches_as_the_monitor_does_and_the_learning_is_kept(recording, untaught, tmp_path):
    table, common = edited(untaught, tmp_path / "edited.csv", ";"), ("ecg", "classify", recording, "--fs", FS)
    monitor = sw.ecg.Monitor(FS)
    mistakes = [beat for beat in monitor.push(np.load(recording)) if beat.label == "V" and beat.sample < LESSON]
    for beat in mistakes:
        monitor.teach(beat.sample, "F")  # This compiles too, which leaves the command nothing to announce.
    done = spikewright(
        *common, "--corrections", table, "--save-learning", "out/anna.st", "--out", "out", "--json", cwd=tmp_path
    )
    assert (done.returncode, done.stderr, json.loads(done.stdout)["corrections"]) == (0, "", len(mistakes))
    saved = sw.ecg.Learning.load(tmp_path / "out/anna.st", monitor.model)
    np.testing.assert_array_equal(saved.weights, monitor.learning.weights)
    rows = cells((tmp_path / "out/anna_beats.csv").read_bytes())[1:]
    assert [(int(row[0]), row[2]) for row in rows if not row[5]] == [(beat.sample, "F") for beat in mistakes]
    later = [row[2] for row in rows if int(row[0]) > LESSON]
    assert later.count("F") > 5 * later.count("V")

    again = spikewright(*common, "--learning", "out/anna.st", "--out", "again", cwd=tmp_path)
    rows = cells((tmp_path / "again/anna_beats.csv").read_bytes())[1:]
    assert (again.returncode, [row[5] for row in rows if int(row[0]) > LESSON]) == (0, later)


def test_a_second_round_keeps_the_first_and_can_undo_what_was_learned(recording, untaught, tmp_path):
    first = classified(recording, edited(untaught, tmp_path / "first.csv"))
    rows = cells(first.log.table())
    undone, removed = [row for row in rows if row[2] == row[5] == "F"][-1], rows[50]
    undone[2], removed[2] = "V", "Artifact"  # V is also what the untaught monitor says.
    (tmp_path / "second.csv").write_text("\n".join(map(",".join, rows)))
    second = classified(recording, tmp_path / "second.csv")
    labels = {row[0]: row[2] for row in cells(second.log.table())}
    assert second.source["corrections"] == first.source["corrections"] + 2
    assert (labels[undone[0]], removed[0] in labels) == ("V", False)


def test_an_unedited_table_changes_nothing(recording, untaught, tmp_path):
    (tmp_path / "same.csv").write_text("\n".join(map(",".join, untaught)))
    with pytest.warns(sw.SpikewrightWarning, match="corrects no beat"):
        assert [row[:5] for row in cells(classified(recording, tmp_path / "same.csv").log.table())] == untaught


def test_annotations_at_a_rate_of_their_own_teach_up_to_a_time(recording, untaught, tmp_path):
    samples = np.array([2 * int(row[0]) + 9 for row in untaught[1:]])
    symbols = ["/" if row[2] == "V" else "N" for row in untaught[1:]]
    wfdb.wrann("anna", "atr", np.r_[1, samples], ["+", *symbols], fs=2 * FS, write_dir=str(tmp_path))
    outcome = classified(recording, tmp_path / "anna.atr", until=120)
    counts = outcome.log.summary()["counts"]
    assert outcome.source["corrections"] == (samples < 2 * LESSON).sum()
    assert counts["Q"] > 0.85 * symbols.count("/")


def test_the_labels_of_another_recording_are_refused(recording, tmp_path):
    (tmp_path / "other.csv").write_text("sample,label\n" + "".join(f"{each},N\n" for each in range(99, 200_000, 301)))
    with pytest.raises(sw.SpikewrightError, match="does not fit this recording"):
        classified(recording, tmp_path / "other.csv")


def test_the_edited_table_is_never_written_over(recording, untaught, tmp_path):
    before = edited(untaught, table := tmp_path / "anna_beats.csv").read_bytes()
    done = spikewright("ecg", "classify", recording, "--fs", FS, "--corrections", table, "--out", tmp_path)
    assert (done.returncode, "is an input of this command" in done.stderr, table.read_bytes()) == (1, True, before)


@pytest.mark.parametrize(
    "text",
    [
        "sample,label\n720,S\n36000,V\n",
        "\ufeffAnna, checked\r\n\r\n;Label ;SAMPLE;note\r\n;v;36.000;wide, early\r\n;;;\r\n;A;720\r\n;;1080\r\n",
        '"sample","label"\n"720.000"," S"\n"36000.000","V"',
        'sample,label\n720,S\n"36,000",V\n720,s\n',
        "Time (s)\tlabel\r2,0\tS\r100,000\tV\r",
    ],
)
def test_tables_as_spreadsheets_save_them(text, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    given = read_beat_labels(tmp_path / "a.csv", FS)
    assert (given.seconds.tolist(), given.labels.tolist()) == ([2, 100], [1, 2])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "title\nsample,label\n720,X\n", "line 3: 'X' is no label"),
        ("a.csv", "sample,label\n1.23E+05,N\n", r"line 2: .* '1.23E\+05', where a plain number"),
        ("a.csv", "sample,label\n720,N\n720,V\n", "line 3: an earlier line gives this beat another label"),
        ("a.csv", "sample,label,Label\n720,N,V\n", "two columns named `label`"),
        ("a.csv", "720,N\n", "needs a header"),
        ("a.csv", "sample,label\n", "labels no beats"),
        ("a.xlsx", "PK", "save its sheet as CSV"),
        ("a.hea", "a 1 360", "neither a WFDB annotation file nor"),
    ],
)
def test_a_bad_file_of_labels_is_refused_with_its_cause(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(sw.SpikewrightError, match=message):
        read_beat_labels(tmp_path / name, FS)


def test_an_edited_table_is_not_replaced(recording, untaught, tmp_path):
    log, table = classified(recording).log, tmp_path / "anna_beats.csv"
    table.write_bytes(log.table())
    (tmp_path / "anna.spk").write_bytes(log.annotations())
    require_unedited(table, tmp_path / "anna.spk")
    before = edited(untaught, table).read_bytes()
    done = spikewright("ecg", "classify", recording, "--fs", FS, "--out", tmp_path)
    assert (done.returncode, "has been edited" in done.stderr, table.read_bytes()) == (1, True, before)
