import copy
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from event_helpers import random_events

from spikewright.events import Stream


@pytest.mark.parametrize("model", ["ncars", "ncars-paper"])
def test_predictions_beside_a_pushing_thread_are_those_of_whole_chunks(model):
    chunks, alone, shared = np.split(random_events(240_000, width=60, height=50), 60), Stream(model), Stream(model)
    expected = {alone.predict().logits.tobytes()}
    for chunk in chunks:
        alone.push(chunk)
        expected.add(alone.predict().logits.tobytes())

    def watch():
        seen = set()
        while not pushing.done():
            seen.add(shared.predict().logits.tobytes())
            assert shared.counts.events % len(chunks[0]) == 0
        return seen

    def push():
        for chunk in chunks:
            shared.push(chunk)
            time.sleep(1e-4)  # as a camera does

    with ThreadPoolExecutor(3) as threads:
        pushing = threads.submit(push)
        seen = set().union(*(each.result() for each in [threads.submit(watch), threads.submit(watch)]))
        pushing.result()
    assert seen <= expected
    assert len(seen) > 5
    assert np.array_equal(shared.predict().logits, alone.predict().logits)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda stream: pickle.loads(pickle.dumps(stream))])
def test_a_copy_of_a_stream_goes_on_by_itself(duplicate):
    stream, events = Stream("nmnist"), random_events(200)
    stream.push(events[:100])
    other = duplicate(stream)
    for each in (stream, other):
        each.push(events[100:])
    assert np.array_equal(stream.predict().logits, other.predict().logits)
    assert stream.counts.events == 200
