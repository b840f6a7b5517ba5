"""A graph network on events in the form that trains: spline kernels and batch norm."""

from dataclasses import dataclass
from math import ceil
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from spikewright.engine.events import operations
from spikewright.engine.events.batch import Graphs, Level
from spikewright.network.event_graph import DIRECTIONS, DISTANCE_LEVELS, GraphRule, PastEdges
from spikewright.network.graph_network import (
    BOX_OUTPUTS,
    COUNT_LEVELS,
    ClusterPool,
    GraphConv,
    GraphDetector,
    GraphLayer,
    GraphNetwork,
    GraphReadout,
    bias_rows,
    cell_counts,
    regions_of,
)
from spikewright.network.neurons import IntegrateAndFire
from spikewright.training.spiking import spiking_rate, steady_rate
from spikewright.training.splines import spline_basis

_DETECTOR_GAIN = 2.0
_DETECTOR_SHARE, _READOUT_SHARE = 0.5, 0.7  # of a box's logits, once the two are blended


@dataclass(frozen=True)
class Architecture:
    """The layers to train, and how they work.

    Attributes:
        widths: The channels of each level's convolutions: on events first, then on the clusters of each pool.
        pool_sizes: The side of each level's clusters, in cells of the level below.
        regions: How many parts the readout tells apart along each side of the area.
        timesteps: The steps that the converted network runs.
        aggregation: How a convolution combines a node's neighbours. Sums over clusters are kept between predictions.
        activation: "rate" is the firing rate of neurons over those steps; "relu" needs calibration to convert.
        learns_pools: Whether a pool has batch norm and a bias for its cluster's size, or is a plain mean.
        object_sizes: For a network that finds objects, and can answer "none of these": the least and the most pixels
            along an object's longer side.
        background: The class that stands for "none of these", if there is one.
        cluster_kernel: What a kernel between clusters depends on: where the neighbour lies, or only how far.
    """

    widths: tuple[tuple[int, ...], ...]
    pool_sizes: tuple[int, ...]
    regions: int
    timesteps: int
    aggregation: Literal["sum", "mean"] = "sum"
    activation: Literal["rate", "relu"] = "rate"
    learns_pools: bool = True
    object_sizes: tuple[int, int] | None = None
    background: int | None = None
    cluster_kernel: Literal["direction", "distance"] = "direction"


def _tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(array, dtype=torch.float32).contiguous()


def _numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().astype(np.float32)


def kernel_basis(rule: GraphRule, on_events: bool, cluster_kernel: str = "direction") -> np.ndarray:
    """The spline basis at each edge attribute. On events: of distance in the paper's graph, else of (dx, dy, age)."""
    edges = rule.edges
    if not on_events and cluster_kernel == "direction":
        return spline_basis((DIRECTIONS + 1) / 2, [3, 3])
    if not (on_events and isinstance(edges, PastEdges)):
        lengths = (np.arange(DISTANCE_LEVELS) + 0.5) / DISTANCE_LEVELS if on_events else np.hypot(*DIRECTIONS.T) - 1
        return spline_basis(lengths[:, None] / lengths.max(), [4 if on_events else 2])
    ages, reach = len(edges.age_limits) + 1, max(ceil(edges.radius) - 1, 1)
    places = np.repeat(edges.offsets / (2 * reach) + 0.5, ages, axis=0)
    pseudo = np.column_stack([places, np.tile(np.linspace(0, 1, ages), len(edges.offsets))])
    return spline_basis(pseudo, [5, 5, 3])


class _SplineConv(nn.Module):
    basis: Tensor

    def __init__(self, basis: np.ndarray, inputs: int, outputs: int, aggregation: str, keeps_sums: bool) -> None:
        super().__init__()
        self.register_buffer("basis", torch.tensor(basis, dtype=torch.float32), persistent=False)
        self.aggregation, self.keeps_sums = aggregation, keeps_sums
        spread = (inputs * (2 if aggregation == "mean" else 8)) ** -0.5
        self.weight = nn.Parameter(torch.randn(outputs, inputs, basis.shape[1]) * spread)
        self.root = nn.Parameter(torch.randn(outputs, inputs) * spread)

    def table(self) -> Tensor:
        return torch.einsum("ak,oik->aio", self.basis, self.weight)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        return operations.convolve(x, level, self.table(), self.root.T, self.aggregation)

    def scaled(self, x: Tensor, level: Level, gain: Tensor, shift: Tensor) -> Tensor:
        return operations.convolve(x, level, self.table() * gain, self.root.T * gain, self.aggregation).add_(shift)

    def folded(self, gain: Tensor, shift: Tensor) -> GraphConv:
        table, root = _numpy(self.table() * gain), _numpy(self.root.T * gain)
        return GraphConv(table, root, _numpy(shift), self.aggregation, self.keeps_sums)


class _Pool(nn.Module):
    def __init__(self, size: int, channels: int, rows: int, has_bias: bool) -> None:
        super().__init__()
        self.size, ages = size, rows // COUNT_LEVELS
        ramp = torch.linspace(0, 1, COUNT_LEVELS)[:, None] * torch.rand(channels) * has_bias
        self.size_bias = nn.Parameter(ramp, requires_grad=has_bias)
        self.age_bias = None
        if ages > 1:
            ramp = torch.linspace(-0.25, 0.25, ages)[:, None, None] * torch.randn(channels) * has_bias
            self.age_bias = nn.Parameter(ramp, requires_grad=has_bias)

    def bias(self) -> Tensor:
        return self.size_bias if self.age_bias is None else (self.age_bias + self.size_bias).flatten(0, 1)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        return operations.pool(x, level, x.new_ones(1), self.bias())

    def scaled(self, x: Tensor, level: Level, gain: Tensor, shift: Tensor) -> Tensor:
        return operations.pool(x, level, gain, self.bias() * gain + shift)

    def folded(self, gain: Tensor, shift: Tensor) -> ClusterPool:
        return ClusterPool(self.size, _numpy(gain), _numpy(self.bias() * gain + shift))


class _Stage(nn.Module):
    def __init__(self, name: str, level: int, linear: _SplineConv | _Pool, channels: int, normed: bool) -> None:
        super().__init__()
        self.name, self.level, self.linear, self.channels = name, level, linear, channels
        self.norm = nn.BatchNorm1d(channels) if normed else None

    def forward(self, x: Tensor, graphs: Graphs) -> Tensor:
        level = graphs.levels[self.level]
        # One node has no variance; such a batch uses the running figures.
        if self.norm is not None and self.norm.training and len(level) > 1:
            return self.norm(self.linear(x, level))
        return self.linear.scaled(x, level, *self._gain_and_shift())  # Scaling the weights saves passes over the nodes.

    def resume(self, layer: GraphLayer, input_units: np.ndarray) -> None:
        """Start from an integer layer's weights. The batch norm becomes the gain that makes its threshold one."""
        assert self.norm is not None
        assert self.norm.running_var is not None
        operation, threshold = layer.operation, np.asarray(layer.threshold)
        if isinstance(operation, ClusterPool):
            gain = np.where(operation.gain, operation.gain, 1)
            assert isinstance(self.linear, _Pool)
            self.linear.size_bias, self.linear.age_bias = nn.Parameter(_tensor(operation.bias / gain)), None
            shift = 0 * threshold
        else:
            assert isinstance(self.linear, _SplineConv)
            self.linear.aggregation, self.linear.keeps_sums = operation.aggregation, operation.keeps_sums
            # Adam's steps have one size for all weights, so each channel's are scaled to about one.
            table, root = (each / input_units[:, None] for each in (operation.table, operation.root))
            gain, shift = np.sqrt((table**2).mean(axis=(0, 1))) + 1, operation.bias
            self.linear.basis = torch.eye(len(table))
            self.linear.weight, self.linear.root = (nn.Parameter(_tensor((each / gain).T)) for each in (table, root))
        self.norm.running_var.copy_(_tensor((threshold / gain) ** 2 - self.norm.eps))
        self.norm.weight.data, self.norm.bias.data = _tensor(np.sign(gain)), _tensor(shift / threshold)

    def _gain_and_shift(self) -> tuple[Tensor, Tensor]:
        if self.norm is None:
            like = next(self.linear.parameters())
            return like.new_ones(self.channels), like.new_zeros(self.channels)
        assert self.norm.running_var is not None
        assert self.norm.running_mean is not None
        gain = self.norm.weight / torch.sqrt(self.norm.running_var + self.norm.eps)
        return gain, self.norm.bias - gain * self.norm.running_mean

    def folded(self, cap: float | None) -> GraphLayer:
        return GraphLayer(self.name, self.linear.folded(*self._gain_and_shift()), cap)


class TrainableGraphNetwork(nn.Module):
    """The PyTorch module that trains. `folded` gives it as a `GraphNetwork`, and `resuming` goes the other way.

    Attributes:
        through_spikes: Whether "rate" activations come from running true neurons, or from rounding the current.
        spike_cost: After a forward pass, the sum of the cluster layers' mean rates. Their spikes set what an event
            costs; those among events are sent only once.
        node_outputs: After a forward pass, the detector's outputs for each node of the last level.
    """

    def __init__(self, rule: GraphRule, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.rule, self.architecture = rule, architecture
        self.through_spikes, self.spike_cost = False, torch.zeros(())
        self._is_resumed = False
        self._has_rates = architecture.activation == "rate"
        channels, aggregation, stages = len(rule.features.units), architecture.aggregation, []
        for level, widths in enumerate(architecture.widths):
            if level:
                size, rows = architecture.pool_sizes[level - 1], bias_rows(rule, level)
                pool = _Pool(size, channels, rows, has_bias=architecture.learns_pools)
                stages.append(_Stage(f"pool{level}", level, pool, channels, normed=architecture.learns_pools))
            for width in widths:
                basis = kernel_basis(rule, level == 0, architecture.cluster_kernel)
                conv = _SplineConv(basis, channels, width, aggregation, keeps_sums=level > 0 and aggregation == "sum")
                stages.append(_Stage(f"conv{len(stages) - level + 1}", level, conv, width, normed=True))
                channels = width
        self._stages = stages
        self.stages = nn.ModuleList(stages)
        for norm in (stage.norm for stage in stages if stage.norm is not None and self._has_rates):
            nn.init.constant_(norm.weight, 0.5)  # Rates saturate at one.
        self._cells = cell_counts(rule, list(architecture.pool_sizes))
        self._regions = tuple(min(architecture.regions, cells) for cells in reversed(self._cells))
        self.readout = nn.Linear(self._regions[0] * self._regions[1] * channels, classes)
        # A mean of activations is small, and a readout that had to grow to match would hold training back.
        self._readout_gain = 4.0 * (architecture.regions if self._has_rates else 1)
        self.detector = nn.Linear(channels, classes + BOX_OUTPUTS) if architecture.object_sizes else None
        self.rejects = self.detector is not None and architecture.background is None
        self.node_outputs = torch.zeros(())
        self._top_nodes = torch.zeros(()), np.zeros(0, int)  # their rates and regions, in the latest forward pass

    @staticmethod
    def resuming(network: GraphNetwork) -> "TrainableGraphNetwork":
        """An integer network, to be trained further through its spikes. Each kernel table is free to change."""
        convolutions = [
            (each.channels, level)
            for each, level in zip(network.layers, network.levels, strict=True)
            if isinstance(each.operation, GraphConv)
        ]
        widths = tuple(
            tuple(width for width, at in convolutions if at == level) for level in range(network.levels[-1] + 1)
        )
        readout, detector = network.readout, network.detector
        architecture = Architecture(
            widths,
            tuple(network.pool_sizes),
            max(readout.table.shape[:2]),
            network.timesteps or 0,
            object_sizes=(detector.smallest, detector.largest) if detector else None,
            background=readout.background,
        )
        with torch.random.fork_rng(devices=[]):
            model = TrainableGraphNetwork(network.rule, architecture, len(readout.bias))
        if network.layers[-1].cap is None:  # Its readout was trained on ReLUs.
            model._readout_gain = 1.0
        model.through_spikes = model._is_resumed = True
        units = network.rule.features.units
        for stage, layer in zip(model._stages, network.layers, strict=True):
            stage.resume(layer, units)
            units = np.ones(layer.channels)
        _resume_readout(model.readout, readout, model._readout_gain)
        if detector and model.detector:
            _resume_readout(model.detector, detector.head, _DETECTOR_GAIN)
        return model

    @torch.no_grad()
    def blend_readout_into_detector(self) -> None:
        """Let the readout have a say in the class of a box, which it can if it ignores position."""
        if self.detector and self._regions == (1, 1):
            weight, bias = self.detector.weight[:-BOX_OUTPUTS], self.detector.bias[:-BOX_OUTPUTS]
            weight.mul_(_DETECTOR_SHARE).add_(_READOUT_SHARE * self._readout_table()[0, 0].T / _DETECTOR_GAIN)
            bias.mul_(_DETECTOR_SHARE).add_(_READOUT_SHARE * self.readout.bias)

    def hidden_kernels(self) -> list[nn.Parameter]:
        """The spline weights of every convolution but the first, whose inputs are few."""
        return [stage.linear.weight for stage in self._stages[1:] if isinstance(stage.linear, _SplineConv)]

    def _readout_table(self) -> Tensor:
        return self._readout_gain * self.readout.weight.T.reshape(*self._regions, -1, self.readout.out_features)

    def forward(self, graphs: Graphs) -> Tensor:
        x = torch.as_tensor(graphs.features * self.rule.features.units.astype(np.float32)).to(self.readout.weight)
        steps = self.architecture.timesteps
        spikes: list[Tensor] = []
        self.spike_cost = torch.zeros(())
        for stage in self._stages:
            if self.through_spikes or self._is_resumed:
                stage.eval()  # Every step must see the same normalisation, and a resumed one holds fixed gains.
            current = stage(x, graphs)
            if not self._has_rates:
                x = current.relu()
            elif self.through_spikes:
                with torch.no_grad():
                    currents = [stage(step, graphs) for step in spikes[1:]] or [current] * (steps - 1)
                    currents.insert(0, steps * current - sum(currents))
                x, spikes = spiking_rate(current, currents, IntegrateAndFire())
            else:
                x = steady_rate(current, steps)
            if stage.level:
                self.spike_cost = self.spike_cost + x.sum() / max(x.numel(), 1)
        last = graphs.levels[-1]
        if self.detector:
            self.node_outputs = nn.functional.linear(x, _DETECTOR_GAIN * self.detector.weight, self.detector.bias)
        # A scene for the detector may reach past the area. Its logits are not used.
        columns, rows = np.minimum(last.x, self._cells[0] - 1), np.minimum(last.y, self._cells[1] - 1)
        regions = regions_of(columns, rows, self._cells, self._regions)
        self._top_nodes = x, regions
        sums, nodes = operations.read_out(x, last, regions, self._readout_table(), graphs.count)
        return sums / nodes + self.readout.bias

    def node_logits(self) -> Tensor:
        """After a forward pass, each node of the last level's own logits, whose mean is its graph's."""
        x, regions = self._top_nodes
        by_region = torch.einsum("nc,rck->nrk", x, self._readout_table().flatten(0, 1))
        return by_region[np.arange(len(x)), regions] + self.readout.bias

    def folded(self) -> GraphNetwork:
        """The float network as plain data, with kernels as tables and batch norm folded into them."""
        layers = tuple(stage.folded(1.0 if self._has_rates else None) for stage in self._stages)
        readout, detector = self._folded_readout(self._readout_table(), self.readout.bias), None
        if self.detector and self.architecture.object_sizes:
            head = self._folded_readout(_DETECTOR_GAIN * self.detector.weight.T[None, None], self.detector.bias)
            detector = GraphDetector(head, *self.architecture.object_sizes)
        return GraphNetwork(self.rule, layers, readout, detector=detector)

    def _folded_readout(self, table: Tensor, bias: Tensor) -> GraphReadout:
        unit = np.ones(len(bias), np.float32)
        return GraphReadout(_numpy(table), _numpy(bias), unit, self.rejects, self.architecture.background)


def _resume_readout(linear: nn.Linear, readout: GraphReadout, gain: float) -> None:
    linear.weight.data = _tensor(readout.table * readout.unit / gain).flatten(0, 2).T.contiguous()
    linear.bias.data = _tensor(readout.bias)
