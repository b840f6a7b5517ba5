import gzip
import json
import struct
import zipfile

import edfio
import h5py
import numpy as np
import pytest
import scipy.io
import sleepecg
import wfdb

import spikewright as sw
from spikewright.ecg.formats.recordings import open_leads, open_recording, recordings_in
from spikewright.ecg.formats.records import read_record
from spikewright.ecg.patients import find_records, score_patients
from spikewright.ecg.summary import label_recording

DIGITS = np.rint(200 * sleepecg.get_toy_ecg()[0][:3600]).astype("<i2")
ECG = DIGITS / 200


def assert_reads(path, rate, signal=ECG, **options):
    recording = open_recording(path, **options)
    assert (recording.fs, np.concatenate(list(recording.chunks))) == (
        pytest.approx(rate),
        pytest.approx(signal, abs=1e-3),
    )
    return recording


@pytest.mark.parametrize("length", ["", " 0", " 0 10:00:00", " 900"])
def test_wfdb_with_several_samples_a_frame_and_any_length(tmp_path, length):
    np.column_stack([np.zeros(900, "<i2"), DIGITS.reshape(900, 4)]).tofile(tmp_path / "a.dat")
    signals = "a.dat 16 100/Ohm 16 0 0 0 0 Resp\na.dat 16x4 200/mV 16 0 0 0 0 II\n"
    (tmp_path / "a.hea").write_text(f"# a comment 1 2 0\na 2 90{length}\n{signals}")
    assert assert_reads(tmp_path / "a", 360).length == 3600
    wfdb.wrann("a", "atr", np.array([31, 85]), ["N", "N"], write_dir=str(tmp_path))
    record = read_record(tmp_path / "a.hea")
    assert (record.fs, record.peaks.tolist(), record.signal) == (360, [124, 340], pytest.approx(ECG))


def test_a_folder_gives_each_recording_once_and_skips_none(tmp_path):
    for name, part in (("part1", DIGITS[:1000]), ("part2", DIGITS[1000:])):
        part.tofile(tmp_path / f"{name}.mat")
        (tmp_path / f"{name}.hea").write_text(f"{name} 1 360 {len(part)}\n{name}.mat 16 200/mV 16 0 0 0 0 II\n")
    (tmp_path / "whole.hea").write_text("whole/3 1 360 3700\npart1 1000\n~ 100\npart2 2600\n")
    for name in ("ectopic_beats.csv", "mine.txt", "SHA256SUMS.txt", "REFERENCE.csv"):
        (tmp_path / name).write_text("1\n2\n")
    (tmp_path / "whole_beats.csv").write_text("sample,time_s,label,rr_s\n")
    assert [path.name for path in recordings_in(tmp_path)] == ["ectopic_beats.csv", "mine.txt", "whole.hea"]
    assert find_records([tmp_path, tmp_path]) == [tmp_path / "whole.hea"]
    signal = np.concatenate(list(open_recording(tmp_path / "whole").chunks))
    np.testing.assert_allclose(signal, np.r_[ECG[:1000], np.full(100, np.nan), ECG[1000:]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [(edfio.Edf, edfio.EdfSignal), (edfio.Bdf, edfio.BdfSignal)], ids=["edf", "bdf"])
def test_edf_with_bytes_to_spare_or_too_few(tmp_path, kind):
    path, whole = tmp_path / "a.edf", kind[0]([kind[1](ECG, 360, label="ECG")], annotations=[]).to_bytes()
    for extra in (b"\n", bytes(5000)):
        path.write_bytes(whole + extra)
        assert_reads(path, 360)
    path.write_bytes(whole[:236] + b"-1      " + whole[244:])
    assert_reads(path, 360)
    path.write_bytes(whole[:-10])
    with pytest.warns(sw.SpikewrightWarning, match="cut off after 9 of 10 s"):
        assert_reads(path, 360, ECG[:3240])


def test_edf_with_an_empty_annotation_signal_or_a_break(tmp_path):
    path, whole = tmp_path / "a.edf", edfio.Edf([edfio.EdfSignal(ECG, 360, label="ECG")], annotations=[]).to_bytes()
    counts, samples = 256 + 2 * 216, np.frombuffer(whole[768:], "<i2").reshape(10, -1)[:, :360]
    path.write_bytes(whole[: counts + 8] + b"0       " + whole[counts + 16 : 768] + samples.tobytes())
    assert_reads(path, 360)
    path.write_bytes(whole.replace(b"EDF+C", b"EDF+D").replace(b"+8\x14\x14", b"+9\x14\x14"))
    with pytest.raises(sw.SpikewrightError, match="discontinuous"):
        open_recording(path)


def test_kardia(tmp_path):
    def block(tag, content):
        start = tag + struct.pack("<I", len(content)) + content
        return start + struct.pack("<I", sum(start))

    whole = b"ALIVE\0\0\0\4\0\0\0" + block(b"info", bytes(264)) + block(b"fmt ", struct.pack("<BHH3x", 1, 300, 5000))
    whole += block(b"ecg ", (-DIGITS).tobytes()) + block(b"ecg2", DIGITS.tobytes()) + block(b"avg ", bytes(20))
    (path := tmp_path / "a.atc").write_bytes(whole)
    assert_reads(path, 300)
    assert [each.lead for each in open_leads(path)] == ["II", "I"]
    for damaged, message in ((whole[:-5], "cut off"), (whole[:999] + b"\x55" + whole[1000:], "fails its checksum")):
        path.write_bytes(damaged)
        with pytest.raises(sw.SpikewrightError, match=message):
            open_recording(path)


@pytest.mark.parametrize(
    ("variables", "rate"),
    [
        ({"val": np.stack([ECG, -ECG])}, None),
        ({"age": 60, "peaks": np.arange(125, 3600, 200), "x": ECG[:, None], "Fs": 250}, 250),
        ({"ECG": {"sex": "Male", "age": 60, "data": np.stack([ECG, -ECG]), "sampling_rate": 500}}, 500),
        ({"t": np.arange(3600) / 360, "signal": ECG}, 360),
        ({"data": np.c_[-ECG, 1e3 * ECG], "labels": ["EMG", "ECG"], "units": ["mV", "uV"], "isi": 0.5}, 2000),
        ({"cells": np.array([np.zeros(5), ECG], object)}, None),
    ],
    ids=["physionet", "rate", "struct", "times", "biopac", "cells"],
)
def test_matlab(tmp_path, variables, rate):
    scipy.io.savemat(tmp_path / "a.mat", variables, do_compression=True)
    assert_reads(tmp_path / "a.mat", rate or 360, fs=None if rate else 360)


def test_matlab_of_other_versions_and_without_a_signal(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"val": ECG, "fs": 360.0}, format="4")
    assert_reads(path, 360)
    with h5py.File(path, "w", userblock_size=512) as file:
        file["recording/ecg"], file["recording/fs"] = ECG[:, None], [[360.0]]
    assert_reads(path, 360)
    scipy.io.savemat(path, {"image": np.ones((40, 50))})
    with pytest.raises(sw.SpikewrightError, match=r"no recording .* image \(40, 50\)"):
        open_recording(path, 360)
    whole = path.read_bytes()
    for damaged in (whole[:300], whole[:184] + b"\xff" + whole[185:]):  # cut off; values of an unknown type
        path.write_bytes(damaged)
        with pytest.raises(sw.SpikewrightError, match="not a whole MATLAB file"):
            open_recording(path, 360)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.dcm", bytes(128) + b"DICM", "DICOM .* pydicom"),
        ("a.pdf", b"%PDF-1.7", "PDF.* CSV or EDF"),
        ("a.xml", b'<?xml version="1.0"?>\n<digits>\n1 2\n3 4\n</digits>', "XML .* EDF or CSV"),
        ("a.scp", bytes(16) + b"SCPECG", "SCP-ECG .* save2gdf"),
        ("a.ecg", b"ISHNE1.0", "ISHNE"),
        ("a.json", b'{"ecg": [1, 2]}', "JSON"),
        ("a.csv.gz", gzip.compress(b"1\n2\n", mtime=0), "unpack it"),
        ("a.dat", DIGITS.tobytes(), "WFDB header, a.hea"),
        ("a.xlsx", None, "spreadsheet.* CSV"),
    ],
    ids=range(9),
)
def test_unread_formats_are_named_with_the_way_forward(tmp_path, name, content, message):
    if content is None:
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("xl/workbook.xml", "")
    else:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(sw.SpikewrightError, match=f"{name}: it .*{message}"):
        open_recording(tmp_path / name, 360)


def test_exports_give_their_rate_samples_lead_and_beats(cases):
    leads = {
        "eeg_before_v5.hea": "V5",
        "heart_rate_first.edf": "ECG1",
        "opensignals_ecg_second.txt": "CH2",
        "shimmer_status_columns.csv": "Shimmer_0000_ECG_LL-RA_24BIT_CAL",
    }
    expected, model = json.loads((cases / "expected.json").read_text()), sw.load("heartbeat")
    paths = recordings_in(cases / "ecg")
    assert {f"ecg/{path.name}" for path in paths} == {name for name in expected if name.startswith("ecg/")}
    for path in paths:
        right = expected[f"ecg/{path.name}"]
        recording = open_recording(path, right["fs"] if "args" in right else None)
        log = label_recording(recording, model)
        assert (log.fs, log.sample_count) == (pytest.approx(right["fs"], rel=1e-3), right["samples"]), path
        assert recording.lead == leads.get(path.name, recording.lead)
        counts, beats = log.summary()["counts"], len(log.samples)
        assert (counts["V"], counts["S"]) == (right["V"], right["S"]), path
        assert 0 <= right["beats"] - beats <= (path.name == "startup_swing.csv"), path  # The swing hides one.
    figures = score_patients(model, [cases / "ecg/annotated_at_720.hea"]).as_dict()
    assert (figures["beats"], figures["missed"], figures["false"]) == (32, 0, 0)
