"""A graph network on events in the form that trains: spline kernels and batch norm."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn

from spikewright.engine.events import operations
from spikewright.engine.events.batch import Graphs, Level
from spikewright.network.circuit import Neuron
from spikewright.network.event_graph import DIRECTIONS, DISTANCE_LEVELS, GraphRule, PastEdges
from spikewright.network.graph_network import (
    COUNT_LEVELS,
    ClusterPool,
    GraphConv,
    GraphLayer,
    GraphNetwork,
    GraphReadout,
    cell_counts,
    regions_of,
)
from spikewright.training.spiking import spiking_rate, steady_rate
from spikewright.training.splines import spline_basis


@dataclass(frozen=True)
class Architecture:
    """`widths` has the convolutions of each level: events first, then the clusters of each pool."""

    widths: tuple[tuple[int, ...], ...]
    pool_sizes: tuple[int, ...]
    regions: int  # of the readout, along each side
    timesteps: int


def _tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(array, dtype=torch.float32).contiguous()


def _numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().astype(np.float32)


def kernel_basis(rule: GraphRule, on_events: bool) -> np.ndarray:
    """The spline basis at each edge attribute: of distance in the paper's graph, else of (dx, dy, age)."""
    edges = rule.edges
    if not isinstance(edges, PastEdges):
        lengths = (np.arange(DISTANCE_LEVELS) + 0.5) / DISTANCE_LEVELS if on_events else np.hypot(*DIRECTIONS.T) - 1
        return spline_basis(lengths[:, None] / lengths.max(), [4 if on_events else 2])
    if not on_events:
        return spline_basis((DIRECTIONS + 1) / 2, [3, 3])
    ages, reach = len(edges.age_limits) + 1, max(ceil(edges.radius) - 1, 1)
    places = np.repeat(edges.offsets / (2 * reach) + 0.5, ages, axis=0)
    pseudo = np.column_stack([places, np.tile(np.linspace(0, 1, ages), len(edges.offsets))])
    return spline_basis(pseudo, [5, 5, 3])


class _SplineConv(nn.Module):
    basis: Tensor

    def __init__(self, basis: np.ndarray, inputs: int, outputs: int, is_mean: bool) -> None:
        super().__init__()
        self.register_buffer("basis", torch.tensor(basis, dtype=torch.float32), persistent=False)
        self.is_mean = is_mean
        spread = (inputs * (2 if is_mean else 8)) ** -0.5
        self.weight = nn.Parameter(torch.randn(outputs, inputs, basis.shape[1]) * spread)
        self.root = nn.Parameter(torch.randn(outputs, inputs) * spread)

    def table(self) -> Tensor:
        return torch.einsum("ak,oik->aio", self.basis, self.weight)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        return operations.convolve(x, level, self.table(), self.root.T, self.is_mean)

    def folded(self, gain: Tensor, shift: Tensor) -> GraphConv:
        return GraphConv(_numpy(self.table() * gain), _numpy(self.root.T * gain), _numpy(shift))


class _Pool(nn.Module):
    def __init__(self, size: int, channels: int, sees_sizes: bool) -> None:
        super().__init__()
        self.size = size
        ramp = torch.linspace(0, 1, COUNT_LEVELS)[:, None] * torch.rand(channels) * sees_sizes
        self.size_bias = nn.Parameter(ramp, requires_grad=sees_sizes)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        return operations.pool(x, level, x.new_ones(1), self.size_bias)

    def folded(self, gain: Tensor, shift: Tensor) -> ClusterPool:
        return ClusterPool(self.size, _numpy(gain), _numpy(self.size_bias * gain + shift))


class _Stage(nn.Module):
    def __init__(self, name: str, level: int, linear: _SplineConv | _Pool, channels: int, normed: bool) -> None:
        super().__init__()
        self.name, self.level, self.linear, self.channels = name, level, linear, channels
        self.norm = nn.BatchNorm1d(channels) if normed else None

    def forward(self, x: Tensor, graphs: Graphs) -> Tensor:
        y = self.linear(x, graphs.levels[self.level])
        if self.norm is None:
            return y
        # One node has no variance; such a batch uses the running figures.
        norm = self.norm
        return nn.functional.batch_norm(
            y, norm.running_mean, norm.running_var, norm.weight, norm.bias, norm.training and len(y) > 1
        )

    def resume(self, layer: GraphLayer, input_units: np.ndarray) -> None:
        """Take over an integer layer, for a threshold of one. Its batch norm becomes a plain gain and shift."""
        assert self.norm is not None
        assert self.norm.running_var is not None
        operation, threshold = layer.operation, np.asarray(layer.threshold)
        if isinstance(operation, ClusterPool):
            gain = np.where(operation.gain, operation.gain, 1)
            self.linear.size_bias.data, shift = _tensor(operation.bias / gain), 0 * threshold
        else:
            # Weights of about one, as Adam's steps have one size for all.
            table, root = (each / input_units[:, None] for each in (operation.table, operation.root))
            gain, shift = np.sqrt((table**2).mean(axis=(0, 1))) + 1, operation.bias
            self.linear.basis = torch.eye(len(table))
            self.linear.weight, self.linear.root = (nn.Parameter(_tensor((each / gain).T)) for each in (table, root))
        self.norm.running_var.copy_(_tensor((threshold / gain) ** 2 - self.norm.eps))
        self.norm.weight.data, self.norm.bias.data = _tensor(np.sign(gain)), _tensor(shift / threshold)

    def folded(self, cap: float | None) -> GraphLayer:
        gain, shift = torch.ones(self.channels), torch.zeros(self.channels)
        if self.norm is not None:
            assert self.norm.running_var is not None
            assert self.norm.running_mean is not None
            gain = self.norm.weight / torch.sqrt(self.norm.running_var + self.norm.eps)
            shift = self.norm.bias - gain * self.norm.running_mean
        return GraphLayer(self.name, self.linear.folded(gain, shift), cap)


class GraphModel(nn.Module):
    """On the paper's graph: ReLUs, means over neighbours and plain average pools, to be converted afterwards.

    On a past-only graph: sums over neighbours, pools that know their size, and activations that are firing
    rates, true ones once `through_spikes` is set.
    """

    def __init__(self, rule: GraphRule, architecture: Architecture, classes: int, has_rates: bool = False) -> None:
        super().__init__()
        self.rule, self.architecture = rule, architecture
        self.through_spikes = False
        self._has_rates = has_rates or rule.is_past_only
        self.spike_cost = torch.zeros(())
        """After a forward pass: the sum of the cluster layers' mean rates. Their spikes set what an event costs;
        those among events are sent only once."""
        is_paper, channels = not rule.is_past_only, len(rule.edges.feature_units)
        stages = []
        for level, widths in enumerate(architecture.widths):
            if level:
                pool = _Pool(architecture.pool_sizes[level - 1], channels, sees_sizes=self._has_rates)
                stages.append(_Stage(f"pool{level}", level, pool, channels, normed=self._has_rates))
            for width in widths:
                conv = _SplineConv(kernel_basis(rule, on_events=level == 0), channels, width, is_mean=is_paper)
                stages.append(_Stage(f"conv{len(stages) - level + 1}", level, conv, width, normed=True))
                channels = width
        self._stages = stages
        self.stages = nn.ModuleList(stages)
        for norm in (stage.norm for stage in stages if stage.norm is not None and not is_paper):
            nn.init.constant_(norm.weight, 0.5)  # Rates saturate at one.
        self._cells = cell_counts(rule, list(architecture.pool_sizes))
        self._regions = tuple(min(architecture.regions, cells) for cells in reversed(self._cells))
        self.readout = nn.Linear(self._regions[0] * self._regions[1] * channels, classes)
        # A mean of rates is small, and a readout that had to grow to match would hold training back.
        self._readout_gain = 1.0 if is_paper else 4.0 * architecture.regions

    @staticmethod
    def resuming(network: GraphNetwork) -> "GraphModel":
        """An integer network, to be trained further through its spikes. Each kernel table is free to change."""
        convolutions = [
            (each.channels, level)
            for each, level in zip(network.layers, network.levels, strict=True)
            if isinstance(each.operation, GraphConv)
        ]
        widths = tuple(
            tuple(width for width, at in convolutions if at == level) for level in range(network.levels[-1] + 1)
        )
        readout = network.readout
        architecture = Architecture(
            widths, tuple(network.pool_sizes), max(readout.table.shape[:2]), network.timesteps or 0
        )
        with torch.random.fork_rng(devices=[]):
            model = GraphModel(network.rule, architecture, len(readout.bias), has_rates=True)
        model.through_spikes, units = True, network.rule.edges.feature_units
        for stage, layer in zip(model._stages, network.layers, strict=True):
            stage.resume(layer, units)
            units = np.ones(layer.channels)
        model.readout.weight.data = (
            _tensor(readout.table * readout.unit / model._readout_gain).flatten(0, 2).T.contiguous()
        )
        model.readout.bias.data = _tensor(readout.bias)
        return model

    def _readout_table(self) -> Tensor:
        return self._readout_gain * self.readout.weight.T.reshape(*self._regions, -1, self.readout.out_features)

    def forward(self, graphs: Graphs) -> Tensor:
        x = torch.as_tensor(graphs.features * self.rule.edges.feature_units.astype(np.float32)).to(self.readout.weight)
        steps = self.architecture.timesteps
        spikes: list[Tensor] = []
        self.spike_cost = torch.zeros(())
        for stage in self._stages:
            if self.through_spikes:
                stage.eval()  # Every step must see the same normalisation.
            current = stage(x, graphs)
            if not self._has_rates:
                x = current.relu()
            elif self.through_spikes:
                with torch.no_grad():
                    currents = [stage(step, graphs) for step in spikes[1:]] or [current] * (steps - 1)
                    currents.insert(0, steps * current - sum(currents))
                x, spikes = spiking_rate(current, currents, Neuron())
            else:
                x = steady_rate(current, steps)
            if stage.level:
                self.spike_cost = self.spike_cost + x.sum() / max(x.numel(), 1)
        last = graphs.levels[-1]
        regions = regions_of(last.x, last.y, self._cells, self._regions)
        sums, nodes = operations.read_out(x, last, regions, self._readout_table(), graphs.count)
        return sums / nodes + self.readout.bias

    def folded(self) -> GraphNetwork:
        """The float network as plain data, with kernels as tables and batch norm folded into them."""
        layers = tuple(stage.folded(1.0 if self._has_rates else None) for stage in self._stages)
        bias = _numpy(self.readout.bias)
        return GraphNetwork(self.rule, layers, GraphReadout(_numpy(self._readout_table()), bias, np.ones_like(bias)))
