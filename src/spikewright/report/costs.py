"""Figures of a converted network's operations and energy. Each takes the `costs` of `evaluate`."""

from matplotlib.figure import Figure

from spikewright.evaluation.costs import Costs
from spikewright.evaluation.wording import NETWORKS
from spikewright.evaluation.work import nanojoules
from spikewright.report.charts import bars

_KINDS = {"synops": "Synaptic", "neuron_updates": "Neuron updates", "multiplies": "Multiplies"}


def operations_by_layer(costs: Costs) -> Figure:
    """Draw each layer's operations for one sample, from the `costs` of `evaluate`."""
    series = {title: [getattr(each, kind) / 1000 for each in costs.layers.values()] for kind, title in _KINDS.items()}
    return bars("Operations a sample (thousands)", "Layer", list(costs.layers), series, stacked=True)


def energy_by_layer(costs: Costs) -> Figure:
    """Draw each layer's energy for one sample, from the `costs` of `evaluate` and at its prices."""
    series = {
        title: [nanojoules(each[kind], costs.prices) for each in costs.work.values()] for kind, title in _KINDS.items()
    }
    return bars("Energy a sample (nJ, estimated)", "Layer", list(costs.layers), series, stacked=True)


def energy_by_prices(costs: Costs) -> Figure:
    """Draw the spiking, float and INT8 energies at each set of prices, from the `costs` of `evaluate`."""
    series = {title: [getattr(each, key) for each in costs.energies.values()] for key, title in NETWORKS.items()}
    figure = bars("Energy a sample (nJ, estimated)", "Prices", list(costs.energies), series, log=True)
    figure.set_figheight(2 + 0.95 * len(costs.energies))  # room for the legend, and for each bar's number
    return figure
