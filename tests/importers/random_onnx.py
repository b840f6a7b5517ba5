"""Random ONNX files, written node by node. A node that ONNX Runtime rejects is left out."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from spikewright.importers.onnx_runtime import onnx_session


def _normal(pick, *shape):
    return np.random.default_rng(pick(range(1000))).normal(0.1, 0.5, shape).astype(np.float32)


def _window(pick, shape):
    axes = range(len(shape) - 1)
    padding = {"pads": [pick([0, 1]) for _ in [*axes, *axes]]}
    padding = pick([padding, padding, {"auto_pad": pick(["SAME_UPPER", "SAME_LOWER", "VALID"])}])
    size = [min(pick([1, 2, 3]), length) for length in shape[1:]]
    return {"kernel_shape": size, "strides": [pick([1, 1, 2]) for _ in axes], **padding}


# Each of these gives an operator, its constant inputs and its attributes, for an input of this shape.
def _conv(pick, shape):
    groups, window = pick([1, 1, shape[0]]), _window(pick, shape)
    weight = _normal(pick, groups * pick([1, 2, 3]), shape[0] // groups, *window["kernel_shape"])
    attributes = window | {"group": groups, "dilations": [pick([1, 1, 2]) for _ in shape[1:]]}
    return "Conv", [weight, _normal(pick, len(weight))][: pick([1, 2])], attributes


def _pool(pick, shape):
    window = _window(pick, shape)
    window |= {"ceil_mode": pick([0, 1])} if "pads" in window else {}
    return pick([("MaxPool", [], window), ("AveragePool", [], window | {"count_include_pad": pick([0, 1])})])


def _global_pool(pick, shape):
    axes, keep = [pick(range(-len(shape), 0))], {"keepdims": pick([0, 1])}
    kind = pick(["ReduceMean", "ReduceMax", "ReduceSum"])
    whole = pick(["GlobalMaxPool", "GlobalAveragePool"])
    return pick([(whole, [], {}), (whole, [], {}), (kind, [np.array(axes)], keep), (kind, [], keep | {"axes": axes})])


def _scaling(pick, shape):
    constant = _normal(pick, *[pick([1, length]) for length in shape])
    statistics = [*_normal(pick, 3, shape[0]), 0.5 + abs(_normal(pick, shape[0]))]
    kind = pick(["Add", "Sub", "Mul"])
    return pick([("BatchNormalization", statistics, {}), (kind, [constant], {}), ("Div", [1 + abs(constant)], {})])


def _rearrangement(pick, shape):
    axis, order = pick(range(1, len(shape) + 1)), list(range(len(shape) + 1))
    order.append(order.pop(axis))
    bounds = [np.array([each]) for each in (pick([0, 1, -2]), pick([-1, 99]), axis, pick([1, 2]))]
    amounts = np.array([pick([0, 1]) * (dim > 0) for dim in [*range(len(order))] * 2])
    return pick(
        [
            ("Flatten", [], {}),
            ("Reshape", [np.array(pick([(0, 2, -1), (0, 0, -1), (0, 1, 2, -1)]))], {}),
            ("Transpose", [], {"perm": order}),
            ("Slice", bounds, {}),
            ("Gather", [np.array(pick([0, -1]))], {"axis": axis}),
            ("Pad", [amounts], {}),
        ]
    )


def _dense(pick, shape):
    outputs, is_turned = pick([1, 3, 4, 6]), pick([0, 1])
    weight, bias = _normal(pick, shape[-1], outputs), _normal(pick, *pick([(), (1,), (outputs,), (1, outputs)]))
    if len(shape) > 1 or pick([False, False, True]):
        return "MatMul", [weight], {}
    attributes = {"transB": is_turned, "alpha": pick([1.0, 0.5]), "beta": pick([1.0, -2.0])}
    return "Gemm", [weight.T if is_turned else weight, bias][: pick([1, 2, 2])], attributes


def _activation(pick, shape):
    straight = [("Clip", list(np.float32([pick([0, -1]), 0.5])), {}), ("LeakyRelu", [], {}), ("HardSigmoid", [], {})]
    straight += [("PRelu", [_normal(pick, shape[0], *[1] * len(shape[1:]))], {}), *[("Relu", [], {})] * 4]
    curved = ("Tanh", "Elu", "Selu", "Celu", "HardSwish", "Gelu", "Mish", "Softplus", "Softsign")
    return pick(straight * 2 + [(name, [], {}) for name in curved])


def _upsampling(pick, shape):
    groups, window = pick([1, 1, shape[0]]), _window(pick, shape)
    weight = _normal(pick, shape[0], pick([1, 2]), *window["kernel_shape"])
    window |= {"group": groups, "strides": [pick([1, 2, 3]) for _ in shape[1:]]}
    scales = np.float32([1, 1, *(pick([1, 2, 1.5, 0.6]) for _ in shape[1:])])
    form = {"coordinate_transformation_mode": pick(["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])}
    form |= {"mode": pick(["nearest", "linear"]), "nearest_mode": pick(["floor", "round_prefer_floor", "ceil"])}
    return pick([("ConvTranspose", [weight], window), ("Resize", [np.float32([]), scales], form)])


def _join(pick, shape):
    return pick(
        [("Add", [], {}), ("Sub", [], {}), ("Mul", [], {}), ("Concat", [], {"axis": pick(range(-len(shape), 0))})]
    )


_STEPS = [*[_conv, _activation] * 3, _pool, _pool, _global_pool, _scaling, _rearrangement, _dense, _join, _join]
_STEPS += [_upsampling, _upsampling]


def random_onnx(pick, x, folder):
    opset, length = pick([11, 13, 17, 19, 21]), pick(range(2, 9))
    nodes, constants, tensors = [], [], {"x": x}

    def model(nodes, constants, inputs):
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *tensors[name].shape[1:]])
            for name in inputs
        ]
        output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(nodes, "random", inputs, [output], constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)

    def grow(make):
        names, name = list(tensors), f"t{len(tensors)}"
        try:
            kind, arrays, attributes = make(pick, tensors[names[-1]].shape[1:])
            inputs = [names[-1], pick(names)] if make is _join else names[-1:]
            own = [numpy_helper.from_array(np.asarray(each), f"{name}_{i}") for i, each in enumerate(arrays)]
            node = helper.make_node(kind, [*inputs, *(each.name for each in own)], [name], **attributes)
            feeds = {each: tensors[each] for each in inputs}
            (y,) = onnx_session(model([node], own, feeds).SerializeToString()).run(None, feeds)
        except Exception:  # ONNX Runtime's errors share no base class.
            return
        is_aligned = len({each.ndim for each in feeds.values()}) == 1  # Otherwise broadcasting mixes the samples.
        if is_aligned and 2 <= y.ndim <= 4 and 0 < y[0].size <= 400 and abs(y).max() < 1e6:
            tensors[name] = y
            nodes.append(node)
            constants.extend(own)

    while len(nodes) < length:
        grow(pick(_STEPS))
    if pick([True, True, False]):
        grow(lambda *_: ("Flatten", [], {}))
        grow(_dense)
    *_, (last, logits) = tensors.items()
    head, kind = pick([(None, "Identity"), ("softmax", "Softmax"), ("softmax", "LogSoftmax"), ("sigmoid", "Sigmoid")])
    nodes.append(helper.make_node(kind, [last], ["y"]))
    (folder / "model.onnx").write_bytes(model(nodes, constants, ["x"]).SerializeToString())
    return folder / "model.onnx", logits, head
