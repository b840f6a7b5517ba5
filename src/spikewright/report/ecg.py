"""The figures and the page of a labelled ECG."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from spikewright.ecg.beats import CLASSES
from spikewright.ecg.formats.recordings import Recording
from spikewright.ecg.live.episodes import KINDS
from spikewright.ecg.monitor import Episode
from spikewright.ecg.summary import NOTICE, BeatLog, clock, doubts, heart_facts
from spikewright.evaluation.wording import percent
from spikewright.report.charts import BLUE, GREEN, GREY, PURPLE, VERMILION, add_legend, chart, named
from spikewright.report.page import Page

STRIP_SECONDS = 10
_NAMES = ("normal", "supraventricular", "ventricular", "fusion", "paced or unknown")
_COLOURS = ("#333333", BLUE, VERMILION, PURPLE, GREEN)
_BIN_SECONDS = (5, 10, 30, 60, 120, 300, 600, 1800, 3600, 21_600, 86_400)
_MOST_SPANS, _MOST_EPISODE_STRIPS = 200, 30
_LEAD_IN_SECONDS = 2
_SQUARES = "A large square is 0.2 s wide and, where the signal is in millivolts, 0.5 mV high. Grey is unreadable."
_MOST_MILLIVOLTS = 20


def _over_time(log: BeatLog, up: str, most_bins: int) -> tuple[Figure, Any, np.ndarray, np.ndarray]:
    """A chart with the unreadable time shaded, each beat's bin, and the bins' edges in the chart's unit."""
    seconds = log.sample_count / log.fs
    width = next((each for each in _BIN_SECONDS if seconds <= each * most_bins), seconds / most_bins)
    unit, name = (3600, "h") if seconds > 3 * 3600 else (60, "min") if seconds > 180 else (1, "s")
    figure, axes = chart(f"Time ({name})", up)
    edges = np.minimum(np.arange(int(seconds // width) + 2) * width, seconds) / unit
    longest = sorted(log.unreadable, key=lambda span: span.start - span.end)[:_MOST_SPANS]
    if spans := [(span.start / log.fs / unit, (span.end - span.start) / log.fs / unit) for span in longest]:
        axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), color="#d8d8d8", linewidth=0.4)
        named(axes.plot([], [], color="#d8d8d8", linewidth=8)[0], "Unreadable")
    axes.set_xlim(0, edges[-1])
    return figure, axes, (log.samples / log.fs // width).astype(int), edges


def _means(bins: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    known = ~np.isnan(values)
    sizes = np.bincount(bins[known], minlength=count)
    return np.bincount(bins[known], values[known], count) / np.where(sizes, sizes, np.nan)


def heart_rate(log: BeatLog) -> Figure:
    """Draw the heart rate over the recording, in beats a minute."""
    figure, axes, bins, edges = _over_time(log, "Heart rate (beats a minute)", 400)
    rates = 60 / _means(bins, log.intervals, len(edges) - 1)
    named(axes.plot((edges[1:] + edges[:-1]) / 2, rates, ".-", color=BLUE, linewidth=1, markersize=2)[0], "Mean")
    add_legend(figure, axes)
    return figure


def ectopic_burden(log: BeatLog) -> Figure:
    """Draw the share of ectopic beats over the recording."""
    figure, axes, bins, edges = _over_time(log, "Share of the beats (%)", 60)
    for label, dashes in ((2, "-"), (1, "--")):
        shares = 100 * _means(bins, (log.labels == label).astype(float), len(edges) - 1)
        line = axes.step(edges, np.append(shares, shares[-1]), dashes, where="post", color=_COLOURS[label])[0]
        named(line, f"{CLASSES[label]}, {_NAMES[label]}")
    axes.set_ylim(0, max(axes.get_ylim()[1], 1))
    add_legend(figure, axes)
    return figure


def ecg_strip(signal: np.ndarray, log: BeatLog, start: float = 0.0) -> Figure:
    """Ten seconds of the whole `signal` from `start` seconds on. A large square is 0.2 s by 0.5 mV."""
    first, end = round(start * log.fs), min(round((start + STRIP_SECONDS) * log.fs), log.sample_count)
    values = np.array(signal[first:end], float)
    known = values[np.isfinite(values)]
    low, high = (known.min(), known.max()) if len(known) else (0.0, 0.0)
    is_millivolts = high == low or 0.02 < high - low < _MOST_MILLIVOLTS
    square = 0.5 if is_millivolts else (high - low) / 4
    low, high = np.floor(low / square - 0.3) * square, np.ceil(high / square + 1) * square
    height = 0.75 + 0.178 * max((high - low) / square, 5)  # so that the squares are square
    figure, axes = chart("Time (s)", "ECG (mV)" if is_millivolts else "ECG (as stored)", (9.6, min(height, 4.5)))
    for step, colour, width in ((0.2, "#f8e3e0", 0.4), (1, "#eab5ae", 0.6)):
        axes.vlines(
            start + np.arange(0, STRIP_SECONDS + 0.01, 0.2 * step), low, high, colour, linewidth=width, zorder=0
        )
        axes.hlines(
            np.arange(low, high + 1e-9 * square, square * step),
            start,
            start + STRIP_SECONDS,
            colour,
            linewidth=width,
            zorder=0,
        )
    axes.plot(np.arange(first, end) / log.fs, values, color="black", linewidth=0.8)
    for index in range(*np.searchsorted(log.samples, [first, end])):
        style: dict[str, Any] = {
            "color": _COLOURS[log.labels[index]],
            "weight": "bold" if log.labels[index] else "normal",
        }
        axes.text(
            log.samples[index] / log.fs, high - 0.1 * square, CLASSES[log.labels[index]], ha="center", va="top", **style
        )
    for span in (span for span in log.unreadable if span.start < end and span.end > first):
        ends = max(span.start, first) / log.fs, min(span.end, end) / log.fs
        axes.axvspan(*ends, color=GREY, alpha=0.25, linewidth=0)
        axes.text(
            sum(ends) / 2,
            low,
            span.reason,
            ha="center",
            va="bottom",
            fontsize=8,
            clip_on=True,
        )
    axes.set(xlim=(start, start + STRIP_SECONDS), ylim=(low, high))
    axes.ticklabel_format(useOffset=False)
    return figure


def _episode_strips(log: BeatLog) -> list[tuple[Episode, float]]:
    """The episodes that get a strip, most urgent first, and where each one's starts. Every kind gets its share."""
    by_length = sorted(log.episodes, key=lambda each: each.start - (each.end or log.sample_count))
    by_kind = [[each for each in by_length if each.kind == kind] for kind in KINDS]
    chosen = [each for rank in zip_longest(*by_kind) for each in rank if each][:_MOST_EPISODE_STRIPS]
    chosen.sort(key=lambda each: (list(KINDS).index(each.kind), each.start))
    last_start = max(int(log.sample_count / log.fs) - STRIP_SECONDS + 1, 0)
    return [(each, min(max(int(each.start / log.fs) - _LEAD_IN_SECONDS, 0), last_start)) for each in chosen]


def _add_episodes(page: Page, signal: np.ndarray, log: BeatLog, totals: dict[str, Any]) -> None:
    strips, count = _episode_strips(log), len(log.episodes)
    which = (
        "Each has a strip." if len(strips) == count else f"The longest of each kind have strips: {len(strips)} in all."
    )
    page.section("Episodes", f"{which} {_SQUARES} A red bar marks the episode.")
    rows = (
        (KINDS[kind], f"{each['count']:,}", f"{each['total_s']:,.1f}", f"{each['longest_s']:,.1f}")
        for kind, each in totals.items()
    )
    page.table("By kind", ("Episode", "Count", "Total (s)", "Longest (s)"), rows)
    for (kind, start, end), first in strips:
        figure, ends = ecg_strip(signal, log, first), (start / log.fs, (end or log.sample_count) / log.fs)
        figure.axes[0].axvspan(*ends, ymax=0.04, color=VERMILION, linewidth=0)
        page.figure(f"{KINDS[kind]} at {clock(ends[0])}, for {ends[1] - ends[0]:,.1f} s", figure)
    if len(strips) < count:
        listed = sorted(log.episodes, key=lambda each: list(KINDS).index(each.kind))[:_MOST_SPANS]
        rows_in_time = (
            (clock(start / log.fs), f"{((end or log.sample_count) - start) / log.fs:,.1f}", KINDS[kind])
            for kind, start, end in sorted(listed, key=lambda each: each.start)
        )
        page.table(f"The most urgent {len(listed):,} of {count:,}", ("From", "Seconds", "Episode"), rows_in_time)


def _strips(log: BeatLog) -> dict[float, list[str]]:
    """Where the strips start, and why each is shown."""
    seconds, times = log.sample_count / log.fs, log.samples / log.fs
    if seconds <= 6 * STRIP_SECONDS:
        return {start: [] for start in np.arange(0, max(seconds - 0.5, 0.1), STRIP_SECONDS).tolist()}
    bins, count = (times // STRIP_SECONDS).astype(int), int(seconds // STRIP_SECONDS) + 1
    chosen = [(0, "the start")]
    for label in np.unique(log.labels[log.labels > 0]):
        chosen.append((int(np.bincount(bins[log.labels == label]).argmax()), f"the most {_NAMES[label]} beats"))
    intervals = _means(bins, log.intervals, count)
    intervals[np.bincount(bins[np.isnan(log.intervals)], minlength=count) > 0] = np.nan  # beside something unreadable
    if not np.isnan(intervals).all():
        chosen += [
            (int(np.nanargmin(intervals)), "the fastest rate"),
            (int(np.nanargmax(intervals)), "the slowest rate"),
        ]
    for span in sorted(log.unreadable, key=lambda span: span.start - span.end)[:2]:
        chosen.append((int(span.start / log.fs // STRIP_SECONDS), "a long unreadable span"))
    starts = sorted({place for place, _ in chosen})
    return {
        min(start * STRIP_SECONDS, int(seconds) - STRIP_SECONDS + 1): [why for place, why in chosen if place == start]
        for start in starts
    }


def ecg_page(signal: np.ndarray, log: BeatLog, title: str) -> str:
    found = log.summary()
    facts = [("Beats", f"{found['beats']:,}"), *heart_facts(found)]
    facts += [(f"{name} burden", percent(found[f"{name.lower()}_burden"])) for name in "VS"]
    facts += [("Length", clock(found["duration_s"])), ("Unreadable", f"{found['unreadable_s']:,.1f} s")]
    counts = ", ".join(
        f"{count:,} {name} ({label})"
        for name, (label, count) in zip(_NAMES, found["counts"].items(), strict=True)
        if count
    )
    kinds = "; ".join(f"{KINDS[kind].lower()} ({each['count']:,})" for kind, each in found["episode_totals"].items())
    verdict = " ".join(doubts(found) + [f"Episodes: {kinds}."] * bool(kinds)) or "No episodes."
    page = Page(
        title, f"{verdict} {f'Model-labelled beats: {counts}' if counts else 'No beats were found'}. {NOTICE}", facts
    )
    if kinds:
        _add_episodes(page, signal, log, found["episode_totals"])
    if counts:
        page.section("Trends")
        page.figure("Heart rate", heart_rate(log))
        page.figure("Ectopic burden", ectopic_burden(log))
    page.section("Strips", _SQUARES)
    for start, reasons in _strips(log).items():
        page.figure(
            f"From {clock(start)}" + f": {', '.join(dict.fromkeys(reasons))}" * bool(reasons),
            ecg_strip(signal, log, start),
        )
    if log.unreadable:
        spans = sorted(
            sorted(found["unreadable"], key=lambda span: span["start_s"] - span["end_s"])[:_MOST_SPANS],
            key=lambda span: span["start_s"],
        )
        page.section("Unreadable spans")
        rows = ((clock(span["start_s"]), f"{span['end_s'] - span['start_s']:,.1f}", span["reason"]) for span in spans)
        page.table(f"The longest {len(spans):,} of {len(log.unreadable):,}", ("From", "Seconds", "Reason"), rows)
    return page.html()


@contextmanager
def keeping_signal(recording: Recording) -> Iterator[tuple[Recording, Callable[[], np.ndarray]]]:
    """Which strips to show is known only at the end, so the signal waits in a temporary file as it is read."""
    with tempfile.TemporaryFile() as file:

        def kept() -> Iterator[np.ndarray]:
            for chunk in recording.chunks:
                with np.errstate(over="ignore"):
                    file.write(np.asarray(chunk, np.float32).tobytes())
                yield chunk
            file.flush()

        yield replace(recording, chunks=kept()), lambda: np.memmap(file, np.float32, "r")
