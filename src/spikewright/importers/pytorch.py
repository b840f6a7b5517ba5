"""PyTorch modules, read by running one small batch and noting each tensor operation on the way.

Tracing at this level sees modules, functional calls and tensor methods alike, and gives a module that is
called twice a node for each call.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from spikewright.errors import SpikewrightError
from spikewright.importers.aten import OPERATIONS, Call
from spikewright.importers.builder import NO_SPIKING_FORM, Builder, Unsupported, require_same_outputs
from spikewright.network.batches import as_float32
from spikewright.network.float_network import INPUT, Network

# More than one, so that `squeeze` keeps the batch axis, and unlike any usual size of another axis.
_TRACED_SAMPLES = 7
_TOLERANCES = {torch.float16: 5e-2, torch.bfloat16: 2e-1}


def import_module(module: nn.Module, samples: np.ndarray, batch: int = _TRACED_SAMPLES) -> Network:
    """The module in evaluation mode, checked against it on `batch` samples. The module is left as it was."""
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise SpikewrightError(f"the model has no values yet for {name!r}")
        if not torch.isfinite(tensor).all():
            raise SpikewrightError(f"the model's weights hold NaN or infinite values, in {name!r}")
    like = next((tensor for tensor in module.parameters() if tensor.is_floating_point()), torch.empty(0))
    picks = np.arange(batch) % len(samples)
    examples = as_float32(samples[picks], what="calibration data")
    forms = [torch.tensor(examples, dtype=like.dtype, device=like.device)]
    if samples.dtype.kind != "f":  # A model that takes integers may treat them otherwise than floats.
        forms.insert(0, torch.tensor(samples[picks].astype(samples.dtype.name), device=like.device))

    with _evaluating(module):
        x, expected = _first_that_runs(module, forms, samples.shape)
        if not isinstance(expected, Tensor):
            raise SpikewrightError(f"the model must return one tensor, not a {type(expected).__name__}")
        with torch.inference_mode():  # Operations then arrive whole, such as `linear` rather than `addmm`.
            network, whole = _Tracer(module).trace(x.clone())
    hint = "the model may be random, keep state between calls, or change a view of a tensor in place"
    require_same_outputs(whole, examples, expected.float().cpu().numpy(), hint, _TOLERANCES.get(like.dtype, 1e-3))
    return network


def _first_that_runs(module: nn.Module, forms: list[Tensor], shape: tuple[int, ...]) -> tuple[Tensor, Any]:
    for x in forms:
        try:
            with torch.no_grad():
                return x, module(x.clone())
        except SpikewrightError:
            raise
        except Exception as error:  # The user's own code may raise anything.
            failure = error
    raise SpikewrightError(f"the model does not run on calibration data of shape {shape}: {failure}") from failure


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

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Guarding against Dynamo would import it, which takes seconds.

    def trace(self, x: Tensor) -> tuple[Network, Network]:
        """The network up to its logits, and the whole one."""
        self._builder, self._batch = Builder(tuple(x.shape[1:])), len(x)
        self._nodes[id(x)] = x, INPUT
        with ExitStack() as hooks:
            for name, part in self._module.named_modules():
                if not isinstance(part, torch.jit.ScriptModule):
                    hooks.enter_context(part.register_forward_pre_hook(partial(self._enter, name)))
                    hooks.enter_context(part.register_forward_hook(self._leave))
            with self:
                output = self._module(x)
        if id(output) not in self._nodes:
            raise SpikewrightError("the model's output could not be traced to its input through tensor operations")
        return self._builder.build(self._nodes[id(output)][1])

    def _enter(self, name: str, part: nn.Module, _inputs: Any) -> None:
        self._inside.append((name, part))

    def _leave(self, *_: Any) -> None:
        self._inside.pop()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not any(id(leaf) in self._nodes for leaf in tree_leaves((args, kwargs))):
            return func(*args, **kwargs)
        operation, (path, part) = func.overloadpacket.__name__.strip("_"), self._inside[-1]
        # An exported program is one module, which says what layer it has come to.
        path, kind = getattr(part, "current_layer", (path, type(part).__name__))
        where = f"{operation} in layer {path!r} ({kind})" if path else f"{operation} in forward()"
        try:
            if operation in OPERATIONS:
                self._builder.where = where
                self._builder.name = path if path and not list(part.children()) else f"{path}.{operation}".lstrip(".")
                return self._record(operation, func, args, kwargs)
            with self:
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
        if output.numel():  # An empty slice is as good as a constant.
            # A batch of one may be squeezed away; nothing can be mixed with it.
            if output.shape[:1] != (self._batch,) and self._batch > 1:
                raise Unsupported("it mixes samples; the first axis of the calibration data must be the batch")
            call.shape = tuple(output.shape[output.shape[:1] == (self._batch,) :])
            self._nodes[id(output)] = output, OPERATIONS[operation](self._builder, call)
        return result

    def _translated(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._nodes[id(value)][1] if id(value) in self._nodes else value.detach().float().cpu().numpy()
        if isinstance(value, list | tuple):
            return list(map(self._translated, value))
        return [value] if isinstance(value, str) else value
