"""The thesis's CNN at 64 steps beside SpikingJelly, Sinabs and snnTorch. Run it on a quiet machine."""

import argparse
import tempfile
import tracemalloc
from time import perf_counter

import numpy as np
from harness import command, run_peers
from timing import microseconds_each

import spikewright as sw


def normalised_weights(snn):
    """The converted network in floats, for thresholds of one, so that peers run the very same network."""
    arrays = {}
    for index, population in enumerate(snn.circuit.populations):
        gain = population.unit if population is snn.circuit.readout else 1 / population.threshold
        weight = population.projections[0].kernel.scaled(gain).weight[:, :, 0]
        arrays[f"weight{index}"] = weight * (snn.circuit.input.gain[0] / 4096 if index == 0 else 1)
        arrays[f"bias{index}"] = population.bias.ravel() * gain
    return arrays


def compare(snn, x, options):
    def ours(batch, threads=1):
        return microseconds_each(lambda beats: snn.run(beats, threads=threads).labels, x, batch)

    task = normalised_weights(snn) | {
        "x": x[:2048],
        "labels": snn.run(x[:2048]).labels,
        "steps": snn.timesteps,
    }
    peers = run_peers("heartbeat", task, *options)
    single, (batched, batch) = ours(1), min((ours(size), size) for size in (16, 256, len(x)))
    print(f"{'Microseconds a beat':34}{'One a call':>11}{'Best batch':>11}{'of':>7}{'Same labels':>13}")
    for row in [
        *peers,
        {"name": "Spikewright", "single": single, "batched": batched, "batch": batch, "agreement": 1},
    ]:
        print(f"{row['name']:34}{row['single']:11,.1f}{row['batched']:11,.1f}{row['batch']:7}{row['agreement']:13.2%}")
    ratios = min(row["single"] for row in peers) / single, min(row["batched"] for row in peers) / batched
    print(f"{'Against the fastest peer':34}{ratios[0]:10.0f}x{ratios[1]:10.1f}x")
    print(f"Two threads: {ours(len(x)) / ours(len(x), threads=2):.2f}x one")


def scaling(snn, x):
    for beats in (x, np.tile(x, (10, 1, 1))):
        start = perf_counter()
        snn.run(beats, threads=1)
        seconds = perf_counter() - start
        tracemalloc.start()
        result = snn.run(beats, threads=1)
        extra = tracemalloc.get_traced_memory()[1] - result.logits.nbytes - result.counts.nbytes
        tracemalloc.stop()
        print(f"{len(beats):,} beats: {seconds:.2f} s, {extra / 1e3:.0f} kB beyond input and output")


def commands(x, y, records):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/few.npz", x=x[:100], y=y[:100])
        np.savez(f"{folder}/all.npz", x=x, y=y)
        evaluate = "evaluate", "heartbeat-thesis"
        for name, cost in {
            "--help": command("--help"),
            "evaluate, 100 beats, first use": command(*evaluate, f"{folder}/few.npz", runs=1, NUMBA_CACHE_DIR=folder),
            "evaluate, 100 beats": command(*evaluate, f"{folder}/few.npz"),
            f"evaluate, {len(x):,} beats": command(*evaluate, f"{folder}/all.npz"),
            "report, 21,899 beats": command(
                "report", "heartbeat-thesis", f"{folder}/all.npz", "-o", f"{folder}/a.html"
            ),
            "convert, 100 beats": command(
                "convert",
                "heartbeat-thesis",
                "--code",
                "rate",
                "--calibration",
                f"{folder}/few.npz",
                "-o",
                f"{folder}/a",
            ),
            "hardware map": command("hardware", "map", "heartbeat-thesis"),
            "export --to c": command("export", "heartbeat-thesis", "--to", "c", "-o", f"{folder}/c"),
            "demo": command("demo", runs=3),
            "ecg evaluate": command("ecg", "evaluate", records, runs=1),
        }.items():
            print(f"spikewright {name}: {cost}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", help="a folder of MIT-BIH records, or 'mitdb' to download them")
    parser.add_argument("--compile", action="store_true", help="also SpikingJelly under torch.compile (minutes)")
    arguments = parser.parse_args()
    test, network = sw.ecg.load_splits(arguments.records).test, sw.load("heartbeat-thesis")
    order = np.random.default_rng(0).permutation(len(test))
    compare(network, test.x[order], ["--compile"] * arguments.compile)
    scaling(network, test.x)
    commands(test.x, test.y, arguments.records)
