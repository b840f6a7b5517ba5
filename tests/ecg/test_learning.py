import pickle
from dataclasses import replace

import made_up_ecg as made
import numpy as np
import pytest
import sleepecg

import spikewright as sw
from spikewright.ecg.formats.records import read_record
from spikewright.ecg.learning import MOST_PROTOTYPES
from spikewright.ecg.live.teaching import LOGIT, RESPONSES
from spikewright.ecg.matching import compare
from spikewright.ecg.recent_beats import REMEMBERED_BEATS

FS, LESSON = 360, 120 * 360


@pytest.fixture(scope="module")
def ecg():
    """Five minutes of record 208, with many ventricular beats."""
    return sleepecg.get_toy_ecg()[0]


@pytest.fixture
def started(ecg):
    """A monitor after two minutes, and its beats."""
    monitor = sw.ecg.Monitor(FS)
    return monitor, monitor.push(ecg[:LESSON])


def wanted(beat):
    """This teacher calls F what the network calls V."""
    return "F" if beat.label == "V" else beat.label


def teach(monitor, beats):
    for beat in beats:
        monitor.teach(beat.sample, wanted(beat))
    return monitor


def share_as_wanted(monitor, ecg):
    """Of the later V beats, and of the later N beats."""
    taught = {beat.sample: beat.label for beat in monitor.push(ecg[LESSON:])}
    later = [beat for beat in sw.ecg.Monitor(FS).push(ecg) if beat.sample > LESSON]
    return [np.mean([taught.get(beat.sample) == wanted(beat) for beat in later if beat.label == each]) for each in "VN"]


def assert_same(one, other):
    for name in ("prototypes", "potentials", "labels", "traces", "weights"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name))


@pytest.mark.parametrize("only_mistakes", [False, True])
@pytest.mark.parametrize("slips", [False, True])
def test_later_beats_follow_the_teacher_despite_one_slip(ecg, started, only_mistakes, slips):
    monitor, beats = started
    teach(monitor, [beat for beat in beats if beat.label == "V" or not only_mistakes])
    if slips:
        monitor.teach(next(beat.sample for beat in reversed(beats) if beat.label == "N"), "V")
    changed, kept = share_as_wanted(monitor, ecg)
    assert changed > 0.85
    assert kept > 0.95


def test_a_lone_wrong_correction_stays_near_its_beat(ecg, started):
    monitor, beats = started
    monitor.teach([beat.sample for beat in beats if beat.label == "N"][-5], "V")
    assert share_as_wanted(monitor, ecg)[1] > 0.97


def test_neither_the_order_nor_the_moment_of_teaching_matters(ecg, started):
    (monitor, beats), live = started, sw.ecg.Monitor(FS)
    by_sample = {beat.sample: beat for beat in beats}
    for chunk in np.split(ecg[:LESSON], 120):
        teach(live, [by_sample[beat.sample] for beat in live.push(chunk) if beat.sample in by_sample])
    monitor.teach(beats[9].sample, "Q")  # Teaching it again takes this back.
    teach(monitor, [beat._replace(sample=beat.sample + 7.0) for beat in reversed(beats)])
    assert_same(monitor.learning, live.learning)


def test_chunks_and_copies_change_nothing_once_taught(ecg, started):
    monitor = teach(*started)
    twin = pickle.loads(pickle.dumps(monitor))
    assert [beat for chunk in np.array_split(ecg[LESSON:], 99) for beat in twin.push(chunk)] == monitor.push(
        ecg[LESSON:]
    )


def test_the_weights_are_those_of_the_stated_rule_and_fit_loihi(started):
    monitor, beats = started
    learning = teach(monitor, [beat for beat in beats if beat.label == "V"]).learning
    counts = learning.prototypes.astype(int)
    spikes = RESPONSES.take(((counts[:, None] - counts) ** 2).sum(axis=2), mode="clip").astype(int)
    w, outputs = np.zeros(learning.weights.shape, int), np.arange(6)
    for x0 in np.tile(np.eye(len(w), dtype=int), (16, 1)):
        beat = x0.argmax()
        potentials, is_label = learning.potentials[beat] + spikes[beat] @ w, outputs == learning.labels[beat]
        rival = np.where(is_label, -np.inf, potentials).argmax()
        trace = learning.traces[beat] * (potentials[is_label] - potentials[rival] < 5 * LOGIT)
        y2, y3 = trace * is_label, trace * (outputs == rival)
        w += np.outer(x0, y2) - np.outer(x0, y3)
    np.testing.assert_array_equal(learning.weights, w)
    assert 8 < np.abs(w).max() < 256
    assert (counts.min(), counts.max(), set(learning.traces)) == (0, 8, {1, 4, 8})


@pytest.mark.parametrize("label", ["S", "V", "Q", "artefact"])
def test_teaching_outweighs_a_steady_rhythm(label):
    signal, monitor = made.steady(70, 120), sw.ecg.Monitor(made.FS)
    for beat in monitor.push(signal[: 60 * made.FS]):
        assert beat.label == "N"
        monitor.teach(beat.sample, label)
    labels = [beat.label for beat in monitor.push(signal[60 * made.FS :])]
    assert labels == [] if label == "artefact" else labels.count(label) > 65


def test_learning_is_saved_loaded_and_added_to(ecg, started, tmp_path):
    monitor, path = teach(*started), tmp_path / "anna.safetensors"
    sw.ecg.Monitor(FS).learning.save(path)
    assert sw.ecg.Monitor(FS, learning=path).push(ecg) == sw.ecg.Monitor(FS).push(ecg)
    monitor.learning.save(path)
    later = sw.ecg.Monitor(FS, learning=str(path))
    assert_same(later.learning, monitor.learning)
    beats = later.push(ecg[:LESSON])
    assert share_as_wanted(later, ecg)[0] > 0.85
    later.teach(beats[0].sample, "N")
    assert len(later.learning.labels) == len(monitor.learning.labels) + 1


def test_a_model_is_neither_read_from_a_learning_nor_saved_over_it(started, tmp_path):
    started[0].learning.save(tmp_path / "anna")
    with pytest.raises(sw.SpikewrightError, match="saved learning, not a model"):
        sw.load(tmp_path / "anna")
    with pytest.raises(sw.SpikewrightError, match="not a Spikewright model"):
        sw.load("heartbeat").save(tmp_path / "anna")


def test_learning_is_not_mistaken_for_a_model_or_used_with_another(started, tmp_path):
    monitor, model_file, path = teach(*started), tmp_path / "model.safetensors", tmp_path / "anna.safetensors"
    other = replace(monitor.model, circuit=monitor.model.circuit.with_timesteps(16))
    other.save(model_file)
    monitor.learning.save(path)
    with pytest.raises(sw.SpikewrightError, match="exists and is not a monitor's saved learning"):
        monitor.learning.save(model_file)
    with pytest.raises(sw.SpikewrightError, match="is not a monitor's saved learning"):
        sw.ecg.Monitor(FS, learning=model_file)
    with pytest.raises(sw.SpikewrightError, match="belongs to another beat network"):
        sw.ecg.Monitor(FS, model_file, learning=path)
    path.write_bytes(path.read_bytes()[:-1] + b"\x55")
    with pytest.raises(sw.SpikewrightError, match="damaged"):
        sw.ecg.Monitor(FS, learning=path)


@pytest.mark.parametrize(
    ("sample", "label", "message"),
    [
        (125, "X", "must be one of 'N', 'S', 'V', 'F', 'Q', 'artefact', not 'X'"),
        (125, 1, "must be one of"),
        ("125", "N", "named by its sample"),
        (float("nan"), "N", "named by its sample"),
        (-1, "N", "named by its sample"),
        (230, "N", "no beat within 150 ms of sample 230; the nearest is 12"),
        (LESSON, "N", "no beat has come out at sample 43,200 yet"),
    ],
)
def test_a_bad_correction_is_refused_and_teaches_nothing(started, sample, label, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        started[0].teach(sample, label)
    assert not len(started[0].learning.labels)


def test_memory_of_beats_and_of_prototypes_is_bounded(ecg):
    monitor = sw.ecg.Monitor(FS)
    beats = monitor.push(np.tile(ecg, 9))
    assert len(beats) > REMEMBERED_BEATS
    with pytest.raises(sw.SpikewrightError, match=r"too long ago .* last 4,096 beats"):
        monitor.teach(beats[0].sample, "N")
    teach(monitor, [beat for beat in beats[-3500:] if beat.label == "V"])
    assert len(monitor.learning.labels) <= MOST_PROTOTYPES
    later = sw.ecg.Monitor(FS, learning=monitor.learning)
    later.push(ecg[:LESSON])
    assert share_as_wanted(later, ecg)[0] > 0.9


@pytest.mark.parametrize("name", ["214", "231", "232"])
def test_five_minutes_of_reference_labels_halve_the_errors_of_these_people(data, name):
    record, start, errors = read_record(data / f"mitdb/{name}.hea"), 300 * FS, []
    rest = replace(record, peaks=record.peaks[record.peaks >= start], labels=record.labels[record.peaks >= start])
    for is_taught in (False, True):
        monitor = sw.ecg.Monitor(FS)
        for beat in monitor.push(record.signal[:start]) * is_taught:
            monitor.teach(beat.sample, sw.ecg.CLASSES[record.labels[np.abs(record.peaks - beat.sample).argmin()]])
        beats = monitor.push(record.signal[start:]) + monitor.flush()
        log = sw.ecg.BeatLog.of(monitor, [beat for beat in beats if beat.sample >= start])
        counts = compare(rest, log.samples, log.labels)
        errors.append(counts.sum() - counts.trace())
    assert errors[1] < errors[0] / 2
