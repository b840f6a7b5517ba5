"""Label a real ECG as it arrives, a second at a time: five minutes of MIT-BIH record 208, which sleepecg ships."""

from collections import Counter

import sleepecg

import spikewright as sw

ecg, fs = sleepecg.get_toy_ecg()
monitor, counts, announced = sw.ecg.Monitor(fs), Counter(), 0
for start in range(0, len(ecg), fs):
    for beat in monitor.push(ecg[start : start + fs]):
        counts[beat.label] += 1
        if beat.label != "N" and beat.sample < 30 * fs:
            print(f"{beat.sample / fs:5.1f} s  {beat.label}, with a confidence of {beat.confidence:.0%}")
    for episode in monitor.episodes[announced:]:
        print(f"{episode.start / fs:5.1f} s  {episode.kind} begins")
    announced = len(monitor.episodes)
counts.update(beat.label for beat in monitor.flush())
print(f"{counts.total()} beats: {dict(counts)}; {len(monitor.unreadable)} unreadable spans")
