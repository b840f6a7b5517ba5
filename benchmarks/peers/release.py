"""The event stream of whichever Spikewright is first on the path, so that two versions are timed by the same code."""

import json
import sys

import numpy as np
from speed.playing import each_kept_event, every_10_ms, microseconds_an_event

import spikewright as sw

times = {}
for name, (model, options, question, is_by_event, recordings) in (
    np.load(sys.argv[1], allow_pickle=True)["cases"].item().items()
):
    stream = sw.events.Stream(model, **options)
    chunks = [each_kept_event(stream, each) if is_by_event else every_10_ms(each) for each in recordings]
    times[name] = microseconds_an_event(stream, question, chunks)
print(json.dumps(times))
