"""LiteRT as the reference for TFLite files, and its own schema for writing and changing them."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from spikewright.exporters.tflite_file import File

TYPES = {number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()}


def run_litert(content, *inputs):
    """The real values of all outputs, flattened and side by side, for real samples."""
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter, rows = Interpreter(model_content=content, experimental_op_resolver_type=resolver), []
    interpreter.allocate_tensors()
    for sample in zip(*inputs, strict=True):
        for tensor, x in zip(interpreter.get_input_details(), sample, strict=True):
            (scale, zero), dtype = tensor["quantization"], tensor["dtype"]
            x = np.clip(np.rint(x / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max) if scale else x
            interpreter.set_tensor(tensor["index"], x.astype(dtype).reshape(tensor["shape"]))
        interpreter.invoke()
        outputs = [(interpreter.get_tensor(y["index"]), *y["quantization"]) for y in interpreter.get_output_details()]
        rows.append(np.concatenate([(y.ravel().astype(float) - zero) * (scale or 1) for y, scale, zero in outputs]))
    return np.array(rows)


def unpacked(content):
    return schema.ModelT.InitFromPackedBuf(bytearray(content), 0)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def in_float(content):
    """The same model with float tensors, so that LiteRT runs it without rounding."""
    model = unpacked(content)
    for tensor in model.subgraphs[0].tensors:
        stated, buffer = tensor.quantization, model.buffers[tensor.buffer]
        if stated is None or stated.scale is None:
            continue
        if buffer.data is not None:
            along = [-1 if axis == stated.quantizedDimension else 1 for axis in range(len(tensor.shape))]
            integers = buffer.data.view(TYPES[tensor.type]).reshape(tensor.shape)
            real = (integers - stated.zeroPoint.reshape(along)) * stated.scale.reshape(along)
            buffer.data = real.astype(np.float32).ravel().view(np.uint8)
        tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
    return packed(model)


class Graph(File):
    """Operators one after another, each on the last result unless it names its inputs with `self.x` among them."""

    def __init__(self, *shape, scale=None):
        super().__init__()
        self.source = self.x = self.tensor((1, *shape), scale)
        self._rng = np.random.default_rng(0)

    def weights(self, *shape):
        return self.constant(self._rng.normal(size=shape), np.float32)

    def then(self, name, *inputs, kind="", scale=None, **options):
        """Lists and numbers among the inputs are constant integers."""
        tensors = [each if hasattr(each, "scale") else self.constant(each) for each in inputs]
        self.x = self.operator(name, tensors if self.x in tensors else [self.x, *tensors], (), scale, kind, **options)
        return self

    @property
    def content(self):
        return self.finished(self.source, self.x)
