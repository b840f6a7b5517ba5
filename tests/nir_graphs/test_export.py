"""Exports for each reader. What the real readers made of them is recorded by `benchmarks/record_nir.py`."""

import io
import json
from dataclasses import replace
from pathlib import Path

import h5py
import models
import nir
import numpy as np
import pytest
import torch
from helpers import convert_roughly, normal, spikewright
from nir_cases import CASES, X, network_for, outline
from sequences import random_circuit, random_frames
from torch import nn

import spikewright as sw
from spikewright.conversion.sequence import from_float
from spikewright.exporters.nir_readers import READERS, bursting_logits
from spikewright.exporters.to_nir import NirExport, to_nir
from spikewright.hardware.bench import noise_for

RECORDED = dict(np.load(Path(__file__).parent / "recorded/readers.npz"))


def imported(content, folder):
    (folder / "graph.nir").write_bytes(content)
    return sw.load(folder / "graph.nir")


def held(snn, x, export):
    return x.reshape(len(x), 1, -1)[:, :, export.input_order].repeat(snn.timesteps, axis=1)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("case", CASES)
def test_a_reader_gave_our_logits_or_the_export_is_refused(case, reader):
    network, name = network_for(case), f"{case}.{reader}"
    if name not in RECORDED:
        with pytest.raises(sw.SpikewrightError, match=f"^{READERS[reader].title} cannot run layer 'a': "):
            NirExport(network, reader)
        return
    export, x = NirExport(network, reader), X.reshape(*X.shape[:2], *network.input_shape)
    assert outline(export.content()) == RECORDED[f"{name}.outline"].item().decode()
    is_bursting = export.reader.bursts
    expected = bursting_logits(export.circuit, x, 20) if is_bursting else network.run_sequence(x).logits
    assert expected.any()
    assert RECORDED[name] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("case", "reader"),
    [
        *((case, None) for case in CASES),
        *(("soft-leaky_row", reader) for reader in READERS),
        ("soft-current_loop", "rockpool"),
        ("soft_branches", "norse"),
    ],
)
def test_an_export_comes_back(case, reader, tmp_path):
    back = imported(NirExport(network := network_for(case), reader).content(), tmp_path)
    found, expected = (each.run_sequence(X.reshape(3, 20, *each.input_shape)).logits for each in (back, network))
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_any_network_without_floors_comes_back(seed, tmp_path):
    circuit = random_circuit(seed)
    layers = tuple(replace(each, floor=None, start=each.start * each.fires) for each in circuit.layers)
    circuit = replace(circuit, layers=layers, output_order=np.sort(circuit.output_order, axis=None))
    network, x = from_float(circuit), random_frames(circuit, seed)
    back = imported(to_nir(network), tmp_path)
    found = back.run_sequence(x.reshape(*x.shape[:2], *back.input_shape), engine="float").outputs
    assert np.isclose(found.ravel(), network.run_sequence(x, engine="float").outputs.ravel(), 1e-3, 1e-3).mean() > 0.99


@pytest.fixture(scope="module")
def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 24), nn.ReLU(), nn.Linear(24, 12), nn.ReLU(), nn.Linear(12, 3, bias=False))


@pytest.mark.parametrize("reader", READERS)
def test_a_network_converted_for_a_reader_exports_for_it(reader, mlp, tmp_path):
    snn = sw.convert(mlp, x := normal(400, 8), reader=reader)
    back, export = imported(to_nir(snn, reader), tmp_path), NirExport(snn, reader)
    assert (back.run_sequence(held(snn, x, export)).labels == snn.run(x).labels).mean() >= 0.995
    if export.reader.bursts:
        assert not any(each.start.any() for each in snn.circuit.populations)
        assert snn.provenance["conversion"]["reader_agreement"] >= 0.99


def test_a_shipped_model_comes_back_with_its_labels(tmp_path):
    x = noise_for(snn := sw.load("heartbeat-fast"), 200)
    back = imported(to_nir(snn), tmp_path)
    assert [each.reset for each in back.circuit.layers if each.fires] == ["soft"] * 4
    assert (back.run_sequence(held(snn, x, NirExport(snn))).labels == snn.run(x).labels).mean() >= 0.99


def test_bursts_need_samples_that_show_them_harmless():
    network = network_for("soft_row")
    for x, message in (
        (X, "give 100 or more samples"),
        (np.random.default_rng(0).normal(0, 20, (100, 5, 6)), r"changes \d"),
    ):
        with pytest.raises(sw.SpikewrightError, match=message):
            to_nir(network, "sinabs", x)
    with h5py.File(io.BytesIO(to_nir(network, "sinabs", X.repeat(40, axis=0) / 4))) as file:
        assert "v_reset" not in file["node/nodes/layer1"]  # nir 1.0.4 does not know it.


def test_a_regression_is_judged_by_its_values_where_neurons_burst():
    """Its output is far above zero, so taken for a label it would never change."""
    model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1)), normal(300, 8)
    model[2].bias.data += 10
    snn = sw.convert(model, x, reader="rockpool", task="regression")
    assert NirExport(snn, "rockpool").check(x) >= 0.99
    with pytest.warns(UserWarning, match="saturate"), pytest.raises(sw.SpikewrightError, match=r"changes .* outputs"):
        to_nir(snn, "rockpool", 4 * x)


def test_a_cap_is_kept_by_a_second_neuron_where_neurons_burst(tmp_path):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU6(), nn.Linear(16, 3, bias=False)), 20 * normal(300, 8)
    snn = sw.convert(model, x, reader="rockpool")
    back, export = imported(to_nir(snn, "rockpool"), tmp_path), NirExport(snn, "rockpool")
    assert (export.circuit.layers[0].shape, export.agreement(x) >= 0.99) == ((32,), True)
    assert (back.run_sequence(held(snn, x, export)).labels == snn.run(x).labels).mean() >= 0.99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reader": "lava"}, "reader must be one of"),
        ({"reader": "norse", "code": "radix"}, "Norse runs the rate code"),
        ({"reader": "sinabs", "reset": "hard"}, "Sinabs imports every neuron with a soft reset"),
        ({"reader": "norse", "timesteps": 64}, "Norse cannot add up branches"),
    ],
)
def test_what_a_reader_cannot_run_is_not_converted(options, message):
    model, shape = models.residual()
    with pytest.raises(sw.SpikewrightError, match=message):
        convert_roughly(model, normal(20, *shape), **options)


def test_a_hard_reset_is_converted_to_start_where_it_resets(mlp):
    options, x = {"timesteps": 8, "reset": "hard"}, normal(50, 8)
    with pytest.raises(sw.SpikewrightError, match=r"reset to zero, and start there; .* --reader spikingjelly"):
        to_nir(convert_roughly(mlp, x, **options), "spikingjelly")
    content = to_nir(convert_roughly(mlp, x, reader="spikingjelly", **options), "spikingjelly")
    assert not nir.read(io.BytesIO(content)).nodes["layer1"].v_reset.any()


def test_the_command_exports_for_the_reader_of_the_conversion(mlp, tmp_path):
    convert_roughly(mlp, normal(50, 8), reader="snntorch", timesteps=8).save(tmp_path / "snn")
    figures = json.loads(spikewright("export", "snn", "--to", "nir", "-o", "a.nir", "--json", cwd=tmp_path).stdout)
    assert (figures["reader"], figures["dt"]) == ("snntorch", 1e-4)
    done = spikewright("export", "snn", "--to", "nir", "--reader", "rockpool", "-o", "b.nir", cwd=tmp_path)
    assert (done.returncode, "several spikes a step" in done.stderr, (tmp_path / "b.nir").exists()) == (1, True, False)
