"""PyTorch modules, read by running one small batch and noting each tensor operation on the way.

Tracing at this level sees modules, functional calls and tensor methods alike, and gives a module that is
called twice a node for each call.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from spikewright.errors import SpikewrightError
from spikewright.importers.aten import OPERATIONS, REARRANGEMENTS, Call, Unsupported
from spikewright.network.batches import as_float32
from spikewright.network.graph import INPUT, Network, NetworkBuilder

# More than one sample, so that `squeeze` keeps the batch axis.
_TRACED_SAMPLES = 3
_CHECKED_SAMPLES = 8
_TOLERANCES = {torch.float16: 5e-2, torch.bfloat16: 2e-1}


def import_module(module: nn.Module, samples: np.ndarray) -> Network:
    """The module in evaluation mode, checked against it on `samples`. The module is left as it was."""
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise SpikewrightError(f"the model has no values yet for {name!r}")
        if not torch.isfinite(tensor).all():
            raise SpikewrightError(f"the model's weights hold NaN or infinite values, in {name!r}")
    like = next((tensor for tensor in module.parameters() if tensor.is_floating_point()), torch.empty(0))
    picks = np.arange(_CHECKED_SAMPLES) % len(samples)
    examples = as_float32(samples[picks], what="calibration data")
    forms = [torch.tensor(examples, dtype=like.dtype, device=like.device)]
    if samples.dtype.kind != "f":  # A model that takes integers may treat them otherwise than floats.
        forms.insert(0, torch.tensor(samples[picks].astype(samples.dtype.name), device=like.device))

    with _evaluating(module):
        x, expected = _first_that_runs(module, forms, samples.shape)
        if not isinstance(expected, Tensor):
            raise SpikewrightError(f"the model must return one tensor, not a {type(expected).__name__}")
        with torch.inference_mode():  # Operations then arrive whole, such as `linear` rather than `addmm`.
            network, head = _Tracer(module).trace(x[:_TRACED_SAMPLES].clone())
    imported, expected = head(torch.from_numpy(network.run(examples))).flatten(), expected.cpu().flatten()
    gap = float((imported - expected).abs().max() / expected.abs().max().clamp(min=1e-12))
    if not gap <= _TOLERANCES.get(like.dtype, 1e-3):
        raise SpikewrightError(
            f"the traced network differs from the model by {gap:.1%} of its largest output; the model may be "
            "random, keep state between calls, or change a view of a tensor in place"
        )
    return network


def _first_that_runs(module: nn.Module, forms: list[Tensor], shape: tuple[int, ...]) -> tuple[Tensor, Any]:
    for x in forms:
        try:
            with torch.no_grad():
                return x, module(x.clone())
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
        self._heads: dict[int, tuple[Callable[[Tensor], Tensor], str]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Guarding against Dynamo would import it, which takes seconds.

    def trace(self, x: Tensor) -> tuple[Network, Callable[[Tensor], Tensor]]:
        """The network up to its logits, and the softmax or sigmoid that the module applies to them."""
        self._builder = NetworkBuilder(tuple(x.shape[1:]))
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
        head, _ = self._heads.get(id(output), (torch.clone, ""))
        return self._builder.build(self._nodes[id(output)][1]), head

    def _enter(self, name: str, part: nn.Module, _inputs: Any) -> None:
        self._inside.append((name, part))

    def _leave(self, *_: Any) -> None:
        self._inside.pop()

    def _where(self, operation: str) -> str:
        name, part = self._inside[-1]
        return f"{operation} in layer {name!r} ({type(part).__name__})" if name else f"{operation} in forward()"

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        traced = [leaf for leaf in tree_leaves((args, kwargs)) if id(leaf) in self._nodes]
        if not traced:
            return func(*args, **kwargs)
        operation = func.overloadpacket.__name__.strip("_")
        for tensor in traced:
            if id(tensor) in self._heads:
                if operation not in REARRANGEMENTS:
                    raise SpikewrightError(f"unsupported {self._heads[id(tensor)][1]}: it can only come last")
                result = func(*args, **kwargs)
                self._nodes[id(result)] = result, self._nodes[id(tensor)][1]
                self._heads[id(result)] = self._heads[id(tensor)]
                return result
        try:
            if operation in OPERATIONS:
                return self._record(operation, func, args, kwargs)
            with self:
                result = func.decompose(*args, **kwargs)
            if result is NotImplemented:
                raise Unsupported("only linear layers, pools, ReLU and ReLU6 have a spiking form")
            return result
        except Unsupported as reason:
            raise SpikewrightError(f"unsupported {self._where(operation)}: {reason}") from None

    def _record(self, operation: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        parameters = func._schema.arguments
        arguments = {each.name: each.default_value for each in parameters}
        arguments |= dict(zip(arguments, args, strict=False)) | kwargs
        result = func(*args, **kwargs)
        output = result if isinstance(result, Tensor) else result[0]
        if output.shape[:1] != (_TRACED_SAMPLES,):
            raise Unsupported("it mixes samples; the first axis of the calibration data must be the batch")
        path, part = self._inside[-1]
        name = path if path and not list(part.children()) else f"{path}.{operation}".lstrip(".")
        call = Call(name, arguments, tuple(output.shape[1:]), self._builder, self._node_of)
        self._nodes[id(output)] = output, OPERATIONS[operation](call)
        if call.head is not None:
            self._heads[id(output)] = call.head, self._where(operation)
        return result

    def _node_of(self, value: Any) -> str | None:
        return self._nodes[id(value)][1] if id(value) in self._nodes else None
