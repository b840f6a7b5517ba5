"""An INT8 TFLite model as a list of calls to CMSIS-NN, with no interpreter, up to its softmax."""

import math
import shutil

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from firmware import Board
from litert import packed, run_litert, unpacked

from spikewright.exporters.c.literals import numbers

OPERATORS = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
FUNCTIONS = ("BasicMath", "Convolution", "FullyConnected", "NNSupport", "Pooling")
PROGRAM = """#include <stdint.h>
#include <stdio.h>
void model_run(const int8_t *input, int8_t *output);
int main(void)
{
    static int8_t input[%d], output[%d];
    FILE *samples = fopen("x", "rb"), *logits = fopen("logits", "wb");
    while (fread(input, sizeof input, 1, samples)) model_run(input, output), fwrite(output, sizeof output, 1, logits);
    return fclose(logits);
}
"""


def fixed_point(gain):
    mantissa, exponent = math.frexp(gain)
    return (min(round(mantissa * 2**31), 2**31 - 1), exponent) if exponent > -32 else (0, 0)


def scale(tensor):
    return tensor.quantization.scale.astype(float)


def zero(tensor):
    return int(tensor.quantization.zeroPoint[0])


def dims(shape):
    return f"&(cmsis_nn_dims){{{', '.join(map(str, shape))}}}"


class Calls:
    def __init__(self, model):
        self.model, self.graph, self.tables, self.lines = model, model.subgraphs[0], [], []
        self.names = {self.graph.inputs[0]: "input", self.graph.outputs[0]: "output"}
        for operator in self.graph.operators:
            self.add(OPERATORS[model.operatorCodes[operator.opcodeIndex].deprecatedBuiltinCode], operator)

    def table(self, kind, values):
        self.tables.append(f"static const {kind}_t t{len(self.tables)}[] = {numbers(values)};")
        return f"t{len(self.tables) - 1}"

    def constant(self, tensor, kind):
        return self.table(kind, self.model.buffers[tensor.buffer].data.view(kind))

    def add(self, kind, operator):
        (x, *more), y = [self.graph.tensors[each] for each in operator.inputs], self.graph.tensors[operator.outputs[0]]
        source, options = self.names[operator.inputs[0]], operator.builtinOptions
        if kind == "RESHAPE":
            self.names[operator.outputs[0]] = source
            return
        if (target := self.names.setdefault(operator.outputs[0], f"y{operator.outputs[0]}")) != "output":
            self.tables.append(f"static int8_t {target}[{np.prod(y.shape)}];")
        clamp = f"{zero(y) if options.fusedActivationFunction else -128}, 127"
        if kind == "ADD":
            twice = 2 * max(scale(x)[0], scale(more[0])[0])
            terms = [(-zero(each), *fixed_point(scale(each)[0] / twice)) for each in (x, more[0])]
            result = zero(y), *fixed_point(twice / 2**20 / scale(y)[0])
            arguments = source, self.names[operator.inputs[1]], *terms[0], *terms[1], 20, target, *result, clamp
            self.call("elementwise_add", *arguments, np.prod(y.shape))
        elif kind == "AVERAGE_POOL_2D":
            settings = f"&(cmsis_nn_pool_params){{{{{options.strideW}, {options.strideH}}}, {{0, 0}}, {{{clamp}}}}}"
            window = dims((1, options.filterHeight, options.filterWidth, 1))
            self.call("avgpool", "&scratch", settings, dims(x.shape), source, window, dims(y.shape), target)
        else:
            self.weighted(kind, options, clamp, x, source, *more, y, target)

    def weighted(self, kind, options, clamp, x, source, weights, bias, y, target):
        multipliers, shifts = np.transpose([fixed_point(each) for each in scale(x) * scale(weights) / scale(y)])
        if kind == "FULLY_CONNECTED":
            name, (outputs, inputs) = "fully_connected", weights.shape
            settings = f"&(cmsis_nn_fc_params){{{-zero(x)}, 0, {zero(y)}, {{{clamp}}}}}"
            gains = f"&(cmsis_nn_per_tensor_quant_params){{{multipliers[0]}, {shifts[0]}}}"
            shapes = (1, 1, 1, inputs), (inputs, 1, 1, outputs), (1, 1, 1, outputs)
        else:
            name, record, extra = {
                "CONV_2D": ("convolve_wrapper", "conv", ""),
                "DEPTHWISE_CONV_2D": ("depthwise_conv_wrapper", "dw_conv", "1, "),
            }[kind]
            strides, shapes = np.array([options.strideH, options.strideW]), (x.shape, weights.shape, y.shape)
            top, left = np.maximum((y.shape[1:3] - 1) * strides + weights.shape[1:3] - x.shape[1:3], 0) // 2
            geometry = f"{{{strides[1]}, {strides[0]}}}, {{{left}, {top}}}, {{1, 1}}"
            settings = f"&(cmsis_nn_{record}_params){{{-zero(x)}, {zero(y)}, {extra}{geometry}, {{{clamp}}}}}"
            tables = ", ".join(f"(int32_t *){self.table('int32', each)}" for each in (multipliers, shifts))
            gains = f"&(cmsis_nn_per_channel_quant_params){{{tables}}}"
        constants = self.constant(weights, "int8"), dims((1, 1, 1, *bias.shape)), self.constant(bias, "int32")
        x_dims, weight_dims, y_dims = map(dims, shapes)
        self.call(name, "&scratch", settings, gains, x_dims, source, weight_dims, *constants, y_dims, target)

    def call(self, name, *arguments):
        self.lines.append(f"arm_{name}_s8({', '.join(map(str, arguments))});")

    @property
    def text(self):
        scratch = "static int32_t buffer[4096];\nstatic const cmsis_nn_context scratch = {buffer, sizeof buffer};"
        run = "void model_run(const int8_t *input, int8_t *output) {"
        return "\n".join(['#include "arm_nnfunctions.h"', scratch, *self.tables, run, *self.lines, "}\n"])


def instructions(checkout, path, x, folder):
    """A sample, on a Cortex-M4; and the largest gap between its logits and LiteRT's, in their integer steps."""
    model = unpacked(path.read_bytes())
    graph = model.subgraphs[0]
    graph.outputs = graph.operators.pop().inputs
    source, target = graph.tensors[graph.inputs[0]], graph.tensors[graph.outputs[0]]
    for group in FUNCTIONS:
        for file in (checkout / f"Source/{group}Functions").glob("*.c"):
            if "s4" not in file.name and "lstm" not in file.name and ("s8" in file.name or "q7" in file.name):
                shutil.copy(file, folder)
    (folder / "model.c").write_text(Calls(model).text)
    (folder / "main.c").write_text(PROGRAM % (np.prod(source.shape), np.prod(target.shape)))
    np.clip(np.rint(x / scale(source)) + zero(source), -128, 127).astype(np.int8).tofile(folder / "x")
    flags = [
        "-O2",  # With GCC 12 this takes fewer instructions than the library's default, -Ofast.
        f"-I{checkout.resolve()}/Include",
        "-std=gnu11",
        "-ffunction-sections",
        "-Wl,--gc-sections,-u,vectors",
    ]
    tally = Board(folder, ["model_run"], flags=flags, warnings=[]).run()[1]["model_run"]
    expected = np.rint(run_litert(packed(model), x) / scale(target)) + zero(target)
    return tally.mean, np.abs(np.fromfile(folder / "logits", np.int8) - expected.ravel()).max()
