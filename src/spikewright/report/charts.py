"""The look that all figures share, and the two plain kinds of chart."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, VERMILION, PURPLE, _, BLACK, _ = COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00"),
    *("#CC79A7", "#56B4E9", "#000000", "#F0E442"),
)
"""Okabe and Ito's palette, whose colours stay apart under the common kinds of colour blindness."""
GREY = "#777777"
_DASHES, _MARKERS = ("-", "--", "-.", ":"), "osD^v<>p"
_LONGEST_NAME = 28


def plain(name: object) -> str:
    """A user's name as a short label in which Matplotlib sees no formula."""
    text = "".join(each if each.isprintable() else "?" for each in str(name))
    text = text if len(text) <= _LONGEST_NAME else f"…{text[1 - _LONGEST_NAME :]}"
    return text.replace("$", r"\$")


def chart(across: str, up: str, size: tuple[float, float] = (4.8, 3.3)) -> tuple[Figure, Axes]:
    figure = Figure(size, layout="constrained")
    axes = figure.add_subplot(xlabel=across, ylabel=up, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def add_legend(figure: Figure, axes: Axes) -> None:
    """Above the axes, where it covers nothing."""
    handles: list[Any] = [each for each in (*axes.lines, *axes.containers) if hasattr(each, "legend_label")]
    names = [plain(each.legend_label) for each in handles]
    columns = int(np.clip(figure.get_figwidth() * 11 // (max(map(len, names), default=0) + 7), 1, 6))
    figure.legend(handles, names, loc="outside upper left", ncols=columns, frameon=False, fontsize=9)


def named(artist: Any, name: str) -> None:
    """For `add_legend`. Matplotlib's own labels hide a name that starts with an underscore."""
    artist.legend_label = name


def lines(
    across: str,
    up: str,
    series: Mapping[str, tuple[Any, Any]],
    levels: Mapping[str, float] | None = None,
    log: str = "",
) -> Figure:
    """`levels` are drawn flat, to compare with. `log` names the logarithmic axes, as in "xy"."""
    figure, axes = chart(across, up)
    for index, (name, (x, y)) in enumerate(series.items()):
        style = {"color": COLOURS[index % 8], "linestyle": _DASHES[index % 4], "markersize": 4}
        named(axes.plot(x, y, marker=_MARKERS[index % 8] if len(x) <= 16 else "", **style)[0], name)  # type: ignore[arg-type]
    for index, (name, level) in enumerate((levels or {}).items()):
        named(axes.axhline(level, color=COLOURS[index % 8], linestyle=(0, (1, 2)), linewidth=1.2), name)
    axes.set(**{f"{axis}scale": "log" for axis in log})
    if "x" in log:
        axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(color="#e4e4e4")
    add_legend(figure, axes)
    return figure


def bars(
    across: str, up: str, names: Sequence[str], series: Mapping[str, Any], stacked: bool = False, log: bool = False
) -> Figure:
    """A row for each name, from the top. NaN leaves a bar out."""
    rows, count = np.arange(len(names)), 1 if stacked else len(series)
    figure, axes = chart(across, up, (4.8, min(1.2 + len(names) * (0.12 + 0.14 * count), 30)))
    ends = np.zeros(len(names))
    for index, (name, values) in enumerate(series.items()):
        widths, shift = np.array(values, float), 0 if stacked else (index - (count - 1) / 2) * 0.8 / count
        drawn = axes.barh(rows + shift, widths, 0.8 / count, left=ends * stacked, color=COLOURS[index], log=log)
        named(drawn, name)
        ends = ends + np.nan_to_num(widths)
        if not stacked:
            labels = [
                "" if np.isnan(each) else f"{each:,.0f}" if abs(each) >= 1000 else f"{each:.3g}" for each in widths
            ]
            axes.bar_label(drawn, labels, padding=2, fontsize=8)
    axes.set_yticks(rows, map(plain, names))
    axes.set_ylim(max(len(names), 1) - 0.5, -0.5)
    axes.margins(x=0.15)
    axes.grid(axis="x", color="#e4e4e4")
    if len(series) > 1:
        add_legend(figure, axes)
    return figure
