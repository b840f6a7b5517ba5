import numpy as np
import pytest
from firmware import Board, build_natively
from sequences import chain, dense, number, random_circuit, random_frames, slow_circuit

from spikewright.conversion.sequence import from_float
from spikewright.exporters.c.folder import write_folder
from spikewright.exporters.sequence_to_c import sequence_to_c
from spikewright.network.sequence import NeuronLayer


def outputs_of(example, folder, frames):
    frames.astype(np.float32).tofile(folder / "frames")
    example("frames", "outputs")
    return np.fromfile(folder / "outputs", np.float32)


@pytest.mark.parametrize("seed", range(10))
def test_the_c_gives_the_engines_outputs(seed, tmp_path):
    snn = from_float(random_circuit(seed), weight_bits=[None, 8, 16][seed % 3])
    x = random_frames(snn.circuit, seed, samples=2, steps=60)
    write_folder(tmp_path, sequence_to_c(snn, x if seed % 2 else None))
    example = build_natively(tmp_path)
    assert example().endswith(" 0 wrong outputs\n")
    assert np.array_equal(outputs_of(example, tmp_path, x[1]), snn.run_sequence(x).outputs[1].ravel())


def test_the_c_of_a_current_with_a_finer_unit(tmp_path):
    snn = from_float(slow_circuit(np.geomspace(2, 1000, 12), 500), weight_bits=8)
    x = random_frames(snn.circuit, 3, samples=1, steps=400) * 40
    write_folder(tmp_path, sequence_to_c(snn, x))
    expected = snn.run_sequence(x).outputs
    assert expected.sum() > 20
    assert np.array_equal(outputs_of(build_natively(tmp_path), tmp_path, x), expected.ravel())


@pytest.mark.parametrize("sign", [1, -1])
def test_the_c_saturates_as_the_engine_does(sign, tmp_path):
    neuron = NeuronLayer("a", (dense("input", [[1]]),), number(1), current_leak=number(0), reset="soft")
    integrator = NeuronLayer("*/b", (dense("input", [[1]]), dense("a", [[9]])), None, current_leak=number(0))
    snn, x = from_float(chain(neuron, integrator)), np.full((1, 3000, 1), sign * 30_000.0)
    write_folder(tmp_path, sequence_to_c(snn, x))
    assert np.array_equal(outputs_of(build_natively(tmp_path), tmp_path, x), snn.run_sequence(x).outputs.ravel())


@pytest.mark.parametrize(("seed", "flag"), [(3, "-O2"), (4, "-Os")])
def test_on_a_cortex_m4_within_the_printed_bounds(seed, flag, tmp_path):
    snn = from_float(random_circuit(seed), weight_bits=8)
    export = sequence_to_c(snn, random_frames(snn.circuit, seed), "net")
    write_folder(tmp_path, export)
    board = Board(tmp_path, variables=["state", "input", "output"], flags=[flag])
    assert board.run()[0].endswith(" 0 wrong outputs\n")
    assert "int8_t layer1_weights1" in export.sources["net.c"]
    assert board.flash <= export.flash_bytes
    assert board.stack <= export.stack_bytes
    assert board.static_ram == export.ram_bytes
