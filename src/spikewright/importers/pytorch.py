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
from spikewright.importers.aten import OPERATIONS, Call
from spikewright.importers.builder import NO_SPIKING_FORM, Builder, Unsupported, require_same_outputs
from spikewright.network.batches import as_float32
from spikewright.network.float_network import INPUT, Network

# More than one, so that `squeeze` keeps the batch axis, and unlike any usual size of another axis.
_TRACED_SAMPLES = 7
_RECURRENT = {f"{kind}{part}" for kind in ("gru", "lstm", "rnn_tanh", "rnn_relu") for part in ("", "_cell")}
_INDICES = ":indices"  # in place of a node's name, for the second output of a maximum
_TOLERANCES = {torch.float16: 5e-2, torch.bfloat16: 2e-1}


def import_module(module: nn.Module, samples: np.ndarray, batch: int = _TRACED_SAMPLES) -> Network:
    """The module in evaluation mode, checked against it on `batch` samples. The module is left as it was."""
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise SpikewrightError(f"the model has no values yet for {name!r}")
        if not torch.isfinite(tensor).all():
            raise SpikewrightError(f"the model's weights hold NaN or infinite values, in {name!r}")
    like = next((tensor for tensor in module.parameters() if tensor.is_floating_point()), torch.empty(0))
    # The check takes other samples than the trace, which shows up any value that was read out of them as a constant.
    traced, checked = (samples[(first + np.arange(batch)) % len(samples)] for first in (0, batch))
    examples = as_float32(checked, what="calibration data")
    # A model that takes integers may treat them otherwise than floats.
    for is_integer in (True, False) if samples.dtype.kind != "f" else (False,):
        x, other = (_tensor(each, like, is_integer) for each in (traced, checked))
        with _evaluating(module):
            expected = _output_or_error(module, other)
        if not isinstance(expected, Exception):
            break

    # Operations arrive whole in inference mode, such as `linear` rather than `addmm`.
    with _evaluating(module), torch.inference_mode():
        if isinstance(expected, Exception):
            _output_or_error(_Tracer(module).run, x)  # An unsupported layer before the failure is the likelier cause.
            raise SpikewrightError(
                f"the model does not run on calibration data of shape {samples.shape}: {expected}"
            ) from expected
        network, whole = _Tracer(module).trace(x.clone())
    hint = "the model may be random, keep state between calls, compute in NumPy, or change a view of a tensor in place"
    require_same_outputs(whole, examples, expected.float().cpu().numpy(), hint, _TOLERANCES.get(like.dtype, 1e-3))
    return network


def _tensor(samples: np.ndarray, like: Tensor, is_integer: bool) -> Tensor:
    if is_integer:
        return torch.tensor(samples.astype(samples.dtype.name), device=like.device)
    return torch.tensor(as_float32(samples, what="calibration data"), dtype=like.dtype, device=like.device)


def _output_or_error(run: Callable[[Tensor], Any], x: Tensor) -> Any:
    try:
        with torch.no_grad():
            return run(x.clone())
    except SpikewrightError:
        raise
    except Exception as error:  # The user's own code may raise anything.
        return error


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

    def trace(self, x: Tensor) -> tuple[Network, Network]:
        """The network up to its logits, and the whole one."""
        output = self.run(x)
        if self._mixing:
            raise SpikewrightError(f"unsupported {self._mixing}: it mixes samples, or moves them off the first axis")
        if not isinstance(output, Tensor):
            raise SpikewrightError(f"the model must return one tensor, not a {type(output).__name__}")
        if id(output) not in self._nodes:
            raise SpikewrightError("the model's output could not be traced to its input through tensor operations")
        if self._nodes[id(output)][1] == _INDICES:
            raise SpikewrightError("the model must return values, not the indices of the largest ones")
        return self._builder.build(self._nodes[id(output)][1])

    def run(self, x: Tensor) -> Any:
        self._builder, self._batch = Builder(tuple(x.shape[1:])), len(x)
        self._nodes[id(x)] = x, INPUT
        with ExitStack() as hooks:
            for name, part in self._module.named_modules():
                if not isinstance(part, torch.jit.ScriptModule):
                    hooks.enter_context(part.register_forward_pre_hook(partial(self._enter, name)))
                    hooks.enter_context(part.register_forward_hook(self._leave))
            with self:
                return self._module(x)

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
        if not output.numel():  # An empty slice is as good as a constant.
            return result
        # A batch of one may be squeezed away; nothing can be mixed with it.
        if output.shape[:1] != (self._batch,) and self._batch > 1:
            self._mixing = self._mixing or self._builder.where
        if self._mixing:  # The run goes on, to name any recurrent or attention layer that the axes were turned for.
            self._nodes[id(output)] = output, INPUT
            return result
        if not output.is_floating_point() and any(
            isinstance(each, Tensor) and each.is_floating_point() for each in args
        ):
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
