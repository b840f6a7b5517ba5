import json
from pathlib import Path

import models
import numpy as np
import pytest
import safetensors.numpy
from event_helpers import recomputed
from helpers import convert_roughly, normal
from safetensors import safe_open

import spikewright as sw
from spikewright.network.storage.files import checksum, locate

STORED = Path(__file__).parent.parent / "stored"


@pytest.mark.parametrize("build", models.ALL)
def test_a_saved_network_loads_whole(build, tmp_path):
    model, shape = build()
    x = normal(20, *shape)
    snn = convert_roughly(model, x, timesteps=9)
    snn.save(tmp_path / "first")
    loaded = sw.load(tmp_path / "first")
    loaded.save(tmp_path / "second")
    assert np.array_equal(loaded.run(x).logits, snn.run(x).logits)
    assert loaded.float_network.run(x) == pytest.approx(snn.float_network.run(x), rel=1e-4, abs=1e-5)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize(
    "name",
    [f"format1-{name}" for name in ("residual", "pools", "branches", "tuned", "loihi")]
    + [f"format2-{name}" for name in ("gates", "first-spike", "rate", "loihi")],
)
def test_stored_files_give_the_results_they_gave_when_written(name):
    snn, expected = sw.load(STORED / f"{name}.safetensors"), np.load(STORED / f"{name}.npz")
    assert np.array_equal(snn.run(expected["x"]).logits, expected["logits"])
    assert snn.float_network.run(expected["x"]) == pytest.approx(expected["float_logits"], abs=1e-4)


@pytest.mark.parametrize("name", ["format1-events-past", "format1-events-paper", "format2-events-paper"])
def test_stored_event_models_give_the_results_they_gave_when_written(name, tmp_path):
    expected = np.load(STORED / f"{name}.npz")
    sw.load(STORED / f"{name}.safetensors").save(tmp_path / "migrated")
    for path in (STORED / f"{name}.safetensors", tmp_path / "migrated"):
        assert np.array_equal(recomputed(sw.load(path), [expected["events"]])[0], expected["logits"])


def test_a_stored_network_in_time_gives_the_outputs_it_gave_when_written():
    snn, expected = sw.load(STORED / "format2-sequence.safetensors"), np.load(STORED / "format2-sequence.npz")
    assert np.array_equal(snn.run_sequence(expected["x"]).outputs, expected["outputs"])
    assert snn.run_sequence(expected["x"], engine="float").outputs == pytest.approx(expected["float_outputs"], abs=1e-4)


def test_no_flipped_bit_in_the_header_changes_a_model_unnoticed(tmp_path):
    sw.load(STORED / "format1-branches.safetensors").save(tmp_path / "whole")
    whole = (tmp_path / "whole").read_bytes()
    header_bits = 8 * (8 + int.from_bytes(whole[:8], "little"))
    stride = 8 * whole.index(b'stride\\": [1') + 8 * len(b'stride\\": [') + 1
    for bit in [stride, *np.random.default_rng(0).integers(header_bits, size=300)]:
        flipped = bytearray(whole)
        flipped[bit // 8] ^= 1 << bit % 8
        (tmp_path / "flipped").write_bytes(flipped)
        with pytest.raises(sw.SpikewrightError):
            sw.load(tmp_path / "flipped")


def rewritten(path, change, is_checksummed=True):
    sw.load("heartbeat-thesis").save(path)
    with safe_open(path, "numpy") as file:
        document, tensors = (
            json.loads(file.metadata()["spikewright"]),
            {key: file.get_tensor(key) for key in file.offset_keys()},
        )
    change(document, tensors)
    if is_checksummed:
        document["crc32"] = checksum(document["model"], tensors)
    safetensors.numpy.save_file(tensors, path, {"spikewright": json.dumps(document)})
    return path


WEIGHT = "model.circuit.populations.1.projections.0.kernel.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document, _: document.update(version=3), "version 3, newer.*upgrade"),
        (lambda document, _: document["model"].update(tag="Popen"), "damaged.*Popen"),
        (lambda document, _: document["model"]["circuit"]["code"].update(timesteps="64"), "damaged"),
        (lambda document, _: document["model"]["circuit"]["code"].update(timesteps=16_000), "could overflow"),
        (lambda _, tensors: tensors.pop(WEIGHT), "damaged"),
        (
            lambda _, tensors: tensors.update({WEIGHT: tensors[WEIGHT][:, :4].copy()}),
            "bad shapes in layer 'relu2'",
        ),
        (lambda _, tensors: tensors["model.circuit.input.order"].fill(187), "out of range"),
    ],
)
def test_altered_files_are_refused(tmp_path, change, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.load(rewritten(tmp_path / "model", change))


def test_changed_weights_fail_the_checksum(tmp_path):
    with pytest.raises(sw.SpikewrightError, match="checksum"):
        sw.load(rewritten(tmp_path / "model", lambda _, tensors: tensors[WEIGHT].fill(0), is_checksummed=False))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty: save or download it again"), (b"version https://git-lfs.github.com/spec/v1", "git lfs pull")],
)
def test_a_file_that_stands_in_for_a_model_is_named(tmp_path, content, message):
    (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.load(tmp_path / "model.safetensors")


@pytest.mark.parametrize("kept", [5, 100, -1000, -1])
def test_truncated_files_are_refused(tmp_path, kept):
    (tmp_path / "model").write_bytes(locate("heartbeat-thesis").read_bytes()[:kept])
    with pytest.raises(sw.SpikewrightError, match="truncated"):
        sw.load(tmp_path / "model")


def test_other_files_and_names_are_refused(tmp_path):
    safetensors.numpy.save_file({"weight": np.zeros(2)}, tmp_path / "weights")
    with pytest.raises(sw.SpikewrightError, match="not a Spikewright model"):
        sw.load(tmp_path / "weights")
    np.savez(tmp_path / "samples.npz", x=np.zeros(2))
    with pytest.raises(sw.SpikewrightError, match="not a Spikewright model: convert it first"):
        sw.load(tmp_path / "samples.npz")
    with pytest.raises(sw.SpikewrightError, match=r"neither a file nor a shipped model.*heartbeat-thesis"):
        sw.load("heartbeat-thesi")


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    sw.load("heartbeat-fast").save(tmp_path / "model")
    old = (tmp_path / "model").read_bytes()
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sw.load("heartbeat-thesis").save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]
