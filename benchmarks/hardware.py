"""The shipped heartbeat models on Loihi's arithmetic, beside SANA-FE, and as C on a Cortex-M4."""

import argparse
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from harness import HERE, run_peers

import spikewright as sw
from spikewright.ecg.formats.records import read_record
from spikewright.ecg.live.frontend import feature_columns, find_all
from spikewright.ecg.patients import DS2
from spikewright.exporters.c.folder import write_folder
from spikewright.exporters.to_c import to_c
from spikewright.network.synapses import by_position, synapse_matrix

sys.path.insert(0, str(HERE.parent / "tests"))
from firmware import Board, build_natively

CUT_BEATS = ("heartbeat-thesis", "heartbeat-fast")
splits = cache(lambda mitdb, name: sw.ecg.load_splits(mitdb, sw.load(name).preprocessing))


@cache
def test_beats(mitdb, name):
    if name in CUT_BEATS:
        return splits(mitdb, name).test.x
    features = [find_all(read_record(mitdb / f"{record}.hea").signal, 360).features for record in sorted(DS2)]
    return np.concatenate(features).take(feature_columns(sw.load(name).preprocessing), axis=1)


def loihi(mitdb):
    for name in CUT_BEATS:
        beats = splits(mitdb, name)
        snn = sw.convert(name, beats.calibration.x, target="loihi")
        for title, network in (("as shipped", name), ("on Loihi", snn)):
            scores = sw.evaluate(network, beats.test.x, beats.test.y).confusion
            print(f"{name} {title}: {scores.accuracy:.2%}, macro-F1 {scores.macro_f1:.2%}")
        figures = sw.hardware.estimate(snn, beats.test.x).as_dict()
        print({key: round(value, 4) for key, value in figures.items() if isinstance(value, int | float)})


def sanafe(mitdb):
    """The same neurons, synapses, cores and beats. Its neurons reset softly by themselves, in one compartment."""
    for name in CUT_BEATS:
        x = np.random.default_rng(0).permutation(test_beats(mitdb, name))[:20]
        found = sw.hardware.estimate(name, x)
        circuit, recording = found.snn.circuit, found.snn.run(x, record=True)
        names, task = list(circuit.schedule), {"steps": circuit.run_steps, "logits": recording.logits}
        for index, population in enumerate(circuit.populations):
            threshold, start, bias = (
                by_position(np.broadcast_to(each.reshape(len(each), *each.shape[1:] or (1, 1)), population.grid))
                for each in (population.threshold, population.start, population.bias)
            )
            biases = np.tile(bias, (len(x), 1))
            if population.analogue_inputs:  # The first step shows the current from the input.
                first, fired = (
                    np.stack([by_position(each.reshape(population.grid)) for each in part[population.name][:, 0]])
                    for part in (recording.potentials, recording.spikes)
                )
                biases = first + fired * threshold - start
            cores = [
                (n, core.neurons.stop - core.neurons.start)
                for n, core in enumerate(found.cores)
                if core.layer == population.name
            ]
            task[f"{index}/neurons"] = np.column_stack([threshold, start, np.repeat(*np.transpose(cores))])
            task |= {f"{index}/biases": biases, f"{index}/delay": circuit.schedule[population.name].listening.start}
            for projection in population.spike_inputs:
                matrix = synapse_matrix(projection.kernel, circuit.grids[projection.source]).tocoo()
                task[f"{index}/from/{names.index(projection.source)}"] = np.column_stack(
                    [matrix.col, matrix.row, matrix.data]
                )
        (peer,) = run_peers("chip", task)
        print(
            f"{name}, a beat: here {found.spiking_ms:.3f} ms, {found.counted_energy_mj * 1e3:.2f} uJ, {found.operations['spike']:,.0f} spikes"
        )
        print(f"  SANA-FE {peer['seconds'] * 1e3:.3f} ms, {peer['joules'] * 1e6:.2f} uJ, {peer['spikes']:,.0f} spikes")


def c(mitdb):
    for name in ("heartbeat-fast", "heartbeat-thesis"):
        as_c(name, sw.load(name), test_beats(mitdb, name))
    beats = splits(mitdb, "heartbeat-thesis")
    for code in ("first-spike", "radix"):
        as_c(f"The thesis's CNN, {code}", sw.convert("heartbeat-thesis", beats.calibration.x, code=code), beats.test.x)
    as_c("heartbeat", sw.load("heartbeat"), test_beats(mitdb, "heartbeat"))


def as_c(name, snn, beats):
    with tempfile.TemporaryDirectory() as temporary:
        write_folder(folder := Path(temporary), to_c(snn, beats))
        example, board = build_natively(folder, ["-O2"]), Board(folder, ["snn_run"], ["state", "input", "output"])
        for title, program, x in (("natively", example, beats), ("on a Cortex-M4", board.run, beats[::50])):
            x.tofile(folder / "x")
            result = program("x", "logits")
            same = (np.fromfile(folder / "logits", np.float32).reshape(len(x), -1) == snn.run(x).logits).all(axis=1)
            print(f"{name} as C {title}: {same.sum():,} of {len(x):,} beats exact")
        print(f"  flash {board.flash:,}, RAM {board.ram:,}, instructions {result[1]['snn_run'].mean:,.0f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (loihi, sanafe, c)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mitdb", type=Path, help="a folder of MIT-BIH records")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    for part in arguments.only:
        parts[part](arguments.mitdb)
