"""The tables and sentences on costs that commands and reports share, from the figures of `as_dict`."""

from collections.abc import Mapping
from math import isnan
from typing import Any

NETWORKS = {
    "energy_nj": "Spiking",
    "ann_energy_nj": "Float",
    "ann_sparse_energy_nj": "Float skipping zeros",
    "int8_energy_nj": "INT8",
    "int8_sparse_energy_nj": "INT8 skipping zeros",
}
ByPrices = Mapping[str, Mapping[str, float]]


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.1f}" if value >= 10 else f"{value:.3g}"


def percent(fraction: float | None) -> str:
    return "-" if fraction is None or isnan(fraction) else f"{fraction:.2%}"


def times(value: float, other: float) -> str:
    if not other:
        return "-"
    return f"{value / other:,.0f}" if value >= 10 * other else f"{value / other:#.{2 + (value >= other)}g}"


def energy_rows(energies: ByPrices) -> list[list[str]]:
    """A header and a row a network. After each of the others stands the spiking network's energy as a multiple."""
    rows = [["Prices", *energies]]
    for key in next(iter(energies.values())):
        cells = [amount(each[key]) for each in energies.values()]
        if key != "energy_nj":
            ratios = (times(each["energy_nj"], each[key]) for each in energies.values())
            cells = [f"{cell} ({ratio})" for cell, ratio in zip(cells, ratios, strict=True)]
        rows.append([NETWORKS[key], *cells])
    return rows


def where_spikes_lose(energies: ByPrices) -> list[str]:
    """A sentence for each set of prices."""
    sentences = []
    for name, each in energies.items():
        cheaper = [NETWORKS[key].replace("Float", "float") for key in each if each[key] < each["energy_nj"]]
        if not cheaper:
            outcome = "take the least energy"
        elif len(cheaper) == len(each) - 1:
            outcome = "lose to all the others"
        else:
            outcome = f"lose to {' and to '.join(cheaper)}"
        sentences.append(f"At the prices '{name}', spikes {outcome}.")
    return sentences


def neurobench_rows(figures: Mapping[str, Any]) -> list[list[str]]:
    counts = {"dense": "Dense operations", "effective_macs": "Effective MACs", "effective_acs": "Effective ACs"}
    shares = {"activation_sparsity": "Activation sparsity", "connection_sparsity": "Connection sparsity"}
    both = figures["neurobench"], figures["ann_neurobench"]
    return [
        ["NeuroBench's counts", "Spiking", "Float"],
        *([title, *(f"{each[key]:,.0f}" for each in both)] for key, title in counts.items()),
        *([title, *(f"{each[key]:.2%}" for each in both)] for key, title in shares.items()),
    ]
