"""LiteRT's own schema writes the files, and its interpreter says what they compute."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import normal, relative_error, spikewright
from litert import Graph, packed, run_litert, schema, unpacked

import spikewright as sw
from spikewright.conversion.lowering import Relays, lower
from spikewright.importers import tflite_schema
from spikewright.importers.any_model import import_model, sample_shape
from spikewright.network.layers import Activation, Relu

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3
STEPS = {"strideH": 1, "strideW": 1}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "m.tflite").write_bytes(content)
        return tmp_path / "m.tflite"

    return save


def conv(g, outputs=4, size=(3, 2), inputs=4, **options):
    return g.then("CONV_2D", g.weights(outputs, *size, inputs), g.weights(outputs), kind="Conv2D", **STEPS | options)


def pool(g, name="MAX", size=(3, 2), **options):
    sizes = {"filterHeight": size[0], "filterWidth": size[1], "strideH": 2, "strideW": 1}
    return g.then(f"{name}_POOL_2D", kind="Pool2D", **sizes | options)


def depthwise(g):
    options = STEPS | {"depthMultiplier": 2, "dilationHFactor": 2, "fusedActivationFunction": RELU_N1_TO_1}
    return g.then("DEPTHWISE_CONV_2D", g.weights(1, 3, 3, 8), g.weights(8), kind="DepthwiseConv2D", **options)


def transposed(size, padding):
    def add(g):
        inputs = [1, *size, 3], g.weights(3, 3, 4, 4), g.x, g.weights(3)
        return g.then("TRANSPOSE_CONV", *inputs, kind="TransposeConv", strideH=2, strideW=3, padding=padding)

    return add


def gate(g):
    x = g.x
    g.then("MEAN", [1, 2], kind="Reducer", keepDims=True)
    return conv(g, size=(1, 1)).then("LOGISTIC").then("MUL", x, g.x, kind="Mul")


def flattened_by_shape(g):
    batch = g.operator("SHAPE", [g.x], (4,), None, "Shape", outType=schema.TensorType.INT32)
    bounds = map(g.constant, ([0], [1], [1]))
    batch = g.operator("STRIDED_SLICE", [batch, *bounds], (), None, "StridedSlice", shrinkAxisMask=1)
    shape = g.operator("PACK", [batch, g.constant(-1)], (2,), None, "Pack", valuesCount=2)
    for tensor in g._tensors[1:]:
        tensor.type = schema.TensorType.INT32
    return g.then("RESHAPE", shape).then("FULLY_CONNECTED", g.weights(3, 192), kind="FullyConnected")


def dilated(g):
    g.then("SPACE_TO_BATCH_ND", [2, 3], [[2, 2], [3, 3]])
    return conv(g, size=(3, 3), padding=VALID).then("BATCH_TO_SPACE_ND", [2, 3], [[0, 0], [0, 0]])


def resized(name, kind, **options):
    return lambda g: g.then(f"RESIZE_{name}", [13, 4], kind=kind, **options)


def beside_a_conv(name, kind="", **options):
    return lambda g: conv(g).then(name, g.source, g.x, kind=kind, **options)


OPERATORS = {
    "strided conv": lambda g: conv(g, strideH=2, strideW=3, fusedActivationFunction=RELU6),
    "grouped conv": lambda g: conv(g, inputs=2, padding=VALID, dilationWFactor=2, fusedActivationFunction=RELU),
    "depthwise": depthwise,
    "dilated": dilated,
    "transposed same": transposed((16, 18), SAME),
    "transposed odd": transposed((15, 17), SAME),
    "transposed valid": transposed((17, 19), VALID),
    "max pool": pool,
    "average pool": lambda g: pool(g, "AVERAGE", fusedActivationFunction=RELU),
    "padded pool": lambda g: pool(
        g.then("PADV2", [[0, 0], [1, 1], [1, 0], [0, 0]], g.constant(-np.inf, np.float32)), padding=VALID
    ),
    "pad": lambda g: g.then("PAD", [[0, 0], [1, 2], [0, 1], [0, 3]]),
    "pad with ones": lambda g: g.then("PADV2", [[0, 0], [1, 2], [0, 1], [0, 0]], g.constant(1, np.float32)),
    "reflect": lambda g: g.then("MIRROR_PAD", [[0, 0], [1, 2], [3, 1], [0, 0]], kind="MirrorPad", mode=0),
    "symmetric": lambda g: g.then("MIRROR_PAD", [[0, 0], [1, 2], [3, 1], [0, 0]], kind="MirrorPad", mode=1),
    "mean": lambda g: g.then("MEAN", [2, 1], kind="Reducer"),
    "sum": lambda g: g.then("SUM", [-1], kind="Reducer", keepDims=True),
    "max": lambda g: g.then("REDUCE_MAX", 1, kind="Reducer"),
    "gate": gate,
    "shape arithmetic": flattened_by_shape,
    "dense rows": lambda g: g.then("FULLY_CONNECTED", g.weights(3, 4), g.weights(3), kind="FullyConnected"),
    "dense kept": lambda g: g.then("FULLY_CONNECTED", g.weights(3, 4), kind="FullyConnected", keepNumDims=True),
    "matmul": lambda g: g.then("BATCH_MATMUL", g.weights(3, 4), kind="BatchMatMul", adjY=True),
    "prelu": lambda g: g.then("PRELU", g.weights(1, 1, 4)),
    "leaky": lambda g: g.then("LEAKY_RELU", kind="LeakyRelu", alpha=0.3),
    "gelu": lambda g: g.then("GELU", kind="Gelu", approximate=True),
    **{
        name: lambda g, name=name: g.then(name)
        for name in ("RELU6", "RELU_0_TO_1", "HARD_SWISH", "TANH", "ELU", "ABS", "NEG")
    },
    "constant less x": lambda g: g.then("SUB", g.weights(6, 1), g.x, kind="Sub", fusedActivationFunction=RELU),
    "divided": lambda g: g.then("DIV", g.weights(1, 1, 1, 4), kind="Div"),
    "residual": beside_a_conv("ADD", "Add", fusedActivationFunction=RELU6),
    "maximum": beside_a_conv("MAXIMUM"),
    "minimum": beside_a_conv("MINIMUM"),
    "joined": beside_a_conv("CONCATENATION", "Concatenation", axis=-1),
    "joined on the first axis": beside_a_conv("CONCATENATION", "Concatenation", axis=0),
    "packed": beside_a_conv("PACK", "Pack", axis=2, valuesCount=2),
    "slice": lambda g: g.then("SLICE", [0, 1, 2, 0], [1, -1, 3, 2]),
    "strided slice": lambda g: g.then(
        "STRIDED_SLICE", [0, 1, -2, 0], [0, 7, 0, -1], [1, 2, 1, 1], kind="StridedSlice", endMask=1, shrinkAxisMask=4
    ),
    "ellipsis": lambda g: g.then("STRIDED_SLICE", [0, 1], [0, 3], [1, 1], kind="StridedSlice", ellipsisMask=1),
    "gather": lambda g: g.then("GATHER", [2, 3], kind="Gather", axis=2),
    "transpose": lambda g: g.then("TRANSPOSE", [0, 3, 1, 2]).then("EXPAND_DIMS", -1).then("SQUEEZE", kind="Squeeze"),
    "batch moved": lambda g: g.then("TRANSPOSE", [2, 0, 3, 1]),
    "to space": lambda g: g.then("DEPTH_TO_SPACE", kind="DepthToSpace", blockSize=2),
    "to depth": lambda g: g.then("SPACE_TO_DEPTH", kind="SpaceToDepth", blockSize=2),
    **{
        f"{name} {option}": resized(name, kind, **{option: True} if option else {})
        for name, kind in (("BILINEAR", "ResizeBilinear"), ("NEAREST_NEIGHBOR", "ResizeNearestNeighbor"))
        for option in ("", "alignCorners", "halfPixelCenters")
    },
}


def assert_as_litert(path, x, tolerance=1e-5, like=None):
    found = import_model(path, x).network.run(x).reshape(len(x), -1)
    assert relative_error(found, run_litert(like or path.read_bytes(), x)) < tolerance


@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator_computes_what_litert_does(name, saved):
    assert_as_litert(saved(OPERATORS[name](Graph(8, 6, 4)).content), normal(3, 8, 6, 4) * 2)


def test_the_tables_of_names_are_the_schemas():
    for names, numbers in (
        (tflite_schema.OPERATOR_NAMES, schema.BuiltinOperator),
        (tflite_schema.TYPE_NAMES, schema.TensorType),
    ):
        assert all(getattr(numbers, name, number) == number for number, name in enumerate(names))


def test_a_signal_pooled_as_a_column_keeps_its_convolutions_small(saved):
    g = conv(Graph(1, 64, 4), size=(1, 3), fusedActivationFunction=RELU).then("RESHAPE", [1, 64, 1, 4])
    conv(pool(g, size=(2, 1)).then("RESHAPE", [1, 1, 32, 4]), size=(1, 3))
    path, x = saved(g.content), normal(3, 1, 64, 4)
    assert_as_litert(path, x)
    stages = lower(import_model(path, x).network, x, Relays(True, True)).stages
    assert max(p.kernel.weight.size for stage in stages for p in stage.projections) == 4 * 4 * 3


def dense_with(change):
    """A dense layer, and the same with its weights stored as `change(model, tensor, weights)` has them."""
    weights = np.random.default_rng(0).integers(-8, 8, (4, 6)) * (np.arange(24).reshape(4, 6) % 12 < 4)
    g = Graph(6)
    g.then("FULLY_CONNECTED", g.constant(weights, np.float32), kind="FullyConnected")
    model = unpacked(g.content)
    change(model, model.subgraphs[0].tensors[1], weights)
    return g.content, packed(model)


def table(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


def stored_as(kind, encode, **quantisation):
    def change(model, tensor, weights):
        tensor.type, model.buffers[tensor.buffer].data = getattr(schema.TensorType, kind), encode(weights).view("u1")
        tensor.quantization = table("QuantizationParameters", **quantisation)

    return change


def in_blocks(model, tensor, weights):
    blocks = weights.reshape(4, 3, 2).astype(np.float32)
    kept = blocks.any(axis=2)
    lists = {
        "arraySegments": table("Int32Vector", values=[0, *np.cumsum(kept.sum(axis=1)).tolist()]),
        "arrayIndices": table("Uint8Vector", values=np.nonzero(kept)[1].tolist()),
    }
    rows = table("DimensionMetadata", format=1, arraySegmentsType=1, arrayIndicesType=3, **lists)
    levels = [table("DimensionMetadata", denseSize=4), rows, table("DimensionMetadata", denseSize=2)]
    tensor.sparsity = table("SparsityParameters", traversalOrder=[0, 1, 2], blockMap=[1], dimMetadata=levels)
    model.buffers[tensor.buffer].data = blocks[kept].ravel().view("u1")


SCALES = [1, 0.5, 0.25, 0.125]
STORED = {
    "float16": stored_as("FLOAT16", lambda w: w.astype("f2").ravel()),
    "bfloat16": stored_as("BFLOAT16", lambda w: w.astype("f4").ravel().view("u2")[1::2].copy()),
    "uint8": stored_as("UINT8", lambda w: (w * 2 + 100).astype("u1").ravel(), scale=[0.5], zeroPoint=[100]),
    "by channel": stored_as(
        "INT8", lambda w: (w / np.c_[SCALES]).astype("i1").ravel(), scale=SCALES, zeroPoint=[0] * 4
    ),
    "int4": stored_as("INT4", lambda w: ((w.reshape(-1, 2) & 15) @ [1, 16]).astype("u1"), scale=[1], zeroPoint=[0]),
    "sparse": in_blocks,
}


@pytest.mark.parametrize("name", STORED)
def test_each_way_to_store_weights(name, saved):
    plain, changed = dense_with(STORED[name])
    assert_as_litert(saved(changed), normal(5, 6), like=plain)


def test_weights_after_the_flatbuffer_or_in_a_file_beside_it(saved, tmp_path):
    def after(model, tensor, weights):
        (tmp_path / "w.bin").write_bytes(bytes(8) + weights.astype("f4").tobytes())
        model.buffers[tensor.buffer] = table("Buffer", offset=2008, size=96)

    def beside(model, tensor, _):
        tensor.buffer, tensor.externalBuffer = 0, 7
        model.externalBuffers = [table("ExternalBuffer", id=7, offset=8, length=96)]
        model.externalBufferGroups = [table("ExternalBufferGroup", name="w.bin")]

    plain, changed = dense_with(after)
    assert_as_litert(saved(changed.ljust(2000, b"\0") + (tmp_path / "w.bin").read_bytes()), normal(5, 6), like=plain)
    if not hasattr(pytest.importorskip("ai_edge_litert.schema_py_generated"), "ExternalBufferT"):
        pytest.skip("this release of LiteRT cannot write weights beside the file")
    assert_as_litert(saved(dense_with(beside)[1]), normal(5, 6), like=plain)
    (tmp_path / "w.bin").unlink()
    with pytest.raises(sw.SpikewrightError, match=r"weights are in 'w\.bin'"):
        sw.convert(tmp_path / "m.tflite", normal(5, 6))


def quantised_mlp(hidden):
    """Its input runs from -4 to 4, and `hidden` is the scale and zero of a layer that names no activation."""
    g, step = Graph(8, scale=(1 / 32, 0)), 1 / 64
    for weights, scale in ((normal(16, 8) / 2, hidden), (normal(3, 16, seed=1) / 2, (0.15, 0))):
        bias = g.constant(normal(len(weights)) / 4, np.int32, step * g.x.scale[0])
        g.then("FULLY_CONNECTED", g.constant(weights, np.int8, step), bias, kind="FullyConnected", scale=scale)
    return g.content


@pytest.mark.parametrize(
    ("hidden", "kept"),
    [((2 / 255, -128), [Relu]), ((1 / 128, 0), [Activation]), ((1 / 16, 0), [])],
    ids=["a capped ReLU", "a narrow range", "a wide range"],
)
def test_a_range_stays_only_where_it_cuts_something_off(hidden, kept, saved):
    path, x = saved(quantised_mlp(hidden)), normal(200, 8)
    assert_as_litert(path, x, 0.04)
    snn = sw.convert(path, x)
    assert [type(n.layer) for n in snn.float_network.nodes if isinstance(n.layer, Relu | Activation)] == kept
    assert relative_error(snn.run(x).logits, run_litert(path.read_bytes(), x)) < 0.06


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float32])
def test_the_models_own_integers_are_understood(dtype, saved):
    path, integers = saved(quantised_mlp((2 / 255, -128))), np.rint(normal(200, 8) * 32).clip(-128, 127)
    found = sw.convert(path, integers.astype(dtype)).run(integers.astype(dtype)).logits
    assert relative_error(found, run_litert(path.read_bytes(), integers / 32)) < 0.06


def test_samples_on_another_scale_are_named(saved):
    path, x = saved(quantised_mlp((2 / 255, -128))), normal(200, 8)
    with pytest.raises(
        sw.SpikewrightError, match=r"runs from 0 to 255, and the model's quantised input from -4 to 3\."
    ):
        sw.convert(path, (x * 100 + 128).clip(0, 255).astype(np.uint8))
    for gain in (4, 0.01):
        with pytest.warns(sw.SpikewrightWarning, match="Scale the samples"):
            import_model(path, x * gain)


def test_several_inputs_and_outputs_take_their_signatures_names(saved):
    g = Graph(5)
    other = g.tensor((1, 2), None)
    hidden = g.then("CONCATENATION", other, kind="Concatenation", axis=1).then("RELU").x
    model = unpacked(g.then("FULLY_CONNECTED", g.weights(3, 7), kind="FullyConnected").content)
    graph = model.subgraphs[0]
    graph.inputs, graph.outputs = [other.index, 0], [g.x.index, hidden.index]
    names = [table("TensorMap", name=name, tensorIndex=index) for name, index in (("a", 0), ("b", other.index))]
    model.signatureDefs = [table("SignatureDef", inputs=names, outputs=[], signatureKey="serve")]
    x = {"a": normal(200, 5), "b": normal(200, 2, seed=1)}
    snn = sw.convert(saved(packed(model)), x)
    assert relative_error(snn.float_network.run(x), run_litert(packed(model), x["b"], x["a"])) < 1e-5


def test_the_samples_give_the_sizes_that_the_model_leaves_open(saved):
    model = unpacked(conv(Graph(1, 1, 4)).content)
    model.subgraphs[0].tensors[0].shapeSignature = [-1, -1, -1, 4]
    assert_as_litert(saved(packed(model)), normal(3, 8, 6, 4), like=conv(Graph(8, 6, 4)).content)
    assert sample_shape(saved(conv(Graph(8, 6, 4)).content)) == (8, 6, 4)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda g: g.then("UNIDIRECTIONAL_SEQUENCE_LSTM"), "UNIDIRECTIONAL_SEQUENCE_LSTM in layer 'tensor1'"),
        (lambda g: g.then("BATCH_MATMUL", g.x, g.x, kind="BatchMatMul", adjY=True), "BATCH_MATMUL.*attention"),
        (lambda g: g.then("ARG_MAX", -1), "ARG_MAX.*without that step"),
        (lambda g: g.then("SPACE_TO_BATCH_ND", [2], [[0, 0]]), "SPACE_TO_BATCH_ND"),
        (lambda g: g.then("SOFTMAX", kind="Softmax", beta=1).then("RELU"), "SOFTMAX.*only come last"),
    ],
)
def test_what_has_no_spiking_form_is_refused_by_name(add, message, saved):
    with pytest.raises(sw.SpikewrightError, match=f"m.tflite: unsupported {message}"):
        sw.convert(saved(add(Graph(4, 4)).content), normal(9, 4, 4))


@pytest.mark.filterwarnings("ignore::spikewright.errors.SpikewrightWarning", "ignore::RuntimeWarning")
def test_changed_bytes_are_harmless_or_refused_by_name(saved):
    rng, refused = np.random.default_rng(0), 0
    models = (
        (quantised_mlp((1 / 128, 0)), normal(4, 8)),
        (pool(depthwise(gate(Graph(8, 6, 4)))).content, normal(4, 8, 6, 4)),
    )
    for content, x in models * 200:
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(len(damaged), size=3)] = rng.integers(256, size=3)
        path = saved(damaged[: rng.integers(1, 8 * len(damaged))].tobytes())
        try:
            import_model(path, x)
        except sw.SpikewrightError as error:
            refused += bool(re.match(re.escape(str(path)), str(error)) or pytest.fail(str(error)))
    assert refused > 100


def test_the_small_case_gives_its_logits_without_tensorflow_or_litert(cases, tmp_path):
    folder = cases / "models"
    expected = json.loads((cases / "expected.json").read_text())["models/mlp.tflite"]
    done = spikewright(
        "convert", folder / "mlp.tflite", "--calibration", folder / expected["calibration"], "-o", "m.snn", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    x = np.load(folder / expected["calibration"])["x"][:3]
    assert np.allclose(sw.load(tmp_path / "m.snn").float_network.run(x), expected["float_logits_first_3"], atol=1e-6)
    code = (
        "import sys, spikewright.importers.tflite_files; assert not {'ai_edge_litert', 'tensorflow'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
