"""Default conversions beside the runtimes that would otherwise run the same network, and what converting takes."""

import numpy as np
from networks import CALIBRATION, photographs, samples
from timing import least_microseconds

import spikewright as sw
from speed import inputs
from speed.bench import command, sized
from speed.page import ratio, times
from spikewright.hardware.runners import is_installed, make_runner
from spikewright.importers.onnx_runtime import onnx_session

OWN_MODELS = {
    "MLP, MNIST": "mnist_mlp.onnx",
    "CNN, MNIST": "mnist_cnn.keras",
    "ResNet-8": "resnet8.h5",
    "ResNet-20": "resnet20.onnx",
}
TIMM_MODELS = {
    "ResNet-18": "resnet18.onnx",
    "MobileNetV2": "mobilenetv2_100.onnx",
    "MobileNetV3-small": "mobilenetv3_small_100.onnx",
    "EfficientNet-B0": "efficientnet_b0.onnx",
}
RUNNERS = {
    "pytorch": "PyTorch, float",
    "onnxruntime": "ONNX Runtime, float",
    "openvino": "OpenVINO, FP16 weights",
    "litert": "LiteRT, INT8",
}


def compare(bench, name, model, x, timed):
    """`timed` is the number of samples to time, after those that calibrate."""
    calibration, converted = bench.scratch / "calibration.npy", bench.scratch / "converted.safetensors"
    np.save(calibration, x[: sized(CALIBRATION, 6)])
    cost = command("convert", model, "--calibration", calibration, "-o", converted, runs=1)
    snn = sw.load(converted)
    bench.row("converting", {"Network": name, "File": f"`{model.suffix}`", "Code chosen": snn.code} | cost.cells)
    x = x[CALIBRATION:][: sized(timed, 2)].reshape(-1, *snn.input_shape)
    runs = [make_runner(kind, snn, x[:4]).run for kind in ("spiking", "litert", "onnxruntime")]
    if model.suffix == ".onnx":  # The model's own file may suit ONNX Runtime better than the folded one.
        session = onnx_session(model.read_bytes())
        source = session.get_inputs()[0].name
        runs.append(lambda sample: session.run(None, {source: sample}))
    ours, litert, *onnx = least_microseconds(runs, x, 1, 0.7)
    cells = {"Spikewright": ours, RUNNERS["onnxruntime"]: min(onnx), "Ratio to ONNX Runtime": ratio(ours, *onnx)}
    bench.row(
        "defaults", {"Network": name} | cells | {RUNNERS["litert"]: litert, "Ratio to LiteRT": times(litert / ours)}
    )


def heartbeats(bench):
    for name in ("heartbeat-thesis", "heartbeat-fast"):
        snn, x = sw.load(name), inputs.beats(bench.data, name)[0][:1000]
        runs = {"Spikewright": make_runner("spiking", snn, x).run}
        runs["With early exit"] = lambda beat, snn=snn: snn.run(beat, threads=1, early_exit=True).logits
        runs |= {title: make_runner(kind, snn, x[:100]).run for kind, title in RUNNERS.items() if is_installed(kind)}
        cells = dict(zip(runs, least_microseconds(runs.values(), x, 1, 0.2), strict=True))
        cells["Ratio to ONNX Runtime"] = ratio(cells["Spikewright"], cells[RUNNERS["onnxruntime"]])
        bench.row("heartbeats", {"Model": f"`{name}`"} | cells)


def own_models(bench):
    for name, file in OWN_MODELS.items():
        with bench.attempt(name):
            compare(bench, name, bench.data / "models" / file, samples(bench.data, file)[0], 64)


def timm_models(bench):
    if bench.timm:
        x = photographs(bench.timm)[0][: CALIBRATION + 8].copy()
        for name, file in TIMM_MODELS.items():
            with bench.attempt(name):
                compare(bench, name, bench.timm / file, x, 8)


PARTS = (own_models, heartbeats, timm_models)
