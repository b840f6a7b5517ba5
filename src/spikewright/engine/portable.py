"""Kernels that give the same bits on every processor, and that `exporters.translator` can turn into C.

They are written in a small part of Python, and compiled by Numba with two changes to its arithmetic:

- Every float is a float32. A constant, and an integer that meets a float or is divided with `/`, is rounded to one.
- Nothing is reordered or fused. A long sum runs on vectors only where it says so, with `lanes`.

Square roots are exact everywhere, but logarithms are not, so `log` and `exp` here take the place of the library's.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils, ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.untyped_passes import IRProcessing
from numba.extending import intrinsic

from spikewright.engine import jit
from spikewright.engine.vectors import Vector

LANES = 8
_LANES_TYPE = Vector(32, LANES, is_float=True)
_ON_LANES = {operator.add: llvm.IRBuilder.fadd, operator.sub: llvm.IRBuilder.fsub, operator.mul: llvm.IRBuilder.fmul}
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def _in_float32(operation: Any) -> Any:
    """The operator, with both sides rounded to float32 wherever Numba would widen them to float64."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        if left == right == _LANES_TYPE:
            return left(left, right), lambda _context, builder, _signature, args: _ON_LANES[operation](builder, *args)
        if operation is operator.truediv or isinstance(left, types.Float) or isinstance(right, types.Float):
            left = right = types.float32
        signature = typing.resolve_function_type(operation, (types.unliteral(left), types.unliteral(right)), {})

        def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return context.get_function(operation, signature)(builder, args)

        return signature and (signature, generate)

    return apply


_OPERATORS = {each: _in_float32(each) for each in (*_ON_LANES, operator.truediv, *_COMPARISONS)}


@register_pass(mutates_CFG=False, analysis_only=False)
class _UseFloat32(FunctionPass):
    _name = "use_float32"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assignment in list(block.find_insts(ir.Assign)):
                value, place = assignment.value, assignment.loc
                if isinstance(value, ir.Const | ir.Global) and isinstance(value.value, float):
                    assignment.value = ir.Const(np.float32(value.value), place)
                elif isinstance(value, ir.Expr) and value.op in ("binop", "inplace_binop"):
                    operation = value.fn if value.op == "binop" else value.immutable_fn
                    if operation in _OPERATORS:
                        function = block.scope.redefine("$operator", place)
                        naming = ir.Assign(ir.Global(operation.__name__, _OPERATORS[operation], place), function, place)
                        block.body.insert(block.body.index(assignment), naming)
                        assignment.value = ir.Expr.call(function, (value.lhs, value.rhs), (), place)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


class _Compiler(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_UseFloat32, IRProcessing)
        passes.finalize()
        return [passes]


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    return jit.inlined(function, pipeline_class=_Compiler)


def called(function: Callable[..., Any]) -> Callable[..., Any]:
    return jit.called(function, pipeline_class=_Compiler)


def entry(function: Callable[..., Any]) -> Callable[..., Any]:
    return jit.entry(function, pipeline_class=_Compiler)


def is_portable(kernel: Any) -> bool:
    return hasattr(kernel, "py_func") and kernel._compiler.pipeline_class is _Compiler


@intrinsic
def lanes(_typing: Any, values: Any, first: Any) -> Any:
    """LANES neighbours in a contiguous float32 array, which add, subtract and multiply lane by lane."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address = builder.gep(context.make_array(values)(context, builder, args[0]).data, [args[1]])
        return builder.load(builder.bitcast(address, _LANES_TYPE.llvm.as_pointer()), align=1, typ=_LANES_TYPE.llvm)

    if values.dtype != types.float32 or values.layout != "C":
        return None
    return _LANES_TYPE(values, types.int64), generate


@intrinsic
def zero_lanes(_typing: Any) -> Any:
    return _LANES_TYPE(), lambda *_: _LANES_TYPE.llvm(None)


@intrinsic
def abs_lanes(_typing: Any, values: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = llvm.FunctionType(_LANES_TYPE.llvm, [_LANES_TYPE.llvm])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.fabs.v{LANES}f32"), args)

    return _LANES_TYPE(_LANES_TYPE), generate


@intrinsic
def sum_lanes(_typing: Any, values: Any) -> Any:
    """The upper half is added to the lower, until one lane is left."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        sums, index = args[0], llvm.IntType(32)
        while (half := sums.type.count // 2) > 0:
            halves = (llvm.VectorType(index, half)(list(range(first, first + half))) for first in (0, half))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, each) for each in halves))
        return builder.extract_element(sums, index(0))

    return types.float32(_LANES_TYPE), generate


@intrinsic
def bits_of(_typing: Any, value: Any) -> Any:
    """A float32's bits as an int32."""
    return types.int32(types.float32), lambda _context, builder, _, args: builder.bitcast(args[0], llvm.IntType(32))


@intrinsic
def from_bits(_typing: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda _context, builder, _, args: builder.bitcast(args[0], llvm.FloatType())


_EXPONENT_STEP, _EXPONENT_BIAS, _ALL_BUT_SIGN = 1 << 23, 127, (1 << 31) - 1  # in a float32's bits
_ROOT_OF_HALF = int(np.float32(np.sqrt(0.5)).view(np.int32))
LOG_OF_TWO = float(np.log(2))
_EXP_REACH = 60.0


@inlined
def log(value: float) -> float:
    """The natural logarithm of a positive number. Zero gives about -88, and infinity 89."""
    bits = bits_of(value) & _ALL_BUT_SIGN
    exponent = (bits - _ROOT_OF_HALF) // _EXPONENT_STEP
    mantissa = from_bits(bits - exponent * _EXPONENT_STEP)  # from 0.71 to 1.41
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    return exponent * LOG_OF_TWO + ratio * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@inlined
def exp(power: float) -> float:
    """A power beyond 60 either way counts as 60."""
    power = min(power, _EXP_REACH) if power > -_EXP_REACH else -_EXP_REACH
    exponent = int(power * (1 / LOG_OF_TWO) + (_EXPONENT_BIAS + 0.5))
    rest = power - (exponent - _EXPONENT_BIAS) * LOG_OF_TWO
    series = 1 / 6 + rest * (1 / 24 + rest * (1 / 120 + rest * (1 / 720)))
    return (1 + rest * (1 + rest * (1 / 2 + rest * series))) * from_bits(exponent * _EXPONENT_STEP)
