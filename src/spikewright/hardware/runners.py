"""The same network under each runtime, as a function from one sample to its logits."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, import_extra, needing_pytorch, require_choice
from spikewright.importers.onnx_runtime import onnx_session
from spikewright.models.spiking import SpikingNetwork
from spikewright.runtime.progress import progress

_EDGE_TPU = {"darwin": "libedgetpu.1.dylib", "win32": "edgetpu.dll"}.get(sys.platform, "libedgetpu.so.1")
MODULES = {
    "spiking": "numba",
    "pytorch": "torch",
    "onnxruntime": "onnxruntime",
    "openvino": "openvino",
    "litert": "ai_edge_litert",
}


@dataclass(frozen=True)
class Runner:
    name: str
    run: Callable[[np.ndarray], Any]  # on a batch of one
    tolerance: float  # of the logits' error against the float network's, relative to their spread
    is_on_cpu: bool = True


def checked_logits(runner: Runner, x: np.ndarray, expected: np.ndarray) -> np.ndarray:
    samples = progress(x[:, None], f"Checking {runner.name}")
    logits = np.concatenate([np.array(runner.run(sample)) for sample in samples])
    error = np.sqrt(np.mean((logits - expected) ** 2)) / (expected.std() or np.abs(expected).max() or 1)
    if not error <= runner.tolerance:
        raise SpikewrightError(f"the logits of {runner.name} are {error:.1%} from the float network's")
    return logits


def is_installed(kind: str) -> bool:
    return find_spec(MODULES[kind]) is not None


def make_runner(spec: str, snn: SpikingNetwork, x: np.ndarray) -> Runner:
    """`spec` is a runtime, and after a colon any device: pytorch:cuda, openvino:NPU, litert:FILE_edgetpu.tflite."""
    kind, _, device = spec.partition(":")
    require_choice("a runner", kind := kind.lower(), tuple(MODULES))
    if device and kind in ("spiking", "onnxruntime"):
        raise SpikewrightError(f"the {kind} runner takes no device")
    builders = _spiking, _pytorch, _onnxruntime, _openvino, _litert
    return dict(zip(MODULES, builders, strict=True))[kind](snn, x, device)


def _spiking(snn: SpikingNetwork, _x: np.ndarray, _device: str) -> Runner:
    # A temporal code is worked out in one pass, so its steps say nothing of its time.
    kind = f"{snn.timesteps} steps" if snn.circuit.is_rate_coded else f"{snn.code} code"
    return Runner(f"Spikewright, {kind}", lambda sample: snn.run(sample, threads=1).logits, np.inf)


def _pytorch(snn: SpikingNetwork, _x: np.ndarray, device: str) -> Runner:
    with needing_pytorch("The PyTorch runner"):
        import torch

    from spikewright.engine.tensor import checked_device
    from spikewright.exporters.to_torch import to_torch

    place = checked_device(device or "cpu")
    module = to_torch(snn.float_network, place)
    torch.set_num_threads(1)
    # A GPU's convolutions keep ten bits of each number.
    tolerance = 1e-3 if place.type == "cpu" else 2e-2
    return Runner(
        f"PyTorch, {place}",
        lambda sample: module(torch.from_numpy(sample).to(place)).cpu().numpy(),
        tolerance,
        place.type == "cpu",
    )


def _onnxruntime(snn: SpikingNetwork, _x: np.ndarray, _device: str) -> Runner:
    from spikewright.exporters.to_onnx import to_onnx

    session = onnx_session(to_onnx(snn.float_network, batch=1))
    return Runner("ONNX Runtime, CPU", lambda sample: session.run(None, {"x": sample})[0], 1e-3)


def import_openvino() -> Any:
    # Importing OpenVINO reports to Google Analytics, unless it finds its telemetry package missing.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_extra("openvino", "bench", "The OpenVINO runner")


def _openvino(snn: SpikingNetwork, _x: np.ndarray, device: str) -> Runner:
    from spikewright.exporters.to_onnx import to_onnx

    core, device = import_openvino().Core(), device.upper() or "CPU"
    require_choice("OpenVINO's device", device, tuple(core.available_devices))
    settings: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f16"}
    settings |= {"INFERENCE_NUM_THREADS": 1} if device == "CPU" else {}
    model = core.read_model(to_onnx(snn.float_network, batch=1, half=True))
    compiled = core.compile_model(model, device, settings)
    request = compiled.create_infer_request()
    inputs, outputs = request.get_input_tensor().data, request.get_output_tensor()

    def run(sample: np.ndarray) -> np.ndarray:
        inputs[...] = sample
        request.infer(share_outputs=True)
        return outputs.data

    arithmetic = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return Runner(f"OpenVINO, {device}, FP16 weights, {arithmetic} sums", run, 5e-2, device == "CPU")


def _litert(snn: SpikingNetwork, x: np.ndarray, device: str) -> Runner:
    from spikewright.exporters.to_tflite import to_tflite

    return litert_runner(Path(device).read_bytes() if device else to_tflite(snn.float_network, x), device)


def litert_runner(content: bytes, device: str = "") -> Runner:
    """`device` names the file if it was compiled for an Edge TPU."""
    library = import_extra("ai_edge_litert.interpreter", "bench", "The LiteRT runner")
    try:
        delegates = [library.load_delegate(_EDGE_TPU)] if device else None
        interpreter = library.Interpreter(model_content=content, experimental_delegates=delegates, num_threads=1)
        interpreter.allocate_tensors()
    except (ValueError, OSError, RuntimeError) as error:
        raise SpikewrightError(f"LiteRT cannot run {f'{device} on an Edge TPU' if device else 'it'}: {error}") from None
    source, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def run(sample: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(source, sample)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return Runner(f"LiteRT, {'Edge TPU' if device else 'CPU'}, INT8", run, 0.5, not device)
