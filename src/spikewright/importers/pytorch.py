"""PyTorch modules, read by running one small batch and noting each tensor operation on the way.

Tracing at this level sees modules, functional calls and tensor methods alike, and gives a module that is
called twice a node for each call.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import is_dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from spikewright.errors import SpikewrightError
from spikewright.importers.aten import COMPARISONS, OPERATIONS, Call
from spikewright.importers.builder import NO_SPIKING_FORM, Builder
from spikewright.importers.checks import require_same_outputs
from spikewright.importers.graph import Unsupported
from spikewright.network.batches import Inputs, SeveralInputs, as_float32, packed
from spikewright.network.float_network import INPUT, Network

# More than one, so that `squeeze` keeps the batch axis, and unlike any usual size of another axis.
_TRACED_SAMPLES = 7
_RECURRENT = {f"{kind}{part}" for kind in ("gru", "lstm", "rnn_tanh", "rnn_relu") for part in ("", "_cell")}
_INDICES = ":indices"  # in place of a node's name, for the second output of a maximum
_TOLERANCES = {torch.float16: 5e-2, torch.bfloat16: 2e-1}


def input_names(module: nn.Module, samples: Any) -> list[str]:
    """Of a module that takes several inputs, and else none. The samples tell which optional ones are given."""
    parameters = _parameters(module)
    required = [each.name for each in parameters if each.default is each.empty]
    if isinstance(samples, Mapping) and len(samples) > 1:
        named = [each.name for each in parameters if each.name in samples or each.name in required]
        return named if len(named) > 1 else list(samples)
    if isinstance(samples, tuple) and len(samples) > 1 and all(hasattr(each, "shape") for each in samples):
        if len(required) <= len(samples) <= len(parameters):
            return [each.name for each in parameters[: len(samples)]]
        if len(required) < 2 and len({each.shape[1:] for each in samples}) > 1:  # They cannot be batches of one input.
            return [str(index) for index in range(len(samples))]
    return required if len(required) > 1 else []


def _parameters(module: nn.Module) -> list[inspect.Parameter]:
    if isinstance(module, torch.jit.ScriptModule):
        kind, arguments = inspect.Parameter.POSITIONAL_OR_KEYWORD, module.forward.schema.arguments[1:]  # type: ignore[attr-defined]
        defaults = [{"default": None} if each.has_default_value() else {} for each in arguments]
        return [
            inspect.Parameter(each.name, kind, **default) for each, default in zip(arguments, defaults, strict=True)
        ]
    parameters = inspect.signature(module.forward).parameters.values()
    return [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def _called(module: nn.Module, inputs: dict[str, Tensor]) -> Any:
    """Several inputs are the arguments of `forward` or, where it has only one, a tuple or dict in that."""
    names, tensors = [each.name for each in _parameters(module)], list(inputs.values())
    is_tuple = all(map(str.isdigit, inputs))
    if len(inputs) == 1 or list(inputs) == names[: len(inputs)] or (is_tuple and not names):
        return module(*tensors)
    if inputs.keys() <= set(names) or not names:
        return module(**inputs)
    return module(tuple(tensors) if is_tuple else inputs)


def _named_outputs(output: Any) -> dict[str, Tensor]:
    """The tensors in any nest of tuples, lists and dicts, named by their keys and indices."""
    if isinstance(output, Tensor):
        return {"": output}
    if hasattr(output, "_asdict") or is_dataclass(output):
        output = output._asdict() if isinstance(output, tuple) else vars(output)  # type: ignore[attr-defined]
    if not isinstance(output, Mapping | list | tuple):
        raise SpikewrightError(f"the model must return tensors, not a {type(output).__name__}")
    items = output.items() if isinstance(output, Mapping) else enumerate(output)
    return {
        f"{key}.{inner}".rstrip("."): tensor
        for key, item in items
        if item is not None
        for inner, tensor in _named_outputs(item).items()
    }


def import_module(module: nn.Module, samples: Inputs, batch: int = _TRACED_SAMPLES) -> Network:
    """The module in evaluation mode, checked against it on `batch` samples. The module is left as it was."""
    if isinstance(samples, np.ndarray) and (names := input_names(module, samples)):
        raise SeveralInputs.of(names, "calibration data")
    arrays = {INPUT: samples} if isinstance(samples, np.ndarray) else samples
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise SpikewrightError(f"the model has no values yet for {name!r}")
        if not torch.isfinite(tensor).all():
            raise SpikewrightError(f"the model's weights hold NaN or infinite values, in {name!r}")
    like = next((tensor for tensor in module.parameters() if tensor.is_floating_point()), torch.empty(0))
    # The check takes other samples than the trace, which shows up any value that was read out of them as a constant.
    traced, checked = (
        {name: x[(first + np.arange(batch)) % len(x)] for name, x in arrays.items()} for first in (0, batch)
    )
    examples = as_float32(packed(checked.values()), what="calibration data")
    # A model that takes integers may treat them otherwise than floats.
    for is_integer in (True, False) if any(x.dtype.kind != "f" for x in arrays.values()) else (False,):
        x, other = ({name: _tensor(x, like, is_integer) for name, x in each.items()} for each in (traced, checked))
        with _evaluating(module):
            expected = _output_or_error(partial(_called, module), other)
        if not isinstance(expected, Exception):
            break

    # Operations arrive whole in inference mode, such as `linear` rather than `addmm`.
    with _evaluating(module), torch.inference_mode():
        if isinstance(expected, Exception):
            _output_or_error(_Tracer(module).run, x)  # An unsupported layer before the failure is the likelier cause.
            shapes = " and ".join(str(each.shape) for each in arrays.values())
            raise SpikewrightError(
                f"the model does not run on calibration data of shape {shapes}: {expected}"
            ) from expected
        network, whole = _Tracer(module).trace(_copies(x))
    expected = packed(y.float().cpu().numpy().reshape(batch, -1) for y in _named_outputs(expected).values())
    hint = "the model may be random, keep state between calls, compute in NumPy, or change a view of a tensor in place"
    require_same_outputs(whole, examples, expected, hint, _TOLERANCES.get(like.dtype, 1e-3))
    return network


def _tensor(samples: np.ndarray, like: Tensor, is_integer: bool) -> Tensor:
    if is_integer and samples.dtype.kind != "f":
        return torch.tensor(samples.astype(samples.dtype.name), device=like.device)
    return torch.tensor(as_float32(samples, what="calibration data"), dtype=like.dtype, device=like.device)


def _copies(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: x.clone() for name, x in inputs.items()}


def _output_or_error(run: Callable[[dict[str, Tensor]], Any], x: dict[str, Tensor]) -> Any:
    try:
        with torch.no_grad():
            return run(_copies(x))
    except SpikewrightError:
        raise
    except Exception as error:  # The user's own code may raise anything.
        return error


def _split(x: Tensor, sizes: int | Sequence[int], dim: int = 0) -> list[Tensor]:
    """As slices, each of which is traced."""
    ends = range(sizes, x.shape[dim] + sizes, sizes) if isinstance(sizes, int) else accumulate(sizes)
    return [torch.ops.aten.slice(x, dim, start, end) for start, end in pairwise([0, *ends])]


def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return torch.cat([each.unsqueeze(dim) for each in tensors], dim)


def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


_SPELLED_OUT: dict[str, Callable[..., Any]] = {
    "split": _split,
    "split_with_sizes": _split,
    "stack": _stack,
    "unbind": _unbind,
}


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.eval()
        yield
    finally:
        for part, training in modes:
            part.training = training


class _Tracer(TorchDispatchMode):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._module = module
        self._inside = [("", module)]
        # Holding each tensor keeps its id from being reused.
        self._nodes: dict[int, tuple[Tensor, str]] = {}
        self._mixing: str | None = None  # where samples first left the first axis

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Guarding against Dynamo would import it, which takes seconds.

    def trace(self, x: dict[str, Tensor]) -> tuple[Network, Network]:
        """The network up to its logits, and the whole one."""
        output = self.run(x)
        if self._mixing:
            raise SpikewrightError(f"unsupported {self._mixing}: it mixes samples, or moves them off the first axis")
        outputs = _named_outputs(output)
        if not outputs or any(id(y) not in self._nodes for y in outputs.values()):
            raise SpikewrightError("the model's output could not be traced to its input through tensor operations")
        ends = {name: self._nodes[id(y)][1] for name, y in outputs.items()}
        if _INDICES in ends.values():
            raise SpikewrightError("the model must return values, not the indices of the largest ones")
        return self._builder.build(ends)

    def run(self, inputs: dict[str, Tensor]) -> Any:
        self._builder = Builder({name: tuple(x.shape[1:]) for name, x in inputs.items()})
        for x, node in zip(inputs.values(), self._builder.inputs, strict=True):
            self._nodes[id(x)], self._batch = (x, node), len(x)
        with ExitStack() as hooks:
            for name, part in self._module.named_modules():
                if not isinstance(part, torch.jit.ScriptModule):
                    hooks.enter_context(part.register_forward_pre_hook(partial(self._enter, name)))
                    hooks.enter_context(part.register_forward_hook(self._leave))
            with self:
                return _called(self._module, inputs)

    def _enter(self, name: str, part: nn.Module, _inputs: Any) -> None:
        self._inside.append((name, part))

    def _leave(self, *_: Any) -> None:
        self._inside.pop()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        sources = [self._nodes[id(leaf)][1] for leaf in tree_leaves((args, kwargs)) if id(leaf) in self._nodes]
        if not sources:
            return func(*args, **kwargs)
        operation, (path, part) = func.overloadpacket.__name__.strip("_"), self._inside[-1]
        # An exported program is one module, which says what layer it has come to.
        path, kind = getattr(part, "current_layer", (path, type(part).__name__))
        where = f"{operation} in layer {path!r} ({kind})" if path else f"{operation} in forward()"
        try:
            if operation in _RECURRENT:
                raise Unsupported(f"it is recurrent, and {NO_SPIKING_FORM}")
            if _INDICES in sources:
                raise Unsupported("it takes the indices of a maximum, which spikes do not carry")
            if operation in ("is_nonzero", "item", "local_scalar_dense"):
                raise Unsupported("it reads a value out of an activation, as control flow that depends on data does")
            if operation in OPERATIONS:
                self._builder.where = where
                self._builder.name = path if path and not list(part.children()) else f"{path}.{operation}".lstrip(".")
                return self._record(operation, func, args, kwargs)
            with self:
                if operation in _SPELLED_OUT:
                    return _SPELLED_OUT[operation](*args, **kwargs)
                result = func.decompose(*args, **kwargs)
            if result is NotImplemented:
                raise Unsupported(NO_SPIKING_FORM)
            return result
        except Unsupported as reason:
            raise SpikewrightError(f"unsupported {where}: {reason}") from None

    def _record(self, operation: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        arguments = {each.name: each.default_value for each in func._schema.arguments}
        arguments |= dict(zip(arguments, args, strict=False)) | kwargs
        call = Call({name: self._translated(value) for name, value in arguments.items()})
        result = func(*args, **kwargs)
        output = result if isinstance(result, Tensor) else result[0]
        if not output.numel():  # An empty slice is as good as a constant.
            return result
        # A batch of one may be squeezed away; nothing can be mixed with it.
        if output.shape[:1] != (self._batch,) and self._batch > 1:
            self._mixing = self._mixing or self._builder.where
        if self._mixing:  # The run goes on, to name any recurrent or attention layer that the axes were turned for.
            self._nodes[id(output)] = output, INPUT
            return result
        takes_floats = any(isinstance(each, Tensor) and each.is_floating_point() for each in args)
        if takes_floats and not output.is_floating_point() and operation not in COMPARISONS:
            raise Unsupported("it rounds to integers")
        call.shape = tuple(output.shape[output.shape[:1] == (self._batch,) :])
        self._nodes[id(output)] = output, OPERATIONS[operation](self._builder, call)
        if operation.startswith(("max", "adaptive_max")) and output is not result:
            self._nodes[id(result[1])] = result[1], _INDICES
        return result

    def _translated(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._nodes[id(value)][1] if id(value) in self._nodes else value.detach().float().cpu().numpy()
        if isinstance(value, list | tuple):
            return list(map(self._translated, value))
        return [value] if isinstance(value, str) else value
