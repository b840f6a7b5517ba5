"""Every element-wise activation but the ReLU, each described once: its formula, and its names in other frameworks.

A formula uses only operators and NumPy's ufuncs, so that exporters can follow it where a format has no name for it.
No formula overflows on the way to a result that float32 can hold.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from math import pi, sqrt
from typing import Any, Literal

import numpy as np

Framework = Literal["aten", "onnx", "keras", "tflite"]
UNBOUNDED = float(np.finfo(np.float32).max)
_LARGEST_EXPONENT = 80.0


@dataclass(frozen=True)
class Spelling:
    """An operation of a framework. The function's parameters are its `arguments`, and then the `fixed` values."""

    framework: Framework
    names: str  # with spaces between; the first is the one exported
    arguments: Mapping[str, float] = field(default_factory=dict)  # with their defaults
    fixed: tuple[float, ...] = ()
    when: Mapping[str, Any] = field(default_factory=dict)  # settings that tell it from a namesake later in the table

    def parameters(self, settings: Mapping[str, Any]) -> tuple[float, ...]:
        return (*(float(settings.get(name, default)) for name, default in self.arguments.items()), *self.fixed)

    def settings(self, parameters: tuple[float, ...]) -> dict[str, Any] | None:
        """None where the operation cannot take these parameters."""
        is_possible = np.allclose(parameters[len(self.arguments) :], self.fixed)
        return {**dict(zip(self.arguments, parameters, strict=False)), **self.when} if is_possible else None


@dataclass(frozen=True)
class Function:
    apply: Callable[..., np.ndarray]  # of an array, and then of the activation's parameters
    spellings: tuple[Spelling, ...] = ()
    # Where it is continuous and straight between bends, as the rate code needs: from the parameters, those bends.
    bends: Callable[..., tuple[float, ...]] | None = None
    gate: str | None = None  # Where it is x times another function, that one.
    needs_positive: bool = False  # It is then converted only in a chain that gives it nothing below zero.


def _named(aten: str = "", onnx: str = "", keras: str = "", tflite: str = "", **form: Any) -> tuple[Spelling, ...]:
    """Keras's names stand for its functions, layers and operations and TensorFlow's, in lower case without "_"."""
    names: dict[Framework, str] = {"aten": aten, "onnx": onnx, "keras": keras, "tflite": tflite}
    return tuple(Spelling(framework, each, **form) for framework, each in names.items() if each)


def _clip(x: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.minimum(np.maximum(x, low), high)


def _above(x: np.ndarray, level: float) -> np.ndarray:
    """One or zero."""
    return np.multiply(x > level, 1.0, dtype=x.dtype)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.tanh(x * 0.5) * 0.5 + 0.5


def _elu(x: np.ndarray, alpha: float, rate: float = 1.0) -> np.ndarray:
    return np.maximum(x, 0.0) + (np.exp(np.minimum(x, 0.0) * rate) - 1.0) * alpha


def _softplus(x: np.ndarray, beta: float = 1.0, straight_from: float = 20.0) -> np.ndarray:
    scaled = x * beta
    return (np.maximum(scaled, 0.0) + np.log1p(np.exp(-abs(scaled))) * (1.0 - _above(scaled, straight_from))) / beta


def _erfc(x: np.ndarray) -> np.ndarray:
    """For x of zero or more, within 1.5e-7: formula 7.1.26 of Abramowitz and Stegun."""
    x = np.minimum(x, 9.0)
    t = 1.0 / (x * 0.3275911 + 1.0)
    series = (((t * 1.061405429 - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592
    return series * t * np.exp(-x * x)


def _gelu(x: np.ndarray) -> np.ndarray:
    size = np.minimum(abs(x), 12.0)
    return np.maximum(x, 0.0) - size * 0.5 * _erfc(size * sqrt(0.5))


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    near = _clip(x, -12.0, 12.0)
    return x * (np.tanh((near * near * 0.044715 + 1.0) * near * sqrt(2 / pi)) * 0.5 + 0.5)


def _shrink(x: np.ndarray, width: float, bias: float) -> np.ndarray:
    return (x - np.sign(x) * bias) * _above(abs(x), width)


_SELU = {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805}

FUNCTIONS = {
    "clip": Function(
        _clip,
        _named(keras="hardtanh", tflite="RELU_N1_TO_1", fixed=(-1.0, 1.0)),
        bends=lambda *bounds: tuple(bound for bound in bounds if abs(bound) < UNBOUNDED),
    ),
    "leaky-relu": Function(
        lambda x, slope: np.maximum(x, 0.0) + np.minimum(x, 0.0) * slope,
        _named(aten="leaky_relu", arguments={"negative_slope": 0.01})
        + _named(onnx="LeakyRelu", arguments={"alpha": 0.01})
        + _named(keras="leakyrelu", tflite="LEAKY_RELU", arguments={"alpha": 0.2}),
        bends=lambda _: (0,),
    ),
    "abs": Function(abs, _named("abs absolute", "Abs", "abs absolute", "ABS"), bends=lambda: (0,)),
    "hard-sigmoid": Function(
        lambda x, slope, middle: _clip(x * slope + middle, 0.0, 1.0),
        _named(aten="hardsigmoid", keras="hardsigmoid", fixed=(1 / 6, 0.5))
        + _named(onnx="HardSigmoid", arguments={"alpha": 0.2, "beta": 0.5}),
        bends=lambda slope, middle: tuple(sorted((-middle / slope, (1 - middle) / slope))) if slope else (),
    ),
    "soft-shrink": Function(
        lambda x, width: x - _clip(x, -width, width),
        _named(aten="softshrink", arguments={"lambd": 0.5}) + _named(keras="softshrink", arguments={"threshold": 0.5}),
        bends=lambda width: (-width, width),
    ),
    "shrink": Function(
        _shrink,
        _named(aten="hardshrink", arguments={"lambd": 0.5}, fixed=(0.0,))
        + _named(onnx="Shrink", arguments={"lambd": 0.5, "bias": 0.0})
        + _named(keras="hardshrink", arguments={"threshold": 0.5}, fixed=(0.0,)),
    ),
    "thresholded-relu": Function(
        lambda x, level, below: x * _above(x, level) + (1.0 - _above(x, level)) * below,
        _named(aten="threshold", arguments={"threshold": 0.0, "value": 0.0})
        + _named(onnx="ThresholdedRelu", arguments={"alpha": 1.0}, fixed=(0.0,))
        + _named(keras="thresholdedrelu", arguments={"theta": 1.0}, fixed=(0.0,))
        + _named(keras="threshold", arguments={"threshold": 0.0, "default_value": 0.0}),
    ),
    "step": Function(lambda x: _above(x, 0.0)),
    "sign": Function(np.sign, _named("sign sgn", "Sign", "sign", "SIGN")),
    "elu": Function(
        _elu,
        _named(aten="elu", arguments={"alpha": 1.0}, when={"scale": 1, "input_scale": 1})
        + _named(onnx="Elu", keras="elu", arguments={"alpha": 1.0})
        + _named(tflite="ELU", fixed=(1.0,)),
    ),
    "selu": Function(
        lambda x, alpha, scale: _elu(x, alpha) * scale,
        _named(aten="selu", keras="selu", fixed=tuple(_SELU.values()))
        + _named(aten="elu", arguments={"alpha": 1.0, "scale": 1.0}, when={"input_scale": 1})
        + _named(onnx="Selu", arguments=_SELU),
    ),
    "celu": Function(
        lambda x, alpha: _elu(x, alpha, 1 / alpha), _named("celu", "Celu", "celu", arguments={"alpha": 1.0})
    ),
    "sigmoid": Function(_sigmoid, _named("sigmoid special_expit", "Sigmoid", "sigmoid", "LOGISTIC")),
    "log-sigmoid": Function(lambda x: -_softplus(-x), _named(aten="log_sigmoid", keras="logsigmoid")),
    "tanh": Function(np.tanh, _named("tanh", "Tanh", "tanh", "TANH")),
    "tanh-shrink": Function(lambda x: x - np.tanh(x), _named(keras="tanhshrink")),
    "silu": Function(lambda x: x * _sigmoid(x), _named(aten="silu", keras="silu swish"), gate="sigmoid"),
    "hard-swish": Function(
        lambda x: x * _clip(x * (1 / 6) + 0.5, 0.0, 1.0),
        _named("hardswish", "HardSwish", "hardsilu hardswish", "HARD_SWISH"),
    ),
    "mish": Function(lambda x: x * np.tanh(_softplus(x)), _named("mish", "Mish", "mish")),
    "gelu-tanh": Function(
        _gelu_tanh,
        _named(aten="gelu", onnx="Gelu", when={"approximate": "tanh"})
        + _named(keras="gelu", tflite="GELU", when={"approximate": True}),
    ),
    "gelu": Function(_gelu, _named("gelu", "Gelu", "gelu", "GELU")),
    "softplus": Function(
        _softplus,
        _named(aten="softplus", arguments={"beta": 1.0, "threshold": 20.0})
        + _named(onnx="Softplus", keras="softplus", fixed=(1.0, 20.0)),
    ),
    "softsign": Function(lambda x: x / (abs(x) + 1.0), _named(onnx="Softsign", keras="softsign")),
    "erf": Function(lambda x: np.sign(x) * (1.0 - _erfc(abs(x))), _named("erf special_erf", "Erf", "erf")),
    "exp": Function(lambda x: np.exp(np.minimum(x, _LARGEST_EXPONENT)), _named("exp", "Exp", "exp exponential", "EXP")),
    "square": Function(lambda x: x * x, _named(aten="square", keras="square", tflite="SQUARE")),
    "log": Function(np.log, _named("log", "Log", "log", "LOG"), needs_positive=True),
    "sqrt": Function(np.sqrt, _named("sqrt", "Sqrt", "sqrt", "SQRT"), needs_positive=True),
    "reciprocal": Function(lambda x: 1.0 / x, _named("reciprocal", "Reciprocal", "reciprocal"), needs_positive=True),
}


def _spellings(framework: Framework) -> Iterator[tuple[str, Spelling]]:
    for function, entry in FUNCTIONS.items():
        yield from ((function, each) for each in entry.spellings if each.framework == framework)


def names_in(framework: Framework) -> list[str]:
    return [name for _, spelling in _spellings(framework) for name in spelling.names.split()]


def function_named(
    framework: Framework, name: str, settings: Mapping[str, Any]
) -> tuple[str, tuple[float, ...]] | None:
    """The function and its parameters, for an operation of that framework."""
    for function, spelling in _spellings(framework):
        if name in spelling.names.split() and all(settings.get(key) == value for key, value in spelling.when.items()):
            return function, spelling.parameters(settings)
    return None


def operation_for(framework: Framework, function: str, parameters: tuple[float, ...]) -> tuple[str, dict] | None:
    """The name and settings of the framework's own operation, if it has one."""
    for each, spelling in _spellings(framework):
        if each == function and (settings := spelling.settings(parameters)) is not None:
            return spelling.names.split()[0], settings
    return None
