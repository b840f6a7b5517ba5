import io

import edfio
import numpy as np
import pytest

import spikewright as sw
from spikewright.ecg.formats.recordings import open_recording
from spikewright.ecg.formats.records import read_record
from spikewright.ecg.formats.stream import stream_samples

X = np.round(np.sin(np.arange(1500) / 7), 3)


def read(path, **options):
    recording = open_recording(path, **options)
    return recording.fs, np.concatenate(list(recording.chunks))


def rows(form):
    return "".join(form(index, value) + "\n" for index, value in enumerate(X))


APPLE = 'Name,A\nDate of Birth,"1 Jan 1900"\nSoftware Version,1.90\nSample Rate,{} hertz\n\n\nLead,Lead I\nUnit,µV\n\n'
POLAR = "Phone timestamp;sensor timestamp [ns];timestamp [ms];ecg [uV]\n"
WITHINGS = "date,type,frequency,duration,wearposition,signal,doctor_assessment,doctor_name,checkup_date\n"
WITHINGS_ROW = '"2024-01-01 10:00:00",ecg,300,5,1,"{}",,,\n'.format(",".join(f"{v * 1000:.0f}" for v in X))
TEXTS = {
    "bare": (rows(lambda i, v: f"{v}"), None),
    "bare, decimal commas": (rows(lambda i, v: f"{v:.3f}".replace(".", ",")), None),
    "every second line blank": ("ecg\n\n" + rows(lambda i, v: f"{v}\n"), None),
    "index and volts": (",ECG (V)\n" + rows(lambda i, v: f"{i},{v / 1000:.6f}"), None),
    "kaggle": ("'sample #','V1','MLII'\n" + rows(lambda i, v: f"{i},7,{v}"), None),
    "rounded seconds, no header": (rows(lambda i, v: f"{i / 360:.3f}\t{v}"), 360),
    "titles, semicolons": (
        "\ufeffMy export\n\nTIME [ms];Lead II\r\n"
        + rows(lambda i, v: f"{i * 4};{v}\r".replace(".", ",") + "\n;" * (i == 9)),
        250,
    ),
    "quoted": ('"t","ecg"\n' + rows(lambda i, v: f'"{i / 500}","{v}"'), 500),
    "rate in a title": ("# sampling rate: 128 Hz\n# high-pass filter 0.5 Hz\n" + rows(lambda i, v: f"{v}"), 128),
    "rdsamp": ("'Elapsed time','MLII'\n'hh:mm:ss.mmm','mV'\n" + rows(lambda i, v: f"'0:{i / 125:06.3f}',{v}"), 125),
    "apple": (APPLE.format("513.625") + rows(lambda i, v: f"{v * 1000:.3f}"), 513.625),
    "apple, decimal commas": (
        APPLE.format("513,625") + rows(lambda i, v: f"{v * 1000:.3f}".replace(".", ",")),
        513.625,
    ),
    "apple in Russian": (f"Частота,513,625 герц\nЕдиница,мкВ\n\n{rows(lambda i, v: f'{v * 1000:.3f}')}", 513.625),
    "apple, saved again": (APPLE.format("512") + rows(lambda i, v: f"{v * 1000:.3f},"), 512),
    "other frequencies in titles": (
        "Generated 2024\nBandwidth: 0.05-150 Hz\nRecorder V 2.1\nSampling rate: 1 kHz\n" + rows(lambda i, v: f"{v}"),
        1000,
    ),
    "every second row of a data frame": (",ecg\n" + rows(lambda i, v: f"{2 * i},{v}"), None),
    "trailing commas": ("time,resp,ecg\n" + rows(lambda i, v: f"{i / 250},{i % 7},{v},"), 250),
    "spaces and units": (
        "Time (s)  Resp (V)  ECG (uV)\n" + rows(lambda i, v: f"{i / 250} {i % 7} {v * 1000:.0f}"),
        250,
    ),
    "from R": ('"resp" "ecg"\n' + rows(lambda i, v: f'"{i + 1}" {i % 7} {v}'), None),
    "a constant and a counter": ("subject,seq,value\n" + rows(lambda i, v: f"119,{i % 16},{v}"), None),
    "words": ("ecg,label\n" + rows(lambda i, v: f"{v},N"), None),
    "optional cells": (
        "time,ecg,hr,rr,marker\n" + rows(lambda i, v: f"{i / 130},{v}" + ",60,1000" * (i % 130 == 5)),
        130,
    ),
    "8 kHz, times without a unit": ("time,ecg\n" + rows(lambda i, v: f"{i * 125},{v}"), 8000),
    "2,048 Hz, no header": (rows(lambda i, v: f"{i / 2048:.6f},{v}"), 2048),
    "dates with slashes": ("when\tecg\n" + rows(lambda i, v: f"2024/01/31 10:00:{i / 500:06.3f}\t{v}"), 500),
    "rising skin conductance": ("EDA,ECG\n" + rows(lambda i, v: f"{2 + i / 1000},{v}"), None),
    "one row": (" ".join(map(str, X)), None),
    "one row, as a list": (f"Sampling rate: 300 Hz\n{X.tolist()}\n", 300),
    "one row, decimal commas": (",".join(f'"{v}"'.replace(".", ",") for v in X), None),
    "named rows": (f"resp;{';'.join(map(str, -X))}\necg;{';'.join(map(str, X))}\n".replace(".", ","), None),
    "withings": (WITHINGS + WITHINGS_ROW, 300),
    "packets": ("timestamp,ecg\n" + rows(lambda i, v: f"{1_700_000_000_000 + i // 50 * 200},{v}"), 250),
    "midnight": (
        "when;ecg\n"
        + rows(lambda i, v: f"31.12.2026 {'23:59' if i < 750 else '00:00'}:{(57 + i / 250) % 60:06.3f};{v}"),
        250,
    ),
    "polar": (
        POLAR
        + rows(
            lambda i, v: (
                f"2026-07-16T21:34:{i // 73:02}.930;{599636646177065964 + i * 7692308};{i * 7.692308};{v * 1000:.0f}"
            )
        ),
        130,
    ),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_as_people_and_devices_save_it(tmp_path, form):
    text, rate = TEXTS[form]
    (tmp_path / "a.csv").write_bytes(text.encode())
    if rate is None:
        with pytest.raises(sw.SpikewrightError, match="does not say its sampling rate"):
            read(tmp_path / "a.csv")
    fs, signal = read(tmp_path / "a.csv", fs=None if rate else 200)
    assert fs == pytest.approx(rate or 200, rel=0.04 if form == "packets" else 2e-4)
    assert signal == pytest.approx(X)


@pytest.mark.parametrize(
    "text",
    [
        rows(lambda i, v: f"{i / 250},{'' if 50 <= i < 60 else v}"),
        rows(lambda i, v: "" if 50 <= i < 60 else f"{i / 250},{v}"),
        rows(lambda i, v: '""' if 50 <= i < 60 else f"{v}"),
        rows(lambda i, v: "nan" if 50 <= i < 60 else f"{v}"),
    ],
    ids=["empty cells", "skipped times", "as pandas writes one column", "nan"],
)
def test_missing_samples_are_gaps_in_their_place(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    np.testing.assert_allclose(
        read(tmp_path / "a.csv", fs=250)[1], np.where(np.isin(np.arange(1500), range(50, 60)), np.nan, X)
    )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (rows(lambda i, v: "" if i == 50 else f"{v}"), {"fs": 250}, "line 51 is blank"),
        (rows(lambda i, v: f"{i / 250},{'oops' if i == 50 else v}"), {}, "line 51: column 2 holds 'oops'"),
        ("time,ecg\n" + rows(lambda i, v: f"{i % 1000 / 250},{v}"), {}, "line 1002: the time goes back"),
        (rows(lambda i, v: f"{i / 250},{v}"), {"fs": 360}, "rate is 250 Hz, not 360"),
        ("I,II\n" + rows(lambda i, v: f"{v},{v}"), {"fs": 250, "lead": "V5"}, "no lead 'V5', only I, II"),
        ("Fs = 500\ntime,ecg\n" + rows(lambda i, v: f"{i / 250},{v}"), {}, "gives 500 Hz, but its times give 250"),
        (rows(lambda i, v: f'"{900 + round(200 * v):,}"'), {"fs": 250}, "thousands separator"),
        ("time,ecg\n0,#DIV/0!\n" + rows(lambda i, v: f"{(i + 1) / 250},{v}"), {}, "line 2: column 2 holds '#DIV/0!'"),
        ("", {"fs": 250}, "it is empty"),
        (rows(lambda i, v: f"{v - 2}".replace("-", "\u2212")), {"fs": 250}, "line 1: column 1 holds '\u22122.0'"),
        ("t,ecg\n" + rows(lambda i, v: f"{i / 250},{v - 0.9}".replace("-", "\u2212")), {}, "line 2: column 2 .* minus"),
        ("t,ecg\n" + rows(lambda i, v: f"{i / 250},{v} mV"), {}, "line 2: column 2 holds '0.0 mV'"),
        ("t,ecg\n" + rows(lambda i, v: f"{i / 250} s,{v} mV"), {}, "line 2: column 1 holds '0.0 s'"),
        (rows(lambda i, v: f"{v}mV"), {"fs": 250}, "line 1: column 1 holds '0.0mV'"),
        ("t,ecg\n" + rows(lambda i, v: f"{'inf' if i == 50 else i / 250},{v}"), {}, "line 52: column 1 holds 'inf'"),
        (rows(lambda i, v: f"{'-inf' if i == 0 else i / 250},{v}"), {}, "line 1: column 1 holds '-inf'"),
        (" ".join(map(str, X)) + " 0.x", {"fs": 250}, "line 1: sample 1501 is '0.x'"),
        (WITHINGS + 2 * WITHINGS_ROW, {}, "Withings export of 2 recordings"),
        (rows(lambda i, v: f"{i / 250};{round(1100 * v**9):,}"), {}, "thousands separator"),
        (rows(lambda i, v: f"{i / 250},({abs(v)})"), {}, r"line 1: column 2 holds '\(0.0\)'"),
    ],
    ids=range(20),
)
def test_faults_are_named(tmp_path, text, options, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(sw.SpikewrightError, match=message):
        read(tmp_path / "a.csv", **options)


def test_long_gaps_at_the_start_and_many_short_ones(tmp_path):
    (tmp_path / "a.csv").write_text(
        "time,I,II\n" + "".join(f"{i / 250},{i % 5},{i % 9 if i >= 2500 else ''}\n" for i in range(3000))
    )
    assert np.isnan(read(tmp_path / "a.csv")[1]).sum() == 2500
    (tmp_path / "a.csv").write_text("ecg\n" + '""\n' * 100 + rows(lambda i, v: f"{v}"))
    assert np.isnan(read(tmp_path / "a.csv", fs=250)[1]).sum() == 100
    (tmp_path / "a.csv").write_text("".join(f"{i / 360:.6f},{v}\n" for i, v in enumerate(X) if i % 21 != 5))
    fs, signal = read(tmp_path / "a.csv")
    assert (fs, np.flatnonzero(np.isnan(signal)).tolist()) == (pytest.approx(360, rel=1e-3), list(range(5, 1500, 21)))


def test_edf_and_npy(tmp_path):
    signals = [
        edfio.EdfSignal(np.arange(60.0), 10, label="SpO2"),
        edfio.EdfSignal(1000 * X, 250, label="EKG", physical_dimension="uV"),
    ]
    edfio.Edf(signals, annotations=[edfio.EdfAnnotation(1, None, "note")]).write(tmp_path / "a.edf")
    fs, signal = read(tmp_path / "a.edf")
    assert (fs, signal) == (250, pytest.approx(X, abs=1e-4))
    whole = (tmp_path / "a.edf").read_bytes()
    for damaged in (whole[:244] + b"0       " + whole[252:], whole.replace(b"-1000   ", b"-1,5    "), whole[:700]):
        (tmp_path / "a.edf").write_bytes(damaged)
        with pytest.raises(sw.SpikewrightError, match="not a whole EDF"):
            read(tmp_path / "a.edf")
    np.save(tmp_path / "a.npy", np.column_stack([np.arange(1500) / 250, X]))
    assert np.array_equal(read(tmp_path / "a.npy", fs=250)[1], X)
    assert np.array_equal(read(tmp_path / "a.npy", fs=250, lead="1")[1], X)


@pytest.mark.parametrize("name", ["101", "101.hea", "101.dat", "101.atr"])
def test_a_wfdb_record_by_its_name_or_any_file(records, name):
    assert open_recording(records / name).lead == "MLII"
    assert read(records / name)[1].std() < 0.5 < read(records / name, lead="v5")[1].std()


def test_standard_input():
    with pytest.warns(sw.SpikewrightWarning, match="title"):
        samples = np.concatenate(
            list(stream_samples(io.BufferedReader(io.BytesIO(b"ecg\r\n\n1.5\r\n\n-2\nnan\n3"), 4)))
        )
    np.testing.assert_array_equal(samples, [1.5, np.nan, -2, np.nan, 3])


@pytest.mark.parametrize("line", [b"1,2", b"!", b"0.\xff\xfe3", b"1.5-2.5", b"x" * 70_000], ids=range(5))
def test_a_garbled_line_of_standard_input_is_a_gap(line):
    with pytest.warns(sw.SpikewrightWarning, match="line 2 of standard input .* missing samples"):
        samples = np.concatenate(list(stream_samples(io.BytesIO(b"0\n" + line + b"\n3\n"))))
    np.testing.assert_array_equal(samples, [0, np.nan, 3])


@pytest.mark.filterwarnings("ignore::spikewright.errors.SpikewrightWarning")
@pytest.mark.parametrize(
    "text", [b"1,2\n" * 3, b"1,2\n" * 200 + b"5\n", b"ecg: 5\n" * 200, b"1 " * 100_000], ids=range(4)
)
def test_standard_input_that_is_not_a_sample_a_line_is_refused(text):
    with pytest.raises(sw.SpikewrightError, match=r"line 1 of standard input holds .* one sample a line"):
        list(stream_samples(io.BytesIO(text)))


def test_three_forms_of_one_recording_give_the_same_beats(data):
    forms = []
    for path, fs in (
        (data / "mitdb/119", None),
        *(
            (data / f"ecg-files/119_first30s_{each}.csv", rate)
            for each, rate in (("apple_watch", None), ("kaggle_record", 360))
        ),
    ):
        fs, signal = read(path, fs=fs)
        monitor = sw.ecg.Monitor(fs)
        forms.append(
            [(beat.sample / fs, beat.label) for beat in monitor.push(signal[: round(30 * fs)]) + monitor.flush()]
        )
    reference = read_record(data / "mitdb/119.hea")
    assert [label for _, label in forms[0]] == [
        sw.ecg.CLASSES[label] for label in reference.labels[reference.peaks < 30 * 360]
    ]
    for form in forms[1:]:
        assert [label for _, label in form] == [label for _, label in forms[0]]
        assert [time for time, _ in form] == pytest.approx([time for time, _ in forms[0]], abs=0.02)


def test_tables_named_like_a_databases_lists_are_read_or_named_as_left_out(tmp_path, capsys):
    from spikewright.ecg.formats.recordings import recordings_in

    (tmp_path / "100.hea").write_text("100 1 360 10\n100.dat 16\n")
    for name in ("records-2024-03-01.csv", "reference lead.csv", "REFERENCE-v3.csv", "notes.txt"):
        (tmp_path / name).write_text("0.1\n0.2\n")
    assert {each.name for each in recordings_in(tmp_path)} == {
        "100.hea",
        "records-2024-03-01.csv",
        "reference lead.csv",
    }
    assert "left out: REFERENCE-v3.csv, notes.txt" in capsys.readouterr().err
