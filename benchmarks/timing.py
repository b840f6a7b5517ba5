"""Timing shared by both sides of every comparison. It needs only the standard library."""

import os
from statistics import median
from time import perf_counter, process_time

QUICK_VARIABLE = "SPIKEWRIGHT_BENCHMARK_QUICK"  # The peers' processes inherit it.


def is_quick():
    return QUICK_VARIABLE in os.environ


def batches_of(x, batch):
    return [x[start : start + batch] for start in range(0, len(x) - batch + 1, batch)]


def cpu_seconds(work):
    start = process_time()
    work()
    return process_time() - start


def least_seconds(works, seconds=0.5):
    """Each work's best processor time, which other work on the machine disturbs least.

    They take turns, so that all meet the same conditions: for three rounds or, if that is longer, `seconds` each.
    """
    rounds, (least_rounds, seconds) = [], (2, 0) if is_quick() else (3, seconds)
    while len(rounds) < least_rounds or sum(map(sum, rounds[1:])) < seconds * len(works):  # The first may compile.
        rounds.append([cpu_seconds(work) for work in works])
    return [min(each) for each in zip(*rounds, strict=True)]


def least_microseconds(runs, x, batch, seconds=0.5):
    """Each run's best time for one sample. A round takes all of `x`, as samples differ in their spikes."""
    batches = batches_of(x, batch)

    def over_all(run):
        for each in batches:
            run(each)

    times = least_seconds([lambda run=run: over_all(run) for run in runs], seconds)
    return [each / (len(batches) * batch) * 1e6 for each in times]


def best_of(choices):
    """Microseconds a sample for the fastest of these (run, batch) pairs. Only that one is timed at length."""

    def trial(choice):
        run, batch = choice
        run(batch)
        return cpu_seconds(lambda: run(batch)) / len(batch)

    run, batch = min(choices, key=trial) if len(choices) > 1 else choices[0]
    return least_microseconds([run], batch, len(batch), 0.25)[0]


def wall_microseconds(run, x, batch, seconds=0.4, trials=5):
    """The median over trials of the time for one sample by the wall clock, which a GPU or several threads need."""
    batches = batches_of(x, batch)
    run(batches[0])
    figures, calls = [], 0
    for _ in range(trials):
        start, first = perf_counter(), calls
        while (elapsed := perf_counter() - start) < seconds:
            run(batches[calls % len(batches)])
            calls += 1
        figures.append(elapsed / ((calls - first) * batch) * 1e6)
    return median(figures)
