"""From NIR's nodes to a graph of float layers that step, with a record of what had to be assumed."""

from collections import deque
from dataclasses import dataclass, replace
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, require_choice, require_count
from spikewright.importers.nir_files import IDENTITY, NirGraph, Node
from spikewright.importers.nir_neurons import Reading, add_neurons, add_threshold, fitted
from spikewright.importers.nir_writers import (
    FIRING,
    NEURONS,
    NORSE_DT,
    WRITERS,
    dynamics,
    floor_of_converted_sinabs,
    likely_writer,
    tau_scale,
    what_may_be_lost,
)
from spikewright.network.float_network import INPUT
from spikewright.network.layers import Add, Affine, Conv, Dense, Reshape, Shape, Slice, Window
from spikewright.network.sequence_graph import Delay, SequenceGraph
from spikewright.network.sequence_numbers import MOST_DELAY

_WINDOW_RANKS = {"Conv1d": 2, "Conv2d": 3, "SumPool2d": 3, "AvgPool2d": 3}
_PLAIN = ("Input", "Output", IDENTITY, "Affine", "Linear", "Scale", "Flatten", "Delay", "Threshold")
_KINDS = (*_PLAIN, *_WINDOW_RANKS, *NEURONS)
_MOST_VALUES = 1 << 24  # that a node sends in a step
_MOST_SPIKES = 255


@dataclass(frozen=True)
class ImportedGraph:
    graph: SequenceGraph
    writer: str
    assumptions: list[str]  # sentences
    doubt: str | None  # the guesses, if any, that depart from NIR's equations and that the file cannot confirm


def import_graph(
    nir: NirGraph,
    dt: float | None = None,
    reset: str | None = None,
    written_by: str | None = None,
    spikes_a_step: int | None = None,
    floor: float | None = None,
) -> ImportedGraph:
    require_choice("reset", reset, (None, "soft", "hard", "refractory"))
    require_choice("written_by", written_by, (None, *WRITERS))
    if floor is not None and not (isinstance(floor, Real) and floor <= 0):
        raise SpikewrightError(f"floor must be a number up to zero, not {floor!r}")
    for name, node in nir.nodes.items():
        if node.kind not in _KINDS:
            raise SpikewrightError(f"its node {name!r} is a {node.kind}, which is not among NIR 1.0.8's nodes")
    dt = _step(nir.metadata.get("dt") if dt is None else dt)
    builder = _Builder(nir)
    # Spikewright's own exports say how they are meant.
    is_own = written_by is None and "input_order" in nir.metadata
    stated = nir.metadata.get("equations", "nir") if is_own else written_by
    writer = stated or likely_writer(nir, dt, any(builder.extra_axes.values()))
    require_choice("the equations that it names", writer, tuple(WRITERS))
    usual = WRITERS[writer]
    if spikes_a_step is None:
        spikes_a_step = (
            1
            if reset not in (None, "soft")
            else nir.metadata.get("spikes_a_step", 1 if is_own else usual.spikes_a_step)
        )
    spikes_a_step = 2 ** require_count("spikes_a_step", spikes_a_step, _MOST_SPIKES).bit_length() - 1
    if floor is None and writer == "sinabs":
        floor = floor_of_converted_sinabs(nir)
    reading = Reading(dt, writer, reset or usual.reset, spikes_a_step, None if floor == -np.inf else floor)
    if spikes_a_step > 1 and (reading.reset != "soft" or writer == "snntorch"):
        raise SpikewrightError("several spikes a step need a soft reset that subtracts at once")
    graph = builder.build(reading)
    habits, doubts = _habits(reading, bool(nir.named(*FIRING)), is_told=not stated), []
    if not stated and reset is None and reading.reset == "soft" and nir.named(*FIRING):
        to_zero = "refractory" if writer == "snntorch" else "hard"
        doubts.append(f"NIR does not record the reset: if the network resets to zero, give the reset {to_zero!r}.")
        if writer == "sinabs" and floor is None:
            doubts.append("Nor does it record min_v_mem, which from_model sets to -1: give that as the floor.")
        if writer == "sinabs" and not nir.named("LIF", "LI"):
            doubts.append("Norse's IAFCell can be exported alike: give 'norse' as its writer.")
    if (scale := tau_scale(nir, writer, dt)) != 1:
        builder.notes.append(f"Its time constants are taken as exported with dt={scale:g}, and so multiplied by that.")
        if not stated and not np.isclose(dt, NORSE_DT):
            doubts += [builder.notes[-1], "If to_nir had another dt, export the network again with dt=1."]
    if not is_own and (loss := what_may_be_lost(nir, writer)):
        builder.notes.append(loss)
        doubts += [loss] * (not stated)
    doubt = " ".join([habits, *doubts]) if doubts else None
    return ImportedGraph(graph, writer, [habits] * (not is_own) + builder.notes, doubt)


def _step(dt: Any) -> float:
    if dt is None:
        raise SpikewrightError(
            "NIR does not say how long a step is, so give dt (--dt), in seconds: snnTorch and SpikingJelly export with "
            "1e-4, Norse and Rockpool run with 1e-3, and Sinabs counts in steps, 1"
        )
    step = np.asarray(dt)
    if step.size != 1 or step.dtype.kind not in "fiu" or not 0 < step.item() < np.inf:
        raise SpikewrightError(f"dt must be a number above zero, not {dt!r}")
    return float(step.item())


def _habits(reading: Reading, fires: bool, is_told: bool) -> str:
    title = WRITERS[reading.writer].title
    parts = ["NIR's equations by Euler's method" if reading.writer == "nir" else f"{title}'s equations"]
    if fires:
        is_late = reading.writer == "snntorch" and reading.reset == "soft"
        parts += [f"a {reading.reset} reset{' that comes a step late' * is_late}"]
        parts += [f"up to {reading.spikes_a_step} spikes a step"] * (reading.spikes_a_step > 1)
        if reading.floor is not None or reading.writer == "sinabs":
            parts += ["no floor under the potential" if reading.floor is None else f"a floor of {reading.floor:g}"]
    reason = f"The graph looks like {title}'s export. " * (is_told and reading.writer != "nir")
    return f"{reason}Its neurons follow {parts[0]}{', with ' * fires}{', '.join(parts[1:])}."


class _Builder:
    def __init__(self, nir: NirGraph) -> None:
        self._nir, self.notes = nir, list[str]()
        self._sources: dict[str, list[str]] = {name: [] for name in nir.nodes}
        self._listeners: dict[str, list[str]] = {name: [] for name in nir.nodes}
        for source, target in sorted(nir.edges):
            self._sources[target].append(source)
            self._listeners[source].append(target)
        self._inputs, self._outputs = nir.named("Input"), nir.named("Output")
        if not self._inputs or not self._outputs:
            raise SpikewrightError(f"it has no {'Output' if self._inputs else 'Input'} node")
        stated = {name: tuple(map(int, nir.nodes[name]["shape"].ravel())) or (1,) for name in self._inputs}
        self._shapes = {name: shape[-self._rank_wanted(name, shape) :] for name, shape in stated.items()}
        self.extra_axes = {name: len(stated[name]) - len(self._shapes[name]) for name in stated}
        for name, shape in self._shapes.items():
            _require_grid(shape, f"its input {name!r}")
            if self.extra_axes[name]:
                self.notes.append(
                    f"Of the input's shape {stated[name]}, a frame is {shape}; the rest is batch or time."
                )

    def _rank_wanted(self, name: str, shape: Shape) -> int:
        """Exporters copy the input's shape from a sample, with its batch or time. The first layer tells the frame."""
        for _ in self._nir.nodes:
            node = self._nir.nodes[name]
            if node.kind in ("Affine", "Linear") and node["weight"].shape[-1:] == shape[-1:]:
                return max(node["weight"].ndim - 1, 1)
            if node.kind in _WINDOW_RANKS:
                return _WINDOW_RANKS[node.kind]
            if node.kind == "Flatten" and "input_type" in node.fields:
                return min(node["input_type"].size, 3)
            if node.kind == "Flatten":
                return min(len(shape[int(node.get("start_dim", 1)) :]) or 1, 3)
            if node.kind in NEURONS and node["r"].size > 1:
                return node["r"].ndim
            if not self._listeners[name] or node.kind in ("Affine", "Linear"):
                break
            name = self._listeners[name][0]
        return len(shape)

    def build(self, reading: Reading) -> SequenceGraph:
        self._reading, shapes = reading, self._shapes
        self._graph = graph = SequenceGraph(reading.dt, shapes[self._inputs[0]])
        self._add_inputs()
        waiting = deque(self._inputs)
        while waiting:
            for name in self._listeners[source := waiting.popleft()]:
                if name not in shapes:
                    try:
                        shapes[name] = self._add_node(name, shapes[source])
                        _require_grid(shapes[name], "its output")
                    except SpikewrightError as error:
                        raise SpikewrightError(f"node {name!r} ({self._nir.nodes[name].kind}): {error}") from None
                    waiting.append(name)
        for name, sources in self._sources.items():
            if name not in shapes and (name in self._outputs or any(map(shapes.get, self._listeners[name]))):
                raise SpikewrightError(f"no path leads from the input to its node {name!r}")
            heard = sorted({shapes[each] for each in sources if each in shapes})
            if len(set(map(prod, heard))) > 1:
                raise SpikewrightError(f"its node {name!r} adds up the unlike shapes {heard[0]} and {heard[-1]}")
        graph.output = self._joined_outputs()
        return graph

    def _add_inputs(self) -> None:
        graph, sizes = self._graph, [prod(self._shapes[name]) for name in self._inputs]
        if len(sizes) > 1:
            graph.input_shape = (sum(sizes),)
            self.notes.append(f"A frame holds the inputs {', '.join(self._inputs)}, flattened and side by side.")
        for index, name in enumerate(self._inputs):
            part = Slice((sum(sizes[:index]),), (1,), (sizes[index],)) if len(sizes) > 1 else Add()
            graph.add(_own(name), Reshape(self._shapes[name]), [graph.add(f"{name} (part)", part, [INPUT])])

    def _joined_outputs(self) -> str:
        graph, sizes = self._graph, [prod(self._shapes[name]) for name in self._outputs]
        if len(sizes) == 1:
            return _own(self._outputs[0])
        self.notes.append(f"The output holds {', '.join(self._outputs)}, flattened and side by side.")
        parts = []
        for index, name in enumerate(self._outputs):
            flat = graph.add(f"{name} (flat)", Reshape((sizes[index],)), [_own(name)])
            parts.append(graph.add(f"{name} (part)", Slice((-sum(sizes[:index]),), (1,), (sum(sizes),)), [flat]))
        return graph.add("(outputs)", Add(), parts)

    def _add_node(self, name: str, shape: Shape) -> Shape:
        """Gives the shape of what it sends."""
        graph, reading, node = self._graph, self._reading, self._nir.nodes[name]
        name, sources = _own(name), list(map(_own, self._sources[name]))
        if len(sources) > 1:  # They may differ in axes of length one.
            sources = [graph.add(f"{name} (from {each})", Reshape(shape), [each]) for each in sources]
        if node.kind in NEURONS:
            add_neurons(
                graph, name, sources, node, dynamics(self._nir, node, reading.writer, reading.dt), reading, shape
            )
        elif node.kind == "Threshold":
            add_threshold(graph, name, sources, fitted(node["threshold"], shape), is_strict=True)
        elif node.kind == "Delay":
            graph.add(name, Delay(self._steps(name, fitted(node["delay"], shape))), sources)
        elif node.kind == "Scale":
            graph.add(name, Affine(fitted(node["scale"], shape), np.zeros(())), sources)
        elif node.kind == "Flatten":
            graph.add(name, Reshape(shape := _flattened(node, shape, max(self.extra_axes.values()))), sources)
        elif node.kind in _WINDOW_RANKS:
            graph.add(name, conv := _convolution(node, shape), sources)
            shape = (len(conv.weight), *conv.window.output_size(shape))
        elif node.kind in ("Affine", "Linear"):
            flat = graph.add(f"{name} (flat)", Reshape((prod(shape),)), sources)
            dense, shape = _dense(node, shape)
            graph.add(name, Reshape(shape), [graph.add(f"{name} (weights)", dense, [flat])])
        else:
            graph.add(name, Add(), sources)
        return shape

    def _steps(self, name: str, seconds: np.ndarray) -> np.ndarray:
        steps = seconds / self._reading.dt
        if not 0 <= steps.min() <= steps.max() <= MOST_DELAY:
            raise SpikewrightError(f"its delays take {steps.min():g} to {steps.max():g} steps, not 0 to {MOST_DELAY:,}")
        if not np.allclose(steps, np.rint(steps), 1e-6, 1e-3):
            self.notes.append(f"The delays of {name!r} are rounded to whole steps.")
        return np.rint(steps).astype(int)


def _own(name: str) -> str:
    """A node's name, kept apart from the one that stands for a circuit's input."""
    return f"{name} (node)" if name == INPUT else name


def _require_grid(shape: Shape, what: str) -> None:
    if len(shape) > 3 or min(shape) < 1 or prod(shape) > _MOST_VALUES:
        raise SpikewrightError(f"{what} has the shape {shape}, not 1 to {_MOST_VALUES:,} values on up to three axes")


def _flattened(node: Node, shape: Shape, extra_axes: int) -> Shape:
    ends = int(node.get("start_dim", 1)), int(node.get("end_dim", -1))
    start, end = (max(each - extra_axes if each >= 0 else each + len(shape), 0) for each in ends)
    return (*shape[:start], prod(shape[start : end + 1]), *shape[end + 1 :]) if start <= end else shape


def _dense(node: Node, shape: Shape) -> tuple[Dense, Shape]:
    """As one matrix over the flattened input. NIR's weights may be a stack of matrices, one for each row of it."""
    weight = node["weight"]
    if weight.ndim == 2 and weight.shape[1] == prod(shape):
        return Dense(weight, fitted(node.get("bias", 0), weight.shape[:1])), weight.shape[:1]
    if weight.ndim < 2 or weight.shape[-1] != shape[-1] or weight.shape[:-2] not in ((), shape[:-1]):
        raise SpikewrightError(f"its weights have the shape {weight.shape}, and its input {shape}")
    from scipy.linalg import block_diag

    output = (*shape[:-1], weight.shape[-2])
    if prod(output) * prod(shape) > _MOST_VALUES:
        raise SpikewrightError(f"its weights are too many once they are repeated for each row of {shape}")
    blocks = np.broadcast_to(weight, (*output, shape[-1])).reshape(-1, *weight.shape[-2:])
    return Dense(block_diag(*blocks), fitted(node.get("bias", 0), output).ravel()), output


def _convolution(node: Node, shape: Shape) -> Conv:
    """A pool is a convolution of each channel alone."""
    axes, is_pool = _WINDOW_RANKS[node.kind] - 1, "Pool" in node.kind

    def each_axis(name: str, default: int) -> Shape:
        return tuple(np.broadcast_to(node.get(name, default), axes).astype(int).tolist())

    if len(shape) != axes + 1:
        raise SpikewrightError(f"it takes channels on {axes} axes, and its input has the shape {shape}")
    size = each_axis("kernel_size", 0) if is_pool else node["weight"].shape[2:]
    stride, dilation = each_axis("stride", 1), each_axis("dilation", 1)
    if len(size) != axes or min(*size, *stride, *dilation) < 1:
        raise SpikewrightError(f"it has a kernel of {size}, a stride of {stride} and a dilation of {dilation}")
    window = Window(size, stride, dilation, (0,) * axes, (0,) * axes)
    if not isinstance(padding := node.fields.get("padding"), str):
        window = replace(window, padding_before=each_axis("padding", 0), padding_after=each_axis("padding", 0))
    elif padding == "same":
        reach = (np.array(size) - 1) * dilation
        window = replace(
            window, padding_before=tuple((reach // 2).tolist()), padding_after=tuple((-(-reach // 2)).tolist())
        )
    else:
        require_choice("its padding", padding, ("same", "valid"))
    _require_grid((shape[0], *window.output_size(shape)), "its output")
    if is_pool:
        weight = np.full((shape[0], 1, *size), 1 / prod(size) if node.kind == "AvgPool2d" else 1.0)
        return Conv(weight, np.zeros(shape[0]), window, shape[0])
    weight, groups = node["weight"], int(node.get("groups", 1))
    if weight.shape[1] * groups != shape[0] or len(weight) % groups:
        raise SpikewrightError(f"its weights have the shape {weight.shape} in {groups} groups, and its input {shape}")
    return Conv(weight, fitted(node.get("bias", 0), weight.shape[:1]), window, groups)
