"""Timing shared by both sides of every comparison. It needs only the standard library."""

from statistics import median
from time import perf_counter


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
