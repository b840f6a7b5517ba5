import edfio
import numpy as np
import pytest
import scipy.io
import sleepecg
import wfdb

import spikewright as sw
from spikewright.ecg.formats.leads import LEAST_SHARPNESS, Claim, Signal, choose_lead, claim_of
from spikewright.ecg.formats.recordings import open_leads, open_recording
from spikewright.ecg.formats.records import read_record

FS, COUNT = 360, 7200
RNG, TIME = np.random.default_rng(0), np.arange(COUNT) / FS
ECG = sleepecg.get_toy_ecg()[0][:COUNT].astype(float)
OTHERS = {
    "noise": RNG.normal(size=COUNT),
    "drift": RNG.normal(size=COUNT).cumsum(),
    "pulse wave": np.sin(np.pi * TIME) ** 8 + RNG.normal(0, 0.003, COUNT),
    "steps": np.repeat(RNG.integers(60, 90, 20), FS).astype(float),
    "marker": (np.arange(COUNT) % 300 < 3).astype(float),
    "counter": np.arange(COUNT) % 256.0,
}


@pytest.mark.parametrize(
    ("claim", "names"),
    [
        (Claim.LEAD_II, ["MLII", "ii", "Lead II", "ECG_II", "ECG lead II", "Shimmer_0_ECG_LL-RA_24BIT_CAL"]),
        (Claim.ECG, ["V5", "aVF", "III", "ECG1", "EEG EKG1-REF", "rawEcg", "ECG III", "ECG (sample rate 250)"]),
        (Claim.NOTHING, ["", "CH2", "value", "A1", "chest", "C3", "P1"]),
        (Claim.READING, ["ECG HR", "ECG_EMG_Status1_CAL", "ECG_R_Peaks", "EcgQuality", "Heart Rate", "ECG_RESP_24BIT"]),
        (Claim.OTHER_SENSOR, ["EEG Fpz-Cz", "EDA", "PLETH", "SpO2", "EMG1", "acc_x", "ABP", "EDABIT", "BCG"]),
        (Claim.OTHER_SENSOR, ["Fp1", "Fpz-Cz", "F3-M2", "C3-A2", "O2", "T7", "Cz..", "FC5"]),
    ],
)
def test_what_names_say(claim, names):
    assert {name: claim_of(name) for name in names} == dict.fromkeys(names, claim)


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("names", [("", ""), ("ECG1", "ECG2"), ("a", "heart rate")])
def test_where_names_do_not_settle_it_the_look_does(other, names):
    signals = [Signal.of(values, name, FS) for values, name in zip((OTHERS[other], ECG), names, strict=True)]
    assert choose_lead(signals)[0] == 1


def test_an_ecg_under_mains_hum_still_looks_like_one():
    for hum in (50, 60):
        assert Signal.of(ECG + 2 * np.sin(2 * np.pi * hum * TIME), "", FS).sharpness > LEAST_SHARPNESS


def write(folder, form, signals):
    names, table = list(signals), np.column_stack(list(signals.values()))
    path = folder / f"a.{form}"
    if form == "hea":
        wfdb.wrsamp("a", FS, ["mV"] * len(names), names, table, fmt=["16"] * len(names), write_dir=str(folder))
    elif form == "edf":
        edfio.Edf([edfio.EdfSignal(values, FS, label=name) for name, values in signals.items()]).write(path)
    elif form == "csv":
        np.savetxt(path, table, "%.5f", ",", header=",".join(names), comments="")
    elif form == "mat":
        scipy.io.savemat(path, signals)
    else:
        np.savez(path, **signals)
    return path


@pytest.mark.parametrize("form", ["hea", "edf", "csv", "mat", "npz"])
def test_every_format_chooses_alike(tmp_path, form):
    path = write(tmp_path, form, {"eeg": -ECG, "ecg_hr": OTHERS["steps"], "v5": ECG, "v6": 2 * ECG})
    leads = open_leads(path, FS)
    assert [each.lead for each in leads] == ["v5", "v6"]
    assert [np.concatenate(list(each.chunks)) for each in leads] == [
        pytest.approx(gain * ECG, abs=1e-3) for gain in (1, 2)
    ]
    recording = open_recording(write(tmp_path, form, {"ch1": OTHERS["drift"], "ch2": ECG}), FS)
    assert (recording.lead, recording.lead_reason, recording.signals) == ("ch2", "it looks like an ECG", ["ch1", "ch2"])
    for signals in ({"eeg": OTHERS["noise"]}, {"ch1": OTHERS["drift"], "ch2": OTHERS["noise"]}):
        with pytest.raises(sw.SpikewrightError, match=r"none of its signals .* --lead"):
            open_recording(write(tmp_path, form, signals), FS)
        assert open_recording(tmp_path / f"a.{form}", FS, "0").lead == next(iter(signals))


@pytest.mark.parametrize("form", ["csv", "mat", "npz"])
def test_times_are_never_the_ecg(tmp_path, form):
    with pytest.raises(sw.SpikewrightError, match=r"none of its signals \(hr\)"):
        open_recording(write(tmp_path, form, {"timer": 1000 * TIME, "hr": OTHERS["pulse wave"]}))


def test_a_last_resort_says_that_it_does_not_look_like_an_ecg(tmp_path):
    recording = open_recording(write(tmp_path, "mat", {"a": OTHERS["marker"], "b": OTHERS["drift"]}), FS)
    assert recording.lead == "b"
    assert "does not look like one" in recording.lead_reason


def test_biosppy_labels_name_the_signals(tmp_path):
    header = "Simple Text Format\nSampling Rate (Hz):= 360.00\nResolution:= 12\nLabels:= ECG\tEDA"
    np.savetxt(tmp_path / "a.txt", np.column_stack([OTHERS["noise"], ECG]), "%.4f", "\t", header=header)
    recording = open_recording(tmp_path / "a.txt")
    assert (recording.lead, recording.signals, recording.fs) == ("ECG", ["ECG", "EDA"], FS)


def test_an_edf_file_of_annotations_alone_is_not_called_damaged(tmp_path):
    edfio.Edf([], annotations=[edfio.EdfAnnotation(0, 30, "Sleep stage W")]).write(tmp_path / "a.edf")
    with pytest.raises(sw.SpikewrightError, match="only annotations"):
        open_recording(tmp_path / "a.edf")


def test_scoring_and_training_take_only_the_ecg(tmp_path):
    header = write(tmp_path, "hea", {"EEG": OTHERS["noise"], "V5": ECG})
    wfdb.wrann("a", "atr", np.array([125]), ["N"], write_dir=str(tmp_path))
    record = read_record(header)
    assert (record.lead_name, record.signals.shape, record.signal) == ("V5", (COUNT, 1), pytest.approx(ECG, abs=1e-3))


def test_real_signals_without_their_names(data):
    header = data / "not-ecg/v102s.hea"
    others = [np.concatenate(list(open_recording(header, lead=each).chunks)) for each in ("RESP", "PLETH")]
    ecg = read_record(data / "mitdb/208.hea").signal
    assert choose_lead([*(Signal.of(each, "", 250) for each in others), Signal.of(ecg, "", 360)])[0] == 2
    leads = {each.stem: open_recording(each).lead for each in (data / "mitdb").glob("*.hea")}
    assert {name: lead for name, lead in leads.items() if lead != "MLII"} == {"102": "V5", "104": "V5"}
