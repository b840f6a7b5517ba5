"""`heartbeat-spikes` beside `heartbeat-fast` for a second of ECG: estimated energy, and Loihi's estimate."""

import argparse
from pathlib import Path

import numpy as np

import spikewright as sw
from spikewright.ecg.dataset import load_whole_records
from spikewright.ecg.spike_listener import STEP_RATE
from spikewright.ecg.spike_scores import score_spikes

SECONDS_ON_LOIHI = 20  # from the middle of each record

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mitdb", type=Path)
folder = parser.parse_args().mitdb
spikes, fast = sw.load("heartbeat-spikes"), sw.load("heartbeat-fast")
(records, splits), beats = load_whole_records(folder), sw.ecg.load_splits(folder, fast.preprocessing).test.x
own, theirs = score_spikes(spikes, records, splits.test), sw.evaluate(fast, beats).as_dict()
rate = own["beats_a_second"]
print(f"A second of ECG, with {rate:.3f} beats: heartbeat-spikes, heartbeat-fast")
for count in ("synops", "multiplies", "neuron_updates"):
    print(f"  {count}: {own[count]:,.0f}, {rate * theirs[count]:,.0f}")
for prices in own["energies"]:
    first, second = (each["energies"][prices]["energy_nj"] for each in (own, theirs))
    print(f"  nJ at the prices {prices!r}: {first:,.1f}, {rate * second:,.1f}")

frames = (sw.ecg.spike_frames(sw.ecg.LevelCrossingEncoder(each.fs).push(each.signal)) for each in records)
x = np.stack([each[len(each) // 2 :][: SECONDS_ON_LOIHI * STEP_RATE].copy() for each in frames])
for name, estimate, share in (
    ("heartbeat-spikes", sw.hardware.estimate(spikes, x), 1 / SECONDS_ON_LOIHI),
    ("heartbeat-fast", sw.hardware.estimate(fast, beats[::20]), rate),
):
    busy_ms = estimate.spiking_ms + estimate.management_ms + estimate.host_io_ms
    print(
        f"{name} on Loihi: {len(estimate.workload.cores)} cores, busy {share * busy_ms:.2f} ms "
        f"({share * estimate.host_io_ms:.2f} of host I/O), {share * estimate.figures.energy_mj:.3f} mJ, of which "
        f"{1000 * share * estimate.counted_energy_mj:.2f} uJ in counted operations; {estimate.workload.narrowing}"
    )
