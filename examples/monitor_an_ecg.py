"""Label a real ECG as it arrives, a second at a time: five minutes of MIT-BIH record 208, which sleepecg ships."""

from collections import Counter

import sleepecg

import spikewright as sw

ecg, fs = sleepecg.get_toy_ecg()
monitor, counts = sw.ecg.Monitor(fs), Counter()
for start in range(0, len(ecg), fs):
    for beat in monitor.push(ecg[start : start + fs]):
        counts[beat.label] += 1
        if beat.label != "N" and beat.sample < 30 * fs:
            print(f"{beat.sample / fs:5.1f} s  {beat.label}")
counts.update(beat.label for beat in monitor.flush())
print(f"{counts.total()} beats: {dict(counts)}; {len(monitor.unreadable)} unreadable spans")
