"""The NIR paper's CNN and recurrent network beside snnTorch, Norse and Sinabs, on one thread, by processor time."""

import argparse
import resource
from pathlib import Path

import numpy as np
from harness import run_peers
from timing import least_cpu_microseconds

import spikewright as sw
from spikewright.events.formats import read_in_order

FILES = {"cnn": ("cnn_sinabs.nir", 1), "braille": ("braille_noDelay_bias_zero.nir", 1e-4)}


def n_mnist(paths):
    """300 frames of 1 ms, as (polarity, y, x)."""
    x = np.zeros((len(paths), 300, 2, 34, 34), np.float32)
    for frames, events in zip(x, map(read_in_order, paths), strict=True):
        events = events[events["t"] < 300_000]
        np.add.at(frames, (events["t"] // 1000, events["p"].astype(int), events["y"], events["x"]), 1)
    return x


def touches(samples=1024):
    """The Braille data is not public, so each channel fires at a rate of its own."""
    rng = np.random.default_rng(0)
    return (rng.random((samples, 256, 12)) < rng.uniform(0, 0.2, (samples, 1, 12))).astype(np.float32)


def compare(name, network, x, peers):
    def run(x):
        return network.run_sequence(x, threads=1)

    counts = run(x[: len(peers[0]["counts"])] if peers else x[:1]).outputs.sum(axis=1)
    own = {"single": least_cpu_microseconds(run, x[:4], 1), "batch": least_cpu_microseconds(run, x, len(x))}
    print(f"{name}, us a sample: {own['single']:,.1f} at one a call, {own['batch']:,.1f} in a batch")
    for peer in peers:
        times = ", ".join(f"{peer[form]:,.0f} ({peer[form] / own[form]:.1f}x)" for form in own)
        correlation = np.corrcoef(counts.ravel(), np.ravel(peer["counts"]))[0, 1]
        print(f"  {peer['peer']}: {times}; output counts correlate {correlation:.4f}")


def live_step(network, frames, peers):
    live = network.start()
    own = least_cpu_microseconds(lambda x: [live.step(frame) for frame in x], frames, len(frames))
    theirs = [f"; snnTorch {peer['step']:.0f} ({peer['step'] / own:.0f}x)" for peer in peers if "step" in peer]
    print(f"braille, us a live step: {own:.2f}{''.join(theirs)}")


def endure(network, frames, steps):
    live, peaks = network.start(), []
    for _ in range(10):
        for _ in range(steps // 10 // len(frames)):
            spikes = live.run(frames).sum()
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        print(f"  after {live.steps:,} steps: peak memory {peaks[-1]:.1f} MB, {spikes / len(frames):.3f} spikes a step")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with nir/ and nmnist/Test/")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--endure", type=int, metavar="STEPS", help="only stream this many steps, and watch the memory")
    options = parser.parse_args()
    networks = {name: sw.load(options.data / "nir" / file, dt=dt) for name, (file, dt) in FILES.items()}
    if options.endure:
        endure(networks["braille"], touches(400).reshape(-1, 12)[:100_000], options.endure)
        raise SystemExit
    x = {"cnn": n_mnist(sorted(options.data.glob("nmnist/Test/*/*"))[::6][:16]), "braille": touches()}
    task = {name: np.fromfile(options.data / "nir" / file, np.uint8) for name, (file, _) in FILES.items()}
    task |= {f"{name}_x": each.astype(np.uint8) for name, each in x.items()}
    peers = [] if options.alone else run_peers("sequences", task)
    for name, network in networks.items():
        compare(name, network, x[name], [each for each in peers if each["network"] == name])
    live_step(networks["braille"], x["braille"][0], peers)
