"""Timing shared by both sides of every comparison. It needs only the standard library."""

from statistics import median
from time import perf_counter, process_time


def microseconds_each(run, x, batch, seconds=0.4, trials=5):
    """The median over trials of the time for one sample. Calls walk through `x`, so no input repeats soon."""
    batches = [x[start : start + batch] for start in range(0, len(x) - batch + 1, batch)]
    run(batches[0])
    figures, calls = [], 0
    for _ in range(trials):
        start, first = perf_counter(), calls
        while (elapsed := perf_counter() - start) < seconds:
            run(batches[calls % len(batches)])
            calls += 1
        figures.append(elapsed / ((calls - first) * batch) * 1e6)
    return median(figures)


def least_cpu_microseconds(run, x, batch, seconds=0.5):
    """The best call's processor time for one sample, which other work on the machine disturbs least."""
    batches = [x[start : start + batch] for start in range(0, len(x) - batch + 1, batch)]
    figures = []
    while len(figures) < 2 or sum(figures) < seconds:
        start = process_time()
        for each in batches:  # All of them, as their spikes differ in number.
            run(each)
        figures.append(process_time() - start)
    return min(figures) / (len(batches) * batch) * 1e6
